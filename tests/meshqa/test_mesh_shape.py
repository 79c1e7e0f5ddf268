"""The default features and the starter: only the visible surface counts, at the scale of the object."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import meshqa
from meshqa.learned.corners import grid_step
from meshqa.learned.distortions import add_noise, quantise, quantised, simplify
from meshqa.learned.views import EMPTY, PIXELS, look_at, positions
from meshqa.surface import build_surface
from pitqmm.io.read import Mesh

seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(scope="module")
def score():
    return meshqa.load().score


def joined(*meshes):
    return trimesh.util.concatenate([trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) for mesh in meshes])


def test_the_views_of_a_ball_have_no_pinholes_and_show_its_near_side():
    ball = trimesh.creation.icosphere(5)
    views = look_at(np.array(ball.vertices), np.array(ball.faces, np.int32))
    assert views.frame.size == pytest.approx(2, rel=0.04)
    radius = 1 / views.pixel
    for view in views.views:
        rows, columns = np.indices(view.faces.shape)
        inside = np.hypot(columns + view.origin[0], rows + view.origin[1]) < radius - 2
        assert (view.faces[inside] != EMPTY).all() and (view.depth[inside] > 0).all()
    assert np.linalg.norm(positions(views.tiles), axis=1) == pytest.approx(radius, abs=PIXELS * 2e-3)


@given(seeds, st.integers(4, 12), st.floats(-3, 3))
def test_a_grid_is_found_at_any_scale_and_none_is_imagined(seed, bits, log_size):
    points = (np.random.default_rng(seed).random((3000, 3)) + 7) * 10**log_size
    assert grid_step(points) == 0
    assert grid_step(quantised(points, bits)) == pytest.approx(np.ptp(points, axis=0).max() / (2**bits - 1))


@settings(max_examples=5)
@given(seeds, st.floats(-6, 6), st.floats(0, 1e4))
def test_the_score_ignores_position_size_order_and_winding_and_nearly_rotation(score, lump, seed, log_size, distance):
    rng = np.random.default_rng(seed)
    noisy = add_noise(lump, 7e-4, rng)
    order = rng.permutation(len(noisy.vertices))
    faces = rng.permuted(rng.permutation(np.argsort(order)[noisy.faces]), axis=1)
    vertices = (noisy.vertices[order] + distance) * 10**log_size
    assert score(Mesh(vertices, faces)) == pytest.approx(score(noisy), abs=0.01)
    assert score(Mesh(Rotation.random(rng=rng).apply(vertices), faces)) == pytest.approx(score(noisy), abs=0.25)


def test_subdividing_changes_no_score(score, lump):
    for mesh in (lump, quantise(lump, 8), simplify(lump, 0.05), add_noise(lump, 1e-3, np.random.default_rng(0))):
        vertices, faces = trimesh.remesh.subdivide(mesh.vertices, mesh.faces)
        assert score(Mesh(vertices.astype(np.float32), faces)) == pytest.approx(score(mesh), abs=0.05)


def test_inner_faces_do_not_count(score, lump):
    wreck = add_noise(lump, 0.01, np.random.default_rng(0))
    assert score(wreck) < 2
    assert score(joined(lump, Mesh(0.5 * wreck.vertices, wreck.faces))) == pytest.approx(score(lump), abs=0.05)


def test_each_ladder_is_in_order(score, lump):
    ladders = [
        [add_noise(lump, sigma, np.random.default_rng(0)) for sigma in (5e-4, 1e-3, 2e-3, 0.01)],
        [quantise(lump, bits) for bits in (9, 8, 7, 5)],
        [simplify(lump, kept) for kept in (0.2, 0.05, 0.015)],
    ]
    for ladder in ladders:
        scores = [score(mesh) for mesh in (lump, *ladder)]
        assert scores == sorted(scores, reverse=True)
        assert scores[0] > 4 and scores[-1] < 3


def test_terraces_score_low_however_they_are_turned(score, lump):
    dense = trimesh.Trimesh(*trimesh.remesh.subdivide(lump.vertices, lump.faces)).subdivide()
    terraced = quantise(build_surface(dense.vertices, dense.faces), 7)
    for turn in (np.eye(3), Rotation.random(rng=0).as_matrix()):
        assert score(Mesh(terraced.vertices @ turn, terraced.faces)) < 2.5


def test_a_spike_and_floating_pieces_lower_a_score(score, lump):
    vertices, rng = lump.vertices.copy(), np.random.default_rng(0)
    vertices[100] *= 3
    assert score(Mesh(vertices, lump.faces)) < score(lump) - 0.7
    crumb = trimesh.creation.icosphere(0, 0.02)
    crumbs = [Mesh(crumb.vertices + 1.5 * at, crumb.faces) for at in rng.choice(lump.vertices, 60)]
    assert score(joined(lump, *crumbs)) < score(lump) - 0.7


@pytest.mark.parametrize(
    "solid", [trimesh.creation.torus(1, 0.4, 128, 64), trimesh.creation.box(), trimesh.creation.cylinder(1, 3, 48)]
)
def test_a_perfect_solid_scores_well_and_is_not_marked(score, solid):
    assert score(solid) > 4 and not score(solid).unfamiliar


def test_a_coarse_organic_shape_is_marked(score, lump):
    assert score(simplify(lump, 0.015)).unfamiliar == ("faceting",)


def test_the_known_faults(score, reference):
    folder = reference / "faults/scores"
    assert score(folder / "ankylo_q5.drc") < 2
    assert score(folder / "ankylo_q11.drc") > 3.5
    assert score(folder / "ankylo_196faces.ply") < 2.5 or score(folder / "ankylo_196faces.ply").unfamiliar
    assert score(folder / "torus.ply") > 4
