"""PCQM (Meynet, Nehmé, Digne and Lavoué, QoMEX 2020), with the default parameters of the authors' program.

Each reference point gets a curvature and a lightness from both clouds. Their local statistics give the paper's
features f3, f4 and f6; the other five have no weight in the metric, and are not computed.
"""

import math
from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import cores, map_in_threads
from pitqmm.geometry.fitting import fit_curvatures, project_onto_quadrics
from pitqmm.geometry.kdtree import START, KdTree, find_subtrees
from pitqmm.geometry.search import Neighbours, find_near_boxes, find_nearest, find_nearest_within

_CURVATURE_RADIUS = 0.004  # of `compute_extent`
_STATISTICS_RADIUS = 0.008
_PROJECTION_NEIGHBOUR_COUNT = 20
_FEATURE_WEIGHTS = (0.0057, 0.9771, 0.0172)  # f3: curvature structure; f4: lightness; f6: lightness structure
_CURVATURE_CONSTANT, _LIGHTNESS_CONSTANT, _STRUCTURE_CONSTANT = 1.0, 0.002, 0.1
_LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)
_MAX_CURVATURE = 1e15  # degenerate fits exceed it; its square must be finite in float32
_MAX_NEIGHBOUR_COUNT = 20_000
_GROUP_SIZE = 64  # the points of a group share one search
_GROUPS_PER_BLOCK = 256

type _Sum = np.float32


