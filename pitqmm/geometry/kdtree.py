"""An exact float64 k-d tree over points or triangles; `search` has its queries.

It splits by the sliding-midpoint rule. Which of several equidistant points a search returns depends on the splits, and
PCQM's value on a voxel grid depends on that choice. `_choose_axis`, `_partition`, the default leaf size and the
traversal order therefore reproduce the choice that the PCQM authors' program makes; changing them changes PCQM.
"""

from typing import NamedTuple

import numba
import numpy as np

from pitqmm.geometry.vectors import Vector, get_corner, subtract

START, STOP, CHILD, AXIS = range(4)
"""The columns of `KdTree.nodes`."""
MAX_DEPTH = 8192
"""Each level halves either a side of the cell or the point count, so float64 coordinates give fewer levels."""


class KdTree(NamedTuple):
    """Searches return rows of `points`."""

    points: np.ndarray
    """(n, 3) float64, leaf by leaf."""
    order: np.ndarray
    """(n,) the input index of each row of `points`."""
    nodes: np.ndarray
    """(m, 4) int32: the row range, the first of two adjacent children (0 in a leaf), and the split axis."""
    boxes: np.ndarray
    """(m, 2, 3) float64: the minimum and maximum corners of each node's contents."""


def build_tree(xyz: np.ndarray, leaf_size: int = 10, corners: np.ndarray | None = None) -> KdTree:
    """Index (n, 3) finite points. With (n, k, 3) `corners`, the boxes enclose those instead of the points."""
    points, order = np.array(xyz, np.float64, order="C"), np.arange(len(xyz), dtype=np.int32)
    nodes = np.empty((2 * len(points), 4), np.int32)
    nodes = nodes[: _split_nodes(points, order, leaf_size, nodes, np.empty((MAX_DEPTH, 2, 3)))].copy()
    boxes = np.empty((len(nodes), 2, 3))
    if corners is None:
        _compute_boxes(points.reshape(-1, 1, 3), np.arange(len(points), dtype=np.int32), nodes, boxes)
    else:
        _compute_boxes(corners, order, nodes, boxes)
    return KdTree(points, order, nodes, boxes)


def find_subtrees(tree: KdTree, max_point_count: int) -> np.ndarray:
    """The largest nodes of at most `max_point_count` points (no less than the leaf size), in row order."""
    is_small = tree.nodes[:, STOP] - tree.nodes[:, START] <= max_point_count
    children = tree.nodes[~is_small, CHILD]
    candidates = np.concatenate([[0], children, children + 1])
    subtrees = candidates[is_small[candidates]]
    return subtrees[np.argsort(tree.nodes[subtrees, START])]


@numba.njit(cache=True, nogil=True)
def _compute_range(points: np.ndarray, start: int, stop: int, axis: int) -> tuple[float, float]:
    low = high = points[start, axis]
    for row in range(np.uint64(start), np.uint64(stop)):
        low, high = min(low, points[row, axis]), max(high, points[row, axis])
    return low, high


@numba.njit(cache=True, nogil=True)
def _choose_axis(points: np.ndarray, start: int, stop: int, sides: Vector) -> int:
    """The first of the cell's longest `sides`; but z if it ties with y and the points spread more in y than in x."""
    threshold = (1 - 1e-5) * max(sides[0], sides[1], sides[2])
    if sides[0] >= threshold:
        return 0
    if sides[1] < threshold or sides[2] < threshold:
        return 1 if sides[1] >= threshold else 2
    x_range, y_range = _compute_range(points, start, stop, 0), _compute_range(points, start, stop, 1)
    return 2 if y_range[1] - y_range[0] > x_range[1] - x_range[0] else 1


@numba.njit(cache=True, nogil=True)
def _partition(points: np.ndarray, order: np.ndarray, start: int, stop: int, axis: int, pivot: float) -> int:
    """Hoare's partition: move the rows below `pivot` to the front, and return the first of the other rows."""
    while True:
        while start < stop and points[np.uint64(start), axis] < pivot:
            start += 1
        while start < stop and points[np.uint64(stop - 1), axis] >= pivot:
            stop -= 1
        if start == stop:
            return start
        left, right = np.uint64(start), np.uint64(stop - 1)
        order[left], order[right] = order[right], order[left]
        for column in range(3):
            points[left, column], points[right, column] = points[right, column], points[left, column]


@numba.njit(cache=True, nogil=True)
def _split_nodes(points: np.ndarray, order: np.ndarray, leaf_size: int, nodes: np.ndarray, cells: np.ndarray) -> int:
    """Reorder `points` and `order`, fill `nodes` and return their count. `cells` is the stack of pending cells."""
    for axis in range(3):
        cells[0, 0, axis], cells[0, 1, axis] = _compute_range(points, 0, len(points), axis)
    nodes[0, START], nodes[0, STOP] = 0, len(points)
    stack, top, node_count = np.zeros(MAX_DEPTH, np.int32), 0, 1
    while top >= 0:
        node = stack[top]
        start, stop = nodes[node, START], nodes[node, STOP]
        if stop - start <= leaf_size:
            nodes[node, CHILD] = nodes[node, AXIS] = 0
            top -= 1
            continue
        axis = _choose_axis(points, start, stop, subtract(get_corner(cells, top, 1), get_corner(cells, top, 0)))
        low, high = _compute_range(points, start, stop, axis)
        pivot = min(max(cells[top, 0, axis] / 2 + cells[top, 1, axis] / 2, low), high)
        first_equal = _partition(points, order, start, stop, axis, pivot)
        first_above = _partition(points, order, first_equal, stop, axis, np.nextafter(pivot, np.inf))
        middle = min(max((start + stop) // 2, first_equal), first_above)
        nodes[node, CHILD], nodes[node, AXIS] = node_count, axis
        nodes[node_count, START], nodes[node_count, STOP] = start, middle
        nodes[node_count + 1, START], nodes[node_count + 1, STOP] = middle, stop
        for column in range(3):
            cells[top + 1, 0, column], cells[top + 1, 1, column] = cells[top, 0, column], cells[top, 1, column]
        cells[top, 0, axis] = cells[top + 1, 1, axis] = pivot
        stack[top], stack[top + 1] = node_count + 1, node_count
        top, node_count = top + 1, node_count + 2
    return node_count


@numba.njit(cache=True, nogil=True)
def _compute_boxes(corners: np.ndarray, order: np.ndarray, nodes: np.ndarray, boxes: np.ndarray) -> None:
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, CHILD]
        for axis in range(3):
            low, high = np.inf, -np.inf
            if child:
                low = min(boxes[child, 0, axis], boxes[child + 1, 0, axis])
                high = max(boxes[child, 1, axis], boxes[child + 1, 1, axis])
            else:
                for row in range(nodes[node, START], nodes[node, STOP]):
                    for corner in range(corners.shape[1]):
                        coordinate = corners[order[row], corner, axis]
                        low, high = min(low, coordinate), max(high, coordinate)
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
