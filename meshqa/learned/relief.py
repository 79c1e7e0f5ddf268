"""Statistics of the visible shape, at fixed shares of the object's size. They are the shape network's inputs.

A detail has a scale and a direction, and bends one way for a while. Noise bends both ways at once; a simplified
surface is flat between few, sharp creases; terraces face along three axes that the object as a whole does not.
"""

from itertools import combinations_with_replacement
from math import factorial

import numpy as np
from numba import njit

from meshqa.learned.corners import grid_step, visible_corners
from meshqa.learned.views import EMPTY, TILE, Tiles, Views

LAGS = (1, 2, 4, 8, 16)
"""Pixels between the points that are compared."""
BLOCKS = (2, 4, 8, 16)
"""Pixels along the squares that normals are averaged in."""
CREASES = (0.005, 0.015, 0.04, 0.09, 0.18, 0.35, 0.7, 1.2)
"""The lower ends of the bins for the change of the unit normal from a pixel to the next, which is about the angle."""

HEIGHTS = (0.015, 0.04, 0.1, 0.25, 0.6, 1.5)
FACETS = (2.5, 5.0, 10.0, 20.0)
TURNS = (0.04, 0.12, 0.35)
"""The bins' ends for a profile: a crease's height over its neighbours and a facet's length in pixels, and angles."""

STEEPEST = 5.0
"""Where the depth changes by more than this a pixel, one part of the surface hides another."""

_PER_LAG, _PER_BLOCK = 7, 3
_FIRST_LAG = 3 + 2 * len(CREASES)
_FIRST_PROFILE = _FIRST_LAG + _PER_LAG * len(LAGS)
_HEIGHT_BINS, _TURN_BINS = len(HEIGHTS) + 1, len(TURNS) + 1
_FIRST_BLOCK = _FIRST_PROFILE + 3 * _HEIGHT_BINS + 2 * _TURN_BINS * (len(FACETS) + 1)
TILE_STATISTICS = _FIRST_BLOCK + _PER_BLOCK * len(BLOCKS)
BAND_COLUMNS = slice(_FIRST_BLOCK, None, _PER_BLOCK)
"""The mean change of the normal from each size of block to the next."""

FLOOR, NO_GRID = 2e-3, 0.1
"""Added before the logarithm, to the tiles' statistics and to the grid's step in pixels."""


def tile_statistics(tiles: Tiles, normals: np.ndarray) -> np.ndarray:
    """`(t, TILE_STATISTICS) float32`, logarithms."""
    values = np.zeros((len(normals), TILE_STATISTICS), np.float32)
    _measure_tiles(normals, tiles.depth, values)
    return np.log(values + FLOOR)


def crease_height(tiles: np.ndarray, weights: np.ndarray) -> float:
    """The mean height of a crease over its neighbours, in pixels: how far the facets are from a smooth surface.

    The highest creases are left out, since they are the object's own edges.
    """
    shares = weights @ (np.exp(tiles[:, _FIRST_PROFILE : _FIRST_PROFILE + 2 * len(HEIGHTS)]) - FLOOR).clip(0)
    return float(shares.reshape(-1, 2).sum(axis=1) @ HEIGHTS) / 1.6  # a bin's middle is its upper end over this


def whole_statistics(views: Views, normals: np.ndarray, sums: np.ndarray) -> dict[str, float]:
    """What no single tile shows. `normals` are those of `views.tiles`, and `sums` the vertices' angle sums."""
    islands = np.concatenate([_island_areas(view.faces[::2, ::2] != EMPTY) for view in views.views]) * 4
    values = {
        "specks": np.log1p(np.count_nonzero(islands < 100)),
        "islands": np.log1p(np.count_nonzero((islands >= 100) & (islands < 2000))),
        "grid": np.log(NO_GRID + grid_step(visible_corners(views, sums))),
    }
    for block in (1, 4, 16):
        values[f"cubic_{block}"] = np.log(0.01 + _fourth_order_power(_directions(normals, views.tiles.axes, block)))
    sample = _directions(normals, views.tiles.axes, 1)[::3]
    parallel = int(np.count_nonzero(np.abs(sample @ sample.T) > np.cos(0.01))) - len(sample)
    values["parallel"] = np.log(0.002 + max(parallel, 0) / max(len(sample) ** 2, 1))
    return values


