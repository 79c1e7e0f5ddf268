"""Moving a cloud into the unit ball and, if the recipe asks, onto its principal axes."""

import numba
import numpy as np

from pitqmm.cloud.compiling import announce_compiling
from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud

announce_compiling()  # every path that compiles for long imports this module


def normalise(xyz: np.ndarray, frame: tuple[np.ndarray, float] | None = None) -> np.ndarray:
    """(n, 3) points of any float type, centred on their mean and divided by the largest radius, as float32.

    The arithmetic is in float64: survey coordinates around 5e6 are half a metre apart in float32. `frame` is another
    centre and radius to use.
    """
    centre, radius = frame or frame_of(xyz)
    return _moved(xyz, centre, 1 / radius)


def frame_of(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    """The (3,) float64 mean of (n, 3) points, and the largest distance from it, or 1 if there is none."""
    centre, farthest = _frame_of(xyz)
    if not np.isfinite(farthest):
        raise PitqmmError("the cloud has coordinates beyond 1e150, which no real one has; it is probably damaged")
    return centre, float(np.sqrt(farthest)) or 1.0


@numba.njit(cache=True, nogil=True)
def _frame_of(xyz: np.ndarray) -> tuple[np.ndarray, float]:
    n = len(xyz)
    x = y = z = 0.0
    x0, y0, z0 = xyz[0].astype(np.float64)  # far from the origin, a plain sum would lose the mean's last digits
    for i in range(n):
        x, y, z = x + (xyz[i, 0] - x0), y + (xyz[i, 1] - y0), z + (xyz[i, 2] - z0)
    x, y, z = x0 + x / n, y0 + y / n, z0 + z / n
    farthest = 0.0
    for i in range(n):
        farthest = max(farthest, (xyz[i, 0] - x) ** 2 + (xyz[i, 1] - y) ** 2 + (xyz[i, 2] - z) ** 2)
    return np.array([x, y, z]), farthest


@numba.njit(cache=True, nogil=True)
def _moved(xyz: np.ndarray, centre: np.ndarray, scale: float) -> np.ndarray:
    """`_turned` with a diagonal matrix gives the same points, but takes 2 ms a million where this takes 1."""
    out, (x, y, z) = np.empty(xyz.shape, np.float32), centre
    for i in range(len(xyz)):
        out[i, 0], out[i, 1], out[i, 2] = (xyz[i, 0] - x) * scale, (xyz[i, 1] - y) * scale, (xyz[i, 2] - z) * scale
    return out


def on_principal_axes(cloud: Cloud) -> Cloud:
    """Centred and in the unit ball. The first two axes point to the longer tail, and the third keeps the handedness."""
    centre, radius = frame_of(cloud.xyz)
    axes = np.linalg.eigh(_moments(cloud.xyz, centre, np.eye(3) / radius)[:3]).eigenvectors.T[::-1].copy()
    axes *= np.where(_moments(cloud.xyz, centre, axes / radius)[3] < 0, -1, 1)[:, None]
    axes[2] = np.cross(axes[0], axes[1])
    return Cloud(_turned(cloud.xyz, centre, axes / radius), cloud.rgb)


@numba.njit(inline="always")
def _along(xyz: np.ndarray, i: int, centre: np.ndarray, axes: np.ndarray) -> tuple[float, float, float]:
    x, y, z = xyz[i, 0] - centre[0], xyz[i, 1] - centre[1], xyz[i, 2] - centre[2]
    return (
        axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z,
        axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z,
        axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z,
    )


@numba.njit(cache=True, nogil=True)
def _moments(xyz: np.ndarray, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(4, 3): the second moments along the axes, and each one's third. In float32, a ball's axes would be noise."""
    sums = np.zeros((4, 3))
    for i in range(len(xyz)):
        point = _along(xyz, i, centre, axes)
        for a in range(3):
            sums[3, a] += point[a] ** 3
            for b in range(3):
                sums[a, b] += point[a] * point[b]
    return sums


@numba.njit(cache=True, nogil=True)
def _turned(xyz: np.ndarray, centre: np.ndarray, axes: np.ndarray) -> np.ndarray:
    out = np.empty(xyz.shape, np.float32)
    for i in range(len(xyz)):
        out[i, 0], out[i, 1], out[i, 2] = _along(xyz, i, centre, axes)
    return out
