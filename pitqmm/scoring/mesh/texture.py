"""Statistics of a mesh's visible colours, which are the texture network's inputs.

Blur and noise show in the views. JPEG's blocks show best in the texture itself, at the places that the views see.
Coarse texture coordinates stretch each face's part of the texture in another way.
"""

from pathlib import Path

import numpy as np
from numba import njit

from meshqa.learned.corners import grid_step
from meshqa.learned.tiled import Network, Statistics
from meshqa.learned.views import TILE
from pitqmm.common.causes import BLUR, COLOUR_COMPRESSION, COLOUR_NOISE
from pitqmm.io.colours import apply_table
from pitqmm.io.part import Part
from pitqmm.io.surface import ColouredSurface
from pitqmm.scoring.mesh.pixels import Pixels

NETWORK = Network(Path(__file__).with_name("texture.safetensors"))

WARPED = "warped texture"
CAUSES = (BLUR, COLOUR_NOISE, COLOUR_COMPRESSION, WARPED)
"""In the order of the network's outputs."""

TILES = 128
"""Of the views' tiles, the first so many are used."""

_YCC = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]], np.float32).T
_COLOUR_LAGS, _STRETCH_LAGS = (1, 2, 4, 8), (1, 8)
_SQUARES_PER_TILE = 4
_FEWEST_CORNERS = 100
_COSINES = np.cos(np.pi / 8 * np.outer(np.arange(8), np.arange(8) + 0.5)) * np.r_[8**-0.5, [0.5] * 7][:, None]
_DCT = np.kron(_COSINES, _COSINES).T.astype(np.float32)
_BANDS = np.digitize(np.add.outer(np.arange(8), np.arange(8)).ravel(), [1, 2, 4, 6, 9])
_BAND_MEANS = ((_BANDS[:, None] == np.arange(1, 6)) / np.bincount(_BANDS)[1:]).astype(np.float32)


class Texture:
    """The colours of a surface in some tiles.

    Attributes:
        colours: (t, TILE, TILE, 3) uint8.
        statistics: for the network.
        texel: the usual width of a texel on the surface, in pixels of the views; 0 without a texture.
        uv_step: of the grid that the texture coordinates lie on; 0 without one.
        texels_per_step: the same in texels.
    """

    def __init__(self, surface: ColouredSurface, pixels: Pixels, is_corner: np.ndarray) -> None:
        """`is_corner` tells it for each vertex of the views."""
        self.colours = pixels.colours(surface)
        views, tiles = pixels.views, pixels.tiles
        ends = np.cumsum([part.face_count for part in surface.parts])
        stretch = np.zeros((len(pixels.seen), 4), np.float32)
        seen_by_part = np.split(np.arange(len(pixels.seen)), np.searchsorted(pixels.seen, ends[:-1]))
        for part, end, rows in zip(surface.parts, ends, seen_by_part, strict=True):
            if part.texture is not None and len(faces := pixels.seen[rows]):
                stretch[rows] = _stretch(views.vertices[views.faces[faces]], _in_texels(part, faces - end))
        stretched = pixels.as_tiles(np.repeat(stretch, pixels.counts[pixels.seen], axis=0))
        changes = np.zeros((len(tiles.faces), 3, len(_COLOUR_LAGS), 4), np.float32)
        _measure_changes(self.colours.astype(np.float32) @ _YCC, tiles.depth, _COLOUR_LAGS, 0.25, changes)
        warps = np.zeros((len(tiles.faces), 2, len(_STRETCH_LAGS), 4), np.float32)
        _measure_changes(stretched, tiles.depth, _STRETCH_LAGS, 2e-3, warps)

        covered = np.count_nonzero(tiles.depth > -np.inf, axis=(1, 2))[:, None]
        every_pixel = np.ones(TILE**2, np.float32)
        means = every_pixel @ stretched.reshape(len(covered), -1, 4) / covered
        colour = (every_pixel @ self.colours.reshape(len(covered), -1, 3).astype(np.float32)) @ _YCC / covered
        columns = [
            np.log(changes + np.array([0.03, 0.03, 0.03, 0.003])).reshape(len(covered), -1),
            np.log(warps + 1e-3).reshape(len(covered), -1),
            *(means, colour[:, :1], np.hypot(colour[:, 1:2], colour[:, 2:]), covered),
            _jpeg_statistics(_squares(surface, pixels, ends)).reshape(len(covered), _SQUARES_PER_TILE, -1).mean(axis=1),
        ]
        textured = tiles.weights @ means[:, 3]
        self.texel = float(np.exp(tiles.weights @ means[:, 0] / textured)) if textured else 0.0
        self.uv_step, side = _uv_grid(surface, pixels, ends, is_corner)
        self.texels_per_step = self.uv_step * side
        whole = [np.log(self.uv_step + 3e-4), np.log(self.texels_per_step * self.texel + 0.3), textured]
        self.statistics = Statistics(np.hstack(columns, dtype=np.float32), tiles.weights, np.array(whole, np.float32))


