import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER, verify_checksum
from pitqmm.common.errors import PitqmmError
from pitqmm.common.outputs import check_outputs, collect_records, write_output, write_output_text
from pitqmm.ratings.result_table import write_record_table
from pitqmm.report.page import write_page

SUCCESS, FAILURE = {"file": "a.ply", "score": 3}, {"file": "b.ply", "error": "truncated"}


def write_table(path, records=(SUCCESS, FAILURE)):
    write_record_table(("file", "score", "error"), path, records)


def write_figure(path):
    from matplotlib.figure import Figure

    with write_output(path) as temporary_path:
        Figure(figsize=(1, 1)).savefig(
            temporary_path, format=path.suffix[1:], metadata={"Creator": CHECKSUM_PLACEHOLDER}
        )


WRITERS = {
    ".csv": write_table,
    ".html": lambda path: write_page(path, "base.html", title="x" * 1_500_000),
    ".json": lambda path: write_output_text(path, json.dumps({"checksum": CHECKSUM_PLACEHOLDER, "score": 3})),
    ".png": write_figure,
    ".svg": write_figure,
    ".pdf": write_figure,
}


def yield_then_interrupt(records):
    yield from records
    raise KeyboardInterrupt


@pytest.fixture
def logged_warnings(monkeypatch):
    monkeypatch.setattr("pitqmm.common.outputs.log.warning", (messages := []).append)
    return messages


@pytest.mark.parametrize("suffix", WRITERS)
def test_check_outputs_accepts_unedited_file_and_rejects_edited_file(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"output{suffix}")
    WRITERS[suffix](path)
    assert list(tmp_path.iterdir()) == [path]
    check_outputs({"--out": Path(shutil.copyfile(path, tmp_path / "copy"))})
    path.write_bytes(path.read_bytes() + b"\n")
    with pytest.raises(PitqmmError, match="was edited after pitqmm wrote it; choose another --out, or delete it"):
        check_outputs({"--out": path})


def test_embedded_checksum_keeps_png_crc_valid(tmp_path):
    write_figure(path := tmp_path / "plot.png")
    with Image.open(path) as image:
        assert image.info["Creator"] != CHECKSUM_PLACEHOLDER
        image.verify()


@given(data=st.data(), suffix=st.sampled_from([".csv", ".png"]))
def test_verify_checksum_detects_any_changed_byte(tmp_path_factory, data, suffix):
    WRITERS[suffix](path := tmp_path_factory.mktemp("edit") / f"output{suffix}")
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    assert not verify_checksum(path)


@pytest.mark.parametrize("line_order", [(0, 1), (0, 2), (0, 2, 1), (0, 1, 2, 2)])
def test_check_outputs_rejects_table_with_deleted_sorted_or_added_rows(tmp_path, line_order):
    write_table(path := tmp_path / "scores.csv")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[index] for index in line_order))
    with pytest.raises(PitqmmError, match="choose another --csv"):
        check_outputs({"--csv": path})


@pytest.mark.parametrize("content", ["file,score,checksum\r\na.ply,3,x1f2e3d4c\r\n", "file,score\na.ply,3\n"])
def test_check_outputs_rejects_file_without_checksum_unless_overwrite_applies(tmp_path, content):
    (path := tmp_path / "table.csv").write_text(content)
    with pytest.raises(PitqmmError, match=r"is not a replaceable output .* choose another --csv, or delete it"):
        check_outputs({"--csv": path}, overwrite={"--heatmap": True})
    with pytest.raises(PitqmmError, match="or pass --overwrite"):
        check_outputs({"--heatmap": [path]}, overwrite={"--heatmap": False})
    check_outputs({"--heatmap": [path]}, overwrite={"--heatmap": True})


def test_check_outputs_accepts_empty_file_and_rejects_read_only_file(tmp_path):
    (path := tmp_path / "scores.csv").touch()
    check_outputs({"--csv": path, "--report": None})
    path.chmod(0o444)
    with pytest.raises(PitqmmError, match="read-only; choose another --csv"):
        check_outputs({"--csv": path})


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_check_outputs_rejects_input_even_with_overwrite(tmp_path, create_link):
    write_table(path := tmp_path / "input.csv")
    create_link(link := tmp_path / "link.csv", path)
    with pytest.raises(PitqmmError, match="is also an input"):
        check_outputs({"--out": link}, inputs=[tmp_path / "missing", None, path], overwrite={"--out": True})


@pytest.mark.parametrize("name", ["out", "OUT", "directory/../out", "link", "out/page.html"])
def test_check_outputs_rejects_colliding_paths(tmp_path, name):
    (tmp_path / "link").symlink_to("out")
    with pytest.raises(PitqmmError, match=r"--csv and --report need a file each|where --csv writes a file"):
        check_outputs({"--csv": tmp_path / "out", "--report": tmp_path / name})


def test_write_output_keeps_file_that_was_edited_during_the_run(tmp_path):
    check_outputs({"--csv": (path := tmp_path / "scores.csv")})
    path.write_text("notes")
    with pytest.raises(PitqmmError, match=r"it was kept; the new results are in .*scores\.new\.csv"):
        write_table(path)
    assert path.read_text() == "notes"
    assert verify_checksum(tmp_path / "scores.new.csv")


def test_write_output_preserves_permissions(tmp_path):
    write_table(path := tmp_path / "scores.csv")
    path.chmod(0o600)
    write_table(path)
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("records", [[], [FAILURE]])
def test_collect_records_writes_nothing_without_a_success(tmp_path, records, logged_warnings):
    write_table(path := tmp_path / "scores.csv")
    expected = path.read_bytes()
    assert collect_records(records, (path, write_table), (tmp_path / "new.csv", write_table), (None, None)) == records
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected]
    assert logged_warnings == [
        f"No file succeeded, so nothing was written; left unchanged: {path}, {tmp_path / 'new.csv'}"
    ]


def test_collect_records_keeps_earlier_output_after_interruption(tmp_path, logged_warnings):
    path = tmp_path / "scores.csv"
    for name in ("first.ply", "second.ply", "third.ply"):
        with pytest.raises(KeyboardInterrupt):
            collect_records(yield_then_interrupt([{"file": name}]), (path, write_table))
    assert "first.ply" in path.read_text()
    assert "second.ply" in (tmp_path / "scores.incomplete.csv").read_text()
    assert "third.ply" in (tmp_path / "scores.incomplete-2.csv").read_text()
    assert "scores.incomplete.csv" in logged_warnings[0]


def test_collect_records_continues_after_a_writer_fails(tmp_path):
    def write_name(path, records):
        path.write_text(records[0]["file"])

    with pytest.raises(FileNotFoundError):
        collect_records([SUCCESS], (tmp_path / "missing/t.csv", write_name), (tmp_path / "page.html", write_name))
    assert (tmp_path / "page.html").read_text() == "a.ply"
