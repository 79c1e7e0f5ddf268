"""NumPy arrays of points: a row for each, or records with named fields. Pickles are never loaded."""

import math
from pathlib import Path

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.columns import unnamed_points
from pitqmm.io.faults import decoding, truncated
from pitqmm.io.fields import binary_blocks, bytes_left, check_end, read_points
from pitqmm.io.part import Part, Wanted

_MOST_COLUMNS = 16


def read(path: Path, wanted: Wanted) -> list[Part]:
    with path.open("rb") as stream:
        with decoding("NPY header"):
            old = np.lib.format.read_magic(stream) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, by_column, kind = read_header(stream)
        if kind.hasobject:
            raise PitqmmError("it holds pickled Python objects, which are not safe to load; save an array of numbers")
        count = math.prod(shape)
        if kind.names and all(kind[name].kind in "iuf" for name in kind.names):
            part, _ = read_points(binary_blocks(stream, count, kind, "points"), count, kind, wanted)
            check_end(stream)
            return [part]
        if kind.kind not in "iuf" or len(shape) < 2 or min(shape) < 0 or not 3 <= shape[-1] <= _MOST_COLUMNS:
            raise PitqmmError(f"it holds {kind.name} of shape {shape}; save numbers of shape (n, 3) or (n, 6)")
        if len(shape) > 2 and shape[:-2] != (1,):
            raise PitqmmError(f"its shape {shape} could be several clouds; save one, of shape (n, {shape[-1]})")
        if count * kind.itemsize > (left := bytes_left(stream)):
            raise truncated(f"its header promises {count:,} numbers, but it holds {left // kind.itemsize:,}")
        check_point_count(shape[-2])
        table = np.fromfile(stream, kind, count).reshape(shape[-2:], order="F" if by_column else "C")
        check_end(stream)
    table = table.astype(kind.newbyteorder("="), copy=False)
    return [unnamed_points(table, ".npy", wanted)]
