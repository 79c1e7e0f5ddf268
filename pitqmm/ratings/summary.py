"""The metrics of a cross-validated run with their uncertainty, and the comparison of two runs.

Clouds of one content succeed or fail together, so the bootstrap draws contents, not clouds. It draws them from all
folds at once, which also serves folds of one content and folds that overlap. An interval says how far the metric
would move with other test contents; it knows nothing of how another training run would differ.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings
from pitqmm.ratings.metrics import METRICS, Metrics, agreement, as_metrics, draw_counts, resampled_agreement

CONFIDENCE = 0.95
RESAMPLES = 1000

Interval = tuple[float, float]


class MetricsByFold(Settings):
    """Each metric of `agreement`, for each fold and over the folds."""

    folds: dict[int, Metrics]
    mean: Metrics
    """None if the metric is undefined in any fold: leaving that fold out would flatter the run."""
    interval: dict[str, Interval | None]
    """The 95% interval of the mean. None also where there are too few contents to resample."""


class Summary(Settings):
    over_seeds: MetricsByFold
    """The mean of each seed's metrics: what one pass over a cloud achieves, and what the paper reports."""
    of_average: MetricsByFold
    """The metrics of the prediction averaged over the seeds."""
    seeds: int
    clouds: int
    contents: int


class Difference(Settings):
    """The first run's mean less the second's. For the RMSEs, below zero favours the first."""

    difference: float
    interval: Interval | None
    p_value: float | None
    """Two-sided, for no difference, and not corrected for comparing several metrics or runs."""


def summarise(
    predicted: ArrayLike,
    labels: ArrayLike,
    contents: ArrayLike,
    folds: ArrayLike | None = None,
    *,
    resamples: int = RESAMPLES,
) -> Summary:
    """Summarise (seeds, clouds) or (clouds,) predictions in the labels' units.

    `labels`, `contents` and the fold numbers `folds` are (clouds,). A cloud that several folds test is given once for
    each. Without `folds`, all the clouds are fold 1.
    """
    test = _Test(labels, contents, folds, resamples)
    by_seed = test.checked(predicted)
    over_seeds = test.metrics(by_seed)
    return Summary(
        over_seeds=over_seeds,
        of_average=test.metrics(by_seed.mean(axis=0, keepdims=True)) if len(by_seed) > 1 else over_seeds,
        seeds=len(by_seed),
        clouds=len(test.labels),
        contents=test.contents,
    )


def compare(
    first: ArrayLike,
    second: ArrayLike,
    labels: ArrayLike,
    contents: ArrayLike,
    folds: ArrayLike | None = None,
    *,
    resamples: int = RESAMPLES,
) -> dict[str, Difference | None]:
    """Compare the `over_seeds` means of two runs on the same clouds and folds, in the same order.

    Both runs see the same resamples, so contents that are hard for both don't widen the interval. They may have
    different numbers of seeds.
    """
    from scipy import stats

    test = _Test(labels, contents, folds, resamples)
    ours, theirs = test.measure(test.checked(first)), test.measure(test.checked(second))
    means, errors = (ours.folds - theirs.folds).mean(axis=0), test.standard_errors(ours.resampled - theirs.resampled)
    differences: dict[str, Difference | None] = dict.fromkeys(METRICS)
    for name, mean, error in zip(METRICS, means, errors, strict=True):
        if np.isfinite(mean):
            p_value = 1.0 if mean == error == 0 else 2 * stats.t.sf(abs(mean) / max(error, 1e-300), test.contents - 1)
            differences[name] = Difference(
                difference=mean, interval=test.interval(mean, error), p_value=_or_none(p_value)
            )
    return differences


class _Measured(NamedTuple):
    """Means over the seeds, with NaN where undefined."""

    folds: np.ndarray
    """(folds, METRICS)"""
    resampled: np.ndarray
    """(resamples, METRICS) means over the folds."""


