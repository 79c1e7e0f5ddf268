import tracemalloc

import numpy as np
import pytest
import trimesh

from pitqmm.common.errors import PitqmmError
from pitqmm.io.instances import MAX_COPIED_FACES, expand_instances, subsample_instances
from pitqmm.io.part import Part
from pitqmm.io.read import read_asset, read_file, read_mesh, read_source
from pitqmm.io.surface import ColouredSurface

SPHERE = trimesh.creation.icosphere(4)  # 2,562 vertices and 5,120 faces


def save_spheres(gltf, copy_count, method):
    """A row of spheres, 3 units apart."""
    gltf.attributes["POSITION"] = gltf.accessor(np.float32(SPHERE.vertices))
    gltf.primitive["indices"] = gltf.accessor(np.uint16(SPHERE.faces).ravel())
    translations = np.arange(copy_count, dtype=np.float32)[:, None] * np.float32([3, 0, 0])
    if method == "extension":
        instancing = {"attributes": {"TRANSLATION": gltf.accessor(translations)}}
        gltf["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": instancing}
        return gltf.save()
    gltf["nodes"] = [{"mesh": 0, "translation": translation} for translation in translations.tolist()]
    gltf["scenes"][0]["nodes"] = list(range(copy_count))
    if method == "materials":
        for node in gltf["nodes"]:
            material = gltf.add("materials", pbrMetallicRoughness={"baseColorFactor": [1, 0, 0, 1]})
            node["mesh"] = gltf.add("meshes", primitives=[gltf.primitive | {"material": material}])
    return gltf.save()


@pytest.mark.parametrize(("method", "copy_count"), [("extension", 2000), ("nodes", 2000), ("materials", 400)])
def test_read_file_samples_all_copies_without_expanding_them(gltf, method, copy_count):
    path = save_spheres(gltf, copy_count, method)
    read_file(path, points=10)  # imports and compiles
    tracemalloc.start()
    cloud, vertex_count, face_count = read_file(path, points=50_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 20e6  # the expanded triangles take 370 kB for each copy
    assert (vertex_count, face_count) == (2562 * copy_count, 5120 * copy_count)
    indices = np.rint(cloud.xyz[:, 0] / 3)
    assert np.unique(indices).tolist() == list(range(copy_count))
    np.testing.assert_allclose(np.linalg.norm(cloud.xyz - indices[:, None] * [3, 0, 0], axis=1), 1, atol=2e-3)


def test_read_asset_expands_few_copies(gltf):
    assert [part.instances for part in read_asset(save_spheres(gltf, 3, "nodes"))] == [None] * 3


@pytest.mark.parametrize("method", ["extension", "materials"])
def test_subsample_instances_bounds_copies_and_keeps_their_spread(gltf, method):
    path = save_spheres(gltf, 2000, method)
    assert 0.99 * MAX_COPIED_FACES < len(read_mesh(path).faces) < 1.01 * MAX_COPIED_FACES
    offsets = np.concatenate([part.instances[:, 0, 3] for part in subsample_instances(read_asset(path))])
    assert np.ptp(offsets) > 0.95 * 6000


def test_surface_without_instances_is_its_own_subsample(gltf):
    surface = read_source(gltf.save())
    assert surface.subsample_instances() is surface


def test_read_cloud_refuses_too_many_vertices_before_expanding(gltf, refusal, monkeypatch):
    monkeypatch.setattr("pitqmm.io.formats.gltf.Scene.compute_instance_transforms", None)
    message = refusal(save_spheres(gltf, 100_000, "extension"))
    assert "256,200,000 vertices, more than the limit of 200,000,000" in message


def test_read_cloud_refuses_too_many_instances(gltf, refusal):
    translations = gltf.add("accessors", componentType=5126, count=40_000_000, type="VEC3")
    gltf["nodes"][0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": translations}}}
    assert "40,000,000 mesh instances, more than the limit" in refusal(gltf.save())


def test_read_asset_shares_vertices_between_primitives(gltf):
    gltf["meshes"][0]["primitives"].append(gltf.primitive | {"indices": gltf.accessor(np.uint16([0, 1, 3]))})
    first, second = read_asset(gltf.save())
    assert first.xyz is second.xyz
    assert read_mesh(gltf.path).faces.tolist() == [[0, 1, 2], [0, 2, 3], [0, 1, 3]]


@pytest.mark.parametrize("seed", range(3))
def test_sample_of_instances_matches_sample_of_expanded_copies(seed):
    rng, box = np.random.default_rng(seed), trimesh.creation.box()
    transforms = np.tile(np.eye(4), (6, 1, 1))
    transforms[:, :3] = rng.normal(size=(6, 3, 4))
    transforms[4, :3, :3], transforms[5, 0, 3] = 0, np.nan
    plain = Part(box.vertices + 9, faces=box.faces)
    colours = np.arange(36, dtype=np.uint8).reshape(12, 3)
    parts = [Part(box.vertices, faces=box.faces, face_rgb=colours, instances=transforms), plain]
    with np.errstate(invalid="ignore"):
        actual, expected = ColouredSurface(parts), ColouredSurface(expand_instances(parts))
        np.testing.assert_array_equal(actual.corners, expected.corners)
    assert actual.area == pytest.approx(expected.area)
    clouds = [surface.sample(100_000, 0) for surface in (actual, expected)]
    for red in (*colours[:, 0], 180):
        actual_xyz, expected_xyz = (cloud.xyz[cloud.rgb[:, 0] == red] for cloud in clouds)
        assert len(actual_xyz) == pytest.approx(len(expected_xyz), rel=0.1)
        np.testing.assert_allclose(actual_xyz.mean(axis=0), expected_xyz.mean(axis=0), atol=0.15)


def test_corners_refuses_to_expand_copies_past_limit(gltf):
    surface = read_source(save_spheres(gltf, 5000, "extension"))
    with pytest.raises(PitqmmError, match="20,000,000 faces"):
        _ = surface.corners
