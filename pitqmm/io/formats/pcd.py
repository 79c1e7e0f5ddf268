"""PCD clouds. pypcd4 interprets the header and decompresses; it would accept a file that is cut short."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pypcd4 import Encoding, MetaData, PointCloud

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.faults import damaged, decoding, quote, truncated
from pitqmm.io.fields import Block, binary_blocks, bytes_left, check_end, read_points
from pitqmm.io.numbers import NumberLines
from pitqmm.io.part import Part, Wanted

_KEYS = {"VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA"}
_LZF_RATIO = 88  # LZF makes at most 264 bytes from 3
_MOST_FIELDS = 10_000


def read(path: Path, wanted: Wanted) -> list[Part]:
    with path.open("rb") as stream:
        header, record = _read_header(stream)
        if not (count := header.points):
            return []
        if header.data == Encoding.ASCII:
            lines = NumberLines(stream)
            part, _ = read_points(_text_blocks(lines, count, record), count, record, wanted)
            lines.check_end()
        elif header.data == Encoding.BINARY:
            part, _ = read_points(binary_blocks(stream, count, record, "points"), count, record, wanted)
            check_end(stream)
        else:
            part, _ = read_points([_decompress(stream, count, record)], count, record, wanted)
    return [part]


def _read_header(stream: BinaryIO) -> tuple[MetaData, np.dtype]:
    entries: dict[str, list[str]] = {}
    while "DATA" not in entries:
        line = stream.readline(1 << 16)
        if not line or (entries and not line.endswith(b"\n")):
            raise truncated("its header has no DATA line")
        key, *values = line.decode("utf-8-sig", errors="replace").split() or ["#"]
        if key.upper() in _KEYS:
            entries[key.upper()] = values
        elif not key.startswith("#"):
            raise PitqmmError(f"not a PCD header: it has the line {quote(line)}; check the file's format")
    with decoding("header"):
        entries.pop("VERSION", None)  # pypcd4 refuses versions before 0.7, which differ only in what they leave out
        entries.setdefault("COUNT", ["1"] * len(entries["FIELDS"]))
        header = MetaData.parse_header([" ".join([key, *values]) for key, values in entries.items()])
        if header.width * header.height != header.points:
            raise damaged(f"its header has {header.width:,} x {header.height:,} points, but also {header.points:,}")
        if sum(header.count) > _MOST_FIELDS:
            raise damaged(f"its header gives each point {sum(header.count):,} values")
        return header, header.build_dtype()


def _text_blocks(lines: NumberLines, count: int, record: np.dtype) -> Iterable[Block]:
    names = record.names or ()
    packed = [name for name in names if name.lower() in ("rgb", "rgba") and record[name] == np.float32]
    x = next((name for name in names if name.lower() == "x"), "")
    blocks = lines.records(count, np.dtype([(n, "f8" if n in packed else record[n]) for n in names]), "points")

    def unpacked() -> Iterator[Block]:
        for block in blocks:
            yield block | {name: _packed_floats(block[name], block[x]) for name in packed}

    return unpacked()


def _packed_floats(values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Floats whose bits are colours. PCL has also written those bits as an integer, while still declaring a float."""
    if (np.isnan(values) & np.isfinite(x)).any():
        raise PitqmmError("its colours were written as 'nan', which loses them; export it as binary PCD")
    with_alpha = (values >= 1 << 24) & (values <= 0xFFFFFFFF) & (values == np.floor(values))
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32)
    floats.view(np.uint32)[with_alpha] = values[with_alpha]
    return floats


def _decompress(stream: BinaryIO, count: int, record: np.dtype) -> np.ndarray:
    check_point_count(count)
    packed, size = struct.unpack("<II", stream.read(8).ljust(8, b"\xff"))
    if packed > bytes_left(stream):
        raise truncated("it holds fewer compressed bytes than its header promises")
    if size != count * record.itemsize or size > _LZF_RATIO * packed:
        raise damaged(f"its header promises {count:,} points, which does not match its {packed:,} compressed bytes")
    stream.seek(0)
    with decoding("compressed data"):
        return PointCloud.from_fileobj(stream).pc_data  # type: ignore[arg-type]
