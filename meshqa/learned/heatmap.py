"""A copy of a mesh, coloured by its local roughness."""

from pathlib import Path

import numpy as np

from meshqa.learned.vertex.roughness import ANGLE_FLOOR, Roughness
from meshqa.surface import Surface
from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.heatmaps import heat_colours
from pitqmm.common.outputs import write_output
from pitqmm.io.cloud import Cloud
from pitqmm.io.write import dump_ply

RANGE = (ANGLE_FLOOR, 0.2)
"""The radians at the ends of the logarithmic colour scale. It is fixed, so that heat maps can be compared."""


def write_heatmap(path: Path, surface: Surface, overwrite: bool = False) -> None:
    """Write the welded mesh as binary PLY, from dark purple where it is smooth to yellow where it is rough."""
    rough = Roughness(surface)
    logs = np.where(surface.vertex_areas > 0, rough.blurred(rough.scales[0], 3), np.log(ANGLE_FLOOR))
    colours = heat_colours(np.interp(logs, np.log(RANGE), (0, 1)))
    quality = np.exp(logs, dtype=np.float32)
    with write_output(path, overwrite) as temporary_path, temporary_path.open("wb") as stream:
        dump_ply(stream, Cloud(surface.vertices, colours), surface.faces, CHECKSUM_PLACEHOLDER, quality=quality)
