"""The Bjøntegaard delta rate between two rate-quality curves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from pitqmm.common.errors import PitqmmError

MIN_POINT_COUNT = 4
MIN_SHARED_FRACTION = 1 / 3
"""Of the narrower curve's quality range. Below it, the figure would describe only the ends of both curves."""

type Curve = Sequence[tuple[float, float]] | np.ndarray
"""(rate, quality) pairs."""


class BdRate(NamedTuple):
    percent: float
    """How many percent more bits the test curve needs than the anchor; negative for a saving."""
    shared_range: tuple[float, float]
    """The lowest and the highest quality that both curves reach, over which `percent` is the mean."""


def compute_bd_rate(
    anchor: Curve, test: Curve, *, lower_is_better: bool = False, min_shared_range: float = 1.0
) -> BdRate:
    """Compute the mean difference in rate at equal quality between two curves of (rate, quality) pairs.

    The logarithm of the rate is interpolated by piecewise cubics, which don't overshoot as a single cubic does. Points
    that are no better than a cheaper one are ignored, as are infinite qualities.

    Raises PitqmmError if a curve has under four points, or if the curves share less than `min_shared_range` (in the
    quality's unit; the default suits dB) or less than a third of the narrower one's range.
    """
    sign = -1 if lower_is_better else 1
    fronts = [_find_pareto_front(_validate_curve(curve) * (1, sign)) for curve in (anchor, test)]
    if min(map(len, fronts)) < MIN_POINT_COUNT:
        counts = f"the anchor has {len(fronts[0])} and this codec {len(fronts[1])}"
        raise PitqmmError(f"it needs {MIN_POINT_COUNT} rates of rising quality; {counts}")
    low, high = max(front[0, 1] for front in fronts), min(front[-1, 1] for front in fronts)
    if low >= high:
        raise PitqmmError("the two codecs' qualities don't overlap")
    shared_range = (float(min(sign * low, sign * high)), float(max(sign * low, sign * high)))
    required_range = max(min_shared_range, MIN_SHARED_FRACTION * min(np.ptp(front[:, 1]) for front in fronts))
    if high - low < required_range:
        raise PitqmmError(
            f"the curves overlap only from {shared_range[0]:.4g} to {shared_range[1]:.4g}, a range of {high - low:.2g} "
            f"where {required_range:.2g} is needed; encode at rates whose qualities match"
        )
    areas = [PchipInterpolator(front[:, 1], np.log(front[:, 0])).integrate(low, high) for front in fronts]
    return BdRate(float(100 * np.expm1((areas[1] - areas[0]) / (high - low))), shared_range)


def _validate_curve(curve: Curve) -> np.ndarray:
    """Return (n, 2) float64, without the points of infinite quality."""
    try:
        points = np.array([(rate, quality) for rate, quality in curve], float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise PitqmmError("a curve must be a sequence of (rate, quality) pairs of numbers") from None
    if not (np.isfinite(points[:, 0]) & (points[:, 0] > 0)).all() or np.isnan(points[:, 1]).any():
        raise PitqmmError("each rate must be positive and finite, and no quality may be NaN")
    return points[np.isfinite(points[:, 1])]


def _find_pareto_front(points: np.ndarray) -> np.ndarray:
    """Return (n, 2): the points that are better than every cheaper one, by rising rate."""
    front: list[tuple[float, float]] = []
    for rate, quality in sorted(points.tolist(), key=lambda point: (point[0], -point[1])):
        if not front or quality > front[-1][1]:
            front.append((rate, quality))
    return np.reshape(front, (-1, 2))
