"""The shipped weights, on their real backbone."""

import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pitqmm
from pitqmm.__main__ import main
from pitqmm.cloud.normalise import frame_of
from pitqmm.data.synth.bank import Step, distort, to_grid
from pitqmm.data.synth.distortions import add_noise, noisy, recoloured, through_draco
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.io.write import write_ply
from pitqmm.scoring.choice import STARTER


@pytest.fixture(scope="module")
def starter():
    try:
        return pitqmm.load(device="cpu")
    except pitqmm.PitqmmError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return to_grid(pitqmm.read_cloud(write_shapes(tmp_path_factory.mktemp("shape"), 1)[0]), rounded=False)


def test_the_weights_are_small_and_pin_their_backbone():
    assert sum(file.stat().st_size for file in STARTER.rglob("*.safetensors")) < 25e6
    cards = [json.loads(file.read_text()) for file in STARTER.glob("*/model.json")]
    assert [(card["model"]["backbone"], card["data"]["shards"]) for card in cards] == [
        ("HuggingFaceTB/SmolVLM-256M-Instruct@d039ab0d4b9311b617e8ffec1d06c8464364aeb3", "")
    ] * 2


@pytest.mark.parametrize("coloured", [True, False])
def test_more_noise_scores_lower(starter, clean, coloured):
    cloud = clean if coloured else pitqmm.Cloud(clean.xyz)
    noisy = (distort(cloud, Step("geometry_noise", sigma), False, [0]) for sigma in (0.0015, 0.02))
    scores = [result.score for result in starter.score_many([cloud, *noisy], draws=4)]
    assert scores[0] > 4 > scores[1] > 2.2 > scores[2]


def test_pose_and_order_hardly_move_a_score(starter, clean):
    cloud = distort(clean, Step("colour_noise", 24), False, [0])
    moved = pitqmm.Cloud(0.01 * cloud.xyz.astype(float) + 5e6, cloud.rgb).take(np.arange(len(cloud))[::-1])
    turned = pitqmm.Cloud(Rotation.from_rotvec([1, 2, 0.5]).apply(cloud.xyz), cloud.rgb)
    scores = [result.score for result in starter.score_many([cloud, moved, turned])]
    assert scores[1:] == [pytest.approx(scores[0], abs=0.05), pytest.approx(scores[0], abs=0.05)]


def test_the_real_cloud_that_people_rated_bad_scores_under_2(starter, reference):
    result = starter.score(reference / "data/rated-clouds/wpc/bag_level_7.ply")
    assert result.score < 2 and result.causes[0].name == "too sparse"


@pytest.mark.parametrize("name", ["autzen_trim.laz", "milk_cartoon_all_small_clorox.pcd"])
def test_a_scene_is_marked_and_never_passes(starter, reference, name, capsys):
    assert main(["score", str(reference / "data/clouds" / name), "--draws", "1", "--fail-below", "1", "--json"]) == 3
    result = json.loads(capsys.readouterr().out)
    assert "much flatter" in result["out_of_range"] and not result["passed"]


def test_strays_zeros_and_a_lossy_copy_raise_no_score(starter, clean):
    sparse = clean.take(np.arange(0, len(clean), 16))
    far, zeros = np.full((1, 3), 1e5), np.zeros((len(sparse) // 3, 3))
    added = [
        pitqmm.Cloud(np.vstack([sparse.xyz, xyz]), np.vstack([sparse.rgb, np.zeros(xyz.shape, np.uint8)]))
        for xyz in (far, zeros)
    ]
    first, *others, copy = starter.score_many([sparse, *added, through_draco(sparse, 10)])
    assert [each.score for each in others] == pytest.approx([first.score] * 2, abs=0.1) and first.score < 3.5
    assert [each.dropped - first.dropped for each in others] == [1, len(zeros) - 1]
    assert copy.score < first.score + 0.15


@pytest.mark.parametrize("name", ["queen.laz", "phil.laz"])
def test_noise_lowers_a_real_capture(starter, reference, name):
    cloud = pitqmm.read_cloud(reference / "studies/originals" / name)
    rng, radius = np.random.default_rng(0), frame_of(cloud.xyz)[1]
    versions = [cloud, add_noise(cloud, 0.01 * radius, rng), recoloured(cloud, lambda rgb: noisy(rgb, 32, rng))]
    first, *others = (result.score for result in starter.score_many(versions))
    assert first > 2.5 and first - max(others) > 0.3


def test_locate_and_the_report_name_the_octant_and_keep_a_name_as_text(starter, clean, tmp_path, capsys):
    noisy = distort(clean, Step("geometry_noise", 0.01, 7), False, [0])
    write_ply(path := tmp_path / "=é <b>.ply", noisy)
    (tmp_path / "bad.ply").write_text("not a cloud")
    assert main(["locate", str(path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["distortion"], found["octant"], found["model"]) == ("geometry_noise", 7, "starter")
    np.testing.assert_allclose(found["bounds"][1], noisy.xyz.mean(axis=0, dtype=float), atol=2)
    assert (starter.locate(clean).octant, starter.locate(clean).bounds) == (None, None)
    assert main(["score", str(tmp_path), "--draws", "2", "--report", str(tmp_path / "page.html")]) == 1
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<b>" not in page and "=é &lt;b&gt;.ply" in page and "bad.ply" in page
    assert "Geometry noise in octant 7" in page and page.count("data:image/webp") == 6 and "transferred labels" in page


@pytest.mark.parametrize("name", ["queen.laz", "redandblack_vox10_1550.laz"])
def test_a_clean_capture_has_no_cause_and_no_local_distortion(starter, reference, name):
    cloud = pitqmm.read_cloud(reference / "studies/originals" / name)
    assert (starter.score(cloud, draws=4).causes, starter.locate(cloud).octant) == ((), None)


def test_neither_task_takes_one_point_many_times(starter):
    for task in (starter.score, starter.locate):
        with pytest.raises(pitqmm.PitqmmError, match="no surface: it has 1 distinct point"):
            task(np.ones((200_000, 3)))


def test_it_scores_offline_without_the_slow_imports(starter, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = """
import sys, numpy, pitqmm
assert pitqmm.load().score(numpy.random.default_rng(0).random((200, 3))).out_of_range
assert not {"deepspeed", "faiss", "fpsample", "peft", "transformers", "torch._dynamo"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
