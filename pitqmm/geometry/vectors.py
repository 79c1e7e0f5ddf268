"""Three-dimensional vectors as tuples, which Numba keeps in registers.

`fastmath` is explicit because a function otherwise inherits it from whichever caller is compiled first.
"""

import numba
import numpy as np

type Vector = tuple[float, float, float]
type Index = int | np.integer
"""Kernels use unsigned indices where they can, since Numba checks signed ones for wraparound."""


@numba.njit(forceinline=True, fastmath=False)
def get_vector(array: np.ndarray, row: Index) -> Vector:
    return array[row, 0], array[row, 1], array[row, 2]


@numba.njit(forceinline=True, fastmath=False)
def get_corner(boxes: np.ndarray, index: Index, side: int) -> Vector:
    return boxes[index, side, 0], boxes[index, side, 1], boxes[index, side, 2]


@numba.njit(forceinline=True, fastmath=False)
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@numba.njit(forceinline=True, fastmath=False)
def combine(a: float, u: Vector, b: float, v: Vector) -> Vector:
    return a * u[0] + b * v[0], a * u[1] + b * v[1], a * u[2] + b * v[2]


@numba.njit(forceinline=True, fastmath=False)
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@numba.njit(forceinline=True, fastmath=False)
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
