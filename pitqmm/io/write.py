"""Saving as binary PLY, without loss. trimesh writes float32 positions, which would ruin survey coordinates."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pitqmm.common.files import written_aside
from pitqmm.io.cloud import Cloud
from pitqmm.io.fields import COLOURS, NORMALS, XYZ

_TYPES = {1: "uchar", 4: "float", 8: "double"}
_FACE = np.dtype([("size", "u1"), ("corners", "<i4", 3)])


def write_ply(path: str | Path, cloud: Cloud, faces: np.ndarray | None = None, **more: np.ndarray) -> None:
    """`faces` are (m, 3) indices of the points, and `more` are further (n,) float properties."""
    with written_aside(Path(path)) as temporary_path, temporary_path.open("wb") as stream:
        dump_ply(stream, cloud, faces, "", **more)


def dump_ply(
    stream: BinaryIO, cloud: Cloud, faces: np.ndarray | None = None, comment: str = "", **more: np.ndarray
) -> None:
    """As `write_ply`, to an open `stream`. A `comment` follows the header's format line."""
    groups = [(XYZ, cloud.xyz), (COLOURS[0], cloud.rgb), (NORMALS[0], cloud.normals)]
    columns = {name: array[:, i] for names, array in groups if array is not None for i, name in enumerate(names)} | more
    elements = [np.empty(len(cloud), [(name, column.dtype.newbyteorder("<")) for name, column in columns.items()])]
    header = ["ply", "format binary_little_endian 1.0", *([f"comment {comment}"] if comment else [])]
    header.append(f"element vertex {len(cloud)}")
    for name, column in columns.items():
        elements[0][name] = column
        header.append(f"property {_TYPES[column.itemsize]} {name}")
    if faces is not None:
        elements.append(np.empty(len(faces), _FACE))
        elements[1]["size"], elements[1]["corners"] = 3, faces
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    stream.write("\n".join([*header, "end_header\n"]).encode())
    for records in elements:
        stream.write(records.view(np.uint8).data)
