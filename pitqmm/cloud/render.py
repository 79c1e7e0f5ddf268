"""The six cameras, and drawing points as PyTorch3D does, without a display.

A point is a disc whose opacity falls to zero at its edge, and a pixel composites its ten front-most discs. Instead of
keeping ten candidates for each pixel, the points are sorted by depth, so that a pixel needs only a count and a running
colour. Opposite cameras share one sort.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numba
import numpy as np

from pitqmm.cloud.recipe import Recipe, Renderer
from pitqmm.cloud.sampling import subsample

VIEW_NAMES = ("front", "right", "back", "left", "top", "bottom")
DISTANCE = 2.5
FIELD_OF_VIEW = 60.0
FOCAL_LENGTH = 1 / np.tan(np.radians(FIELD_OF_VIEW / 2))
POINTS_PER_PIXEL = 10

_X, _Y, _Z = np.eye(3, dtype=np.float32)
# For each view: the image's right, the image's up, and the direction from the origin to the camera.
CAMERAS = np.array([[_X, _Y, _Z], [-_Z, _Y, _X], [-_X, _Y, -_Z], [_Z, _Y, -_X], [-_X, _Z, _Y], [-_X, -_Z, -_Y]])

_CELLS = 32
_PROBES = 20_000
_BLOCK = 1024


class Window(NamedTuple):
    """A square of one view, in pixels."""

    view: int
    top: int
    left: int
    size: int


def choose_windows(xyz: np.ndarray, recipe: Recipe) -> list[Window]:
    """The six whole views of normalised (n, 3) points, or the best-covered crop of the four fullest views."""
    if not recipe.crop:
        return [Window(view, 0, 0, recipe.view_size) for view in range(6)]
    probes = xyz if len(xyz) <= _PROBES else xyz[subsample(xyz, _PROBES)]
    crops = [_best_crop(probes, view, recipe.view_size, recipe.crop) for view in range(6)]
    return sorted(window for _, window in sorted(crops, key=lambda crop: -crop[0])[:4])


def project(xyz: np.ndarray, view: int) -> np.ndarray:
    """(2, n): how far down and across a view, from 0 to 1, normalised (n, 3) points appear."""
    right, up, towards = np.einsum("ij,nj->in", CAMERAS[view], xyz)
    return (1 + np.stack([-up, right]) * FOCAL_LENGTH / (DISTANCE - towards)) / 2


def _best_crop(xyz: np.ndarray, view: int, view_size: int, size: int) -> tuple[int, Window]:
    """How many cells of a coarse grid the cloud covers in a view, and its fullest crop (of equals, the middle one)."""
    rows, columns = (project(xyz, view) * _CELLS).astype(int)
    covered = np.zeros((_CELLS, _CELLS), bool)
    covered[rows, columns] = True
    span = max(1, round(size / view_size * _CELLS))
    fullness = np.lib.stride_tricks.sliding_window_view(covered, (span, span)).sum(axis=(2, 3))
    best = np.argwhere(fullness == fullness.max())
    corner = best[np.square(best - best.mean(axis=0)).sum(axis=1).argmin()]
    top, left = np.minimum(corner * view_size // _CELLS, view_size - size)
    return int(covered.sum()), Window(view, int(top), int(left), size)


def render(
    xyz: np.ndarray, rgb: np.ndarray, recipe: Recipe, pool: Executor, renderer: Renderer = "numba"
) -> np.ndarray:
    """(images, size, size, 3) uint8, from normalised (n, 3) float32 points and their (n, 3) uint8 colours."""
    if not recipe.views:
        return np.zeros((0, recipe.view_size, recipe.view_size, 3), np.uint8)
    windows = choose_windows(xyz, recipe)
    if renderer == "pytorch3d":
        from pitqmm.cloud.render_pytorch3d import draw_windows

        images = draw_windows(xyz, rgb, recipe, windows)
    else:
        drawn: dict[Window, np.ndarray] = {}
        for part in pool.map(lambda axis: _draw_axis(xyz, rgb, recipe, windows, axis), range(3)):
            drawn |= part
        images = [drawn[window] for window in windows]
    return np.vstack([np.hstack(images[:2]), np.hstack(images[2:])])[None] if recipe.crop else np.stack(images)


def _draw_axis(
    xyz: np.ndarray, rgb: np.ndarray, recipe: Recipe, windows: list[Window], axis: int
) -> dict[Window, np.ndarray]:
    """Draw those of the windows whose cameras stand on one axis."""
    windows = [window for window in windows if CAMERAS[window.view, 2, axis]]
    if not windows:
        return {}
    keys, spare = np.empty((2, len(xyz)), np.uint64)
    _sort_by_depth(xyz, axis, keys, spare)
    radius = recipe.point_radius * recipe.view_size / 2
    reach = tuple(range(int(2 * radius) + 1))
    images = {}
    for window in sorted(windows, key=lambda window: -CAMERAS[window.view, 2, axis]):
        if CAMERAS[window.view, 2, axis] < 0:
            _turn_round(keys, spare)
            keys = spare
        images[window] = _composite(xyz, rgb, keys, CAMERAS[window.view], recipe.view_size, radius, reach, *window[1:])
    return images


@numba.njit(cache=True, nogil=True)
def _sort_by_depth(xyz: np.ndarray, axis: int, keys: np.ndarray, spare: np.ndarray) -> None:
    """Fill `keys` with each point's depth above its index, nearest to the camera on the positive side first.

    Depths lie between 1.5 and 3.5, where float32 has under 2**24 values that sort as their bits do. Two passes of a
    radix sort order them, several times as fast as `np.sort`, and equal depths keep their order.
    """
    nearest = np.float32(DISTANCE - 1.125).view(np.uint32)
    starts = np.zeros((2, 4097), np.uint32)
    for i in range(len(xyz)):
        depth = np.uint64(np.float32(np.float32(DISTANCE) - xyz[i, axis]).view(np.uint32) - nearest) & 0xFFFFFF
        keys[i] = depth << 32 | i
        starts[0, (depth & 4095) + 1] += 1
        starts[1, (depth >> 12) + 1] += 1
    for digit, (source, target) in enumerate(((keys, spare), (spare, keys))):
        free = np.cumsum(starts[digit]).astype(np.uint32)
        for key in source:
            bucket = key >> np.uint64(32 + 12 * digit) & np.uint64(4095)
            target[free[bucket]] = key
            free[bucket] += 1


@numba.njit(cache=True, nogil=True)
def _turn_round(keys: np.ndarray, turned: np.ndarray) -> None:
    """The order for the opposite camera. Of points at one depth, the earlier is in front there too."""
    n, start = len(keys), 0
    for end in range(1, n + 1):
        if end == n or keys[end] >> np.uint64(32) != keys[start] >> np.uint64(32):
            for i in range(start, end):
                turned[n - end + i - start] = keys[i]
            start = end


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _composite(
    xyz: np.ndarray,
    rgb: np.ndarray,
    keys: np.ndarray,
    camera: np.ndarray,
    view_size: int,
    radius: float,
    reach: tuple[int, ...],
    top: int,
    left: int,
    size: int,
) -> np.ndarray:
    """(size, size, 3) uint8. `radius` is in pixels.

    A disc reaches at most len(reach) pixel centres each way. As a tuple's length, that is known when compiling.
    """
    f32, u32, span = np.float32, np.uint32, len(reach)
    width = size + 2 * span  # a margin, so that discs on the edge need no clipping
    counts = np.zeros(width * width, np.uint8)
    colours = np.zeros((width * width, 4), f32)  # red, green, blue, and the opacity so far
    r, r2, zoom = f32(radius), f32(radius * radius), f32(FOCAL_LENGTH * view_size / 2)
    column0, row0 = f32(view_size / 2 - 0.5 - left + span), f32(view_size / 2 - 0.5 - top + span)
    (rx, ry, rz), (ux, uy, uz), (tx, ty, tz) = camera[0], camera[1], camera[2]
    xs, ys, zs = np.empty(_BLOCK, f32), np.empty(_BLOCK, f32), np.empty(_BLOCK, f32)
    corners, opacities = np.empty(_BLOCK, u32), np.empty((span * span, _BLOCK), f32)
    is_hit, hits = np.empty(opacities.size, np.uint8), np.empty(opacities.size, u32)
    for start in range(0, len(keys), _BLOCK):
        block = keys[start : start + _BLOCK]
        for i in range(len(block)):
            xs[i], ys[i], zs[i] = xyz[u32(block[i]), 0], xyz[u32(block[i]), 1], xyz[u32(block[i]), 2]
        for i in range(len(block)):
            x, y, z = xs[i], ys[i], zs[i]
            scale = zoom / (f32(DISTANCE) - (tx * x + ty * y + tz * z))
            column, row = column0 + (rx * x + ry * y + rz * z) * scale, row0 - (ux * x + uy * y + uz * z) * scale
            first_column = min(max(np.ceil(column - r), f32(0)), f32(size + span))
            first_row = min(max(np.ceil(row - r), f32(0)), f32(size + span))
            corners[i] = np.int32(first_row) * width + np.int32(first_column)
            xs[i], ys[i] = first_column - column, first_row - row
        for cell in range(span * span):
            down, across, opacity = f32(cell // span), f32(cell % span), opacities[cell]
            for i in range(len(block)):
                opacity[i] = f32(1) - ((xs[i] + across) * (xs[i] + across) + (ys[i] + down) * (ys[i] + down)) / r2
        # The CPU can't predict whether a disc covers a pixel, so hits are found, and then listed, without a branch.
        for i in range(len(block)):
            corner = corners[i]
            for cell in range(span * span):
                pixel = u32(corner + cell // span * width + cell % span)
                count = counts[pixel]
                hit = (opacities[cell, i] > 0) & (count < POINTS_PER_PIXEL)
                counts[pixel], is_hit[i * span * span + cell] = count + hit, hit
        listed = np.uint64(0)
        for k in range(len(block) * span * span):
            hits[listed] = k
            listed += is_hit[k]
        for k in hits[:listed]:
            j, which = k // u32(span * span), k % u32(span * span)
            pixel, point = u32(corners[j] + which // span * width + which % span), u32(block[j])
            weight = opacities[which, j] * (f32(1) - colours[pixel, 3])
            for c in range(3):
                colours[pixel, c] += weight * f32(rgb[point, c])
            colours[pixel, 3] += weight
    image = np.empty((size, size, 3), np.uint8)
    for line in range(size):
        source = colours[(line + span) * width + span :]
        for i in range(size):
            for c in range(3):
                image[line, i, c] = source[i, c] + f32(0.5)
    return image
