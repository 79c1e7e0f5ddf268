import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pitqmm.__main__ import main
from pitqmm.cloud.sample import prepare
from pitqmm.io.read import read_cloud


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.xyz").write_text("5648349.895 2 3 255 0 10\nnan 0 0 0 0 0\n5648350.5 5 6 55 0 20\n")
    Path("b.ply").write_text("")
    Path("c.xyz").write_text("1 2 3\n")
    Path("notes.txt").write_text("not a cloud")


def test_a_folder_with_a_bad_file(capsys):
    assert main(["inspect", ".", "--json"]) == 1
    good, bad, colourless = map(json.loads, capsys.readouterr().out.splitlines())
    assert good == {
        "file": "a.xyz",
        "points": 2,
        "dropped": 1,
        "has_color": True,
        "mean_color": [155, 0, 15],
        "bounds": [[5648349.895, 2, 3], [5648350.5, 5, 6]],
        "mesh": None,
    }
    assert "empty" in bad["error"] and not colourless["has_color"] and colourless["mean_color"] is None


def test_text_and_views(capsys):
    assert main(["inspect", "a.xyz", "--views", "v.png"]) == 0
    assert "5648349.895 to 5648350.5" in capsys.readouterr().out
    sheet, views = np.asarray(Image.open("v.png")), prepare(read_cloud("a.xyz")).views
    np.testing.assert_array_equal(sheet[512 + 40 :, 512:1024], views[4, 40:])


def test_each_file_gets_its_own_views():
    assert main(["inspect", "a.xyz", "c.xyz", "--views", "v.png"]) == 0
    assert sorted(path.name for path in Path().glob("*.png")) == ["v-1-a.png", "v-2-c.png"]


def test_views_never_replace_a_cloud():
    assert main(["inspect", "--views", "a.xyz", "c.xyz"]) == 1
    assert len(read_cloud("a.xyz")) == 2


def test_columns(capsys):
    assert main(["inspect", "c.xyz", "--columns", "z,y,x", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bounds"][0] == [3, 2, 1]


def test_what_is_missing_is_shown(capsys):
    Path("d.obj").write_text("mtllib d.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nusemtl skin\nf 1 2 3\n")
    assert main(["inspect", "d.obj"]) == 0
    assert "unread  its material library 'd.mtl' is missing" in capsys.readouterr().out


def test_the_views_replace_earlier_views_but_no_other_picture(tmp_path, capsys):
    (cloud := tmp_path / "a.xyz").write_text("0 0 0\n1 2 3\n")
    Image.new("RGB", (2, 2)).save(tmp_path / "texture.png")
    statuses = [
        main(["inspect", str(cloud), "--views", str(tmp_path / f"{name}.png")]) for name in ("v", "v", "texture")
    ]
    assert statuses == [0, 0, 1] and "choose another --views" in capsys.readouterr().err
    assert Image.open(tmp_path / "texture.png").size == (2, 2)
