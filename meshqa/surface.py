"""Section 2.1 of the paper: the dihedral angles of a mesh, welded and without degenerate and repeated faces."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit

from meshqa.topology import BOUNDARY, NON_MANIFOLD, find_twins, orient, repeated_faces
from pitqmm.cloud.spatial import first_equal_rows
from pitqmm.common.errors import PitqmmError

WELD_CELLS = 2**30
"""Vertices are one where they round to the same cell of a grid with this many cells along the longest side."""

SLIVER = 1e-4
"""A face is degenerate if its height is under this share of its longest side: rounding decides its normal."""


@dataclass(frozen=True)
class Surface:
    """Made by `build_surface`. A hinge is an edge between exactly two faces."""

    vertices: np.ndarray
    """`(n, 3) float64`, in the file's coordinates."""
    faces: np.ndarray
    """`(m, 3) int32`."""
    areas: np.ndarray
    """`(m,)`, of the faces."""
    normals: np.ndarray
    """`(m, 3)`, of unit length, as each face is wound."""
    twins: np.ndarray
    """`(3m,)`, see `find_twins`."""
    hinges: np.ndarray
    """`(k,)`, one half-edge of each hinge."""
    bends: np.ndarray
    """`(k,)`, dihedral angles in radians, positive where the half-edge's own face sees the hinge as convex."""
    dropped_faces: int

    @cached_property
    def angles(self) -> np.ndarray:
        """`(k,)`, equations 1 and 2: the angle between the normals of each hinge's faces, from 0 (flat) to pi."""
        return np.abs(self.bends)

    @cached_property
    def outward(self) -> np.ndarray:
        """`(m,)`, 1 or -1 by each face's winding: a piece's outside is its more convex side. 0 if neither is."""
        winding, piece = orient(self.faces, self.twins)
        owner = self.hinges // 3
        convexity = np.bincount(piece[owner], self.bends * winding[owner] * self.sides.ravel()[self.hinges], len(piece))
        return np.sign(convexity[piece]) * winding

    @cached_property
    def signed_angles(self) -> np.ndarray:
        """`(k,)`, positive where convex."""
        return self.bends * self.outward[self.hinges // 3]

    @cached_property
    def ends(self) -> np.ndarray:
        """`(2, 3m)`, the vertices at which each half-edge starts and stops."""
        return np.stack([self.faces.ravel(), np.roll(self.faces, -1, axis=1).ravel()]).astype(np.intp)

    @cached_property
    def sides(self) -> np.ndarray:
        """`(m, 3)`, the length of each half-edge."""
        vectors = self.vertices.take(self.ends[1], axis=0) - self.vertices.take(self.ends[0], axis=0)
        return np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).reshape(-1, 3)

    @cached_property
    def cotangents(self) -> np.ndarray:
        """`(m, 3)`, of the angle that faces each half-edge."""
        squares = self.sides**2
        return (squares.sum(axis=1, keepdims=True) - 2 * squares) / (4 * self.areas[:, None])

    @cached_property
    def qualities(self) -> np.ndarray:
        """`(m,)`, from 0 for a sliver to 1 for an equilateral triangle."""
        return 4 * np.sqrt(3) * self.areas / np.einsum("ij,ij->i", self.sides, self.sides)

    @cached_property
    def vertex_areas(self) -> np.ndarray:
        """`(n,)`, a third of the area of the faces around each vertex."""
        return self.sum_at(self.ends[0], np.repeat(self.areas / 3, 3))

    @cached_property
    def interior(self) -> np.ndarray:
        """`(n,) bool`, true where all the edges of a vertex are hinges."""
        interior = self.vertex_areas > 0
        interior[self.ends[:, self.twins < 0]] = False
        return interior

    @cached_property
    def defects(self) -> np.ndarray:
        """`(n,)`, discrete Gaussian curvature: 2 pi less the angles at an interior vertex, and 0 at the others."""
        facing = np.roll(self.faces, 1, axis=1).ravel()
        return np.where(self.interior, 2 * np.pi - self.sum_at(facing, np.arctan2(1, self.cotangents).ravel()), 0)

    def sum_at(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`(n,)`, the sum of the `values` that have each vertex as their index."""
        return np.bincount(indices, values, len(self.vertices))

    def counts(self) -> dict[str, int]:
        """What was measured, and what was left out."""
        crowded = np.flatnonzero(self.twins == NON_MANIFOLD)
        ends = np.sort([self.faces[crowded // 3, crowded % 3], self.faces[crowded // 3, (crowded + 1) % 3]], axis=0)
        return {
            "faces": len(self.faces),
            "dropped_faces": self.dropped_faces,
            "boundary_edges": int(np.count_nonzero(self.twins == BOUNDARY)),
            "non_manifold_edges": len(set(zip(*ends.tolist(), strict=True))),
        }


def build_surface(vertices: np.ndarray, faces: np.ndarray) -> Surface:
    """Weld `(n, 3)` vertices, keep each proper triangle of `(m, 3)` once, and measure the dihedral angles."""
    vertices, faces = _checked(vertices, faces)
    given = len(faces)
    vertices, faces = _weld(vertices, faces)
    normals, areas = np.empty(faces.shape), np.empty(len(faces))
    _measure_faces(vertices, faces, normals, areas)
    if not (proper := areas > 0).any():
        raise PitqmmError("every face is degenerate, so there is no surface to measure; check the export")
    if not proper.all():
        faces, normals, areas = (array.compress(proper, axis=0) for array in (faces, normals, areas))
    twins = find_twins(faces, len(vertices))
    if len(repeats := repeated_faces(faces, twins)):
        faces, normals, areas = (np.delete(array, repeats, axis=0) for array in (faces, normals, areas))
        twins = find_twins(faces, len(vertices))
    count = np.count_nonzero(twins >= 0) // 2
    hinges, sines, cosines = np.empty(count, np.int32), np.empty(count), np.empty(count)
    _measure_hinges(vertices, faces, normals, twins, hinges, sines, cosines)
    bends = np.arctan2(sines, cosines, out=sines)
    return Surface(vertices, faces, areas, normals, twins, hinges, bends, given - len(faces))


def _checked(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The compiled loops check no bounds, and are compiled anew for each type and layout of array."""
    vertices, faces = np.asarray(vertices), np.asarray(faces)
    if faces.size == 0:
        raise PitqmmError("there are no faces; for a point cloud, use `pitqmm score`")
    if vertices.shape[1:] != (3,) or faces.shape[1:] != (3,) or faces.dtype.kind not in "iu":
        raise PitqmmError(
            f"expected (n, 3) vertices and (m, 3) integer faces, not {vertices.shape} and {faces.shape} {faces.dtype}"
        )
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise PitqmmError(f"a face names a vertex outside 0 to {len(vertices) - 1}; check the export")
    return np.require(vertices, np.float64, ["C", "W"]), np.require(faces, np.int32, ["C", "W"])


def _weld(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One vertex for each occupied cell. Faces with a vertex that isn't finite are dropped."""
    if not np.isfinite(vertices).all():
        faces = faces[np.isfinite(vertices).all(axis=1)[faces].all(axis=1)]
    used = _used(faces, len(vertices))
    if not used.all():
        vertices, faces = vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[faces]
    first = first_equal_rows(_cells(vertices))
    distinct = first == np.arange(len(first), dtype=np.int32)
    if distinct.all():
        return vertices, faces
    return vertices[distinct], (np.cumsum(distinct, dtype=np.int32) - 1)[first][faces]


def weld_triangles(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and faces of `(m, 3, 3) float64` triangles, in their order."""
    return _weld(corners.reshape(-1, 3), np.arange(3 * len(corners), dtype=np.int32).reshape(-1, 3))


@njit(cache=True, nogil=True)
def _used(faces: np.ndarray, vertex_count: int) -> np.ndarray:
    used = np.zeros(vertex_count, np.bool_)
    for vertex in faces.ravel():
        used[vertex] = True
    return used


@njit(cache=True, nogil=True)
def _cells(vertices: np.ndarray) -> np.ndarray:
    cells = np.empty(vertices.shape, np.int32)
    extent = 1e-200
    for axis in range(3):
        low, high = np.inf, -np.inf
        for i in range(len(vertices)):
            low, high = min(low, vertices[i, axis]), max(high, vertices[i, axis])
        extent = max(extent, high - low)
    for i in range(len(vertices)):
        for axis in range(3):
            cells[i, axis] = np.rint((vertices[i, axis] - vertices[0, axis]) * (WELD_CELLS / extent))
    return cells


@njit(cache=True, nogil=True)
def _measure_faces(vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, areas: np.ndarray) -> None:
    """Fill in unit normals, and areas, which are 0 for degenerate faces."""
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        u, v, w = _between(vertices, a, b), _between(vertices, a, c), _between(vertices, b, c)
        normal = _cross(u, v)
        length = np.sqrt(_dot(normal, normal))
        proper = length > SLIVER * max(_dot(u, u), _dot(v, v), _dot(w, w))
        areas[face], scale = (length / 2, 1 / length) if proper else (0.0, 0.0)
        for axis in range(3):
            normals[face, axis] = normal[axis] * scale


@njit(cache=True, nogil=True)
def _measure_hinges(
    vertices: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    twins: np.ndarray,
    hinges: np.ndarray,
    sines: np.ndarray,
    cosines: np.ndarray,
) -> None:
    """Fill in each hinge, and the sine and cosine of its angle: an arc cosine loses half the digits of a small one."""
    count = 0
    for face in range(len(faces)):
        for corner in range(3):
            twin = twins[3 * face + corner]
            if twin < 3 * face + corner:
                continue
            start, other = faces[face, corner], twin // 3
            edge = _between(vertices, start, faces[face, (corner + 1) % 3])
            ours = normals[face, 0], normals[face, 1], normals[face, 2]
            theirs = normals[other, 0], normals[other, 1], normals[other, 2]
            winding = -1.0 if faces[other, twin % 3] == start else 1.0
            hinges[count] = 3 * face + corner
            sines[count] = winding * _dot(_cross(ours, theirs), edge) / np.sqrt(_dot(edge, edge))
            cosines[count] = winding * _dot(ours, theirs)
            count += 1


Vector = tuple[float, float, float]


@njit(cache=True)
def area_vector(vertices: np.ndarray, a: int, b: int, c: int) -> Vector:
    """Along a triangle's normal, and twice as long as its area is large."""
    return _cross(_between(vertices, a, b), _between(vertices, a, c))


@njit(cache=True)
def _between(points: np.ndarray, a: int, b: int) -> Vector:
    return points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]


@njit(cache=True)
def _cross(u: Vector, v: Vector) -> Vector:
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@njit(cache=True)
def _dot(u: Vector, v: Vector) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]
