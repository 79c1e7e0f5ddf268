"""The overwrite policy and the read scope, through each command."""

import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from PIL import Image

import meshqa.__main__
import pitqmm.__main__
from pitqmm.scoring.choice import choose
from pitqmm.scoring.scorer import Scorer

PROGRAMS = {"pitqmm": pitqmm.__main__.main, "meshqa": meshqa.__main__.main}
WRITING_COMMANDS = [
    "pitqmm score --csv s.csv --report s.html --heatmap s.ply",
    "pitqmm inspect --views s.png",
    "meshqa score --csv s.csv --heatmap s.ply",
]
READING_COMMANDS = ["pitqmm score", "pitqmm inspect", "meshqa score", "meshqa features --features paper"]


def run_command(command):
    program, *arguments = command.split()
    return PROGRAMS[program](arguments)


def read_outputs():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def write_textured_mesh(path, texture_name):
    sphere = trimesh.creation.icosphere(2)
    vertices = sphere.vertices * np.random.default_rng(0).uniform(0.95, 1.05, (len(sphere.vertices), 1))
    lines = [f"mtllib {path.stem}.mtl", "usemtl skin"]
    lines += [f"v {x} {y} {z}\nvt {(x + 1.1) / 2.2} {(y + 1.1) / 2.2}" for x, y, z in vertices]
    lines += [f"f {a}/{a} {b}/{b} {c}/{c}" for a, b, c in sphere.faces + 1]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    path.with_suffix(".mtl").write_text(f"newmtl skin\nmap_Kd {texture_name}\n")


@pytest.fixture(autouse=True)
def create_assets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("scans", "private", "textures"):
        write_textured_mesh(Path(directory, "mesh.obj"), "photo.png")
        Image.new("RGB", (8, 8), "red").save(Path(directory, "photo.png"))
    Path("upload").mkdir()


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_command_keeps_outputs_unless_a_file_succeeds_and_they_are_unedited(command, capsys):
    assert run_command(f"{command} scans") == 0
    expected = read_outputs()
    assert sorted(map(str, expected)) == sorted(word for word in command.split() if word.startswith("s."))
    assert run_command(f"{command} scnas") == 1
    assert "nothing was written; left unchanged: s." in capsys.readouterr().err
    assert run_command(f"{command} upload") == 1
    assert read_outputs() == expected

    inodes = {path: path.stat().st_ino for path in expected}
    assert run_command(f"{command} private") == 0
    assert all(path.stat().st_ino != inode for path, inode in inodes.items())

    for path, content in expected.items():
        path.write_bytes(content + b"note")
    assert run_command(f"{command} scans") == 1
    assert capsys.readouterr().err.count("was edited") == len(expected)
    assert read_outputs() == {path: content + b"note" for path, content in expected.items()}


@pytest.mark.parametrize("command", READING_COMMANDS)
@pytest.mark.parametrize(("link", "target"), [("upload/link.obj", "private/mesh.obj"), ("upload/link", "private")])
def test_command_refuses_link_that_leaves_the_directory(command, link, target, capsys):
    Path(link).symlink_to(Path(target).absolute())
    Path("upload/mesh.mtl").write_text("newmtl skin\n")
    assert run_command(f"{command} upload --json") == 1
    record = json.loads(capsys.readouterr().out)
    assert record["file"] == link
    assert target in record["error"]
    assert "--allow-directory" in record["error"]
    assert run_command(f"{command} upload --allow-directory private") == 0


@pytest.mark.parametrize("texture_name", ["../private/photo.png", "../textures/photo.png", "link.png"])
def test_score_refuses_texture_outside_the_directory(texture_name, capsys):
    write_textured_mesh(Path("upload/up.obj"), texture_name)
    Path("upload/link.png").symlink_to("../private/photo.png")
    assert run_command("pitqmm score upload --report s.html --json") == 1
    assert "--allow-directory" in json.loads(capsys.readouterr().out)["error"]
    assert not Path("s.html").exists()
    assert run_command("pitqmm inspect upload --allow-directory private --allow-directory textures --json") == 0
    assert json.loads(capsys.readouterr().out)["mean_color"] == [255, 0, 0]


def test_report_has_no_pictures_of_glb_whose_texture_is_outside_the_directory(reference):
    upload = reference / "faults/formats/upload"
    assert pitqmm.__main__.main(["score", str(upload), "scans", "--report", "s.html"]) == 1
    assert Path("s.html").read_text().count("<section") == 1
    assert "--allow-directory" in Path("s.html").read_text()


def test_locate_refuses_texture_outside_the_directory(monkeypatch, capsys):
    monkeypatch.setattr(Scorer, "_judge", lambda *_: None)  # the network needs a download, and is not reached
    write_textured_mesh(Path("upload/up.obj"), "../textures/photo.png")
    assert run_command("pitqmm locate upload --json") == 1
    assert "--allow-directory" in json.loads(capsys.readouterr().out)["error"]


def test_scorer_reads_sibling_textures_and_allowed_directories_only():
    write_textured_mesh(Path("upload/ordinary.obj"), "../textures/photo.png")
    write_textured_mesh(Path("upload/up.obj"), "../private/photo.png")
    expected = Scorer(choose(None)).score("upload/ordinary.obj")
    with pytest.raises(pitqmm.PitqmmError, match=r"private.photo\.png"):
        Scorer(choose(None)).score("upload/up.obj")
    assert Scorer(choose(None), allowed_directories=["private"]).score("upload/up.obj") == expected
