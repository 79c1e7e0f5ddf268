"""The damage at some thousands of places, spread to all the points of a cloud."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pitqmm.cloud.spatial import Grid, find_cells
from pitqmm.cloud.statistics.bulk import VOXEL
from pitqmm.cloud.statistics.measured import Measurer
from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.heatmaps import heat_colours
from pitqmm.common.outputs import write_output
from pitqmm.common.parallel import cores, map_in_threads
from pitqmm.io.cloud import Cloud
from pitqmm.io.write import dump_ply
from pitqmm.scoring.causes import PRISTINE_SCORE
from pitqmm.scoring.results import HeatMap
from pitqmm.scoring.survey import RECIPE, Survey

if TYPE_CHECKING:  # it needs torch, and meshes share this module
    from pitqmm.scoring.cause_network import CauseNetwork

_DRAWS, _PLACES = 8, 512  # besides the survey's places, which leave out thinly filled voxels
_NEIGHBOURS = 10
_CLEAN = 0.04  # the usual damage of a pristine cloud
_MOST_IN_A_STRAY_VOXEL = 2


def heat_map_of(cloud: Cloud, score: float, survey: Survey | None, network: "CauseNetwork") -> HeatMap:
    """Points that lie alone and off the surface get the most damage, as do all of a cloud that is no surface."""
    if survey is None:
        return HeatMap(cloud, np.ones(len(cloud), np.float32))
    measurer = Measurer(survey.bulk)
    measure = partial(measurer.measure, _PLACES, RECIPE.group_size, anywhere=True)
    more_places, _, more_statistics = zip(*map_in_threads(measure, range(_DRAWS), cores()), strict=True)
    places = np.vstack([survey.places, *more_places])
    at_places = network.damage(np.vstack([survey.statistics, *more_statistics]), len(survey.places))
    at_places = _no_worse_than(score, at_places)

    xyz = survey.bulk.from_file(cloud.xyz)
    cells = find_cells(xyz, VOXEL)
    voxels, damage = cells.means(xyz).astype(np.float32), np.ones(len(cells.first), np.float32)
    in_bulk = np.linalg.norm(voxels, axis=1) <= np.linalg.norm(survey.bulk.voxels, axis=1).max() + VOXEL
    lone = np.flatnonzero(in_bulk & (np.bincount(cells.of_point) <= _MOST_IN_A_STRAY_VOXEL))
    on_surface = in_bulk.copy()
    on_surface[lone] = ~measurer.off_surface(voxels[lone])
    damage[on_surface] = interpolated(places, at_places, voxels[on_surface])
    return HeatMap(cloud, damage[cells.of_point])


def write_heat_map(path: Path, heat_map: HeatMap, overwrite: bool = False) -> None:
    """MeshLab reads the property `quality`, and CloudCompare takes one that starts with `scalar_` as a scalar field."""
    cloud, damage = heat_map.cloud, heat_map.damage
    coloured = Cloud(cloud.xyz, heat_colours(damage), cloud.normals)
    with write_output(path, overwrite) as temporary_path, temporary_path.open("wb") as stream:
        dump_ply(stream, coloured, None, CHECKSUM_PLACEHOLDER, quality=damage, scalar_damage=damage)


def _no_worse_than(score: float, damage: np.ndarray) -> np.ndarray:
    """Lower all odds alike, until the usual place is no worse than the score. A map must not contradict it."""
    usual, allowed = float(np.median(damage)), max((PRISTINE_SCORE - score) / (PRISTINE_SCORE - 1), _CLEAN)
    if not allowed < usual < 1:
        return damage
    lowered = damage * (allowed / (1 - allowed) * (1 - usual) / usual)
    return lowered / (lowered + (1 - damage))


def interpolated(places: np.ndarray, values: np.ndarray, xyz: np.ndarray) -> np.ndarray:
    """A mean of the nearest places' values. Its weights fall to nothing at the farthest, so the map has no seams."""
    nearest = Grid(places).nearest(xyz, _NEIGHBOURS)
    squared = np.square(places[nearest] - xyz[:, None]).sum(axis=2)
    weights = 1 - squared / (1.001 * squared[:, -1:] + 1e-12)
    return (weights * values[nearest]).sum(axis=1) / weights.sum(axis=1)
