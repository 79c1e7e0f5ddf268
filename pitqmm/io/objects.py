"""The clouds and meshes of other libraries: trimesh, Open3D, PyTorch3D and torch.

They are told by their classes' names, so that none of those libraries is imported.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import apply_table, build_factor_table, eight_bit, encode_srgb
from pitqmm.io.part import Part
from pitqmm.io.polygons import as_indices

Foreign = Any
"""An object of one of those libraries."""


def as_array(source: Foreign) -> Foreign:
    """A torch tensor's values, from any device; anything else as it is."""
    if not _is(source, "torch", "Tensor"):
        return source
    tensor = source.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def object_parts(source: Foreign) -> list[Part] | None:
    """The parts of a cloud, a mesh or a scene; None for an object of any other kind."""
    if _is(source, "trimesh", "Scene"):
        placed = (source.graph[node] for node in source.graph.nodes_geometry)
        return [
            replace(part, xyz=part.xyz @ matrix[:3, :3].T + matrix[:3, 3])
            for matrix, name in placed
            for part in object_parts(source.geometry[name]) or ()
        ]
    if _is(source, "trimesh", "Trimesh"):
        return [_trimesh_mesh(source)]
    if _is(source, "trimesh", "PointCloud"):
        return [_points(source.vertices, source.colors)]
    if _is(source, "open3d", "PointCloud"):
        cloud = source.to_legacy() if hasattr(source, "to_legacy") else source
        return [_points(cloud.points, cloud.colors)]
    if _is(source, "open3d", "TriangleMesh"):
        return _open3d_mesh(source.to_legacy() if hasattr(source, "to_legacy") else source)
    if _is(source, "pytorch3d", "Pointclouds"):
        return [_pytorch3d_cloud(source)]
    return None


def _is(source: Foreign, package: str, name: str) -> bool:
    return any((kind.__module__.partition(".")[0], kind.__name__) == (package, name) for kind in type(source).__mro__)


def _points(positions: Foreign, colours: Foreign = None) -> Part:
    """These libraries give an empty array for no colours, and some add an alpha channel."""
    xyz = np.asarray(positions)
    if colours is None or not len(colours):
        return Part(xyz)
    if len(colours) != len(xyz):
        raise PitqmmError(f"it has {len(colours):,} colours for {len(xyz):,} points; give each point one, or none")
    return Part(xyz, eight_bit(np.asarray(colours)[:, :3], xyz))


def _trimesh_mesh(mesh: Foreign) -> Part:
    visual = mesh.visual
    part = _points(mesh.vertices, visual.vertex_colors if visual.kind == "vertex" else None)
    if not len(mesh.faces):
        return part
    part.faces = faces = as_indices(np.asarray(mesh.faces), len(part.xyz))
    if visual.kind == "face":
        part.face_rgb = np.asarray(visual.face_colors)[:, :3]
    elif visual.kind == "texture":
        material = visual.material
        image, factor = getattr(material, "baseColorTexture", None), getattr(material, "baseColorFactor", None)
        table = None if factor is None else build_factor_table(factor[:3] / 255)  # a PBR material's factor is linear
        if (image := image or getattr(material, "image", None)) is not None and visual.uv is not None:
            part.uv = np.asarray(visual.uv)[faces]
            part.texture, part.texture_table = np.array(image.convert("RGB")), table
        elif factor is not None:
            part.face_rgb = np.tile(encode_srgb(factor[:3] / 255), (len(faces), 1))
        elif (diffuse := getattr(material, "diffuse", None)) is not None:
            part.face_rgb = np.tile(diffuse[:3], (len(faces), 1))
        # A glTF mesh with a material has its linear vertex colours here.
        if (colours := _points(part.xyz, visual.vertex_attributes.get("color")).rgb) is not None:
            part.rgb = apply_table(encode_srgb(colours / 255), table if part.texture is None else None)
            part.tinted = True
    return part


def _open3d_mesh(mesh: Foreign) -> list[Part]:
    """One part for each material. Open3D keeps a texture with its bottom row first."""
    whole = _points(mesh.vertices, mesh.vertex_colors)
    if not len(mesh.triangles):
        return [whole]
    whole.faces = as_indices(np.asarray(mesh.triangles), len(whole.xyz))
    if not len(mesh.triangle_uvs):
        return [whole]
    textures = {index: np.asarray(image) for index, image in enumerate(mesh.textures) if not image.is_empty()}
    if not textures and whole.rgb is None:
        raise PitqmmError(
            "the Open3D mesh has texture coordinates but no `textures`, so its colours would be lost; "
            "give the path of its file, or clear the coordinates to score its shape alone"
        )
    uv = np.asarray(mesh.triangle_uvs).reshape(-1, 3, 2)
    materials = np.asarray(mesh.triangle_material_ids) if len(mesh.triangle_material_ids) else np.zeros(len(uv), int)
    parts = []
    for material in np.unique(materials):
        part = whole
        if (pixels := textures.get(material)) is not None:
            pixels = np.atleast_3d(pixels)[::-1]
            rgb = pixels[..., [0, 1, 2] if pixels.shape[2] >= 3 else [0, 0, 0]]
            part = replace(whole, uv=uv, texture=np.ascontiguousarray(eight_bit(rgb)))
        parts.append(part.select(materials == material))
    return parts


def _pytorch3d_cloud(batch: Foreign) -> Part:
    if len(batch) != 1:
        raise PitqmmError(f"the Pointclouds holds {len(batch)} clouds; take one, as in clouds[0], or use `score_many`")
    colours = as_array(features[0]) if (features := batch.features_list()) else None
    if colours is not None and colours.shape[1] not in (3, 4):
        raise PitqmmError(f"its features have {colours.shape[1]} channels, so are no colours; give RGB, RGBA or none")
    return _points(as_array(batch.points_list()[0]), colours)
