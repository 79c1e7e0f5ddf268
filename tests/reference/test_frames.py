import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.reference.frames import check_frames
from pitqmm.reference.original import Original, compare


def sample_sphere(count, seed=0):
    xyz = np.random.default_rng(seed).normal(size=(count, 3))
    return xyz / np.linalg.norm(xyz, axis=1, keepdims=True)


def sample_blob(count, seed=0):
    """A closed surface without symmetries, about 1000 across, in the positive octant."""
    directions = sample_sphere(count, seed)
    x, y, z = directions.T[:, :, None]
    radii = 1 + 0.3 * np.sin(3 * x + 2 * y + 1) + 0.25 * np.sin(4 * z - 2 * x + 2) + 0.2 * np.sin(5 * y + z)
    return 512 + directions * radii * [200, 330, 260]


BLOB, RESAMPLED_BLOB = sample_blob(20_000), sample_blob(15_000, seed=1)


@pytest.mark.parametrize(
    ("version", "cause"),
    [
        (np.rint(BLOB / 2), r"scales differ \(the version is about 0\.(5|49)"),
        (RESAMPLED_BLOB * 2, r"scales differ \(the version is about (2|1\.99)"),
        (np.rint(BLOB / 32), r"scales differ \(the version is about 0\.03"),
        (RESAMPLED_BLOB * 0.9, "scales differ"),
        (RESAMPLED_BLOB + np.array([0, 40, 0]), r"differ: the version is offset by about \(-?\d, (39|40|41), -?\d\)"),
        (RESAMPLED_BLOB * [1, -1, -1], r"differ: the axes are flipped or swapped \(.* x, -y, -z\);"),
        (RESAMPLED_BLOB[:, [0, 2, 1]], r"differ: the axes are flipped or swapped \(.* x, z, y\);"),
        (BLOB[BLOB[:, 0] > 512] * [-1, 1, 1], "-x, y, z"),
        (np.concatenate([BLOB / 2, sample_sphere(500) * 3000]), "scales differ"),
        (sample_sphere(1000) + 1e5, "frames differ"),
    ],
)
def test_check_frames_names_the_cause(version, cause):
    with pytest.raises(PitqmmError, match=cause):
        check_frames(Cloud(BLOB), Cloud(version))


@settings(max_examples=12)
@given(st.permutations(range(3)), st.tuples(*[st.sampled_from((1, -1))] * 3), st.sampled_from((0.001, 0.5, 1.25, 4)))
def test_check_frames_recovers_any_axes_and_scale(order, signs, scale):
    names = ", ".join("-" * (sign < 0) + "xyz"[axis] for axis, sign in zip(order, signs, strict=True))
    with pytest.raises(PitqmmError) as error:
        check_frames(Cloud(BLOB), Cloud((RESAMPLED_BLOB[:, order] * signs + 77) * scale))
    assert float(re.findall(r"about (\S+) times", str(error.value))[0]) == pytest.approx(scale, rel=0.02)
    assert re.findall(r"the reference's ([-xyz, ]+)\)", str(error.value)) == ([] if names == "x, y, z" else [names])


@pytest.mark.parametrize(("scale", "shift"), [(1000, 0), (0.001, 0), (0.001, [1, 0, 0]), (2.54, 0), (1, 5e6), (1, 2)])
def test_compare_refuses_symmetric_cloud_in_another_frame(scale, shift):
    with pytest.raises(PitqmmError, match="frames differ") as error:
        compare(Cloud(sample_sphere(2000)), Cloud(sample_sphere(2000) * scale + shift))
    assert "axes" not in str(error.value)


def test_check_frames_refuses_meshes():
    xyz, faces = BLOB[:60], np.arange(60).reshape(-1, 3)
    for version, cause in ((xyz * 0.01, "scales differ"), (xyz[:, [0, 2, 1]] * [1, 1, -1], "x, z, -y")):
        with pytest.raises(PitqmmError, match=cause):
            check_frames([Part(xyz, faces=faces)], [Part(version, faces=faces)])


@pytest.mark.parametrize("xyz", [sample_sphere(4000), (BLOB[:4000] - 512) / 400], ids=["sphere", "blob"])
def test_compare_measures_severe_distortions(xyz):
    rng, original = np.random.default_rng(1), Original(Cloud(xyz))
    versions = [
        *(np.floor(xyz * cell_count) / cell_count for cell_count in (4, 8, 16)),
        xyz + rng.normal(0, 0.3, xyz.shape),
        xyz[(xyz > 0).all(axis=1)],
        xyz[np.argsort(xyz[:, 0])[:120]],
        xyz[:150],
        np.concatenate([xyz, xyz[:40] * 1e4]),
        np.concatenate([xyz, rng.uniform(-3, 3, (2000, 3))]),
        np.concatenate([xyz, np.zeros((50_000, 3))]),
    ]
    for version in versions:
        assert original.compare(Cloud(version)).d1_mse > 0


def test_compare_measures_symmetric_shapes_and_changed_densities():
    plane = np.random.default_rng(0).random((4000, 3)) * [1, 1, 0]
    dense_at_centre = np.concatenate([np.random.default_rng(2).normal(0, 0.01, (4000, 3)), sample_sphere(200)])
    for reference, version in (
        (sample_sphere(4000), sample_sphere(4000, seed=1) * [1, -1, -1]),
        (plane, plane[(plane < 0.5).all(axis=1)]),
        (dense_at_centre, dense_at_centre[3990:]),
    ):
        assert compare(Cloud(reference), Cloud(version)).d1_mse > 0


def test_check_frames_accepts_truncated_vertices_of_a_thin_mesh():
    x, y = np.mgrid[:30, :30].reshape(2, -1)
    xyz = np.column_stack([x * 30, 40 * np.cos(y / 4.6) + x * 9, 40 * np.sin(y / 4.6) + x * 5])
    corners = np.flatnonzero((x < 29) & (y < 29))[:, None]
    faces = np.concatenate([corners + np.array([0, 1, 31]), corners + np.array([0, 31, 30])])
    for step in (32, 64, 128):
        check_frames([Part(xyz, faces=faces)], [Part(xyz // step * step, faces=faces)])
    with pytest.raises(PitqmmError, match="offset"):
        check_frames([Part(xyz, faces=faces)], [Part(xyz - 32, faces=faces)])


def test_original_can_skip_the_check():
    assert Original(Cloud(BLOB[:500]), check_frames=False).compare(Cloud(BLOB[:500] / 2)).d1_psnr < 30


@pytest.mark.parametrize("names", [("a.ply", "b.spz"), ("a.SPZ", "b.ply")])
def test_compare_converts_axes_only_for_spz(monkeypatch, names):
    clouds = {"a": Cloud(BLOB[:2000]), "b": Cloud(BLOB[:2000] * [1, -1, -1]), "c": Cloud(BLOB[:2000] * [-1, 1, 1])}
    monkeypatch.setattr("pitqmm.reference.original.read_source", lambda path, **_: clouds[path.stem])
    assert compare(*names).d1_psnr == math.inf
    assert compare(names[0], "a.spz").d1_psnr == math.inf
    for version in ("b.ply", "c.spz"):
        with pytest.raises(PitqmmError, match=f"{version}: .*axes are flipped"):
            compare("a.ply", version)


def test_real_files_in_other_frames(reference):
    directory = reference / "faults/compare"
    assert compare(directory / "splats_rdf.ply", directory / "splats_rub.spz").d1_psnr == pytest.approx(88.7, abs=0.05)
    with pytest.raises(PitqmmError, match="scales differ"):
        compare(directory / "half_size_reference.ply", directory / "half_size.ply")
