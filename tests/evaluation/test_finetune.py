"""`pitqmm finetune`, and `pitqmm evaluate` on a table of ratings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pitqmm
from pitqmm.__main__ import main
from pitqmm.data.datasets import load_dataset
from pitqmm.evaluation.finetune import Tuning, best_on_other_folds
from pitqmm.evaluation.results import Results
from pitqmm.evaluation.results import Tested as Cloud
from pitqmm.io.write import write_ply
from pitqmm.model.card import STARTER, Card, find_model
from pitqmm.ratings.scale import Scale
from pitqmm.scoring.choice import choose
from pitqmm.training.config import load_config
from pitqmm.training.trainer import Trainer
from tests import tiny

QUICK = ("stage2.epochs=12", "stage2.learning_rate=0.01")


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Two objects, whose panel likes bright clouds. On its scale of 10 to 0, lower is better."""
    folder, rows = tmp_path_factory.mktemp("rated"), ["File;Content;Rating"]
    for seed, content in enumerate(("cup", "shoe")):
        for level in range(4):
            cloud = tiny.blob(500, 10 + seed)
            write_ply(
                folder / f"{content}{level}.ply", pitqmm.Cloud(cloud.xyz, np.full((500, 3), 80 * level, np.uint8))
            )
            rows.append(f"{content}{level}.ply;{content};{9 - 2 * level},5")
    (folder / "panel.csv").write_text("\n".join(rows))
    return folder / "panel.csv"


def tune(table, model, out, *arguments):
    return main(["finetune", str(table), "--scale", "10", "0", "--model", str(model), "--out", str(out), *arguments])


def test_a_table_becomes_a_better_model_measured_on_unseen_contents(rated, trained, tmp_path, monkeypatch, capsys):
    seen, original = [], Trainer.train

    def noted(trainer, *arguments):
        seen.append({trainer.plan.shards.entries[number].content for number in trainer.plan.distinct})
        original(trainer, *arguments)

    monkeypatch.setattr(Trainer, "train", noted)
    table = shutil.copytree(rated.parent, tmp_path / "data") / rated.name
    out = tmp_path / "out"
    assert tune(table, trained, out, "--json", *QUICK) == 0
    figures = json.loads(capsys.readouterr().out)
    assert sorted(map(sorted, seen)) == [["cup"], ["cup"], ["cup", "shoe"], ["shoe"], ["shoe"]]
    assert figures["helps"] and figures["after"]["mean"]["srocc"] > 0.8
    assert figures["after"]["mean"]["rmse"] < figures["before"]["mean"]["rmse"]

    scale, items = Scale.from_ends(10, 0), load_dataset(str(table), scale=Scale.from_ends(10, 0)).items
    start, tuned = (pitqmm.load(folder, device="cpu") for folder in (trained, figures["model"]))
    errors = [scale.from_five(start.score(item.path).score) - item.mos for item in items]
    assert figures["before"]["mean"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-4)
    assert tuned.score(table.parent / "cup3.ply").score > tuned.score(table.parent / "cup0.ply").score + 0.2

    again = pitqmm.finetune(table, (10, 0), model=trained, out=out, overrides=QUICK)
    assert len(seen) == 5 and again.record()["after"]["mean"] == figures["after"]["mean"]
    assert tune(table, out, tmp_path / "twice") == 1 and "was trained on all these contents" in capsys.readouterr().err
    table.write_text(table.read_text().replace("9,5", "8,5"))
    assert tune(table, trained, out, *QUICK) == 1 and "choose another --out" in capsys.readouterr().err


def test_ratings_that_do_not_carry_over_give_no_model(rated, trained, tmp_path, capsys):
    rows = [
        f"{content}{n}.ply,{content},{2 + 2 * (n if content == 'cup' else 3 - n)}"
        for content in ("cup", "shoe")
        for n in range(4)
    ]
    (table := tmp_path / "at-odds.csv").write_text("\n".join(["file,content,score", *rows]))
    assert tune(table, trained, tmp_path / "out", "--root", str(rated.parent), *QUICK, "stage2.epochs=4") == 3
    assert "Tuning does not help" in capsys.readouterr().out and not (tmp_path / "out/model").exists()


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ((0.3, 1.0), (0.1, 0.0), "Tuning helps: on unseen contents the model ranks better and lies closer"),
        ((0.1, 2.0), (0.6, 0.0), "ranks unseen contents worse"),
        ((0.3, 0.0), (0.1, 0.5), "error on unseen contents is no lower"),
        ((9.0, 0.0), (3.0, 0.0), "no better than the mean rating"),
        ((0.3, 2.0), (0.31, 0.0), "the model lies closer to the ratings. Its SROCC is 0.00"),
    ],
)
def test_the_verdict_follows_the_figures(before, after, verdict):
    """Each side has noise of some strength, and an offset."""
    rng = np.random.default_rng(0)
    labels, noise = rng.uniform(1, 5, 100), rng.normal(size=(1, 100))
    clouds = [Cloud(f"{n}.ply", f"content {n % 10}", "", 1, label) for n, label in enumerate(labels)]
    sides = (Results("panel", "MOS", clouds, labels + size * noise + offset) for size, offset in (before, after))
    assert verdict in Tuning(*sides).describe()


