import subprocess
import sys

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pitqmm.io.read import read_cloud, read_file, read_mesh, read_partly
from tests.io.gltf_builder import FACES, SQUARE, Gltf

RED, GREEN, BLUE, WHITE, BROWN = [255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255], [200, 100, 50]
BROWN_AS_LINEAR = [229, 168, 122]  # the sRGB levels of the linear colour BROWN / 255
QUARTERS = [[RED, GREEN], [BLUE, WHITE]]


def test_texture_is_upright_and_tinted(save):
    image = Image.fromarray(np.uint8([[RED], [BLUE]]))
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=image, baseColorFactor=[102, 255, 255, 255])
    visual = trimesh.visual.TextureVisuals(uv=SQUARE[:, :2], material=material)
    square = trimesh.Trimesh(SQUARE, FACES.reshape(-1, 3), visual=visual)
    cloud = read_file(save("a.glb", square.export(file_type="glb")), points=500).cloud
    assert (cloud.rgb[cloud.xyz[:, 1] > 0.75] == [170, 0, 0]).all()  # the factor is 0.4 in linear light
    assert (cloud.rgb[cloud.xyz[:, 1] < 0.25] == BLUE).all()


def test_instances_are_placed_and_mirrors_keep_facing_out(save):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box(), geom_name="box")
    scene.graph.update("twin", matrix=[[-2, 0, 0, 10], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]], geometry="box")
    mesh = read_mesh(save("a.glb", scene.export(file_type="glb")))
    assert mesh.vertices[:, 0].max() == 11 and len(mesh.faces) == 24
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(3)


def test_a_mirror_keeps_each_colour_at_its_corner(gltf):
    gltf.paint(gltf.texture([[RED, BLUE]], magFilter=9728))
    gltf.attributes["TEXCOORD_0"], gltf["nodes"][0]["scale"] = gltf.accessor(SQUARE[:, :2].copy()), [-1, 1, 1]
    cloud = read_file(gltf.save(), points=200).cloud
    np.testing.assert_array_equal(cloud.rgb, np.where(cloud.xyz[:, :1] > -0.5, RED, BLUE))


@given(st.sampled_from(["int8", "uint8", "int16", "uint16"]), st.booleans(), st.integers(0, 3), st.integers(0, 99))
def test_quantised_and_interleaved_positions(tmp_path_factory, kind, normalized, padding, seed):
    gltf, limits = Gltf(tmp_path_factory.mktemp("gltf")), np.iinfo(kind)
    stored = np.random.default_rng(seed).integers(limits.min, limits.max, (4, 4 + padding), kind, endpoint=True)
    view = gltf.view(stored.tobytes(), byteStride=stored.strides[0])
    gltf.attributes["POSITION"] = gltf.accessor(
        stored[:, 1:4], bufferView=view, byteOffset=stored.itemsize, normalized=normalized
    )
    expected = np.maximum(stored[:, 1:4] / limits.max, -1) if normalized else stored[:, 1:4]
    np.testing.assert_allclose(gltf.vertices(), expected, rtol=1e-6)


@pytest.mark.parametrize("has_base", [True, False])
def test_sparse_accessors(gltf, has_base):
    indices = {"bufferView": gltf.view(bytes([2])), "componentType": 5121}
    values = {"bufferView": gltf.view(np.float32([1, 4, 0]).tobytes())}
    gltf["accessors"][0]["sparse"] = {"count": 1, "indices": indices, "values": values}
    if not has_base:
        del gltf["accessors"][0]["bufferView"]
    expected = SQUARE * has_base
    expected[2] = [1, 4, 0]
    np.testing.assert_array_equal(gltf.vertices(), expected)


@pytest.mark.parametrize(("mode", "faces"), [(5, [[0, 1, 2], [2, 1, 3]]), (6, [[0, 1, 2], [0, 2, 3]])])
def test_strips_and_fans(gltf, mode, faces):
    del gltf.primitive["indices"]
    gltf.primitive["mode"] = mode
    assert read_mesh(gltf.save()).faces.tolist() == faces


