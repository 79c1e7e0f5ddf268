"""OFF meshes, with the normals and colours that their variants add."""

import re
from pathlib import Path

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import eight_bit, partly_grey
from pitqmm.io.faults import damaged, quote, truncated
from pitqmm.io.numbers import Rows, check_last_number, parse_rows
from pitqmm.io.part import Part, Wanted
from pitqmm.io.polygons import as_indices, triangulate

# ModelNet's files have the counts right after the keyword, without a space.
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:(ST)?([CN]{0,2})OFF)?\s*(\d{1,18})[ \t]+(\d{1,18})[ \t\d]*[\r\n]")


def read(path: Path, wanted: Wanted) -> list[Part]:
    text = re.sub(rb"#[^\r\n]*", b" ", path.read_bytes())
    if not (header := _HEADER.match(text)):
        raise PitqmmError(f"not a 3D OFF file in text form: it starts with {quote(text[:20])}; export it as PLY")
    check_last_number(text)
    vertex_count, face_count = int(header[3]), int(header[4])
    rows = parse_rows(text[header.end() :])
    if len(rows.sizes) != vertex_count + face_count:
        fault = truncated if len(rows.sizes) < vertex_count + face_count else damaged
        raise fault(f"it has {len(rows.sizes):,} lines for {vertex_count:,} vertices and {face_count:,} faces")
    if not vertex_count:
        return []
    vertices, faces = rows.split(vertex_count)
    geometry = 6 if b"N" in (header[2] or b"") else 3
    if vertices.sizes.min() < geometry or vertices.sizes[-1] < min(vertices.sizes[:-1], default=0):
        raise (damaged if face_count else truncated)("a vertex has too few numbers")
    part = Part(vertices.columns(0, 3), normals=vertices.columns(3, 3) if geometry == 6 else None)
    if wanted.colour and vertices.sizes.min() >= geometry + 3:
        part.rgb = eight_bit(vertices.columns(geometry, 3), part.xyz)
    if face_count:
        _add_faces(part, faces, wanted)
    return [part]


def _add_faces(part: Part, faces: Rows, wanted: Wanted) -> None:
    sizes = faces.columns(0, 1)[:, 0]
    if len(short := np.flatnonzero(~((sizes >= 0) & (sizes < faces.sizes)))):
        raise (truncated if short[0] == len(sizes) - 1 else damaged)(f"face {short[0] + 1:,} has too few numbers")
    sizes = sizes.astype(np.int64)
    indices = as_indices(faces.runs(1, sizes).values, len(part.xyz))
    corners, polygon = triangulate(part.xyz, indices, sizes)
    part.faces = indices[corners]
    if wanted.colour and (coloured := faces.sizes >= sizes + 4).any():
        part.face_rgb = partly_grey(faces.runs(sizes + 1, 3 * coloured).values.reshape(-1, 3), coloured)[polygon]
