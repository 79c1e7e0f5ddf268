"""The paper's octants: the eight regions around a cloud's mean."""

import numba
import numpy as np

from pitqmm.cloud.normalise import frame_of

SIGNS = np.array([[1, 1, 1], [-1, 1, 1], [-1, -1, 1], [1, -1, 1], [1, 1, -1], [-1, 1, -1], [-1, -1, -1], [1, -1, -1]])
"""Of x, y and z, for octants 1 to 8."""
_NUMBERS = (np.argsort((SIGNS > 0) @ [4, 2, 1]) + 1).astype(np.uint8)
_ORIGIN = np.zeros(3)


def octants_of(xyz: np.ndarray, centre: np.ndarray = _ORIGIN) -> np.ndarray:
    """(...) numbers from 1 to 8, for (..., 3) points. A point on a wall is on its negative side."""
    return _octants_of(xyz.reshape(-1, 3), centre).reshape(xyz.shape[:-1])


@numba.njit(cache=True, nogil=True)
def _octants_of(xyz: np.ndarray, centre: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(xyz), np.uint8)
    for i in range(len(xyz)):
        numbers[i] = _NUMBERS[4 * (xyz[i, 0] > centre[0]) + 2 * (xyz[i, 1] > centre[1]) + (xyz[i, 2] > centre[2])]
    return numbers


def octant_bounds(xyz: np.ndarray) -> np.ndarray:
    """(8, 2, 3): the least and the greatest coordinates in each octant, which are infinite for an empty one."""
    return _bounds(xyz, octants_of(xyz, frame_of(xyz)[0]))


@numba.njit(cache=True, nogil=True)
def _bounds(xyz: np.ndarray, octants: np.ndarray) -> np.ndarray:
    bounds = np.full((8, 2, 3), np.inf)
    bounds[:, 1] = -np.inf
    for i, octant in enumerate(octants):
        for axis in range(3):
            bounds[octant - 1, 0, axis] = min(bounds[octant - 1, 0, axis], xyz[i, axis])
            bounds[octant - 1, 1, axis] = max(bounds[octant - 1, 1, axis], xyz[i, axis])
    return bounds
