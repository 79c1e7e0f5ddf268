"""LAS and LAZ clouds, through laspy."""

import struct
from pathlib import Path
from typing import BinaryIO

import laspy
import lazrs
import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.colours import eight_bit
from pitqmm.io.faults import damaged, decoding, misnamed, truncated
from pitqmm.io.part import Part, Wanted

_BLOCK_POINTS = 500_000  # several chunks of a LAZ file, which are decoded in parallel
_CACHED_POINTS = 1 << 15  # uncompressed records stay in the cache while their fields are copied out
_RECORD_HEADER_BYTES = 54
_POINTWISE = 1


def read(path: Path, wanted: Wanted) -> list[Part]:
    size = path.stat().st_size
    with path.open("rb") as stream, decoding("LAS data"):
        _check_header(stream.read(104), size)
        stream.seek(0)
        reader = laspy.LasReader(stream, closefd=False, read_evlrs=False)
        header, count = reader.header, reader.header.point_count
        if header.are_points_compressed:
            _check_chunks(stream, header, size)
        else:
            _check_records(header, size)
        check_point_count(count)
        xyz = np.empty((count, 3))
        rgb = np.empty((count, 3), np.uint16) if "red" in header.point_format.dimension_names else None
        kept_count, block_size = 0, _BLOCK_POINTS if header.are_points_compressed else _CACHED_POINTS
        for _ in range(0, count, block_size):
            points = reader.read_points(block_size)
            if (withheld := np.asarray(points.withheld, bool)).any():  # the specification counts them as deleted
                points = points[np.flatnonzero(~withheld)]
            rows = slice(kept_count, kept_count := kept_count + len(points))
            for column, (axis, channel) in enumerate(zip("xyz", ("red", "green", "blue"), strict=True)):
                xyz[rows, column] = points[axis]
                if rgb is not None:
                    rgb[rows, column] = points[channel]
    if count and not kept_count:
        raise PitqmmError(f"all its {count:,} points are flagged as withheld; clear that flag on those to be read")
    xyz, rgb = xyz[:kept_count], None if rgb is None else rgb[:kept_count]
    # A scan without colour that is saved in a point format with colour has zeros there.
    return [Part(xyz, eight_bit(rgb) if rgb is not None and rgb.any() else None)]


def _check_header(head: bytes, size: int) -> None:
    """laspy would loop over as many variable-length records as the header claims."""
    if not head.startswith(b"LASF"):
        raise misnamed("a LAS", head)
    offset, records = struct.unpack_from("<II", head.ljust(104, b"\xff"), 96)
    if offset > size:
        raise truncated("it ends inside its header")
    if records * _RECORD_HEADER_BYTES > offset:
        raise damaged(f"its header promises {records:,} variable-length records")


def _check_records(header: laspy.LasHeader, size: int) -> None:
    followers = [
        header.start_of_first_evlr if header.number_of_evlrs else 0,
        header.start_of_waveform_data_packet_record,
    ]
    end = min([size] + [offset for offset in followers if offset >= header.offset_to_point_data])
    if (held := (end - header.offset_to_point_data) // header.point_format.size) != header.point_count:
        fault = truncated if held < header.point_count else damaged
        raise fault(f"its header promises {header.point_count:,} points, but it holds {held:,}")


def _check_chunks(stream: BinaryIO, header: laspy.LasHeader, size: int) -> None:
    """Compare the header with the table of chunks at the end of a LAZ file."""
    record = header.vlrs.get("LasZipVlr")[0].record_data
    if int.from_bytes(record[:2], "little") == _POINTWISE:
        raise PitqmmError(
            "it uses the old pointwise compressor of LASzip 1, which is not supported; convert it with laszip or PDAL"
        )
    stream.seek(header.offset_to_point_data)
    if (table := int.from_bytes(stream.read(8), "little", signed=True)) == -1:  # a writer that could not seek back
        stream.seek(size - 8)
        table = int.from_bytes(stream.read(8), "little", signed=True)
    if not header.offset_to_point_data < table <= size - 8:
        raise truncated("the table of chunks at its end is missing")
    stream.seek(table + 4)
    if (count := int.from_bytes(stream.read(4), "little")) > size // header.point_format.size:
        raise damaged(f"it promises {count:,} chunks, which can't fit in {size:,} bytes")
    stream.seek(header.offset_to_point_data)
    settings = lazrs.LazVlr(record)
    chunks = [points for points, _ in lazrs.read_chunk_table(stream, settings)]
    stream.seek(header.offset_to_point_data)
    if not sum(chunks[:-1]) <= header.point_count <= sum(chunks):  # a last chunk need not be full
        raise damaged(
            f"its header promises {header.point_count:,} points, which its {len(chunks):,} chunks don't match"
        )
