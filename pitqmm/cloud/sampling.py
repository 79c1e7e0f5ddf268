"""Point sampling: random, farthest-point, and Point-BERT's groups."""

import numba
import numpy as np

from pitqmm.cloud.spatial import select_one_per_voxel, try_select_one_per_voxel
from pitqmm.common.extras import import_extra

_CANDIDATES_PER_SAMPLE = 6
_REFINED_FRACTION = 0.125
_MIN_VOXEL_SIZE = 2.0**-19  # a voxel's three coordinates must fit in 63 bits
_BUCKET_BITS = 17
_MAX_GAP_FACTOR = 1.5  # gaps are clipped to this multiple of the sample spacing


@numba.njit(cache=True, nogil=True)
def hash_positions(xyz: np.ndarray, seed: int) -> np.ndarray:
    """Return (n,) float32 hashes of normalised `xyz`, uniform in [0, 1).

    Random samples take the lowest hashes, and so do not depend on the point order. Positions are rounded to 2**-12
    first, so the rounding error of translating or scaling a cloud changes few hashes.
    """
    hashes = np.empty(len(xyz), np.float32)
    for i in range(len(xyz)):
        state = np.uint64(seed)
        for axis in range(3):
            state = (state + np.uint64(np.int32((xyz[i, axis] + 1.5) * 4096))) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        hashes[i] = np.int32(state >> np.uint64(40)) / 2**24
    return hashes


def subsample(xyz: np.ndarray, sample_count: float) -> np.ndarray:
    """Return the indices of about `sample_count` points of normalised `xyz`: at most all, and at least one."""
    hashes = hash_positions(xyz, 0)
    return np.flatnonzero(hashes <= max(sample_count / len(xyz), hashes.min()))


def sample_exactly(xyz: np.ndarray, sample_count: int, seed: int) -> np.ndarray:
    """Return the indices of exactly `sample_count` points of normalised `xyz`, with repeats if it has fewer."""
    hashes = hash_positions(xyz, seed)
    lowest_indices = hashes.argpartition(min(sample_count, len(hashes)) - 1)[:sample_count]
    return np.resize(lowest_indices[hashes[lowest_indices].argsort()], sample_count)


def sample_farthest_points(xyz: np.ndarray, sample_count: int) -> np.ndarray:
    """Return the indices of at most `sample_count` distinct, evenly spaced points of normalised float32 `xyz`.

    Exact sampling spends most of its time on points that are much closer together than the final spacing. So the cloud
    is first downsampled to one point per voxel, which, unlike a random subset, keeps every outlier. That leaves gaps,
    mainly in noisy clouds, so the last `_REFINED_FRACTION` of the samples is selected from all points.
    """
    candidates = _downsample_to_voxels(xyz, _CANDIDATES_PER_SAMPLE * sample_count)
    if len(candidates) <= sample_count:
        return candidates
    fpsample = import_extra("fpsample", "paper")
    height = int(np.clip(np.log2(len(candidates)) - 9.5, 1, 9))
    selected = candidates[fpsample.bucket_fps_kdline_sampling(xyz[candidates], sample_count, h=height, start_idx=0)]
    refined_count = int(_REFINED_FRACTION * sample_count)
    return (
        _refine_samples(xyz, selected[:-refined_count], selected[-refined_count:])
        if refined_count and len(candidates) < len(xyz)
        else selected
    )


