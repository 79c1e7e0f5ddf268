import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.transform import Rotation

import meshqa
from meshqa.feature_sets import FEATURE_SETS
from meshqa.gamma import FLAT_ANGLE, fit_gamma
from meshqa.learned.vertex.roughness import Roughness
from meshqa.surface import build_surface
from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import expand_folders
from pitqmm.io.read import MESH_SUFFIXES, Mesh, read_mesh

seeds = st.integers(0, 2**32 - 1)


def at_edges(mesh):
    return meshqa.features(mesh, "vertex")


def largest_change(one, other):
    return max(abs(other[name] / one[name] - 1) for name in FEATURE_SETS["all"] if name in one)


def masked_by_trimesh(mesh):
    angles = mesh.face_adjacency_angles
    angles = angles[angles >= FLAT_ANGLE]
    return angles * np.exp(-angles / (2 * angles.var()))


@given(seeds, st.floats(0.05, 500), st.floats(-5000, 5))
def test_gamma_fit_is_scipys_at_any_scale(seed, shape, log_factor):
    sample = np.random.default_rng(seed).gamma(shape, size=300)
    expected, _, scale = stats.gamma.fit(sample, floc=0)
    assert fit_gamma(np.log(sample) + log_factor) == pytest.approx((expected, np.log(scale) + log_factor), 1e-8, 1e-8)


def test_gamma_parameters_of_scans_match_trimesh_with_scipy(reference):
    errors = []
    for path in expand_folders([reference / "data/meshes", reference / "data/textured/ycb"], MESH_SUFFIXES):
        mesh = read_mesh(path)
        theirs = trimesh.Trimesh(mesh.vertices, mesh.faces)
        theirs.update_faces(theirs.unique_faces() & theirs.nondegenerate_faces(1e-12))
        if (masked := masked_by_trimesh(theirs)).min() > 1e-300:
            shape, _, scale = stats.gamma.fit(masked, floc=0)
            ours = meshqa.features(mesh, "paper")
            errors.append(
                (max(abs(ours["gamma_shape"] / shape - 1), abs(ours["gamma_log_scale"] - np.log(scale))), path)
            )
    print(f"{len(errors)} scans; largest error {max(errors)}")
    assert len(errors) > 25
    assert max(errors)[0] < 1e-5


def test_a_smooth_mesh_whose_masked_angles_underflow_has_finite_features():
    sphere = trimesh.creation.icosphere(5)
    assert masked_by_trimesh(sphere).min() == 0
    assert np.isfinite(list(meshqa.features(sphere).values())).all()


@given(seeds, st.floats(-6, 6), st.floats(0, 1e4))
def test_angle_and_vertex_features_ignore_position_rotation_size_order_and_winding(stone, seed, log_size, distance):
    rng = np.random.default_rng(seed)
    vertices = (Rotation.random(rng=rng).apply(stone.vertices) + distance) * 10**log_size
    order = rng.permutation(len(vertices))
    faces = rng.permuted(rng.permutation(np.argsort(order)[stone.faces]), axis=1)
    assert largest_change(at_edges(stone), at_edges(Mesh(vertices[order], faces))) < 1e-6


@pytest.mark.parametrize("suffix", [".obj", ".off", ".ply", ".stl", ".glb"])
def test_features_ignore_the_format(stone, save, tmp_path, suffix):
    assert largest_change(meshqa.features(stone), meshqa.features(save(tmp_path / f"stone{suffix}", stone))) < 1e-3


def test_features_of_scans_survive_a_moved_rotated_and_shuffled_stl(reference, save, tmp_path):
    rng, changes = np.random.default_rng(0), []
    for path in expand_folders([reference / "data/meshes"], MESH_SUFFIXES):
        mesh = read_mesh(path)
        vertices = 25.4 * Rotation.random(rng=rng).apply(mesh.vertices + mesh.vertices.std(axis=0))
        copy = save(tmp_path / "copy.stl", Mesh(vertices, rng.permutation(mesh.faces)))
        changes.append((largest_change(at_edges(mesh), at_edges(copy)), path))
    print(f"{len(changes)} scans; largest change {max(changes)}")
    assert max(changes)[0] < 0.01


def test_flat_angles_are_left_out_and_counted(stone):
    finer = Mesh(*trimesh.remesh.subdivide(stone.vertices, stone.faces))
    before, after = meshqa.features(stone, "paper"), meshqa.features(finer, "paper")
    assert after["flat_share"] == pytest.approx(0.5 + before["flat_share"] / 2)
    assert after["gamma_shape"] == pytest.approx(before["gamma_shape"])


@pytest.mark.parametrize(
    ("faces", "cause"), [(slice(None), "all alike \\(90 degrees"), ([0, 2], "flat"), ([0], "no edge lies between")]
)
def test_a_cube_a_plane_and_a_triangle_are_refused(save, tmp_path, faces, cause):
    cube = trimesh.creation.box()
    mesh = Mesh(Rotation.random(rng=0).apply(np.array(cube.vertices)), cube.faces[faces])
    with pytest.raises(PitqmmError, match=f"part.stl: .*{cause}"):
        meshqa.features(save(tmp_path / "part.stl", mesh))


@given(seeds, st.integers(1, 40))
def test_any_triangles_get_finite_features_or_a_refusal(seed, count):
    rng = np.random.default_rng(seed)
    try:
        values = meshqa.features(Mesh(rng.integers(0, 4, (9, 3)).astype(float), rng.integers(0, 9, (count, 3))))
    except PitqmmError:
        return
    assert np.isfinite(list(values.values())).all()
    assert all(values[name] > 0 for name in (*FEATURE_SETS["default"], *FEATURE_SETS["vertex"]))


def test_the_offset_of_a_lone_bump_is_its_height(stone):
    box = trimesh.creation.box().subdivide().subdivide().subdivide()
    vertices = np.array(box.vertices)
    top = np.linalg.norm(vertices - [0, 0, 0.5], axis=1).argmin()
    vertices[top] += [0.02, 0.01, 0.003]
    rough = Roughness(build_surface(vertices, box.faces))
    logs, bumpiness = rough.offsets
    assert np.exp(logs[top]) * rough.edge == pytest.approx(0.003, rel=0.01)
    assert bumpiness[top] > 0.99
