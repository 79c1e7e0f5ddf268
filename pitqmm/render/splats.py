"""Rendering clouds as blended splats that are sized by the local spacing.

The front points of each pixel are averaged first, and only those averages are splatted. The cost per point is then two
single-pixel writes, however large the splats are.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numba
import numpy as np

from pitqmm.io.cloud import Cloud
from pitqmm.render.camera import Camera, View
from pitqmm.render.spacing import CELL_COUNT, measure_spacing

_RADIUS_PER_SPACING = 1.3  # uniformly random points then leave exp(-pi * 1.3**2) = 0.5% of a surface uncovered
_MIN_RADIUS = 1.0  # pixels
_CONE_SLOPE = 1.5  # a splat's depth grows by this per pixel from its centre, so that it does not hide its own surface
_X, _Y, _DEPTH, _RED, _SPACING, _WEIGHT, _CHANNEL_COUNT = 0, 1, 2, 3, 6, 7, 8
_FAR = np.float32(1e30)


def render_cloud(cloud: Cloud, cameras: Sequence[Camera]) -> Iterator[View]:
    get_points = lru_cache(1)(lambda bounds: measure_spacing(cloud, bounds))
    for camera in cameras:
        points, view = get_points(camera.bounds), View.create_empty(camera)
        cell_size = 2 * camera.bounds.radius / CELL_COUNT
        transform = np.column_stack([camera.matrix * cell_size, (*camera.origin, 0)]).astype(np.float32)
        splats, indices = _average_front_points(
            *points, transform, np.float32(cell_size / camera.pixel_size), *camera.shape
        )
        sums = _blend_splats(splats, indices, view.indices)
        _resolve_pixels(sums, view.colour, view.coverage, view.splat_size, view.depth)
        _fit_normals(sums, view.normal)
        yield view


@numba.njit
def _get_radius(spacing: np.float32) -> np.float32:
    return max(np.float32(_RADIUS_PER_SPACING) * spacing, np.float32(_MIN_RADIUS))


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _average_front_points(
    xyz: np.ndarray,
    rgb: np.ndarray,
    indices: np.ndarray,
    spacing: np.ndarray,
    transform: np.ndarray,
    scale: np.float32,
    height: int,
    width: int,
) -> tuple[np.ndarray, np.ndarray]:
    """One splat for each pixel that holds a point: its (k, 8) channels, and the index of its front point."""
    point_count, outside = xyz.shape[1], height * width
    projected, point_pixels = np.empty((3, point_count), np.float32), np.empty(point_count, np.uint32)
    for axis in range(3):
        a, b, c, d = transform[axis, 0], transform[axis, 1], transform[axis, 2], transform[axis, 3]
        for point in range(point_count):
            projected[axis, point] = a * xyz[0, point] + b * xyz[1, point] + c * xyz[2, point] + d
    for point in range(point_count):
        x, y = projected[_X, point], projected[_Y, point]
        is_inside = (x >= 0) & (x < np.float32(width)) & (y >= 0) & (y < np.float32(height))
        point_pixels[point] = np.int32(y) * np.int32(width) + np.int32(x) if is_inside else outside
    front = np.full(outside + 1, _FAR, np.float32)
    for point in range(point_count):
        front[point_pixels[point]] = min(front[point_pixels[point]], projected[_DEPTH, point])
    front[outside] = -_FAR
    slots, count = np.empty(outside, np.uint32), 0
    for pixel in range(outside):
        slots[pixel] = count
        count += front[pixel] < _FAR
    splats, front_indices = np.zeros((count, _CHANNEL_COUNT), np.float32), np.empty(count, np.int32)
    for point in range(point_count):
        excess, size = projected[_DEPTH, point] - front[point_pixels[point]], spacing[point] * scale
        tolerance = np.float32(3) * _get_radius(size)
        if excess < tolerance:
            slot, weight = slots[point_pixels[point]], np.float32(1) - excess / tolerance
            for axis in range(3):
                splats[slot, axis] += weight * projected[axis, point]
                splats[slot, _RED + axis] += weight * np.float32(rgb[point, axis])
            splats[slot, _SPACING] += weight * size
            splats[slot, _WEIGHT] += weight
            front_indices[slot] = indices[point] if excess == 0 else front_indices[slot]
    for slot in range(count):
        inverse = np.float32(1) / splats[slot, _WEIGHT]
        for channel in range(_CHANNEL_COUNT):
            splats[slot, channel] *= inverse
    return splats, front_indices


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _blend_splats(splats: np.ndarray, indices: np.ndarray, index_image: np.ndarray) -> np.ndarray:
    """(height, width, 8) weighted sums of the splats near each pixel's front splat. Fills `index_image`."""
    (height, width), one, half = index_image.shape, np.float32(1), np.float32(0.5)
    front = np.full((height, width), _FAR, np.float32)
    sums = np.zeros((height, width, _CHANNEL_COUNT), np.float32)
    for is_blending in (False, True):
        for slot in range(len(splats)):
            x, y, depth = splats[slot, _X], splats[slot, _Y], splats[slot, _DEPTH]
            radius = _get_radius(splats[slot, _SPACING])
            inverse_square, inverse_tolerance = one / (radius * radius), one / (np.float32(3) * radius)
            rim_offset = np.float32(_CONE_SLOPE) * radius
            first_column, stop_column = max(int(x - radius + half), 0), min(int(x + radius + half), width)
            for row in range(np.uint64(max(int(y - radius + half), 0)), np.uint64(min(int(y + radius + half), height))):
                dy = np.float32(row) + half - y
                for column in range(np.uint64(first_column), np.uint64(stop_column)):
                    dx = np.float32(column) + half - x
                    squared = (dx * dx + dy * dy) * inverse_square
                    cone_depth = depth + rim_offset * squared if squared < one else _FAR
                    if is_blending:
                        closeness = max(one - squared, np.float32(0))
                        visibility = max(one - (cone_depth - front[row, column]) * inverse_tolerance, np.float32(0))
                        weight = closeness * closeness * closeness * visibility
                        for channel in range(_CHANNEL_COUNT):
                            sums[row, column, channel] += weight * splats[slot, channel]
                    else:
                        is_nearer = cone_depth < front[row, column]
                        index_image[row, column] = indices[slot] if is_nearer else index_image[row, column]
                        front[row, column] = min(front[row, column], cone_depth)
    return sums


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _resolve_pixels(
    sums: np.ndarray, colour: np.ndarray, coverage: np.ndarray, splat_size: np.ndarray, depth: np.ndarray
) -> None:
    """Divide `sums` by their weights in place, and copy them to the view's buffers."""
    for row in range(sums.shape[0]):
        for column in range(sums.shape[1]):
            if sums[row, column, _WEIGHT] > 0:
                inverse = np.float32(1) / sums[row, column, _WEIGHT]
                for channel in range(_CHANNEL_COUNT):
                    sums[row, column, channel] *= inverse
                for channel in range(3):
                    colour[row, column, channel] = np.int32(sums[row, column, _RED + channel] + np.float32(0.5))
                coverage[row, column], splat_size[row, column] = 1, sums[row, column, _SPACING]
                depth[row, column] = sums[row, column, _DEPTH]


