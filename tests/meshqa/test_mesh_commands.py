import csv
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
import trimesh

import meshqa
from meshqa import svr
from meshqa.__main__ import main
from meshqa.fit import OUTPUTS
from meshqa.learned import synthetic
from meshqa.learned.distortions import add_noise, simplify
from meshqa.learned.shape import NETWORK
from meshqa.learned.vertex import network
from pitqmm.io.read import Mesh, read_mesh

QUICK = ("--kernels", "linear")
LINE = Mesh(np.outer([0.0, 1, 2], [1, 1, 1]), np.array([[0, 1, 2]]))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def write_table(path, rows, header=("file", "content", "score")):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def test_a_bad_file_does_not_stop_the_others(run, stone, save, tmp_path):
    good = save(tmp_path / "stone.stl", stone)
    status, out, _ = run("score", save(tmp_path / "line.obj", LINE), "absent.ply", good, "--json")
    line, absent, scored = records(out)
    assert status == 1
    assert "every face is degenerate" in line["error"]
    assert "absent.ply" in absent["error"]
    assert (scored["score"], scored["model"]) == (meshqa.load().score(good), "starter")


def test_what_was_left_out_is_counted(run, stone, save, tmp_path):
    faces = np.vstack([stone.faces[1:], stone.faces[5:7], [[0, 0, 1]]])
    path = save(tmp_path / "torn.ply", Mesh(stone.vertices, faces))
    counts = {"faces": len(stone.faces) - 1, "dropped_faces": 3, "boundary_edges": 3, "non_manifold_edges": 0}
    assert meshqa.load().score(path).counts == counts
    assert records(run("score", path, "--json")[1])[0].items() >= counts.items()
    assert "without degenerate or repeated faces: 3; boundary edges: 3\n" in run("score", path)[1]


def test_a_low_or_unfamiliar_mesh_does_not_pass(run, lump, save, tmp_path):
    clean = save(tmp_path / "clean.ply", lump)
    coarse = save(tmp_path / "coarse.ply", simplify(lump, 0.015))
    status, out, error = run("score", clean, coarse, "--fail-below", 1, "--json")
    assert (status, [record["passed"] for record in records(out)]) == (3, [True, False])
    assert "1 of 2" in error
    assert "low-poly by design" in run("score", coarse)[1]
    assert run("score", clean, "--fail-below", 1)[0] == 0
    status, out, _ = run("score", clean, "absent.ply", "--fail-below", 5)
    assert status == 1 and "(too low)" in out


def test_only_an_unedited_table_is_replaced(run, stone, save, tmp_path):
    path, table = save(tmp_path / "=é.ply", stone), tmp_path / "t.csv"
    for _ in range(2):
        assert "--csv" not in run("score", path.name, "absent.ply", "--csv", table)[2]
    text = table.read_bytes().decode("utf-8-sig")
    scored, absent = csv.DictReader(text.splitlines())
    assert (scored["file"], float(scored["score"])) == ("'=é.ply", meshqa.load().score(path))
    assert scored["dropped_faces"] == "0" and "absent.ply" in absent["error"]
    for edited in (text.replace(scored["score"], "4.5"), text.replace("checksum", "checksum,MOS"), text + "a note"):
        table.write_bytes(edited.encode())
        assert "choose another --csv" in run("score", path, "--csv", table)[2]
        assert table.read_bytes() == edited.encode()
    assert "a file each" in run("score", path, "--csv", "x.ply", "--heatmap", "x.ply")[2]


def test_a_model_is_refused_with_another_network(run, tmp_path, monkeypatch):
    values = meshqa.load().model_dump(exclude={"network"}) | {"features": ["damage", "faces"]}
    (tmp_path / "first.json").write_text(json.dumps(values))
    assert meshqa.load("first.json").network is None
    monkeypatch.setattr(network, "network_hash", lambda: "other")
    for options, fitted in ((("--model", "first.json"), svr.FIRST_NETWORK), ((), NETWORK.hash)):
        monkeypatch.setattr(NETWORK, "hash", "other")
        status, _, error = run("score", "any.obj", *options)
        assert status == 1
        assert f"network {fitted}, but this installation has network other" in error


def test_features_prints_what_python_returns(run, stone, save, tmp_path):
    path = save(tmp_path / "stone.ply", stone)
    assert records(run("features", path, "--json")[1]) == [{"file": str(path), **meshqa.features(path)}]
    assert "gamma_log_scale" in run("features", path)[1]


