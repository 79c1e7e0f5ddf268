import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from pitqmm.__main__ import main
from pitqmm.cloud.recipe import Recipe
from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Dataset
from pitqmm.data.datasets import load_dataset
from pitqmm.data.shards.record import Record
from pitqmm.data.shards.writer import write_shards
from pitqmm.evaluation import evaluate as evaluation
from pitqmm.evaluation.evaluate import evaluate
from pitqmm.evaluation.predictions import read_predictions
from pitqmm.evaluation.results import find_names
from tests import tiny


def test_each_test_cloud_is_evaluated_once_and_no_other(trained, synthetic, tmp_path, capsys):
    assert main(["evaluate", str(trained), "--out", str(tmp_path), "--json"]) == 0
    figures, dataset = json.loads(capsys.readouterr().out), load_dataset(str(synthetic))
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines()))
    test_contents = dataset.description.folds["standard"][0]
    assert [row["file"] for row in rows] == [item.name for item in dataset.items if item.content in test_contents]
    columns = {key: [float(row[key]) for row in rows] for key in ("label", "prediction", "seed 0", "seed 1", "seed 2")}
    srocc = {key: spearmanr(values, columns["label"]).statistic for key, values in columns.items()}
    assert figures["of_average"]["mean"]["srocc"] == pytest.approx(srocc["prediction"])
    assert figures["over_seeds"]["mean"]["srocc"] == pytest.approx(np.mean([srocc[f"seed {n}"] for n in range(3)]))


def test_another_dataset_is_evaluated_whole_with_a_note_on_shared_contents(trained, other_shards, tmp_path, capsys):
    assert main(["evaluate", str(trained), "--shards", str(other_shards), "--out", str(tmp_path)]) == 0
    report = capsys.readouterr().out
    assert "35 clouds of 3 contents, against computed labels" in report
    assert "2 of the contents, by their names, were in the training set too" in report


def test_more_seeds_than_the_shards_hold_are_refused(trained, capsys):
    assert main(["evaluate", str(trained), "--seeds", "4"]) == 1
    assert "--draws 4" in capsys.readouterr().err


