"""What can be seen of a mesh: eight orthographic views, whose pixels are a fixed share of the object's size.

A pixel knows its face and its depth. So whatever is measured on the views ignores inner faces and the far side, and
stays the same when a triangle is cut into smaller ones.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from meshqa.surface import area_vector
from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import cores, map_in_threads

PIXELS = 640
"""Across the object's size."""
TILE = 48
"""The side of the squares that statistics are taken in, in pixels."""
MOST_TILES = 256
"""A score rests on this many tiles at most. A standing person fills about as many, and a ball 1,200."""
FEWEST_PIXELS = 24
"""A tile that shows less of the surface is left out."""
EMPTY = -1

_DRAFT_PIXELS = 96
_DEPTH_TIE = 2e-3
"""Pixels. Of two faces in one plane the first is seen; rounding would otherwise mix them into noise."""


def _cameras() -> np.ndarray:
    """`(4, 3, 3)`, the right, up and forward axes along each diagonal of a cube. Each is looked along both ways.

    The diagonals are slightly askew, so that no face of a mesh on a grid is seen exactly edge on.
    """
    forward = np.array([[1, 1, 1], [1, 1, -1], [-1, 1, 1], [-1, 1, -1]]) * np.array([1.0, 0.87, 1.09])
    right = np.cross([0.11, 1, 0.07], forward)
    axes = np.stack([right, np.cross(forward, right), forward], axis=1)
    return axes / np.linalg.norm(axes, axis=2, keepdims=True)


CAMERAS = _cameras()


class Frame(NamedTuple):
    """Where the object is, in the mesh's units."""

    centre: np.ndarray
    size: float
    """The square root of 12 times its greatest variance: a rod's length, or a ball's diameter. Unlike a bounding box,
    it hardly grows with a spike or a stray piece."""
    radius: float
    """The views reach this far from the centre."""


class View(NamedTuple):
    """The surface as one camera sees it."""

    faces: np.ndarray
    """`(rows, columns) int32`, or `EMPTY`."""
    depth: np.ndarray
    """`(rows, columns) float32`, in pixels towards the viewer."""
    axes: np.ndarray
    """`(3, 3)`, the directions in which the column, the row and the depth grow."""
    origin: np.ndarray
    """`(2,)`, the first column and row, counted from the frame's centre. They are multiples of `TILE`."""


class Tiles(NamedTuple):
    """Squares of the views. The first three axes of each array are the tile, the row and the column."""

    faces: np.ndarray
    depth: np.ndarray
    axes: np.ndarray
    """`(t, 3, 3)`, as in `View`."""
    origins: np.ndarray
    """`(t, 2)`, as in `View`."""

    @property
    def weights(self) -> np.ndarray:
        """`(t,)`, each one's share of the surface that they show."""
        pixels = np.count_nonzero(self.faces != EMPTY, axis=(1, 2))
        return pixels / pixels.sum()

    def select(self, chosen: np.ndarray | slice) -> "Tiles":
        return Tiles(*(array[chosen] for array in self))


@dataclass(frozen=True, eq=False)
class Views:
    """Made by `look_at`."""

    vertices: np.ndarray
    """`(n, 3) float64`, in pixels from the frame's centre."""
    faces: np.ndarray
    frame: Frame
    views: list[View]

    @property
    def pixel(self) -> float:
        """In the mesh's units."""
        return self.frame.size / PIXELS

    @cached_property
    def tiles(self) -> Tiles:
        """An even sample of the tiles, which a small change to the mesh leaves nearly the same."""
        return self.cut(MOST_TILES)

    def cut(self, most: int | None = None) -> Tiles:
        """The tiles that show some of the surface, or `most` of them."""
        places = []
        for number, view in enumerate(self.views):
            rows, columns = np.nonzero(_blocks(view.faces != EMPTY).sum(axis=(2, 3)) >= FEWEST_PIXELS)
            places += [(number, row, column) for row, column in zip(rows, columns, strict=True)]
        if not places:
            raise PitqmmError(
                "the mesh is too thin to be seen as a whole; remove any vertices or pieces that lie far from the rest"
            )
        numbers = np.array([number for number, _, _ in places])
        origins = np.array([self.views[number].origin + TILE * np.array([c, r]) for number, r, c in places])
        # The plastic number's sequence spreads the first tiles evenly over each view, whatever else the view holds.
        chosen = np.argsort((origins / TILE @ [0.7548777, 0.5698403] + 0.381966 * numbers) % 1)[:most]
        views = [(self.views[places[i][0]], places[i][1:]) for i in chosen]
        return Tiles(
            np.stack([_blocks(view.faces)[place] for view, place in views]),
            np.stack([_blocks(view.depth)[place] for view, place in views]),
            np.stack([view.axes for view, _ in views]),
            origins[chosen],
        )

    def normals(self, tiles: Tiles) -> np.ndarray:
        """`(t, TILE, TILE, 3) float32`, of unit length along the tiles' axes, and facing the viewer; or 0."""
        normals = np.zeros((*tiles.faces.shape, 3), np.float32)
        _face_normals(self.vertices, self.faces, tiles.faces, tiles.axes, normals)
        return normals


