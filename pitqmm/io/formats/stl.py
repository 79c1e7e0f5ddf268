"""STL meshes. Each triangle has its own three vertices."""

import re
from pathlib import Path

import numpy as np

from pitqmm.io.faults import damaged, truncated
from pitqmm.io.numbers import parse_rows
from pitqmm.io.part import Part, Wanted

_HEADER_BYTES = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])


def read(path: Path, wanted: Wanted) -> list[Part]:
    data = path.read_bytes()
    # Binary files may start with "solid" too, but their count of triangles has a zero byte.
    is_text = re.match(rb"(\xef\xbb\xbf)?\s*solid", data, re.IGNORECASE) and b"\0" not in data[: 2 * _HEADER_BYTES]
    xyz = _text_corners(data.lower()) if is_text else _binary_corners(data)
    return [Part(xyz, faces=np.arange(len(xyz)).reshape(-1, 3))]


def _binary_corners(data: bytes) -> np.ndarray:
    count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    held = (len(data) - _HEADER_BYTES) // _TRIANGLE.itemsize
    if not count and held > 0 and len(data) == _HEADER_BYTES + held * _TRIANGLE.itemsize:
        count = held  # writers that stream their triangles leave the count at zero
    if held != count:
        fault = truncated if held < count else damaged
        raise fault(f"its header promises {count:,} triangles, but it holds {max(held, 0):,}")
    return np.frombuffer(data, _TRIANGLE, count, _HEADER_BYTES)["corners"].reshape(-1, 3)


def _text_corners(text: bytes) -> np.ndarray:
    if b"endsolid" not in text[max(text.rfind(b"facet normal"), 0) :]:
        raise truncated("it has no endsolid")
    rows = parse_rows(b"\n".join(re.findall(rb"[\r\n][ \t]*vertex[ \t]([^\r\n]*)", text)))
    if (rows.sizes != 3).any() or len(rows.sizes) != 3 * text.count(b"endloop"):
        raise damaged("a facet does not have three vertices of three numbers")
    return rows.values.reshape(-1, 3)
