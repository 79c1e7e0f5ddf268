import csv
import json
import shlex
import sys
import time

import numpy as np
import pytest
import scipy.io
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pitqmm import Cloud, PitqmmError, read_cloud
from pitqmm.__main__ import main
from pitqmm.data.datasets import load_dataset
from pitqmm.data.synth.bank import Step, distort
from pitqmm.data.synth.encoders import Encoder, Encoders
from pitqmm.data.synth.make import unmade_dataset
from pitqmm.data.synth.studies import SHIPPED, load_study
from pitqmm.data.synth.versions import Synthesis
from pitqmm.data.synth.voxels import voxelise
from pitqmm.io.part import Part
from pitqmm.io.surface import ColouredSurface
from pitqmm.io.write import write_ply
from pitqmm.ratings.sheet import read_scores
from tests.tiny import blob

FILES = Encoder(about="a stand-in", origin="the tests", arguments=("{input}", "{bitstream}", "{output}", "{options}"))
DRACO = """
import sys, DracoPy, pitqmm
cloud, bits = pitqmm.read_cloud(sys.argv[1]), int(sys.argv[3])
open(sys.argv[2], "wb").write(DracoPy.encode(cloud.xyz, colors=cloud.rgb, quantization_bits=bits))
open(sys.argv[0] + ".calls", "a").write("x")
"""


def program(folder, code):
    (script := folder / "an encoder; $HOME.py").write_text(code)
    return shlex.join([sys.executable, str(script)])


def surface_of(mesh):
    colours = np.uint8(127 + 127 * np.sign(mesh.vertices))
    return ColouredSurface([Part(np.asarray(mesh.vertices), colours, faces=np.asarray(mesh.faces))])


def test_the_studies_hold_every_condition_and_fall_along_their_ladders():
    assert {name: len(load_study(name).conditions) for name in SHIPPED} == {"mpeg": 30, "sjtu": 42, "wpc": 37}
    for study in map(load_study, SHIPPED):
        labels = {each.name: study.label(each) for each in study.conditions}
        assert all(0 <= label <= 90 for label in labels.values())
        assert len(study.ladder_pairs()) > 50 and all(labels[a] > labels[b] for a, b in study.ladder_pairs())


