import csv
import json
import os
import shutil
import signal
import sys

import pytest

from pitqmm.__main__ import main
from pitqmm.common.errors import PitqmmError
from pitqmm.data.shards.record import Record
from pitqmm.evaluation.design import load_design
from pitqmm.ratings.cells import write_csv
from pitqmm.training import features
from pitqmm.training.config import shipped_configs
from pitqmm.training.stopping import EXIT_STOPPED
from pitqmm.training.trainer import Trainer
from tests import tiny
from tests.training.launching import started, wait_for


def experiment(config, *overrides):
    return main(["experiment", "--config", str(config), "--ranks", "1", "seeds=2", *overrides])


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_all_folds_run_and_an_interrupted_experiment_ends_the_same(config, synthetic, tmp_path, monkeypatch, capsys):
    shared = ("stage1=null", "stage2.epochs=1", f"dataset={synthetic}", f"references={synthetic}/originals")
    assert experiment(config, *shared, f"output={tmp_path}/alone") == 0
    predictions = read_csv(tmp_path / "alone/predictions/synthetic-row1.csv")
    assert len({row["file"] for row in predictions}) == len(predictions) == 35
    assert len({(row["content"], row["fold"]) for row in predictions}) == 3
    srocc = {r["method"]: r["value"] for r in read_csv(tmp_path / "alone/table.csv") if r["metric"] == "srocc"}
    assert len(srocc) == 10
    assert float(srocc["Point-to-point PSNR (full reference)"]) > 0
    assert float(srocc["Negated PCQM (full reference)"]) > 0

    steps, original = [], Trainer.train_step

    def counted(trainer, step, work):
        steps.append(step)
        if len(steps) == 6:
            os.kill(os.getpid(), signal.SIGINT)
        return original(trainer, step, work)

    monkeypatch.setattr(Trainer, "train_step", counted)
    assert [experiment(config, *shared, f"output={tmp_path}/stopped") for _ in range(3)] == [EXIT_STOPPED, 0, 0]
    assert steps == [0, 1, 2, 3] * 3
    for name in ("table.md", "table.tex", "predictions/synthetic-row1.csv"):
        assert (tmp_path / "stopped" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()
    assert experiment(config, *shared, f"output={tmp_path}/stopped", "seed=1") == 1
    assert "seed: 0, not 1" in capsys.readouterr().err


def test_across_datasets_with_published_figures_and_text_that_stays_text(config, other_shards, tmp_path):
    published = {"protocol": "Whole datasets.", "figures": {"other": {"Theirs": {"plcc": 0.671}}}}
    design = {
        "base": str(config),
        "output": str(tmp_path / "x"),
        "test": [str(other_shards)],
        "published": published,
    }
    (tmp_path / "design.json").write_text(json.dumps(design | {"rows": {"=<b>50% | a_b": {"stage1": None}}}))
    assert experiment(tmp_path / "design.json", "stage2.max_steps=1") == 0
    markdown, latex, page = (
        (tmp_path / "x" / name).read_text("utf-8") for name in ("table.md", "table.tex", "report.html")
    )
    assert "Theirs (published) |  |  | 0.671" in markdown and "Whole datasets." in markdown
    assert "3 of the contents, by their names, were in the training set too" in markdown
    assert r"=\<b\>50% \| a\_b" in markdown and r"=\textless{}b\textgreater{}50\% \textbar{} a\_b" in latex
    assert "<b>" not in page and "=thrée &lt;3" in page and page.count("data:image/png") == 2
    assert read_csv(tmp_path / "x/table.csv")[0]["method"] == "'=<b>50% | a_b"


def test_rows_share_the_features_of_their_test_clouds_if_the_disk_has_room(config, tmp_path, monkeypatch):
    decoded, original = [], Record.views
    monkeypatch.setattr(Record, "views", lambda record: decoded.append(record.labels["name"]) or original(record))
    shared = ("stage1=null", "folds=[1]", 'rows={"one": {}, "two": {"seed": 1}}')

    def refuse(*_):
        raise PitqmmError("the disk is full")

    assert experiment(config, *shared, f"output={tmp_path}/kept") == 0
    assert len(decoded) == len(set(decoded)) == 35

    (cache,) = (tmp_path / "cache").glob("features-*")
    for path in sorted(cache.iterdir(), key=lambda path: path.stat().st_mtime_ns)[23:]:
        path.unlink()
    monkeypatch.setattr(features, "check_writable", refuse)
    assert experiment(config, *shared, f"output={tmp_path}/full") == 0
    assert len(decoded) == 35 + 2 * 12 and len(list(cache.iterdir())) == 23
    kept, full = (read_csv(tmp_path / name / "predictions/synthetic-row2.csv") for name in ("kept", "full"))
    assert [float(row["prediction"]) for row in kept] == pytest.approx(
        [float(row["prediction"]) for row in full], abs=1e-3
    )


def test_sigterm_stops_an_experiment_on_two_ranks_with_its_state_saved(config, tmp_path):
    command = [sys.executable, "-m", "pitqmm", "experiment", "--config", config, "--ranks", "2"]
    log, run = tmp_path / "log", tmp_path / "run-experiment/row1/fold1"
    with started([*command, "seeds=2", "stage1=null", "stage2.epochs=100000"], log) as process:
        wait_for(lambda: (run / "metrics.jsonl").exists() and (run / "metrics.jsonl").stat().st_size, log)
        process.terminate()
        assert process.wait(timeout=120) == EXIT_STOPPED, log.read_text()
        assert len(list(run.glob("checkpoints/step-*"))) == 1


@pytest.fixture(scope="module")
def workplace(tmp_path_factory, shards):
    """A folder for all shipped configs, so that they share first stages and shards."""
    folder = tmp_path_factory.mktemp("shipped")
    tiny.write_smolvlm(folder / "smolvlm")
    shutil.copytree(shards, folder / "shards")
    return folder


TESTED_ELSEWHERE = ("starter-locate", "localisation", "finetune")


@pytest.mark.parametrize("name", [name for name in shipped_configs() if name not in TESTED_ELSEWHERE])
def test_every_shipped_config_runs_on_a_tiny_model(name, workplace, weights, synthetic, other_shards):
    """Those for localisation run in `test_localisation.py` and `tests/stored`, and `finetune` in its own file."""
    design, base, rows = load_design(name)
    recipe, smol = base.model.recipe, "SmolVLM" in base.model.backbone
    shards = workplace / ("measured" if recipe.is_measured else "cropped" if recipe.crop else "shards")
    settings = {f"model.recipe.{key}": value for key, value in tiny.RECIPE.items()}
    settings |= {f"model.point_encoder.{key}": value for key, value in tiny.POINT_ENCODER.items()}
    settings |= {"model.point_encoder.group_widths": None} if recipe.is_measured else {}
    settings |= {
        "model.backbone": str(workplace / "smolvlm" if smol else weights / "owl2"),
        "model.point_encoder.weights": None if smol else str(weights / "point_bert.pt"),
        "model.projector_widths": [16, 24],
        "model.vision_layers": base.model.vision_layers and 1,
        "model.decoder_layers": base.model.decoder_layers and 1,
        "model.image_size": None,
        "stage2.repeats": {"level": 2} if base.stage2.repeats else {},
        "model.recipe.crop": recipe.crop and 8,
        "stage1.shards": str(workplace / "shards/captions"),
        "stage2.shards": str(shards),
        "output": str(workplace / name),
        "cache": str(workplace / "cache"),
        "dataset": str(synthetic),
        "folds": [1],
        "test": [str(other_shards)] * bool(design.test),
    }
    settings |= {f"stage{n}.{key}": 2 for n in (1, 2) for key in ("max_steps", "batch_size")}
    settings |= {} if base.stage1 else {"stage1": None}
    assert experiment(name, *(f"{key}={json.dumps(value)}" for key, value in settings.items())) == 0
    methods = [record["method"] for record in json.loads((workplace / name / "metrics.json").read_text())]
    baselines = {
        "Ridge on the ViT's features": any(not row.config.model.recipe.patches for row in rows),
        "Trees on local statistics": bool(recipe.patches),
    }
    assert methods == [*design.rows, *(name for name, is_expected in baselines.items() if is_expected)]


def test_an_override_changes_the_base_and_leaves_the_rows_apart():
    _, _, rows = load_design("table5-wpc", ["model.recipe=fast"])
    assert {row.config.model.recipe.crop for row in rows} == {128}
    assert len({row.config.model for row in rows}) == 7


def test_mistakes_are_named_before_any_shard_is_made_or_step_taken(config, synthetic, tmp_path, capsys):
    unmade = (f"dataset={synthetic}/scores.csv", f"stage2.shards={tmp_path}/new")
    for overrides, cause in [
        (unmade, "as in scale=[1,5]"),
        ((*unmade, "scale=[0,100]", f"stage1.shards={tmp_path}/absent"), "absent: there are no shards here"),
        ((f"dataset={synthetic}/scores.csv", "scale=[100,0]"), "have changed since"),
        (("fold=1",), "folds=[1,2]"),
        (("seeds=9",), "ask for that many"),
    ]:
        assert experiment(config, *overrides) == 1 and cause in capsys.readouterr().err
    assert experiment(config, "--dry-run") == 0 and "the first of its 3 runs" in capsys.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]


