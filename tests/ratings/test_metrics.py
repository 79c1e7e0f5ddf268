"""The metrics against SciPy's, and weighted against repeated clouds."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pitqmm.common.errors import PitqmmError
from pitqmm.ratings import kendall, metrics
from pitqmm.ratings.metrics import METRICS, agreement, fit_logistic


def test_the_figures_are_scipys_with_ties():
    rng = np.random.default_rng(0)
    labels = rng.integers(1, 6, 80)
    predicted = np.round(labels + rng.normal(size=80), 1)
    figures = agreement(predicted, labels)
    assert tuple(figures) == METRICS
    assert figures["srocc"] == pytest.approx(stats.spearmanr(predicted, labels).statistic)
    assert figures["krcc"] == pytest.approx(stats.kendalltau(predicted, labels).statistic)
    assert figures["plcc"] == pytest.approx(stats.pearsonr(predicted, labels).statistic)
    assert figures["rmse"] == pytest.approx(math.dist(predicted, labels) / math.sqrt(80))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (-1, 0), (1e-6, 0), (1e4, 1e7)])
def test_the_fit_recovers_a_logistic_in_any_unit_and_direction(unit, offset):
    x = np.linspace(-3, 8, 60)
    figures = agreement(unit * x + offset, 10 + 80 / (1 + np.exp(-2 * x)))
    assert abs(figures["plcc"]) < 0.9
    assert figures["plcc_fitted"] == pytest.approx(1)
    assert figures["rmse_fitted"] < 1e-4


def test_the_fit_survives_an_outlier():
    x = np.append(np.linspace(-3, 3, 60), 1e4)
    assert agreement(x, np.tanh(x))["plcc_fitted"] > 0.999


@pytest.mark.parametrize(
    ("predicted", "labels", "defined"),
    [
        ([], [], set()),
        ([1], [2], {"rmse"}),
        ([0.1] * 6, range(6), {"rmse"}),
        (range(6), [0.1] * 6, {"rmse"}),
        ([1, 2, 4, 3], [1, 2, 3, 4], {"srocc", "krcc", "plcc", "rmse"}),
    ],
)
def test_an_undefined_figure_is_none(predicted, labels, defined):
    assert {name for name, value in agreement(predicted, labels).items() if value is not None} == defined


def test_a_prediction_that_is_not_finite_is_an_error():
    with pytest.raises(PitqmmError, match="1 of 3"):
        agreement([1, math.nan, 3], [1, 2, 3])


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(0, 100)), max_size=30))
def test_figures_are_finite_and_the_fit_is_never_worse_than_no_fit(pairs):
    figures = agreement([x for x, _ in pairs], [y for _, y in pairs])
    assert all(value is None or math.isfinite(value) for value in figures.values())
    if figures["rmse_fitted"] is not None:
        assert figures["rmse_fitted"] <= figures["rmse"] + 1e-9


@pytest.mark.filterwarnings("error")
@given(seed=st.integers(0, 999), clouds=st.integers(1, 40), block=st.sampled_from([16, metrics.BLOCK]))
def test_weighting_clouds_equals_repeating_them(seed, clouds, block):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(1, 6, clouds) / 10, rng.integers(0, 5, clouds)
    predicted = labels + rng.integers(-2, 3, clouds) / 10
    counts, fitted = metrics.draw_counts(5, 4, seed), fit_logistic(predicted, labels)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "BLOCK", block)
        patch.setattr(kendall, "_LANES", 3)
        resampled = metrics.resampled_agreement(predicted, labels, groups, counts)
    for row, figures in zip(counts, resampled, strict=True):
        drawn = np.repeat(np.arange(clouds), row[groups].astype(int))
        expected = agreement(predicted[drawn], labels[drawn])
        after = {} if fitted is None else agreement(fitted[drawn], labels[drawn])
        expected |= {"plcc_fitted": after.get("plcc"), "rmse_fitted": after.get("rmse")}
        np.testing.assert_allclose(figures, np.array([expected[name] for name in METRICS], float), atol=1e-6)
