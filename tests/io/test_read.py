import gzip
import io

import DracoPy
import laspy
import numpy as np
import pye57
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, PointCloud

from pitqmm.cloud.sample import prepare
from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import MESH_POINTS, read_cloud, read_file
from pitqmm.io.write import write_ply
from tests.io.gltf_builder import write_glb_points

RNG = np.random.default_rng(0)
# Sixteenths are exact in every format.
XYZ, RGB = RNG.integers(-9999, 9999, (3000, 3)).astype(np.float32) / 16, RNG.integers(256, size=(3000, 3), dtype="u1")
E57_FIELDS = ("cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue")
COUNTED = ["binary.ply", "ascii.ply", "ascii.pcd", "binary.pcd", "binary_compressed.pcd"]
COUNTED += ["a.las", "a.laz", "a.e57", "a.drc", "a.npy", "a.pts", "a.glb"]
LOSSLESS = [*COUNTED, "a.xyz", "a.csv"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with one cloud in each format, nearly all written by other libraries."""
    folder, table = tmp_path_factory.mktemp("formats"), np.column_stack([XYZ, RGB])
    write_ply(folder / "binary.ply", Cloud(XYZ, RGB))
    trimesh.PointCloud(XYZ, RGB).export(folder / "ascii.ply", encoding="ascii")
    write_glb_points(folder / "a.glb", XYZ, trimesh.visual.color.srgb_to_linear(RGB / 255))
    packed = PointCloud.encode_rgb(RGB)
    for encoding in (Encoding.BINARY, Encoding.BINARY_COMPRESSED):
        PointCloud.from_xyzrgb_points(np.column_stack([XYZ, packed])).save(folder / f"{encoding.value}.pcd", encoding)
    header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F U\nWIDTH 3000\nPOINTS 3000\nDATA ascii"
    np.savetxt(folder / "ascii.pcd", np.column_stack([XYZ, packed.view("u4")]), "%.10g", header=header, comments="")
    las = laspy.create(point_format=2)
    las.header.scales = [1 / 16] * 3
    las.x, las.y, las.z = XYZ.T
    las.red, las.green, las.blue = RGB.T * np.uint16(257)
    las.write(folder / "a.las")
    las.write(folder / "a.laz")
    with pye57.E57(str(folder / "a.e57"), "w") as file:
        file.write_scan_raw(dict(zip(E57_FIELDS, table.T.astype(float), strict=True)))
    (folder / "a.drc").write_bytes(DracoPy.encode(XYZ, colors=RGB, quantization_bits=0, preserve_order=True))
    np.save(folder / "a.npy", table)
    np.savetxt(folder / "a.xyz", table)
    np.savetxt(folder / "a.csv", table, "%.10g", ",", header="x,y,z,r,g,b", comments="")
    np.savetxt(folder / "a.pts", np.insert(table, 3, -7, axis=1), "%.10g", header="3000", comments="")
    return folder


@pytest.mark.parametrize("name", LOSSLESS)
def test_each_format_gives_the_same_cloud(saved, name):
    cloud = read_cloud(saved / name)
    np.testing.assert_array_equal(cloud.xyz, XYZ)
    np.testing.assert_array_equal(cloud.rgb, RGB, strict=True)


def test_formats_of_either_precision_give_the_same_sample(saved):
    clouds = [read_cloud(saved / name) for name in ("binary.ply", "a.las")]
    assert [cloud.xyz.dtype for cloud in clouds] == [np.float32, np.float64]
    np.testing.assert_equal(*(tuple(prepare(cloud)) for cloud in clouds))


@pytest.mark.parametrize("name", COUNTED)
def test_a_truncated_file_is_refused(saved, tmp_path, name):
    data = (saved / name).read_bytes()
    for size in (len(data) // 2,) if name in ("a.laz", "a.drc") else (len(data) // 2, len(data) - 12):
        (tmp_path / name).write_bytes(data[:size])
        with pytest.raises(PitqmmError, match="truncated"):
            read_cloud(tmp_path / name)


@pytest.mark.parametrize("name", [name for name in LOSSLESS if name not in ("a.laz", "a.drc")])
@given(at=st.integers(0, 400), byte=st.binary(max_size=2))
def test_damage_gives_a_cloud_or_one_line(saved, name, at, byte):
    data, path = (saved / name).read_bytes(), saved / f"damaged-{name}"
    path.write_bytes(data[:at] + byte + data[at + 1 :])
    try:
        assert np.isfinite(read_cloud(path).xyz).all()
    except PitqmmError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


@pytest.mark.parametrize("suffix", [".ply", ".las", ".xyz", ".obj", ".stl"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04" + bytes(200), "ZIP"),
        (gzip.compress(b"ply\n", mtime=0), "gzip"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"# .PCD v0.7\n", r"rename it to end in \.pcd"),
        ("1 2 3\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_mislabelled_file_is_named(tmp_path, suffix, content, cause):
    (path := tmp_path / f"a{suffix}").write_bytes(content)
    with pytest.raises(PitqmmError, match=f": the file .*{cause}"):
        read_cloud(path)


def test_a_missing_file_and_an_unknown_suffix(tmp_path):
    with pytest.raises(PitqmmError, match=r"a\.fbx: no such file"):
        read_cloud(tmp_path / "a.fbx")
    (tmp_path / "a.fbx").write_text("1 2 3")
    with pytest.raises(PitqmmError, match="not a supported suffix"):
        read_cloud(tmp_path / "a.fbx")


@pytest.mark.parametrize("name", ["binary.ply", "ascii.pcd", "a.las", "a.e57", "a.npy", "a.xyz"])
def test_the_limit_on_points(saved, monkeypatch, name):
    monkeypatch.setattr("pitqmm.io.cloud.MAX_POINTS", 2999)
    with pytest.raises(PitqmmError, match="limit of 2,999"):
        read_cloud(saved / name)


def test_a_mesh_is_sampled_unless_it_has_no_area(tmp_path):
    (path := tmp_path / "a.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    cloud, vertices, faces = read_file(path)
    assert (len(cloud), vertices, faces) == (MESH_POINTS, 3, 1)
    path.write_text("v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n")
    assert len(read_cloud(path)) == 3


def library_reading(path):
    """A file's points and 8-bit colours by the usual call of its format's usual library."""
    if path.suffix == ".pcd":
        cloud = PointCloud.from_fileobj(io.BytesIO(path.read_bytes().replace(b"VERSION .5", b"VERSION .7")))
        packed = [cloud.pc_data[name].view("f4") for name in ("rgb", "rgba") if name in cloud.fields]
        return cloud.numpy(("x", "y", "z")), PointCloud.decode_rgb(packed[0].copy()) if packed else None
    if path.suffix in (".las", ".laz"):
        las = laspy.read(path)
        if "red" not in las.point_format.dimension_names or not las.red.any():
            return las.xyz, None
        return las.xyz, np.column_stack([las.red, las.green, las.blue]) // (256 if "lion" in path.name else 1)
    if path.suffix == ".e57":
        with pye57.E57(str(path)) as file:
            colours = "Representation" not in path.name  # pye57 can't read its 16 bits
            scans = [file.read_scan(i, colors=colours, ignore_missing_fields=True) for i in range(file.scan_count)]
        table = np.concatenate([np.column_stack([scan[name] for name in E57_FIELDS if name in scan]) for scan in scans])
        return table[:, :3], table[:, 3:] if colours else ...
    if path.suffix == ".drc":
        decoded = DracoPy.decode(path.read_bytes())
        return decoded.points, decoded.colors
    if path.suffix in (".xyz", ".pts"):
        table = np.loadtxt(path, skiprows=int(path.suffix == ".pts"))
        return table[:, :3], table[:, 4:] if path.suffix == ".pts" else table[:, 3:6]
    loaded = trimesh.load(path, process=False)
    if "pond" in path.name or "splat" in path.name:  # trimesh does not know their colours' names
        raw = loaded.metadata["_ply_raw"]["vertex"]["data"]
        if "pond" in path.name:
            return loaded.vertices, np.column_stack([raw[f"diffuse_{name}"] for name in ("red", "green", "blue")])
        constants = np.column_stack([raw[f"f_dc_{i}"] for i in range(3)])
        return loaded.vertices, np.rint(255 * np.clip(0.5 + 0.28209479 * constants, 0, 1))
    return loaded.vertices, loaded.colors[:, :3] if len(loaded.colors) else None


def test_real_files(reference, monkeypatch):
    monkeypatch.setattr("pitqmm.io.read.MESH_POINTS", 1000)
    monkeypatch.setattr("pitqmm.io.load._ISOLATED", ())
    refused = {"pdal_sized_dims.ply": "no z", "trimesh_empty.ply": "no points", "pdal_1.2-with-color.ptx": "suffix"}
    refused["trimesh_fuze_ascii.ply"] = "texture 'fuze uv.jpg' is missing"
    for path in [*reference.glob("data/formats/*/*"), *reference.glob("data/clouds/*")]:
        if path.name in refused:
            with pytest.raises(PitqmmError, match=refused.pop(path.name)):
                read_cloud(path)
            continue
        cloud, _, faces = read_file(path)
        if faces or path.name == "assimp_number_formats.obj":  # test_mesh.py has these
            continue
        xyz, rgb = library_reading(path)
        finite = np.isfinite(xyz).all(axis=1)
        assert cloud.dropped == (~finite).sum()
        np.testing.assert_allclose(cloud.xyz, xyz[finite], rtol=1e-14, err_msg=path.name)
        if rgb is not ...:
            np.testing.assert_array_equal(cloud.rgb, None if rgb is None else rgb[finite], err_msg=path.name)
    assert not refused
