from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pitqmm.io.part import AlphaMode, Material, Part, Sampler, TextureMap, Wrap
from pitqmm.render.lighting import compute_shading
from pitqmm.render.materials import Features
from pitqmm.render.views import render_views
from tests.render.assets import BLUE, QUAD_UV, RED, build_front_camera, build_quad, build_sphere_mesh


def render_front(*parts, features=None):
    return next(render_views(list(parts), [build_front_camera()], features))


def build_map(pixels):
    return TextureMap(np.array(pixels, np.uint8), QUAD_UV)


def test_nearest_face_shows_with_its_index_and_depth():
    view = render_front(build_quad(0, colour=BLUE), build_quad(0.5, 0.5, RED))
    assert (view.coverage == 1).all()
    assert (view.colour[16:48, 16:48] == RED).all()
    assert (view.colour[:16] == BLUE).all()
    assert set(view.indices[16:48, 16:48].ravel()) == {2, 3}
    assert view.depth[32, 32] == pytest.approx(-16)


def test_first_texture_row_is_at_the_top():
    texture = np.uint8([[RED, BLUE], [BLUE, BLUE]])
    colour = render_front(build_quad(texture=texture, sampler=Sampler(nearest=True))).colour
    assert (colour[:32, :32] == RED).all()
    assert (colour[32:] == BLUE).all()


def test_mipmaps_average_a_texture_finer_than_the_pixels():
    texture = np.uint8(np.indices((900, 900)).sum(axis=0) % 2 * 200)[..., None].repeat(3, axis=2)
    np.testing.assert_allclose(render_front(build_quad(texture=texture)).colour, 100, atol=2)


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (Wrap.REPEAT, [RED, BLUE, RED, BLUE]),
        (Wrap.MIRROR, [RED, BLUE, BLUE, RED]),
        (Wrap.CLAMP, [RED, BLUE, BLUE, BLUE]),
    ],
)
def test_texture_wraps_as_its_sampler_says(wrap, expected):
    quad = build_quad(texture=np.uint8([[RED, BLUE]]), sampler=Sampler(wrap, wrap, nearest=True))
    np.testing.assert_array_equal(render_front(replace(quad, uv=2 * QUAD_UV)).colour[32, 8::16], expected)


def test_masked_texels_neither_hide_nor_bleed():
    texture, alpha = np.uint8([[RED, (0, 255, 0)]]), build_map([[[255], [0]]])
    leaf = build_quad(0.5, texture=texture, alpha_map=alpha, material=Material(AlphaMode.MASK))
    colour = render_front(leaf, build_quad(colour=BLUE)).colour
    assert (colour[:, :32] == RED).all()
    assert (colour[:, 32:] == BLUE).all()


@pytest.mark.parametrize("step", [1, -1])
def test_translucent_layers_blend_in_depth_order(step):
    material = Material(AlphaMode.BLEND, alpha_factor=0.5)
    view = render_front(
        *[build_quad(0.5, colour=RED, material=material), build_quad(0, colour=BLUE, material=material)][::step]
    )
    np.testing.assert_allclose(view.coverage, 0.75)
    np.testing.assert_allclose(view.colour - [133, 0, 67], 0, atol=1)


def test_back_faces_are_culled_only_for_single_sided_materials():
    quad = build_quad(material=Material(double_sided=False)).flipped()
    assert not render_front(quad).coverage.any()
    view = render_front(quad, features=Features(back_face_culling=False))
    np.testing.assert_allclose(view.normal - [0, 0, 1], 0, atol=1e-6)


def test_vertex_normals_smooth_the_facets():
    sphere = build_sphere_mesh(1)
    flat, smooth = (compute_shading(render_front(part)) for part in (sphere, replace(sphere, normals=sphere.xyz)))
    assert np.abs(np.diff(smooth[16:48, 16:48])).max() < 0.3 * np.abs(np.diff(flat[16:48, 16:48])).max()


@pytest.mark.parametrize(("texel", "expected"), [((204, 128, 230), (0.6, 0, 0.8)), ((128, 204, 230), (0, 0.6, 0.8))])
def test_normal_map_tilts_right_for_red_and_up_for_green(texel, expected):
    np.testing.assert_allclose(
        render_front(build_quad(normal_map=build_map([[texel]]))).normal - expected, 0, atol=0.01
    )


def test_occlusion_map_darkens_by_its_strength():
    quad = build_quad(occlusion_map=build_map([[[51]]]), material=Material(occlusion_strength=0.5))
    np.testing.assert_allclose(render_front(quad).occlusion, 0.6, atol=1e-5)


def test_instances_render_as_their_expanded_copies():
    transforms = np.tile(np.diag([0.4, 0.4, 0.4, 1]), (2, 1, 1))
    transforms[:, 0, 3] = -0.5, 0.5
    part = build_sphere_mesh(1, instances=transforms)
    actual = render_front(part)
    np.testing.assert_array_equal(actual.indices, render_front(*part.iterate_instances()).indices)
    assert actual.indices.max() >= part.face_count


def test_invalid_faces_are_skipped():
    xyz = np.array([[np.nan, 0, 0], [np.inf, 0, 0], [1e300, -1e300, 0], [0, 0, 1], [0, 1, 1], [1, 0, np.nan]])
    invalid = Part(xyz, faces=np.array([[0, 3, 4], [1, 3, 4], [2, 2, 4], [3, 3, 4], [3, 4, 5]]))
    assert (render_front(invalid, build_quad(colour=RED)).colour == RED).all()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32 - 1))
def test_view_is_independent_of_face_order_even_for_coplanar_faces(seed):
    rng = np.random.default_rng(seed)
    xyz = rng.uniform(-1.5, 1.5, (60, 3))
    xyz[:30, 2] = 0.3 * xyz[:30, 0]
    part = Part(xyz, faces=np.arange(60).reshape(20, 3), face_rgb=rng.integers(256, size=(20, 3), dtype=np.uint8))
    shuffled = part.select(rng.permutation(20))
    shuffled = replace(shuffled, faces=np.roll(shuffled.faces, 1, axis=1))
    np.testing.assert_array_equal(render_front(shuffled).colour, render_front(part).colour)
