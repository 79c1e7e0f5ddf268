import csv
import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest

import pitqmm
from pitqmm.__main__ import main
from pitqmm.evaluation.evaluate import evaluate
from pitqmm.io import read
from pitqmm.io.write import write_ply
from tests import tiny


@pytest.fixture(scope="module")
def scorer(trained):
    return pitqmm.load(trained)


def test_a_cloud_scores_the_same_from_its_shard_and_from_its_file(scorer, trained, synthetic, tmp_path):
    results, _ = evaluate(trained, out=tmp_path)
    assert len(set(results.predicted[:, 0])) == 3
    for seed, stored in enumerate(results.predicted):
        scores = [scorer.score(synthetic / cloud.file, seed, draws=1).score for cloud in results.clouds]
        assert scores == pytest.approx(1 + stored / 25, abs=1e-5)


def test_the_score_is_the_probability_weighted_mean(scorer):
    result = scorer.score(tiny.blob(), draws=2)
    assert list(result.probabilities) == ["bad", "poor", "fair", "good", "excellent"]
    assert sum(result.probabilities.values()) == pytest.approx(1)
    assert result.score == pytest.approx(sum(n * p for n, p in enumerate(result.probabilities.values(), 1)))
    assert result.score == pytest.approx(sum(scorer.score(tiny.blob(), seed, 1).score for seed in (0, 1)) / 2, abs=1e-6)
    assert result.spread == pytest.approx(2**0.5 * abs(result.score - scorer.score(tiny.blob(), 0, 1).score), abs=1e-6)


def test_an_array_scores_as_its_cloud(scorer):
    cloud = tiny.blob()
    assert scorer.score(np.hstack([cloud.xyz, cloud.rgb])) == scorer.score(cloud)
    assert scorer.score(cloud.xyz) == scorer.score(pitqmm.Cloud(cloud.xyz))


def test_one_align_is_asked_about_each_view_with_its_own_prompt(weights):
    untrained = pitqmm.load(weights / "owl2")
    prompt = untrained.network("rating")[0].prompt
    parts = prompt.opening, prompt.stem + prompt.trie.paths[0].tolist()
    assert [prompt.chat._tokenizer.decode(part).strip() for part in parts] == [
        "USER: How would you rate the quality of this image?",
        "ASSISTANT: The quality of the image is",
    ]
    result = untrained.score(tiny.blob())
    assert 1 < result.score < 5 and result.spread > 0


def test_fail_below_has_a_status_of_its_own(scorer, trained, tmp_path, capsys):
    write_ply(path := tmp_path / "a.ply", tiny.blob())
    score, command = scorer.score(path).score, ["score", str(path), "--model", str(trained), "--json", "--fail-below"]
    assert [main([*command, str(score + step)]) for step in (-0.01, 0.01)] == [0, 3]
    assert [json.loads(line)["passed"] for line in capsys.readouterr().out.splitlines()] == [True, False]


def test_a_bad_file_gets_an_error_and_the_others_their_scores(scorer, trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ply("=a é.ply", tiny.blob())
    write_ply("c.ply", pitqmm.Cloud(tiny.blob(200).xyz))
    (tmp_path / "b.ply").write_text("not a cloud")
    model = shutil.copytree(trained / "model", tmp_path / "elsewhere/model")
    for _ in range(2):  # the second time, the table is in the folder too
        assert main(["score", ".", "--model", str(model), "--json", "--csv", "out.csv"]) == 1
        a, b, c = map(json.loads, capsys.readouterr().out.splitlines())
    assert (a["file"], a["score"]) == ("=a é.ply", pytest.approx(scorer.score(tiny.blob()).score, abs=1e-6))
    assert set(b) == {"file", "error"} and set(c) == {"file", *asdict(scorer.score(tiny.blob()))}
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[0]["file"], float(rows[2]["score"]), rows[1]["error"]) == ("'=a é.ply", c["score"], b["error"])