def test_nested_nodes_gpu_instances_and_hidden_nodes(gltf):
    shifts = {"attributes": {"TRANSLATION": gltf.accessor(np.float32([[0, 0, 0], [0, 0, 1]]))}}
    gltf["nodes"] = [
        {"translation": [5, 0, 0], "rotation": [0, 0, 0.5**0.5, 0.5**0.5], "children": [1, 2]},
        {"mesh": 0, "scale": [2, 1, 3], "extensions": {"EXT_mesh_gpu_instancing": shifts}},
        {"mesh": 0, "extensions": {"KHR_node_visibility": {"visible": False}}},
    ]
    np.testing.assert_allclose(gltf.vertices(), [[5 - y, 2 * x, z] for z in (0, 3) for x, y, _ in SQUARE], atol=1e-9)


def test_morph_targets_and_skins_are_at_rest(gltf):
    gltf.primitive["targets"], gltf["meshes"][0]["weights"] = [{"POSITION": gltf.accessor(SQUARE)}], [0.5]
    np.testing.assert_array_equal(gltf.vertices(), 1.5 * SQUARE)
    gltf.attributes["JOINTS_0"] = gltf.accessor(np.zeros((4, 4), np.uint8))
    gltf.attributes["WEIGHTS_0"] = gltf.accessor(np.uint8([[255, 0, 0, 0]] * 4), normalized=True)
    unbind = gltf.accessor(np.float32([[2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 1, 0, 0, 1]]))
    skin = gltf.add("skins", joints=[gltf.add("nodes", translation=[0, 0, 7])], inverseBindMatrices=unbind)
    gltf["nodes"][0] |= {"skin": skin, "translation": [99, 0, 0]}
    np.testing.assert_array_equal(gltf.vertices(), 3 * SQUARE + [1, 0, 7])


@pytest.mark.parametrize("name", ["EXT_meshopt_compression", "KHR_meshopt_compression"])
def test_meshopt(gltf, name):
    gltf["extensionsRequired"], fallback = [name], gltf.add("buffers", byteLength=99)
    filtered = meshopt.encode_filter_exp(SQUARE, 15)
    for view, values, settings in (
        (0, filtered, {"mode": "ATTRIBUTES", "byteStride": 12, "filter": "EXPONENTIAL"}),
        (1, FACES, {"mode": "TRIANGLES", "byteStride": 2}),
    ):
        packed = gltf["bufferViews"][gltf.view(meshopt.encode_gltf_buffer(values, settings["mode"]))]
        gltf["bufferViews"][view] |= {
            "buffer": fallback,
            "extensions": {name: packed | settings | {"count": len(values)}},
        }
    mesh = read_mesh(gltf.save())
    assert mesh.vertices.tolist() == SQUARE.tolist() and np.sort(mesh.faces).ravel().tolist() == FACES.tolist()


def test_draco(gltf):
    data = DracoPy.encode(SQUARE, FACES.reshape(-1, 3), generic_attributes={7: np.uint16([BROWN] * 4) * 257})
    numbers = {each["attribute_type"]: each["unique_id"] for each in DracoPy.decode(data).attributes}
    gltf.attributes["COLOR_0"] = gltf.accessor(np.zeros((4, 3), np.uint16), normalized=True)
    draco = {"bufferView": gltf.view(data), "attributes": {"POSITION": numbers[0], "COLOR_0": 7}}
    gltf.primitive["extensions"] = {"KHR_draco_mesh_compression": draco}
    for accessor in gltf["accessors"]:
        del accessor["bufferView"]
    assert gltf.colour() == BROWN_AS_LINEAR
    assert sorted(gltf.vertices().tolist()) == sorted(SQUARE.tolist())


