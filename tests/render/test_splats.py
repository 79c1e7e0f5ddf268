import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pitqmm.io.cloud import Cloud
from pitqmm.render.views import render_views
from tests.render.assets import BLUE, RED, build_front_camera, build_patterned_cloud, sample_sphere

MIDDLE = np.s_[32:96, 32:96]


def render_front(cloud):
    return next(render_views(cloud, [build_front_camera(128)]))


def build_two_sided_cloud(xyz):
    return Cloud(xyz, np.where(xyz[:, 2:] > -0.2, RED, BLUE))


@pytest.mark.parametrize("point_count", [3000, 60_000])
def test_splats_close_the_pinholes_of_random_samples(point_count):
    view = render_front(build_two_sided_cloud(sample_sphere(point_count)))
    assert (view.colour[MIDDLE] == RED).all(axis=2).mean() > 0.99


def test_splats_leave_a_hole_open():
    xyz = sample_sphere(60_000)
    view = render_front(build_two_sided_cloud(xyz[xyz[:, 2] < 0.995]))
    assert (view.colour[61:67, 61:67] == BLUE).all()


def test_splat_size_is_the_local_spacing():
    xyz = sample_sphere(80_000)
    view = render_front(Cloud(xyz[(xyz[:, 0] < 0) | (np.arange(len(xyz)) % 9 == 0)]))
    expected = 64 * np.sqrt(4 * np.pi / 80_000)
    assert np.median(view.splat_size[48:80, 24:48]) == pytest.approx(expected, rel=0.2)
    assert np.median(view.splat_size[48:80, 80:104]) == pytest.approx(3 * expected, rel=0.2)


def test_outliers_get_the_surface_splat_size():
    outliers = np.random.default_rng(1).uniform(-1, 1, (1500, 3))
    view = render_front(Cloud(np.vstack([0.4 * sample_sphere(30_000), outliers])))
    assert 0 < view.coverage[:30].mean() < 0.4


def test_normals_and_depth_follow_the_surface():
    view = render_front(Cloud(sample_sphere(60_000)))
    rows, columns = np.indices((128, 128))[:, *MIDDLE] + 0.5
    expected = view.camera.unproject_points(np.stack([columns, rows, view.depth[MIDDLE]], axis=-1))
    np.testing.assert_allclose(np.linalg.norm(expected, axis=-1), 1, atol=0.02)
    assert np.quantile((expected * view.normal[MIDDLE]).sum(axis=-1), 0.02) > 0.98


def test_index_names_a_point_near_each_pixel():
    cloud = build_patterned_cloud(30_000)
    view = render_front(cloud)
    rows, columns = np.nonzero(view.coverage)
    projected = view.camera.project_points(cloud.xyz[view.indices[rows, columns]])
    assert np.abs(projected[:, :2] - np.column_stack([columns, rows]) - 0.5).max() < 4
    assert np.array_equal(view.indices >= 0, view.coverage > 0)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(1, 3000), st.integers(1, 3))
def test_view_is_independent_of_point_order_and_duplicates(point_count, copy_count):
    cloud = build_patterned_cloud(point_count)
    order = np.random.default_rng(0).permutation(np.tile(np.arange(point_count), copy_count))
    expected, actual = render_front(cloud), render_front(cloud.take(order))
    np.testing.assert_array_equal(actual.coverage, expected.coverage)
    np.testing.assert_allclose(actual.colour, expected.colour, atol=1)
    assert np.isfinite(actual.normal).all()


def test_cloud_outside_the_bounds_gives_an_empty_view():
    assert not render_front(Cloud(sample_sphere(100) + 50)).coverage.any()