def test_scoring_imports_neither_torch_nor_scikit_learn(stone, save, tmp_path):
    code = (
        "import sys, meshqa; meshqa.load().score(sys.argv[1]); sys.exit(bool({'torch', 'sklearn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code, save(tmp_path / "stone.stl", stone)], check=True)


def test_every_reference_mesh_is_scored_or_refused_for_its_geometry(run, reference):
    folders = [reference / "data" / name for name in ("formats", "meshes", "textured", "rated-clouds")]
    results = records(run("score", *folders, "--json")[1])
    causes = "no faces|no points|no z|every face is degenerate"
    assert [r for r in results if not (1 <= r.get("score", 0) <= 5 or re.search(causes, r["error"]))] == []
    assert all("score" in r for r in results if "formats" not in r["file"] and "rated-clouds" not in r["file"])


def test_the_heat_map_shows_where_the_noise_is(run, save, tmp_path):
    clean = synthetic.pebble(1)
    moved = add_noise(clean, 0.005, np.random.default_rng(0)).vertices
    noisy = Mesh(np.where(clean.vertices[:, :1] > 0, moved, clean.vertices), clean.faces)
    assert (
        run("score", save(tmp_path / "half.obj", Mesh(noisy.vertices + 5e6, noisy.faces)), "--heatmap", "maps")[0] == 0
    )
    path = tmp_path / "maps/half.roughness.ply"
    np.testing.assert_allclose(read_mesh(path).vertices - 5e6, noisy.vertices, atol=1e-6)
    green = trimesh.load(path, process=False).visual.vertex_colors[:, 1]
    assert green[clean.vertices[:, 0] > 0].mean() > green[clean.vertices[:, 0] < 0].mean() + 40


def test_a_heat_map_replaces_nothing_unasked(run, stone, save, tmp_path):
    one, other = save(tmp_path / "one.ply", stone), save(tmp_path / "other.ply", stone)
    assert "--overwrite" in run("score", one, "--heatmap", other)[2]
    assert "is also an input" in run("score", one, "--heatmap", one, "--overwrite")[2]
    assert "a directory" in run("score", one, other, "--heatmap", "new.ply")[2]
    assert one.read_bytes() == other.read_bytes()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "later release"),
        ({"weights": [1, 2]}, "don't match"),
        ({"features": ["x"]}, "'x' is not"),
    ],
)
def test_a_damaged_model_is_refused(run, tmp_path, change, cause):
    (tmp_path / "model.json").write_text(json.dumps(meshqa.load().model_dump() | change))
    assert cause in run("score", "any.obj", "--model", "model.json")[2]


def test_fit_learns_from_a_table_where_lower_is_better(run, rated, tmp_path):
    folder, rows = rated
    table = write_table(tmp_path / "t.csv", [(f, f"=$\\{c}$", 3 * n) for f, c, n in rows], ("mesh", "thing", "Harm"))
    options = ("--root", folder, "--scale", 10, 0, "--column", "score=Harm", "--column", "content=thing", *QUICK)
    status, out, _ = run("fit", table, *options, "--out", "fit")
    assert status == 0
    assert float(re.search(r"default +best +(\S+)", out)[1]) > 0.5
    assert sorted(path.name for path in (tmp_path / "fit").iterdir()) == sorted(OUTPUTS)
    assert ",'=$" in (tmp_path / "fit/predictions.csv").read_text()
    model = meshqa.load(tmp_path / "fit")
    assert model.network == NETWORK.hash
    assert model.score(folder / rows[0][0]) > 4 > 2.5 > model.score(folder / rows[3][0])
    assert "--overwrite" in run("fit", table, *options, "--out", "fit")[2]
    assert "--scale may be reversed" not in out
    assert "--scale may be reversed" in run("fit", table, *options, "--scale", 0, 10, "--out", "fit", "--overwrite")[1]


@pytest.mark.parametrize(("database", "higher_is_better"), [("general", False), ("masking", True)])
def test_fit_finds_the_sheet_and_the_meshes_of_liris(run, rated, tmp_path, database, higher_is_better):
    root = shutil.copytree(rated[0], tmp_path / "LIRIS")
    for name, heading in (("votes.xlsx", "MOS"), ("metrics.xlsx", "Hausdorff")):
        book = openpyxl.Workbook()
        for row in [("Model", heading), *((file.split("/")[1][:-4].upper(), n) for file, _, n in rated[1])]:
            book.active.append(row)
        book.save(root / name)
    assert run("fit", "--liris", database, "--root", root, "--features", "paper", *QUICK)[0] == 0
    model = meshqa.load(tmp_path / "runs/meshqa-1")
    assert (len(model.contents), model.scale.higher_is_better) == (3, higher_is_better)
    assert model.network is None


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda rows: [*rows, rows[0]], "row 14: .* already rated in .* row 2"),
        (lambda rows: [*rows, ("lost.obj", "arma", 1)], "row 14: there is no mesh 'lost.obj'"),
        (lambda rows: [(file, "", n) for file, _, n in rows], "--content-from"),
        (lambda rows: [(file, content, 2) for file, content, _ in rows], "all the same"),
        (lambda rows: [(file, content, 9) for file, content, _ in rows], "outside the scale"),
        (lambda rows: rows[:8], "at least three objects"),
    ],
)
def test_fit_explains_a_faulty_table(run, rated, tmp_path, edit, cause):
    status, _, error = run("fit", write_table(tmp_path / "t.csv", edit(rated[1])), "--root", rated[0], "--scale", 3, 0)
    assert status == 1
    assert re.search(cause, error)
    assert not (tmp_path / "runs").exists()


def test_fit_without_data_says_that_it_generates_meshes(run, monkeypatch):
    monkeypatch.setattr(synthetic, "OBJECTS", 3)
    status, out, _ = run("fit", *QUICK)
    assert status == 0
    assert "generated meshes" in out
    assert "no person rated" in out


def test_fit_distorts_pristine_meshes(run, rated):
    status, out, _ = run("fit", "--pristine", *(rated[0] / file for file, _, level in rated[1] if not level), *QUICK)
    assert status == 0
    assert "39 meshes of 3 objects" in out
