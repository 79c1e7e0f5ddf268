"""Eigenvectors of symmetric 3 x 3 matrices, given by their six entries, for use inside Numba kernels."""

import math

import numba

from pitqmm.geometry.vectors import Vector, combine

type Axes = tuple[Vector, Vector, Vector]
"""Orthonormal eigenvectors, by ascending eigenvalue."""


@numba.njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")
def compute_normal(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> Vector:
    """The unit eigenvector of a covariance matrix's smallest eigenvalue.

    Halley's method finds that eigenvalue from below, and the adjugate of the shifted matrix gives its vector.
    Where that eigenvalue is not well separated, the slower `decompose_by_rotations` takes over.
    """
    trace, minors = xx + yy + zz, xx * yy + xx * zz + yy * zz - xy * xy - xz * xz - yz * yz
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    root = slope = step = 0.0
    for _ in range(8):
        value, slope = ((root - trace) * root + minors) * root - determinant, (3 * root - 2 * trace) * root + minors
        step = value * slope / (slope * slope - value * (3 * root - trace))
        root -= step
        if abs(step) < 1e-5 * trace:
            break
    if not (abs(step) < 1e-5 * trace and slope > 1e-3 * trace * trace):
        return decompose_by_rotations(xx, yy, zz, xy, xz, yz)[0]
    a, b, c = xx - root, yy - root, zz - root
    aa, bb, cc = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    ab, ac, bc = xz * yz - xy * c, xy * yz - xz * b, xy * xz - a * yz
    x, y, z = (aa, ab, ac) if aa >= max(bb, cc) else (ab, bb, bc) if bb >= cc else (ac, bc, cc)
    scale = 1 / math.sqrt(x * x + y * y + z * z)
    return scale * x, scale * y, scale * z


@numba.njit(cache=True, nogil=True, fastmath=False, error_model="numpy")
def decompose_by_rotations(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> Axes:
    """The eigenvectors of any covariance matrix, by Jacobi's method."""
    u, v, w = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    tolerance = 1e-16 * (abs(xx) + abs(yy) + abs(zz))
    for step in range(30):
        if step % 3 == 0 and abs(xy) + abs(xz) + abs(yz) <= tolerance:
            break
        if abs(xy) > tolerance / 3:
            half_gap = (yy - xx) / 2
            root = math.sqrt(half_gap * half_gap + xy * xy)
            adjacent = half_gap + math.copysign(root, half_gap)
            inverse_length = 1 / math.sqrt(adjacent * adjacent + xy * xy)
            cos, sin, shift = adjacent * inverse_length, xy * inverse_length, adjacent - 2 * half_gap
            xx, yy, xy, xz, yz = xx - shift, yy + shift, 0.0, cos * xz - sin * yz, sin * xz + cos * yz
            u, v = combine(cos, u, -sin, v), combine(sin, u, cos, v)
        xx, yy, zz, xy, xz, yz, u, v, w = yy, zz, xx, yz, xy, xz, v, w, u  # the next pair of axes takes its turn
    if yy < xx and yy <= zz:
        xx, yy, u, v = yy, xx, v, u
    elif zz < xx:
        xx, zz, u, w = zz, xx, w, u
    return (u, w, v) if zz < yy else (u, v, w)