def _in_texels(part: Part, faces: np.ndarray) -> np.ndarray:
    """(k, 3, 2), the column and the row of the texture at each corner of some faces."""
    assert part.uv is not None and part.texture is not None
    uv = np.nan_to_num(part.uv[faces].astype(np.float64), posinf=0, neginf=0)
    return (uv * [1, -1] + [0, 1]) * part.texture.shape[1::-1]


def _stretch(corners: np.ndarray, texels: np.ndarray) -> np.ndarray:
    """(k, 4) for each face: the logarithms of a texel's width and elongation, whether it has no texels, and 1."""
    (u, v), (s, t) = ((points[:, 1:] - points[:, :1]).swapaxes(0, 1) for points in (corners, texels))
    uu, uv, vv, ss, st, tt = (np.einsum("ij,ij->i", *pair) for pair in ((u, u), (u, v), (v, v), (s, s), (s, t), (t, t)))
    area, texel_area = np.sqrt(np.maximum(uu * vv - uv**2, 1e-20)), np.sqrt(np.maximum(ss * tt - st**2, 1e-20))
    width = np.clip(0.5 * np.log(area / texel_area), -3, 4)
    elongation = np.arccosh(np.clip((uu * tt - 2 * uv * st + vv * ss) / (2 * area * texel_area), 1, 10))
    return np.stack([width, elongation, texel_area < 1e-4, np.ones(len(area))], axis=1)


def _uv_grid(surface: ColouredSurface, pixels: Pixels, ends: np.ndarray, is_corner: np.ndarray) -> tuple[float, float]:
    """The step of the coordinates of the texture that is seen most, and the side of that texture."""
    areas = np.add.reduceat(pixels.counts, np.r_[0, ends[:-1]]) * [part.texture is not None for part in surface.parts]
    part, end = surface.parts[areas.argmax()], ends[areas.argmax()]
    if part.uv is None or part.texture is None:
        return 0.0, 0.0
    own = slice(end - part.face_count, end)
    seen = pixels.counts[own] > 0
    uv, corners = np.nan_to_num(part.uv[seen]), is_corner[pixels.views.faces[own][seen]]
    areas = np.abs(np.linalg.det(uv[:, 1:] - uv[:, :1]))
    if np.mean(np.abs(areas - np.median(areas)) < 0.01 * np.median(areas)) > 0.9:
        return 0.0, 0.0  # a terrain's or a globe's regular net; rounding makes the faces' areas differ
    if np.count_nonzero(corners) < _FEWEST_CORNERS:  # a fine, smooth surface bends too little at any vertex to tell
        corners[:] = True
    return grid_step(uv[corners]), float(np.sqrt(np.prod(part.texture.shape[:2])))


