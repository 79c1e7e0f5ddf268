"""Pseudo-labels: three full-reference measures, calibrated on all the conditions of the shipped studies.

`benchmarks/calibrate.py` fits the constants, together with the map between the studies' scales.
"""

from typing import NamedTuple

import numpy as np

from pitqmm.cloud.spatial import Grid, plane_normals
from pitqmm.cloud.statistics.bulk import bulk_radius
from pitqmm.io.cloud import YUV, Cloud

PRISTINE = 90.0
"""Of 100, which is 4.6 of 5."""
CALIBRATION = (0.00114, 0.00182, 0.028, 4.0, 4.0, 2.99, 0.594)
"""The unit of each measure, the power with which each does harm, and that with which the harm lowers the score."""

_PROBES, _STRAY_PROBES = 4000, 30_000
_AROUND, _PIXEL = 12, 3  # points that give a plane, and points that the eye blends
_WIDEST_GAP = 0.009  # the middle of a hole is no worse than its edge
_GAIN_WEIGHT = 0.3  # a change of contrast or brightness harms less than other errors of its size


class Errors(NamedTuple):
    """Root mean squares, in radii of the original's bulk and in colours from 0 to 1."""

    gap: float
    """Along the original's surface, how much farther it is to the nearest point."""
    offset: float
    """From a point to the original."""
    colour: float


class Reference:
    """A pristine cloud, to measure its versions against at some thousands of places."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud, self._grid, self._radius = cloud, Grid(cloud.xyz), bulk_radius(cloud.xyz)
        # The probes lie between the points, so that sampling the same surface anew opens no gap.
        self._probes = cloud.xyz[self._grid.nearest(_some(cloud.xyz, _PROBES), 7)[:, 4:]].mean(axis=1)
        around = self._grid.nearest(self._probes, _AROUND)
        self._normals, self._colours = plane_normals(cloud.xyz[around]), _blended(cloud, around)
        self._own_gap = self._squared_gap(cloud, around)

    def errors(self, version: Cloud, spacing: float = 0.0) -> Errors:
        """Gaps count only beyond those that random points with `spacing` leave."""
        same_points = version.xyz is self._cloud.xyz
        around = (self._grid if same_points else Grid(version.xyz)).nearest(self._probes, _AROUND)
        gap = np.sqrt(max(self._squared_gap(version, around) - max(self._own_gap, spacing**2 / np.pi), 0))
        strays = _some(version.xyz, 1 if same_points else _STRAY_PROBES)
        offsets = (strays - self._cloud.xyz[self._grid.nearest(strays, 1)[:, 0]]) / self._radius
        ours, theirs = (colours - colours.mean(axis=0) for colours in (self._colours, _blended(version, around)))
        gain = (ours * theirs).sum() / max(np.square(ours).sum(), 1e-12)
        colour = np.hypot(_size(theirs - gain * ours), _GAIN_WEIGHT * _size((gain - 1) * ours))
        return Errors(float(gap), _size(offsets), float(colour))

    def _squared_gap(self, cloud: Cloud, around: np.ndarray) -> float:
        steps = (cloud.xyz[around] - self._probes[:, None]) / self._radius
        along = np.square(steps).sum(axis=2) - np.square(steps @ self._normals[..., None])[..., 0]
        return float(along.min(axis=1).clip(0, _WIDEST_GAP**2).mean())


def pseudo_label(errors: Errors | np.ndarray, calibration: tuple[float, ...] = CALIBRATION) -> np.ndarray:
    """From 0 to `PRISTINE`, for (..., 3) errors."""
    harm = ((np.asarray(errors) / calibration[:3]) ** calibration[3:6]).sum(axis=-1)
    return PRISTINE / (1 + harm) ** calibration[6]


def _some(xyz: np.ndarray, count: int) -> np.ndarray:
    return xyz[np.sort(np.random.default_rng(0).integers(len(xyz), size=count))]


def _blended(cloud: Cloud, around: np.ndarray) -> np.ndarray:
    return np.zeros((len(around), 3)) if cloud.rgb is None else cloud.rgb[around[:, :_PIXEL]].mean(axis=1) @ YUV.T / 255


def _size(vectors: np.ndarray) -> float:
    return float(np.sqrt(np.square(vectors).sum(axis=1).mean()))
