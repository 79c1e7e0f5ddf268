import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import pitqmm
from pitqmm.__main__ import main
from pitqmm.cloud import compare
from pitqmm.commands import compare as command
from pitqmm.io.cloud import Cloud
from pitqmm.io.write import write_ply
from pitqmm.reference import assets, facade
from pitqmm.report import comparison_page
from pitqmm.scoring.results import Score
from tests.tiny import blob


@pytest.fixture(autouse=True)
def clouds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plane = np.mgrid[:9, :9, :1].reshape(3, -1).T
    write_ply("a.ply", Cloud(plane, plane))
    write_ply("b.ply", Cloud(plane + np.array([0, 0, 1])))


def test_identical_clouds_give_strict_json(capsys):
    assert main(["compare", "a.ply", "a.ply", "--json"]) == 0
    record = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    for name in ("d1", "d2", "y", "u", "v"):
        assert record[f"{name}_mse"] == 0 and record[f"{name}_psnr"] is None


def test_the_table(capsys):
    assert main(["compare", "a.ply", "b.ply", "--peak", "10"]) == 0
    assert main(["compare", "a.ply", "a.ply"]) == 0
    out = capsys.readouterr().out
    assert all(text in out for text in ("24.77", "peak 10; normals estimated; no colour", "inf"))


