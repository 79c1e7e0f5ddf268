import io
import json
import shlex
import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import DracoPy
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pitqmm import compute_reference_score
from pitqmm.__main__ import main
from pitqmm.io.formats.gltf.document import Document
from pitqmm.io.part import Part
from pitqmm.reference.sweep import mesh_levels
from pitqmm.reference.sweep.grid_search import SIZE_TOLERANCE, search_grid
from pitqmm.reference.sweep.mesh_levels import list_geometry_levels, list_texture_levels
from pitqmm.reference.sweep.trials import Setting, TrialRunner

# Packs its input into a GLB unchanged, and logs its arguments. Like npm's build, it has no WebP.
FAKE_GLTFPACK = r"""
import json, os, struct, sys
arguments = sys.argv[1:]
if "-h" in arguments:
    sys.exit(print("\t-se E: limit simplification error"))
source, output = (arguments[arguments.index(option) + 1] for option in ("-i", "-o"))
model, directory = json.load(open(source)), os.path.dirname(source)
if model.get("images") and "-tw" in arguments and "--has-webp" not in arguments:
    sys.exit("Error: gltfpack was built without WebP support")
if "buffers" in model:
    data = open(os.path.join(directory, model["buffers"][0]["uri"]), "rb").read()
    for image in model.get("images", []):
        pixels = open(os.path.join(directory, image.pop("uri")), "rb").read()
        image["bufferView"] = len(model["bufferViews"])
        model["bufferViews"].append({"buffer": 0, "byteOffset": len(data), "byteLength": len(pixels)})
        data += pixels
    model["buffers"] = [{"byteLength": len(data)}]
    text = json.dumps(model).encode()
    header = struct.pack("<4sIII4s", b"glTF", 2, 28 + len(text) + len(data), len(text), b"JSON")
    open(output, "wb").write(header + text + struct.pack("<I4s", len(data), b"BIN") + data)
    open(sys.argv[0] + ".log", "a").write(" ".join(arguments) + "\n")
"""
FAKE_ENCODER = ("--encoder", f"gltfpack={shlex.quote(sys.executable)} -S fake.py")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(1.5, 4.5))
def test_search_grid_finds_the_exhaustive_choice_in_a_third_of_the_trials(seed, min_score):
    rng, textures = np.random.default_rng(seed), list_texture_levels(1024)
    geometry_bytes = rng.uniform(1e3, 1e5) * rng.uniform(0.5, 1, 9).cumprod()
    losses = [rng.uniform(0, 0.4, count).cumsum() for count in (9, 4, 5)]
    grid, passing_sizes = [], []
    for level, (size, quality) in product(range(9), textures):
        image_bytes = int(2e4 * 0.3**size * 0.6**quality if size >= 0 else 1e4 + seed / 50)
        score = 4.6 - losses[0][level] - (losses[1][size] + losses[2][quality] if size >= 0 else 0)
        result = bytes(int(geometry_bytes[level]) + image_bytes), score
        setting = Setting("", "", (level, size, quality), "", lambda result=result: result)
        grid.append(replace(setting, count_image_bytes=lambda _, count=image_bytes: count))
        passing_sizes += [len(result[0])] * int(score >= min_score)
    runner = TrialRunner(lambda score: (score, ()), min_score)
    search_grid(grid, runner)
    assert len(runner.trials) <= len(grid) / 3
    assert bool(runner.best) == bool(passing_sizes)
    assert not runner.best or runner.best.byte_count * (1 - SIZE_TOLERANCE) <= min(passing_sizes)


def test_repeating_textures_get_more_uv_bits():
    uv = np.array([[[0, 0], [1, 0], [0, 1]]], float)
    plain, repeating = (list_geometry_levels([Part(np.eye(3), uv=uv * count)]) for count in (1, 16))
    assert repeating[-1].uv_bits == plain[-1].uv_bits + 4
    assert repeating[0].uv_bits == 16


@pytest.fixture
def model(tmp_path, monkeypatch):
    """model.glb: a sphere with a smooth colour texture and a roughness map, both PNG. The grid is reduced."""
    monkeypatch.setattr(mesh_levels, "_GEOMETRY_LEVELS", mesh_levels._GEOMETRY_LEVELS[2:3])
    monkeypatch.setattr(mesh_levels, "_TEXTURE_QUALITIES", (8, 3))
    monkeypatch.chdir(tmp_path)
    Path("fake.py").write_text(FAKE_GLTFPACK)
    mesh, rng = trimesh.creation.icosphere(3), np.random.default_rng(0)
    colour, roughness = (Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((512, 512)) for _ in "ab")
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=colour, metallicRoughnessTexture=roughness)
    mesh.visual = trimesh.visual.TextureVisuals(mesh.vertices[:, :2] / 2 + 0.5, material=material)
    mesh.export("model.glb")
    return mesh


