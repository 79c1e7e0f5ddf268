"""Voxelising a mesh as a capture system would: on an integer grid, watertight, and without interior faces.

Random sampling leaves gaps through which the back surface is visible, and which a codec encodes as detail.
"""

import numba
import numpy as np
from scipy import ndimage

from pitqmm.cloud.spatial import find_cells
from pitqmm.io.cloud import Cloud
from pitqmm.io.surface import ColouredSurface

_BLOCK_SIZE = 4  # in voxels; visibility and cropping are decided per block
_TRIAL_COUNT = 24


def voxelise(
    surface: ColouredSurface,
    rotation: np.ndarray,
    grid_size: int,
    thickness: float,
    max_point_count: int | None,
    rng: np.random.Generator,
) -> Cloud:
    """Return the voxels of `surface` under the (3, 3) `rotation`, as integer-valued float32 from 0 to `grid_size`.

    A `thickness` of 0 gives the thinnest watertight shell, and 1 every voxel that the surface intersects. A surface
    with over `max_point_count` voxels is cropped to two round regions that preserve its extent.
    """
    corners = surface.corners @ rotation
    corners -= corners.min(axis=(0, 1))
    corners *= grid_size / corners.max()
    block_count = grid_size // _BLOCK_SIZE + 5
    full_mask = np.ones((block_count, block_count, block_count), np.bool_)
    blocks = _rasterise(corners / _BLOCK_SIZE, 1.0, full_mask, 1)[0] + 2
    blocks = _find_exterior_blocks(blocks, block_count)
    voxels_per_block = _BLOCK_SIZE**2 * (0.55 + 0.45 * thickness)
    if max_point_count and len(blocks) * voxels_per_block > max_point_count:
        blocks = _crop_two_regions(blocks, round(max_point_count / voxels_per_block), rng)
    block_mask = np.zeros_like(full_mask)
    block_mask[tuple(blocks.T)] = True
    xyz, counts, surface_coordinates = _rasterise(corners, thickness, _dilate(block_mask), _BLOCK_SIZE)
    cloud = Cloud(xyz.clip(0, grid_size).astype(np.float32), surface.colours(counts, surface_coordinates))
    return cloud.take(find_cells(cloud.xyz, 1).first)


def _find_exterior_blocks(blocks: np.ndarray, block_count: int) -> np.ndarray:
    """Return the distinct `blocks` that are adjacent to the exterior empty space."""
    is_empty = np.ones((block_count, block_count, block_count), np.bool_)
    is_empty[tuple(blocks.T)] = False
    components = ndimage.label(is_empty)[0]
    return np.argwhere(_dilate(components == components[0, 0, 0]) & ~is_empty)


def _dilate(mask: np.ndarray) -> np.ndarray:
    """Dilate `mask` by one cell, with 26-connectivity."""
    for axis in range(3):
        mask = mask | np.roll(mask, 1, axis) | np.roll(mask, -1, axis)
    return mask