def _downsample_to_voxels(xyz: np.ndarray, target_count: int) -> np.ndarray:
    """Return the indices of one point per voxel, at a voxel size that gives about `target_count` of them."""
    size = _MIN_VOXEL_SIZE
    if len(xyz) > 2 * target_count:
        # Bisect on a random subset, which occupies a known fraction of the cloud's voxels.
        subset = xyz[np.random.default_rng(0).integers(len(xyz), size=target_count // 4)]
        low, high = _MIN_VOXEL_SIZE, 2.0
        for _ in range(9):
            size = np.sqrt(low * high)
            occupied_count = len(try_select_one_per_voxel(subset, size, len(subset)))
            low, high = (size, high) if occupied_count > target_count * -np.expm1(-1 / 4) else (low, size)
    return select_one_per_voxel(xyz, size, int(1.75 * target_count))


def _refine_samples(xyz: np.ndarray, accepted: np.ndarray, reserve: np.ndarray) -> np.ndarray:
    """Extend `accepted` by `len(reserve)` indices, by exact farthest-point sampling.

    `reserve` holds the next approximate samples. The candidates are those, and all points that are farther from
    `accepted` than `reserve[0]` is.
    """
    spacing = float(np.linalg.norm(xyz[accepted] - xyz[reserve[0]], axis=1).min())
    squared_distances = _compute_squared_distances(xyz, xyz[accepted], max(_MAX_GAP_FACTOR * spacing, 1e-6))
    candidates = np.union1d(np.flatnonzero(squared_distances > spacing**2), reserve)
    x, y, z = np.ascontiguousarray(xyz[candidates].T)
    return np.concatenate(
        [accepted, candidates[_select_farthest(x, y, z, squared_distances[candidates], len(reserve))]]
    )


@numba.njit(cache=True, nogil=True)
def _hash_cell(point: np.ndarray, max_distance: float, neighbour: int) -> np.uint32:
    """Return the bucket of one of the 27 cells around `point`. `neighbour` is from 0 to 26, and 13 is its own cell."""
    x = np.int32((point[0] + 1.5) * (1 / max_distance)) + neighbour // 9
    y = np.int32((point[1] + 1.5) * (1 / max_distance)) + neighbour // 3 % 3
    z = np.int32((point[2] + 1.5) * (1 / max_distance)) + neighbour % 3
    return np.uint32((x * 73856093 ^ y * 19349663 ^ z * 83492791) & (1 << _BUCKET_BITS) - 1)


@numba.njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _compute_squared_distances(xyz: np.ndarray, sample: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the squared distance from each point of `xyz` to `sample`, clipped at `max_distance`.

    Each sample point is inserted into 27 cells, so a query reads one. A million queries take 24 ms, and 235 ms with
    `Grid`.
    """
    ends = np.zeros((1 << _BUCKET_BITS) + 1, np.uint32)
    for point in sample:
        for neighbour in range(27):
            ends[_hash_cell(point, max_distance, neighbour)] += 1
    starts = np.cumsum(ends).astype(np.uint32)
    bucket_points = np.empty((27 * len(sample), 3), np.float32)
    for point in sample:
        for neighbour in range(27):
            bucket = _hash_cell(point, max_distance, neighbour)
            starts[bucket] -= 1
            for axis in range(3):
                bucket_points[starts[bucket], axis] = point[axis]
    squared_distances = np.empty(len(xyz), np.float32)
    for i, point in enumerate(xyz):
        bucket, nearest = _hash_cell(point, max_distance, 13), np.float32(max_distance * max_distance)
        for j in range(starts[bucket], starts[bucket + 1]):
            dx, dy, dz = bucket_points[j, 0] - point[0], bucket_points[j, 1] - point[1], bucket_points[j, 2] - point[2]
            nearest = min(nearest, dx * dx + dy * dy + dz * dz)
        squared_distances[i] = nearest
    return squared_distances


@numba.njit(cache=True, nogil=True)
def _select_farthest(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, squared_distances: np.ndarray, sample_count: int
) -> np.ndarray:
    selected = np.empty(sample_count, np.int64)
    min_distance_bits = squared_distances.view(np.int32)
    row = np.empty_like(squared_distances)
    current = int(squared_distances.argmax())
    for step in range(sample_count):
        selected[step] = current
        current = _find_next_farthest(x, y, z, current, row, min_distance_bits)
    return selected


def find_groups(xyz: np.ndarray, group_count: int, group_size: int) -> np.ndarray:
    """Return (group_count, group_size) uint16 indices into `xyz`: a farthest-point centre, then its neighbours.

    The first centre is point 0. Indices repeat if `xyz` has too few points. Groups are computed here in float32,
    because in the model's bf16 nearly all neighbours would be wrong.
    """
    x, y, z = np.ascontiguousarray(xyz.T, np.float32)
    groups = _find_groups(x, y, z, min(group_count, len(xyz)), min(group_size, len(xyz)))
    return groups[np.arange(group_count) % groups.shape[0]][:, np.arange(group_size) % groups.shape[1]]


@numba.njit(cache=True, nogil=True)
def _find_next_farthest(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    current: int,
    squared_distances: np.ndarray,
    min_distance_bits: np.ndarray,
) -> int:
    """Run one step of farthest-point sampling from point `current`, and return the next point's index.

    Fills `squared_distances` for `current`, and updates `min_distance_bits`. That array holds float32 bits as int32,
    which preserves their order and lets the loop vectorise.
    """
    n, distance_bits = len(x), squared_distances.view(np.int32)
    cx, cy, cz = x[current], y[current], z[current]
    for i in range(n):
        dx, dy, dz = x[i] - cx, y[i] - cy, z[i] - cz
        squared_distances[i] = dx * dx + dy * dy + dz * dz
    farthest = np.int64(0)
    for i in range(n):
        min_distance_bits[i] = min(min_distance_bits[i], distance_bits[i])
        farthest = max(farthest, np.int64(min_distance_bits[i]) << 32 | n - i)
    return n - int(farthest & 0xFFFFFFFF)


@numba.njit(cache=True, nogil=True)
def _find_groups(x: np.ndarray, y: np.ndarray, z: np.ndarray, group_count: int, group_size: int) -> np.ndarray:
    """Compute each centre's distances once, for both its neighbours and the next centre.

    That takes 5 ms for the paper's patch; `Grid` takes 3.5 ms for the neighbours alone.
    """
    n = len(x)
    groups = np.empty((group_count, group_size), np.uint16)
    squared_distances = np.empty(n, np.float32)
    distance_bits = squared_distances.view(np.int32)
    min_distance_bits = np.full(n, np.iinfo(np.int32).max, np.int32)
    nearest = np.empty(group_size, np.int32)
    centre = 0
    for group in groups:
        centre = _find_next_farthest(x, y, z, centre, squared_distances, min_distance_bits)
        bound = _compute_distance_bound(distance_bits, group_size)
        found_count = 0
        for i in range(n):
            if distance_bits[i] <= bound and (found_count < group_size or distance_bits[i] < nearest[group_size - 1]):
                slot = min(found_count, group_size - 1)
                while slot and nearest[slot - 1] > distance_bits[i]:
                    nearest[slot], group[slot] = nearest[slot - 1], group[slot - 1]
                    slot -= 1
                nearest[slot], group[slot] = distance_bits[i], i
                found_count += 1
    return groups


@numba.njit(cache=True, nogil=True)
def _compute_distance_bound(distance_bits: np.ndarray, size: int) -> int:
    """Return an upper bound on the `size` smallest `distance_bits`: the largest minimum of `size` strided subsets."""
    minima = distance_bits[:size].copy()
    for row in distance_bits[: len(distance_bits) // size * size].reshape(-1, size):
        for i in range(size):
            minima[i] = min(minima[i], row[i])
    return minima.max()
