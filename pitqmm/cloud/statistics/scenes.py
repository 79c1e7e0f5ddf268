"""What the studies don't cover. They rated objects alone, so nothing says how people judge scenes."""

from typing import NamedTuple

import numpy as np

from pitqmm.cloud.sampling import sample_exactly
from pitqmm.cloud.spatial import Grid, plane_normals
from pitqmm.cloud.statistics.bulk import VOXEL, Bulk

_PLACES, _AROUND = 1024, 24
_CANDIDATES, _PLANES = 128, 6
_COARSE_STEP = 0.0028  # in radii; a 10-bit grid has about 0.002


class SceneMeasures(NamedTuple):
    """Each is taken over places that lie evenly on the surface."""

    spacing: float
    """The root of the area for each point, in radii."""
    unevenness: float
    """The spacing of the points at its 90th percentile, over that at its 10th."""
    boundary: float
    """The share that is at an open edge."""
    planes: float
    """The share that lies on a few large planes."""
    thickness: float
    """The least extent over the greatest."""


def scene_marks(bulk: Bulk) -> tuple[str, ...]:
    """How the cloud differs from the objects that were rated, in words that go before "than"; nothing if it is one."""
    scene = measure_scene(bulk)
    marks = {
        "much sparser": scene.spacing > 3 * VOXEL,
        "much less even in density": scene.unevenness > 1.85,
        "much flatter": scene.thickness < 0.15 and scene.boundary > 0.04,
        "much more like a room or a street": scene.planes > 0.45 and scene.boundary > 0.025,
        "much more coarsely quantised": _collapsed_onto_coarse_grid(bulk),
    }
    return tuple(mark for mark, applies in marks.items() if applies)


def _collapsed_onto_coarse_grid(bulk: Bulk) -> bool:
    """As by Draco at 9 bits or fewer. That hides noise and gaps, and the rest can pass for a clean 9-bit capture."""
    if bulk.repeated < 0.3:
        return False
    points = bulk.xyz[:: len(bulk.xyz) // _PLACES + 1]
    steps = np.linalg.norm(points - bulk.xyz[Grid(bulk.xyz).nearest(points, 2)[:, 1]], axis=1)
    return bool(np.median(steps) > _COARSE_STEP)


def measure_scene(bulk: Bulk) -> SceneMeasures:
    grid = Grid(bulk.voxels)
    places = bulk.voxels[sample_exactly(bulk.corners, _PLACES, 0)]
    around = grid.nearest(places, _AROUND)
    offsets = bulk.voxels[around] - places[:, None]
    reach = np.sqrt(np.square(offsets).sum(axis=2).mean(axis=1))
    counts = bulk.counts[around].sum(axis=1)
    on_surface = (reach < 2 * np.quantile(reach, 0.25)) | (counts > 1.5 * _AROUND)
    places, offsets, reach, counts = places[on_surface], offsets[on_surface], reach[on_surface], counts[on_surface]
    normals, shift = plane_normals(offsets), offsets.mean(axis=1)
    sideways = np.linalg.norm(shift - normals * (shift * normals).sum(axis=1, keepdims=True), axis=1) / reach
    inner = sideways < 0.3
    spacings = np.sqrt(2 * np.pi / counts) * reach  # a disc's radius is sqrt(2) times its points' RMS distance
    densest, usual, sparsest = np.quantile(spacings[inner] if inner.any() else spacings, [0.1, 0.5, 0.9]).tolist()
    extents = np.linalg.svd(places - places.mean(axis=0), compute_uv=False)
    planes = _share_on_planes(places + shift, normals)
    return SceneMeasures(
        usual, sparsest / densest, float(np.mean(sideways > 0.4)), planes, float(extents[-1] / extents[0])
    )


def _share_on_planes(places: np.ndarray, normals: np.ndarray) -> float:
    """Each of some places proposes its own plane, and those that hold the most places are taken in turn."""
    heights = np.abs(normals[:_CANDIDATES] @ places.T - (normals * places).sum(axis=1)[:_CANDIDATES, None])
    holds = (heights < 1.5 * VOXEL) & (np.abs(normals[:_CANDIDATES] @ normals.T) > 0.95)
    taken = np.zeros(len(places), bool)
    for _ in range(_PLANES):
        largest = holds[(holds & ~taken).sum(axis=1).argmax()]
        if (largest & ~taken).mean() > 0.05:
            taken |= largest
    return float(taken.mean())