def test_the_scores_are_the_published_means_without_the_test_contents(reference):
    ratings = read_scores(reference / "data/labels/wpc/WPC_MOS.xlsx", sheet="MOS (2)")
    for each in load_study("wpc").conditions:
        scores = [rating.score for rating in ratings if f"_{each.name}.ply" in rating.file]
        assert len(scores) == 20 and each.scores["WPC"] == pytest.approx(np.mean(scores), abs=1e-3)
    matrix = scipy.io.loadmat(reference / "data/labels/sjtu-pcqa/Final_MOS.mat")["Final_MOS"]
    means = np.delete(matrix, [0, 2], axis=1).mean(axis=1)
    assert [each.scores["SJTU-PCQA"] for each in load_study("sjtu").conditions] == pytest.approx(means, abs=1e-3)
    with (reference / "studies/scores/icip2020.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["codec_id"], row["codec_rate"]) == ("VPCC_AI", "r02")]
    scores = [float(row["mos"]) for row in rows if not row["pc_name"].startswith(("loot", "redandblack"))]
    [ours] = [each.scores["ICIP2020"] for each in load_study("mpeg").conditions if each.name == "vpcc_r02"]
    assert ours == pytest.approx(np.mean(scores), abs=1e-3)


def test_one_study_keeps_its_scale_and_several_share_one(tmp_path):
    write_ply(source := tmp_path / "a.ply", blob())

    def label(*studies):
        items = unmade_dataset([source], "set", Synthesis(studies=studies, distortions=("noise",))).items
        return next(item.make(item)[0].mos for item in items if "wpc_gsigma_2_tsigma_8" in item.name)

    assert label("wpc") == 55.029
    assert label("wpc", "sjtu") == pytest.approx(90 * (55.029 / 90) ** load_study("wpc").panels["WPC"].power, abs=0.01)


@given(st.integers(0, 10**6), st.floats(0, 1.2), st.sampled_from(["ball", "box"]))
def test_no_path_leads_through_a_voxelised_surface(seed, thickness, shape):
    mesh = trimesh.creation.icosphere(2) if shape == "ball" else trimesh.creation.box((1, 0.8, 0.6))
    rng = np.random.default_rng(seed)
    cloud = voxelise(surface_of(mesh), Rotation.random(rng=rng).as_matrix(), 40, thickness, None, rng)
    empty = np.ones((43, 43, 43), bool)
    empty[tuple(cloud.xyz.astype(int).T + 1)] = False
    spaces = ndimage.label(empty)[0]
    assert spaces[0, 0, 0] != spaces[tuple(cloud.xyz.mean(axis=0).astype(int) + 1)] != 0
    assert len(np.unique(cloud.xyz, axis=0)) == len(cloud) and np.ptp(cloud.xyz, axis=0).max() >= 38


def test_voxels_have_their_colour_lack_inner_faces_and_can_be_cut_to_pieces():
    ball, rng = trimesh.creation.icosphere(3), np.random.default_rng(0)
    surface = surface_of(ball + ball.copy().apply_scale(0.5))
    cloud = voxelise(surface, np.eye(3), 200, 0.3, None, rng)
    assert np.abs(np.linalg.norm(cloud.xyz - 100, axis=1) - 100).max() < 1.5
    assert (cloud.rgb[cloud.xyz[:, 0] > 130, 0] == 254).all() and (cloud.rgb[cloud.xyz[:, 0] < 70, 0] == 0).all()
    pieces = voxelise(surface, np.eye(3), 200, 0.3, 30_000, rng)
    assert 25_000 < len(pieces) < 50_000 < len(cloud)
    assert np.linalg.eigvalsh(np.cov(pieces.xyz.T))[-1] ** 0.5 == pytest.approx(100 / 3**0.5, rel=0.15)


def test_sjtus_steps_do_what_its_authors_describe():
    rng = np.random.default_rng(0)
    cloud = voxelise(surface_of(trimesh.creation.icosphere(3)), np.diag([1, 0.5, 0.5]), 300, 0.3, None, rng)
    grey = Cloud(cloud.xyz, np.full(cloud.xyz.shape, 101))
    for share in (0.13, 0.85):
        merged = distort(grey, Step("removing_cells", share), True, [0])
        assert 1 - len(merged) / len(cloud) == pytest.approx(share, abs=0.02) and (merged.rgb == 100).all()
    assert len(distort(grey, Step("removal", 0.6), True, [0])) == pytest.approx(0.4 * len(cloud), rel=0.02)
    change = distort(grey, Step("speckle", 30), True, [0]).rgb - 101.0
    assert np.abs(change).max() == 30 and change.any(axis=1).mean() == pytest.approx(0.3, abs=0.01)
    moved = distort(grey, Step("axis_noise", 0.01), True, [0]).xyz - cloud.xyz
    assert moved.std(axis=0) == pytest.approx([3, 1.5, 1.5], rel=0.03) and (moved % 1).any()


def test_a_users_study_runs_draco_once_for_each_cloud_whatever_the_recipe(tmp_path):
    write_ply(source := tmp_path / "a.ply", blob())
    study = {
        "panels": {"ours": {"credit": "a test", "scale": {"low": 1, "high": 5}, "original": 5}},
        "encoders": {
            "draco": {"about": "", "origin": "", "arguments": ["{input}", "{bitstream}", "{options}"], "suffix": ".drc"}
        },
        "conditions": [
            {"name": f"q{bits}", "scores": {"ours": score}, "kind": "draco", "encoder": "draco", "options": str(bits)}
            for bits, score in ((4, 1), (8, 3))
        ],
    }
    (tmp_path / "own.json").write_text(json.dumps(study))
    words = ["synth", str(source), "--study", str(tmp_path / "own.json"), "--workers", "1"]
    words += ["--encoder", f"draco={program(tmp_path, DRACO)}"]
    assert main([*words, "--out", str(tmp_path / "set")]) == 0
    dataset = load_dataset(str(tmp_path / "set"))
    assert {item.distortion: item.mos for item in dataset.items} == {"pristine": 90, "own_q4": 0, "own_q8": 45}
    assert dataset.description.labels == "transferred labels"
    assert len(np.unique(read_cloud(tmp_path / "set/clouds/a_own_q4.ply").xyz)) <= 16
    assert main([*words, "--out", str(tmp_path / "shards"), "--recipe", "measured", "--draws", "1"]) == 0
    assert next(tmp_path.glob("*.calls")).read_text() == "xx"


def test_a_missing_encoder_is_described_before_any_work(tmp_path, capsys):
    write_ply(source := tmp_path / "a.ply", blob())
    words = ["synth", str(source), "--study", "mpeg", "--out", str(tmp_path / "set")]
    assert main(words) == main([*words, "--encoder", "gpcc6=no-such-tmc3"]) == 1
    first, second = capsys.readouterr().err.strip().splitlines()
    assert "G-PCC" in first and "mpeg-pcc-tmc13" in first and "--encoder gpcc6=" in first
    assert "'no-such-tmc3' is no program" in second and not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("", "wrote no bitstream"),
        ("copy(source, output); copy(source, bitstream)", "over half of the input's size"),
        ("copy(source, output); open(bitstream, 'w').write('header')", "gave the input back"),
        ("copy(source, output); open(bitstream, 'w').write(999 * 'x'); print('Error: no video')", "said: Error: no v"),
        ("sys.exit('bad option')", "status 1, and said: bad option"),
    ],
)
def test_an_encoder_that_did_not_compress_is_refused_and_nothing_is_kept(tmp_path, code, cause):
    command = program(
        tmp_path, f"import sys\nfrom shutil import copy\nsource, bitstream, output = sys.argv[1:]\n{code}"
    )
    with pytest.raises(PitqmmError, match=cause):
        Encoders({"x": command}, tmp_path / "kept").encoding("x", FILES, "")(blob())
    assert not (tmp_path / "kept").exists()


def test_the_time_limit_stops_the_encoders_children_too(tmp_path):
    import psutil

    code = f"""import subprocess, sys
child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
open({str(tmp_path / "pid")!r}, "w").write(str(child.pid))
child.wait()"""
    with pytest.raises(PitqmmError, match="took over 2 s"):
        Encoders({"x": program(tmp_path, code)}, tmp_path, time_limit=2).encoding("x", FILES, "")(blob())
    time.sleep(0.3)
    pid = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_a_recoded_cloud_never_has_a_higher_label(tmp_path):
    trimesh.creation.capsule(20, 0.1).export(source := tmp_path / "rod.ply")
    settings = {"studies": ("sjtu",), "distortions": ("pristine", "sparse"), "sample": 4}
    plain, recoded = (
        [item.make(item) for item in unmade_dataset([source], "set", Synthesis(**settings, recoded=flag)).items]
        for flag in (False, True)
    )
    assert len(plain) == 5 and recoded[0][0].mos > 85
    for (before, _), (after, cloud) in zip(plain, recoded, strict=True):
        assert after.mos <= before.mos and (cloud.xyz % 1).any()
