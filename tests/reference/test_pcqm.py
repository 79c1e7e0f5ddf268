import numpy as np
import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.reference import pcqm
from pitqmm.reference.original import Original


def generate_terrain():
    """Voxels of a textured height field. Its distance from the origin makes PCQM's smaller radius about 4."""
    x, y = np.mgrid[:60, :60].reshape(2, -1)
    xyz = np.column_stack([x, y, np.rint(6 * np.sin(x / 7) * np.cos(y / 9))]) + 480
    rgb = np.column_stack([128 + 100 * np.sin(x / 3), 40 + 170 * ((x // 5 + y // 7) % 2), x * y % 256])
    return Cloud(xyz, rgb.astype(np.uint8))


def generate_sphere():
    """Off the grid, and so sparse that most curvature fits are rank-deficient."""
    directions = np.random.default_rng(0).normal(size=(4000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Cloud((directions + 4).astype(np.float32), (np.sin(5 * directions) + 1) / 2)


def quantise_positions(cloud, step):
    xyz, first = np.unique(np.floor(cloud.xyz / step + 0.5) * step, axis=0, return_index=True)
    return Cloud(xyz, cloud.rgb[first])


def add_position_noise(cloud, sigma):
    return Cloud((cloud.xyz + np.random.default_rng(1).normal(0, sigma, cloud.xyz.shape)).astype(np.float32), cloud.rgb)


TERRAIN, SPHERE = generate_terrain(), generate_sphere()
# The values are the outputs of MEPP-team/PCQM at commit 2a2c410, with its default parameters.
CASES = {
    "grid_2": (TERRAIN, quantise_positions(TERRAIN, 2), 0.0194449),
    "grid_4": (TERRAIN, quantise_positions(TERRAIN, 4), 0.0601115),
    "duplicates": (TERRAIN, Cloud(TERRAIN.xyz // 2 * 2, TERRAIN.rgb), 0.0211671),
    "position_noise": (TERRAIN, add_position_noise(TERRAIN, 1), 0.015829),
    "colour_step": (TERRAIN, Cloud(TERRAIN.xyz, TERRAIN.rgb // 64 * 64), 0.0743789),
    "crop": (TERRAIN, TERRAIN.take(np.arange(2400)), 0.049133),
    "sparse_noise": (SPHERE, add_position_noise(SPHERE, 0.01), 0.00109599),
}


@pytest.mark.parametrize("name", CASES)
def test_pcqm_matches_reference_program(name):
    reference, version, expected = CASES[name]
    assert Original(reference).compute_pcqm(version) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("cloud", [TERRAIN, SPHERE])
def test_pcqm_of_identical_clouds_is_zero(cloud):
    assert Original(cloud).compute_pcqm(cloud) == pytest.approx(0, abs=1e-7)


def test_pcqm_is_finite_for_degenerate_versions():
    original = Original(TERRAIN)
    for indices in ([0], [0] * 5000, [0, 1, 2], np.arange(60)):
        assert 0.01 < original.compute_pcqm(TERRAIN.take(np.array(indices))) < 1


def test_original_reuses_reference_features(monkeypatch):
    original, version = Original(TERRAIN), CASES["grid_2"][1]
    expected = original.compute_pcqm(version)
    monkeypatch.delattr("pitqmm.reference.original.PcqmReference")
    assert original.compute_pcqm(version) == expected


def test_pcqm_refuses_meshes_and_clouds_without_colours():
    with pytest.raises(PitqmmError, match="the version has none"):
        Original(TERRAIN).compute_pcqm(Cloud(TERRAIN.xyz))
    with pytest.raises(PitqmmError, match="the reference has none"):
        Original(Cloud(TERRAIN.xyz)).compute_pcqm(TERRAIN)
    mesh = [Part(np.eye(3), faces=np.array([[0, 1, 2]]))]
    with pytest.raises(PitqmmError, match="is a mesh"):
        Original(mesh).compute_pcqm(mesh)


def test_pcqm_refuses_nonlocal_radius(monkeypatch):
    survey = Cloud(TERRAIN.xyz + 5e6, TERRAIN.rgb)
    with pytest.raises(PitqmmError, match=r"longest side.*translate both clouds"):
        Original(survey).compute_pcqm(survey)
    monkeypatch.setattr(pcqm, "_MAX_NEIGHBOUR_COUNT", 50)
    with pytest.raises(PitqmmError, match="over the limit of 50"):
        Original(TERRAIN).compute_pcqm(TERRAIN)
