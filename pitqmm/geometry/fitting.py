"""Least-squares planes and quadrics through the neighbourhood of a point.

The kernels take a neighbourhood as `local[:3, :count]`: the float64 offsets of its points from the query point, one
axis to a row so that sums vectorise. Offsets keep the precision of survey coordinates.
"""

import math

import numba
import numpy as np

from pitqmm.geometry.eigenvectors import Axes, compute_normal, decompose_by_rotations
from pitqmm.geometry.search import Neighbours, find_lowest_bit, load_offsets
from pitqmm.geometry.vectors import Vector, dot, get_vector

_TERM_COUNT = 6  # z = a x^2 + b y^2 + c xy + d x + e y + f
_MATRIX_SIZE = _TERM_COUNT * (_TERM_COUNT + 1)
_LANE_COUNT = 4  # float64 values in a 256-bit register
_MIN_PIVOT = 1e-8  # relative to its diagonal entry; below this, the normal equations lose too many digits
_EPSILON = float(np.finfo(np.float64).eps)
_VECTORISE = {"reassoc", "contract", "nsz"}
_ZERO_AXES = ((0.0, 0.0, 0.0), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))


@numba.njit(cache=True, nogil=True)
def fit_normals(points: np.ndarray, queries: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """(q, 3) unit normals, of either sign, of the plane through each query's `neighbours` among `points`."""
    normals, local = np.empty((len(queries), 3)), np.empty((3, _compute_capacity(neighbours)))
    for index in range(len(queries)):
        count = load_offsets(points, neighbours, index, get_vector(queries, index), local)
        normals[index, 0], normals[index, 1], normals[index, 2] = _fit_normal(local, count)
    return normals


@numba.njit(cache=True, nogil=True)
def project_onto_quadrics(points: np.ndarray, queries: np.ndarray, neighbours: Neighbours) -> np.ndarray:
    """(q, 3) offsets that move each query onto the quadric through its `neighbours`, along their plane's normal."""
    displacements, local = np.empty((len(queries), 3)), np.empty((3, _compute_capacity(neighbours)))
    system = np.empty((_TERM_COUNT + 2, local.shape[1] + _MATRIX_SIZE))
    for index in range(len(queries)):
        count = load_offsets(points, neighbours, index, get_vector(queries, index), local)
        normal, height, _ = _fit_quadric(local, count, get_vector(queries, index), system)
        for axis in range(3):
            displacements[index, axis] = height * normal[axis]
    return displacements


@numba.njit(cache=True, nogil=True)
def fit_curvatures(
    points: np.ndarray, queries: np.ndarray, group_offsets: np.ndarray, candidates: Neighbours, radius: float
) -> np.ndarray:
    """(q,) absolute mean curvatures of the quadric through the points less than `radius` from each query; 0 if none.

    Group `g` is `queries[group_offsets[g] : group_offsets[g + 1]]`, and `candidates` includes all its neighbours.
    """
    curvatures, capacity = np.zeros(len(queries)), _compute_capacity(candidates)
    shared, local = np.empty((3, capacity)), np.empty((3, capacity))
    system = np.empty((_TERM_COUNT + 2, capacity + _MATRIX_SIZE))
    for group in range(len(group_offsets) - 1):
        candidate_count = load_offsets(points, candidates, group, (0.0, 0.0, 0.0), shared)
        while candidate_count % (2 * _LANE_COUNT):
            shared[0, candidate_count] = np.inf
            candidate_count += 1
        for index in range(group_offsets[group], group_offsets[group + 1]):
            x, y, z = get_vector(queries, index)
            count = np.int64(0)  # a literal would compile the callees a second time
            for first in range(0, candidate_count, 64):
                mask, size = np.uint64(0), np.uint64(min(candidate_count - first, 64))
                for bit in range(size):
                    i = np.uint64(first) + bit
                    squared_distance = (shared[0, i] - x) ** 2 + (shared[1, i] - y) ** 2 + (shared[2, i] - z) ** 2
                    mask |= np.uint64(squared_distance < radius * radius) << bit
                while mask:
                    i, j = np.uint64(first) + find_lowest_bit(mask), np.uint64(count)
                    local[0, j], local[1, j], local[2, j] = shared[0, i] - x, shared[1, i] - y, shared[2, i] - z
                    mask, count = mask & (mask - np.uint64(1)), count + 1
            if count:
                curvatures[index] = abs(_fit_quadric(local, count, (x, y, z), system)[2])
    return curvatures


@numba.njit(cache=True, nogil=True)
def _compute_capacity(neighbours: Neighbours) -> int:
    """The columns that `local` needs for any of `neighbours`, with padding."""
    count = 0
    for index in range(len(neighbours.offsets) - 1):
        count = max(count, neighbours.offsets[index + 1] - neighbours.offsets[index])
    return count + 2 * _LANE_COUNT


@numba.njit(forceinline=True)
def _round_up(count: int) -> int:
    return (count + _LANE_COUNT - 1) // _LANE_COUNT * _LANE_COUNT


@numba.njit(cache=True, nogil=True, fastmath=_VECTORISE, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _fit_normal(local: np.ndarray, count: int) -> Vector:
    """The least-squares plane's normal. Pads `local` with zeros, which add nothing to any moment."""
    for i in range(count, count + _LANE_COUNT):
        local[0, i] = local[1, i] = local[2, i] = 0.0
    sum_x = sum_y = sum_z = xx = yy = zz = xy = xz = yz = 0.0
    for i in range(_round_up(count)):
        x, y, z = local[0, i], local[1, i], local[2, i]
        sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    xx, yy, zz = count * xx - sum_x * sum_x, count * yy - sum_y * sum_y, count * zz - sum_z * sum_z
    xy, xz, yz = count * xy - sum_x * sum_y, count * xz - sum_x * sum_z, count * yz - sum_y * sum_z
    return compute_normal(xx, yy, zz, xy, xz, yz)


@numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _fit_quadric(local: np.ndarray, count: int, query: Vector, system: np.ndarray) -> tuple[Vector, float, float]:
    """The plane's normal, and the quadric's height along it and mean curvature at `query`.

    `system` is workspace of shape (8, count + 42) or more, whose last row receives the coefficients.
    """
    axes, is_solved = _ZERO_AXES, False
    if count >= _TERM_COUNT:
        axes = _complete_basis(_fit_normal(local, count))  # a full-rank fit is the same for any tangents
        is_solved = _solve_normal_equations(local, count, axes, system)
    if not is_solved:
        axes = _compute_absolute_axes(local, count, query)
        _solve_pivoted_qr(local, count, axes, system)
    a, b, c, d, e, f = system[7, 0], system[7, 1], system[7, 2], system[7, 3], system[7, 4], system[7, 5]
    metric = 1 + d * d + e * e
    return axes[0], f, ((1 + e * e) * a + (1 + d * d) * b - c * d * e) / (metric * math.sqrt(metric))


@numba.njit(cache=True, nogil=True, fastmath=_VECTORISE, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _solve_normal_equations(local: np.ndarray, count: int, axes: Axes, system: np.ndarray) -> bool:
    """Write the coefficients to `system[7]`, or return False if the fit is ill-conditioned."""
    x1 = y1 = x2 = xy = y2 = x3 = x2y = xy2 = y3 = x4 = x3y = x2y2 = xy3 = y4 = 0.0
    z1 = xz = yz = x2z = xyz = y2z = 0.0
    for i in range(_round_up(count)):
        x, y, z = _rotate_point(local, i, axes)
        p, q, r = x * x, x * y, y * y
        x1, y1, x2, xy, y2 = x1 + x, y1 + y, x2 + p, xy + q, y2 + r
        x3, x2y, xy2, y3 = x3 + p * x, x2y + p * y, xy2 + r * x, y3 + r * y
        x4, x3y, x2y2, xy3, y4 = x4 + p * p, x3y + p * q, x2y2 + q * q, xy3 + q * r, y4 + r * r
        z1, xz, yz, x2z, xyz, y2z = z1 + z, xz + x * z, yz + y * z, x2z + p * z, xyz + q * z, y2z + r * z
    augmented = (
        (x4, x2y2, x3y, x3, x2y, x2, x2z),
        (x2y2, y4, xy3, xy2, y3, y2, y2z),
        (x3y, xy3, x2y2, x2y, xy2, xy, xyz),
        (x3, xy2, x2y, x2, xy, x1, xz),
        (x2y, y3, xy2, xy, y2, y1, yz),
        (x2, y2, xy, x1, y1, float(count), z1),
    )
    # The matrix is flattened into one row: constant offsets let the compiler keep it in registers.
    for row in range(_TERM_COUNT):
        for column in range(_TERM_COUNT + 1):
            system[0, 7 * row + column] = augmented[row][column]
    for k in range(_TERM_COUNT):
        if not system[0, 7 * k + k] > _MIN_PIVOT * augmented[k][k] + 1e-14 * (x4 if k < 3 else x2 if k < 5 else 0.0):
            return False
        system[0, 7 * k + k] = 1 / system[0, 7 * k + k]
        for row in range(_TERM_COUNT):
            if row > k:
                factor = system[0, 7 * k + row] * system[0, 7 * k + k]
                for column in range(_TERM_COUNT + 1):
                    if column >= row:
                        system[0, 7 * row + column] -= factor * system[0, 7 * k + column]
    for k in range(_TERM_COUNT - 1, -1, -1):
        remainder = system[0, 7 * k + _TERM_COUNT]
        for column in range(k + 1, _TERM_COUNT):
            remainder -= system[0, 7 * k + column] * system[0, 7 * column + _TERM_COUNT]
        system[7, k] = system[0, 7 * k + _TERM_COUNT] = remainder * system[0, 7 * k + k]
    return True


@numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _solve_pivoted_qr(local: np.ndarray, count: int, axes: Axes, system: np.ndarray) -> None:
    """Write the basic least-squares solution to `system[7]`: terms beyond the numerical rank get the coefficient 0.

    Householder QR with column pivoting. Rows 0 to 5 of `system` are the design matrix's columns, each followed by the
    index of its term, and row 6 is the right-hand side.
    """
    for i in range(count):
        x, y, z = _rotate_point(local, i, axes)
        system[0, i], system[1, i], system[2, i], system[3, i], system[4, i] = x * x, y * y, x * y, x, y
        system[5, i], system[6, i] = 1.0, z
    for term in range(_TERM_COUNT):
        system[term, count], system[7, term] = term, 0.0
    rank, threshold = 0, 0.0
    for k in range(min(count, _TERM_COUNT)):
        pivot, pivot_norm = k, -1.0
        for term in range(k, _TERM_COUNT):
            squared_norm = 0.0
            for i in range(k, count):
                squared_norm += system[term, i] ** 2
            if squared_norm > pivot_norm:
                pivot, pivot_norm = term, squared_norm
        if k == 0:
            threshold = pivot_norm * _EPSILON**2 / count
        if pivot_norm < threshold * (count - k):
            break
        for i in range(count + 1):
            system[k, i], system[pivot, i] = system[pivot, i], system[k, i]
        diagonal = -math.copysign(math.sqrt(pivot_norm), system[k, k])
        system[k, k] -= diagonal
        for term in range(k + 1, _TERM_COUNT + 1):
            projection = 0.0
            for i in range(k, count):
                projection += system[k, i] * system[term, i]
            projection /= diagonal * system[k, k]
            for i in range(k, count):
                system[term, i] += projection * system[k, i]
        system[k, k], rank = diagonal, k + 1
    for k in range(rank - 1, -1, -1):
        coefficient = system[7, int(system[k, count])] = system[6, k] / system[k, k]
        for i in range(k):
            system[6, i] -= coefficient * system[k, i]


@numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _compute_absolute_axes(local: np.ndarray, count: int, query: Vector) -> Axes:
    """The principal axes from the raw moments of absolute coordinates, as the PCQM authors' program computes them.

    Their rounding errors decide the numerical rank of a degenerate fit on a voxel grid, and so its curvature.
    """
    sum_x = sum_y = sum_z = xx = yy = zz = xy = xz = yz = 0.0
    for i in range(count):
        x, y, z = local[0, i] + query[0], local[1, i] + query[1], local[2, i] + query[2]
        sum_x, sum_y, sum_z = sum_x + x, sum_y + y, sum_z + z
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    x, y, z, scale = sum_x / count, sum_y / count, sum_z / count, 1 / count
    xx, yy, zz = scale * xx - x * x, scale * yy - y * y, scale * zz - z * z
    return decompose_by_rotations(xx, yy, zz, scale * xy - x * y, scale * xz - x * z, scale * yz - y * z)


@numba.njit(forceinline=True, error_model="numpy")
def _complete_basis(normal: Vector) -> Axes:
    """`normal` and two orthonormal tangents, without a branch (Duff et al., JCGT 2017)."""
    x, y, z = normal
    sign = math.copysign(1.0, z)
    a = -1 / (sign + z)
    return normal, (1 + sign * x * x * a, sign * x * y * a, -sign * x), (x * y * a, sign + y * y * a, -y)


@numba.njit(forceinline=True)
def _rotate_point(local: np.ndarray, index: int, axes: Axes) -> Vector:
    """Coordinates along the two tangents, the last first, and the normal."""
    offset = (local[0, index], local[1, index], local[2, index])
    return dot(offset, axes[2]), dot(offset, axes[1]), dot(offset, axes[0])
