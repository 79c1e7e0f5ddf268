import numpy as np
import pytest
from PIL import Image

from pitqmm.common.errors import PitqmmError
from pitqmm.io.read import read_file, read_mesh

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
TWO_MATERIALS = f"""mtllib my things.mtl
{TRIANGLE}vt 0 0
vt 1 0
vt 0 1
usemtl skin
f 1/1 2/2 3/3
v 0 0 1
v 1 0 1
v 0 1 1
usemtl paint
f -3 -2 -1
"""


def library(save, texture):
    save("my things.mtl", f"newmtl skin\nKd 1 1 1\nmap_Kd {texture}\n\nnewmtl paint\n\tKd 0 0.4 1\n")
    return save("a.obj", TWO_MATERIALS)


def test_vertices_are_kept_as_written(save):
    text = f"\ufeff{TRIANGLE}f -3//1 -2//1 -1//1 # first\r\n\tv\t1 1 0\nv 9 9 9\nf 1/1 2/2 \\\n 4/3 3/1"
    mesh = read_mesh(save("a.obj", text))
    assert len(mesh.vertices) == 5 and mesh.faces.tolist() == [[0, 1, 2], [0, 1, 3], [0, 3, 2]]


@pytest.mark.parametrize(
    "name", ["skin 1.png", "-s 1 1 1 -imfchan l -bm 1e-1 -clamp on skin 1.png", r"C:\art\SKIN 1.PNG"]
)
def test_each_material_colours_its_faces(save, tmp_path, name):
    Image.new("RGB", (2, 2), (200, 10, 20)).save(tmp_path / "skin 1.png")
    cloud = read_file(library(save, name), points=200).cloud
    np.testing.assert_array_equal(cloud.rgb, np.where(cloud.xyz[:, 2:] == 0, [200, 10, 20], [0, 102, 255]))


@pytest.mark.parametrize("name", ["gone.png", "https://example.invalid/gone.png"])
def test_a_missing_texture_is_refused(save, refusal, monkeypatch, name):
    monkeypatch.setattr("socket.socket", None)
    assert f"texture '{name}' is missing" in refusal(library(save, name))
    assert len(read_mesh(library(save, name)).faces) == 2


def test_a_missing_library_or_material_is_refused_where_it_matters(save, refusal):
    assert "library 'my things.mtl' is missing" in refusal(save("a.obj", TWO_MATERIALS))
    assert read_file(save("b.obj", f"mtllib gone.mtl\n{TRIANGLE}f 1 2 3\n"), points=9).faces == 1
    save("my things.mtl", "newmtl paint\nKd 0 0 1\n")
    assert "material 'skin' is not in its library" in refusal(save("a.obj", TWO_MATERIALS))


def test_a_damaged_texture_stops_sampling_but_not_geometry(save):
    save("skin.png", b"\x89PNG")
    path = library(save, "skin.png")
    assert len(read_mesh(path).faces) == 2
    with pytest.raises(PitqmmError, match=r"texture 'skin\.png'"):
        read_file(path, points=9)


@pytest.mark.parametrize("end", ["v 1 2", "v", "f 1 2", "f 1/1 2/2 3", "f 1 2 4", "f 0 1 2", "f 1 2 x"])
def test_broken_statements_are_refused(save, refusal, end):
    assert "truncated" in (message := refusal(save("a.obj", TRIANGLE + end))) or "damaged" in message


def test_an_overbright_material_is_not_taken_for_a_black_one(save):
    save("my things.mtl", "newmtl skin\nKd 1.2 1 0.4\nnewmtl paint\nKd 255 255 102\n")
    assert (read_file(save("a.obj", TWO_MATERIALS), points=50).cloud.rgb == [255, 255, 102]).all()


RED, BLUE = [255, 0, 0], [0, 0, 255]


def colour_at(save, uv, texture):
    save("a.mtl", f"newmtl skin\nmap_Kd {texture}\n")
    path = save("a.obj", f"mtllib a.mtl\n{TRIANGLE}vt {uv}\nf 1/1 2/1 3/1\n")
    return read_file(path, points=1).cloud.rgb[0].tolist()


@pytest.mark.parametrize(
    ("options", "uv", "colour"),
    [
        ("", "0.25", RED),
        ("-o 0.5", "0.25 0", BLUE),
        ("-s 3 1 1", "0.25 0", BLUE),
        ("-s 3 1 -o 0.5 0", "0.25 0", RED),
        ("-clamp on", "1.25 0", BLUE),
        ("-mm 0.2 0.4", "0.25 0", [153, 51, 51]),
    ],
)
def test_texture_options(save, tmp_path, options, uv, colour):
    (tmp_path / "maps").mkdir()
    Image.fromarray(np.uint8([[RED, BLUE]])).save(tmp_path / "maps/skin.png")
    assert colour_at(save, uv, rf"{options} Maps\Skin.png") == colour


@pytest.mark.parametrize(("token", "label"), [("<UDIM>", "1012"), ("<UVTILE>", "u2_v2")])
def test_texture_tiles(save, tmp_path, token, label):
    Image.fromarray(np.uint8([[RED, BLUE]])).save(tmp_path / f"t.{label}.png")
    assert colour_at(save, "1.75 1.5", f"t.{token}.png") == BLUE
    with pytest.raises(PitqmmError, match="is missing"):
        colour_at(save, "0.5 0.5", f"t.{token}.png")


def test_a_texture_past_pillows_limit_is_read_in_strips(save, tmp_path, monkeypatch):
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 1)
    monkeypatch.setattr("pitqmm.io.images.STRIP_PIXELS", 1)
    Image.fromarray(np.uint8([[RED], [RED], [BLUE]])).convert("P").save(tmp_path / "t.png")
    assert (colour_at(save, "0 0", "t.png"), colour_at(save, "0 1", "t.png")) == (BLUE, RED)
    assert Image.MAX_IMAGE_PIXELS == 16384**2


def test_faces_of_fewer_than_three_corners_are_skipped(save):
    assert read_mesh(save("a.obj", f"{TRIANGLE}f 1 2\nf\nf 1 2 3\nf 3\n")).faces.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize(("head", "other"), [("", [180] * 3), ("mtllib a.mtl\n", BLUE)])
def test_partly_coloured_vertices(save, head, other):
    save("a.mtl", "newmtl paint\nKd 0 0 1\n")
    red = "v 0 0 1 1 0 0\nv 1 0 1 1 0 0\nv 0 1 1 1 0 0\n"
    cloud = read_file(save("a.obj", f"{head}{red}{TRIANGLE}f 1 2 3\nf 4 5 6\n"), points=50).cloud
    np.testing.assert_array_equal(cloud.rgb, np.where(cloud.xyz[:, 2:] == 1, RED, other))


def test_zbrush_vertex_colours(save):
    cloud = read_file(save("a.obj", f"{TRIANGLE}#MRGB ffc86432ff0000ff\n#MRGB ffff0000\n")).cloud
    assert cloud.rgb.tolist() == [[200, 100, 50], BLUE, RED]


def test_what_is_cut_or_not_polygons_is_refused(save, refusal):
    assert "truncated" in refusal(save("a.obj", "v 0 0 0 1 0 0\nv 1 0 0 1"))
    assert "free-form" in refusal(save("a.obj", f"{TRIANGLE}cstype bezier\nsurf 0 1 0 1 1 2 3\n"))
