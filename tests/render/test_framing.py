from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import AlphaMode, Material, Part
from pitqmm.io.surface import ColouredSurface
from pitqmm.render.framing import frame_asset
from pitqmm.render.settings import RenderSettings
from tests.render.assets import build_quad, build_sphere_mesh, sample_sphere

UNIT_SPHERE_PIXEL_SIZE = pytest.approx(2 / RenderSettings().resolution, rel=0.06)
INVISIBLE = Material(AlphaMode.BLEND, alpha_factor=0.0)


def convert_mesh(mesh, offset=(0, 0, 0)):
    return Part(np.array(mesh.vertices) + offset, faces=np.array(mesh.faces))


def build_wall():
    wall = build_quad(-2, 4)
    return replace(wall, xyz=wall.xyz[:, [2, 0, 1]] * [2, 1, 1] + [0, 0, 3])


BACKDROPS = {
    "floor": lambda: [build_quad(-1, 4)],
    "turntable": lambda: [convert_mesh(trimesh.creation.cylinder(2.5, 0.3), (0, 0, -1.15))],
    "floor and wall": lambda: [build_quad(-1, 4), build_wall()],
}


@pytest.mark.parametrize("is_cloud", [False, True])
@pytest.mark.parametrize("name", BACKDROPS)
def test_backdrop_does_not_set_the_frame(name, is_cloud):
    rotation = Rotation.from_euler("xz", [20, 35], degrees=True).as_matrix()
    parts = [replace(part, xyz=part.xyz @ rotation) for part in (build_sphere_mesh(), *BACKDROPS[name]())]
    cameras = frame_asset(ColouredSurface(parts).sample(50_000, 0) if is_cloud else parts)
    assert [camera.pixel_size for camera in cameras[:6]] == [UNIT_SPHERE_PIXEL_SIZE] * 6
    assert all((camera.backdrops[:, :3] @ camera.axes[2] > 0).all() for camera in cameras[:6])
    assert sum(camera.weight for camera in cameras[6:]) == pytest.approx(0.2)


def test_vast_floor_does_not_set_the_frame_of_a_mesh():
    assert frame_asset([build_sphere_mesh(), build_quad(-1, 200)])[0].pixel_size == UNIT_SPHERE_PIXEL_SIZE


@pytest.mark.parametrize("extents", [(1, 1, 3), (3, 2, 0.4)])
def test_side_of_a_box_is_no_backdrop(extents):
    knob = convert_mesh(trimesh.creation.icosphere(3, 0.15), (0, 0, extents[2] / 2 + 0.1))
    assert len(frame_asset([convert_mesh(trimesh.creation.box(extents)), knob])) == 6


def test_invisible_shell_does_not_set_the_frame():
    sphere = build_sphere_mesh()
    assert (
        frame_asset([sphere, replace(sphere, xyz=9 * sphere.xyz, material=INVISIBLE)])[0].pixel_size
        == UNIT_SPHERE_PIXEL_SIZE
    )


def test_separate_objects_each_fill_their_views():
    xyz = sample_sphere(5000)
    cameras = frame_asset(Cloud(np.vstack([xyz, xyz + np.array([40, 0, 0])])))
    assert [camera.pixel_size for camera in cameras] == [UNIT_SPHERE_PIXEL_SIZE] * 12
    assert sorted({round(camera.bounds.centre[0]) for camera in cameras}) == [0, 40]


@pytest.mark.parametrize("strays", [[[3, 0, 0]], [[1e7, 0, 0], [0, 300, 0]], [[50, 50, 50]] * 5000])
def test_strays_do_not_set_the_frame(strays):
    cameras = frame_asset(Cloud(np.vstack([sample_sphere(5000), strays])))
    assert [camera.pixel_size for camera in cameras] == [UNIT_SPHERE_PIXEL_SIZE] * 6


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1e-4, 1, 1e3]), st.sampled_from([0, 5e6]))
def test_every_camera_contains_an_ellipsoid_at_any_scale_and_offset(seed, scale, offset):
    rng = np.random.default_rng(seed)
    xyz = scale * Rotation.random(rng=rng).apply(sample_sphere(3000) * rng.uniform(0.02, 1, 3)) + offset
    cameras = frame_asset(Cloud(xyz))
    assert sum(camera.weight for camera in cameras) == pytest.approx(1)
    for camera in cameras:
        projected = camera.project_points(xyz)[:, :2]
        assert ((projected > 0) & (projected < camera.shape[::-1])).all()


def test_asset_with_nothing_to_draw_is_refused():
    with pytest.raises(PitqmmError, match="no visible surface"):
        frame_asset([build_sphere_mesh(material=INVISIBLE)])
    with pytest.raises(PitqmmError, match="no extent"):
        frame_asset(Cloud(np.ones((20_000, 3))))