def test_indexed_points_with_16_bit_colours(gltf):
    gltf.attributes["COLOR_0"] = gltf.accessor(np.uint16([RED, BROWN, BLUE, [1, 2, 3]]) * 257, normalized=True)
    gltf.primitive |= {"mode": 0, "indices": gltf.accessor(np.uint8([3, 1]))}
    cloud = read_cloud(gltf.save())
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == (SQUARE[[3, 1]].tolist(), [[13, 22, 28], BROWN_AS_LINEAR])


def test_points_beside_a_mesh(gltf, refusal, monkeypatch):
    monkeypatch.setattr("pitqmm.io.read.log.warning", (warnings := []).append)
    points = {"POSITION": gltf.accessor(np.ones((100, 3), np.float32))}
    gltf["meshes"][0]["primitives"].append({"mode": 0, "attributes": points})
    assert len(read_cloud(gltf.save())) == 100 and "triangles are taken for markers" in warnings[0]
    points["POSITION"] = gltf.accessor(np.ones((8, 3), np.float32))
    assert "triangles can't be read along with its points" in refusal(gltf.save())


@pytest.mark.parametrize(
    ("sampler", "uv", "colour"),
    [
        ({}, (1.25, -0.25), BLUE),
        ({"wrapS": 33071}, (1.25, -0.25), WHITE),
        ({"wrapT": 33071}, (1.25, -0.25), RED),
        ({"wrapS": 33648, "wrapT": 33648}, (1.25, -0.25), GREEN),
        ({"wrapS": 33648, "wrapT": 33648}, (2.25, -1.25), BLUE),
        ({"magFilter": 9728}, (0.55, 0.45), GREEN),
    ],
)
def test_samplers(gltf, sampler, uv, colour):
    gltf.paint(gltf.texture(QUARTERS, **sampler), uv)
    assert gltf.colour() == colour


@pytest.mark.parametrize(
    ("transform", "colour"),
    [
        ({"offset": [0.5, 0]}, GREEN),
        ({"scale": [1, 3]}, BLUE),
        ({"rotation": np.pi / 2}, BLUE),
        ({"rotation": np.pi / 2, "scale": [1, 3], "offset": [0, 0.5]}, GREEN),
    ],
)
def test_texture_transforms(gltf, transform, colour):
    gltf.paint(gltf.texture(QUARTERS) | {"extensions": {"KHR_texture_transform": transform}})
    assert gltf.colour() == colour


@pytest.mark.parametrize("choice", [{"texCoord": 1}, {"extensions": {"KHR_texture_transform": {"texCoord": 1}}}])
def test_a_second_set_of_normalised_coordinates(gltf, choice):
    gltf.paint(gltf.texture(QUARTERS) | choice)
    gltf.attributes["TEXCOORD_1"] = gltf.accessor(np.uint16([[60000, 100]] * 4), normalized=True)
    assert gltf.colour() == GREEN


def test_vertex_colours_multiply_the_texture(gltf):
    gltf.paint(gltf.texture([[BROWN]]))
    gltf.attributes["COLOR_0"] = gltf.accessor(np.float32([[0.2, 1, 0, 1]] * 4))
    assert gltf.colour() == [96, 100, 0]


def test_the_diffuse_colour_of_specular_glossiness(gltf):
    gloss = {"diffuseTexture": gltf.texture([[BROWN]]), "diffuseFactor": [1, 1, 0, 1], "specularFactor": [0.2] * 3}
    gltf.paint(gltf.texture([[BLUE]]), extensions={"KHR_materials_pbrSpecularGlossiness": gloss})
    assert gltf.colour() == [200, 100, 0]


@pytest.mark.parametrize(
    ("base", "colour"), [(None, BROWN), ([0, 0, 0], BROWN), (BROWN, BROWN), (BLUE, [200, 100, 255])]
)
def test_emission(gltf, base, colour):
    gltf.paint(base and gltf.texture([[base]]), emissiveTexture=gltf.texture([[BROWN]]), emissiveFactor=[1, 1, 1])
    assert gltf.colour() == colour


