import struct

import numpy as np
import pytest
from PIL import Image

from pitqmm.io import fields, numbers
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_cloud, read_mesh
from pitqmm.io.write import write_ply

ENCODINGS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
TYPES = {"b": "char", "B": "uchar", "h": "short", "H": "ushort", "i": "int", "I": "uint", "f": "float", "d": "double"}
XYZ = [(1, 2, 3), (4, 5, 6), (7, 8, 0), (0, 9, 9), (5, 0, 1)]


def ply(encoding, names, codes, rows, faces=(), count=None, newline="\n"):
    header = ["ply", f"format {encoding} 1.0", f"element vertex {count or len(rows)}"]
    header += [f"property {TYPES[code]} {name}" for name, code in zip(names.split(), codes, strict=True)]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header", ""]
    records = [(codes, row) for row in rows] + [("B" + "i" * len(face), (len(face), *face)) for face in faces]
    if order := ENCODINGS[encoding]:
        return newline.join(header).encode() + b"".join(struct.pack(order + c, *row) for c, row in records)
    return (newline.join(header) + "".join(" ".join(map(str, row)) + newline for _, row in records)).encode()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("code", TYPES)
def test_any_type_in_any_encoding(save, encoding, code):
    cloud = read_cloud(save("a.ply", ply(encoding, "x y z", code * 3, XYZ)))
    np.testing.assert_array_equal(cloud.xyz, XYZ)
    assert cloud.rgb is None and cloud.xyz.dtype == (np.float32 if code == "f" else np.float64)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("names", "code", "stored"),
    [
        ("red green blue", "B", (255, 102, 0)),
        ("diffuse_red diffuse_green diffuse_blue", "B", (255, 102, 0)),
        ("blue green red", "B", (0, 102, 255)),
        ("R G B", "f", (1, 0.4, 0)),
        ("red green blue", "d", (255, 102, 0)),
        ("red green blue", "H", (65535, 102 * 257, 0)),
        ("red green blue", "H", (255, 102, 0)),
        ("f_dc_0 f_dc_1 f_dc_2", "f", (9, -0.1 / 0.28209479, -9)),
        ("scalar_f_dc_0 scalar_f_dc_1 scalar_f_dc_2", "f", (9, -0.1 / 0.28209479, -9)),
        ("rgb", "f", (0xFF6600,)),
        ("rgb", "d", (0xFF6600,)),
        ("rgb", "I", (0xFFFF6600,)),
    ],
)
def test_colours(save, encoding, names, code, stored):
    data = ply(encoding, f"x y z {names}", "fff" + code * len(stored), [(*point, *stored) for point in XYZ])
    assert read_cloud(save("a.ply", data)).rgb.tolist() == [[255, 102, 0]] * len(XYZ)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_line_endings_do_not_eat_data(save, encoding, newline):
    rows = [(10, 13, 10), (13, 10, 13)]
    np.testing.assert_array_equal(
        read_cloud(save("a.ply", ply(encoding, "x y z", "BBB", rows, newline=newline))).xyz, rows
    )


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_blocks_join_up(save, monkeypatch, encoding):
    monkeypatch.setattr(fields, "_BLOCK_BYTES", 50)
    monkeypatch.setattr(numbers, "_BLOCK_BYTES", 7)
    rows, faces = np.arange(300).reshape(-1, 3).tolist(), [[0, 1, 2], [97, 98, 99]]
    mesh = read_mesh(save("a.ply", ply(encoding, "x y z", "iii", rows, faces)))
    assert (mesh.vertices.tolist(), mesh.faces.tolist()) == (rows, faces)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_mixed_polygons(save, encoding):
    house = [(1, 2, 0), (0, 1, 0), (0, 0, 0), (2, 0, 0), (2, 1, 0)]
    mesh = read_mesh(save("a.ply", ply(encoding, "x y z", "fff", house, [(0, 1, 2), (1, 2), (1, 2, 3, 4)])))
    assert mesh.faces.tolist() == [[0, 1, 2], [1, 2, 3], [1, 3, 4]]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("faces", [[], [(0, 1, 2), (1, 2, 3)], [(0, 1, 2), (1, 2, 3, 4)]])