def test_shards_made_for_a_quick_experiment_serve_a_full_one(config, synthetic, tmp_path):
    table = (f"dataset={synthetic}/scores.csv", "scale=[0,100]", f"stage2.shards={tmp_path}/new")
    assert experiment(config, *table, "stage1=null", "stage2.max_steps=1", "folds=[2]") == 0
    assert json.loads((tmp_path / "new/manifest.json").read_text())["packing"]["draws"] == 10
    assert experiment(config, *table, "stage1=null", "--dry-run") == 1  # fold 2 was cut short


def test_corrected_labels_never_get_the_old_labels_results(config, synthetic, tmp_path, capsys):
    table = shutil.copy(synthetic / "scores.csv", tmp_path / "study.csv")
    options = [f"dataset={table}", f"root={synthetic}", "scale=[0,100]", f"stage2.shards={tmp_path}/new"]
    options += ["stage1=null", "stage2.max_steps=1", "folds=[1]"]
    assert experiment(config, *options) == 0
    rows = read_csv(table)
    write_csv(table, list(rows[0]), [(row | {"score": 100 - float(row["score"])}).values() for row in rows])
    assert experiment(config, *options) == 1 and "have changed since these shards" in capsys.readouterr().err
    shutil.move(tmp_path / "new", tmp_path / "old")
    assert experiment(config, *options) == 1 and "started on other clouds or labels" in capsys.readouterr().err
    # The old shards have moved, and the run's card points to the new ones.
    assert experiment(config, *options, "dataset=null", f"stage2.shards={tmp_path}/old") == 0
    labels = {row["file"]: row["label"] for row in read_csv(tmp_path / "run-experiment/predictions/study-row1.csv")}
    assert labels.items() <= {row["file"]: row["score"] for row in rows}.items()


def test_a_users_table_in_the_output_is_kept(config, tmp_path, capsys):
    (tmp_path / "table.csv").write_text("mine")
    assert experiment(config, f"output={tmp_path}") == 1
    assert "table.csv: exists, and is not a replaceable output" in capsys.readouterr().err