def test_another_metrics_table_takes_its_labels_from_shards(shards, synthetic, tmp_path, capsys):
    items = list(load_dataset(str(synthetic)).items)
    for name, power in (("good", 1), ("distance", -1)):
        rows = "".join(f"D:\\scans\\{item.path.name.upper()};{item.mos**power:.5f}\n" for item in items)
        (tmp_path / f"{name}.csv").write_text(f"My results\n\nFile name;Score\n{rows}", "utf-8")
    command = ["evaluate", str(tmp_path / "good.csv"), "--json"]
    assert main([*command, "--shards", str(shards), "--against", str(tmp_path / "distance.csv")]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert len(figures["over_seeds"]["folds"]) == 3
    assert figures["over_seeds"]["mean"]["srocc"] == pytest.approx(1)
    assert figures["differences"]["srocc"]["difference"] == pytest.approx(0, abs=1e-9)
    assert main(command) == 1
    assert "take them from --shards" in capsys.readouterr().err


def test_written_predictions_give_the_same_figures_again(trained, tmp_path, capsys):
    for arguments in ([str(trained), "--out", str(tmp_path)], [str(tmp_path / "predictions.csv")]):
        assert main(["evaluate", *arguments, "--json"]) == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first["over_seeds"] == second["over_seeds"]


def test_renamed_contents_do_not_bring_training_clouds_into_the_test(trained, synthetic, tmp_path):
    dataset = load_dataset(str(synthetic))
    renamed = Dataset(dataset.description, [replace(item, content=f"new {item.content}") for item in dataset.items])
    write_shards(renamed, tmp_path / "shards", Recipe(**tiny.RECIPE), draws=1, workers=1)
    results, _ = evaluate(trained, tmp_path / "shards", out=tmp_path)
    assert set(results.column("content")) == {f"new {name}" for name in dataset.description.folds["standard"][0]}


def test_a_named_column_is_read_from_the_second_table_in_place_of_its_seeds(shards, trained, tmp_path, capsys):
    evaluate(trained, out=tmp_path)
    header, *rows = csv.reader((ours := tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines())
    with (theirs := tmp_path / "theirs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*header, "PCQM"], *([*row, 100 - float(row[4])] for row in rows)])
    command = ["evaluate", "--column", "prediction=PCQM", "--json", "--shards", str(shards)]
    assert main([*command, str(theirs)]) == main([*command, str(ours), "--against", str(theirs)]) == 0
    alone, paired = map(json.loads, capsys.readouterr().out.splitlines())
    assert alone["over_seeds"]["mean"]["srocc"] == pytest.approx(1) and "negated" in alone["notes"][-1]
    assert paired["differences"]["srocc"]["difference"] == pytest.approx(paired["over_seeds"]["mean"]["srocc"] - 1)
    assert main([*command, str(theirs), "--out", str(tmp_path)]) == main([*command, str(trained)]) == 1


def test_a_tables_contents_count_once_however_they_are_typed(tmp_path):
    (table := tmp_path / "a.csv").write_text(
        "file,prediction,label,content\na,1,1,Tool box\nb,2,3,toolbox\nc,3,2,cup\n"
    )
    assert len(set(read_predictions(table).column("content"))) == 2
    table.write_text(table.read_text().replace("cup", ""))
    with pytest.raises(PitqmmError, match="row 4: the content is missing"):
        read_predictions(table)


def test_an_edited_prediction_is_never_passed_over_for_the_seeds(tmp_path):
    (table := tmp_path / "a.csv").write_text(
        "file,content,label,prediction,seed 0,seed 1\na,x,1,2,1,3\nb,y,2,9,3,5\nc,z,3,6,5,7\n"
    )
    with pytest.raises(PitqmmError, match="row 3: 'prediction' is 9, but the mean of the seed columns is 4"):
        read_predictions(table)
    assert read_predictions(table, columns={"prediction": "prediction"}).predicted.tolist() == [[2, 9, 6]]


def test_one_fold_pairs_with_a_table_of_all_clouds_unless_the_labels_differ(tmp_path, capsys):
    fold, whole = tmp_path / "fold.csv", tmp_path / "all.csv"
    fold.write_text("file,content,fold,label,prediction\na.ply,x,2,1.004,1\nb.ply,x,2,2,2\nc.ply,y,2,3,3\n")
    whole.write_text("file,content,label,prediction\nd,z,5,9\nC_rounded.ply,y,3,2\nb,x,2,3\na,x,1.00,1\n")
    for first, second, difference in ((fold, whole, 0.5), (whole, fold, -0.5)):
        assert main(["evaluate", str(first), "--against", str(second), "--json"]) == 0
        figures = json.loads((printed := capsys.readouterr()).out)
        assert figures["differences"]["srocc"]["difference"] == pytest.approx(difference)
        assert f"on the 3 clouds of {fold}" in figures["notes"][-1] and "label from 'label'" in printed.err
    for old, new, cause in (("b,x,2", "b,x,2.1", "the labels differ: 'b.ply'"), ("b,x", "e,x", "no counterpart")):
        whole.write_text(whole.read_text().replace(old, new))
        assert main(["evaluate", str(fold), "--against", str(whole)]) == 1 and cause in capsys.readouterr().err


def test_a_name_finds_its_closest_spelling():
    known = ["bag_pqs_1.ply", "ULB Unicorn_3.ply", "chair/q1.ply", "lamp/q1.ply", "a.ply", "a_rounded.ply"]
    names = ["x/bag_pqs_1_rounded.ply", "bag_pqs_1.ply'", "ULB_Unicorn_3", "D:\\lamp\\Q1.ply", "q1", "A_rounded", "b"]
    assert find_names(names, known) == [[0], [0], [1], [3], [2, 3], [5], []]


def test_a_comparison_reuses_saved_predictions_of_the_same_model_only(trained, tmp_path, monkeypatch, capsys):
    model, calls, original = shutil.copytree(trained / "model", tmp_path / "model"), [], evaluation.predict_shards
    monkeypatch.setattr(evaluation, "predict_shards", lambda *arguments: calls.append(1) or original(*arguments))
    command = ["evaluate", str(model), "--against", str(model), "--json"]
    assert main(command) == main(command) == 0 and len(calls) == 1
    assert len(set(capsys.readouterr().out.splitlines())) == 1
    weights = model / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert main(command) == 0 and len(calls) == 2


@pytest.mark.parametrize("name", ["predictions.csv", "metrics.json"])
@pytest.mark.parametrize("earlier", [False, True])
def test_a_file_of_the_users_is_not_replaced(trained, tmp_path, name, earlier):
    if earlier:
        evaluate(trained, out=tmp_path, seeds=1)
    with (tmp_path / name).open("a") as file:
        file.write("mine")
    with pytest.raises(PitqmmError, match=f"{name}: .*choose another --out"):
        evaluate(trained, out=tmp_path)
    assert (tmp_path / name).read_bytes().endswith(b"mine")


def test_only_clouds_without_cached_features_have_their_views_decoded(trained, other_shards, tmp_path, monkeypatch):
    decoded, original = [], Record.views
    monkeypatch.setattr(Record, "views", lambda record: decoded.append(record.labels["name"]) or original(record))
    results, _ = evaluate(trained / "model", other_shards, 1, tmp_path)
    assert len(decoded) == 12
    anew, _ = evaluate(shutil.copytree(trained / "model", tmp_path / "model"), other_shards, 1, tmp_path)
    assert len(decoded) == 12 + 35 and anew.predicted == pytest.approx(results.predicted, abs=1e-3)


def test_a_moved_backbone_is_named_with_its_option(trained, weights, tmp_path):
    card = shutil.copytree(trained / "model", tmp_path / "model") / "model.json"
    card.write_text(card.read_text("utf-8").replace(str(weights / "owl2"), str(tmp_path / "gone")), "utf-8")
    with pytest.raises(PitqmmError, match=r"gone: no such folder.*--backbone DIR"):
        evaluate(card.parent, seeds=1)
