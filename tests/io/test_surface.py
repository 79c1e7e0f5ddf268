import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from pitqmm.common.errors import PitqmmError
from pitqmm.io.part import Part
from pitqmm.io.read import read_file
from pitqmm.io.surface import ColouredSurface

SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
FACES = np.array([[0, 1, 2], [0, 2, 3]])


def surface(vertices, faces, **paint):
    return ColouredSurface([Part(np.array(vertices, float), faces=np.array(faces), **paint)])


def test_points_are_uniform_by_area():
    fan = surface([*SQUARE, [0.9, 0.8, 0]], [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]])
    cloud = fan.sample(160_000, 0)
    assert fan.area == pytest.approx(1) and cloud.rgb is None
    np.testing.assert_allclose(np.histogram2d(*cloud.xyz.T[:2], 4, [[0, 1]] * 2)[0], 10_000, rtol=0.04)


def test_the_seed_decides_the_points():
    first, again, other = (surface(SQUARE, FACES).sample(99, seed).xyz for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).any()


@given(st.integers(1, 6), st.integers(1, 6), st.booleans())
def test_textures_are_bilinear(height, width, tiled):
    texture = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    scale, shift, mode = (3, -1, "grid-wrap") if tiled else (1, 0, "nearest")
    cloud = surface(SQUARE, FACES, uv=(SQUARE[:, :2] * scale + shift)[FACES], texture=texture).sample(200, 0)
    u, v = cloud.xyz.T[:2] * scale + shift
    places = [(1 - v) * height - 0.5, u * width - 0.5]
    expected = [map_coordinates(texture[..., c], places, float, order=1, mode=mode) for c in range(3)]
    np.testing.assert_allclose(cloud.rgb.T, expected, atol=0.501)


def test_vertex_colours_are_interpolated():
    cloud = ColouredSurface([Part(SQUARE, (SQUARE * 255).astype(np.uint8), faces=FACES)]).sample(500, 0)
    np.testing.assert_allclose(cloud.rgb, cloud.xyz * 255, atol=0.501)


def test_faces_without_area_are_left_out():
    vertices = [*SQUARE, [np.nan, 0, 0], [9, 0, 0]]
    assert surface(vertices, [*FACES, [0, 1, 4], [0, 1, 5]]).sample(100, 0).xyz.max() <= 1
    with pytest.raises(PitqmmError, match="area"):
        surface(vertices, [[0, 1, 5]])


def test_a_real_scan_has_the_colours_that_trimesh_samples(reference):
    path = reference / "data/textured/ycb/rubiks_cube.glb"
    cloud = read_file(path, points=50_000).cloud
    mesh = trimesh.load_mesh(path)
    mesh.visual.material = mesh.visual.material.to_simple()
    xyz, _, rgba = trimesh.sample.sample_surface(mesh, 50_000, sample_color=True, seed=0)
    for axis, middle in enumerate(xyz.mean(axis=0)):
        ours, theirs = cloud.rgb[cloud.xyz[:, axis] > middle], rgba[xyz[:, axis] > middle, :3]
        np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=3)


def test_colours_are_those_of_the_given_places_on_the_kept_triangles():
    flat = np.array([[0, 0, 1]])
    surface = ColouredSurface([Part(SQUARE, (SQUARE * 200).astype(np.uint8), faces=np.concatenate([flat, FACES]))])
    assert np.array_equal(surface.corners, SQUARE[FACES])
    draws = np.array([[0, 0], [1, 1], [0, 1]], np.float32)
    assert np.array_equal(surface.colours(np.array([0, 3]), draws), SQUARE[FACES[1]] * 200)