def look_at(vertices: np.ndarray, faces: np.ndarray, frame: Frame | None = None) -> Views:
    """The views of `(n, 3) float64` vertices and `(m, 3) int32` faces. Give a `frame` to compare two meshes."""
    frame = frame or find_frame(vertices, faces)
    scaled = (vertices - frame.centre) * (PIXELS / frame.size)
    return Views(scaled, faces, frame, _render(scaled, faces, frame.radius * PIXELS / frame.size))


def positions(tiles: Tiles) -> np.ndarray:
    """`(k, 3)`, the points at the pixels that are not empty, in the coordinates of `Views.vertices`."""
    points = np.empty((np.count_nonzero(tiles.faces != EMPTY), 3))
    _unproject(*tiles, points)
    return points


def find_frame(vertices: np.ndarray, faces: np.ndarray) -> Frame:
    """From small views, so that inner faces play no part."""
    centre, deviation = _centre_and_deviation(vertices, faces)
    pixel = 2 * deviation / _DRAFT_PIXELS
    draft = _render((vertices - centre) / pixel, faces, 2.5 * _DRAFT_PIXELS)
    seen = np.concatenate([positions(Tiles(v.faces[None], v.depth[None], v.axes[None], v.origin[None])) for v in draft])
    if len(seen) < FEWEST_PIXELS:
        return Frame(centre, 12**0.5 * deviation, 3 * deviation)
    distances = np.linalg.norm(seen - seen.mean(axis=0), axis=1)
    bulk = seen[distances <= 4 * np.median(distances)]
    size = pixel * np.sqrt(12 * np.linalg.eigvalsh(np.cov(bulk.T))[-1])
    return Frame(centre + pixel * bulk.mean(axis=0), float(size), float(size))


def _render(vertices: np.ndarray, faces: np.ndarray, radius: float) -> list[View]:
    def both_ways(axes: np.ndarray) -> tuple[View, View]:
        projected = np.empty(vertices.shape, np.float32)
        low, high = np.clip(_project(vertices, axes, projected), -radius, radius)
        origin = np.floor(low / TILE).astype(np.int64) * TILE
        columns, rows = (np.floor(high / TILE).astype(np.int64) + 1) * TILE - origin
        seen, depth = np.full((2, rows, columns), EMPTY, np.int32), np.full((2, rows, columns), -np.inf, np.float32)
        _rasterise(projected, faces, origin, seen, depth)
        return View(seen[0], depth[0], axes, origin), View(seen[1], depth[1], axes * [[1], [1], [-1]], origin)

    return [view for pair in map_in_threads(both_ways, CAMERAS, cores()) for view in pair]