def _crop_two_regions(blocks: np.ndarray, target_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `target_count` blocks around the random pair of centres that best preserves the variance of `blocks`."""

    def select_nearest(points: np.ndarray, centres: np.ndarray, selected_count: int) -> np.ndarray:
        distances = np.minimum(*(np.square(points - centre).sum(axis=1) for centre in centres))
        return points[distances.argpartition(selected_count)[:selected_count]]

    def compute_max_variance(points: np.ndarray) -> float:
        return np.linalg.eigvalsh(np.cov(points.T))[-1]

    subset = blocks[rng.integers(len(blocks), size=4000)]
    pairs = subset[: 2 * _TRIAL_COUNT].reshape(-1, 2, 3)
    selected_count = max(4, len(subset) * target_count // len(blocks) - 1)
    errors = [
        abs(compute_max_variance(select_nearest(subset, pair, selected_count)) - compute_max_variance(subset))
        for pair in pairs
    ]
    return select_nearest(blocks, pairs[np.argmin(errors)], min(target_count, len(blocks) - 1))


@numba.njit(cache=True, nogil=True)
def _rasterise(
    corners: np.ndarray, thickness: float, block_mask: np.ndarray, block_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the voxels of (m, 3, 3) `corners` with duplicates, the count per triangle, and surface coordinates.

    Each triangle is projected along its normal's dominant axis. Its edges are offset outwards by up to half a voxel,
    which closes the seams with neighbours that have another dominant axis.
    """
    xyz, surface_coordinates = np.empty((1 << 16, 3), np.int32), np.empty((1 << 16, 2), np.float32)
    counts, voxel_count = np.zeros(len(corners), np.int64), 0
    for face in range(len(corners)):
        a, b, c = corners[face, 0], corners[face, 1], corners[face, 2]
        normal = np.cross(b - a, c - a)
        w = np.abs(normal).argmax()
        u, v = (w + 1) % 3, (w + 2) % 3
        if normal[w] == 0:
            continue
        slopes = (abs(normal[u]) + abs(normal[v])) / abs(normal[w])
        half_thickness, margin = 0.5 + 0.5 * thickness * slopes, 0.35 + 0.15 * thickness
        bu, bv, cu, cv = b[u] - a[u], b[v] - a[v], c[u] - a[u], c[v] - a[v]
        tolerance_b = margin * np.hypot(cu, cv) / abs(normal[w])
        tolerance_c = margin * np.hypot(bu, bv) / abs(normal[w])
        tolerance_a = margin * np.hypot(cu - bu, cv - bv) / abs(normal[w])
        first_u, last_u = int(np.ceil(min(a[u], b[u], c[u]) - margin)), int(max(a[u], b[u], c[u]) + margin)
        first_v, last_v = int(np.ceil(min(a[v], b[v], c[v]) - margin)), int(max(a[v], b[v], c[v]) + margin)
        low, high = min(a[w], b[w], c[w]), max(a[w], b[w], c[w])
        required_capacity = voxel_count + int(2 * half_thickness + 1) * (last_u - first_u + 1) * (last_v - first_v + 1)
        while required_capacity > len(xyz):
            xyz = np.concatenate((xyz, xyz))
            surface_coordinates = np.concatenate((surface_coordinates, surface_coordinates))
        for i in range(first_u, last_u + 1):
            for j in range(first_v, last_v + 1):
                weight_b = ((i - a[u]) * cv - (j - a[v]) * cu) / normal[w]
                weight_c = ((j - a[v]) * bu - (i - a[u]) * bv) / normal[w]
                if weight_b < -tolerance_b or weight_c < -tolerance_c or 1 - weight_b - weight_c < -tolerance_a:
                    continue
                depth = min(max(a[w] + weight_b * (b[w] - a[w]) + weight_c * (c[w] - a[w]), low), high)
                weight_b, weight_c = max(weight_b, 0.0), max(weight_c, 0.0)
                weight_sum = max(weight_b + weight_c, 1.0)
                for k in range(int(np.floor(depth - half_thickness)) + 1, int(np.floor(depth + half_thickness)) + 1):
                    xyz[voxel_count, u], xyz[voxel_count, v], xyz[voxel_count, w] = i, j, k
                    x = xyz[voxel_count, 0] + block_size // 2
                    y = xyz[voxel_count, 1] + block_size // 2
                    z = xyz[voxel_count, 2] + block_size // 2
                    if block_mask[x // block_size + 2, y // block_size + 2, z // block_size + 2]:
                        surface_coordinates[voxel_count, 0], surface_coordinates[voxel_count, 1] = (
                            weight_b / weight_sum,
                            (weight_b + weight_c) / weight_sum,
                        )
                        counts[face] += 1
                        voxel_count += 1
    return xyz[:voxel_count], counts, surface_coordinates[:voxel_count]