def _directions(normals: np.ndarray, axes: np.ndarray, block: int) -> np.ndarray:
    """`(k, 3)`, the mean normals of nine blocks in each tile, along the mesh's own axes."""
    sums = normals.reshape(-1, 3, TILE // 3, 3, TILE // 3, 3)[:, :, :block, :, :block].sum(axis=2).sum(axis=3)
    directions = (sums.reshape(-1, 9, 3) @ axes).reshape(-1, 3)
    lengths = np.linalg.norm(directions, axis=1)
    return (directions[lengths > 0] / lengths[lengths > 0, None]).astype(np.float32)


def _fourth_order_power(directions: np.ndarray) -> float:
    """The mean of Legendre's fourth polynomial over pairs: 0 for a ball's normals, 0.58 for a cube's however turned."""
    if not len(directions):
        return 0.0

    def mean_power_of_dots(order: int) -> float:
        total = 0.0
        for axes in combinations_with_replacement(range(3), order):
            ways = factorial(order) / np.prod([factorial(axes.count(axis)) for axis in range(3)])
            total += ways * float(directions[:, axes].prod(axis=1).mean()) ** 2
        return total

    return max((35 * mean_power_of_dots(4) - 30 * mean_power_of_dots(2) + 3) / 8, 0)


@njit(cache=True, nogil=True)
def _island_areas(mask: np.ndarray) -> np.ndarray:
    """The pixels in each connected piece of a silhouette, which is cleared. Importing SciPy's would take longer."""
    rows, columns = mask.shape
    stack, areas = np.empty((mask.size, 2), np.int32), []
    for start_row in range(rows):
        for start_column in range(columns):
            if not mask[start_row, start_column]:
                continue
            mask[start_row, start_column] = False
            stack[0, 0], stack[0, 1], size, area = start_row, start_column, 1, 0
            while size:
                size, area = size - 1, area + 1
                row, column = stack[size, 0], stack[size, 1]
                for r in range(max(row - 1, 0), min(row + 2, rows)):
                    for c in range(max(column - 1, 0), min(column + 2, columns)):
                        if mask[r, c]:
                            mask[r, c] = False
                            stack[size, 0], stack[size, 1], size = r, c, size + 1
            areas.append(area)
    return np.array(areas, np.int64)


@njit(cache=True, nogil=True)
def _measure_tiles(normals: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    for tile in range(len(normals)):
        _measure_creases(normals[tile], depth[tile], out[tile])
        for number, lag in enumerate(LAGS):
            _measure_lag(normals[tile], depth[tile], lag, out[tile, _FIRST_LAG + _PER_LAG * number :])
        _measure_profiles(normals[tile], depth[tile], out[tile, _FIRST_PROFILE:_FIRST_BLOCK])
        finer = normals[tile]
        for number in range(len(BLOCKS)):
            finer = _measure_band(finer, out[tile, _FIRST_BLOCK + _PER_BLOCK * number :])


@njit(cache=True, nogil=True)
def _change(normals: np.ndarray, row: int, column: int, r: int, c: int) -> tuple[float, float, float]:
    x = normals[r, c, 0] - normals[row, column, 0]
    return x, normals[r, c, 1] - normals[row, column, 1], normals[r, c, 2] - normals[row, column, 2]


@njit(cache=True, nogil=True)
def _bin(value: float, ends: tuple[float, ...]) -> int:
    number = 0
    for end in ends:
        number += value > end
    return number


@njit(cache=True, nogil=True)
def _measure_creases(normals: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    """The shares of the tile that are covered and outlined, how it faces the viewer, and its creases by their angle."""
    covered, outline, facing, pairs = 0, 0, 0.0, 0
    for row in range(TILE - 1):
        for column in range(TILE - 1):
            if depth[row, column] == -np.inf:
                continue
            covered, facing = covered + 1, facing + normals[row, column, 2]
            for down in range(2):
                r, c = row + down, column + 1 - down
                rise = depth[r, c] - depth[row, column]
                if not abs(rise) < STEEPEST:
                    outline += 1
                    continue
                pairs += 1
                x, y, z = _change(normals, row, column, r, c)
                square = x * x + y * y + z * z
                if square > CREASES[0] ** 2:
                    size = _bin(np.sqrt(square), CREASES[1:])
                    out[3 + 2 * size + ((y if down else x) + z * rise < 0)] += 1
    out[0], out[1], out[2] = covered / TILE**2, outline / max(covered, 1), facing / max(covered, 1)
    out[3:_FIRST_LAG] /= max(pairs, 1)


@njit(cache=True, nogil=True)
def _measure_lag(normals: np.ndarray, depth: np.ndarray, lag: int, out: np.ndarray) -> None:
    """Over three points in a line: the convex and concave bends, their second differences, and the middle's height."""
    count, convex, concave, squares, second, root, zigzag, height = 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for down in range(2):
        rows, columns = lag * down, lag * (1 - down)
        for row in range(rows, TILE - rows, 3 - down):
            for column in range(columns, TILE - columns, 2 + down):
                before = depth[row, column] - depth[row - rows, column - columns]
                after = depth[row + rows, column + columns] - depth[row, column]
                if not (abs(before) < STEEPEST * lag and abs(after) < STEEPEST * lag):
                    continue
                x, y, z = _change(normals, row, column, row + rows, column + columns)
                u, v, w = _change(normals, row - rows, column - columns, row, column)
                bend, last_bend = x * columns + y * rows + z * after, u * columns + v * rows + w * before
                change = np.sqrt(x * x + y * y + z * z)
                wobble = np.sqrt((x - u) ** 2 + (y - v) ** 2 + (z - w) ** 2)
                count, squares = count + 1, squares + change * change
                convex, concave = convex + change * (bend > 0), concave + change * (bend < 0)
                second, root = second + wobble, root + np.sqrt(wobble)
                zigzag += min(abs(bend), abs(last_bend)) * (bend * last_bend < 0) / lag
                height += min(abs(after - before) * normals[row, column, 2] / lag, 1.0)
    if count:
        out[0], out[1], out[2], out[3] = convex / count, concave / count, np.sqrt(squares / count), second / count
        out[4], out[5], out[6] = (root / count) ** 2, zigzag / count, height / count


@njit(cache=True, nogil=True)
def _measure_profiles(normals: np.ndarray, depth: np.ndarray, out: np.ndarray) -> None:
    """Every other row and column is a line of facets. Noise gives their creases one height, whatever their lengths.

    It counts, by length: convex and concave creases by their height, zigzags by theirs, and facets by their length,
    by the lesser turn at their ends, and by whether those turn the same way.
    """
    steps = 0
    for line in range(0, 2 * TILE, 2):
        down = line // TILE
        length, last_length, last_turn, last_height = 0.0, 0.0, 0.0, 0.0
        for step in range(TILE - 1):
            row, column = (step, line % TILE) if down else (line % TILE, step)
            rise = depth[row + down, column + 1 - down] - depth[row, column]
            if not abs(rise) < STEEPEST:
                length, last_length, last_height = 0.0, 0.0, 0.0
                continue
            stride = np.sqrt(1 + rise * rise)
            length, steps = length + stride, steps + 1
            x, y, z = _change(normals, row, column, row + down, column + 1 - down)
            if x * x + y * y + z * z < CREASES[0] ** 2:
                continue
            turn = ((y if down else x) + z * rise) / stride
            if last_length:
                height = last_turn * last_length * length / (last_length + length)
                out[2 * _bin(abs(height), HEIGHTS) + (height < 0)] += (last_length + length) / 2
                if height * last_height < 0:
                    out[2 * _HEIGHT_BINS + _bin(min(abs(height), abs(last_height)), HEIGHTS)] += last_length
                facet = _bin(length, FACETS) * _TURN_BINS + _bin(min(abs(turn), abs(last_turn)), TURNS)
                out[3 * _HEIGHT_BINS + 2 * facet + (turn * last_turn < 0)] += length
                last_height = height
            length, last_length, last_turn = 0.0, length, turn
    out /= max(steps, 1)


@njit(cache=True, nogil=True)
def _measure_band(finer: np.ndarray, out: np.ndarray) -> np.ndarray:
    """How far the normals are from their 2 by 2 blocks' means, and how evenly in all directions. Returns the means."""
    side = len(finer) // 2
    coarser = np.zeros((side, side, 3), np.float32)
    count, total, roots, along_one = 0, 0.0, 0.0, 0.0
    for row in range(side):
        for column in range(side):
            r, c = 2 * row, 2 * column
            if min(finer[r, c, 2], finer[r, c + 1, 2], finer[r + 1, c, 2], finer[r + 1, c + 1, 2]) <= 0:
                continue
            across, down, mixed, twist = 0.0, 0.0, 0.0, 0.0
            for k in range(3):
                p, q, s, t = finer[r, c, k], finer[r, c + 1, k], finer[r + 1, c, k], finer[r + 1, c + 1, k]
                coarser[row, column, k] = (p + q + s + t) / 4
                dx, dy, dxy = (q + t - p - s) / 4, (s + t - p - q) / 4, (p + t - q - s) / 4
                across, down, mixed, twist = across + dx * dx, down + dy * dy, mixed + dx * dy, twist + dxy * dxy
            change = np.sqrt(across + down + twist)
            count, total, roots = count + 1, total + change, roots + np.sqrt(change)
            along_one += np.sqrt((across - down) ** 2 + 4 * mixed * mixed) / (change + 1e-9)
    if count:
        out[0], out[1], out[2] = total / count, (roots / count) ** 2, (total - along_one) / count
    return coarser
