"""trimesh and torch are the real ones. Open3D and PyTorch3D are stand-ins with the members that we use."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from pitqmm import Cloud, PitqmmError
from pitqmm.io import read
from pitqmm.io.read import as_cloud

RNG = np.random.default_rng(0)
XYZ, RGB = RNG.normal(size=(50, 3)), RNG.integers(0, 256, (50, 3), np.uint8)
PIXELS = RNG.integers(0, 256, (8, 8, 3), np.uint8)


@pytest.fixture(autouse=True)
def few_points(monkeypatch):
    monkeypatch.setattr(read, "MESH_POINTS", 2000)


def stand_in(module, name, **members):
    return type(name, (), {"__module__": module} | members)()


def assert_same(cloud, expected):
    np.testing.assert_allclose(cloud.xyz, expected.xyz, atol=1e-5)
    assert (cloud.rgb is None) == (expected.rgb is None)
    if cloud.rgb is not None:
        np.testing.assert_allclose(cloud.rgb.astype(int), expected.rgb, atol=1)


def textured():
    mesh = trimesh.creation.icosphere(1)
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(PIXELS))
    mesh.visual = trimesh.visual.TextureVisuals(mesh.vertices[:, :2] / 3 + 0.5, material)
    return mesh


def test_a_tensor_is_taken_as_its_array():
    table = np.hstack([XYZ, RGB / 255])
    assert_same(as_cloud(torch.nn.Parameter(torch.tensor(table))), Cloud(XYZ, RGB))
    np.testing.assert_allclose(as_cloud(torch.tensor(XYZ).bfloat16()).xyz, XYZ, rtol=0.01)
    with pytest.raises(PitqmmError, match="shape"):
        as_cloud(torch.zeros(2, 50, 3))


def test_a_trimesh_cloud_keeps_its_colours():
    assert_same(as_cloud(trimesh.PointCloud(XYZ, RGB)), Cloud(XYZ, RGB))
    assert_same(as_cloud(trimesh.PointCloud(XYZ)), Cloud(XYZ))
    for empty in (trimesh.Trimesh(), trimesh.Scene()):
        with pytest.raises(PitqmmError, match="no points"):
            as_cloud(empty)


@pytest.mark.parametrize("colours", [{}, {"vertex_colors": RGB[:12]}, {"face_colors": RGB[:20]}])
def test_a_trimesh_mesh_gives_the_points_of_its_file(colours, tmp_path):
    shape = trimesh.creation.icosahedron()
    mesh = trimesh.Trimesh(shape.vertices.astype("f4"), shape.faces, **colours)
    mesh.export(tmp_path / "a.ply")
    assert_same(as_cloud(mesh), read.read_file(tmp_path / "a.ply", points=2000).cloud)


def test_a_textured_scene_gives_the_points_of_its_file(tmp_path):
    scene, mesh = trimesh.Scene(), textured()
    mesh.visual.material.baseColorFactor = [255, 128, 64, 255]
    scene.add_geometry(mesh, transform=trimesh.transformations.rotation_matrix(1, [1, 2, 3], [4, 0, 0]))
    scene.export(tmp_path / "a.glb")
    assert_same(as_cloud(trimesh.load(tmp_path / "a.glb")), read.read_file(tmp_path / "a.glb", points=2000).cloud)


def test_open3d_clouds_and_meshes():
    module, none = "open3d.cpu.pybind.geometry", np.empty((0, 3))
    cloud = stand_in(module, "PointCloud", points=XYZ, colors=RGB / 255)
    assert_same(as_cloud(cloud), Cloud(XYZ, RGB))
    assert_same(as_cloud(stand_in(module, "PointCloud", points=XYZ, colors=none)), Cloud(XYZ))
    tensor_cloud = stand_in("open3d.cpu.pybind.t.geometry", "PointCloud", to_legacy=lambda _: cloud)
    assert_same(as_cloud(tensor_cloud), Cloud(XYZ, RGB))
    source = textured()
    image = stand_in(module, "Image", is_empty=lambda _: False, __array__=lambda *_, **__: PIXELS[::-1])
    mesh = stand_in(module, "TriangleMesh", vertices=source.vertices, triangles=source.faces.astype("i4"))
    mesh.vertex_colors, mesh.triangle_uvs = none, source.visual.uv[source.faces].reshape(-1, 2)
    mesh.textures = [stand_in(module, "Image", is_empty=lambda _: True), image]
    mesh.triangle_material_ids = np.ones(len(source.faces), "i4")
    assert_same(as_cloud(mesh), as_cloud(source))
    mesh.textures = []
    with pytest.raises(PitqmmError, match="path of its file"):
        as_cloud(mesh)


def test_a_pytorch3d_batch_of_one():
    def batch(count, features):
        return stand_in(
            "pytorch3d.structures.pointclouds",
            "Pointclouds",
            __len__=lambda _: count,
            points_list=lambda _: [torch.tensor(XYZ).float()] * count,
            features_list=lambda _: None if features is None else [torch.tensor(features).float()] * count,
        )

    assert_same(as_cloud(batch(1, RGB / 255)), Cloud(XYZ, RGB))
    assert_same(as_cloud(batch(1, None)), Cloud(XYZ))
    with pytest.raises(PitqmmError, match="holds 2 clouds"):
        as_cloud(batch(2, None))
    with pytest.raises(PitqmmError, match="1 channels"):
        as_cloud(batch(1, XYZ[:, :1]))


def test_none_of_the_libraries_is_imported():
    code = "import sys, pitqmm.io.read; print(*{'torch', 'trimesh', 'open3d', 'pytorch3d'} & set(sys.modules), end='')"
    assert subprocess.check_output([sys.executable, "-c", code]) == b""