def test_a_bad_reference_is_named(capsys):
    assert main(["compare", "gone.ply", "b.ply", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["error"].startswith("gone.ply: no such file")


def test_two_files_keep_their_keys_and_need_no_torch():
    code = "import sys; from pitqmm.__main__ import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code, "compare", "a.ply", "b.ply", "--json"])
    psnr_keys = [field.name for field in fields(compare.Comparison)]
    assert list(json.loads(out)) == ["file", "reference", *psnr_keys, "reference_score"]


@pytest.fixture
def fake_reference_score(monkeypatch):
    """Tests of rates skip the rendering. The score falls with a version's offset along z."""

    def create_scorer(original):
        return SimpleNamespace(
            score_version=lambda version: SimpleNamespace(
                score=4.6 - 5 * float(version.xyz[0, 2] - original.xyz[0, 2]), draw_pictures=list
            )
        )

    monkeypatch.setattr(facade, "ReferenceScorer", create_scorer)


@pytest.fixture
def codecs(monkeypatch, fake_reference_score):
    """Two codecs with the same decoded clouds, of which `=new` needs half the bytes. The finest is out of range."""
    original = np.mgrid[:9, :9, :1].reshape(3, -1).T
    for codec, size in (("old", 20), ("=new", 10)):
        for rate in range(1, 6):
            write_ply(f"{codec}/r{rate}.ply", Cloud(original + np.array([0, 0, 0.5 / rate]), original + 6 - rate))
            Path(f"{codec}/r{rate}.bin").write_bytes(bytes(size * 2**rate))

    def score(cloud):
        return Score(5 - 6 * cloud.xyz[0, 2], "fair", 0, {}, ("denser",) if cloud.xyz[0, 2] < 0.11 else (), "mine", 0)

    monkeypatch.setattr(command, "rating_function", lambda _: score)


def test_folders_give_rates_scores_and_bd_rates(codecs, capsys, monkeypatch):
    estimated, estimate = [], assets.estimate_normals
    monkeypatch.setattr(assets, "estimate_normals", lambda tree: estimated.append(tree) or estimate(tree))
    assert main(["compare", "a.ply", "old", "=new", "gone.ply", "--json", "--csv", "old/t.csv"]) == 1
    *versions, gone, summary = map(json.loads, capsys.readouterr().out.splitlines())
    assert len(estimated) == 1 and "no such file" in gone["error"]
    assert [versions[0][key] for key in ("codec", "bytes", "bits_per_point", "score")] == ["old", 40, 320 / 81, 2]
    assert versions[0]["d1_psnr"] == compare.compare("a.ply", "old/r1.ply").d1_psnr
    metrics = ("d1_psnr", "d2_psnr", "y_psnr", "reference_score", "score")
    assert summary["bd_rate"] == pytest.approx(dict.fromkeys(metrics, -50))
    rows = list(csv.DictReader(Path("old/t.csv").read_text().splitlines()))
    assert (rows[9]["codec"], rows[9]["bytes"], rows[9]["out_of_range"]) == ("'=new", "320", "denser")
    Path("old/r1.ply").unlink()
    assert main(["compare", "a.ply", "old", "=new", "--anchor", "=new", "--csv", "old/t.csv"]) == 0
    out = capsys.readouterr().out
    assert "BD-rate of old against =new" in out
    assert "Score            none: it needs 4" in out
    assert re.search(r"D1 PSNR +\+100.0%  from [\d.]+ to [\d.]+ dB", out)


def test_uncompressed_sizes_give_no_bd_rate_unasked(codecs, capsys):
    for bitstream in Path("old").glob("*.bin"):
        bitstream.unlink()
    assert main(["compare", "a.ply", "old", "=new", "--no-score"]) == 0
    out, error = capsys.readouterr()
    assert "BD-rate" not in out and out.count("(uncompressed)") == 5 and "5 of 10 sizes" in error
    assert main(["compare", "a.ply", "old", "=new", "--file-sizes"]) == 0
    assert "from file sizes" in capsys.readouterr().out


def test_a_plot_replaces_only_our_own(codecs, capsys):
    for _ in range(2):
        assert main(["compare", "a.ply", "old", "=new", "--plot", "rates.png"]) == 0
    assert Path("rates.png").read_bytes().startswith(b"\x89PNG")
    Path("rates.png").write_bytes(b"\x89PNG mine")
    assert main(["compare", "a.ply", "old", "--plot", "rates.png"]) == 1
    assert "choose another --plot" in capsys.readouterr().err


def run_json(capsys, *arguments, expected_status=0):
    assert main(["compare", *arguments, "--no-score", "--json"]) == expected_status
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("arguments", [("a.ply", "odl", "=nwe"), ("a.ply", "odl"), ("typo.ply", "old")])
def test_failed_run_leaves_outputs_unchanged(codecs, arguments):
    outputs = ["--csv", "t.csv", "--plot", "p.png", "--report", "r.html", "--no-score"]
    assert main(["compare", "a.ply", "old", "=new", *outputs]) == 0
    expected = {name: Path(name).read_bytes() for name in ("t.csv", "p.png", "r.html")}
    assert main(["compare", *arguments, *outputs]) == 1
    assert {name: Path(name).read_bytes() for name in expected} == expected


def test_each_named_directory_is_a_codec(codecs, capsys):
    shutil.copytree("old", "gpcc/octree")
    shutil.copytree("=new", "gpcc/trisoup")
    records = run_json(capsys, "a.ply", "gpcc/octree", "gpcc/trisoup", "old", "--anchor", "octree")
    bd_rates = {record["codec"]: record["bd_rate"]["d1_psnr"] for record in records if "bd_rate" in record}
    assert bd_rates == pytest.approx({"gpcc/trisoup": -50, "old": 0})


def test_rates_table_gives_geometry_and_attribute_bd_rates(codecs, capsys):
    rows = [f"old,r{rate},{100 * 2**rate},{300 * 2**rate}" for rate in range(1, 6)]
    rows += [f"'=new,r{rate},{50 * 2**rate},{270 * 2**rate}" for rate in range(1, 6)]
    Path("old/rates.csv").write_text("\n".join(["Codec,Rate point,Geometry bits,Colour bits", *rows]))
    *versions, summary = run_json(capsys, "a.ply", "old", "=new", "--rates", "old/rates.csv", "--plot", "p.svg")
    assert len(versions) == 10
    assert versions[0]["bytes"] == 100
    assert versions[0]["geometry_bits_per_point"] == 200 / 81
    assert summary["bd_rate"]["d1_psnr"] == pytest.approx(-50)
    assert summary["bd_rate"]["y_psnr"] == pytest.approx(-10)
    assert summary["rate_component"]["y_psnr"] == "attribute"
    assert summary["shared_range"]["d1_psnr"] == [versions[0]["d1_psnr"], versions[4]["d1_psnr"]]


def test_link_out_of_a_directory_is_an_error_row(codecs, capsys):
    Path("old/r9.ply").symlink_to(Path("b.ply").resolve())
    assert "--allow-directory" in run_json(capsys, "a.ply", "old", expected_status=1)[-1]["error"]
    assert "error" not in run_json(capsys, "a.ply", "old", "--allow-directory", ".")[-1]


@pytest.fixture
def frames(fake_reference_score):
    """Three frames, and two codecs at four rates. `b` has one bitstream a sequence, of half the size."""
    plane = np.mgrid[:9, :9, :1].reshape(3, -1).T
    for frame in (8, 9, 10):
        write_ply(f"original/loot_{frame:04}.ply", Cloud(plane + frame, plane))
        for rate in range(1, 5):
            decoded = Cloud(plane + frame + np.array([0, 0, 0.04 * frame / 2**rate]), plane + 1)
            write_ply(f"a/r0{rate}/loot_{frame:04}_dec.ply", decoded)
            Path(f"a/r0{rate}/loot_{frame:04}.bin").write_bytes(bytes(20 * 2**rate))
            write_ply(f"b/r0{rate}/S1R0{rate}_rec_{frame:04}.ply", decoded)
            Path(f"b/r0{rate}.bin").write_bytes(bytes(30 * 2**rate))


def test_frame_directories_give_rows_means_and_bd_rate(frames, capsys):
    *records, summary = run_json(capsys, "original", "a", "b", "--csv", "t.csv")
    rows, means = records[:24], records[24:]
    first_rows = [row for row in rows if row["sequence"] == str(Path("a/r01"))]
    assert [Path(row["reference"]).stem for row in first_rows] == ["loot_0008", "loot_0009", "loot_0010"]
    assert [mean["codec"] for mean in means] == ["a"] * 4 + ["b"] * 4
    assert means[0]["d1_psnr"] == pytest.approx(np.mean([row["d1_psnr"] for row in first_rows]))
    assert (means[0]["frame_count"], means[0]["bytes"], means[0]["bits_per_point"]) == (3, 120, 960 / 243)
    assert summary["bd_rate"]["d1_psnr"] == pytest.approx(-50)
    assert len(Path("t.csv").read_text().splitlines()) == 1 + 24 + 8
    assert run_json(capsys, "original", "b/r02")[-1]["bytes"] == 120


def test_sequence_with_a_missing_frame_has_no_mean(frames, capsys):
    Path("a/r01/loot_0009_dec.ply").rename("a/r01/other.ply")
    *_, unpaired, mean = run_json(capsys, "original", "a/r01", expected_status=1)
    assert "no original frame" in unpaired["error"]
    assert "1 of 3 frames are missing or failed (loot_0009.ply)" in mean["error"]


@pytest.fixture
def noisy_versions():
    """blob.ply, and two codecs' versions of it with the same file name. `<b>` has the stronger colour noise."""
    cloud, rng = blob(), np.random.default_rng(0)
    write_ply("blob.ply", cloud)
    for codec, sigma in (("mild", 5), ("<b>", 80)):
        rgb = np.clip(cloud.rgb + rng.normal(0, sigma, cloud.rgb.shape), 0, 255).astype(np.uint8)
        write_ply(f"{codec}/r1.ply", Cloud(cloud.xyz, rgb))
    return cloud


def test_versions_share_one_rendering_and_match_the_python_functions(noisy_versions, capsys, monkeypatch):
    originals, scorer_class = [], facade.ReferenceScorer
    monkeypatch.setattr(facade, "ReferenceScorer", lambda asset: originals.append(asset) or scorer_class(asset))
    mild, strong = run_json(capsys, "blob.ply", "mild", "<b>", "--metrics", "pcqm")
    assert len(originals) == 1
    assert strong["reference_score"] < mild["reference_score"] < 4.6
    assert 0 < mild["pcqm"] < strong["pcqm"]
    assert mild["score"] is None
    assert pitqmm.compute_reference_score(noisy_versions, "mild/r1.ply") == mild["reference_score"]
    assert pitqmm.Reference("blob.ply").compute_score(noisy_versions) == pytest.approx(4.6)


def test_report_and_heat_maps_cover_each_version(noisy_versions, capsys, monkeypatch):
    monkeypatch.setattr(comparison_page, "MAX_SECTION_COUNT", 1)
    arguments = ("blob.ply", "mild", "<b>", "gone.ply", "--report", "r.html", "--heatmap", "maps")
    for _ in range(2):
        records = run_json(capsys, *arguments, expected_status=1)
    assert [Path(record["heatmap"]) for record in records[:2]] == [
        Path("maps", c, "r1.damage.ply") for c in ("mild", "<b>")
    ]
    assert len(pitqmm.read_cloud(records[1]["heatmap"])) == len(noisy_versions)
    page = Path("r.html").read_text()
    assert page.count("<img") == 9
    assert re.search(r"</span> &lt;b&gt;.r1.ply</h2>", page)
    assert "<b>/" not in page
    assert "gone.ply: no such file" in page


def test_meshes_get_a_reference_score_and_no_pcqm(capsys):
    mesh = trimesh.creation.icosphere(2)
    mesh.export("mesh.glb")
    trimesh.Trimesh(mesh.vertices, mesh.faces[::-1]).export("reordered.glb")
    trimesh.creation.icosphere(1).export("coarse.glb")
    same, coarse, _ = run_json(capsys, "mesh.glb", "reordered.glb", "coarse.glb", "--metrics", "pcqm")
    assert same["reference_score"] == pytest.approx(4.6, abs=0.01)
    assert coarse["reference_score"] < 4.4
    assert (coarse["pcqm"], coarse["bitstream"]) == (None, "coarse.glb")


def test_scale_mismatch_is_an_error_unless_the_check_is_off(noisy_versions, capsys):
    write_ply("half.ply", Cloud(noisy_versions.xyz / 2, noisy_versions.rgb))
    assert run_json(capsys, "blob.ply", "half.ply", expected_status=1)[0]["error"].count("half.ply") == 1
    assert run_json(capsys, "blob.ply", "half.ply", "--no-frame-check")[0]["reference_score"] < 3
