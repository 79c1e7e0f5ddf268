import io
import struct

import numpy as np
import pytest

from pitqmm.common.errors import PitqmmError
from pitqmm.io.images import decode_image
from pitqmm.io.read import read_asset, read_file

BROWN, LINEAR_BROWN, BLUE = [200, 100, 50], [0.5776, 0.1274, 0.0319], [0, 0, 255]


def encode_ktx2(block_colours, side=None, vk_format=0):
    """A KTX2 file with a column of solid 4 x 4 UASTC blocks, one for each RGBA colour."""
    data = b"".join(
        (0b10111 | int.from_bytes(bytes(rgba), "little") << 5).to_bytes(16, "little") for rgba in block_colours
    )
    descriptor = struct.pack(
        "<IIHH4B4B8BHBB4xII", 44, 0, 2, 40, 166, 1, 2, 0, 3, 3, 0, 0, 16, *[0] * 7, 0, 127, 3, 0, 2**32 - 1
    )
    header = struct.pack("<9I", vk_format, 1, side or 4, side or 4 * len(block_colours), 0, 0, 1, 1, 0)
    index = struct.pack("<4I5Q", 104, len(descriptor), 0, 0, 0, 0, 160, len(data), len(data))
    return (b"\xabKTX 20\xbb\r\n\x1a\n" + header + index + descriptor).ljust(160, b"\0") + data


def encode_exr(tmp_path, channels, **header):
    openexr = pytest.importorskip("OpenEXR")
    openexr.File(header, channels).write(str(tmp_path / "a.exr"))
    return (tmp_path / "a.exr").read_bytes()


def decode_bytes(data, **options):
    return decode_image(io.BytesIO(data), "'a'", **options)


def test_read_asset_decodes_ktx2_texture(gltf):
    pytest.importorskip("opengl_basisu")
    image = gltf.add("images", bufferView=gltf.view(encode_ktx2([[*BROWN, 255], [*BLUE, 77]])))
    gltf.paint({"index": gltf.add("textures", extensions={"KHR_texture_basisu": {"source": image}})}, alphaMode="BLEND")
    gltf["extensionsRequired"] = ["KHR_texture_basisu"]
    assert gltf.colour() == BROWN
    (part,) = read_asset(gltf.path)
    assert part.texture[:, 0].tolist() == [BROWN] * 4 + [BLUE] * 4
    assert part.alpha_map.pixels[:, 0, 0].tolist() == [255] * 4 + [77] * 4


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encode_ktx2([[*BROWN, 255]])[:-1], "damaged"),
        (encode_ktx2([[*BROWN, 255]], side=60_000), "too large|damaged"),
        (encode_ktx2([[*BROWN, 255]], vk_format=37), "not supported .* save it as ETC1S, UASTC or PNG"),
    ],
    ids=["truncated", "oversized", "uncompressed"],
)
def test_decode_image_refuses_bad_ktx2(data, expected):
    pytest.importorskip("opengl_basisu")
    with pytest.raises(PitqmmError, match=expected):
        decode_bytes(data)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_read_file_encodes_exr_texture_as_srgb(tmp_path, save, dtype):
    encode_exr(tmp_path, {"RGB": np.array([[LINEAR_BROWN], [[-1, np.nan, 9]]], dtype)})
    save("a.mtl", "newmtl paint\nmap_Kd a.exr\n")
    path = save("a.obj", "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 1 1 0\nvt 0.5 0.75\nf 1/1 2/1 3/1\n")
    assert read_file(path, points=1).cloud.rgb.tolist() == [BROWN]
    assert read_asset(path)[0].texture[:, 0].tolist() == [BROWN, BLUE]


def test_decode_image_keeps_exr_data_and_alpha_linear(tmp_path):
    data = encode_exr(tmp_path, {"RGBA": np.float32([[[0.2, 0.4, 1, 0.6]]])})
    rgb, alpha = decode_bytes(data, with_alpha=True, is_colour=False)
    assert (rgb.tolist(), alpha.tolist()) == ([[[51, 102, 255]]], [[[153]]])


def test_decode_image_positions_exr_data_window(tmp_path):
    windows = {
        "dataWindow": (np.int32([1, 0]), np.int32([3, 0])),
        "displayWindow": (np.int32([0, 0]), np.int32([2, 1])),
    }
    data = encode_exr(tmp_path, {"Y": np.float32([[1, 0.5776, 1]])}, **windows)
    assert decode_bytes(data).rgb[..., 1].tolist() == [[0, 255, 200], [0, 0, 0]]


def test_decode_image_refuses_bad_exr(tmp_path, capfd):
    pixels = np.random.default_rng(0).random((32, 32, 3), np.float32)
    with pytest.raises(PitqmmError, match="damaged"):
        decode_bytes(encode_exr(tmp_path, {"RGB": pixels})[:-500])
    assert not capfd.readouterr().out  # it would corrupt the output of --json
    with pytest.raises(PitqmmError, match="has the channels 'Z'"):
        decode_bytes(encode_exr(tmp_path, {"Z": pixels[..., 0].copy()}))
    with pytest.raises(PitqmmError, match="too large"):
        decode_bytes(encode_exr(tmp_path, {"RGB": pixels}, displayWindow=(np.int32([0, 0]), np.int32([99_999] * 2))))


@pytest.mark.parametrize("data", [b"\x76\x2f\x31\x01", encode_ktx2([])], ids=["exr", "ktx2"])
def test_decode_image_names_missing_extra(monkeypatch, data):
    monkeypatch.setattr("pitqmm.common.extras.find_spec", lambda _: None)
    with pytest.raises(PitqmmError, match=r"its texture 'a' is in .* format; .*`textures` extra"):
        decode_bytes(data)
