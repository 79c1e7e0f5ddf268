from pathlib import Path

import pytest

from pitqmm import PitqmmError
from pitqmm.common.folders import expand_folders


def test_a_folders_search_follows_links_and_skips_what_is_hidden_or_unwanted(tmp_path):
    for name in ("scans/a.PLY", "scans/.venv/b.ply", "scans/._a.ply", "scans/notes.txt", "more/c.ply"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "scans/linked").symlink_to(tmp_path / "more")
    (tmp_path / "scans/loop").symlink_to(tmp_path / "scans")
    found = expand_folders([tmp_path / "scans"], [".ply"], allowed_directories=[tmp_path / "more"])
    assert found == [tmp_path / "scans/a.PLY", tmp_path / "scans/linked/c.ply"]
    with pytest.raises(PitqmmError, match="holds no"):
        expand_folders([tmp_path / "more"], [".ply"], skip=lambda path: path.stem == "c")


def test_a_folders_search_names_the_3d_files_that_it_skips(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("pitqmm.common.folders.log.warning", warnings.append)
    for name in ("a.ply", "b.FBX", "c.ply.gz", "skin.png", "notes.txt", "mos.csv"):
        (tmp_path / name).write_text("Scanned on 3 4 2020\n" * 3)
    (tmp_path / "d.txt").write_text("1.5 -2 3e2\n" * 3)
    (tmp_path / "e.ply").symlink_to(tmp_path / "gone.ply")
    assert expand_folders([tmp_path], [".csv"]) == [tmp_path / "mos.csv"] and not warnings
    assert expand_folders([tmp_path], [".ply"]) == [tmp_path / "a.ply"]
    assert len(warnings) == 1 and "skipped b.FBX, c.ply.gz, d.txt, e.ply;" in warnings[0]


def test_expand_folders_does_not_open_or_list_link_targets_outside_the_directory(tmp_path, monkeypatch):
    (private := tmp_path / "private").mkdir()
    (upload := tmp_path / "upload").mkdir()
    for name in ("secret.ply", "points.txt", "table.csv"):
        (private / name).write_text("1 2 3\n" * 3)
        (upload / f"link-{name}").symlink_to(private / name)
    (upload / "directory").symlink_to(private)
    (upload / "a.ply").touch()
    (upload / "internal.ply").symlink_to("a.ply")
    monkeypatch.setattr(Path, "open", lambda path, *_, **__: pytest.fail(f"opened {path}"))
    found = expand_folders([upload], [".ply", ".csv"])
    assert [path.name for path in found] == ["a.ply", "directory", "internal.ply", "link-secret.ply", "link-table.csv"]


def test_expand_folders_keeps_the_repr_that_stored_shards_hash(tmp_path):
    (tmp_path / "a.ply").touch()
    assert repr(expand_folders([tmp_path], [".ply"])) == repr([tmp_path / "a.ply"])


def test_expand_folders_skips_result_tables_and_heat_maps(tmp_path):
    for name, text in {"scores.csv": "file,score", "edited.csv": '"File";MOS', "cloud.csv": "file,X,Y,Z"}.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig")
    for name in ("a.damage.ply", "a.roughness.ply"):
        (tmp_path / name).touch()
    assert expand_folders([tmp_path], [".ply", ".csv"]) == [tmp_path / "cloud.csv"]
