"""The shipped cause network, which needs no backbone, and the rules around it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import pitqmm
from pitqmm.cloud.statistics.bulk import find_bulk
from pitqmm.common.causes import CAUSES
from pitqmm.data.synth.bank import Step, distort
from pitqmm.data.synth.cases import Mix, cases_of
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.faults import joined
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.data.synth.variants import Variant
from pitqmm.model.answers import LEVEL_SCORES, level_of, peaking_at_level, soft_target
from pitqmm.scoring.cause_network import CauseNetwork
from pitqmm.scoring.causes import PRISTINE_SCORE, causes_of, shared_out
from pitqmm.scoring.choice import choose
from pitqmm.scoring.heat_map import heat_map_of
from pitqmm.scoring.survey import RECIPE, prepare_and_survey
from tests import tiny


@pytest.fixture(scope="module")
def network():
    return CauseNetwork.load(choose(None).causes)


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shape"), 1)[0]


@pytest.fixture(scope="module")
def clean(mesh):
    return Variant(mesh, 0, 800_000, 0, grid="none").make()


def survey(cloud):
    return prepare_and_survey(cloud, RECIPE, range(4))[1]


@pytest.mark.parametrize(
    ("step", "name", "amount"),
    [
        (Step("removal", 0.9), "too sparse", "points, where it needs about"),
        (Step("draco", 7), "coarse grid", "a step of about 7.9, or 7 bits across the object, where it needs 10"),
        (Step("gsigma", 4), "geometry noise", "of its size"),
        (Step("colour_noise", 24), "colour noise", "of 255 levels"),
        (Step("colour_banding", 44), "colour compression", ""),
        (Step("holes", 0.068), "holes", ""),
        (Step("outliers", 0.006), "outliers", "of the points"),
        (Step("colour_blur", 0.09), "blurred texture", ""),
    ],
)
def test_one_distortion_is_named_first(network, clean, step, name, amount):
    first, *_ = causes_of(2.5, survey(distort(clean, step, False, [0])), network)
    assert first.name == name and amount in first.amount


def test_noise_is_measured_in_the_files_unit_and_named_under_colour_noise_too(network, clean):
    noisy = distort(clean, Step("gsigma", 3), False, [0])
    alone, *_ = causes_of(1.5, survey(pitqmm.Cloud(noisy.xyz / 1000, noisy.rgb)), network)
    assert float(alone.amount.split()[5].rstrip(",")) == pytest.approx(0.003, rel=0.3)
    found = causes_of(1.5, survey(distort(noisy, Step("colour_noise", 20), False, [1])), network)
    amounts = {each.name: each.amount for each in found[:2]}
    assert amounts.keys() == {"geometry noise", "colour noise"}
    assert float(amounts["colour noise"].split()[5]) == pytest.approx(20, rel=0.3)


def test_a_clean_cloud_has_no_cause_and_a_cool_map(network, clean):
    assert causes_of(3.9, measured := survey(clean), network) == ()
    assert np.quantile(heat_map_of(clean, 3.9, measured, network).damage, 0.95) < 0.25


@pytest.mark.parametrize("step", [Step("gsigma", 2), Step("colour_noise", 16), Step("removal", 0.95)])
def test_the_map_shows_a_damaged_band_and_distant_strays(network, clean, step):
    damaged = distort(clean, step, False, [0])
    in_band = [np.abs(each.xyz @ [1, 1, 1] - clean.xyz.mean(axis=0).sum()) < 150 for each in (clean, damaged)]
    rest, band = clean.take(np.flatnonzero(~in_band[0])), damaged.take(np.flatnonzero(in_band[1]))
    strays = pitqmm.Cloud(np.float32([[1e30, 0, 0], [-500, -500, -500]]), clean.rgb[:2])
    cloud = joined(joined(rest, band), strays)
    damage = heat_map_of(cloud, 3, survey(cloud), network).damage
    assert roc_auc_score((np.arange(len(cloud)) >= len(rest))[::20], damage[::20]) > 0.95
    assert damage.dtype == np.float32 and damage.min() >= 0 and damage[-2:].tolist() == [1, 1]


def test_a_map_does_not_contradict_the_score(network, clean):
    measured = survey(noisy := distort(clean, Step("colour_noise", 24), False, [0]))
    low, high = (np.median(heat_map_of(noisy, score, measured, network).damage) for score in (1.5, 4.24))
    assert low > 0.5 and high == pytest.approx(0.1, abs=0.02)


@given(st.floats(1, 5), st.lists(st.floats(0, 1), min_size=len(CAUSES), max_size=len(CAUSES)))
def test_a_low_score_always_has_a_cause_and_the_costs_fit_its_loss(score, severities):
    found = shared_out(score, dict(zip(CAUSES, severities, strict=True)))
    costs = [each.cost for each in found]
    assert (found or score > 3.59) and (not found or score <= 4.2) and len(found) <= 3
    assert costs == sorted(costs, reverse=True) and sum(costs) <= max(PRISTINE_SCORE - score, 0) + 0.02


@given(st.floats(1, 5), st.floats(0, 1), st.integers(0, 100))
def test_the_likeliest_level_is_the_scores_own(score, doubt, seed):
    given = (1 - doubt) * soft_target(score) + doubt * np.random.default_rng(seed).dirichlet([0.3] * 5)
    shown, level = peaking_at_level(given), level_of(given @ LEVEL_SCORES)
    assert shown.argmax() == level and shown.min() >= 0
    assert (shown.sum(), shown @ LEVEL_SCORES) == pytest.approx((1, given @ LEVEL_SCORES))
    assert given.argmax() != level or shown is given


@pytest.mark.parametrize("score", [1.6, 1.8, 2.55, 3.45, 4.21, 4.49])
def test_the_level_leads_where_a_soft_target_disagrees(score):
    second, first = np.sort(shown := peaking_at_level(soft_target(score)))[-2:]
    assert shown.argmax() == level_of(score) != soft_target(score).argmax() and first - second == pytest.approx(0.02)


def test_the_bulks_frame_leads_back_to_the_file():
    xyz = 40 * tiny.blob().xyz.astype(float) + 5e6
    bulk = find_bulk(pitqmm.Cloud(xyz))
    np.testing.assert_allclose(bulk.from_file(xyz), bulk.xyz, atol=1e-6)
    np.testing.assert_allclose(bulk.to_file(bulk.xyz), xyz, rtol=0, atol=1e-4)


def test_a_fault_in_a_region_is_labelled_there_and_nowhere_else(mesh, tmp_path):
    variant = Variant(mesh, 0, 20_000, 0, grid="none")
    pristine, *cases = cases_of(variant, Mix(8, 0, 12), Encoders({}, tmp_path))
    assert {each.layers[0].fault.cause for each in cases[:8]} == set(CAUSES) - {"shape compression"}
    regional = [each for each in cases[8:] if len(each.layers) == 1 and each.layers[0].fault.sites is None]
    assert regional
    for case in regional:
        inside = case.layers[0].region.holds(pristine.cloud.xyz)
        added = case.damage(pristine.cloud.xyz) - pristine.damage(pristine.cloud.xyz)
        assert np.abs(added[~inside]).max() < 1e-9 and np.ptp(added[inside]) < 1e-9
        np.testing.assert_array_equal(case.cloud.xyz[: (~inside).sum()], pristine.cloud.xyz[~inside])


def test_damaged_weights_are_named(tmp_path):
    (file := tmp_path / "weights.safetensors").write_text("cut short")
    with pytest.raises(pitqmm.PitqmmError, match="pitqmm starter --task causes"):
        CauseNetwork.load(file)