class _Test:
    """The test clouds of a run, and the resamples of their contents."""

    def __init__(self, labels: ArrayLike, contents: ArrayLike, folds: ArrayLike | None, resamples: int) -> None:
        self.labels = np.asarray(labels, np.float64)
        numbers = np.ones(self.labels.shape, int) if folds is None else np.asarray(folds)
        if self.labels.ndim != 1 or not self.labels.shape == np.shape(contents) == numbers.shape:
            raise ValueError("expected one label, one content and one fold number for each cloud")
        if resamples < 2:
            raise ValueError(f"a bootstrap needs at least 2 resamples, not {resamples}")
        if not len(self.labels):
            raise PitqmmError("there are no test clouds to compute metrics from")
        names, self.groups = np.unique(np.asarray(contents), return_inverse=True)
        self.contents = len(names)
        self.folds = {int(number): np.flatnonzero(numbers == number) for number in np.unique(numbers)}
        self.counts = draw_counts(self.contents, resamples, seed=0)

    def checked(self, predicted: ArrayLike) -> np.ndarray:
        by_seed = np.atleast_2d(np.asarray(predicted, np.float64))
        if by_seed.shape[1:] != self.labels.shape or not len(by_seed):
            raise ValueError(f"expected (seeds, {len(self.labels)}) predictions, not {by_seed.shape}")
        return by_seed

    def measure(self, by_seed: np.ndarray) -> _Measured:
        folds, resampled, weights = [], [], []
        for clouds in self.folds.values():
            labels, rows = self.labels[clouds], by_seed[:, clouds]
            columns, groups = np.unique(self.groups[clouds], return_inverse=True)
            counts = self.counts[:, columns]
            metrics = [agreement(row, labels) for row in rows]
            folds.append(np.array([[each[name] for name in METRICS] for each in metrics], float).mean(axis=0))
            resampled.append(np.mean([resampled_agreement(row, labels, groups, counts) for row in rows], axis=0))
            # A fold counts as much as its contents were drawn, and not at all where that leaves it no metric.
            weights.append(counts.mean(axis=1, keepdims=True) * np.isfinite(resampled[-1]))
        with np.errstate(invalid="ignore"):
            means = (np.nan_to_num(resampled, posinf=0, neginf=0) * weights).sum(axis=0) / np.sum(weights, axis=0)
        return _Measured(np.array(folds), means)

    def standard_errors(self, resampled: np.ndarray) -> np.ndarray:
        """(METRICS,), corrected for the bootstrap's variance being too small by (n - 1) / n."""
        columns = [column[np.isfinite(column)] for column in resampled.T]
        if self.contents < 2:
            return np.full(len(METRICS), np.nan)
        deviations = np.array([column.std(ddof=1) if len(column) > 1 else np.nan for column in columns])
        return deviations * np.sqrt(self.contents / (self.contents - 1))

    def interval(self, mean: float, error: float, limits: Interval = (-np.inf, np.inf)) -> Interval | None:
        """Student's interval. With 9 to 20 contents, the resamples' own percentiles miss the truth too often."""
        from scipy import stats

        if not np.isfinite(mean + error):
            return None
        reach = error * stats.t.ppf((1 + CONFIDENCE) / 2, self.contents - 1)
        return max(mean - reach, limits[0]), min(mean + reach, limits[1])

    def metrics(self, by_seed: np.ndarray) -> MetricsByFold:
        measured = self.measure(by_seed)
        means, errors = measured.folds.mean(axis=0), self.standard_errors(measured.resampled)
        return MetricsByFold(
            folds={number: as_metrics(row) for number, row in zip(self.folds, measured.folds, strict=True)},
            mean=as_metrics(means),
            interval={
                name: self.interval(mean, error, (0, np.inf) if name.startswith("rmse") else (-1, 1))
                for name, mean, error in zip(METRICS, means, errors, strict=True)
            },
        )


def _or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
