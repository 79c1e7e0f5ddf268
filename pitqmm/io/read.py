"""Reading a cloud, or the geometry of a mesh, from a file of any supported format."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import to_path
from pitqmm.io.cloud import GREY, Cloud
from pitqmm.io.columns import unnamed_points
from pitqmm.io.faults import naming
from pitqmm.io.instances import expand_instances, subsample_instances
from pitqmm.io.load import MESH_SUFFIXES, SUFFIXES, read_mesh_parts, read_parts
from pitqmm.io.objects import Foreign, as_array, object_parts
from pitqmm.io.part import Columns, Part, Wanted

if TYPE_CHECKING:
    from pitqmm.io.surface import ColouredSurface

__all__ = [
    "MESH_POINTS",
    "MESH_SUFFIXES",
    "SUFFIXES",
    "Asset",
    "CloudSource",
    "Mesh",
    "Reading",
    "as_cloud",
    "as_cloud_or_surface",
    "read_asset",
    "read_cloud",
    "read_file",
    "read_mesh",
    "read_partly",
    "read_source",
]

MESH_POINTS = 1_000_000
_BLOCK_FACES = 4096
_MARKER_SHARE = 0.1  # of the vertices; reconstruction tools save their cameras as small meshes beside the points

log = logging.getLogger(__name__)

CloudSource = Cloud | np.ndarray | str | PathLike[str] | Foreign
Asset = Cloud | list[Part]
"""A cloud, or the parts of a mesh."""


class Reading(NamedTuple):
    """A cloud and, if it was sampled from a mesh, the size of that mesh."""

    cloud: Cloud
    vertices: int = 0
    faces: int = 0


def read_cloud(path: str | Path, normals: bool = False, *, columns: Columns = None) -> Cloud:
    """Read the whole of a file, or raise PitqmmError. A mesh gives `MESH_POINTS` points, the same ones each time.

    With `normals`, the cloud keeps those that the file has. `columns` names those of a text table or an NPY array,
    as in "index,x,y,z,r,g,b".
    """
    return read_file(path, normals, columns=columns).cloud


def as_cloud(source: CloudSource, columns: Columns = None) -> Cloud:
    """A Cloud itself; a file's; or an (n, 3) or (n, 6) array's, whose columns mean what they would in an NPY file.

    A torch tensor counts as an array. Clouds and meshes of trimesh, Open3D and PyTorch3D are taken as files are.
    """
    read = as_cloud_or_surface(source, columns)
    return read if isinstance(read, Cloud) else read.sample(MESH_POINTS, 0)


def as_cloud_or_surface(source: CloudSource, columns: Columns = None) -> "ColouredSurface | Cloud":
    """As `as_cloud`, but a mesh is not sampled."""
    if isinstance(source, Cloud):
        return source
    if isinstance(source, str | PathLike):
        return read_source(to_path(source), columns=columns)
    if (parts := object_parts(source)) is not None:
        return _assemble(_select_object_parts(parts), normals=False)
    source = as_array(source)
    if not (isinstance(source, np.ndarray) and source.shape[1:] in ((3,), (6,)) and source.dtype.kind in "iuf"):
        raise PitqmmError(
            "expected a path, a pitqmm.Cloud(xyz, rgb), or an array of numbers of shape (n, 3) or (n, 6); "
            "or a torch tensor like it, a cloud or a mesh of trimesh or Open3D, or a PyTorch3D cloud"
        )
    part = unnamed_points(source, "", Wanted(columns=columns))
    return Cloud(part.xyz, part.rgb)


def read_asset(source: CloudSource, *, normals: bool = False, columns: Columns = None) -> Asset:
    """Read any source of `as_cloud` once: as its cloud, or as its mesh parts with all that a viewer draws of them.

    Every part has faces, and at least one face has an area. `normals` and `columns` are as in `read_cloud`.
    """
    if isinstance(source, str | PathLike):
        with naming(path := to_path(source)):
            parts = read_parts(path, Wanted(normals=normals, columns=columns, appearance=True))
            return _build_asset(_check_complete(*_one_kind(parts, path)), normals)
    if (object_ := object_parts(source)) is not None:
        return _build_asset(_select_object_parts(object_), normals)
    return as_cloud(source, columns)


def _build_asset(parts: list[Part], normals: bool) -> Asset:
    meshes = [part for part in parts if part.face_count]
    return meshes if any(map(_has_area, meshes)) else _build_cloud(parts, normals)


def _has_area(part: Part) -> bool:
    assert part.faces is not None
    for start in range(0, part.face_count, _BLOCK_FACES):
        first, second, third = part.xyz[part.faces[start : start + _BLOCK_FACES].T].astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            areas = np.linalg.norm(np.cross(second - first, third - first), axis=1)
        if (np.isfinite(areas) & (areas > 0)).any():
            return True
    return False


def _select_object_parts(parts: list[Part]) -> list[Part]:
    if not (parts := [part for part in parts if len(part.xyz)]):
        raise PitqmmError("the object has no points; check that it was loaded")
    return _check_complete(*_one_kind(parts, "the scene"))


def read_file(
    path: str | Path, normals: bool = False, points: int = MESH_POINTS, seed: int = 0, *, columns: Columns = None
) -> Reading:
    """As `read_cloud`, but it also tells whether the file was a mesh, and takes the mesh's `points` and `seed`."""
    return _sampled(to_path(path), read_source(path, normals, columns=columns), points, seed)


