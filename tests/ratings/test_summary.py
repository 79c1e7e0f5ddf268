import numpy as np
import pytest

from pitqmm.ratings.metrics import METRICS, agreement
from pitqmm.ratings.summary import Summary, compare, summarise

pytestmark = pytest.mark.filterwarnings("error")


def simulated(seed=0, contents=12, each=15, folds=3, seeds=3):
    """A run in which each content has its own bias and its own noise."""
    rng = np.random.default_rng(seed)
    content = np.repeat(np.arange(contents), each)
    labels = rng.uniform(1, 5, len(content))
    noise = rng.normal(size=(seeds, len(content))) * rng.uniform(0.3, 0.9, contents)[content]
    return labels + rng.normal(0, 0.5, contents)[content] + noise, labels, content, content % folds + 1


def test_metrics_over_seeds_are_kept_apart_from_those_of_the_average():
    predicted, labels, contents, folds = simulated()
    summary = summarise(predicted, labels, contents, folds)
    assert (summary.seeds, summary.clouds, summary.contents) == (3, 180, 12)
    for name in METRICS:
        each = [[agreement(row[folds == k], labels[folds == k])[name] for row in predicted] for k in (1, 2, 3)]
        assert summary.over_seeds.folds[2][name] == pytest.approx(np.mean(each[1]))
        assert summary.over_seeds.mean[name] == pytest.approx(np.mean(each))
        low, high = summary.over_seeds.interval[name]
        assert low < summary.over_seeds.mean[name] < high
    assert summary.of_average.folds[1] == pytest.approx(agreement(predicted.mean(0)[folds == 1], labels[folds == 1]))
    assert summary.of_average.mean["srocc"] > summary.over_seeds.mean["srocc"]


def test_a_summary_is_repeatable_and_survives_json():
    summary = summarise(*simulated())
    assert summary == summarise(*simulated())
    assert Summary.model_validate_json(summary.model_dump_json()) == summary


def test_more_clouds_of_the_same_contents_do_not_narrow_the_interval():
    run = simulated(seeds=1)
    once, thrice = summarise(*run), summarise(*(np.repeat(array, 3, axis=-1) for array in run))
    assert thrice.over_seeds.interval["srocc"] == pytest.approx(once.over_seeds.interval["srocc"])


@pytest.mark.parametrize(("contents", "folds"), [(12, 2), (6, 6)])
def test_the_interval_covers_the_truth_about_as_often_as_it_says(contents, folds):
    runs = [summarise(*simulated(seed, contents, 15, folds, 1), resamples=100).over_seeds for seed in range(80)]
    truth = np.mean([run.mean["srocc"] for run in runs])
    low, high = np.transpose([run.interval["srocc"] for run in runs])
    assert np.mean((low < truth) & (truth < high)) >= 0.85
    assert np.mean(high - low) < 6 * np.std([run.mean["srocc"] for run in runs])


def test_one_content_has_figures_but_no_interval():
    predicted, labels, contents, _ = simulated(contents=1)
    figures = summarise(predicted[0], labels, contents).over_seeds
    assert figures.folds[1] == figures.mean == agreement(predicted[0], labels)
    assert set(figures.interval.values()) == {None}
    assert compare(predicted[0], predicted[1], labels, contents)["srocc"].p_value is None


def test_a_fold_with_a_constant_prediction_leaves_no_mean_correlation():
    predicted, labels, contents, folds = simulated()
    predicted[:, folds == 2] = 3
    figures = summarise(predicted, labels, contents, folds).over_seeds
    assert figures.folds[2]["srocc"] is figures.mean["srocc"] is figures.interval["srocc"] is None
    assert None not in (figures.folds[1]["srocc"], figures.mean["rmse"], figures.interval["rmse"])
    assert compare(predicted, labels, labels, contents, folds)["srocc"] is None


def test_pairing_finds_a_gain_that_is_smaller_than_either_interval():
    predicted, labels, contents, folds = simulated()
    better = predicted + 0.1 * (labels - predicted)
    gain = compare(better, predicted, labels, contents, folds)["plcc"]
    first, second = (summarise(run, labels, contents, folds).over_seeds for run in (better, predicted))
    assert gain.difference == pytest.approx(first.mean["plcc"] - second.mean["plcc"])
    assert first.mean["plcc"] < second.interval["plcc"][1]
    assert gain.interval[0] > 0
    assert gain.p_value < 0.01


def test_a_run_does_not_differ_from_itself():
    predicted, *test = simulated()
    for same in compare(predicted, predicted, *test).values():
        assert (same.difference, same.interval, same.p_value) == (0, (0, 0), 1)


def test_shapes_are_checked():
    predicted, labels, contents, folds = simulated()
    with pytest.raises(ValueError, match="predictions"):
        summarise(predicted.T, labels, contents, folds)
    with pytest.raises(ValueError, match="for each cloud"):
        summarise(predicted, labels, contents[1:], folds)
