"""Exact closest points on a set of triangles."""

import math
from typing import NamedTuple

import numba
import numpy as np

from pitqmm.geometry.kdtree import MAX_DEPTH, KdTree, build_tree
from pitqmm.geometry.search import TINY, pop_leaf, start_search
from pitqmm.geometry.vectors import Vector, combine, cross, dot, get_corner, get_vector, subtract


class ClosestPoints(NamedTuple):
    """Query `i` has the entries `offsets[i] : offsets[i + 1]`, one for each triangle at the minimum distance."""

    offsets: np.ndarray
    faces: np.ndarray
    """(p,) indices of the triangles."""
    weights: np.ndarray
    """(p, 2) barycentric weights of the second and third corners."""
    xyz: np.ndarray
    """(p, 3); exactly the query where that is within rounding error of the triangle."""


class TriangleIndex:
    """A bounding volume hierarchy over (m, 3, 3) float64 `corners` of triangles that have an area."""

    def __init__(self, corners: np.ndarray) -> None:
        self._tree = build_tree(corners.sum(axis=1) / 3, 2, corners)
        self._corners = corners
        box = self._tree.boxes[0]
        self._tolerance = float(1e-11 * np.ptp(box, axis=0).max() + 1e-14 * np.abs(box).max())

    def find_closest(self, queries: np.ndarray, max_count: int) -> ClosestPoints:
        """The closest points of (q, 3) float64 `queries`, on at most `max_count` equidistant triangles each."""
        capacity = len(queries) * max_count
        offsets = np.zeros(len(queries) + 1, np.int64)
        found = ClosestPoints(offsets, np.empty(capacity, np.int32), np.empty((capacity, 2)), np.empty((capacity, 3)))
        _find_closest(self._tree, self._corners, queries, self._tolerance, max_count, found)
        return ClosestPoints(offsets, *(array[: offsets[-1]].copy() for array in found[1:]))


@numba.njit(cache=True, nogil=True)
def _find_closest(
    tree: KdTree, corners: np.ndarray, queries: np.ndarray, tolerance: float, max_count: int, found: ClosestPoints
) -> None:
    stack, best_face = np.empty(MAX_DEPTH, np.uint32), tree.order[0]
    offsets, faces, weights, xyz = found
    for index in range(len(queries)):
        query, first = get_vector(queries, index), offsets[index]
        offset = _project_onto_triangle(corners, best_face, query, np.inf)[0]  # the previous query's triangle
        best, end, depth = math.sqrt(dot(offset, offset)), first, start_search(stack)
        bound = (best * (1 + 1e-12) + tolerance) ** 2 + TINY
        while depth > 0:
            start, stop, depth = pop_leaf(tree, stack, depth, query, query, bound)
            for row in range(start, stop):
                face = tree.order[row]
                offset, v, w = _project_onto_triangle(corners, face, query, bound)
                if not dot(offset, offset) < bound:
                    continue
                distance = math.sqrt(dot(offset, offset))
                if distance + tolerance < best:
                    end = first
                if distance < best:
                    best, best_face, bound = distance, face, (distance * (1 + 1e-12) + tolerance) ** 2 + TINY
                if end - first < max_count:
                    faces[end], weights[end, 0], weights[end, 1] = face, v, w
                    xyz[end, 0], xyz[end, 1], xyz[end, 2] = query if distance < tolerance else subtract(query, offset)
                    end += 1
        offsets[index + 1] = end


@numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _project_onto_triangle(corners: np.ndarray, face: int, query: Vector, bound: float) -> tuple[Vector, float, float]:
    """The offset from the triangle's closest point to `query`, and that point's last two barycentric weights.

    The offset is infinite if the squared distance from the triangle's plane exceeds `bound`.
    """
    a = get_corner(corners, face, 0)
    ab, ac, ap = (
        subtract(get_corner(corners, face, 1), a),
        subtract(get_corner(corners, face, 2), a),
        subtract(query, a),
    )
    normal = cross(ab, ac)
    squared_norm = dot(normal, normal)
    if dot(ap, normal) ** 2 > 2 * bound * squared_norm:
        return (np.inf, 0.0, 0.0), 0.0, 0.0
    v, w = dot(cross(ap, ac), normal) / squared_norm, dot(cross(ab, ap), normal) / squared_norm
    if not (v >= 0 and w >= 0 and v + w <= 1):
        bc = subtract(ac, ab)
        t_ab, distance_ab = _project_onto_edge(ap, ab)
        t_ac, distance_ac = _project_onto_edge(ap, ac)
        t_bc, distance_bc = _project_onto_edge(subtract(ap, ab), bc)
        if distance_bc < min(distance_ab, distance_ac):
            v, w = 1 - t_bc, t_bc
        else:
            v, w = (t_ab, 0.0) if distance_ab < distance_ac else (0.0, t_ac)
    return subtract(ap, combine(v, ab, w, ac)), v, w


@numba.njit(forceinline=True)
def _project_onto_edge(point: Vector, edge: Vector) -> tuple[float, float]:
    """The closest point's fraction of an edge from the origin, and its squared distance."""
    fraction = min(max(dot(point, edge) / (dot(edge, edge) + TINY), 0.0), 1.0)
    offset = combine(1.0, point, -fraction, edge)
    return fraction, dot(offset, offset)
