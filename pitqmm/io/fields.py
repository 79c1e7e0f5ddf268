"""Points from records with named fields, as in PLY, PCD and structured NumPy arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.colours import eight_bit, from_harmonics, from_packed
from pitqmm.io.faults import damaged, quote, truncated
from pitqmm.io.opacity import convert_logits_to_alpha
from pitqmm.io.part import Part, Wanted

Names = Sequence[str]
Block = np.ndarray | Mapping[str, np.ndarray]

XYZ = ("x", "y", "z")
COLOURS = (("red", "green", "blue"), ("r", "g", "b"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
NORMALS = (("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z"))
PACKED = (("rgb",), ("rgba",))
HARMONICS = ("f_dc_0", "f_dc_1", "f_dc_2")
SPLAT_MARKERS = ("f_dc_0", "scale_0")
"""Beside one of these fields, `opacity` is that of a Gaussian splat."""
_UV = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))
_BLOCK_BYTES = 1 << 18  # stays in the cache while its fields are copied out


def find(choices: Iterable[Names], names: Iterable[str]) -> Names:
    """The first of `choices` that is all among `names`, or ()."""
    present = set(names)
    return next((choice for choice in choices if present.issuperset(choice)), ())


def read_points(
    blocks: Iterable[Block], count: int, record: np.dtype, wanted: Wanted, with_uv: bool = False
) -> tuple[Part, np.ndarray | None]:
    """The `count` points in `blocks`, and their (n, 2) texture coordinates. Only one block is held at a time."""
    names = _by_standard_name(record.names or ())
    if missing := [axis for axis in XYZ if axis not in names]:
        raise PitqmmError(f"its points have no {missing[0]}, only {quote(' '.join(names))}; export x, y and z")
    check_point_count(count)
    packed = [choice for choice in PACKED if choice[0] in names and record[names[choice[0]]].itemsize >= 4]
    colour = find([*COLOURS, HARMONICS, *packed], names) if wanted.colour else ()
    groups = [XYZ, colour, find(NORMALS, names) if wanted.normals else (), find(_UV, names) if with_uv else ()]
    groups.append(("opacity",) if "opacity" in names and names.keys() & SPLAT_MARKERS else ())
    kinds = {group: np.result_type(*(record[names[name]] for name in group)) for group in groups if group}
    arrays = {group: np.empty((count, len(group)), kind) for group, kind in kinds.items()}
    start = 0
    for block in blocks:
        stop = start + len(block[names["x"]])
        for group, array in arrays.items():
            for column, name in enumerate(group):
                array[start:stop, column] = block[names[name]]
        start = stop
    xyz = arrays[XYZ]
    rgb, normals, uv, logits = (arrays.get(group) for group in groups[1:])
    if rgb is not None and colour in packed:
        rgb = from_packed(rgb[:, 0])
    elif rgb is not None:
        rgb = from_harmonics(rgb) if colour == HARMONICS else eight_bit(rgb, xyz)
    return Part(xyz, rgb, normals, alpha=None if logits is None else convert_logits_to_alpha(logits[:, 0])), uv


def _by_standard_name(fields: Names) -> dict[str, str]:
    """Fields by their names in lower case and without CloudCompare's prefix. A field with just that name wins."""
    names = {field.lower().removeprefix("scalar_"): field for field in fields}
    return names | {field: field for field in fields if field in names}


def binary_blocks(stream: BinaryIO, count: int, record: np.dtype, noun: str) -> Iterator[np.ndarray]:
    """The next `count` records, in blocks that share one buffer. The file's size is checked at once."""
    if count * record.itemsize > (left := bytes_left(stream)):
        raise truncated(f"its header promises {count:,} {noun}, but it holds {left // record.itemsize:,}")

    def blocks() -> Iterator[np.ndarray]:
        buffer = np.empty(_BLOCK_BYTES // record.itemsize + 1, record)
        for start in range(0, count, len(buffer)):
            block = buffer[: count - start]
            if stream.readinto(block.view(np.uint8)) != block.nbytes:  # type: ignore[attr-defined]
                raise truncated("it shrank while it was read")
            yield block

    return blocks()


def bytes_left(stream: BinaryIO) -> int:
    return os.fstat(stream.fileno()).st_size - stream.tell()


def check_end(stream: BinaryIO) -> None:
    """Refuse data past what the header declares, since that means a wrong count or layout. Padding is allowed."""
    left = bytes_left(stream)
    if stream.read(1 << 16).strip(b"\0\r\n\t "):
        raise damaged(f"it holds {left:,} bytes more than its header declares")