def _blocks(image: np.ndarray) -> np.ndarray:
    """`(rows of tiles, columns of tiles, TILE, TILE)`, without a copy."""
    return image.reshape(image.shape[0] // TILE, TILE, -1, TILE).swapaxes(1, 2)


@njit(cache=True, nogil=True)
def _centre_and_deviation(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean point of the surface, and the root mean square distance from it, both integrated exactly."""
    total, square, mean, start = 0.0, 0.0, np.zeros(3), vertices[faces[0, 0]]
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        x, y, z = area_vector(vertices, a, b, c)
        area = np.sqrt(x * x + y * y + z * z)
        total += area
        for axis in range(3):
            p, q, r = vertices[a, axis] - start[axis], vertices[b, axis] - start[axis], vertices[c, axis] - start[axis]
            mean[axis] += area * (p + q + r) / 3
            square += area * (p * p + q * q + r * r + (p + q + r) ** 2) / 12
    mean /= total
    return start + mean, np.sqrt(square / total - (mean * mean).sum())


@njit(cache=True, nogil=True)
def _project(vertices: np.ndarray, axes: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Returns `(2, 2)`, the least and the greatest column and row."""
    bounds = np.zeros((2, 2))
    for i in range(len(vertices)):
        for k in range(3):
            out[i, k] = vertices[i, 0] * axes[k, 0] + vertices[i, 1] * axes[k, 1] + vertices[i, 2] * axes[k, 2]
        for k in range(2):
            bounds[0, k], bounds[1, k] = min(bounds[0, k], out[i, k]), max(bounds[1, k], out[i, k])
    return bounds


@njit(cache=True, nogil=True, error_model="numpy")
def _rasterise(points: np.ndarray, faces: np.ndarray, origin: np.ndarray, seen: np.ndarray, depth: np.ndarray) -> None:
    """Keep the nearest face at each pixel in layer 0, and the farthest, with its depth negated, in layer 1.

    Both faces of an edge cut a row at the same number, so no pixel falls between them.
    """
    left_limit, top_limit = float(origin[0]), float(origin[1])
    right_limit, bottom_limit = left_limit + seen.shape[2] - 1, top_limit + seen.shape[1] - 1
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if points[a, 1] > points[b, 1]:
            a, b = b, a
        if points[b, 1] > points[c, 1]:
            b, c = c, b
        if points[a, 1] > points[b, 1]:
            a, b = b, a
        top, bottom = max(np.ceil(points[a, 1]), top_limit), min(np.ceil(points[c, 1]) - 1, bottom_limit)
        if top > bottom:
            continue
        for y in range(int(top), int(bottom) + 1):
            left, left_z = _cut_edge(points, a, c, y)
            right, right_z = _cut_edge(points, a, b, y) if y < points[b, 1] else _cut_edge(points, b, c, y)
            if left > right:
                left, left_z, right, right_z = right, right_z, left, left_z
            first, last = max(np.ceil(left), left_limit), min(np.ceil(right) - 1, right_limit)
            if first > last:
                continue
            slope, row = (right_z - left_z) / (right - left), np.uint64(y - origin[1])
            for x in range(int(first), int(last) + 1):
                z, column = left_z + slope * (x - left), np.uint64(x - origin[0])
                if z > depth[0, row, column] + _DEPTH_TIE:
                    depth[0, row, column], seen[0, row, column] = z, face
                if -z > depth[1, row, column] + _DEPTH_TIE:
                    depth[1, row, column], seen[1, row, column] = -z, face


@njit(cache=True, nogil=True, error_model="numpy")
def _cut_edge(points: np.ndarray, upper: int, lower: int, y: int) -> tuple[float, float]:
    """The column and the depth at which an edge crosses a row."""
    share = (float(y) - points[upper, 1]) / (np.float64(points[lower, 1]) - points[upper, 1])
    x = points[upper, 0] + share * (points[lower, 0] - points[upper, 0])
    return x, points[upper, 2] + share * (points[lower, 2] - points[upper, 2])


@njit(cache=True, nogil=True)
def _unproject(faces: np.ndarray, depth: np.ndarray, axes: np.ndarray, origins: np.ndarray, out: np.ndarray) -> None:
    count = 0
    for tile in range(len(faces)):
        for row in range(faces.shape[1]):
            for column in range(faces.shape[2]):
                if faces[tile, row, column] != EMPTY:
                    x, y, z = origins[tile, 0] + column, origins[tile, 1] + row, depth[tile, row, column]
                    for k in range(3):
                        out[count, k] = x * axes[tile, 0, k] + y * axes[tile, 1, k] + z * axes[tile, 2, k]
                    count += 1


@njit(cache=True, nogil=True)
def _face_normals(vertices: np.ndarray, faces: np.ndarray, seen: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    for tile in range(len(seen)):
        known, right, up, forward = EMPTY, 0.0, 0.0, 0.0
        for row in range(TILE):
            for column in range(TILE):
                face = seen[tile, row, column]
                if face == EMPTY:
                    continue
                if face != known:
                    a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
                    x, y, z = area_vector(vertices, a, b, c)
                    right = x * axes[tile, 0, 0] + y * axes[tile, 0, 1] + z * axes[tile, 0, 2]
                    up = x * axes[tile, 1, 0] + y * axes[tile, 1, 1] + z * axes[tile, 1, 2]
                    forward = x * axes[tile, 2, 0] + y * axes[tile, 2, 1] + z * axes[tile, 2, 2]
                    scale = np.copysign(1 / (np.sqrt(x * x + y * y + z * z) + 1e-30), forward)
                    known, right, up, forward = face, right * scale, up * scale, forward * scale
                out[tile, row, column, 0], out[tile, row, column, 1], out[tile, row, column, 2] = right, up, forward