@numba.njit(inline="always")
def _get_offset(
    means: np.ndarray, row: int, column: int, row_step: int, column_step: int, max_depth_step: np.float32
) -> tuple[float, float, float]:
    """From a pixel's mean position to a neighbour's; zero if that is empty or across a depth discontinuity."""
    other_row = np.uint64(min(max(row + row_step, 0), means.shape[0] - 1))
    other_column = np.uint64(min(max(column + column_step, 0), means.shape[1] - 1))
    dx = means[other_row, other_column, _X] - means[row, column, _X]
    dy = means[other_row, other_column, _Y] - means[row, column, _Y]
    dz = means[other_row, other_column, _DEPTH] - means[row, column, _DEPTH]
    weight = means[other_row, other_column, _WEIGHT] * np.float32(abs(dz) < max_depth_step)
    return weight * dx, weight * dy, weight * dz


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _fit_normals(means: np.ndarray, normals: np.ndarray) -> None:
    """Normals from the pixels' mean positions. Those lie in the surface however unevenly it is sampled."""
    for row in range(means.shape[0]):
        for column in range(means.shape[1]):
            if means[row, column, _WEIGHT] == 0:
                continue
            step = max(int(np.float32(2) * means[row, column, _SPACING] + np.float32(0.5)), 2)
            limit, ridge = np.float32(6 * step), np.float32(0.05 * step)
            right, left = (
                _get_offset(means, row, column, 0, step, limit),
                _get_offset(means, row, column, 0, -step, limit),
            )
            down, up = (
                _get_offset(means, row, column, step, 0, limit),
                _get_offset(means, row, column, -step, 0, limit),
            )
            ax, ay, az = right[0] - left[0] + ridge, right[1] - left[1], right[2] - left[2]
            bx, by, bz = down[0] - up[0], down[1] - up[1] + ridge, down[2] - up[2]
            x, y, z = az * by - ay * bz, az * bx - ax * bz, max(ax * by - ay * bx, ridge * ridge)
            inverse = np.float32(1) / np.sqrt(x * x + y * y + z * z)
            normals[row, column, 0], normals[row, column, 1] = x * inverse, y * inverse
            normals[row, column, 2] = z * inverse
