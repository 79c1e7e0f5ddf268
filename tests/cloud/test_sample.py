import subprocess
import sys

import fpsample
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from pitqmm import Cloud, PitqmmError, prepare
from pitqmm.cloud.normalise import normalise
from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.sample import prepare_draws
from pitqmm.cloud.sampling import farthest_points, find_groups
from pitqmm.cloud.statistics.local import group_statistics
from tests.conftest import ROOT
from tests.tiny import RECIPE, blob

TINY = Recipe(**RECIPE)


def test_the_paper_recipe():
    sample = prepare(blob(20_000))
    assert sample.views.shape == (6, 512, 512, 3)
    assert [(p.xyz.shape, p.rgb.shape, p.groups.shape) for p in sample.patches] == [
        ((8192, 3), (8192, 3), (512, 32))
    ] * 3


def test_the_seed_moves_only_the_local_patches():
    cloud = blob()
    first, second = prepare_draws(cloud, TINY, [3, 4], threads=1)
    np.testing.assert_equal(prepare(cloud, TINY, seed=4), second)
    np.testing.assert_equal((first.views, first.patches[0]), (second.views, second.patches[0]))
    assert len({patch.xyz.tobytes() for patch in first.patches + second.patches}) == 5


@pytest.mark.parametrize(("kind", "step"), [("local", 1), ("half", 2)])
def test_a_patch_is_the_neighbourhood_in_space_whatever_the_colours(kind, step):
    cloud = Cloud(blob().xyz, np.random.default_rng(0).random((3000, 3)))
    [patch] = prepare(cloud, TINY.model_copy(update={"patches": (kind,)})).patches
    xyz = normalise(cloud.xyz)[::step]
    _, nearest = KDTree(xyz).query(patch.xyz[0], 64)
    np.testing.assert_equal((patch.xyz, patch.rgb), (xyz[nearest], cloud.rgb[::step][nearest]))


@given(st.integers(1, 150), st.integers(1, 40), st.booleans())
def test_small_and_repetitive_clouds_work(distinct, copies, coloured):
    cloud = blob(distinct)
    sample = prepare(
        Cloud(np.tile(cloud.xyz, (copies, 1)), np.tile(cloud.rgb, (copies, 1)) if coloured else None), TINY
    )
    assert sample.views.any()
    assert len(np.unique(sample.patches[0].xyz, axis=0)) == len(sample.patches[0].xyz) == min(distinct, 64)
    for patch in sample.patches:
        assert patch.groups.shape == (6, 8)
        assert np.isfinite(group_statistics(patch.xyz[patch.groups], patch.rgb[patch.groups])).all()


def test_survey_coordinates_keep_their_detail():
    xyz = blob().xyz
    np.testing.assert_allclose(normalise(xyz + np.array([6e5, 5.6e6, 200])), normalise(xyz), atol=1e-6)


@pytest.mark.parametrize(("stray", "noise"), [(0, 0), (3.0, 0), (1000.0, 0), (0, 0.02)])
def test_thinning_keeps_outliers_and_nearly_the_exact_covering_radius(stray, noise):
    xyz = np.random.default_rng(1).normal(blob(120_000).xyz, noise)
    if stray:
        xyz[-3:] = stray * np.eye(3)
    xyz = normalise(xyz)
    ours, exact = farthest_points(xyz, 1024), fpsample.bucket_fps_kdline_sampling(xyz, 1024, h=7, start_idx=0)
    assert len(set(ours)) == 1024
    assert KDTree(xyz[ours]).query(xyz)[0].max() <= 1.15 * KDTree(xyz[exact]).query(xyz)[0].max()


@given(st.integers(0, 1000), st.integers(40, 500), st.sampled_from([1.0, 1e-3]))
def test_groups_are_farthest_points_with_their_nearest_neighbours(seed, count, scale):
    xyz = (0.5 + scale * blob(count, seed).xyz).astype(np.float32)
    groups = find_groups(xyz, 16, 8)
    np.testing.assert_array_equal(groups[:, 0], fpsample.fps_sampling(xyz, 16, start_idx=0))
    distances = np.linalg.norm(xyz[groups] - xyz[groups[:, :1]], axis=-1)
    np.testing.assert_allclose(distances, KDTree(xyz).query(xyz[groups[:, 0]], 8)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("recipe", "seed", "cause"), [("quick", 0, "unknown recipe 'quick'"), ("paper", -1, "negative")]
)
def test_bad_arguments_are_named(recipe, seed, cause):
    with pytest.raises(PitqmmError, match=cause):
        prepare(blob(), recipe, seed)


def test_coordinates_that_overflow_are_refused():
    with pytest.raises(PitqmmError, match="probably damaged"):
        prepare(Cloud([[1e308, 0, 0], [1e308, 1, 0], [0, 0, 1]]), TINY)


def test_a_second_process_compiles_nothing():
    code = """
from numba.core import event
from pitqmm import prepare
from tests.tiny import blob
with event.install_recorder("numba:compile") as compiled:
    prepare(blob(300_000))
print(len(compiled.buffer))
"""
    prepare(blob(300_000))
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"0"


def test_a_recipe_that_turns_to_axes_sees_a_rotated_cloud_alike():
    xyz = np.random.default_rng(0).gamma(2, [3, 2, 1], (500, 3))
    rotated = xyz @ np.linalg.qr([[1, 2, 0], [0, 1, 3], [2, 0, 1]]).Q
    for turn in (True, False):
        recipe = Recipe(turn_to_axes=turn, patches=(), view_size=32, point_radius=0.05)
        first, second = (prepare(Cloud(points), recipe).views for points in (xyz, rotated))
        assert np.allclose(first, second, atol=1) == turn