def run_sweep(capsys, *arguments, expected_status=0):
    assert main(["sweep", *arguments, "--json"]) == expected_status
    output, errors = capsys.readouterr()
    return json.loads(output), errors


def read_image_sizes(path):
    document = Document(Path(path))
    return [Image.open(io.BytesIO(document.view(image["bufferView"]))).width for image in document.json["images"]]


def test_sweep_encodes_textures_itself_if_gltfpack_lacks_webp(model, capsys):
    record, errors = run_sweep(capsys, "model.glb", "--min-score", "2", *FAKE_ENCODER, "--report", "r.html")
    assert "built without WebP" in errors
    assert record["bytes"] == Path(record["output"]).stat().st_size < record["original_bytes"] / 2
    assert record["score"] == pytest.approx(compute_reference_score("model.glb", record["output"]))
    assert sorted(read_image_sizes(record["output"])) == [128, 256]  # the roughness map is at most halved
    assert Document(Path(record["output"])).json["extensionsRequired"] == ["EXT_texture_webp"]
    assert Path("r.html").read_text().count("<tr>") == 1 + len(record["trials"])
    assert not Path("encoded").exists()


def test_sweep_passes_texture_options_and_caches_encodes(model, capsys):
    arguments = (
        "model.glb",
        "--min-score",
        "2",
        FAKE_ENCODER[0],
        f"{FAKE_ENCODER[1]} --has-webp",
        "--encoded",
        "cache",
    )
    record, _ = run_sweep(capsys, *arguments)
    calls = Path("fake.py.log").read_text()
    assert "-tw -ts 0.25 -tq 3 -ts attrib 0.5 -tq attrib 6" in calls
    assert run_sweep(capsys, *arguments)[0] == record
    assert Path("fake.py.log").read_text() == calls


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("model.glb", "--encoder", "gltfpack=absent"), "npm install -g gltfpack"),
        (("model.glb", "--encoder", f"gltfpack={shlex.quote(sys.executable)}"), "0.22 or later"),
        (("model.glb", "--encoder", "gpcc=tmc3"), "only by gltfpack"),
        (("model.glb", "--no-reference", *FAKE_ENCODER), "are for point clouds"),
        (("model.glb", "--out", "a.drc", *FAKE_ENCODER), "ends in .glb"),
        (("model.stl", *FAKE_ENCODER), "only GLB, glTF and OBJ"),
    ],
)
def test_sweep_names_what_a_mesh_needs(model, capsys, arguments, message):
    model.export("model.stl")
    assert message in run_sweep(capsys, *arguments, "--min-score", "4", expected_status=1)[0]["error"]


def test_sweep_does_not_embed_an_image_outside_the_scope(model, capsys):
    Path("upload").mkdir()
    model.export("upload/model.gltf")
    Image.new("RGB", (4, 4)).save("private.png")
    document = json.loads(Path("upload/model.gltf").read_text())
    roughness = document["materials"][0]["pbrMetallicRoughness"]["metallicRoughnessTexture"]
    document["images"][document["textures"][roughness["index"]]["source"]] = {"uri": "../private.png"}
    Path("upload/model.gltf").write_text(json.dumps(document))
    record, _ = run_sweep(capsys, "upload/model.gltf", "--min-score", "4", *FAKE_ENCODER, expected_status=1)
    assert "--allow-directory" in record["error"]


@pytest.mark.skipif(not shutil.which("gltfpack"), reason="gltfpack is not on PATH")
@pytest.mark.parametrize("name", ["model.glb", "model.obj"])
def test_real_gltfpack_writes_a_smaller_model_that_passes(model, capsys, name):
    model.export("model.obj")
    record, _ = run_sweep(capsys, name, "--min-score", "4", "--out", "small.glb")
    assert compute_reference_score(name, "small.glb") >= 4
    assert record["bytes"] < Path("model.glb").stat().st_size / 4


def test_sweep_decompresses_draco_for_gltfpack(model, capsys):
    Path("mesh.bin").write_bytes(data := DracoPy.encode(model.vertices, model.faces))
    draco = {"KHR_draco_mesh_compression": {"bufferView": 0, "attributes": {"POSITION": 0}}}
    document = {
        "extensionsRequired": list(draco),
        "buffers": [{"uri": "mesh.bin", "byteLength": len(data)}],
        "bufferViews": [{"buffer": 0, "byteLength": len(data)}],
        "accessors": [{"componentType": 5126, "count": len(model.vertices), "type": "VEC3"}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "extensions": draco}]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    Path("draco.gltf").write_text(json.dumps(document))
    record, _ = run_sweep(capsys, "draco.gltf", "--min-score", "4", *FAKE_ENCODER)
    assert record["score"] == pytest.approx(4.6, abs=0.01)
    assert b"draco_mesh" not in Path(record["output"]).read_bytes()
