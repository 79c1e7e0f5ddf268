import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pitqmm.cloud.display.light import GROUND
from pitqmm.cloud.display.scene import Scene
from pitqmm.cloud.display.upright import guess_pose
from pitqmm.common.heatmaps import heat_colours
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_file
from pitqmm.scoring.pictures import draw_pictures
from pitqmm.scoring.results import HeatMap

RED, BLUE = (200, 0, 0), (0, 0, 200)
MIDDLE = np.s_[140:308, 140:308]


def ball(count=100_000):
    xyz = np.random.default_rng(0).normal(size=(count, 3))
    return xyz / np.linalg.norm(xyz, axis=1, keepdims=True)


def two_sided(xyz):
    """Red towards +Z, and blue behind."""
    return Cloud(xyz, np.where(xyz[:, 2:] > -0.2, RED, BLUE))


def from_the_front(cloud, is_mesh=False):
    scene = Scene(cloud, is_mesh)
    view = scene.view(scene.fit(np.eye(3)), 448)
    return np.asarray(view.picture(view.at_pixels(cloud.rgb), 1.0)).astype(int)


def is_red(picture):
    return picture[..., 0] > picture[..., 2] + 40


def is_blue(picture):
    return picture[..., 2] > picture[..., 0] + 20


def draw(xyz, damage=None, rgb=None, **options):
    damage = np.zeros(len(xyz)) if damage is None else damage
    return draw_pictures(HeatMap(Cloud(xyz, rgb), damage.astype(np.float32)), **options)


def test_the_surface_is_closed_on_a_neutral_ground():
    picture = from_the_front(two_sided(ball()))
    assert is_red(picture[MIDDLE]).all() and (picture[:30, :30] == GROUND).all()


def test_the_inner_face_of_a_thin_wall_stays_hidden():
    xyz = np.random.default_rng(0).random((120_000, 3))
    xyz[:, 2] = np.arange(len(xyz)) % 2 * 0.006
    assert is_red(from_the_front(Cloud(xyz, np.where(xyz[:, 2:] > 0, RED, BLUE)))[MIDDLE]).mean() > 0.99


def test_a_real_hole_shows_and_is_dark():
    xyz = ball()
    picture = from_the_front(two_sided(xyz[xyz[:, 2] < 0.997]))
    assert is_blue(picture[218:230, 218:230]).all() and picture[218:230, 218:230].max() < 120


@pytest.mark.parametrize("kept", [lambda xyz: np.zeros(len(xyz), bool), lambda xyz: xyz[:, 2] < 0.7])
def test_sparseness_shows_but_not_the_far_side(kept):
    xyz = ball()
    middle = from_the_front(two_sided(xyz[kept(xyz) | (np.arange(len(xyz)) % 20 == 0)]))[MIDDLE]
    assert 0.1 < (middle[..., 1] > 120).mean() < 0.9 and is_blue(middle).mean() < 0.01


def test_a_mesh_is_closed_however_few_its_points_and_lit_by_its_normals_of_either_sign():
    xyz = ball(5000)
    signs = np.where(np.arange(len(xyz)) % 2, 1, -1)[:, None]
    picture = from_the_front(Cloud(xyz, two_sided(xyz).rgb, xyz * signs), is_mesh=True)
    assert (picture[MIDDLE][..., 1] < 40).all() and picture[130:170, 130:170, 0].min() > picture[
        300:330, 300:330, 0
    ].max()


def test_a_colourless_scan_shows_its_shape_and_its_noise():
    xyz = ball()
    clean, noisy = (
        np.asarray(draw(points)[0].lit.convert("L")).astype(int)
        for points in (xyz, xyz + np.random.default_rng(1).normal(0, 0.01, xyz.shape))
    )
    assert clean[150, 150] > clean[320, 320] + 60
    assert np.abs(np.diff(noisy[MIDDLE])).mean() > 3 * np.abs(np.diff(clean[MIDDLE])).mean()