def read_partly(path: str | Path, columns: Columns = None) -> tuple[Reading, list[str]]:
    """What can be read of a file that may lack a texture or the like, and a message for each thing that can't."""
    with naming(to_path(path)):
        parts, unread = _one_kind(read_parts(to_path(path), Wanted(columns=columns)), to_path(path))
        source = _assemble(parts, normals=False)
    return _sampled(to_path(path), source, MESH_POINTS, 0), unread


def read_source(path: str | Path, normals: bool = False, *, columns: Columns = None) -> "ColouredSurface | Cloud":
    """The surface of a mesh, or the points of a cloud. A file that can't be read whole is refused."""
    with naming(to_path(path)):
        parts = read_parts(to_path(path), Wanted(normals=normals, columns=columns))
        return _assemble(_check_complete(*_one_kind(parts, to_path(path))), normals)


def _check_complete(parts: list[Part], unread: list[str]) -> list[Part]:
    if unread:
        more = f" ({len(unread) - 1} more: see `pitqmm inspect`)" if unread[1:] else ""
        raise PitqmmError(unread[0] + more)
    return parts


def _one_kind(parts: list[Part], name: Path | str) -> tuple[list[Part], list[str]]:
    """The meshes of a file or its clouds, and what is missing of it. Of a scene with both, the larger kind is taken."""
    unread = []
    kinds = {
        "triangles": [part for part in parts if part.face_count],
        "points": [part for part in parts if part.faces is None],
    }
    if all(kinds.values()):
        sizes = {
            kind: sum(len(part.xyz) * part.instance_count for part in its_parts) for kind, its_parts in kinds.items()
        }
        lesser, greater = sorted(sizes, key=sizes.__getitem__)
        parts = kinds[greater]
        if sizes[lesser] <= _MARKER_SHARE * sizes[greater]:
            log.warning(f"warning: {name}: its few {lesser} are taken for markers beside its {greater}, and left out")
        else:
            unread.append(f"its {lesser} can't be read along with its {greater}; export each to a file of its own")
    return parts, list(dict.fromkeys(unread + [message for part in parts for message in part.unread]))


def _assemble(parts: list[Part], normals: bool) -> "ColouredSurface | Cloud":
    if meshes := [part for part in parts if part.face_count]:
        from pitqmm.io.surface import ColouredSurface, NoAreaError  # loads Numba

        with suppress(NoAreaError):  # then its vertices are all that it has
            return ColouredSurface(meshes)
    return _build_cloud(parts, normals)


def _build_cloud(parts: list[Part], normals: bool) -> Cloud:
    whole = parts[0] if len(parts) == 1 else _join(parts)
    return Cloud(whole.xyz, whole.rgb, whole.normals if normals and whole.normal_indices is None else None)


def _sampled(path: Path, source: "ColouredSurface | Cloud", points: int, seed: int) -> Reading:
    if isinstance(source, Cloud):
        return Reading(source)
    with naming(path):
        return Reading(source.sample(points, seed), source.vertex_count, source.face_count)


def _join(parts: list[Part]) -> Part:
    """Several scans as one; those without colour are grey among the others."""
    whole = Part(np.concatenate([part.xyz for part in parts]))
    if any(part.rgb is not None for part in parts):
        colours = [np.full(part.xyz.shape, GREY, np.uint8) if part.rgb is None else part.rgb for part in parts]
        whole.rgb = np.concatenate(colours)
    if len(
        normals := [part.normals for part in parts if part.normals is not None and part.normal_indices is None]
    ) == len(parts):
        whole.normals = np.concatenate(normals)
    return whole


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles as the file has them: nothing is welded, dropped or repaired.

    Attributes:
        vertices: (n, 3) float64, which may be unused, repeated or not finite.
        faces: (m, 3) int64 indices into `vertices`.
    """

    vertices: np.ndarray
    faces: np.ndarray


def read_mesh(path: str | Path) -> Mesh:
    """Read a mesh, with its polygons triangulated and the parts of a scene in their places.

    Of meshes that a scene repeats very often, only the copies that `subsample_instances` keeps are read.
    """
    with naming(to_path(path)):
        parts = expand_instances(subsample_instances(read_mesh_parts(to_path(path), Wanted(colour=False))))
        vertex_arrays = {id(part.xyz): part.xyz for part in parts}  # parts may share their vertices
        offsets = dict(zip(vertex_arrays, np.cumsum([0, *map(len, vertex_arrays.values())]), strict=False))
        faces = [np.asarray(part.faces) + offsets[id(part.xyz)] for part in parts]
        return Mesh(np.concatenate(list(vertex_arrays.values()), dtype=np.float64), np.concatenate(faces))
