"""From local distortion maps to a score. Any predictor of such maps shares this, and with it the scale."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pitqmm.reference.calibration import Parameters
from pitqmm.render.camera import Camera, Sphere

IDENTICAL_SCORE = 4.6


class DistortionMap(NamedTuple):
    """One view's cells. The two arrays have the same shape.

    Attributes:
        distortion: 0 where the views are identical.
        coverage: from 0 to 1, how much of each cell shows the object, and not the background or a backdrop.
    """

    distortion: np.ndarray
    coverage: np.ndarray


def pool_to_score(maps: Sequence[DistortionMap], cameras: Sequence[Camera], parameters: Parameters) -> float:
    """From 1 to `IDENTICAL_SCORE`."""
    weights = compute_cell_weights([coverage for _, coverage in maps], cameras)
    pooled = pool_distortion(np.concatenate([distortion.ravel() for distortion, _ in maps]), weights)
    return float(IDENTICAL_SCORE - (IDENTICAL_SCORE - 1) * convert_to_damage(pooled, parameters))


def compute_cell_weights(coverages: Sequence[np.ndarray], cameras: Sequence[Camera]) -> np.ndarray:
    """The weights of all the cells, flattened. The cameras of one object share their total weight by covered area."""
    weights, areas = defaultdict[Sphere, float](float), defaultdict[Sphere, float](float)
    for coverage, camera in zip(coverages, cameras, strict=True):
        weights[camera.bounds] += camera.weight
        areas[camera.bounds] += float(coverage.sum())
    scales = [weights[camera.bounds] / (areas[camera.bounds] or 1) for camera in cameras]
    return np.concatenate([scale * coverage.ravel() for scale, coverage in zip(scales, coverages, strict=True)])


def pool_distortion(distortion: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The root mean square along the last axis. Damage to 1% of the surface keeps 10% of its distortion."""
    return np.sqrt(np.sum(weights * np.square(distortion), axis=-1, dtype=np.float64))


def convert_to_damage(distortion: np.ndarray, parameters: Parameters) -> np.ndarray:
    """From 0 to 1: the fraction of the scale that an asset would lose if it had this distortion everywhere."""
    return 1 - 1 / (1 + distortion**parameters.steepness)
