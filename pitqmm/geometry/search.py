"""Exact neighbour searches in a `KdTree`. They release the GIL, and are fastest for spatially ordered queries."""

from typing import NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pitqmm.geometry.kdtree import AXIS, CHILD, MAX_DEPTH, START, STOP, KdTree
from pitqmm.geometry.vectors import Vector, dot, get_corner, get_vector, subtract

TINY = 1e-300
"""Added to a squared distance to make it an inclusive bound even where it is 0."""
_SCAN_SIZE = 32  # in a wide search, testing this many points is faster than descending further
_RUN_LENGTH = 24
_RUN_RADIUS_FACTOR = 1.3
_MAX_RUN_CANDIDATES = 512  # a power of two


class Neighbours(NamedTuple):
    """Compressed sparse rows: query `i` has the neighbours `rows[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray
    rows: np.ndarray


def find_nearest(tree: KdTree, queries: np.ndarray, count: int, is_separate: np.ndarray | bool = False) -> Neighbours:
    """The `count` nearest points of each (q, 3) query, or all if the tree has fewer, in no particular order.

    A run of consecutive queries shares one search, whose radius comes from the run's middle query. Queries with too few
    points inside that radius are then searched for one by one, as are those where the (q,) mask `is_separate` is set.
    Only such a search breaks ties in the traversal order of its own query.
    """
    rows = np.full((len(queries), min(count, len(tree.points))), -1, np.int32)
    if len(queries):
        starts = np.arange(0, len(queries), _RUN_LENGTH)
        boxes = np.stack([np.minimum.reduceat(queries, starts), np.maximum.reduceat(queries, starts)], axis=1)
        middles = queries[np.minimum(starts + _RUN_LENGTH // 2, len(queries) - 1)]
        radii = _RUN_RADIUS_FACTOR * _search_individually(tree, middles, rows.shape[1], np.inf)[0]
        _select_nearest(tree.points, queries, find_near_boxes(tree, boxes, radii, _MAX_RUN_CANDIDATES), radii, rows)
        remaining = np.flatnonzero((rows[:, 0] < 0) | is_separate)
        rows[remaining] = _search_individually(tree, queries[remaining], rows.shape[1], np.inf)[1]
    return Neighbours(np.arange(len(queries) + 1) * rows.shape[1], rows.ravel())


def _search_individually(tree: KdTree, queries: np.ndarray, count: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """(q,) distances of the last of the `count` nearest points, and their (q, count) rows."""
    rows, squared_distances = np.empty((len(queries), count), np.int32), np.empty(len(queries))
    _find_nearest(tree, np.ascontiguousarray(queries, np.float64), float(radius) ** 2, rows, squared_distances)
    return np.sqrt(squared_distances), rows


def find_nearest_within(tree: KdTree, queries: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """(q,) distances to the nearest point, clipped at `radius`, and (q,) rows, which are -1 where it is clipped."""
    distances, rows = _search_individually(tree, queries, 1, radius)
    return distances, rows[:, 0]


def find_equally_nearest(tree: KdTree, queries: np.ndarray, max_count: int) -> Neighbours:
    """The nearest point of each (q, 3) query and those that tie with it, up to `max_count` in all."""
    offsets, rows = np.zeros(len(queries) + 1, np.int64), np.empty(len(queries) * max_count, np.int32)
    _find_equally_nearest(tree, queries, max_count, offsets, rows)
    return Neighbours(offsets, rows[: offsets[-1]].copy())


def find_near_boxes(tree: KdTree, boxes: np.ndarray, radius: float | np.ndarray, max_count: int = 2**31) -> Neighbours:
    """The points less than `radius` from each of the (q, 2, 3) `boxes`; none for a box with over `max_count`."""
    bounds, offsets, capacity = np.full(len(boxes), radius) ** 2, np.zeros(len(boxes) + 1, np.int64), 1024 * len(boxes)
    while not _find_near_boxes(tree, boxes, bounds, max_count, offsets, rows := np.empty(capacity, np.int32)):
        capacity *= 8
    return Neighbours(offsets, rows[: offsets[-1]])


@numba.njit(forceinline=True)
def _compute_squared_gap(low: Vector, high: Vector, other_low: Vector, other_high: Vector) -> float:
    """The squared distance between two boxes."""
    x = max(low[0] - other_high[0], other_low[0] - high[0], 0.0)
    y = max(low[1] - other_high[1], other_low[1] - high[1], 0.0)
    z = max(low[2] - other_high[2], other_low[2] - high[2], 0.0)
    return x * x + y * y + z * z


@numba.njit(forceinline=True)
def find_lowest_bit(mask: np.uint64) -> np.uint64:
    return trailing_zeros(mask)  # type: ignore[call-arg]


@numba.njit(forceinline=True)
def _is_leaf(nodes: np.ndarray, node: np.uint64, max_size: int) -> bool:
    return nodes[node, STOP] - nodes[node, START] <= max_size if max_size else nodes[node, CHILD] == 0


@numba.njit(forceinline=True)
def start_search(stack: np.ndarray) -> int:
    """Push the root, and return the depth for `pop_leaf`, which a literal would compile a second time."""
    stack[0] = 0
    return np.int64(1)  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True, forceinline=True, _nrt=False)  # type: ignore[call-overload]
def pop_leaf(
    tree: KdTree, stack: np.ndarray, depth: int, low: Vector, high: Vector, bound: float, max_size: int = 0
) -> tuple[np.uint64, np.uint64, int]:
    """Advance a depth-first search, nearer child first, to a leaf whose squared distance from a box is below `bound`.

    Returns the leaf's row range and the new depth; an empty range if there is no such leaf. The search ends at depth 0.
    With `max_size`, which is at least the leaf size, nodes of up to that many points count as leaves.
    """
    nodes, boxes = tree.nodes, tree.boxes
    while depth:
        depth -= 1
        node = np.uint64(stack[np.uint64(depth)])
        while _compute_squared_gap(low, high, get_corner(boxes, node, 0), get_corner(boxes, node, 1)) < bound:
            if _is_leaf(nodes, node, max_size):
                return np.uint64(nodes[node, START]), np.uint64(nodes[node, STOP]), depth
            while not _is_leaf(nodes, node, max_size):
                left, axis = np.uint64(nodes[node, CHILD]), np.uint64(nodes[node, AXIS])
                right = left + np.uint64(1)
                left_gap = (low[0] if axis == 0 else low[1] if axis == 1 else low[2]) - boxes[left, 1, axis]
                right_gap = boxes[right, 0, axis] - (high[0] if axis == 0 else high[1] if axis == 1 else high[2])
                node, stack[np.uint64(depth)] = (left, right) if left_gap < right_gap else (right, left)
                depth += max(left_gap, right_gap, 0.0) ** 2 < bound
    return np.uint64(0), np.uint64(0), 0


@numba.njit(cache=True, nogil=True)
def _find_nearest(tree: KdTree, queries: np.ndarray, max_bound: float, rows: np.ndarray, bounds: np.ndarray) -> None:
    """Fill (q, k) `rows`, and `bounds` with the squared distance of the last. Of ties, the first visited is first."""
    points, stack, last = tree.points, np.empty(MAX_DEPTH, np.uint32), rows.shape[1] - 1
    best_rows, best_distances = np.full(last + 1, -1, np.int32), np.empty(last + 1)
    for index in range(len(queries)):
        query, bound = get_vector(queries, index), max_bound
        if best_rows[last] >= 0:  # the previous query's neighbours bound the distance
            bound = 0.0
            for slot in range(last + 1):
                offset = subtract(get_vector(points, np.uint64(best_rows[slot])), query)
                bound = max(bound, dot(offset, offset))
            bound = min(bound * (1 + 1e-12) + TINY, max_bound)
        best_rows[last], best_distances[last], found_count, depth = -1, bound, 0, start_search(stack)
        while depth > 0:
            start, stop, depth = pop_leaf(tree, stack, depth, query, query, best_distances[last])
            for row in range(start, stop):
                offset = subtract(get_vector(points, row), query)
                distance = dot(offset, offset)
                if distance < best_distances[last]:
                    target, one = np.uint64(min(found_count, last)), np.uint64(1)
                    while target and best_distances[target - one] > distance:
                        best_rows[target], best_distances[target] = (
                            best_rows[target - one],
                            best_distances[target - one],
                        )
                        target -= one
                    best_rows[target], best_distances[target] = row, distance
                    found_count += 1
        for slot in range(last + 1):
            rows[index, slot] = best_rows[slot]
        bounds[index] = best_distances[last]


@numba.njit(cache=True, nogil=True)
def _find_equally_nearest(
    tree: KdTree, queries: np.ndarray, max_count: int, offsets: np.ndarray, rows: np.ndarray
) -> None:
    points, stack, tolerance = tree.points, np.empty(MAX_DEPTH, np.uint32), 1 + 2e-9
    for index in range(len(queries)):
        query, first = get_vector(queries, index), offsets[index]
        offset = subtract(get_vector(points, rows[first - 1] if index else 0), query)
        best, end, depth = dot(offset, offset), first, start_search(stack)
        while depth > 0:
            start, stop, depth = pop_leaf(tree, stack, depth, query, query, best * tolerance + TINY)
            for row in range(start, stop):
                offset = subtract(get_vector(points, row), query)
                distance = dot(offset, offset)
                if distance <= best * tolerance:
                    if distance * tolerance < best:
                        end = first
                    best = min(best, distance)
                    if end - first < max_count:
                        rows[end] = row
                        end += 1
        offsets[index + 1] = end


@numba.njit(cache=True, nogil=True)
def _find_near_boxes(
    tree: KdTree, boxes: np.ndarray, bounds: np.ndarray, max_count: int, offsets: np.ndarray, rows: np.ndarray
) -> bool:
    """Return False if `rows` is too short."""
    points, stack, end = tree.points, np.empty(MAX_DEPTH, np.uint32), 0
    for index in range(len(boxes)):
        low, high, depth = get_corner(boxes, index, 0), get_corner(boxes, index, 1), start_search(stack)
        bound = bounds[index]
        while depth > 0:
            start, stop, depth = pop_leaf(tree, stack, depth, low, high, bound, _SCAN_SIZE)
            if end + np.int64(stop - start) > len(rows):
                return False
            for row in range(start, stop):
                rows[np.uint64(end)], point = row, get_vector(points, row)
                end += _compute_squared_gap(low, high, point, point) < bound
            if end - offsets[index] > max_count:
                end, depth = offsets[index], 0
        offsets[index + 1] = end
    return True


@numba.njit(cache=True, nogil=True)
def _select_nearest(
    points: np.ndarray, queries: np.ndarray, candidates: Neighbours, radii: np.ndarray, rows: np.ndarray
) -> None:
    """Fill the `rows` of each query that has enough of its run's `candidates` within the run's radius."""
    count, shared = rows.shape[1], np.empty((3, _MAX_RUN_CANDIDATES))
    distances, selected_distances = np.empty(_MAX_RUN_CANDIDATES), np.empty(_MAX_RUN_CANDIDATES)
    selected_rows, slot_mask = np.empty(_MAX_RUN_CANDIDATES, np.int32), _MAX_RUN_CANDIDATES - 1
    # Positive floats are ordered as their bits are, so a key's low bits can hold its slot.
    keys, selected = distances.view(np.int64), selected_distances.view(np.int64)
    for run in range(len(radii)):
        size, max_bound = load_offsets(points, candidates, run, (0.0, 0.0, 0.0), shared), radii[run] ** 2
        bound, run_rows = max_bound / _RUN_RADIUS_FACTOR**2, candidates.rows[candidates.offsets[run] :]
        for index in range(run * _RUN_LENGTH, min((run + 1) * _RUN_LENGTH, len(queries))):
            x, y, z = get_vector(queries, index)
            for i in range(size):
                distances[i] = (shared[0, i] - x) ** 2 + (shared[1, i] - y) ** 2 + (shared[2, i] - z) ** 2
            found_count, bound = 0, max(bound, max_bound / 16)
            while found_count < count and bound < max_bound:
                found_count, bound = 0, min(1.25 * bound, max_bound)
                for i in range(size):
                    found_count += distances[i] < bound
            if found_count < count:
                bound = max_bound / 1.1
                continue
            found_count = 0
            for first in range(0, size, 64):
                mask = np.uint64(0)
                for bit in range(np.uint64(min(size - first, 64))):
                    mask |= np.uint64(distances[np.uint64(first) + bit] < bound) << bit
                while mask:
                    row, slot = np.uint64(first) + find_lowest_bit(mask), np.uint64(found_count)
                    selected[slot], selected_rows[slot] = keys[row] & ~slot_mask | found_count, run_rows[row]
                    mask, found_count = mask & (mask - np.uint64(1)), found_count + 1
            while True:  # drop the farthest until `count` remain
                farthest = 0
                for i in range(found_count):
                    farthest = max(farthest, selected[i])
                if found_count == count:
                    break
                found_count, target = found_count - 1, farthest & slot_mask
                selected[target] = selected[found_count] & ~slot_mask | target
                selected_rows[target] = selected_rows[found_count]
            for i in range(count):
                rows[index, i] = selected_rows[i]
            bound = selected_distances[farthest & slot_mask]


@numba.njit(forceinline=True)
def load_offsets(points: np.ndarray, neighbours: Neighbours, index: int, origin: Vector, local: np.ndarray) -> int:
    """Write the offsets of query `index`'s neighbours from `origin` to `local[:3, :count]`, and return the count."""
    first = neighbours.offsets[index]
    count = neighbours.offsets[index + 1] - first
    for i in range(count):
        row = np.uint64(neighbours.rows[np.uint64(first + i)])
        local[0, i], local[1, i], local[2, i] = subtract(get_vector(points, row), origin)
    return count
