"""The vertex features, which stored models rest on."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import meshqa
from meshqa.feature_sets import STRENGTHS
from meshqa.learned.distortions import add_noise, quantise, simplify, smooth
from meshqa.learned.vertex import network
from meshqa.learned.vertex.fields import GRID_FLOOR, vertex_fields
from meshqa.learned.vertex.roughness import Roughness
from meshqa.surface import build_surface


def rounded(surface, step):
    cell = step * surface.sides.mean()
    return build_surface(np.rint(surface.vertices / cell) * cell, surface.faces)


def test_the_features_are_those_that_saved_models_were_fitted_on(lump):
    values, stored = meshqa.features(rounded(lump, 0.1)), [2.7942, 2.0094, 1.0133, 1.0002, 3.2366, 1.0002]
    assert [values[name] for name in ("damage", "roughness_gain", *STRENGTHS)] == pytest.approx(stored, rel=1e-3)


def test_the_network_names_the_distortion(lump):
    meshes = (
        add_noise(lump, 1e-3, np.random.default_rng(0)),
        smooth(lump, 10),
        quantise(lump, 8.5),
        simplify(lump, 0.25),
    )
    assert tuple(max(STRENGTHS, key=meshqa.features(mesh).get) for mesh in meshes) == STRENGTHS


@pytest.mark.parametrize("step", [0, 0.05, 0.3])
def test_the_grid_is_found_after_a_rotation(lump, step):
    mesh = rounded(lump, step) if step else add_noise(lump, 1e-3, np.random.default_rng(0))
    turned = build_surface(Rotation.random(rng=0).apply(mesh.vertices).astype(np.float32), mesh.faces)
    assert np.exp(vertex_fields(Roughness(turned))[0, -1]) == pytest.approx(np.hypot(step, GRID_FLOOR), rel=0.2)


def test_the_size_of_the_chunks_changes_nothing(stone, monkeypatch):
    whole = meshqa.features(stone, "vertex")
    monkeypatch.setattr(network, "CHUNK", 100)
    assert meshqa.features(stone, "vertex") == pytest.approx(whole, rel=1e-4)


def test_winding_changes_nothing_on_a_mesh_full_of_holes(stone):
    faces = stone.faces[np.random.default_rng(0).random(len(stone.faces)) < 0.5]
    one, other = (meshqa.features(build_surface(stone.vertices, wound)) for wound in (faces, faces[:, ::-1]))
    assert one == pytest.approx(other, rel=1e-4)
