"""Uniform-grid spatial indices: nearest neighbours with `Grid`, and grouping by cell with `find_cells`.

For exact float64 searches, use `pitqmm.geometry.kdtree`. For a million points on one core, `Grid` finds 24 neighbours
of 4,000 queries in 41 ms (SciPy's k-d tree: 130 ms, mostly construction), and `find_cells` takes 8 ms (`np.unique`: 700
ms).
"""

from typing import NamedTuple

import numba
import numpy as np

from pitqmm.io.cloud import Cloud

_BLOCK_SIZE = 1024


class Grid:
    """A cloud sorted into cubic cells.

    Attributes:
        points: the input points, sorted by cell.
        indices: the input index of each row of `points`.
    """

    def __init__(self, xyz: np.ndarray) -> None:
        """Index (n, 3) float32 `xyz`. The grid spans the 1st to 99th percentiles; outliers go into its outer cells."""
        self._origin, high = np.quantile(xyz[:: len(xyz) // 4096 + 1].astype(np.float64), [0.01, 0.99], axis=0)
        self._resolution = int(np.clip(np.sqrt(len(xyz)) / 8, 1, 128))
        self._cell_size = float((high - self._origin).max() / self._resolution) or 1.0
        self.points, self.indices, self._starts = _sort_by_cell(xyz, self._origin, self._cell_size, self._resolution)

    def nearest(self, queries: np.ndarray, neighbour_count: int) -> np.ndarray:
        """Return the (q, neighbour_count) input indices of each query's nearest distinct points, nearest first.

        Indices repeat if there are too few points. Ties are broken by coordinates, not by input order.
        """
        cells = (self._starts, self._origin, self._cell_size, self._resolution)
        return _find_nearest(self.points, self.indices, *cells, np.asarray(queries, np.float32), neighbour_count)

    def find_within_radius(self, queries: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the concatenated rows of `points` within `radius` of each float32 query, and (q + 1,) offsets."""
        return _find_within_radius(
            self.points, self._starts, self._origin, self._cell_size, self._resolution, queries, radius
        )


@numba.njit(inline="always")
def _compute_cell_coordinate(position: float, low: float, size: float, resolution: int) -> int:
    return int(min(max((position - low) * (1 / size), 0.0), resolution - 1.0))


@numba.njit(cache=True, nogil=True)
def _sort_by_cell(
    xyz: np.ndarray, low: np.ndarray, size: float, resolution: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points sorted by cell, their input indices, and each cell's start row."""
    cells, starts = np.zeros(len(xyz), np.uint32), np.zeros(resolution**3 + 1, np.uint32)
    for i in range(len(xyz)):
        for axis in range(3):
            cells[i] = cells[i] * resolution + _compute_cell_coordinate(xyz[i, axis], low[axis], size, resolution)
        starts[cells[i]] += 1
    for index in range(resolution**3):
        starts[index + 1] += starts[index]
    points, indices = np.empty_like(xyz), np.empty(len(xyz), np.uint32)
    for i, cell in enumerate(cells):
        starts[cell] -= 1
        indices[starts[cell]] = i
        for axis in range(3):
            points[starts[cell], axis] = xyz[i, axis]
    return points, indices, starts


@numba.njit(cache=True, nogil=True)
def _find_nearest(
    points: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    low: np.ndarray,
    size: float,
    resolution: int,
    queries: np.ndarray,
    neighbour_count: int,
) -> np.ndarray:
    result = np.empty((len(queries), neighbour_count), np.int64)
    best_rows, squared_distances = np.empty(neighbour_count, np.int64), np.empty(neighbour_count, np.float32)
    first, last = np.empty(3, np.int64), np.empty(3, np.int64)
    for row, query in enumerate(queries):
        radius = size * np.sqrt(neighbour_count) / 8
        while True:
            for axis in range(3):
                first[axis] = _compute_cell_coordinate(query[axis] - radius, low[axis], size, resolution)
                last[axis] = _compute_cell_coordinate(query[axis] + radius, low[axis], size, resolution)
            found_count = 0
            for x in range(first[0], last[0] + 1):
                for y in range(first[1], last[1] + 1):
                    line_start = (x * resolution + y) * resolution
                    for i in range(starts[line_start + first[2]], starts[line_start + last[2] + 1]):
                        dx, dy, dz = points[i, 0] - query[0], points[i, 1] - query[1], points[i, 2] - query[2]
                        squared_distance = dx * dx + dy * dy + dz * dz
                        if found_count < neighbour_count or squared_distance <= squared_distances[neighbour_count - 1]:
                            found_count = _insert_neighbour(
                                points, best_rows, squared_distances, found_count, i, squared_distance
                            )
            if (found_count == neighbour_count and squared_distances[neighbour_count - 1] <= radius**2) or (
                last - first
            ).min() == resolution - 1:
                break
            radius = (
                np.sqrt(squared_distances[neighbour_count - 1]) * 1.001
                if found_count == neighbour_count
                else 1.6 * radius
            )
        for column in range(neighbour_count):
            result[row, column] = indices[best_rows[column % found_count]]
    return result


@numba.njit(inline="always")
def _insert_neighbour(
    points: np.ndarray,
    best_rows: np.ndarray,
    squared_distances: np.ndarray,
    found_count: int,
    i: int,
    squared_distance: float,
) -> int:
    """Insert point `i` into the sorted `best_rows` unless it is a duplicate, and return the new `found_count`."""
    slot = found_count
    while slot and squared_distances[slot - 1] >= squared_distance:
        if squared_distances[slot - 1] == squared_distance:
            j = best_rows[slot - 1]
            new_point = (points[i, 0], points[i, 1], points[i, 2])
            other_point = (points[j, 0], points[j, 1], points[j, 2])
            if new_point == other_point:
                return found_count
            if new_point > other_point:
                break
        slot -= 1
    if slot == len(best_rows):
        return found_count
    for shifted in range(min(found_count, len(best_rows) - 1), slot, -1):
        best_rows[shifted], squared_distances[shifted] = best_rows[shifted - 1], squared_distances[shifted - 1]
    best_rows[slot], squared_distances[slot] = i, squared_distance
    return min(found_count + 1, len(best_rows))


@numba.njit(cache=True, nogil=True)
def _find_within_radius(
    points: np.ndarray,
    starts: np.ndarray,
    low: np.ndarray,
    size: float,
    resolution: int,
    queries: np.ndarray,
    radius: float,
) -> tuple[np.ndarray, np.ndarray]:
    rows, offsets, found_count = np.empty(1024 * len(queries), np.uint32), np.zeros(len(queries) + 1, np.int64), 0
    squared_radius = np.float32(radius * radius)
    for index in range(len(queries)):
        px, py, pz = queries[index, 0], queries[index, 1], queries[index, 2]
        bottom = _compute_cell_coordinate(pz - radius, low[2], size, resolution)
        top = _compute_cell_coordinate(pz + radius, low[2], size, resolution)
        for x in range(
            _compute_cell_coordinate(px - radius, low[0], size, resolution),
            _compute_cell_coordinate(px + radius, low[0], size, resolution) + 1,
        ):
            for y in range(
                _compute_cell_coordinate(py - radius, low[1], size, resolution),
                _compute_cell_coordinate(py + radius, low[1], size, resolution) + 1,
            ):
                start = starts[(x * resolution + y) * resolution + bottom]
                stop = starts[(x * resolution + y) * resolution + top + 1]
                while found_count + stop - start > len(rows):
                    rows = np.concatenate((rows, rows))
                found_count = _collect_neighbours(points, start, stop, px, py, pz, squared_radius, rows, found_count)
        offsets[index + 1] = found_count
    return rows[:found_count], offsets


@numba.njit(inline="always")
def _collect_neighbours(
    points: np.ndarray,
    start: int,
    stop: int,
    x: float,
    y: float,
    z: float,
    squared_radius: np.float32,
    rows: np.ndarray,
    found_count: int,
) -> int:
    for i in range(start, stop):
        dx, dy, dz = points[i, 0] - x, points[i, 1] - y, points[i, 2] - z
        rows[found_count] = i
        found_count += dx * dx + dy * dy + dz * dz <= squared_radius
    return found_count


def plane_normals(neighbourhoods: np.ndarray) -> np.ndarray:
    """Return the (n, 3) unit normals of the least-squares planes through (n, k, 3) `neighbourhoods`."""
    neighbourhoods = neighbourhoods - np.einsum("nki->ni", neighbourhoods)[:, None] / neighbourhoods.shape[1]
    return np.linalg.eigh(neighbourhoods.transpose(0, 2, 1) @ neighbourhoods).eigenvectors[:, :, 0]


class Cells(NamedTuple):
    """The occupied cells, indexed in the order of their first points."""

    of_point: np.ndarray
    """(n,) the cell index of each point."""
    first: np.ndarray
    """(cells,) the index of each cell's first point."""

    @classmethod
    def from_first_equal(cls, first_equal: np.ndarray) -> "Cells":
        """Build the cells from the result of `find_first_equal_rows`."""
        is_first = first_equal == np.arange(len(first_equal), dtype=np.int32)
        return cls((np.cumsum(is_first, dtype=np.int32) - 1).take(first_equal), np.flatnonzero(is_first))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum (n, columns) `values` by cell, to (cells, columns) float64."""
        return _sum_by_cell(self.of_point, values, len(self.first))

    def means(self, values: np.ndarray) -> np.ndarray:
        return self.sums(values) / np.bincount(self.of_point)[:, None]


def find_cells(xyz: np.ndarray, size: float) -> Cells:
    """Group (n, 3) `xyz` into cubic cells of side `size`. Cell coordinates must fit in int32."""
    return Cells.from_first_equal(first_equal_rows(_compute_cell_coordinates(xyz, 1 / size)))


def without_duplicates(cloud: Cloud, tolerance: float) -> Cloud:
    first = find_cells(cloud.xyz, tolerance).first
    return cloud if len(first) == len(cloud) else cloud.take(first)


def first_equal_rows(rows: np.ndarray) -> np.ndarray:
    """Return (n,) int32: for each of the (n, 3) integer `rows`, the index of the first equal row."""
    bits, first = len(rows).bit_length() + 1, np.empty(len(rows), np.int32)
    _fill_first_indices(rows, bits, np.full(1 << bits, -1, np.int32), first)
    return first


@numba.njit(cache=True, nogil=True)
def _fill_first_indices(rows: np.ndarray, bits: int, table: np.ndarray, first: np.ndarray) -> None:
    for i in range(len(rows)):
        key = np.uint64(0)
        for axis in range(3):
            key = (key ^ (key >> np.uint64(32)) ^ np.uint64(rows[i, axis])) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(key >> np.uint64(64 - bits))
        while True:
            j = table[slot]
            if j < 0:
                table[slot] = first[i] = i
                break
            if rows[j, 0] == rows[i, 0] and rows[j, 1] == rows[i, 1] and rows[j, 2] == rows[i, 2]:
                first[i] = j
                break
            slot = (slot + 1) & (len(table) - 1)


@numba.njit(cache=True, nogil=True)
def _compute_cell_coordinates(xyz: np.ndarray, scale: float) -> np.ndarray:
    cells = np.empty(xyz.shape, np.int32)
    for i in range(len(xyz)):
        for axis in range(3):
            cells[i, axis] = np.floor(xyz[i, axis] * scale)
    return cells


@numba.njit(cache=True, nogil=True)
def _sum_by_cell(cell_indices: np.ndarray, values: np.ndarray, cell_count: int) -> np.ndarray:
    sums = np.zeros((cell_count, values.shape[1]))
    for i, cell in enumerate(cell_indices):
        for column in range(values.shape[1]):
            sums[cell, column] += values[i, column]
    return sums


def select_one_per_voxel(xyz: np.ndarray, size: float, max_count: int) -> np.ndarray:
    """Return the index of each voxel's most central point. `size` grows until at most `max_count` voxels remain.

    The hash table is sized by voxels and not by points, so this is twice as fast as `find_cells`.
    """
    while not len(selected := try_select_one_per_voxel(xyz, size, max_count)):
        size *= 1.25
    return selected


@numba.njit(cache=True, nogil=True)
def try_select_one_per_voxel(xyz: np.ndarray, size: float, max_count: int) -> np.ndarray:
    """Like `select_one_per_voxel` at a fixed `size`; return no indices if over `max_count` voxels are occupied."""
    bits = int(np.log2(max_count * 1.25)) + 1
    table = np.zeros((1 << bits, 2), np.uint64)  # a voxel's key, and its best point as offset << 32 | index
    keys, points = np.empty(_BLOCK_SIZE, np.uint64), np.empty(_BLOCK_SIZE, np.uint64)
    voxel_count = 0
    for start in range(0, len(xyz), _BLOCK_SIZE):
        block = xyz[start : start + _BLOCK_SIZE].ravel()
        for i in range(len(block) // 3):  # separate from the lookup loop, so that it vectorises
            key, offset = np.int64(1), 0.0
            for axis in range(3):
                position = (block[3 * i + axis] + 1.5) * (1 / size)
                key = key << 21 | np.int32(position)
                offset += (position - np.floor(position) - 0.5) ** 2
            keys[i], points[i] = key, np.int64(np.int32(offset * 2**30)) << 32 | start + i
        for i in range(len(block) // 3):
            slot = keys[i] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
            while table[slot, 0] != keys[i]:
                if table[slot, 0] == 0:
                    if voxel_count == max_count:
                        return np.empty(0, np.int64)
                    table[slot, 0], table[slot, 1] = keys[i], points[i]
                    voxel_count += 1
                else:
                    slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
            table[slot, 1] = min(table[slot, 1], points[i])
    selected, voxel_count = np.empty(voxel_count + 1, np.int64), 0
    for slot in range(len(table)):
        selected[voxel_count] = np.uint32(table[slot, 1])
        voxel_count += table[slot, 0] != 0
    return selected[:voxel_count]