class PcqmReference:
    """The reference's side of PCQM, computed once for any number of versions. Duplicate points are not merged."""

    def __init__(self, tree: KdTree, rgb: np.ndarray) -> None:
        """`rgb` is (n, 3) uint8, in the order of the tree's input."""
        self._tree, self._extent = tree, compute_extent(tree.boxes[0])
        self._check_radius()
        groups = find_subtrees(tree, _GROUP_SIZE)
        self._group_boxes = tree.boxes[groups]
        self._group_offsets = np.append(tree.nodes[groups, START], len(tree.points)).astype(np.int64)
        self._curvatures = self._compute_curvatures(tree)
        self._lightness = compute_lightness(rgb)[tree.order]

    def compute_features(self, version: KdTree, rgb: np.ndarray) -> np.ndarray:
        """The means of f3, f4 and f6 over the reference's points; each is 0 where the clouds agree."""
        points, version_lightness = self._tree.points, compute_lightness(rgb)[version.order]

        def match_block(_: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            displacements, rows = _project_points(points[offsets[0] : offsets[-1]], version, self._extent)
            return np.column_stack([displacements / self._extent, version_lightness[rows]]).astype(np.float32)

        fields = np.empty((len(points), 7), np.float32)
        fields[:, :4] = self._map_blocks(match_block)
        fields[:, 4], fields[:, 5], fields[:, 6] = self._lightness, self._compute_curvatures(version), self._curvatures

        def compare_block(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            candidates = find_near_boxes(self._tree, boxes, _STATISTICS_RADIUS * self._extent)
            return _sum_features(points, fields, offsets, candidates, self._extent)[None]

        return self._map_blocks(compare_block).sum(axis=0) / len(points)

    def compute_pcqm(self, version: KdTree, rgb: np.ndarray) -> float:
        return max(float(self.compute_features(version, rgb) @ _FEATURE_WEIGHTS), 0.0)

    def _compute_curvatures(self, surface: KdTree) -> np.ndarray:
        """The curvature of `surface` at each reference point, in units of 1 / extent."""
        radius = _CURVATURE_RADIUS * self._extent

        def fit_block(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            queries, candidates = self._tree.points[offsets[0] : offsets[-1]], find_near_boxes(surface, boxes, radius)
            return fit_curvatures(surface.points, queries, offsets - offsets[0], candidates, radius)

        return np.fmin(self._map_blocks(fit_block) * self._extent, _MAX_CURVATURE).astype(np.float32)

    def _map_blocks(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """Concatenate `function(boxes, row_offsets)` over blocks of groups."""

        def run_block(start: int) -> np.ndarray:
            stop = start + _GROUPS_PER_BLOCK
            return function(self._group_boxes[start:stop], self._group_offsets[start : stop + 1])

        starts = range(0, len(self._group_boxes), _GROUPS_PER_BLOCK)
        return np.concatenate(list(map_in_threads(run_block, starts, cores())))

    def _check_radius(self) -> None:
        """Refuse a radius at which the statistics are not local, and take time quadratic in the point count."""
        points, radius = self._tree.points, _STATISTICS_RADIUS * self._extent
        longest_side = np.ptp(self._tree.boxes[0], axis=0).max()
        if radius >= longest_side:
            problem = f"exceeds the reference's longest side, {longest_side:.3g}"
        else:
            probes = points[:: len(points) // 16 + 1]
            count = len(find_near_boxes(self._tree, np.stack([probes, probes], axis=1), radius).rows) // len(probes)
            if count <= _MAX_NEIGHBOUR_COUNT:
                return
            problem = f"holds about {count:,} reference points, over the limit of {_MAX_NEIGHBOUR_COUNT:,}"
        raise PitqmmError(
            f"PCQM's neighbourhood radius, {radius:.3g}, {problem}. It grows with the distance from the origin: "
            "translate both clouds to the origin, and remove distant outliers from the reference"
        )


def compute_extent(box: np.ndarray) -> float:
    """The authors' measure of size: the longest side of a (2, 3) `box` around the origin, and more for any other."""
    return float((np.abs(box[0]) + np.maximum(box[1], 0)).max())


def compute_lightness(rgb: np.ndarray) -> np.ndarray:
    """(n,) float32 LAB2000HL lightness of (n, 3) uint8 sRGB colours."""
    encoded = np.arange(256) / 255
    linear = np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)
    luminance = sum((weight * linear)[channel] for weight, channel in zip(_LUMINANCE_WEIGHTS, rgb.T, strict=True))
    return _build_lightness_table()[np.rint(np.sqrt(luminance) * 65535).astype(np.uint16)]


@cache
def _build_lightness_table() -> np.ndarray:
    """Lightness by 65535 sqrt(luminance): the integral of 1 / S_L over L*, where S_L is CIEDE2000's lightness weight.

    That is how Lissner and Urban (IEEE TIP 2012) make the lightness axis of LAB2000HL perceptually uniform.
    """
    luminance = np.linspace(0, 1, 65536) ** 2
    cielab = np.where(luminance > (6 / 29) ** 3, 116 * np.cbrt(luminance) - 16, (29 / 3) ** 3 * luminance)
    squared = ((cielab[1:] + cielab[:-1]) / 2 - 50) ** 2
    steps = np.diff(cielab) / (1 + 0.015 * squared / np.sqrt(20 + squared))
    return np.append(0, np.cumsum(steps)).astype(np.float32)


def _project_points(queries: np.ndarray, version: KdTree, extent: float) -> tuple[np.ndarray, np.ndarray]:
    """Each query's offset to the version's quadric or, if nearer, to its nearest point; and that point's row."""
    distances, rows = find_nearest_within(version, queries, math.inf)
    displacements, moved = version.points.take(rows, axis=0) - queries, np.flatnonzero(distances)
    queries = queries.take(moved, axis=0)
    is_extrapolated = distances[moved] > _CURVATURE_RADIUS * extent  # there, the choice among ties moves the quadric
    neighbours = find_nearest(version, queries, _PROJECTION_NEIGHBOUR_COUNT, is_extrapolated)
    projections = project_onto_quadrics(version.points, queries, neighbours)
    is_nearer = np.einsum("ni,ni->n", projections, projections) <= distances[moved] ** 2
    displacements[moved[is_nearer]] = projections[is_nearer]
    return displacements, rows


@numba.njit(forceinline=True)
def _compute_weight(squared_distance: np.float32) -> np.float32:
    """exp(-2 squared_distance) within 7e-4, as the fourth power of a decreasing cubic, which vectorises."""
    x = squared_distance
    root = np.float32(1) + x * (np.float32(-0.4987) + x * (np.float32(0.119) + x * np.float32(-0.0136)))
    root = root if root > np.float32(0) else np.float32(0)
    return (root * root) * (root * root)


@numba.njit(cache=True, nogil=True)
def _sum_features(
    points: np.ndarray, fields: np.ndarray, group_offsets: np.ndarray, candidates: Neighbours, extent: float
) -> np.ndarray:
    """The sums of f3, f4 and f6 over some groups of reference points.

    A row of `fields` holds a point's displacement onto the version divided by `extent`; the version's and the
    reference's lightness; and the version's and the reference's curvature.
    """
    sums, scale = np.zeros(3), 1 / (_STATISTICS_RADIUS * extent)
    for group in range(len(group_offsets) - 1):
        start, stop = group_offsets[group], group_offsets[group + 1]
        rows = candidates.rows[candidates.offsets[group] : candidates.offsets[group + 1]]
        local, centres = np.zeros((10, -(-len(rows) // 8) * 8), np.float32), np.empty(stop - start, np.int64)
        for i in range(len(rows), local.shape[1]):  # padding to whole SIMD registers, outside every radius
            local[0, i] = 1e6
        for i, row in enumerate(rows):
            for axis in range(3):
                position = (points[row, axis] - points[start, axis]) * scale
                local[axis, i], local[3 + axis, i] = position, position + fields[row, axis] * (1 / _STATISTICS_RADIUS)
            for field in range(4):
                local[6 + field, i] = fields[row, 3 + field]
            if start <= row < stop:
                centres[row - start] = i
        for centre in centres:
            f3, f4, f6 = _compute_point_features(local, centre)
            sums[0], sums[1], sums[2] = sums[0] + f3, sums[1] + f4, sums[2] + f6
    return sums


@numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
def _compute_point_features(local: np.ndarray, centre: int) -> tuple[float, float, float]:
    """f3, f4 and f6 at column `centre` of `local`.

    Its rows are the position and the projected position in units of the radius, and the last four `fields`. `r` and `v`
    stand for the reference and the version. Values are taken relative to the centre's, so that single-pass float32
    moments don't cancel.
    """
    zero, one = np.float32(0), np.float32(1)
    count = weight_r = weight_v = light_r = light_v = plain_r = plain_v = plain_rr = plain_vv = plain_rv = zero
    curve_r = curve_v = curve_rr = curve_vv = curve_rv = cross_v = zero
    for i in range(local.shape[1]):
        x, y, z = local[0, i] - local[0, centre], local[1, i] - local[1, centre], local[2, i] - local[2, centre]
        squared_distance = x * x + y * y + z * z
        mask = one if squared_distance < one else zero
        x, y, z = local[3, i] - local[3, centre], local[4, i] - local[4, centre], local[5, i] - local[5, centre]
        gauss_r, gauss_v = _compute_weight(squared_distance), _compute_weight(x * x + y * y + z * z)
        v, r = local[6, i] - local[6, centre], local[7, i] - local[7, centre]
        gauss_r, gauss_v, v, r = mask * gauss_r, mask * gauss_v, mask * v, mask * r
        count, weight_r, weight_v = count + mask, weight_r + gauss_r, weight_v + gauss_v
        light_r, light_v, plain_r, plain_v = light_r + gauss_r * r, light_v + gauss_v * v, plain_r + r, plain_v + v
        plain_rr, plain_vv, plain_rv = plain_rr + r * r, plain_vv + v * v, plain_rv + r * v
        v, r = local[8, i] - local[8, centre], local[9, i] - local[9, centre]
        curve_r, curve_v, cross_v = curve_r + gauss_r * r, curve_v + gauss_v * v, cross_v + gauss_r * v
        curve_rr, curve_vv = curve_rr + gauss_r * r * r, curve_vv + gauss_v * v * v
        curve_rv += gauss_r * r * v

    product, covariance = _compute_structure(
        np.float64(weight_r), np.float64(weight_v), curve_r, curve_v, curve_rr, curve_vv, curve_rv, cross_v
    )
    f3 = min(abs(product - covariance) / (product + _CURVATURE_CONSTANT), 1.0)
    difference = np.float64(local[7, centre] - local[6, centre] + light_r / weight_r - light_v / weight_v)
    f4 = 1 - 1 / (_LIGHTNESS_CONSTANT * difference**2 + 1)
    product, covariance = _compute_structure(
        np.float64(count), np.float64(count), plain_r, plain_v, plain_rr, plain_vv, plain_rv, plain_v
    )
    return f3, f4, (product - covariance) / (product + _STRUCTURE_CONSTANT)


@numba.njit(forceinline=True)
def _compute_structure(
    weight_r: float, weight_v: float, r: _Sum, v: _Sum, rr: _Sum, vv: _Sum, rv: _Sum, cross_v: _Sum
) -> tuple[float, float]:
    """The product of the standard deviations, and the covariance, from weighted sums.

    `v` and `vv` are summed with the version's weights; the others, with the reference's.
    """
    mean_r, mean_v = r / weight_r, v / weight_v
    variance_r, variance_v = float(rr / weight_r - mean_r**2), float(vv / weight_v - mean_v**2)
    return math.sqrt(max(variance_r, 0.0) * max(variance_v, 0.0)), float(rv - mean_r * cross_v) / weight_r
