"""glTF 2.0 scenes, binary or not, read as the specification defines them.

trimesh ignores normalised and sparse accessors, samplers and texture transforms, and drops what it can't decode.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.faults import decoding, quote
from pitqmm.io.formats.gltf.document import DRACO, MESHOPT, Document
from pitqmm.io.formats.gltf.geometry import FAN, POINTS, STRIP, TRIANGLES, Geometry, GeometryCache
from pitqmm.io.formats.gltf.materials import Materials
from pitqmm.io.formats.gltf.scene import INSTANCING, VISIBILITY, Scene
from pitqmm.io.instances import MAX_COPIED_FACES, check_scene_size, measure_copy
from pitqmm.io.part import Part, Wanted
from pitqmm.io.references import MissingFileError

_SUPPORTED = {DRACO, *MESHOPT, INSTANCING, VISIBILITY, "KHR_mesh_quantization", "KHR_gaussian_splatting"}
# Prefixes of extensions that change neither shape nor base colour. An image format is refused where it is used.
_HARMLESS = (
    *("KHR_materials_", "KHR_lights_", "EXT_lights_", "KHR_animation_", "KHR_xmp", "CESIUM_RTC"),
    *("KHR_texture_transform", "KHR_texture_basisu", "EXT_texture_", "MSFT_texture_"),
)


class DrawCall(NamedTuple):
    """A primitive that a node shows. `node` is None where a skin positions it, and not its own node."""

    geometry: Geometry
    material: int | None
    node: int | None
    instance_count: int


def read(path: Path, wanted: Wanted) -> list[Part]:
    with decoding("glTF data"), np.errstate(invalid="ignore", over="ignore"):
        document = Document(path)
        for name in document.json.get("extensionsRequired", []):
            if name not in _SUPPORTED and not name.startswith(_HARMLESS):
                raise PitqmmError(f"it needs the glTF extension {quote(name)}; export it without that")
        if wanted.appearance:
            _check_references(document)
        scene = Scene(document)
        calls = _list_draw_calls(document, scene, wanted.appearance)
        if not calls and document.json.get("meshes"):
            raise PitqmmError("its scene shows neither triangles nor points; export it with those (lines are not read)")
        return list(_build_parts(calls, scene, Materials(document, wanted.appearance) if wanted.colour else None))


def _check_references(document: Document) -> None:
    """Refuse any file outside the scope, drawn or not: an encoder that is run on the mesh would embed it."""
    for key, kind in (("images", "texture"), ("buffers", "buffer")):
        for entry in document.json.get(key, []):
            if not entry.get("uri", "data:").startswith("data:"):
                with suppress(MissingFileError):
                    document.find_file(entry["uri"], kind)


def _list_draw_calls(document: Document, scene: Scene, with_appearance: bool) -> list[DrawCall]:
    """The primitives of the scene. Its expanded size is checked as they are listed, before anything is copied."""
    geometries, compute_joints = GeometryCache(document, with_appearance), cache(scene.compute_joint_transforms)
    calls, vertex_count, face_count, total_instance_count = [], 0, 0, 0
    for index in scene.iterate_mesh_nodes():
        node, counted_vertices = scene.nodes[index], set()
        mesh = document.json["meshes"][node["mesh"]]
        for entry in mesh["primitives"]:
            mode, attributes = entry.get("mode", TRIANGLES), entry["attributes"]
            if mode not in (POINTS, TRIANGLES, STRIP, FAN) or "POSITION" not in attributes:
                continue
            skin = node.get("skin") if "JOINTS_0" in attributes else None
            weights = node.get("weights", mesh.get("weights", []))
            geometry = geometries.load_geometry(entry, weights, skin, None if skin is None else compute_joints(skin))
            instance_count = scene.count_instances(index) if skin is None else 1
            if mode == POINTS:
                vertex_count += instance_count * geometry.point_count
            elif geometry.vertices not in counted_vertices:
                counted_vertices.add(geometry.vertices)
                vertex_count += instance_count * len(geometry.part.xyz)
            face_count += instance_count * geometry.part.face_count
            total_instance_count += instance_count
            check_scene_size(vertex_count, face_count, total_instance_count)
            calls.append(DrawCall(geometry, entry.get("material"), index if skin is None else None, instance_count))
    return calls


def _build_parts(calls: list[DrawCall], scene: Scene, materials: Materials | None) -> Iterator[Part]:
    """A part for each copy of each primitive, or one with `instances` for a mesh whose copies would be too large."""

    @cache
    def build_local_part(geometry: Geometry, material: int | None) -> Part:
        part = materials.apply_material(geometry, material) if materials else geometry.part
        return part if geometry.point_indices is None else part.select_points(geometry.point_indices)

    @cache
    def compute_transforms(node: int | None) -> np.ndarray:
        return np.eye(4)[None] if node is None else scene.compute_instance_transforms(node)

    instanced = _select_instanced_geometries(calls)
    instances: dict[tuple[Geometry, int | None], list[np.ndarray]] = defaultdict(list)
    transformed: dict[tuple[int, int | None, int], Part] = {}  # primitives over the same vertices share the result
    for geometry, material, node, _ in calls:
        if geometry in instanced:
            instances[geometry, material].append(compute_transforms(node))
            continue
        part = build_local_part(geometry, material)
        for index, transform in enumerate(compute_transforms(node)):
            key = (id(part.xyz), node, index)
            transformed[key] = part.apply_transform(transform, transformed.get(key))
            yield transformed[key]
    for (geometry, material), transforms in instances.items():
        yield replace(build_local_part(geometry, material), instances=np.concatenate(transforms))


def _select_instanced_geometries(calls: list[DrawCall]) -> set[Geometry]:
    """The repeated meshes, if their copies are too large to expand; otherwise none."""
    copy_counts: Counter[Geometry] = Counter()
    for call in calls:
        if call.geometry.part.face_count:
            copy_counts[call.geometry] += call.instance_count
    copied_size = sum((count - 1) * measure_copy(geometry.part) for geometry, count in copy_counts.items())
    return {geometry for geometry, count in copy_counts.items() if count > 1 and copied_size > MAX_COPIED_FACES}