def test_a_cut_anywhere_is_refused(save, refusal, encoding, faces):
    data = ply(encoding, "x y z", "fff", XYZ, faces).removesuffix(b"\n")
    for size in range(4, len(data)):
        assert "truncated" in refusal(save(f"{size}.ply", data[:size]))


def test_a_cut_inside_the_last_number_is_refused(save, refusal):
    data = ply("ascii", "x y z", "fff", [[f"{i / 8:.4f}"] * 3 for i in range(20)])
    assert len(read_cloud(save("a.ply", data[:-1]))) == 20
    assert "inside the last number" in refusal(save("a.ply", data[:-3]))
    one_face = ply("ascii", "x y z", "fff", [(i, i % 2, f"{i / 8:.4f}") for i in range(20)], [(0, 1, 2)])
    assert len(read_mesh(save("a.ply", one_face[:-1])).faces) == 1


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("count", "cause"), [(10**15, "truncated"), (6, "truncated"), (4, "than its header declares")])
def test_a_header_that_lies(save, refusal, encoding, count, cause):
    assert cause in refusal(save("a.ply", ply(encoding, "x y z", "fff", XYZ, count=count)))


def test_lists_among_the_vertex_properties_are_skipped(save):
    header = "ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty list uchar int cameras\n"
    path = save("a.ply", header + "property float y\nproperty float z\nend_header\n1 2 8 9 2 3\n4 0 5 6\n")
    assert read_cloud(path).xyz.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_bad_values(save, refusal):
    assert "not among the 5" in refusal(save("a.ply", ply("ascii", "x y z", "fff", XYZ, [(0, 1, 5)])))
    assert "300" in refusal(save("a.ply", ply("ascii", "x y z r g b", "fffBBB", [(1, 2, 3, 300, 0, 0)])))
    assert "no z" in refusal(save("a.ply", ply("ascii", "x y w", "fff", XYZ)))
    assert "twice" in refusal(save("a.ply", ply("ascii", "x y y", "fff", XYZ)))


def test_texture_and_face_colours(save, refusal, tmp_path):
    def square(comment):
        header = f"ply\nformat ascii 1.0\n{comment}element vertex 4\n" + "".join(f"property float {a}\n" for a in "xyz")
        header += "element face 1\nproperty list uchar int vertex_indices\nproperty list uchar float texcoord\n"
        header += "".join(f"property uchar {name}\n" for name in ("red", "green", "blue"))
        return save("a.ply", header + "end_header\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n4 0 1 2 3 8 0 0 1 0 1 1 0 1 7 8 9\n")

    Image.fromarray(np.array([[[255, 0, 0]], [[0, 0, 255]]], np.uint8)).save(tmp_path / "my skin.png")
    cloud = read_cloud(square("comment TextureFile my skin.png\n"))
    assert (cloud.rgb[cloud.xyz[:, 1] > 0.75] == [255, 0, 0]).all()
    assert (cloud.rgb[cloud.xyz[:, 1] < 0.25] == [0, 0, 255]).all()
    assert (read_cloud(square("")).rgb == [7, 8, 9]).all()
    assert "texture 'a_skin.png' is missing" in refusal(square("comment TextureFile <this>_skin.png\n"))


def test_a_vertex_may_take_several_lines(save):
    rows = [(*point, "\n", 200, 100, 50) for point in XYZ]
    data = ply("ascii", "x y z red green blue", "fffBBB", rows)
    cloud = read_cloud(save("a.ply", data))
    assert np.array_equal(cloud.xyz, XYZ) and cloud.rgb.tolist() == [[200, 100, 50]] * 5
    with_face = ply("ascii", "x y z red green blue", "fffBBB", rows, [(0, 1, 4)])
    assert read_mesh(save("a.ply", with_face)).faces.tolist() == [[0, 1, 4]]


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_writing_loses_nothing(tmp_path, kind):
    rng = np.random.default_rng(0)
    cloud = Cloud((5e6 + rng.random((50, 3))).astype(kind), rng.integers(256, size=(50, 3)), rng.random((50, 3)))
    write_ply(tmp_path / "a.ply", cloud)
    again = read_cloud(tmp_path / "a.ply", normals=True)
    for name in ("xyz", "rgb", "normals"):
        np.testing.assert_array_equal(getattr(again, name), getattr(cloud, name), strict=True)
