"""The local distortion map of a pair of views.

The terms are ratios of local moments, as in SSIM, on the unlit colour and on the shading. The moments do not depend on
the fitted parameters, so the calibration computes them once.
"""

from typing import NamedTuple

import numba
import numpy as np

from pitqmm.io.cloud import YUV
from pitqmm.reference.calibration import Parameters
from pitqmm.reference.pyramid import halve_planes
from pitqmm.render.camera import View
from pitqmm.render.lighting import compute_shading

CELL_SIZE = 8
"""The side of a cell of the map, in pixels of a view."""

# The planes of a view, in units of 8-bit levels except for the last two.
_LUMA, _SHADING, _CB, _CR, _COVERAGE, _SPLAT_SIZE = range(6)
# The bands in which variances are measured: a plane at full, half or quarter resolution, in a window of 8 such pixels.
_FULL_LUMA, _HALF_LUMA, _HALF_SHADING, _HALF_CHROMA, _QUARTER_LUMA, _QUARTER_SHADING = range(6)
_BAND_PLANE_COUNTS = (1, 4, 2)
_BACKGROUND_LEVEL = 127.5  # in luma and in shading, so that a silhouette shows in at least one of them
_YUV = YUV.astype(np.float32)

# No study changes the mean colour alone, or rated splats this small, so these are not fitted.
_MEAN_ERROR_UNIT, _MAX_MEAN_DISTORTION = 28.0, 4.0
_MEAN_ERROR_WEIGHTS = np.array([1, 0.25, 1, 1], np.float32)
_MIN_SPLAT_SIZE = 0.7  # pixels; points that are closer together look like a continuous surface


class ViewPyramid(NamedTuple):
    """A view, prepared for comparison.

    Attributes:
        levels: the planes that have bands, at full, half and quarter resolution.
        means: (6, rows, columns), each plane's local mean at each cell.
        variances: (6, rows, columns), each band's local variance at each cell.
    """

    levels: tuple[np.ndarray, ...]
    means: np.ndarray
    variances: np.ndarray


class LocalMoments(NamedTuple):
    """What the distortion of a cell depends on. The arrays end in the same dimensions, which index the cells.

    Attributes:
        original_variances, version_variances, error_variances: (6, ...) bands of each view and of their difference.
        mean_error: the squared difference of the local mean colour and shading.
        sparsity: the logarithm of the growth of the splat size, or 0.
        coverage: the greater of the two views'.
    """

    original_variances: np.ndarray
    version_variances: np.ndarray
    error_variances: np.ndarray
    mean_error: np.ndarray
    sparsity: np.ndarray
    coverage: np.ndarray


def build_pyramid(view: View, relief: float) -> ViewPyramid:
    """`relief` scales the shading, as in `lighting.get_relief`."""
    planes = _convert_to_planes(view.colour, compute_shading(view), view.coverage, view.splat_size, np.float32(relief))
    half = halve_planes(planes)
    quarter = halve_planes(half)
    levels = tuple(
        level[:count].copy() for level, count in zip((planes, half, quarter), _BAND_PLANE_COUNTS, strict=True)
    )
    return ViewPyramid(levels, halve_planes(quarter), _measure_variances(levels))


def measure_moments(original: ViewPyramid, version: ViewPyramid) -> LocalMoments:
    errors = tuple(map(np.subtract, version.levels, original.levels))
    original_size, version_size = (
        np.maximum(means[_SPLAT_SIZE] / np.maximum(means[_COVERAGE], 1e-3), _MIN_SPLAT_SIZE)
        for means in (original.means, version.means)
    )
    coverages = original.means[_COVERAGE], version.means[_COVERAGE]
    return LocalMoments(
        original.variances,
        version.variances,
        _measure_variances(errors),
        np.einsum("p,pij->ij", _MEAN_ERROR_WEIGHTS, np.square(version.means[:_COVERAGE] - original.means[:_COVERAGE])),
        np.maximum(np.log(version_size / original_size), 0) * np.minimum(*coverages),
        np.maximum(*coverages),
    )


def compute_distortion(moments: LocalMoments, parameters: Parameters) -> np.ndarray:
    """The distortion of each cell: 0 where the views are identical, and about 10 where they have nothing in common."""
    errors, contrasts = moments.error_variances, moments.original_variances + moments.version_variances
    colour_floor, shading_floor = parameters.colour_threshold**2, parameters.shading_threshold**2
    structure = errors[_FULL_LUMA] / (contrasts[_FULL_LUMA] + colour_floor)
    structure += (errors[_HALF_LUMA] + errors[_HALF_CHROMA]) / (
        contrasts[_HALF_LUMA] + contrasts[_HALF_CHROMA] + colour_floor
    )
    for shading in (_HALF_SHADING, _QUARTER_SHADING):
        structure += errors[shading] / (contrasts[shading] + shading_floor)
    detail_loss = np.zeros_like(structure)
    for luma in (_FULL_LUMA, _HALF_LUMA, _QUARTER_LUMA):
        lost_contrast = np.sqrt(moments.original_variances[luma]) - np.sqrt(moments.version_variances[luma])
        detail_loss += np.square(np.maximum(lost_contrast, 0)) / (contrasts[luma] + colour_floor)
    return (
        parameters.structure_weight / 2 * structure
        + parameters.detail_loss_weight / 3 * detail_loss
        + parameters.sparsity_weight * moments.sparsity * np.square(moments.sparsity)
        + moments.mean_error / (_MEAN_ERROR_UNIT**2 + moments.mean_error / _MAX_MEAN_DISTORTION)
    )


def _measure_variances(levels: tuple[np.ndarray, ...]) -> np.ndarray:
    """(6, rows, columns) for the bands, resampled to the cells."""
    full, half, quarter = (
        np.maximum(halve_planes(halve_planes(np.square(level))) - np.square(halve_planes(halve_planes(level))), 0)
        for level in levels
    )
    half[_CB] += half[_CR]
    return np.concatenate([halve_planes(full), half[:_CR], quarter.repeat(2, axis=1).repeat(2, axis=2)])


@numba.njit(cache=True, nogil=True, fastmath=True)
def _convert_to_planes(
    colour: np.ndarray, shading: np.ndarray, coverage: np.ndarray, splat_size: np.ndarray, relief: np.float32
) -> np.ndarray:
    """(6, height, width) float32, relative to the background."""
    planes, background = np.zeros((6, shading.shape[0], shading.shape[1]), np.float32), np.float32(_BACKGROUND_LEVEL)
    for row in range(shading.shape[0]):
        for column in range(shading.shape[1]):
            alpha = coverage[row, column]
            if alpha == 0:
                continue
            red, green = np.float32(colour[row, column, 0]), np.float32(colour[row, column, 1])
            blue = np.float32(colour[row, column, 2])
            planes[_LUMA, row, column] = alpha * (
                _YUV[0, 0] * red + _YUV[0, 1] * green + _YUV[0, 2] * blue - background
            )
            planes[_CB, row, column] = alpha * (_YUV[1, 0] * red + _YUV[1, 1] * green + _YUV[1, 2] * blue)
            planes[_CR, row, column] = alpha * (_YUV[2, 0] * red + _YUV[2, 1] * green + _YUV[2, 2] * blue)
            planes[_SHADING, row, column] = alpha * relief * (np.float32(255) * shading[row, column] - background)
            planes[_COVERAGE, row, column], planes[_SPLAT_SIZE, row, column] = alpha, alpha * splat_size[row, column]
    return planes
