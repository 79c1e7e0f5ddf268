"""What `read_asset` returns for the renderer."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pitqmm.io.cloud import Cloud
from pitqmm.io.part import AlphaMode, Material, Part, Wrap
from pitqmm.io.read import read_asset, read_file, read_source
from tests.io.gltf_builder import SQUARE

OBJ_SQUARE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nusemtl paint\nf 1/1 2/2 3/3 4/4\n"


def test_read_asset_returns_cloud_unless_a_face_has_area(save):
    assert len(read_asset(save("a.xyz", "0.5 1 2\n3 4 5\n"))) == 2
    assert isinstance(read_asset(save("a.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n")), Cloud)
    assert isinstance(read_asset(SQUARE), Cloud)
    assert [part.face_count for part in read_asset(trimesh.creation.box())] == [12]


def test_read_asset_returns_gltf_material_and_maps(gltf):
    base = {"baseColorTexture": gltf.texture([[[200, 100, 50, 77]]]), "baseColorFactor": [1, 0.5, 1, 0.25]}
    shifted = {"texCoord": 1, "scale": 2, "extensions": {"KHR_texture_transform": {"offset": [0.5, 0]}}}
    gltf.paint(
        pbrMetallicRoughness=base,
        normalTexture=gltf.texture([[[128, 130, 255]]], wrapS=33071) | shifted,
        occlusionTexture=gltf.texture([[[90, 1, 2]]]) | {"strength": 0.5},
        alphaMode="MASK",
        alphaCutoff=0.1,
        doubleSided=True,
    )
    gltf.attributes["TEXCOORD_1"] = gltf.accessor(np.zeros((4, 2), np.float32))
    gltf.attributes["COLOR_0"] = gltf.accessor(np.float32([[1, 1, 1, 0.2]] * 4))
    gltf.attributes["NORMAL"] = gltf.accessor(np.float32([[0, 0, 1]] * 4))
    (part,) = read_asset(gltf.save())
    assert part.material == Material(AlphaMode.MASK, 0.1, 0.25, True, False, 2, 0.5)
    assert part.texture.tolist() == [[[200, 100, 50]]]
    assert part.texture_table[255].tolist() == [255, 188, 255]
    assert part.alpha.tolist() == [51] * 4
    assert (part.alpha_map.pixels.tolist(), part.occlusion_map.pixels.tolist()) == ([[[77]]], [[[90]]])
    assert part.normal_map.pixels.tolist() == [[[128, 130, 255]]]
    assert part.normal_map.sampler.across == Wrap.CLAMP
    np.testing.assert_array_equal(part.normal_map.uv, np.full((2, 3, 2), [0.5, 1]))


def test_read_asset_ignores_alpha_of_opaque_material(gltf):
    base = {"baseColorTexture": gltf.texture([[[200, 100, 50, 0]]]), "baseColorFactor": [1, 1, 1, 0]}
    gltf.paint(pbrMetallicRoughness=base, extensions={"KHR_materials_unlit": {}})
    (part,) = read_asset(gltf.save())
    assert part.material == Material(double_sided=False, unlit=True, flat_shaded=True)
    assert part.alpha_map is None


def test_read_source_does_not_decode_normal_map(gltf):
    gltf.paint(gltf.texture([[[200, 100, 50]]]), normalTexture={"index": gltf.add("textures", source=1)})
    gltf.add("images", bufferView=gltf.view(b"not an image"))
    assert read_source(gltf.save()).parts[0].normal_map is None


def test_read_asset_rotates_normals_with_their_skin(gltf):
    gltf.attributes["NORMAL"] = gltf.accessor(np.float32([[0, 0, 1]] * 4))
    gltf.attributes["TANGENT"] = gltf.accessor(np.float32([[0, 1, 0, -1]] * 4))
    gltf.attributes["JOINTS_0"] = gltf.accessor(np.zeros((4, 4), np.uint8))
    gltf.attributes["WEIGHTS_0"] = gltf.accessor(np.float32([[1, 0, 0, 0]] * 4))
    gltf["nodes"][0]["skin"] = gltf.add("skins", joints=[gltf.add("nodes", rotation=[0.5**0.5, 0, 0, 0.5**0.5])])
    (part,) = read_asset(gltf.save())
    np.testing.assert_allclose(part.normals, [[0, -1, 0]] * 4, atol=1e-6)
    np.testing.assert_allclose(part.tangents, [[0, 0, 1, -1]] * 4, atol=1e-6)


@given(st.integers(0, 999))
def test_apply_transform_keeps_tangent_frame_on_the_face(seed):
    transform = np.eye(4)
    transform[:3] = np.random.default_rng(seed).normal(size=(3, 4))
    part = Part(SQUARE, normals=np.float32([[0, 0, 1]] * 4), faces=np.array([[0, 1, 3]]))
    part.tangents = np.float32([[1, 0, 0, 1]] * 4)
    result = part.apply_transform(transform)
    first, second, third = result.xyz[result.faces[0]]
    normal, tangent = result.normals[0], result.tangents[0]
    for actual, expected in ((normal, np.cross(second - first, third - first)), (tangent[:3], transform[:3, 0])):
        np.testing.assert_allclose(actual / np.linalg.norm(actual), expected / np.linalg.norm(expected), atol=1e-4)
    assert np.cross(normal, tangent[:3]) * tangent[3] @ transform[:3, 1] > 0


def test_read_asset_returns_obj_corner_normals(save):
    content = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvn 0 0 1\nvn 0 1 0\nf 1//2 2//1 3//-1\nf 1 3 4\n"
    (part,) = read_asset(save("a.obj", content))
    assert part.get_corner_normals().tolist() == [[[0, 1, 0], [0, 0, 1], [0, 1, 0]], [[0, 0, 0]] * 3]


@pytest.mark.parametrize("normal", ["vn 0 0 1", "vn -1.#IND 0 0\nvn 0 0 1"])
def test_read_asset_ignores_malformed_obj_normals(save, normal):
    (part,) = read_asset(save("a.obj", f"v 0 0 0\nv 1 0 0\nv 1 1 0\n{normal}\nf 1//1 2//2 3//2\n"))
    assert part.normals is None


def test_read_asset_returns_ply_vertex_normals(save):
    sphere = trimesh.creation.icosphere(1)
    (part,) = read_asset(save("a.ply", sphere.export(file_type="ply", vertex_normal=True)))
    np.testing.assert_allclose(part.get_corner_normals(), sphere.vertex_normals[sphere.faces], atol=1e-6)


@pytest.mark.parametrize(
    ("statements", "expected"), [("d 0.25", 0.25), ("Tr 0.25", 0.75), ("d 1\nTr 0.5", 1), ("Tr 1.000", 1), ("d 0", 0)]
)
def test_read_asset_returns_mtl_opacity(save, statements, expected):
    save("a.mtl", f"newmtl paint\nKd 1 0 0\n{statements}\n")
    (part,) = read_asset(save("a.obj", "mtllib a.mtl\n" + OBJ_SQUARE))
    assert part.material == Material(AlphaMode.BLEND if expected < 1 else AlphaMode.OPAQUE, alpha_factor=expected)


@pytest.mark.parametrize(
    ("statement", "pixel", "expected"),
    [
        ("map_d", (9, 9, 9, 77), {"alpha_map": [77]}),
        ("map_d", (60, 60, 60), {"alpha_map": [60]}),
        ("norm", (128, 128, 255), {"normal_map": [128, 128, 255]}),
        ("map_Bump -bm 1", (120, 128, 250), {"normal_map": [120, 128, 250]}),
        ("bump", (128, 128, 128), {}),
    ],
)
def test_read_asset_returns_mtl_maps(tmp_path, save, statement, pixel, expected):
    Image.fromarray(np.uint8([[pixel]])).save(tmp_path / "map.png")
    save("a.mtl", f"newmtl paint\n{statement} map.png\n")
    (part,) = read_asset(save("a.obj", "mtllib a.mtl\n" + OBJ_SQUARE))
    maps = {name: getattr(part, name) for name in ("alpha_map", "normal_map")}
    assert {name: value.pixels[0, 0].tolist() for name, value in maps.items() if value} == expected


def test_read_asset_warns_of_missing_normal_map(save, monkeypatch):
    monkeypatch.setattr("pitqmm.io.textures.log.warning", (warnings := []).append)
    save("a.mtl", "newmtl paint\nnorm absent.png\n")
    assert read_asset(save("a.obj", "mtllib a.mtl\n" + OBJ_SQUARE))[0].normal_map is None
    assert "'absent.png' is missing" in warnings[0]


@pytest.mark.parametrize("library", ["a.mtl", "A.MTL", "a.obj.mtl"])
def test_read_file_finds_library_of_obj_without_mtllib(tmp_path, save, library):
    Image.new("RGB", (1, 1), (200, 100, 50)).save(tmp_path / "skin.png")
    save(library, "newmtl paint\nmap_Kd skin.png\n")
    assert read_file(save("a.obj", OBJ_SQUARE), points=1).cloud.rgb.tolist() == [[200, 100, 50]]


def test_read_cloud_refuses_obj_with_uv_and_material_but_no_library(save, refusal):
    assert "uses the material 'paint', but has no mtllib" in refusal(save("a.obj", OBJ_SQUARE))
    untextured = "v 0 0 0\nv 1 0 0\nv 1 1 0\nusemtl paint\nf 1 2 3\n"
    assert read_file(save("a.obj", untextured), points=1).cloud.rgb is None


def test_read_asset_shares_gltf_atlas_between_materials(gltf):
    references = [gltf.texture([[[255, 255, 255]]]) for _ in range(3)]  # three images with the same content
    gltf.paint()
    gltf["meshes"][0]["primitives"] = [
        gltf.primitive | {"material": gltf.add("materials", pbrMetallicRoughness=base)}
        for base in ({"baseColorTexture": references[i % 3], "baseColorFactor": [i / 20, 1, 1, 1]} for i in range(20))
    ]
    parts = read_asset(gltf.save())
    assert len({id(part.texture) for part in parts}) == 1
    assert len(np.unique(read_file(gltf.path, points=2000).cloud.rgb[:, 0])) == 20


def test_read_asset_shares_obj_atlas_between_materials(tmp_path, save):
    Image.new("RGB", (1, 1), (200, 100, 50)).save(tmp_path / "skin.png")
    save("a.mtl", "newmtl paint\nmap_Kd -mm 0 0.5 skin.png\nnewmtl other\nmap_Kd -mm 0 0.2 ./skin.png\n")
    first, second = read_asset(save("a.obj", f"mtllib a.mtl\n{OBJ_SQUARE}usemtl other\nf 1/1 2/2 3/3\n"))
    assert first.texture is second.texture
    assert {first.texture_table[200, 0], second.texture_table[200, 0]} == {100, 40}