def test_linked_files_are_read_from_beside_and_never_fetched(gltf, save, refusal, monkeypatch):
    monkeypatch.setattr("socket.socket", None)
    gltf.paint(gltf.texture([[BROWN]]))
    gltf["buffers"][0]["uri"], gltf["images"][0] = "https://example.invalid/a%20b.bin", {"uri": "skin.png"}
    assert "'https://example.invalid/a%20b.bin', which is missing" in refusal(gltf.save())
    save("a b.bin", SQUARE.tobytes())
    assert "texture 'skin.png' is missing" in refusal(gltf.path)
    assert len(gltf.vertices()) == 4 and len(read_partly(gltf.path)[1]) == 1
    Image.new("RGB", (1, 1), tuple(BROWN)).save(gltf.path.with_name("skin.png"))
    assert gltf.colour() == BROWN
    save("a b.bin", SQUARE.tobytes()[:-1])
    assert "truncated" in refusal(gltf.path)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"asset": {"version": "1.0"}}, "glTF 1.0"),
        ({"extensionsRequired": ["KHR_materials_unlit", "ACME_voxels"]}, "'ACME_voxels'"),
        ({"textures": [{"extensions": {"MSFT_texture_dds": {"source": 0}}}]}, "'MSFT_texture_dds'"),
        ({"images": [{"bufferView": 0}]}, "no known image format"),
        ({"meshes": [{"primitives": [{"mode": 1, "attributes": {"POSITION": 0}}]}]}, "lines are not read"),
    ],
)
def test_refusals_name_the_cause(gltf, refusal, edit, cause):
    gltf.paint(gltf.texture([[BROWN]]))
    gltf.update(edit)
    message = refusal(gltf.save())
    assert cause in message and "damaged" not in message


def test_read_cloud_encodes_every_linear_vertex_colour_as_srgb(gltf):
    expected = np.arange(258).reshape(-1, 3) % 256
    linear = np.float32(trimesh.visual.color.srgb_to_linear(expected / 255))
    np.testing.assert_array_equal(read_cloud(gltf.save_points(linear, COLOR_0=linear)).rgb, expected)


@pytest.mark.parametrize("storage", ["factor", "vertices", "factor and vertices", "factor and texture", "emission"])
def test_read_file_gives_same_colour_for_each_storage(gltf, storage):
    linear = np.array([0.5776, 0.1274, 0.0319])  # BROWN
    factor = {"baseColorFactor": [*np.sqrt(linear), 1]} if "and" in storage else {"baseColorFactor": [*linear, 1]}
    if "vertices" in storage:
        gltf.attributes["COLOR_0"] = gltf.accessor(np.float32([np.sqrt(linear) if "and" in storage else linear] * 4))
    if "texture" in storage:
        factor["baseColorTexture"] = gltf.texture([[[226, 161, 117]]])
    if storage == "emission":
        gltf.paint(emissiveFactor=linear.tolist())
    elif "factor" in storage:
        gltf.paint(pbrMetallicRoughness=factor)
    np.testing.assert_allclose(gltf.colour(), BROWN, atol=1)


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        ([[0]], "cycle (0 -> 0)"),
        ([[1], [0]], "cycle (0 -> 1 -> 0)"),
        ([[1], [2], [1]], "cycle (1 -> 2 -> 1)"),
        ([[(index + 1) % 5000] for index in range(5000)], "cycle (0 -> 1 -> 2 -> 3 -> ... -> 4999 -> 0)"),
        ([[2], [2], []], "two parents"),
        ([[7]], "has the child '7'"),
    ],
)
def test_read_cloud_names_fault_in_node_hierarchy(gltf, refusal, children, expected):
    gltf["nodes"] = [{"mesh": 0, "children": indices} for indices in children]
    assert expected in refusal(gltf.save())


def test_read_mesh_imports_no_optional_decoder(gltf):
    code = f"""
import sys
from pitqmm.io.read import read_mesh
read_mesh({str(gltf.save())!r})
print(sorted(sys.modules.keys() & {{"meshopt", "DracoPy", "OpenEXR", "opengl_basisu"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
