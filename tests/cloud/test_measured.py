import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pitqmm import Cloud, PitqmmError, prepare
from pitqmm.cloud.spatial import Grid
from pitqmm.cloud.statistics.bulk import find_bulk
from pitqmm.cloud.statistics.measured import WIDTH
from pitqmm.cloud.statistics.scenes import scene_marks
from pitqmm.cloud.statistics.texture import picture_statistics, step_statistics
from tests.tiny import blob


def egg(points=20_000):
    cloud = blob(points)
    return Cloud(cloud.xyz + 0.3 * cloud.xyz**2, cloud.rgb)


def measured(cloud):
    return prepare(cloud, "measured").patches[0].statistics.astype(float)


def joined(cloud, xyz):
    return Cloud(np.vstack([cloud.xyz, xyz]), np.vstack([cloud.rgb, np.zeros((len(xyz), 3), np.uint8)]))


def box(rng, walls, points=60_000):
    xyz, wall = rng.random((points, 3)), rng.choice(walls, points)
    xyz[np.arange(points), wall // 2] = wall % 2
    return Cloud(xyz * [5, 4, 2.5])


@given(st.integers(0, 10**6), st.floats(0.01, 0.6))
def test_within_finds_what_a_tree_finds(seed, reach):
    xyz = blob(2000, seed).xyz.astype(np.float32)
    grid = Grid(xyz)
    rows, ends = grid.within(xyz[:20], reach)
    found = [sorted(part) for part in np.split(grid.indices[rows], ends[1:-1])]
    assert found == KDTree(xyz).query_ball_point(xyz[:20], reach, return_sorted=True).tolist()


def test_order_pose_and_size_change_no_statistic():
    cloud, rng = egg(), np.random.default_rng(0)
    other = Cloud(7 * Rotation.random(rng=rng).apply(cloud.xyz) + 5e6, cloud.rgb).take(rng.permutation(len(cloud)))
    ours = measured(cloud)
    assert ours.shape == (128, WIDTH) and np.isfinite(ours).all()
    np.testing.assert_allclose(measured(other).mean(axis=0), ours.mean(axis=0), atol=0.01)


@given(st.integers(0, 10**6), st.sampled_from([1.0, 3.0, 30.0, 1e6]), st.booleans())
def test_strays_and_a_pile_of_zeros_hardly_move_the_frame(seed, distance, pile):
    cloud, rng = egg(5000), np.random.default_rng(seed)
    extra = np.tile(distance * rng.normal(size=3), (1666, 1)) if pile else distance * rng.uniform(-1, 1, (50, 3))
    before, after = find_bulk(cloud), find_bulk(joined(cloud, extra))
    sizes = [np.linalg.norm(bulk.xyz[:4000] - bulk.xyz[0], axis=1).mean() for bulk in (before, after)]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)
    assert before.dropped == 0 and after.dropped >= (1665 if pile else 45 if distance >= 30 else 0)


@pytest.mark.parametrize(
    ("xyz", "cause"),
    [
        (np.ones((1, 3)), "1 distinct point,"),
        (np.ones((200_000, 3)), "1 distinct point,"),
        (np.eye(3).repeat(500, axis=0), "3 distinct points"),
        (np.outer(np.arange(500), [1, 2, 3]), "along a line"),
    ],
)
def test_what_is_no_surface_is_refused(xyz, cause):
    with pytest.raises(PitqmmError, match=cause):
        prepare(Cloud(xyz), "measured")


def test_blocks_are_told_from_a_ramp_of_the_same_slope():
    xyz = np.float32([(x, y, 0) for x in range(64) for y in range(64)]) / 500
    grid, place, results = Grid(xyz), xyz[[32 * 64 + 32]], []
    for grey in (np.arange(64) * 3, np.arange(64) // 8 * 24):
        rgb, near = np.uint8(grey).repeat(64 * 3).reshape(-1, 3), grid.nearest(place, 24)
        picture = picture_statistics(grid.points, rgb[grid.indices], place, *grid.within(place, 1 / 32), 1 / 32, 1)[0]
        results.append((picture[6], picture[7], step_statistics(xyz[near], rgb[near])[0, 8]))
    (ramp_size, ramp_peaks, ramp_flat), (size, peaks, flat) = results
    assert size == pytest.approx(ramp_size, abs=0.2) and peaks > ramp_peaks + 1.5 and flat > ramp_flat + 1


def test_scenes_are_marked_and_closed_objects_are_not():
    rng = np.random.default_rng(0)
    assert scene_marks(find_bulk(egg())) == scene_marks(find_bulk(box(rng, range(6)))) == ()
    assert scene_marks(find_bulk(box(rng, [0, 2, 4]))) == ("much more like a room or a street",)
    rays = np.column_stack([np.mgrid[-1:1:200j, 0.15:1:200j].reshape(2, -1).T, np.ones(40_000)])
    assert "much less even in density" in scene_marks(find_bulk(Cloud(rays / rays[:, [1]])))
    assert "much sparser" in scene_marks(find_bulk(egg(400)))


def test_points_that_collapsed_onto_a_coarse_grid_are_marked_and_mere_repeats_are_not():
    dense = egg(1_500_000)
    coarse, fine = (np.rint(dense.xyz * steps / np.ptp(dense.xyz, axis=0).max()) for steps in (255, 1023))
    assert scene_marks(find_bulk(Cloud(coarse))) == ("much more coarsely quantised",)
    assert scene_marks(find_bulk(Cloud(fine.repeat(2, axis=0)))) == ()
