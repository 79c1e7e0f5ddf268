"""Which way is up. No format says so reliably: there are Z-up glTF files, and Y-up and X-up LAS files."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pitqmm.cloud.display.scene import Scene, extent

_X, _Y, _Z = np.eye(3)
_Z_UP_SUFFIXES = (".las", ".laz", ".e57", ".pts", ".ptx", ".stl")


class Pose(NamedTuple):
    """Directions along the file's axes."""

    up: np.ndarray
    front: np.ndarray
    """From the object towards a viewer."""
    one_sided: bool = False
    """A depth camera's frame has no back to look at."""

    def axes(self, azimuth: float, elevation: float) -> np.ndarray:
        """(3, 3), as `Camera.axes`, for a viewer so many degrees to the right of the front and above it."""
        turn, tilt = np.radians([azimuth, elevation])
        level = np.cos(turn) * self.front + np.sin(turn) * np.cross(self.up, self.front)
        right, towards = np.cross(self.up, level), np.cos(tilt) * level + np.sin(tilt) * self.up
        return np.array([right, np.cross(towards, right), towards])


def guess_pose(scene: Scene, suffix: str = "") -> Pose:
    """`suffix` is that of the file's name. Its format's custom decides where the points say little."""
    points, (centre, size) = scene.xyz[scene.sample].astype(np.float64), scene.frame
    points += centre / size  # the file's origin is evidence
    low, high = extent(points)
    if _is_depth_frame(points[: len(scene.probes)], scene.probe_normals):
        ahead = np.sign(low[2] + high[2])  # OpenCV's camera looks along +Z with Y down, and OpenGL's along -Z with Y up
        return Pose(-ahead * _Y, -ahead * _Z, one_sided=True)
    if np.abs(low[:2]).min() > 10 + 3 * abs(low[2]):  # eastings and northings
        return Pose(_Z, -_Y)
    custom = np.array([-2, 0, 1.5] if suffix.lower() in _Z_UP_SUFFIXES else [-2, 1.5, 0])
    rests_on_zero = np.abs(low) < 0.04 * (high - low) + 0.005
    footprints = np.array([_footprint(points, axis, low[axis], high[axis]) for axis in range(3)])
    up = int(np.argmax(custom + 4 * rests_on_zero + 2.5 * footprints))
    return Pose(np.eye(3)[up], -_Y if up == 2 else _Z)


def _footprint(points: np.ndarray, axis: int, low: float, high: float) -> float:
    """From 0 to 1: how widely the lowest points along an axis spread, against all of them. Things stand on a base."""
    plan = np.delete(points, axis, axis=1)
    base = plan[points[:, axis] <= low + 0.03 * (high - low)]
    if len(base) < 4 or (whole := np.linalg.det(np.cov(plan.T))) <= 0:
        return 0.0
    return float(np.clip(np.linalg.det(np.cov(base.T)) / whole, 0, 1) ** 0.25)


def _is_depth_frame(points: np.ndarray, normals: np.ndarray) -> bool:
    """Whether the points fill a wide cone from the origin along Z, in one layer."""
    is_measured = np.abs(points).max(axis=1) > 1e-4  # some sensors write zeros where they saw nothing
    points, normals = points[is_measured], normals[is_measured]
    depths = points[:, 2] * np.sign(points[:1, 2])
    if len(points) < 2 or depths.min() < 0.05:
        return False
    slopes = points[:, :2] / depths[:, None]
    if np.abs(slopes).max() > 1.5 or slopes.min(axis=0).max() > -0.15 or slopes.max(axis=0).min() < 0.15:
        return False
    # Along a ray through a closed object, there is a second layer far behind the first.
    beside = KDTree(slopes).query(slopes, 2)[1][:, 1]
    return bool(np.mean(np.abs(np.einsum("ij,ij->i", points[beside] - points, normals)) > 0.05) < 0.15)
