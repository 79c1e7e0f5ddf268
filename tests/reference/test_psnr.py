import json
import math
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from pitqmm.cloud.compare import Original, compare
from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.part import Part
from pitqmm.io.read import read_cloud
from pitqmm.reference import assets
from pitqmm.reference.psnr import default_peak

PLANE = np.mgrid[:20, :20, :1].reshape(3, -1).T.astype(float)
GRID_POINTS = st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=30)
PC_ERROR_NAMES = {
    **{f"d{i}_mse": f"mseF(p2{name})" for i, name in ((1, "point"), (2, "plane"))},
    **{f"d{i}_psnr": f"mseF,PSNR(p2{name})" for i, name in ((1, "point"), (2, "plane"))},
    **{f"d{i}_hausdorff": f"h.(p2{name})" for i, name in ((1, "point"), (2, "plane"))},
    **{f"d{i}_hausdorff_psnr": f"h.,PSNR(p2{name})" for i, name in ((1, "point"), (2, "plane"))},
    **{f"{channel}_mse": f"c[{i}],F" for i, channel in enumerate("yuv")},
    **{f"{channel}_psnr": f"c[{i}],PSNRF" for i, channel in enumerate("yuv")},
}


@pytest.mark.parametrize("name", ["noise", "grid"])
def test_matches_pc_error(reference, name):
    original, directory = reference / "data/rated-clouds/wpc/bag_level_7.ply", reference / "golden/full-reference"
    expected = json.loads((directory / "expected.json").read_text())[name]
    result = asdict(compare(original, directory / f"{name}.ply"))
    assert result["peak"] == 1023 and not result["normals_estimated"]
    for key, pc_error_name in PC_ERROR_NAMES.items():
        assert result[key] == pytest.approx(expected[pc_error_name], rel=1e-6), key
    estimated = compare(read_cloud(original), directory / f"{name}.ply")
    assert estimated.normals_estimated and estimated.d2_psnr == pytest.approx(result["d2_psnr"], abs=0.5)


@given(GRID_POINTS, GRID_POINTS)
def test_d1_is_the_brute_force_value_and_bounds_d2(a, b):
    squared = cdist(np.unique(a, axis=0), np.unique(b, axis=0), "sqeuclidean")
    nearest = squared.min(axis=0), squared.min(axis=1)
    result = compare(Cloud(a), Cloud(b), peak=7)
    assert result.d1_mse == pytest.approx(max(map(np.mean, nearest)))
    assert result.d1_hausdorff == max(map(np.max, nearest))
    assert result.d2_mse <= result.d1_mse + 1e-9 and result.y_psnr is None


@pytest.mark.parametrize("normals", [None, np.zeros_like(PLANE), np.tile([0, 0, 5], (len(PLANE), 1))])
def test_d2_counts_only_the_offset_from_the_plane(normals):
    survey = PLANE + 5e6
    result = compare(Cloud(survey, None, normals), Cloud(survey + np.array([0.25, 0, 0.125])), peak=10)
    assert (result.d1_mse, result.d2_mse) == pytest.approx((0.25**2 + 0.125**2, 0.125**2))
    assert result.d2_psnr == pytest.approx(10 * math.log10(300 / 0.125**2))


def test_estimated_normals_do_not_cancel(monkeypatch):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(PLANE), 1))
    monkeypatch.setattr("pitqmm.reference.assets.estimate_normals", lambda tree: signs * [0, 0, 1])
    tilted = PLANE + PLANE[:, :1] * [0, 0, 0.1]
    assert compare(Cloud(tilted), Cloud(PLANE[:1])).d2_mse == pytest.approx(np.mean(tilted[:, 2] ** 2))


def test_duplicates_and_ties_are_averaged():
    grey = Cloud([[1, 0, 0]], [[100] * 3])
    assert compare(grey, Cloud([[1, 0, 0]] * 2, [[90] * 3, [110] * 3]), 1).y_psnr == math.inf
    tied = Cloud([[0, 0, 0], [2, 0, 0]], [[90] * 3, [110] * 3])
    assert compare(grey, tied, 1).y_mse == pytest.approx((10 / 255) ** 2)


def test_compare_infers_and_validates_peak():
    assert default_peak(Cloud(PLANE)) == 31 and default_peak(Cloud(PLANE / 2)) == 9.5
    for peak in (0, -1, math.nan, math.inf):
        with pytest.raises(PitqmmError, match="peak must be"):
            compare(Cloud(PLANE), Cloud(PLANE), peak)
    with pytest.raises(PitqmmError, match="single point"):
        default_peak(Cloud(PLANE[:1]))


