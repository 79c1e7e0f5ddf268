"""Choosing the reader for a file, and refusing one that is not what its suffix says."""

import re
from collections.abc import Collection
from importlib import import_module
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import check_in_scope
from pitqmm.io.faults import quote
from pitqmm.io.isolated import read_isolated
from pitqmm.io.opacity import drop_invisible_points
from pitqmm.io.part import Part, Wanted

# A reader is imported when it is needed: together, their libraries take over a second to load.
_MESH_READERS = {
    **{".ply": "ply", ".obj": "obj", ".off": "off", ".stl": "stl"},
    **{".glb": "gltf", ".gltf": "gltf", ".drc": "draco"},
}
_READERS = {
    **_MESH_READERS,
    **{".pcd": "pcd", ".las": "las", ".laz": "las", ".e57": "e57", ".npy": "npy", ".spz": "splats"},
    **dict.fromkeys((".xyz", ".xyzrgb", ".xyzn", ".pts", ".csv", ".tsv", ".txt", ".asc"), "text"),
}
_ISOLATED = (".laz", ".drc")

# What to look for in a folder. A .txt file there is more often a note than a cloud, so it is read only by name.
SUFFIXES = tuple(suffix for suffix in _READERS if suffix != ".txt")
MESH_SUFFIXES = tuple(_MESH_READERS)
_FORMATS = {
    "ply": rb"ply[\r\n]",
    "pcd": rb"# \.PCD",
    "las": rb"LASF",
    "e57": rb"ASTM-E57",
    "drc": rb"DRACO[\0-\x09]",
    "npy": rb"\x93NUMPY",
    "glb": rb"glTF[\x01\x02]",
    "spz": rb"NGSP[\x01-\x09]",
    "off": rb"C?N?OFF\s+\d",
}
_STRANGERS = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"PK\x03\x04": "a ZIP archive; unpack it",
    rb"\x1f\x8b\x08": "a gzip archive; unpack it",
    rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd": "a compressed archive; unpack it",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "a web page or XML; download the file itself",
    rb"\x89PNG|\xff\xd8\xff|%PDF": "a picture or a PDF; export the points themselves",
    rb"\0\x05\x16\x07": "macOS metadata; use the file whose name lacks the leading ._",
    rb"(\xff\xfe|\xfe\xff\0)[\t -~]\0": "UTF-16 text; save it as UTF-8",
}


def read_parts(path: Path, wanted: Wanted, suffixes: Collection[str] = _READERS.keys()) -> list[Part]:
    """The parts of a file that have points; there is at least one."""
    check_in_scope(path)
    with path.open("rb") as stream:
        head = stream.read(256)
    if (suffix := path.suffix.lower()) not in suffixes:
        raise PitqmmError(f"{quote(suffix)} is not a supported suffix; convert it to one of {' '.join(suffixes)}")
    check_signature(head, [other for other, reader in _READERS.items() if reader == _READERS[suffix]])
    module = f"pitqmm.io.formats.{_READERS[suffix]}"
    parts = read_isolated(module, path, wanted) if suffix in _ISOLATED else import_module(module).read(path, wanted)
    if not (parts := drop_invisible_points(parts)):
        raise PitqmmError("the file has no points; export it again")
    return parts


def read_mesh_parts(path: Path, wanted: Wanted) -> list[Part]:
    """The parts of a file that have faces; there is at least one."""
    if not (parts := [part for part in read_parts(path, wanted, MESH_SUFFIXES) if part.face_count]):
        raise PitqmmError("the file has no faces, so it is a point cloud; export a mesh, or use `pitqmm score`")
    return parts


def check_signature(head: bytes, suffixes: list[str]) -> None:
    """Refuse a file whose first bytes show that it is none of the formats of `suffixes`."""
    if not head:
        raise PitqmmError("the file is empty; copy or export it again")
    if ".stl" in suffixes and b"\0" in head[80:84] and not head.startswith((b"PK", b"\x1f")):
        return  # a binary STL starts with 80 bytes of anything
    if ".spz" in suffixes and head.startswith(b"\x1f\x8b"):
        return  # most versions of SPZ are gzip streams
    for pattern, description in _STRANGERS.items():
        if re.match(pattern, head):
            raise PitqmmError(f"the file is {description}")
    for name, pattern in _FORMATS.items():
        if re.match(pattern, head) and f".{name}" not in suffixes:
            raise PitqmmError(f"the file holds {name.upper()} data; rename it to end in .{name}")
