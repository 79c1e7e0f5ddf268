"""A cloud's points inside a sphere, in Morton order, each with the spacing of its neighbourhood.

The order makes the result independent of the file's order and keeps the rasteriser's writes in cache. It also replaces
a neighbour search: most of a point's nearest neighbours lie within a few dozen positions of it.
"""

from typing import NamedTuple

import numba
import numpy as np
from scipy.ndimage import median_filter

from pitqmm.io.cloud import GREY, Cloud
from pitqmm.render.camera import Sphere

CELL_COUNT = 4096
"""Along the sphere's diameter. A cell is about a quarter of a pixel wide, and the points in one are merged."""
_INDEX_BITS = 28  # enough for MAX_POINTS
_WINDOW = 64  # positions in which a probe's neighbours are sought
_SMOOTHING_SPAN = 112  # positions over which the median of the probes is taken
_MIN_PROBE_COUNT, _MAX_STRIDE = 125_000, 16
"""A sparse cloud has large splats, so all its points are probes: another subset would visibly move its silhouette."""
_KERNEL_SUM = 4.0  # the neighbours' total weight at the kernel radius; about 8 of them lie within it
_MAX_FLATNESS_RATIO = 0.12  # of a covariance's determinant to that of a ball with its trace
_SPREAD_BITS = np.array([int(f"{value:b}", 8) for value in range(CELL_COUNT)], np.uint64)


class SpacedPoints(NamedTuple):
    """Lengths are in cells, and positions relative to the sphere's centre.

    Attributes:
        xyz: (3, n) float32.
        rgb: (n, 3) uint8.
        indices: (n,) int32, the first of the cloud's points in each cell.
        spacing: (n,) float32, the side of the square of surface that each point stands for.
    """

    xyz: np.ndarray
    rgb: np.ndarray
    indices: np.ndarray
    spacing: np.ndarray


