import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh

from pitqmm import Cloud, compute_reference_score, read_cloud
from pitqmm.__main__ import main
from pitqmm.cloud.compare import compare
from pitqmm.commands import sweep as command
from pitqmm.data.synth.encoders import Encoders
from pitqmm.io.write import write_ply
from pitqmm.reference.sweep.ladder_search import NO_REFERENCE_MARGIN, search_ladders
from pitqmm.reference.sweep.ladders import list_draco_settings, list_encoder_settings
from pitqmm.reference.sweep.trials import TrialRunner
from pitqmm.scoring.results import Score
from tests.tiny import blob

CODER = """
import sys, zlib, numpy as np
source, bitstream, output, step = sys.argv[1:]
head, mark, body = open(source, "rb").read().partition(b"end_header\\n")
points = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)]).copy()
points["xyz"] = np.round(points["xyz"] / int(step)) * int(step)
open(bitstream, "wb").write(zlib.compress(points["xyz"].astype("i2").tobytes())[: 4000 // int(step)])
open(output, "wb").write(head + mark + points.tobytes())
"""


def rated(score, marks=()):
    return Score(score, "fair", 0, {}, marks, "stand-in", 0)


def search(settings, sizes, scores, exhaustive=False):
    """The bytes of the pick and the number of encodes, where each setting has the given size and score."""
    pairs = zip(settings, sizes, scores, strict=True)
    fakes = [replace(setting, encode=lambda n=int(n), score=score: (bytes(n), score)) for setting, n, score in pairs]
    runner = TrialRunner(lambda score: (score, ()), 4)
    if exhaustive:
        for setting in fakes:
            runner.run_trial(setting)
    else:
        search_ladders(fakes, runner, NO_REFERENCE_MARGIN)
    return runner.best and runner.best.byte_count, len(runner.trials)


def test_dracos_ladder_is_searched_exactly_whatever_the_scores():
    rng, settings, sizes = np.random.default_rng(0), list_draco_settings(None), range(100, 116)
    for scores in rng.uniform(1, 4.5, (50, 16)):
        assert search(settings, sizes, scores)[0] == search(settings, sizes, scores, exhaustive=True)[0]
    assert search(settings, sizes, [1] * 7 + [5] * 9) == (107, 8)


