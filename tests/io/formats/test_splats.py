import gzip
import struct
from compression import zstd

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from pitqmm.io.opacity import convert_logits_to_alpha
from pitqmm.io.read import read_cloud, read_mesh

XYZ = np.array([[1, 2, 3], [-4, 5.5, -0.25]])
BROWN = [200, 100, 50]


def spz(version, count=2, alpha=(255, 255)):
    fixed = b"".join(int(value * 4096).to_bytes(3, "little", signed=True) for value in XYZ.flat)
    colour = np.rint(((np.divide(BROWN, 255) - 0.5) / 0.28209479 * 0.15 + 0.5) * 255).astype(np.uint8)
    streams = [
        XYZ.astype("<f2").tobytes() if version == 1 else fixed,
        bytes(alpha),
        colour.tobytes() * 2,
        bytes(6),
        bytes(8),
    ]
    header = struct.pack("<4sIIBBB", b"NGSP", version, count, 0, 12, 0)
    if version < 4:
        return gzip.compress(header + b"\0" + b"".join(streams))
    frames = [zstd.compress(stream) for stream in streams]
    contents = [struct.pack("<QQ", len(frame), len(stream)) for frame, stream in zip(frames, streams, strict=True)]
    return b"".join([header, struct.pack("<BI12x", 5, 32), *contents, *frames])


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_spz(save, refusal, version):
    cloud = read_cloud(save("a.spz", spz(version)))
    np.testing.assert_array_equal(cloud.xyz, XYZ)
    np.testing.assert_allclose(cloud.rgb, [BROWN] * 2, atol=1)
    assert "truncated" in refusal(save("a.spz", spz(version)[:-3]))
    assert "truncated" in refusal(save("a.spz", spz(version, count=10**8)))


def test_a_later_spz_is_not_called_damaged(save, refusal):
    assert "version 5, which is not supported" in refusal(save("a.spz", spz(5)))


@pytest.mark.parametrize("colour_range", [False, True])
def test_compressed_ply(save, colour_range):
    names = [f"{end}_{axis}" for axes in ("xyz", "rgb")[: 1 + colour_range] for end in ("min", "max") for axis in axes]
    chunks = np.float32([[0, 0, 0, 1, 2, 3, 0, 0, 0, 1, 1, 1], [10, 10, 10, 14, 15, 16, 0.2, 0, 0, 0.2, 0.5, 0]])
    splats = np.tile(np.array([0x7FF << 21 | 0x7FF, 0, 0, 0xC86432FF], "<u4"), (257, 1))
    header = ["ply", "format binary_little_endian 1.0", "element chunk 2", *(f"property float {n}" for n in names)]
    header += ["element vertex 257", *(f"property uint packed_{n}" for n in ("position", "rotation", "scale", "color"))]
    body = chunks[:, : len(names)].tobytes() + splats.tobytes()
    cloud = read_cloud(save("a.ply", "\n".join([*header, "end_header\n"]).encode() + body))
    assert cloud.xyz[255:].tolist() == [[1, 0, 3], [14, 10, 16]]
    assert cloud.rgb[255:].tolist() == [BROWN, [51, 50, 0] if colour_range else BROWN]


# Opacities of 95%, 0.005%, 1% and 5%; the colour is BROWN.
SPLAT_FIELDS = ["x", "y", "z", "scale_0", "opacity", "f_dc_0", "f_dc_1", "f_dc_2"]
SPLAT_ROWS = [
    [index, 0.5, index % 2, -3.5, logit, 1.0079, -0.3823, -1.0774] for index, logit in enumerate([2.9, -10, -4.6, -2.9])
]


def format_rows(separator):
    return "".join(separator.join(map(str, row)) + "\n" for row in SPLAT_ROWS)


def format_ply(fields=SPLAT_FIELDS, face_header="", faces=""):
    properties = "".join(f"property float {field}\n" for field in fields)
    return f"ply\nformat ascii 1.0\nelement vertex 4\n{properties}{face_header}end_header\n{format_rows(' ')}{faces}"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.ply", format_ply()),
        ("a.csv", ",".join(SPLAT_FIELDS) + "\n" + format_rows(",")),
        ("a.csv", "Export\n\n" + ";".join(SPLAT_FIELDS).upper() + "\n" + format_rows(";").replace(".", ",")),
    ],
    ids=["ply", "csv", "spreadsheet"],
)
def test_read_cloud_keeps_visible_splats_with_their_colours(save, name, content):
    cloud = read_cloud(save(name, content))
    assert cloud.xyz[:, 0].tolist() == [0, 3]
    assert cloud.rgb.tolist() == [BROWN] * 2


def test_read_cloud_ignores_opacity_field_of_other_clouds(save):
    assert len(read_cloud(save("a.ply", format_ply(["x", "y", "z", "a", "opacity", "b1", "b2", "b3"])))) == 4
    assert len(read_cloud(save("a.csv", "x,y,z,opacity\n1.5,2,3,low\n4,5,6,high\n"))) == 2


def test_read_mesh_keeps_vertices_with_splat_fields(save):
    content = format_ply(face_header="element face 1\nproperty list uchar int vertex_indices\n", faces="3 0 1 2\n")
    assert len(read_mesh(save("a.ply", content)).vertices) == 4


def test_read_cloud_names_missing_harmonic_column(save, refusal):
    assert "no f_dc_1 column" in refusal(save("a.csv", "x,y,z,f_dc_0,f_dc_2\n1.5,2,3,0.1,0.2\n"))
    assert "splats lack f_dc_0" in refusal(save("a.csv", "x,y,z,f_dc_0,f_dc_1,f_dc_2\n1.5,2,3,0.1,,0.2\n"))


@pytest.mark.parametrize("version", [2, 4])
def test_read_cloud_drops_invisible_spz_splats(save, refusal, version):
    assert read_cloud(save("a.spz", spz(version, alpha=(5, 6)))).xyz.tolist() == XYZ[1:].tolist()
    assert "all its 2 points are invisible" in refusal(save("a.spz", spz(version, alpha=(0, 1))))


def test_read_cloud_drops_invisible_compressed_ply_splats(save):
    header = ["ply", "format binary_little_endian 1.0", "element chunk 1"]
    header += [f"property float {end}_{axis}" for end in ("min", "max") for axis in "xyz"]
    header += ["element vertex 2", "property uint packed_position", "property uint packed_color", "end_header\n"]
    body = np.float32([0, 0, 0, 1, 2, 3]).tobytes() + np.uint32([0, 0xFFFFFF01, 0xFFFFFFFF, 0xC8643280]).tobytes()
    cloud = read_cloud(save("a.ply", "\n".join(header).encode() + body))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == ([[1, 2, 3]], [BROWN])


def test_read_cloud_drops_invisible_gltf_splats(gltf):
    path = gltf.save_points(np.float32(XYZ), **{"KHR_gaussian_splatting:OPACITY": np.float32([0.01, 0.9])})
    assert read_cloud(path).xyz.tolist() == XYZ[1:].tolist()


@given(st.floats(-1e30, 1e30))
def test_convert_logits_to_alpha_is_the_sigmoid(logit):
    assert convert_logits_to_alpha(np.array([logit]))[0] == pytest.approx(255 * expit(logit), abs=0.501)
