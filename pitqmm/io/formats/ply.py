"""PLY clouds and meshes.

NumPy reads the records directly. plyfile is under the GPL and takes seconds on a large ASCII file, pyminiply reads
only float32 and refuses ordinary files, and Open3D returns a whole cloud from half a file.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import eight_bit
from pitqmm.io.faults import damaged, misnamed, quote, truncated
from pitqmm.io.fields import COLOURS, Block, binary_blocks, bytes_left, check_end, find, read_points
from pitqmm.io.numbers import NumberLines, Rows, cast
from pitqmm.io.part import Part, Wanted
from pitqmm.io.polygons import as_indices, triangulate, unstrip
from pitqmm.io.textures import TextureFiles, split_by_tile

_LONGEST = 1 << 16
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{f"{name}{8 * size}": f"{name[0]}{size}" for name in ("int", "uint") for size in (1, 2, 4, 8)},
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{"half": "f2", "float16": "f2", "float": "f4", "float32": "f4", "double": "f8", "float64": "f8"},
}
_FACE_ELEMENTS = ("face", "tristrips")
_INDICES = (("vertex_indices",), ("vertex_index",))


class Property(NamedTuple):
    """The type of a value and, if it is a list, the type of its length."""

    kind: np.dtype
    length: np.dtype | None = None


@dataclass
class Element:
    name: str
    count: int
    properties: dict[str, Property] = field(default_factory=dict)

    @property
    def noun(self) -> str:
        return {"vertex": "vertices", "face": "faces"}.get(self.name, f"{quote(self.name)} rows")

    @property
    def scalars(self) -> np.dtype:
        """The record of the properties that are not lists."""
        return np.dtype([(name, p.kind) for name, p in self.properties.items() if p.length is None])


@dataclass
class Header:
    binary: bool = False
    elements: list[Element] = field(default_factory=list)
    textures: list[str] = field(default_factory=list)


def read_header(stream: BinaryIO) -> Header:
    """Parse the header, and leave `stream` at the first byte after it."""
    head = stream.read(_LONGEST)
    if not (first := re.match(rb"(?:\xef\xbb\xbf)?\s*ply[ \t]*(\r\n?|\n)", head, re.IGNORECASE)):
        raise misnamed("a PLY", head)
    # After a bare carriage return, a line feed would already be data.
    last_line = rb"[\r\n][ \t]*end_header[ \t]*" + (rb"\r" if first[1] == b"\r" else rb"(?:\r?\n|\Z)")
    if not (last := re.search(last_line, head)):
        raise (truncated if len(head) < _LONGEST else damaged)("its header has no end_header")
    stream.seek(last.end())
    header, order = Header(), None
    for line in head[first.end() : last.start()].decode(errors="replace").splitlines():
        match line.lower().split():
            case ["format", name, _] if name in _ORDERS:
                header.binary, order = name != "ascii", _ORDERS[name]
            case ["comment", "texturefile", _, *_]:
                header.textures.append(line.split(maxsplit=2)[2].strip())
            case ["element", name, count] if count.isdecimal() and len(count) < 20:
                header.elements.append(Element(name, int(count)))
            case ["property", *kinds, name] if order and header.elements and (parsed := _property(kinds, order)):
                if header.elements[-1].properties.setdefault(name, parsed) is not parsed:
                    raise damaged(f"its header declares {quote(name)} twice")
            case ["format" | "element" | "property", *_]:
                raise damaged(f"its header has the line {quote(line)}")
    return header


def _property(words: list[str], order: str) -> Property | None:
    kinds = [np.dtype(order + _TYPES[word]) for word in words if word in _TYPES]
    if len(words) == len(kinds) == 1:
        return Property(kinds[0])
    if len(words) == 3 and words[0] == "list" and len(kinds) == 2 and kinds[0].kind in "iu":
        return Property(kinds[1], kinds[0])
    return None


def read(path: Path, wanted: Wanted) -> list[Part]:
    with path.open("rb") as stream:
        header = read_header(stream)
        textures = [name.replace("<this>", path.stem) for name in header.textures if wanted.colour]  # as in MeshLab
        lines = None if header.binary else NumberLines(stream)
        if wanted.appearance and any(element.count for element in header.elements if element.name in _FACE_ELEMENTS):
            wanted = wanted._replace(normals=True)
        points, uv, others = None, None, {}
        for element in header.elements:
            if not element.count or not element.properties:
                continue
            if element.name == "vertex" and "packed_position" not in element.properties:
                blocks = _blocks(stream, lines, element)
                points, uv = read_points(blocks, element.count, element.scalars, wanted, bool(textures))
            else:
                others[element.name] = _properties(stream, lines, element)
        if lines:
            lines.check_end()
        else:
            check_end(stream)
    if "vertex" in others:
        from pitqmm.io.formats.splats import unpack_chunks

        return [unpack_chunks(_scalars(others.get("chunk", {})), _scalars(others["vertex"]))]
    if points is None:
        return []
    name = "face" if "face" in others else "tristrips"
    if name not in others:
        return [points]
    points.alpha = None  # a mesh is opaque, even if its vertices were splats
    if not (key := find(_INDICES, faces := others[name])):
        raise PitqmmError(f"its faces have only {quote(' '.join(faces))}; name their list of corners vertex_indices")
    values, sizes = faces[key[0]]
    if name == "tristrips":
        points.faces = as_indices(unstrip(values, sizes), len(points.xyz))
        numbers = np.zeros(points.face_count, int)
    else:
        indices = as_indices(values, len(points.xyz))
        corners, polygon = triangulate(points.xyz, indices, sizes)
        points.faces, scalars = indices[corners], _scalars(faces)
        if wanted.colour and points.rgb is None and (names := find(COLOURS, scalars)):
            points.face_rgb = eight_bit(np.stack([scalars[name] for name in names], axis=1))[polygon]
        if textures and "texcoord" in faces and faces["texcoord"].sizes.any():
            points.uv = _corner_uv(faces["texcoord"], sizes)[corners]
        numbers = scalars.get("texnumber", np.zeros(len(sizes), int))[polygon]
    if points.uv is None and uv is not None:
        points.uv = uv[points.faces]
    return [points] if points.uv is None or not points.face_count else list(_textured(path, points, numbers, textures))


def _blocks(stream: BinaryIO, lines: NumberLines | None, element: Element) -> Iterable[Block]:
    if any(length is not None for _, length in element.properties.values()):
        return [_scalars(_properties(stream, lines, element))]
    if lines:
        return lines.records(element.count, element.scalars, element.noun)
    return binary_blocks(stream, element.count, element.scalars, element.noun)


def _properties(stream: BinaryIO, lines: NumberLines | None, element: Element) -> dict[str, Rows]:
    return _read_text_lists(lines, element) if lines else _read_binary_lists(stream, element)


def _scalars(properties: dict[str, Rows]) -> dict[str, np.ndarray]:
    return {name: rows.values for name, rows in properties.items() if (rows.sizes == 1).all()}


def _corner_uv(texcoord: Rows, sizes: np.ndarray) -> np.ndarray:
    """(corners, 2) texture coordinates; NaN for faces whose list is empty."""
    mapped = texcoord.sizes > 0
    if (texcoord.sizes != 2 * sizes)[mapped].any():
        raise damaged("a face does not have two texture coordinates for each corner")
    uv = np.full((sizes.sum(), 2), np.nan)
    uv[np.repeat(mapped, sizes)] = texcoord.values.reshape(-1, 2)
    return uv


def _textured(path: Path, mesh: Part, numbers: np.ndarray, names: list[str]) -> Iterator[Part]:
    """The faces of each texture. `numbers` says which that is, and is negative for faces that have none."""
    files = TextureFiles(path)
    for number in np.unique(numbers):
        if not number < len(names):
            raise damaged(f"a face uses texture {number}, but the header names only {len(names)}")
        part = mesh.select(numbers == number)
        if number < 0:
            yield part
            continue
        for piece, tile in split_by_tile(part, [name := names[int(number)]]):
            yield piece if tile is None else files.apply_texture(piece, name, tile=tile)


def _read_text_lists(lines: NumberLines, element: Element) -> dict[str, Rows]:
    """Each property as Rows, where a scalar has rows of one value. MeshLab writes more numbers than it declares."""
    rows = lines.rows(element.count, element.noun)
    column, properties = np.zeros(element.count, np.int64), {}

    def take(sizes: np.ndarray, kind: np.dtype, name: str) -> Rows:
        if len(short := np.flatnonzero((sizes < 0) | (sizes > rows.sizes - column))):
            fault = truncated if short[0] == element.count - 1 else damaged
            raise fault(f"row {short[0] + 1:,} of its {element.count:,} {element.noun} has too few numbers")
        values = rows.runs(column, sizes).values
        column[:] += sizes
        return Rows(cast(values, kind, name), sizes)

    for name, (kind, length) in element.properties.items():
        sizes = np.ones(element.count, np.int64)
        if length is not None:
            sizes = take(sizes, np.dtype(np.int64), f"length of {name}").values
        properties[name] = take(sizes, kind, name)
    return properties


def _read_binary_lists(stream: BinaryIO, element: Element) -> dict[str, Rows]:
    start = stream.tell()
    data = stream.read(bytes_left(stream))
    properties, size = _read_uniform(data, element) or _walk(data, element, element.count)
    stream.seek(start + size)
    return properties


def _read_uniform(data: bytes, element: Element) -> tuple[dict[str, Rows], int] | None:
    """Read all rows at once if their lists are as long as those of the first, as in a mesh of triangles."""
    first, size = _walk(data, element, 1)
    if element.count * size > len(data):
        return None
    properties, offset = {}, 0
    for name, (kind, length) in element.properties.items():
        width = len(first[name].values)
        if length is not None:
            if (np.ndarray(element.count, length, data, offset, (size,)) != width).any():
                return None
            offset += length.itemsize
        values = np.ndarray((element.count, width), kind, data, offset, (size, kind.itemsize))
        properties[name] = Rows(values.ravel(), np.full(element.count, width))
        offset += width * kind.itemsize
    return properties, element.count * size


def _walk(data: bytes, element: Element, count: int) -> tuple[dict[str, Rows], int]:
    """Read `count` rows one by one; also returns the bytes that they take."""
    pieces: dict[str, list[bytes]] = {name: [] for name in element.properties}
    steps = [(pieces[name], p.kind.itemsize, _unpacker(p.length)) for name, p in element.properties.items()]
    at = 0
    for row in range(count):
        for found, size, unpacker in steps:
            if unpacker:
                size *= unpacker.unpack_from(data, at)[0] if at + unpacker.size <= len(data) else 0
                at += unpacker.size
            if at + size > len(data):
                raise truncated(f"its header promises {element.count:,} {element.noun}, but it holds {row:,}")
            found.append(data[at : at + size])
            at += size
    properties = {}
    for name, (kind, _) in element.properties.items():
        sizes = np.fromiter(map(len, pieces[name]), np.int64) // kind.itemsize
        properties[name] = Rows(np.frombuffer(b"".join(pieces[name]), kind), sizes)
    return properties, at


def _unpacker(length: np.dtype | None) -> struct.Struct | None:
    """Lengths are read as unsigned, so that a negative one is too long for the file."""
    if length is None:
        return None
    return struct.Struct(length.str[0].replace("|", "<") + {1: "B", 2: "H", 4: "I", 8: "Q"}[length.itemsize])