def test_a_report_reads_each_file_once(trained, tmp_path, monkeypatch):
    write_ply(path := tmp_path / "a.ply", tiny.blob())
    opened, original = [], read.read_parts
    monkeypatch.setattr(read, "read_parts", lambda path, wanted: opened.append(path) or original(path, wanted))
    assert main(["score", str(path), "--model", str(trained), "--report", str(tmp_path / "page.html")]) == 0
    assert opened == [path] and "data:image/webp" in (tmp_path / "page.html").read_text()


def test_score_writes_heat_maps_to_directory_and_keeps_edited_ones(trained, tmp_path, capsys):
    cloud = pitqmm.Cloud(tiny.blob().xyz.astype(float) + 5e6, tiny.blob().rgb)
    write_ply(path := tmp_path / "a.ply", cloud)
    command = ["score", str(tmp_path), "--model", str(trained), "--json", "--heatmap", str(tmp_path)]
    assert [main(command), main(command)] == [0, 0]
    (tmp_path / "a.damage.ply").write_bytes((tmp_path / "a.damage.ply").read_bytes()[:-1] + b"\xff")
    assert [main(command), main([*command, "--overwrite"])] == [1, 0]
    printed = capsys.readouterr()
    assert [json.loads(line)["heatmap"] for line in printed.out.splitlines()] == [str(tmp_path / "a.damage.ply")] * 3
    assert "pass --overwrite" in printed.err
    np.testing.assert_array_equal(pitqmm.read_cloud(tmp_path / "a.damage.ply").xyz, cloud.xyz)
    assert b"float quality\nproperty float scalar_damage\n" in (tmp_path / "a.damage.ply").read_bytes()[:400]
    assert main([*command[:-1], str(path), "--overwrite"]) == 1
    assert "is also an input" in capsys.readouterr().err


def test_a_line_that_only_the_starter_refuses_gets_a_cause_and_a_map(scorer):
    [(score, heat_map)] = scorer.score_and_map([np.linspace([0, 0, 0], [1, 2, 3], 200)])
    assert [cause.name for cause in score.causes] == ["unexplained"] and heat_map.damage.tolist() == [1] * 200


def test_the_table_never_replaces_a_cloud(trained, tmp_path, capsys):
    (tmp_path / "cloud.csv").write_text("x,y,z\n1,2,3\n")
    for path in (tmp_path, tmp_path / "cloud.csv", tmp_path / "another.ply"):
        assert main(["score", str(path), "--model", str(trained), "--csv", str(tmp_path / "cloud.csv")]) == 1
        assert "choose another --csv" in capsys.readouterr().err
    assert (tmp_path / "cloud.csv").read_text() == "x,y,z\n1,2,3\n"


def test_outputs_that_would_fail_or_clash_are_refused_before_the_work(trained, tmp_path, capsys):
    write_ply(cloud := tmp_path / "a.ply", tiny.blob())
    for options in (
        ["--csv", cloud / "x.csv"],
        ["--report", tmp_path],
        ["--report", cloud],
        ["--csv", tmp_path / "o", "--report", tmp_path / "o"],
        ["--csv", tmp_path / "maps/a.damage.ply", "--heatmap", tmp_path / "maps"],
    ):
        assert main(["score", str(cloud), "--model", str(trained), *map(str, options)]) == 1
        printed = capsys.readouterr()
        assert not printed.out and options[0] in printed.err


def test_mistakes_are_named(scorer, trained, tmp_path):
    for call, cause in [
        (lambda: pitqmm.load(tmp_path), "not a model folder"),
        (lambda: pitqmm.load(tmp_path / "typo"), "no such model folder"),
        (lambda: pitqmm.load(trained, backbone=tmp_path / "typo"), "no such folder"),
        (lambda: pitqmm.load(trained, backbone="hub/models--a--b"), "no such folder"),
        (lambda: scorer.score_many("scan.ply"), "several clouds"),
        (lambda: scorer.locate(tiny.blob()), "not a localisation model"),
        (lambda: pitqmm.load(trained, device="tpu"), "no device 'tpu'"),
        (lambda: scorer.score(np.zeros((9, 2))), r"pitqmm.Cloud\(xyz, rgb\)"),
    ]:
        with pytest.raises(pitqmm.PitqmmError, match=cause):
            call()
