"""What release 0.1 stored still opens, resumes and gives its results. `write.py` says what the archive holds."""

import json
import shutil
import tarfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch

import meshqa
import pitqmm
from pitqmm.__main__ import main
from pitqmm.data.dataset import Dataset
from pitqmm.data.datasets import load_dataset
from pitqmm.data.shards.writer import write_shards
from pitqmm.data.synth.versions import Synthesis
from pitqmm.evaluation.evaluate import evaluate
from pitqmm.model.store import load_model
from tests import tiny

RUNS = ("paper", "both-encoders", "statistics", "localisation", "localisation-point-bert")


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("results.json").read_text())


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and ".locks" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def train(name, *overrides):
    assert main(["train", "--config", f"{name}.json", "--ranks", "1", *overrides]) == 0


def assert_ends_as_the_release_did(folder, name):
    runs = Path(folder), Path("runs", name)
    ours, theirs = ([step["loss"] for step in tiny.metrics(run)] for run in runs)
    assert ours == pytest.approx(theirs, abs=1e-4)
    # Adam turns rounding in a gradient near zero into a step, so weights agree less closely than losses.
    # Softmax cancels a bias of the keys, so its gradient is nothing but rounding, and its value has no effect.
    # So does centring the octants' features cancel the bias of the encoder's last norm.
    idle = (".key.bias", "points.encoder.norm.bias") if name.startswith("localisation") else ".key.bias"
    states = [load_model(run, "cpu")[0].state_dict() for run in runs]
    effective = ({key: value for key, value in state.items() if not key.endswith(idle)} for state in states)
    torch.testing.assert_close(*effective, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", RUNS)
def test_a_model_folder_gives_the_same_result(name, results):
    scorer, expected = pitqmm.load(f"runs/{name}/model", device="cpu"), results["clouds"][name]
    result = asdict((scorer.score if "score" in expected else scorer.locate)("one.ply"))
    for key in expected.keys() - {"model", "bounds", "out_of_range"}:
        assert result[key] == pytest.approx(expected[key], abs=1e-5), key
    assert (result.get("bounds"), list(result["out_of_range"])) == (expected.get("bounds"), expected["out_of_range"])


@pytest.mark.parametrize(
    ("name", "dataset", "shards"),
    [("paper", "rating", "paper"), ("statistics", "rating", "fast"), ("localisation", "localisation", "octants")],
)
def test_shards_are_recognised_as_finished(name, dataset, shards):
    before, options = files("shards"), ["--recipe", f"{name}.json", "--out", f"shards/{shards}", "--draws", "2"]
    assert main(["shard", "--dataset", dataset, *options]) == 0
    after = files("shards")
    assert after.keys() == before.keys()
    assert all(after[path] == before[path] for path in before if path.name != "manifest.json")
    train(name)  # which refuses shards of another identity than its run's


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_recognised_as_finished(name):
    before = files("runs") | files("cache")
    train(name)
    assert files("runs") | files("cache") == before


@pytest.mark.parametrize("name", ["paper", "localisation"])
def test_a_checkpoint_resumes_to_the_same_model(name):
    shutil.rmtree("cache")
    first_steps = tiny.metrics(Path("stopped", name))
    train(name, f"output=stopped/{name}")
    assert tiny.metrics(Path("stopped", name))[:2] == first_steps
    assert_ends_as_the_release_did(f"stopped/{name}", name)


@pytest.mark.parametrize("name", RUNS)
def test_shards_and_a_cached_first_stage_train_the_same_model(name):
    before = files("cache")
    train(name, "output=again")
    assert files("cache") == before
    assert_ends_as_the_release_did("again", name)


def test_the_papers_localisation_trains_and_locates_without_the_octant_gains():
    tiny_model = json.loads(Path("localisation-point-bert.json").read_text())["model"]
    sizes = ("backbone", "precision", "recipe", "point_encoder", "projector_widths", "lora")
    overrides = [f"model.{key}={json.dumps(tiny_model[key])}" for key in sizes]
    overrides += ["output=plain", "stage2.shards=shards/octants", "stage2.fold=null", "stage2.max_steps=2"]
    assert main(["train", "--config", "localisation", "--ranks", "1", *overrides]) == 0
    plain, released = (
        load_model(Path(run), "cpu")[0].state_dict() for run in ("plain", "runs/localisation-point-bert")
    )
    assert plain.keys() ^ released.keys() == {"points.projector.octants.weight"}
    assert 0 < pitqmm.load("plain", device="cpu").locate("one.ply").confidence < 1


@pytest.mark.parametrize("features", ["paper", "default", "all"])
def test_a_mesh_model_gives_the_same_score(features, results):
    assert meshqa.load(f"mesh-{features}.json").score("mesh.ply") == pytest.approx(
        results["meshes"][features], abs=1e-5
    )


def test_a_synthetic_set_keeps_its_settings():
    assert Synthesis.read(Path("localisation/synth.json")).task == "localisation"


def test_a_model_that_turns_clouds_evaluates_on_turned_shards_as_it_scores():
    scorer, dataset = pitqmm.load("runs/statistics", device="cpu"), load_dataset("rating")
    settings, scale = scorer.network("rating")[0].settings, dataset.description.scale
    for name, recipe in (("turned", settings.scoring_recipe), ("unturned", settings.recipe)):
        items = [replace(item, name=f"new-{item.name}") for item in dataset.items]
        write_shards(
            Dataset(dataset.description.model_copy(update={"name": name}), items), Path(name), recipe, 1, workers=1
        )
        evaluated, _ = evaluate(Path("runs/statistics"), Path(name))
        scores = [scorer.score(item.path, draws=1).score for item in items]
        assert (scores == pytest.approx(scale.to_five(evaluated.predicted[0]), abs=1e-6)) == (name == "turned")
        assert any("turn_to_axes" in note for note in evaluated.notes) == (name == "unturned")
