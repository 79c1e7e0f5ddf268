import struct

import laspy
import numpy as np
import pytest

from pitqmm.io.read import read_cloud

XYZ = [[665187.522, 5648349.895, 241.767], [665187.523, 5648349.896, 241.768]]
COUNT_AT, RECORDS_AT = 107, 100


def write(path, rgb=(0, 0, 0)):
    data = laspy.create(point_format=2, file_version="1.2")
    data.header.scales, data.header.offsets = [0.001] * 3, [665000, 5648000, 0]
    data.x, data.y, data.z = np.transpose(XYZ)
    data.red, data.green, data.blue = np.transpose([rgb, rgb])
    data.write(path)
    return path


@pytest.mark.parametrize("scale", [1, 256, 257])
def test_survey_detail_and_colour_depth(tmp_path, scale):
    cloud = read_cloud(write(tmp_path / "a.las", np.multiply([255, 102, 0], scale)))
    np.testing.assert_allclose(cloud.xyz, XYZ, rtol=0, atol=1e-6)
    assert cloud.rgb.tolist() == [[255, 102, 0]] * 2


def test_colours_that_are_all_zero_are_none(tmp_path):
    assert read_cloud(write(tmp_path / "a.las")).rgb is None


@pytest.mark.parametrize(
    ("name", "at", "value"),
    [("a.las", COUNT_AT, 1), ("a.las", COUNT_AT, 10**8), ("a.laz", COUNT_AT, 10**8), ("a.las", RECORDS_AT, 10**9)],
)
def test_a_header_that_lies(tmp_path, save, refusal, name, at, value):
    data = bytearray(write(tmp_path / name).read_bytes())
    struct.pack_into("<I", data, at, value)
    assert f"promises {value:,}" in refusal(save(name, data))


def test_the_pointwise_compressor_is_named(tmp_path, save, refusal):
    data = bytearray(write(tmp_path / "a.laz").read_bytes())
    data[data.index(b"laszip encoded") + 52] = 1  # the first byte after the record's header
    assert "pointwise compressor" in refusal(save("a.laz", data))


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 2), ("a.las", 7), ("a.laz", 7)])
def test_read_cloud_drops_withheld_points(tmp_path, monkeypatch, name, point_format):
    monkeypatch.setattr("pitqmm.io.formats.las._BLOCK_POINTS", 2)
    monkeypatch.setattr("pitqmm.io.formats.las._CACHED_POINTS", 2)
    data = laspy.create(point_format=point_format)
    data.x = data.y = data.z = np.arange(7.0)
    data.red = data.green = data.blue = np.uint16([10, 65535, 0, 0, 40, 50, 60])
    data.withheld = np.uint8([0, 1, 1, 1, 0, 0, 0])
    data.write(tmp_path / name)
    cloud = read_cloud(tmp_path / name)
    assert cloud.xyz[:, 0].tolist() == [0, 4, 5, 6]
    assert cloud.rgb[:, 0].tolist() == [10, 40, 50, 60]


def test_read_cloud_refuses_file_of_only_withheld_points(tmp_path, refusal):
    data = laspy.read(write(tmp_path / "a.las"))
    data.withheld = np.uint8([1, 1])
    data.write(tmp_path / "a.las")
    assert "all its 2 points are flagged as withheld" in refusal(tmp_path / "a.las")
