import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pitqmm import Cloud, prepare
from pitqmm.cloud.octants import octants_of
from pitqmm.cloud.spatial import Grid
from pitqmm.cloud.statistics.local import group_statistics, seam_measures, values_of
from pitqmm.cloud.statistics.ranges import out_of_range, range_measures, ranges_of
from tests.tiny import blob


@given(st.integers(0, 1000), st.integers(1, 20_000), st.sampled_from([0, 3, 1000]))
def test_the_grid_finds_the_distinct_points_that_a_tree_finds(seed, count, stray):
    xyz = blob(count, seed).xyz.astype(np.float32)
    xyz[0] += stray
    places = np.vstack([xyz[:5], np.random.default_rng(seed).normal(0, 1, (5, 3))]).astype(np.float32)
    doubled, wanted = np.vstack([xyz, xyz[::2]]), min(count, 9)
    distances = np.linalg.norm(doubled[Grid(doubled).nearest(places, 9)] - places[:, None], axis=2)
    expected = KDTree(xyz).query(places, wanted)[0].reshape(len(places), -1)
    np.testing.assert_allclose(distances[:, :wanted], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("recipe", ["fast", "octants"])
def test_the_order_of_the_points_changes_no_patch(recipe):
    cloud = blob(30_000)
    shuffled = cloud.take(np.random.default_rng(0).permutation(len(cloud)))
    np.testing.assert_equal(prepare(shuffled, recipe).patches, prepare(cloud, recipe).patches)


def test_each_octant_gets_its_patch_and_a_change_of_contrast_shows_at_its_walls():
    cloud = blob(100_000)
    inside, rgb = octants_of(cloud.xyz, cloud.xyz.mean(axis=0)) == 3, 64 + cloud.rgb // 2
    rgb[inside] = 1.5 * rgb[inside] - 0.5 * rgb[inside].mean(axis=0)
    gains = []
    for octant, patch in enumerate(prepare(Cloud(cloud.xyz, rgb), "octants").patches, 1):
        assert (octants_of(patch.xyz[patch.groups[:32, 0]]) == octant).all()
        gains.append(seam_measures(patch.xyz[patch.groups], patch.rgb[patch.groups], octant)[:, 2].mean())
    assert np.argmax(gains) + 1 == 3


@given(st.integers(1, 60), st.sampled_from(["fast", "octants"]))
def test_tiny_and_flat_clouds_give_whole_patches(count, recipe):
    for patch in prepare(Cloud(blob(count).xyz * [1, 1, 0]), {"base": recipe, "views": False}).patches:
        assert np.isfinite(group_statistics(patch.xyz[patch.groups], patch.rgb[patch.groups])).all()


def test_points_beyond_what_a_screen_shows_change_no_spacing():
    def spacing(count):
        xyz = np.random.default_rng(0).random((count, 3)) * [1, 0.2, 0]
        return range_measures(prepare(Cloud(xyz), {"base": "fast", "views": False}).patches)["spacing"]

    assert spacing(1_200_000) == pytest.approx(spacing(400_000), rel=0.1)


def test_statistics_of_a_flat_chequered_grid():
    cells = np.tile(np.mgrid[:4, :4, :1].reshape(3, -1).T, (2, 1))
    colours = np.repeat(cells.sum(axis=1, keepdims=True) % 2 * 102, 3, axis=1).astype(np.uint8)
    [values] = group_statistics(np.float32(0.1 * cells[None]), colours[None])
    expected = {"radius": 0.1 * 2.5**0.5, "spacing": 0.1, "plane residual": 0, "unevenness": 0, "ties": 6 / 16}
    expected |= {"luma difference": 0.4, "chroma difference": 0, "luma spread": 0.2, "luma residual": 0.2}
    expected |= {"equal colours": 0, "clipped colours": 0.5, "contrast": 0}
    assert {name: values_of(values, f"{name} (far)") for name in expected} == pytest.approx(expected, abs=1e-3)


@given(st.integers(0, 1000))
def test_turning_a_group_changes_no_statistic(seed):
    rng = np.random.default_rng(seed)
    xyz, rgb = rng.normal(0, [0.01, 0.02, 0.003], (3, 16, 3)), rng.integers(256, size=(3, 16, 3), dtype=np.uint8)
    turned = np.float32(xyz @ Rotation.random(rng=rng).as_matrix())
    np.testing.assert_allclose(group_statistics(turned, rgb), group_statistics(np.float32(xyz), rgb), atol=1e-3)


def test_a_cloud_far_outside_the_range_is_marked():
    def patches(xyz):
        return prepare(Cloud(xyz), {"base": "fast", "views": False}).patches

    ranges, xyz = ranges_of([range_measures(patches(blob(5000, seed).xyz)) for seed in range(3)]), blob(5000, 3).xyz
    assert out_of_range(patches(xyz), ranges) == ()
    assert out_of_range(patches(xyz[:100]), ranges) == ("much sparser",)
    assert "much flatter" in out_of_range(patches(xyz * [1, 1, 0.01]), ranges)
    assert "stray" in out_of_range(patches(np.vstack([xyz, [9, 9, 9]])), ranges)[-1]
