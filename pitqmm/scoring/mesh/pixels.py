"""The point of a coloured surface that each pixel of some tiles shows."""

import numpy as np
from numba import njit

from meshqa.learned.views import EMPTY, Tiles, Views, positions
from meshqa.surface import area_vector
from pitqmm.io.surface import ColouredSurface


class Pixels:
    """The pixels that are not empty, in the order of their faces, which is how a `ColouredSurface` takes points.

    Attributes:
        places: (k,) each pixel's index in the flattened tiles.
        counts, draws: see `ColouredSurface.colours`.
        seen: the indices of the faces that have a pixel.
    """

    def __init__(self, views: Views, tiles: Tiles) -> None:
        """The faces of `views` must be those of the surface, in the same order."""
        self.views, self.tiles = views, tiles
        places = np.flatnonzero(tiles.faces != EMPTY)
        faces = tiles.faces.ravel()[places]
        self.counts = np.bincount(faces, minlength=len(views.faces))
        self.seen = np.flatnonzero(self.counts)
        self.places, self.draws = np.empty_like(places), np.empty((len(places), 2), np.float32)
        starts = np.cumsum(self.counts) - self.counts
        _sort(views.vertices, views.faces, faces, positions(tiles), places, starts, self.places, self.draws)

    def colours(self, surface: ColouredSurface) -> np.ndarray:
        """(t, TILE, TILE, 3) uint8, of a surface that has colours."""
        colours = surface.colours(self.counts, self.draws)
        assert colours is not None
        return self.as_tiles(colours)

    def as_tiles(self, values: np.ndarray) -> np.ndarray:
        """(t, TILE, TILE, c) from (k, c), with 0 at the empty pixels."""
        tiles = np.zeros((self.tiles.faces.size, values.shape[1]), values.dtype)
        _scatter(values, self.places, tiles)
        return tiles.reshape(*self.tiles.faces.shape, -1)


@njit(cache=True, nogil=True)
def _scatter(values: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(places)):
        for channel in range(values.shape[1]):
            out[places[i], channel] = values[i, channel]


@njit(cache=True, nogil=True)
def _sort(
    vertices: np.ndarray,
    triangles: np.ndarray,
    faces: np.ndarray,
    points: np.ndarray,
    places: np.ndarray,
    starts: np.ndarray,
    sorted_places: np.ndarray,
    draws: np.ndarray,
) -> None:
    for i in range(len(faces)):
        a, b, c = triangles[faces[i], 0], triangles[faces[i], 1], triangles[faces[i], 2]
        nx, ny, nz = area_vector(vertices, a, b, c)
        px, py, pz = points[i, 0] - vertices[a, 0], points[i, 1] - vertices[a, 1], points[i, 2] - vertices[a, 2]
        # A side from the first corner, dotted with the normal crossed with the point, is a signed area.
        x, y, z = ny * pz - nz * py, nz * px - nx * pz, nx * py - ny * px
        at_a = x * vertices[a, 0] + y * vertices[a, 1] + z * vertices[a, 2]
        scale = 1 / (nx * nx + ny * ny + nz * nz + 1e-30)
        second = min(max((x * vertices[c, 0] + y * vertices[c, 1] + z * vertices[c, 2] - at_a) * scale, 0.0), 1.0)
        third = max((at_a - x * vertices[b, 0] - y * vertices[b, 1] - z * vertices[b, 2]) * scale, 0.0)
        slot = starts[faces[i]]
        starts[faces[i]] += 1
        sorted_places[slot], draws[slot, 0], draws[slot, 1] = places[i], second, min(second + third, 1.0)
