"""Mapping the views' damage back to the points and faces of an asset."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from pitqmm.io.part import Part
from pitqmm.reference.distortion import CELL_SIZE
from pitqmm.render.camera import View

_DEPTH_TOLERANCE = 4.0  # pixels behind the visible surface, in addition to three splat sizes


class DamagedView(NamedTuple):
    """`damage` is from 0 to 1, for the cells of `view`."""

    view: View
    damage: np.ndarray


def sample_damage(damage: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The cells' `damage`, interpolated at pixel coordinates."""
    return map_coordinates(damage, [y / CELL_SIZE - 0.5, x / CELL_SIZE - 0.5], np.float32, order=1, mode="nearest")


def compute_point_damage(xyz: np.ndarray, views: Sequence[DamagedView]) -> np.ndarray:
    """(n,) float32, the mean over the views in which each point is visible; 0 for hidden points."""
    sums, counts = _sum_point_damage(xyz, views)
    return sums / np.maximum(counts, 1)


def compute_face_damage(parts: list[Part], views: Sequence[DamagedView]) -> np.ndarray:
    """(m,) float32, the mean over each face's pixels and its centroid, which stands in for a face under a pixel."""
    instances = (instance for part in parts for instance in part.iterate_instances())
    with np.errstate(invalid="ignore", over="ignore"):
        sums, counts = _sum_point_damage(
            np.concatenate([part.xyz[part.faces].mean(axis=1) for part in instances]), views
        )
    for view, damage in views:
        rows, columns = np.nonzero(view.indices >= 0)
        faces = view.indices[rows, columns]
        sums += np.bincount(faces, sample_damage(damage, columns + 0.5, rows + 0.5), len(sums))
        counts += np.bincount(faces, minlength=len(sums))
    return sums / np.maximum(counts, 1)


def _sum_point_damage(xyz: np.ndarray, views: Sequence[DamagedView]) -> tuple[np.ndarray, np.ndarray]:
    sums, counts = np.zeros((2, len(xyz)), np.float32)
    for view, damage in views:
        (height, width), (x, y, depth) = view.camera.shape, view.camera.project_points(xyz).T
        points = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
        pixels = y[points].astype(np.intp), x[points].astype(np.intp)
        points = points[np.abs(depth[points] - view.depth[pixels]) < _DEPTH_TOLERANCE + 3 * view.splat_size[pixels]]
        sums[points] += sample_damage(damage, x[points], y[points])
        counts[points] += 1
    return sums, counts
