"""Connectivity of triangle meshes, in linear time.

Half-edge `h` runs from corner `h % 3` of face `h // 3` to the next corner. Hashing and bucketing replace the sorts
that NumPy would need, which take most of the time of a dihedral angle computation. Large arrays are allocated
outside the compiled loops, because NumPy asks for huge pages and Numba doesn't.
"""

import numpy as np
from numba import njit

from pitqmm.cloud.spatial import first_equal_rows

BOUNDARY = -1
NON_MANIFOLD = -2


def find_twins(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    """The other half-edge on each half-edge's edge, or `BOUNDARY` or `NON_MANIFOLD`, as `(3m,) int32`."""
    twins = np.full(faces.size, BOUNDARY, np.int32)
    _pair(faces, vertex_count, np.empty((faces.size, 2), np.int32), twins)
    return twins


@njit(cache=True, nogil=True)
def _pair(faces: np.ndarray, vertex_count: int, buckets: np.ndarray, twins: np.ndarray) -> None:
    # A counting sort puts each half-edge, with its upper vertex, into the bucket of its lower vertex.
    bounds = np.zeros(vertex_count + 1, np.int32)
    for face in range(len(faces)):
        for corner in range(3):
            bounds[min(faces[face, corner], faces[face, (corner + 1) % 3])] += 1
    for vertex in range(vertex_count):
        bounds[vertex + 1] += bounds[vertex]
    for face in range(len(faces)):
        for corner in range(3):
            a, b = faces[face, corner], faces[face, (corner + 1) % 3]
            bounds[min(a, b)] -= 1
            slot = bounds[min(a, b)]
            buckets[slot, 0], buckets[slot, 1] = 3 * face + corner, max(a, b)

    first_slots = np.full(vertex_count, -1, np.int32)
    for vertex in range(vertex_count):
        for slot in range(bounds[vertex], bounds[vertex + 1]):
            half, upper = buckets[slot, 0], buckets[slot, 1]
            if first_slots[upper] < bounds[vertex]:
                first_slots[upper] = slot
                continue
            first = buckets[first_slots[upper], 0]
            second = twins[first]
            if second == BOUNDARY:
                twins[first], twins[half] = half, first
            else:
                twins[first] = twins[half] = NON_MANIFOLD
                if second >= 0:
                    twins[second] = NON_MANIFOLD


def repeated_faces(faces: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """The indices of the faces that have the corners of an earlier face, in any order."""
    suspects = np.flatnonzero(_may_be_repeated(twins))
    return suspects[first_equal_rows(np.sort(faces[suspects], axis=1)) != np.arange(len(suspects))]


@njit(cache=True, nogil=True)
def _may_be_repeated(twins: np.ndarray) -> np.ndarray:
    """A copy of a face makes an edge non-manifold, or else is the face's only neighbour."""
    suspect = np.empty(len(twins) // 3, np.bool_)
    for face in range(len(suspect)):
        a, b, c = twins[3 * face], twins[3 * face + 1], twins[3 * face + 2]
        suspect[face] = min(a, b, c) == NON_MANIFOLD or (a >= 0 and a // 3 == b // 3)
    return suspect


@njit(cache=True, nogil=True)
def orient(faces: np.ndarray, twins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each face's winding (1 or -1) relative to the first face of its connected piece, and that first face."""
    starts = faces.ravel()
    winding = np.zeros(len(faces), np.int8)
    piece = np.empty(len(faces), np.int32)
    stack = np.empty(len(faces), np.int32)
    for seed in range(len(faces)):
        if winding[seed]:
            continue
        winding[seed], stack[0], size = 1, seed, 1
        while size:
            size -= 1
            face = stack[size]
            piece[face] = seed
            for half in range(3 * face, 3 * face + 3):
                twin = twins[half]
                if twin >= 0 and not winding[twin // 3]:
                    winding[twin // 3] = -winding[face] if starts[half] == starts[twin] else winding[face]
                    stack[size] = twin // 3
                    size += 1
    return winding, piece