@given(arrays(float, (2, 6), elements=st.floats(0, 9)), arrays(float, (2, 2), elements=st.floats(0, 9)))
def test_a_folds_own_errors_never_choose_its_depth(errors, changed):
    folds = np.arange(6) // 2
    chosen = best_on_other_folds(errors, folds)
    assert errors[chosen[0], 2:].sum() == pytest.approx(errors[:, 2:].sum(axis=1).min())
    assert list(best_on_other_folds(np.hstack([changed, errors[:, 2:]]), folds)[:2]) == list(chosen[:2])


def test_a_table_without_contents_is_refused_before_any_work(rated, trained, tmp_path, capsys):
    (table := tmp_path / "bare.csv").write_text("file,score\ncup0.ply,1\ncup1.ply,2\n")
    assert tune(table, trained, tmp_path / "out", "--root", str(rated.parent)) == 1
    assert "--content-from" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_model_is_evaluated_on_a_table_as_it_scores_the_files(rated, trained, tmp_path, capsys):
    command = ["evaluate", str(trained), str(rated), "--out", str(tmp_path), "--seeds", "4", "--json"]
    assert main(command) == 1 and "--scale WORST BEST" in capsys.readouterr().err
    assert main([*command, "--scale", "10", "0"]) == 0
    scale, scorer = Scale.from_ends(10, 0), pitqmm.load(trained, device="cpu")
    errors = [scale.from_five(scorer.score(i.path).score) - i.mos for i in load_dataset(str(rated), scale=scale).items]
    rmse = json.loads(capsys.readouterr().out)["of_average"]["mean"]["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean(np.square(errors))), abs=1e-4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metrics.json", "predictions.csv"]


def test_evaluate_reports_reversed_scale_and_accepts_swapped_scale(rated, trained, tmp_path, capsys):
    scorer = pitqmm.load(trained, device="cpu")
    paths = sorted(rated.parent.glob("*.ply"), key=lambda path: -scorer.score(path).score)
    rows = [f"{path},{path.stem[:-1]},{rank}" for rank, path in enumerate(paths, 1)]
    (table := tmp_path / "ranks.csv").write_text("\n".join(["file,content,score", *rows]))
    command = ["evaluate", str(trained), str(table), "--out", str(tmp_path / "out"), "--seeds", "4"]
    assert main([*command, "--scale", "1", "8"]) == 0
    assert "--scale may be reversed" in capsys.readouterr().out
    assert "--scale may be reversed" in json.loads((tmp_path / "out/metrics.json").read_text())["notes"][-1]
    assert main([*command, "--scale", "8", "1", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record["of_average"]["mean"]["srocc"] == pytest.approx(1)
    assert record["notes"] == []


def test_tuning_reports_reversed_scale_of_starting_model():
    labels = np.linspace(1, 5, 20)
    clouds = [Cloud(f"{index}.ply", f"content {index % 4}", "", 1, label) for index, label in enumerate(labels)]
    tuning = Tuning(*(Results("panel", "MOS", clouds, predicted[None]) for predicted in (6 - labels, labels + 0.1)))
    assert "--scale may be reversed" in tuning.describe()
    assert "--scale may be reversed" in tuning.record()["notes"][0]


def test_shards_of_another_recipe_lend_their_labels_to_the_clouds(rated, trained, tmp_path, capsys):
    (other := tmp_path / "other.json").write_text(
        (trained.parent / "config.json").read_text().replace('"groups": 6', '"groups": 5')
    )
    table = ["--scale", "10", "0"]
    assert (
        main(
            [
                "shard",
                "--dataset",
                str(rated),
                *table,
                "--recipe",
                str(other),
                "--out",
                str(tmp_path / "s"),
                "--workers",
                "1",
                "--draws",
                "1",
            ]
        )
        == 0
    )
    command = ["evaluate", str(trained), "--out", str(tmp_path / "out"), "--seeds", "1", "--json"]
    assert main([*command, "--shards", str(tmp_path / "s")]) == 1
    assert "groups: 5, not 6" in (refusal := capsys.readouterr().err) and "--root DIR" in refusal
    assert (
        main([*command, str(tmp_path / "s"), "--root", str(rated.parent)]) == main([*command, str(rated), *table]) == 0
    )
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first == second and first["clouds"] == 8


def test_starter_names_the_shipped_model_unless_one_of_that_name_is_here(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert load_config("finetune").model == Card.read(STARTER / "rating/model.json").model
    assert choose("starter") == choose(None)
    assert main(["evaluate", "starter"]) == 1 and "has no test set of its own" in capsys.readouterr().err
    shutil.copytree(trained / "model", "starter")
    assert find_model(Path("starter")).resolve() == tmp_path / "starter"
