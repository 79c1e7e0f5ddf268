"""E57 scans, through libE57Format. pye57's own reader would force every colour into 8 bits."""

import struct
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from pye57 import libe57
from scipy.spatial.transform import Rotation

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.colours import eight_bit
from pitqmm.io.faults import damaged, decoding, misnamed, truncated
from pitqmm.io.fields import find
from pitqmm.io.part import Part, Wanted

_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_COLOUR = ("colorRed", "colorGreen", "colorBlue")
_BLOCK_POINTS = 1 << 16


def read(path: Path, wanted: Wanted) -> list[Part]:
    with path.open("rb") as stream:
        head = stream.read(24)
    if not head.startswith(b"ASTM-E57"):
        raise misnamed("an E57", head)
    if (size := path.stat().st_size) < struct.unpack("<16xQ", head.ljust(24, b"\xff"))[0]:
        raise truncated(f"it has {size:,} bytes, fewer than its header promises")
    with decoding("E57 data"), closing(libe57.ImageFile(str(path), "r")) as file:
        scans = [scan for scan in _children(file.root()["data3D"]) if scan["points"].childCount()]
        count = sum(scan["points"].childCount() for scan in scans)
        if count > 8 * size:  # a point takes at least a bit
            raise damaged(f"its header promises {count:,} points, which can't fit in {size:,} bytes")
        check_point_count(count)
        return [_read_scan(file, scan) for scan in scans]


def _children(node: Any) -> list[Any]:
    return [node[index] for index in range(node.childCount())]


def _read_scan(file: Any, scan: Any) -> Part:
    """A scan in the file's coordinates. Points that it marks as invalid become NaN."""
    points = scan["points"]
    names = [field.elementName() for field in _children(libe57.StructureNode(points.prototype()))]
    if not (axes := find([_CARTESIAN, _SPHERICAL], names)):
        raise PitqmmError("one of its scans has no coordinates; export it with x, y and z")
    state = find([["cartesianInvalidState" if axes == _CARTESIAN else "sphericalInvalidState"]], names)
    colour = find([_COLOUR], names)
    block = {name: np.empty(_BLOCK_POINTS) for name in (*axes, *state, *colour)}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in block.items():
        buffers.append(libe57.SourceDestBuffer(file, name, array, _BLOCK_POINTS, True, True))
    count, done = points.childCount(), 0
    xyz, rgb = np.empty((count, 3)), np.empty((count, len(colour)), np.float32)
    with closing(points.reader(buffers)) as reader:
        while size := min(reader.read(), count - done):
            rows = slice(done, done := done + size)
            coordinates = np.stack([block[name][:size] for name in axes], axis=1)
            xyz[rows] = _posed(coordinates if axes == _CARTESIAN else _cartesian(*coordinates.T), scan)
            for name in state:
                xyz[rows][block[name][:size] != 0] = np.nan
            for column, name in enumerate(colour):
                rgb[rows, column] = block[name][:size]
    if done < count:
        raise damaged(f"a scan promises {count:,} points, but it holds {done:,}")
    return Part(xyz, _colours(rgb, xyz, scan) if rgb.any() else None)


def _cartesian(distance: np.ndarray, azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    level = distance * np.cos(elevation)
    return np.stack([level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)], axis=1)


def _posed(xyz: np.ndarray, scan: Any) -> np.ndarray:
    # An all-zero quaternion is how some exporters write "no rotation".
    if any(quaternion := _numbers(scan, "pose/rotation", "xyzw")):
        xyz = np.einsum("ij,nj->ni", Rotation.from_quat(quaternion).as_matrix(), xyz)
    return xyz + _numbers(scan, "pose/translation", "xyz")


def _colours(rgb: np.ndarray, xyz: np.ndarray, scan: Any) -> np.ndarray:
    """The limits matter for sensors of 10 or 12 bits; the usual ranges are told from the values, as elsewhere."""
    top = max(_numbers(scan, "colorLimits", [f"{name}Maximum" for name in _COLOUR]))
    return eight_bit(rgb / top if 255 < top < 32768 and rgb.max() <= top else rgb, xyz)


def _numbers(scan: Any, parent: str, names: str | list[str]) -> list[float]:
    """The children of a structure; 0 where they are missing."""
    nodes = [scan[f"{parent}/{name}"] if scan.isDefined(f"{parent}/{name}") else None for name in names]
    return [0 if n is None else n.scaledValue() if hasattr(n, "scaledValue") else n.value() for n in nodes]
