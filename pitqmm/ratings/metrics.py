"""How well predictions agree with labels: the field's usual metrics, for the clouds or for resamples of them.

A bootstrap resample only says how often each content was drawn. So every metric is a weighted one, and the sorting is
done once for all resamples. The plain metrics are those with weights of 1.
"""

import numpy as np
from numpy.typing import ArrayLike

from pitqmm.common.errors import PitqmmError

METRICS = ("srocc", "krcc", "plcc", "plcc_fitted", "rmse", "rmse_fitted")
Metrics = dict[str, float | None]
BLOCK = 1 << 21
"""The most numbers in one working array."""


def agreement(predicted: ArrayLike, labels: ArrayLike) -> Metrics:
    """SROCC, KRCC (tau-b), PLCC and RMSE of (n,) predictions; the last two also after `fit_logistic`.

    Both RMSEs are in the labels' units. A metric is None where it is undefined: a correlation with a constant, or a
    fit to fewer than five points.
    """
    x, y = np.asarray(predicted, np.float64), np.asarray(labels, np.float64)
    if x.ndim != 1 or x.shape != y.shape:
        raise ValueError(f"expected one prediction for each label, not shapes {x.shape} and {y.shape}")
    if bad := np.count_nonzero(~(np.isfinite(x) & np.isfinite(y))):
        raise PitqmmError(f"{bad} of {len(x)} predictions or labels are not finite, so they can't be compared")
    if not len(x):
        return dict.fromkeys(METRICS)
    [row] = resampled_agreement(x, y, np.zeros(len(x), np.int64), np.ones((1, 1)))
    return as_metrics(row)


def as_metrics(values: np.ndarray) -> Metrics:
    """(METRICS,) values by name, with None for those that are not finite."""
    return {name: float(value) if np.isfinite(value) else None for name, value in zip(METRICS, values, strict=True)}


def srocc(predicted: np.ndarray, labels: np.ndarray) -> float | None:
    """Spearman's correlation alone; None if either side is constant."""
    if not (_varies(predicted) and _varies(labels)):
        return None
    weights = np.ones((1, len(labels)))
    return float(_cosine(_ranks(predicted, weights)[0], _ranks(labels, weights)[0], weights)[0])


def fit_logistic(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """(n,) predictions mapped to the labels by the least-squares curve a + b / (1 + exp(-(c x + d))).

    The curve may rise or fall. A straight line is its limit, and is taken where it fits better. None if there are
    fewer than five points, or either side is constant.
    """
    from scipy.optimize import leastsq

    if len(labels) < 5 or not (_varies(predicted) and _varies(labels)):
        return None
    x, y = _standardised(predicted), _standardised(labels)

    def curve(p: np.ndarray) -> np.ndarray:  # the same family, in a form that can't overflow
        return p[0] + p[1] * np.tanh(p[2] * x + p[3])

    def jacobian(p: np.ndarray) -> np.ndarray:
        bend = np.tanh(p[2] * x + p[3])
        slope = p[1] * (1 - bend**2)
        return np.array([np.ones_like(x), bend, slope * x, slope])

    correlation = np.mean(x * y)
    # Outliers inflate the deviation, so the second start takes its steepness from the middle half of the points.
    low, middle, high = np.percentile(x, [25, 50, 75])
    steepness = 2 / max(high - low, 1e-6)
    height = np.copysign(np.ptp(y) / 2, correlation)
    candidates = [correlation * x]
    for start in ([0, height, 0.5, 0], [0, height, steepness, -steepness * middle]):
        found = leastsq(lambda p: curve(p) - y, start, Dfun=jacobian, col_deriv=True, full_output=True, maxfev=200)
        candidates.append(curve(found[0]))
    return labels.mean() + labels.std() * min(candidates, key=lambda fitted: np.sqrt(np.mean((fitted - y) ** 2)))


def _varies(values: np.ndarray) -> bool:
    return len(values) > 1 and bool(np.ptp(values) > 0 and values.std() > 0)


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / values.std()


def draw_counts(contents: int, resamples: int, seed: int) -> np.ndarray:
    """(resamples, contents): how often each content is drawn, when as many are drawn as there are."""
    return np.random.default_rng(seed).multinomial(contents, np.full(contents, 1 / contents), resamples).astype(float)


def resampled_agreement(
    predicted: np.ndarray, labels: np.ndarray, groups: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """(resamples, METRICS) values for (n,) clouds, each counted as often as its content; NaN where undefined.

    `groups` holds each cloud's column in the (resamples, contents) `counts`. The logistic is fitted once, to all the
    clouds: fitting it to each resample would take minutes.
    """
    from pitqmm.ratings.kendall import pair_balance  # loads Numba

    fitted = fit_logistic(predicted, labels)
    concordance = pair_balance(predicted, labels, groups, counts)
    blocks, parts = [], min(len(counts), 1 + len(counts) * len(labels) // BLOCK)
    for block, balance in zip(np.array_split(counts, parts), np.array_split(concordance, parts), strict=True):
        weights = block[:, groups]
        (x_ranks, x_untied), (y_ranks, y_untied) = _ranks(predicted, weights), _ranks(labels, weights)
        # A constant side can have a nonzero variance through rounding, but its count of untied pairs is exactly 0.
        varies = np.where((x_untied > 0) & (y_untied > 0), 1, np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = {
                "srocc": varies * _cosine(x_ranks, y_ranks, weights),
                "krcc": varies * balance / np.sqrt(x_untied * y_untied),
                "plcc": varies * _pearson(predicted, labels, weights),
                "rmse": _rmse(predicted, labels, weights),
            }
            if fitted is not None:
                values["rmse_fitted"] = _rmse(fitted, labels, weights)
            if fitted is not None and _varies(fitted):
                values["plcc_fitted"] = varies * _pearson(fitted, labels, weights)
        blocks.append(np.column_stack([values.get(name, np.full(len(block), np.nan)) for name in METRICS]))
    return np.concatenate(blocks)


def _ranks(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(resamples, n) mid-ranks about their mean, and (resamples,) counts of the ordered pairs that are not tied."""
    _, distinct, sizes = np.unique(values, return_inverse=True, return_counts=True)
    up_to = np.cumsum(weights[:, np.argsort(values)], axis=1)[:, np.cumsum(sizes) - 1]
    tied, total = np.diff(up_to, axis=1, prepend=0), up_to[:, -1]
    return (up_to - (tied + total[:, None]) / 2)[:, distinct], total**2 - np.einsum("rv,rv->r", tied, tied)


def _cosine(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    xy, xx, yy = (np.einsum("rn,rn,rn->r", weights, a, b) for a, b in ((x, y), (x, x), (y, y)))
    return np.clip(xy / np.where(xx * yy > 0, np.sqrt(xx * yy), np.nan), -1, 1)


def _pearson(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    # Each resample is centred on its own mean: on the logistic's plateau, raw sums of squares would cancel.
    total = weights.sum(axis=1)
    return _cosine(x - (weights @ x / total)[:, None], y - (weights @ y / total)[:, None], weights)


def _rmse(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sqrt(weights @ (x - y) ** 2 / weights.sum(axis=1))
