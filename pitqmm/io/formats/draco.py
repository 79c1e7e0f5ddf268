"""Draco clouds and meshes, through DracoPy."""

from pathlib import Path

import DracoPy
import numpy as np

from pitqmm.io.colours import eight_bit
from pitqmm.io.faults import decoding, misnamed
from pitqmm.io.part import Part, Wanted
from pitqmm.io.polygons import as_indices


def read(path: Path, wanted: Wanted) -> list[Part]:
    data = path.read_bytes()
    if not data.startswith(b"DRACO"):
        raise misnamed("a Draco", data)
    with decoding("Draco data, which may be truncated,"):
        decoded = DracoPy.decode(data)
        if decoded.points is None:
            return []
        part = Part(np.asarray(decoded.points))
        if decoded.colors is not None and decoded.colors.shape[1] >= 3:
            part.rgb = eight_bit(decoded.colors[:, :3], part.xyz)
        if isinstance(decoded, DracoPy.DracoMesh):
            part.faces = as_indices(np.asarray(decoded.faces).reshape(-1, 3), len(part.xyz))
        if normals := decoded.get_attribute_by_type(DracoPy.AttributeType.NORMAL):
            part.normals = normals["data"]
    return [part]