def measure_spacing(cloud: Cloud, bounds: Sphere) -> SpacedPoints:
    centre, scale = np.array(bounds.centre), CELL_COUNT / (2 * bounds.radius)
    keys = _compute_keys(cloud.xyz, centre, scale, _SPREAD_BITS)
    keys.sort()
    rgb = np.full(cloud.xyz.shape, GREY, np.uint8) if cloud.rgb is None else cloud.rgb
    xyz, rgb, indices = _merge_cells(keys, cloud.xyz, rgb, centre, scale)
    if len(indices) < 2:
        return SpacedPoints(xyz, rgb, indices, np.ones(len(indices), np.float32))
    stride = int(np.clip(len(indices) // _MIN_PROBE_COUNT, 1, _MAX_STRIDE))
    radii = _fit_kernel_radii(xyz, stride)
    _shrink_stray_radii(xyz, stride, radii, float(np.median(radii)))
    spacing = median_filter(radii, min(_SMOOTHING_SPAN // stride, len(radii) - 1) | 1, mode="reflect")
    spacing *= np.float32(np.sqrt(np.pi / (2 * _KERNEL_SUM)))
    return SpacedPoints(xyz, rgb, indices, spacing.clip(max=CELL_COUNT / 40).repeat(stride)[: len(indices)])


@numba.njit(cache=True, nogil=True)
def _compute_keys(xyz: np.ndarray, centre: np.ndarray, scale: float, spread_bits: np.ndarray) -> np.ndarray:
    """The Morton code and the index, in one uint64, of each point inside the sphere."""
    keys, count, half = np.empty(len(xyz), np.uint64), 0, CELL_COUNT // 2
    for index in range(len(xyz)):
        x, y = (xyz[index, 0] - centre[0]) * scale, (xyz[index, 1] - centre[1]) * scale
        z = (xyz[index, 2] - centre[2]) * scale
        if x * x + y * y + z * z < (half - 1) ** 2:
            code = spread_bits[int(x + half)] << 2 | spread_bits[int(y + half)] << 1 | spread_bits[int(z + half)]
            keys[count] = code << _INDEX_BITS | index
            count += 1
    return keys[:count]


@numba.njit(cache=True, nogil=True)
def _merge_cells(
    keys: np.ndarray, xyz: np.ndarray, rgb: np.ndarray, centre: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean position, the mean colour and the first index of each run of sorted `keys` with one Morton code."""
    shift, mask = np.uint64(_INDEX_BITS), np.uint64((1 << _INDEX_BITS) - 1)
    cell_count = min(len(keys), 1)
    for position in range(1, len(keys)):
        cell_count += keys[position] >> shift != keys[position - 1] >> shift
    merged_xyz, merged_rgb = np.empty((3, cell_count), np.float32), np.empty((cell_count, 3), np.uint8)
    indices, cell, count = np.empty(cell_count, np.int32), 0, 0
    x = y = z = red = green = blue = 0.0
    for position in range(len(keys)):
        index = keys[position] & mask
        if count == 0:
            indices[cell] = index
        x, y, z = x + xyz[index, 0], y + xyz[index, 1], z + xyz[index, 2]
        red, green, blue = red + rgb[index, 0], green + rgb[index, 1], blue + rgb[index, 2]
        count += 1
        if position + 1 == len(keys) or keys[position + 1] >> shift != keys[position] >> shift:
            weight = 1 / count
            merged_xyz[0, cell], merged_rgb[cell, 0] = (x * weight - centre[0]) * scale, red * weight + 0.5
            merged_xyz[1, cell], merged_rgb[cell, 1] = (y * weight - centre[1]) * scale, green * weight + 0.5
            merged_xyz[2, cell], merged_rgb[cell, 2] = (z * weight - centre[2]) * scale, blue * weight + 0.5
            x = y = z = red = green = blue = 0.0
            cell, count = cell + 1, 0
    return merged_xyz, merged_rgb, indices


@numba.njit(inline="always")
def _get_window(probe: int, stride: int, point_count: int) -> tuple[int, int]:
    """The index of a probe's point, and the index at which its window starts."""
    middle = min(probe * stride + stride // 2, point_count - 1)
    return middle, max(min(middle - _WINDOW // 2, point_count - _WINDOW), 0)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _fit_kernel_radii(xyz: np.ndarray, stride: int) -> np.ndarray:
    """For each probe, the radius at which its neighbours' weights 1 - (distance / radius)**2 sum to _KERNEL_SUM."""
    point_count = xyz.shape[1]
    radii = np.empty((point_count - 1) // stride + 1, np.float32)
    squared = np.full(_WINDOW, 1e30, np.float32)
    for probe in range(len(radii)):
        middle, start = _get_window(probe, stride, point_count)
        x, y, z = xyz[0, middle], xyz[1, middle], xyz[2, middle]
        xs, ys, zs = xyz[0, start:], xyz[1, start:], xyz[2, start:]
        for slot in range(min(_WINDOW, point_count)):
            dx, dy, dz = xs[slot] - x, ys[slot] - y, zs[slot] - z
            squared[slot] = dx * dx + dy * dy + dz * dz
        # The sum is piecewise linear and convex in 1 / radius**2, so Newton's method converges from 0 in a few steps.
        limit = np.float32(1e29)
        for _ in range(12):
            count = total = np.float32(0)
            for slot in range(_WINDOW):
                weight = np.float32(squared[slot] < limit)
                count, total = count + weight, total + weight * squared[slot]
            previous, limit = limit, total / max(count - np.float32(1 + _KERNEL_SUM), np.float32(0.5))
            if limit > np.float32(0.9) * previous:
                break
        radii[probe] = np.sqrt(limit)
    return radii


@numba.njit(cache=True, nogil=True, fastmath=True)
def _shrink_stray_radii(xyz: np.ndarray, stride: int, radii: np.ndarray, median_radius: float) -> None:
    """Set large `radii` to `median_radius` unless the neighbourhood is flat: gaps between outliers must stay open."""
    moments, offset = np.empty((4, 4)), np.ones(4)
    for probe in range(len(radii)):
        if radii[probe] <= 1.6 * median_radius:
            continue
        middle, start = _get_window(probe, stride, xyz.shape[1])
        moments[:] = 0
        for other in range(start, min(start + _WINDOW, xyz.shape[1])):
            for axis in range(3):
                offset[axis] = (xyz[axis, other] - xyz[axis, middle]) / radii[probe]
            if offset[0] ** 2 + offset[1] ** 2 + offset[2] ** 2 < 2.5:
                for row in range(4):
                    for column in range(row, 4):
                        moments[row, column] += offset[row] * offset[column]
        for row in range(3):
            for column in range(row, 3):
                moments[row, column] -= moments[row, 3] * moments[column, 3] / moments[3, 3]
        xx, xy, xz, yy, yz, zz = (
            moments[0, 0],
            moments[0, 1],
            moments[0, 2],
            moments[1, 1],
            moments[1, 2],
            moments[2, 2],
        )
        determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        is_flat = determinant < _MAX_FLATNESS_RATIO * ((xx + yy + zz) / 3) ** 3
        radii[probe] = min(radii[probe], 12 * median_radius) if is_flat else median_radius
