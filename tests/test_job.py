"""The end-to-end pipeline, through the commands that the README gives."""

import json
import subprocess
import sys

import pytest

import pitqmm
from pitqmm.__main__ import main
from pitqmm.commands import demo
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.training.config import load_config
from pitqmm.training.run import Job
from tests import tiny
from tests.training.helpers import read_model_tensors
from tests.training.launching import TIMEOUT_SECONDS, started

pytestmark = pytest.mark.slow


@pytest.mark.distributed
def test_synth_shard_train_and_score_on_two_ranks(tmp_path, weights, capsys):
    mesh_directory, dataset_directory, run_directory = tmp_path / "meshes", tmp_path / "dataset", tmp_path / "run"
    mesh_path, _ = write_shapes(mesh_directory, 2)
    config_path = tiny.write_config(tmp_path / "config.json", weights, tmp_path / "shards")
    synth_options = ["--out", str(dataset_directory), "--points", "3000", "--distortions", "wpc", "--workers", "1"]
    assert main(["synth", str(mesh_directory), *synth_options]) == 0
    shard_options = ["--dataset", dataset_directory, "--recipe", config_path, "--out", tmp_path / "shards"]
    subprocess.run([sys.executable, "-m", "pitqmm.shard", *shard_options, "--workers", "1"], check=True)
    command = [sys.executable, "-m", "pitqmm", "train", "--config", config_path, "--ranks", "2"]
    with started(command, tmp_path / "log") as process:
        assert process.wait(timeout=TIMEOUT_SECONDS) == 0, (tmp_path / "log").read_text()
    assert json.loads((run_directory / "run.json").read_text())["ranks"] == 2

    job = Job(load_config(config_path), 2)
    initial_tensors = job.build_stage_model(job.plans[1]).model.get_trainable_parameters(2)
    tensors = read_model_tensors(run_directory)
    assert tensors.keys() == initial_tensors.keys()
    assert not [name for name, tensor in tensors.items() if tensor.equal(initial_tensors[name].float())]

    capsys.readouterr()
    assert main(["score", str(mesh_path), "--model", str(run_directory), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["score"] == pytest.approx(pitqmm.load(run_directory).score(mesh_path).score, abs=1e-3)
    probabilities = [result["probabilities"][level] for level in ("bad", "poor", "fair", "good", "excellent")]
    expected_score = sum(value * probability for value, probability in enumerate(probabilities, 1))
    assert result["score"] == pytest.approx(expected_score, abs=1e-3)


def test_demo_trains_and_evaluates_tiny_backbone(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "_SHAPES", 2)
    monkeypatch.setattr(demo, "_POINTS", 3000)
    tiny.write_smolvlm(tmp_path / "smolvlm")
    overrides = [
        f"model.backbone={tmp_path}/smolvlm",
        "model.vision_layers=1",
        "model.image_size=16",
        "stage2.epochs=2",
        f"model.recipe={json.dumps(tiny.RECIPE)}",
    ]
    assert main(["demo", "--out", str(tmp_path / "demo"), *overrides]) == 0
    assert "not agreement with people" in capsys.readouterr().out
    assert json.loads((tmp_path / "demo/run/evaluation/synthetic/metrics.json").read_text())["clouds"] == 12