@settings(max_examples=6)
@given(st.integers(0, 39_999))
def test_the_close_up_shows_the_worst_spot_wherever_it_is(index):
    xyz = ball(40_000)
    is_damaged = xyz @ xyz[index] > 0.98
    *overviews, close_up = draw(xyz, is_damaged, np.where(is_damaged[:, None], RED, BLUE))
    assert close_up.caption == "The worst spot" and is_red(np.asarray(close_up.lit).astype(int))[224, 224]
    assert any(is_red(np.asarray(pair.lit).astype(int)).sum() > 1000 for pair in overviews)


def test_damage_that_nobody_can_see_is_not_the_worst_spot():
    xyz = np.vstack([ball(40_000), ball(10_000) / 2])
    is_spot = xyz[:, 0] > 0.98
    damage = np.where(np.arange(len(xyz)) >= 40_000, 1, 0.5 * is_spot)
    close_up = draw(xyz, damage, np.where(is_spot[:, None], RED, BLUE))[2]
    assert is_red(np.asarray(close_up.lit).astype(int))[224, 224]


@pytest.mark.parametrize("damage", [0.0, 0.5, 1.0])
def test_the_heat_map_has_a_fixed_scale(damage):
    close_up = draw(ball(), np.full(100_000, damage))[2]
    assert np.abs(np.asarray(close_up.heat)[224, 224] - heat_colours(np.array([damage]))[0].astype(int)).max() < 30
    assert (close_up.caption == "The worst spot") == (damage > 0)


def test_neither_a_sensors_zeros_nor_survey_coordinates_change_the_picture():
    xyz = ball()
    moved = np.vstack([xyz + np.array([5e5, 5e6, 100]), np.zeros_like(xyz)])
    near, far = (from_the_front(Cloud(points, np.full(points.shape, 150))) for points in (xyz, moved))
    assert np.abs(near - far).mean() < 2


@pytest.mark.parametrize(
    "xyz",
    [
        np.ones((1, 3)),
        np.ones((500, 3)),
        np.arange(300)[:, None] * [1.0, 0, 0],
        ball(3000) * [1, 0, 1],
        ball(3000) * 1e-30,
        np.vstack([ball(3000), [1e100, 0, 0]]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_any_cloud_can_be_drawn(xyz):
    pairs = draw(xyz, box=[xyz.min(axis=0), xyz.max(axis=0)])
    assert len(pairs) == 3 and all((np.asarray(pair.lit) != GROUND).any() for pair in pairs)


def cone():
    """On its base, with Y up and its middle at the origin."""
    xyz = ball(5000)
    height = np.maximum(xyz[:, 1], 0)
    return np.column_stack([xyz[:, 0] * (1 - height), 3 * height - 1.5, xyz[:, 2] * (1 - height)])


@pytest.mark.parametrize(
    ("xyz", "suffix", "up"),
    [
        (cone(), ".las", [0, 1, 0]),
        (cone()[:, [0, 2, 1]], ".glb", [0, 0, 1]),
        (ball(5000), ".ply", [0, 1, 0]),
        (ball(5000), ".E57", [0, 0, 1]),
        (ball(5000) + np.array([0, 0, 1]), ".ply", [0, 0, 1]),
        (ball(5000) + np.array([5e5, 5e6, 90]), ".ply", [0, 0, 1]),
        (np.vstack([ball(1000) * [1, 1, 0] + [0, 0, 2], np.zeros((500, 3))]), ".pcd", [0, -1, 0]),
        (ball(5000) + np.array([0, 0, 2]), ".pcd", [0, 1, 0]),
    ],
)
def test_which_way_is_up(xyz, suffix, up):
    pose = guess_pose(Scene(Cloud(xyz)), suffix)
    assert pose.up.tolist() == up and np.linalg.det(pose.axes(25, 15)) == pytest.approx(1)  # never mirrored


@pytest.mark.parametrize(
    ("name", "up"),
    [
        ("studies/originals/redandblack_vox10_1550.laz", [0, 1, 0]),
        ("studies/originals/queen.laz", [1, 0, 0]),
        ("data/clouds/lion_takanawa.copc.laz", [0, 0, 1]),
        ("data/textured/ycb/mug.glb", [0, 0, 1]),
        ("faults/scores/frame1.pcd", [0, -1, 0]),
    ],
)
def test_real_files_stand_upright(reference, name, up):
    path = reference / name
    assert guess_pose(Scene(read_file(path, points=30_000).cloud), path.suffix).up.tolist() == up