def _squares(surface: ColouredSurface, pixels: Pixels, ends: np.ndarray) -> np.ndarray:
    """(t * _SQUARES_PER_TILE, 16, 16, 3), the squares of JPEG's grid under some pixels; 0 without a texture."""
    order = np.full(pixels.tiles.faces.size, -1, np.int32)
    order[pixels.places] = np.arange(len(pixels.places))
    places = np.flatnonzero(order >= 0)
    bounds = np.searchsorted(places, TILE**2 * np.arange(len(pixels.tiles.faces) + 1))
    shares = (np.arange(_SQUARES_PER_TILE) + 0.38) / _SQUARES_PER_TILE
    places = places[(bounds[:-1, None] + np.diff(bounds)[:, None] * shares).astype(int).ravel()]
    faces, (low, high) = pixels.tiles.faces.ravel()[places], pixels.draws[order[places]].T
    weights, owners = np.stack([1 - high, low, high - low], axis=1), np.searchsorted(ends, faces, "right")
    squares = np.zeros((len(faces), 16, 16, 3), np.float32)
    for number in np.unique(owners):
        if (texture := (part := surface.parts[number]).texture) is not None:
            own = owners == number
            texels = np.einsum("kc,kcd->dk", weights[own], _in_texels(part, faces[own] - ends[number]))
            columns, rows = (
                np.minimum((along % side).astype(int)[:, None] // 16 * 16 + np.arange(16), side - 1)
                for along, side in zip(texels, texture.shape[1::-1], strict=True)
            )
            squares[own] = apply_table(texture[rows[:, :, None], columns[:, None]], part.texture_table)
    return squares @ _YCC


def _jpeg_statistics(squares: np.ndarray) -> np.ndarray:
    """(k, c): each band's size and its share of zeros, on JPEG's grid and off it, and the steps between blocks."""
    luma, chroma = squares[..., 0], squares[..., 1:]
    halved = (chroma[:, ::2, ::2] + chroma[:, 1::2, ::2] + chroma[:, ::2, 1::2] + chroma[:, 1::2, 1::2]) / 4
    groups = [
        luma.reshape(-1, 2, 8, 2, 8).swapaxes(2, 3).reshape(-1, 4, 64),
        luma[:, 4:12, 4:12].reshape(-1, 1, 64),
        halved.reshape(-1, 64, 2).swapaxes(1, 2),
    ]
    columns = []
    for blocks in groups:
        sizes = np.abs(blocks.reshape(-1, 64) @ _DCT).reshape(blocks.shape)
        columns += [np.log(sizes.mean(axis=1) @ _BAND_MEANS + 0.1), (sizes < 1).mean(axis=1) @ _BAND_MEANS]
        low = sizes[..., (_BANDS == 1) | (_BANDS == 2)]
        least = np.where(low > 2.5, low, 300).min(axis=(1, 2))  # no coefficient lies between 0 and the quantiser's step
        columns += [np.log(least)[:, None] * (least < 300)[:, None], (least == 300)[:, None]]
    steps = np.abs(np.diff(luma, axis=1)).mean(axis=2) + np.abs(np.diff(luma, axis=2)).mean(axis=1)
    columns.append(np.log(steps[:, [7, 6, 3]] + 0.1))
    return np.hstack(columns)


@njit(cache=True, nogil=True)
def _measure_changes(
    images: np.ndarray, depth: np.ndarray, lags: tuple[int, ...], least: float, out: np.ndarray
) -> None:
    """For each channel and lag: the mean change, its mean root, the second difference, and the share over `least`."""
    for tile in range(len(images)):
        image, near = images[tile], depth[tile]
        for number, lag in enumerate(lags):
            sums, count = out[tile, :, number], 0
            for down in range(2):
                rows, columns = lag * down, lag * (1 - down)
                for row in range(rows, TILE - rows, 3 - down):
                    for column in range(columns, TILE - columns, 2 + down):
                        # An empty pixel's depth is infinite, and another part of the object is far behind.
                        reach = abs(near[row + rows, column + columns] - near[row, column])
                        if not reach + abs(near[row - rows, column - columns] - near[row, column]) < 10 * lag:
                            continue
                        count += 1
                        for channel in range(len(sums)):
                            after = image[row + rows, column + columns, channel] - image[row, column, channel]
                            before = image[row, column, channel] - image[row - rows, column - columns, channel]
                            sums[channel, 0] += abs(after)
                            sums[channel, 1] += np.sqrt(abs(after))
                            sums[channel, 2] += abs(after - before)
                            sums[channel, 3] += abs(after) > least
            sums /= max(count, 1)