def test_original_builds_its_tree_once(monkeypatch):
    original, version = Original(Cloud(PLANE)), Cloud(PLANE[::2] + 0.1)
    expected, sizes, build_tree = original.compare(version), [], assets.build_tree
    monkeypatch.setattr(assets, "build_tree", lambda xyz: sizes.append(len(xyz)) or build_tree(xyz))
    assert original.compare(version) == expected
    assert sizes == [len(version)]


SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
SQUARE_FACES = np.array([[0, 1, 2], [0, 2, 3]])
TEXTURE = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)


def make_textured_mesh(xyz, faces, texture=TEXTURE):
    return [Part(xyz, faces=faces, uv=np.abs(xyz[faces, :2]) % 1.001, texture=texture)]


@pytest.fixture
def few_samples(monkeypatch):
    monkeypatch.setattr(assets, "MESH_SAMPLE_COUNT", 20_000)


@pytest.mark.usefixtures("few_samples")
class TestMeshes:
    @pytest.mark.parametrize("origin", [0, 1000])
    def test_triangle_and_corner_order_do_not_matter(self, origin):
        rng = np.random.default_rng(0)
        xyz, faces = rng.random((300, 3)) + origin, np.arange(300).reshape(-1, 3)
        shuffled = rng.permuted(rng.permutation(faces), axis=1)
        result = compare(make_textured_mesh(xyz, faces), make_textured_mesh(xyz, shuffled))
        assert (result.d1_hausdorff, result.d2_hausdorff, result.y_mse) == (0, 0, 0)

    def test_triangulation_does_not_matter(self):
        other_diagonal = np.array([[0, 1, 3], [1, 2, 3]])
        result = compare(make_textured_mesh(SQUARE, SQUARE_FACES), make_textured_mesh(SQUARE, other_diagonal))
        assert result.d1_hausdorff == 0
        assert result.y_psnr > 75

    def test_coincident_faces_of_different_colours_equal_themselves(self):
        front, back = make_textured_mesh(SQUARE, SQUARE_FACES), make_textured_mesh(SQUARE, SQUARE_FACES, 255 - TEXTURE)
        assert compare(front + back, back + front).y_mse == 0
        assert compare(front + back, front).y_psnr < 20

    def test_texture_error_is_measured_at_the_same_surface_point(self):
        darker = make_textured_mesh(SQUARE, SQUARE_FACES, TEXTURE // 2)
        result = compare(darker, make_textured_mesh(SQUARE, SQUARE_FACES, TEXTURE // 2 + 10))
        assert result.y_mse == pytest.approx((10 / 255) ** 2, rel=1e-3)
        assert result.u_mse == pytest.approx(0, abs=1e-8)

    def test_d1_is_distance_to_surface_and_d2_to_its_plane(self):
        lifted_half = SQUARE * [0.5, 1, 1] + [0, 0, 0.003]
        result = compare([Part(SQUARE, faces=SQUARE_FACES)], [Part(lifted_half, faces=SQUARE_FACES)])
        assert (result.peak, result.normals_estimated, result.y_psnr) == (1, False, None)
        assert result.d1_mse == pytest.approx(0.5**3 / 3 + 0.003**2, rel=0.03)
        assert result.d2_mse == pytest.approx(0.003**2)

    def test_cloud_on_a_mesh_has_no_error_along_the_normal(self):
        mesh, cloud = [Part(SQUARE, faces=SQUARE_FACES)], Cloud(PLANE / 19)
        for result in (compare(mesh, cloud), compare(cloud, mesh)):
            assert result.d1_mse == pytest.approx(1 / 19**2 / 6, rel=0.03)
            assert result.d2_mse == pytest.approx(0, abs=1e-20)

    def test_real_meshes(self, reference):
        directory = reference / "faults/compare"
        reordered = compare(directory / "../appearance/clean.glb", directory / "reordered.glb")
        assert (reordered.d1_psnr, reordered.y_psnr) == (math.inf, math.inf)
        chair = Original(directory / "chair_webp1024.glb")
        psnrs = [chair.compare(directory / f"chair_{name}.glb").y_psnr for name in ("webp1024", "webp64", "notextures")]
        assert math.inf == psnrs[0] > 30 > psnrs[1] > psnrs[2]
