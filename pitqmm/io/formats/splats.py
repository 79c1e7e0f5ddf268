"""The centres, colours and opacities of compressed Gaussian splats: SPZ, and PlayCanvas's compressed PLY.

gsply and gaussforge refuse compressed PLY whose chunks have no colour range, and decode much that is not needed here.
"""

import gzip
import io
import struct
from collections.abc import Mapping
from compression import zstd
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.colours import from_harmonics, from_unit
from pitqmm.io.faults import damaged, decoding, misnamed, truncated
from pitqmm.io.part import Part, Wanted

_CHUNK_SPLATS = 256
_SPZ_HEADER = struct.Struct("<4sIIBBBB")
_SPZ_COLOUR_SCALE = 0.15
_BLOCK_BYTES = 1 << 24


def unpack_chunks(chunks: Mapping[str, np.ndarray], splats: Mapping[str, np.ndarray]) -> Part:
    """Splats from the elements of a compressed PLY. Their bits are fractions of the ranges that their chunk gives."""
    with decoding("compressed splats"), np.errstate(invalid="ignore", over="ignore"):
        xyz = _fractions(splats["packed_position"], shifts=(21, 11, 0), bits=(11, 10, 11))
        rgb = _fractions(splats["packed_color"], shifts=(24, 16, 8), bits=(8, 8, 8))
        chunk = np.arange(len(xyz)) // _CHUNK_SPLATS
        for values, names in ((xyz, "xyz"), (rgb, "rgb" if "min_r" in chunks else "")):
            for column, name in enumerate(names):
                low, high = chunks[f"min_{name}"][chunk], chunks[f"max_{name}"][chunk]
                values[:, column] = low + values[:, column] * (high - low)
        return Part(xyz, from_unit(rgb), alpha=splats["packed_color"].astype(np.uint8))  # the lowest byte


def _fractions(words: np.ndarray, shifts: tuple[int, ...], bits: tuple[int, ...]) -> np.ndarray:
    """(n, 3) float32 from 0 to 1, from the bit fields of (n,) words."""
    masks = (1 << np.array(bits, np.uint32)) - 1
    return np.divide(words.astype(np.uint32)[:, None] >> np.array(shifts, np.uint32) & masks, masks, dtype=np.float32)


def read(path: Path, wanted: Wanted) -> list[Part]:
    """An SPZ file. Up to version 3 it is one gzip stream; version 4 has a Zstandard stream for each attribute."""
    with path.open("rb") as file, decoding("SPZ data, which may be truncated,"):
        zipped = file.peek(2).startswith(b"\x1f\x8b")
        stream: BinaryIO = gzip.GzipFile(fileobj=file) if zipped else file  # type: ignore[assignment]
        head = stream.read(_SPZ_HEADER.size)
        if not head.startswith(b"NGSP"):
            raise misnamed("an SPZ", head)
        _, version, count, _, fraction_bits, _, stream_count = _SPZ_HEADER.unpack(head)
        if not 1 <= version <= 4:
            raise PitqmmError(f"it is SPZ version {version}, which is not supported; export version 2, 3 or 4")
        check_point_count(count)
        if not count:
            return []
        sizes = [(6 if version == 1 else 9) * count, count, 3 * count]  # positions, opacities, colours
        if version < 4:
            positions, alpha, colours = (_take(stream, size) for size in sizes)
            while stream.read(_BLOCK_BYTES):  # gzip checks the whole at its end
                pass
        else:
            positions, alpha, colours = _take_streams(stream, stream_count, sizes)
    if version == 1:
        xyz = positions.view("<f2").astype(np.float32)
    else:
        words = np.pad(positions.reshape(-1, 3), ((0, 0), (1, 0))).view("<i4") >> 8  # 24 bits with their sign
        xyz = words.astype(np.float32) * np.float32(0.5**fraction_bits)
    rgb = from_harmonics((colours.reshape(-1, 3) / 255 - 0.5) / _SPZ_COLOUR_SCALE)
    # The axes stay as stored: an SPZ file does not record whether its writer converted them from those of PLY.
    return [Part(xyz.reshape(-1, 3), rgb, alpha=alpha)]


def _take_streams(file: BinaryIO, stream_count: int, sizes: list[int]) -> list[np.ndarray]:
    """The first streams of a version 4 file, which stands at the offset of its table of contents."""
    file.seek(int.from_bytes(file.read(4), "little"))
    lengths = _take(file, 16 * stream_count).view("<u8")[::2].tolist()
    frames = [_take(file, length) for length in lengths]
    if len(frames) < len(sizes):
        raise damaged(f"it has only {len(frames)} streams")
    return [_take(zstd.ZstdFile(io.BytesIO(frame)), size) for frame, size in zip(frames, sizes, strict=False)]


def _take(stream: BinaryIO | zstd.ZstdFile, size: int) -> np.ndarray:
    """The next `size` bytes. They are read in blocks, so that a wrong size takes no memory."""
    data = bytearray()
    while len(data) < size:
        if not (block := stream.read(min(size - len(data), _BLOCK_BYTES))):
            raise truncated("it holds fewer splats than its header promises")
        data += block
    return np.frombuffer(data, np.uint8)
