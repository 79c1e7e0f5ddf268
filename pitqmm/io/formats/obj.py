"""Wavefront OBJ meshes and clouds, with their MTL materials.

trimesh would split vertices at texture seams, skip broken faces and drop missing textures without a word.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import partly_grey
from pitqmm.io.faults import damaged, quote, truncated
from pitqmm.io.formats.mtl import read_implicit_library, read_materials
from pitqmm.io.numbers import Rows, check_last_number, parse_rows
from pitqmm.io.part import Part, Wanted
from pitqmm.io.polygons import as_indices, triangulate
from pitqmm.io.textures import TextureFiles

_KEYWORDS = (b"v", b"vt", b"vn", b"f", b"usemtl", b"mtllib", b"surf")
_NO_MATERIAL = ("", "(null)", "none", "default")


class _Statements:
    """The arguments of each statement, by keyword, and the lines that they stand on."""

    def __init__(self, text: bytes) -> None:
        self.arguments: dict[bytes, list[bytes]] = {keyword: [] for keyword in _KEYWORDS}
        self.lines: dict[bytes, list[int]] = {keyword: [] for keyword in self.arguments}
        for number, line in enumerate(re.sub(rb"\\\r?\n", b" ", text).splitlines()):
            words = line.split(None, 1)
            if words and words[0] in self.arguments and (len(words) > 1 or words[0] != b"f"):  # a bare f is no face
                self.arguments[words[0]].append(words[1] if len(words) > 1 else b"")
                self.lines[words[0]].append(number)

    def text(self, keyword: bytes) -> bytes:
        return re.sub(rb"#[^\n]*", b"", b"\n".join(self.arguments[keyword]))

    def names(self, keyword: bytes) -> list[str]:
        return [argument.decode(errors="replace").strip() for argument in self.arguments[keyword]]

    def rows(self, keyword: bytes, text: bytes, least: int) -> Rows:
        rows = parse_rows(text)
        if len(rows.sizes) < len(self.lines[keyword]) or (rows.sizes < least).any():
            raise damaged(f"one of its {quote(keyword)} lines has fewer than {least} values, as when it is truncated")
        return rows

    def before_faces(self, keyword: bytes) -> np.ndarray:
        """How many statements of a kind come before each face."""
        return np.searchsorted(self.lines[keyword], self.lines[b"f"])

    def indices(self, keyword: bytes, written: np.ndarray, sizes: np.ndarray, noun: str) -> np.ndarray:
        """Indices from 0. As written they count from 1, or back from the face where they are negative."""
        relative = written + np.repeat(self.before_faces(keyword), sizes)
        return as_indices(np.where(written < 0, relative, written - 1), len(self.lines[keyword]), noun)


def read(path: Path, wanted: Wanted) -> list[Part]:
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    statements = _Statements(text)
    if not statements.lines[b"v"]:
        raise PitqmmError(f"it has no OBJ vertices, and starts with {quote(text[:20])}; check its format")
    if statements.lines[b"surf"]:
        raise PitqmmError("it has free-form surfaces, which are not supported; export it as polygons")
    vertices = statements.rows(b"v", re.sub(rb"[+-](?=e)", b"", statements.text(b"v")), 3)
    _check_last_line(text, vertices)
    part, coloured = Part(vertices.columns(0, 3)), vertices.sizes >= 6
    if wanted.colour and coloured.any():
        part.rgb = partly_grey(vertices.runs(3, 3 * coloured).values.reshape(-1, 3), coloured, part.xyz)
    elif wanted.colour and (painted := _polypaint(text)) is not None and len(painted) == len(part.xyz):
        part.rgb, coloured[:] = painted, True
    if not statements.lines[b"f"]:
        if wanted.normals and len(statements.lines[b"vn"]) == len(part.xyz):
            part.normals = statements.rows(b"vn", statements.text(b"vn"), 3).columns(0, 3)
        return [part]
    faces = statements.text(b"f")
    written, sizes = statements.rows(b"f", re.sub(rb"/\S*", b"", faces), 1)
    indices = statements.indices(b"v", written, sizes, "vertices")
    corners, polygon = triangulate(part.xyz, indices, sizes)
    part.faces = indices[corners]
    if not wanted.colour:
        return [part]
    if wanted.appearance and statements.lines[b"vn"]:
        with suppress(PitqmmError):  # viewers draw a mesh whose normals are malformed, with computed ones
            normals, normal_indices = _read_normals(statements, faces, sizes)
            if (normal_indices < len(normals) - 1).any():
                part.normals, part.normal_indices = normals, normal_indices[corners]
    used_names = {name for name in statements.names(b"usemtl") if name.lower() not in _NO_MATERIAL}
    if libraries := list(filter(None, statements.names(b"mtllib"))):
        materials, unread = read_materials(path, libraries)
    else:
        materials, unread = read_implicit_library(path, used_names, has_uv=bool(statements.lines[b"vt"]))
    # Exporters name a library even where it has nothing to add.
    needs_materials = statements.lines[b"vt"] or (statements.lines[b"usemtl"] and not coloured.all())
    part.unread = unread if needs_materials else ()
    if not materials:
        return [part]
    part.uv = _corner_uv(statements, faces, sizes)[corners]
    # An exporter that has one material does not always say that it uses it.
    default = next(iter(materials)) if len(materials) == 1 else ""
    names, numbers = np.unique([default, *statements.names(b"usemtl")], return_inverse=True)
    groups = 2 * numbers[statements.before_faces(b"usemtl")][polygon] + coloured[part.faces].any(axis=1)
    parts: list[Part] = []
    textures = TextureFiles(path, with_alpha=wanted.appearance)
    for group in np.unique(groups):
        name, has_vertex_colours = str(names[group // 2]), group % 2
        piece = replace(part.select(groups == group), rgb=part.rgb if has_vertex_colours else None)
        if name in materials:
            parts += materials[name].apply(piece, textures, wanted.appearance)
            continue
        if needs_materials and not unread and name.lower() not in _NO_MATERIAL:
            piece.unread = (f"its material {quote(name)} is not in its library; export the OBJ and the MTL again",)
        parts.append(piece)
    return parts or [part]


def _check_last_line(text: bytes, vertices: Rows) -> None:
    """Refuse a file that stops inside a statement. Elsewhere, short faces and vertices without colours are valid."""
    last = text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :]
    match last.partition(b"#")[0].split():
        case [b"f", *corners] if len(corners) < 3 or len({corner.count(b"/") for corner in corners}) > 1:
            raise truncated("its last face is incomplete")
        case [b"v", *_] if vertices.sizes[-1] < vertices.sizes[-2:][0]:
            raise truncated("its last vertex is incomplete")
        case [b"v" | b"vt" | b"vn", *_]:
            check_last_number(text)


def _polypaint(text: bytes) -> np.ndarray | None:
    """(n, 3) uint8 from the comments in which ZBrush keeps its vertex colours."""
    blocks = re.findall(rb"#MRGB ((?:[0-9a-fA-F]{8})+)", text)
    return np.frombuffer(bytes.fromhex(b"".join(blocks).decode()), np.uint8).reshape(-1, 4)[:, 1:] if blocks else None


def _corner_uv(statements: _Statements, faces: bytes, sizes: np.ndarray) -> np.ndarray:
    """(corners, 2) texture coordinates; NaN for corners that have none."""
    if not statements.lines[b"vt"]:
        return np.full((sizes.sum(), 2), np.nan)
    written = _parse_corner_field(faces, 1)
    indices = statements.indices(b"vt", np.where(written == 0, 1, written), sizes, "texture coordinates")
    padded = statements.text(b"vt").replace(b"\n", b" 0\n") + b" 0"  # v may be left out
    uv = statements.rows(b"vt", padded, 2).columns(0, 2)[indices]
    uv[written == 0] = np.nan
    return uv


def _read_normals(statements: _Statements, faces: bytes, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(k, 3) normals, and each corner's index into them. Corners without a normal index a zero vector."""
    normals = statements.rows(b"vn", statements.text(b"vn"), 3).columns(0, 3)
    written = _parse_corner_field(faces, 2)
    indices = statements.indices(b"vn", np.where(written == 0, 1, written), sizes, "normals")
    return np.vstack([normals, np.zeros(3)], dtype=np.float32), np.where(written == 0, len(normals), indices)


def _parse_corner_field(faces: bytes, field_index: int) -> np.ndarray:
    """One field of each v/vt/vn corner, as written; 0 where it is absent."""
    return parse_rows(b" ".join((corner + b"//").split(b"/")[field_index] or b"0" for corner in faces.split())).values