@pytest.mark.parametrize("encoder", ["gpcc6", "gpcc4", "vpcc"])
def test_the_studies_ladders_give_the_exhaustive_pick_in_half_the_encodes(encoder):
    """The scores wander by up to the margin. Draco competes, as in the command, with larger files."""
    rng = np.random.default_rng(0)
    settings = list_encoder_settings(None, Encoders({encoder: shlex.quote(sys.executable)}, Path()), ())
    ladders = {each.ladder: [other for other in settings if other.ladder == each.ladder] for each in settings}
    rungs = np.array([np.mean([other.is_coarser(each) for other in ladders[each.ladder]]) for each in settings])
    counts = []
    for _ in range(20):
        cost = {ladder: rng.uniform(1, 2) for ladder in ladders}
        sizes = [1000 * cost[each.ladder] * 30**rung for each, rung in zip(settings, rungs, strict=True)]
        scores = np.minimum(rng.uniform(1, 3) + 4 * rungs, 4.6) + rng.uniform(-0.25, 0.25, len(rungs))
        race = (
            settings + list_draco_settings(None),
            [*sizes, *range(50_000, 66_000, 1000)],
            [*scores, *[2] * 5, *[4.6] * 11],
        )
        pick, count = search(*race)
        assert pick == search(*race, exhaustive=True)[0]
        assert count <= len(race[0]) / 2
        counts.append(search(settings, sizes, scores)[1])
    assert np.mean(counts) <= 0.6 * len(settings)


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """In `cloud.ply`. The stand-in for a model scores by D1: 4 at 60 dB."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    cloud = Cloud(rng.integers(0, 1024, (1000, 3)).astype("f4"), rng.integers(0, 256, (1000, 3)))
    write_ply("cloud.ply", cloud)
    monkeypatch.setattr(
        command, "rating_function", lambda _: lambda each: rated(min(compare(cloud, each).d1_psnr / 15, 4.8))
    )
    return cloud


def run(capsys, *options, score=4):
    status = main(["sweep", "cloud.ply", "--min-score", str(score), "--json", "--no-reference", *options])
    out, error = capsys.readouterr()
    return status, json.loads(out or "{}"), error


def test_the_smallest_draco_file_is_written_and_nothing_is_replaced(cloud, capsys):
    status, found, _ = run(capsys)
    written = Path(found["output"])
    assert (status, written.name, written.stat().st_size) == (0, "cloud.draco_9.drc", found["bytes"])
    assert compare(cloud, written).d1_psnr / 15 == pytest.approx(found["score"])
    assert sorted(read_cloud(written).rgb.tolist()) == sorted(cloud.rgb.tolist())
    every = run(capsys, "--exhaustive")[1]
    assert every["output"] == found["output"] and len(every["trials"]) >= 2 * len(found["trials"])
    sizes = [trial["bytes"] for trial in every["trials"]]
    assert sizes == sorted(sizes)
    written.write_text("mine")
    assert main(["sweep", "cloud.ply", "--min-score", "4", "--no-reference"]) == 0
    assert "wrote cloud.draco_9-2.drc" in capsys.readouterr().out
    assert "choose another --out" in run(capsys, "--out", written.name)[2]
    assert "ends in .drc" in run(capsys, "--out", "other.ply")[1]["error"]
    assert written.read_text() == "mine"


def test_nothing_is_written_without_a_score_to_trust(cloud, capsys, monkeypatch):
    status, _, error = run(capsys, score=5)
    assert status == 3 and "no setting reaches 5" in error and "the best was" in error
    monkeypatch.setattr(command, "rating_function", lambda _: lambda _: rated(5, ("sparser",)))
    status, found, error = run(capsys)
    assert (status, found["trials"]) == (3, []) and "out of range: sparser" in error
    assert not TrialRunner(lambda _: (5, ("sparser",)), 4).run_trial(list_draco_settings(cloud)[0]).passed
    assert [path.name for path in Path().iterdir()] == ["cloud.ply"]


def test_what_an_encoder_would_ruin_is_refused(cloud, capsys):
    write_ply("cloud.ply", Cloud(cloud.xyz.astype(float) / 100 + 5e6))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "rating_function", lambda _: lambda _: rated(5))
        assert "centre the cloud" in run(capsys)[1]["error"]
        assert "voxelise" in run(capsys, "--encoder", f"gpcc6={shlex.quote(sys.executable)}")[1]["error"]
    assert "no study has settings" in run(capsys, "--encoder", "other=tmc3")[1]["error"]
    trimesh.creation.box().export("cloud.ply")
    assert "it is a mesh" in run(capsys)[1]["error"]


def test_an_external_encoder_competes_with_draco(cloud, capsys):
    Path("coder.py").write_text(CODER)
    encoder = {"about": "", "origin": "", "arguments": ["{input}", "{bitstream}", "{output}", "{options}"]}
    panel = {"credit": "", "scale": {"low": 1, "high": 5}, "original": 5}
    common = {"scores": {"p": 3}, "kind": "octree", "encoder": "toy"}
    conditions = [common | {"name": f"step_{n}", "strengths": [n], "options": str(n)} for n in (1, 2, 16, 32, 64)]
    study = {"panels": {"p": panel}, "encoders": {"toy": encoder}, "conditions": conditions}
    Path("study.json").write_text(json.dumps(study))
    options = ("--study", str(Path("study.json").resolve()), "--encoder", f"toy={shlex.quote(sys.executable)} coder.py")
    status, found, _ = run(capsys, *options)
    assert (status, found["output"], len(found["trials"])) == (0, "cloud.toy_step_2.bin", 3)
    assert Path(found["output"]).stat().st_size == 2000
    Path("coder.py").unlink()
    assert run(capsys, *options)[1] == found


def test_sweep_picks_by_the_reference_score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "rating_function", pytest.fail)
    write_ply("cloud.ply", blob())
    assert main(["sweep", "cloud.ply", "--min-score", "4.3", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["criterion"] == "reference_score"
    assert record["score"] == pytest.approx(compute_reference_score("cloud.ply", record["output"]))
    assert [trial["score"] >= 4.3 for trial in record["trials"]][-2:] == [False, True]
    assert main(["sweep", "cloud.ply", "--min-score", "4.3", "--model", "mine"]) == 1
    assert "add --no-reference" in capsys.readouterr().err
