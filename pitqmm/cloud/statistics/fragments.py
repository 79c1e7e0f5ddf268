"""Patches made of small groups from all over a cloud, or all over one octant.

A local patch shows one spot, so a score depends on where it fell. These groups keep the cloud's own density too, but
are spread evenly by area. Half of a group is the nearest points to its place, which show noise and spacing. The other
half is the nearest in the cloud thinned to one point a voxel, which show holes, outliers and blur.
"""

import threading

import numpy as np

from pitqmm.cloud.octants import octants_of
from pitqmm.cloud.sampling import sample_exactly, subsample
from pitqmm.cloud.spatial import Grid, find_cells, one_per_voxel
from pitqmm.cloud.statistics.bulk import VOXEL
from pitqmm.cloud.statistics.local import lopsidedness

_MOST_VOXELS = 400_000
_CANDIDATES, _BOUNDARY_POINTS = 4096, 256
_SEEDS_A_SEARCH = 4  # seeds that share one search for boundary points, which is the slowest step
_DENSEST = 64  # points a voxel, which is two a pixel; more would look the same, and shrink the groups


class Fragments:
    def __init__(self, xyz: np.ndarray) -> None:
        """`xyz` is normalised."""
        thinned = one_per_voxel(xyz, VOXEL, min(len(xyz), _MOST_VOXELS))
        self._places, self._kept = xyz.take(thinned, axis=0), None
        if len(xyz) > (most := _DENSEST * max(len(thinned), 4096)):
            distinct = find_cells(xyz, 2**-12).first  # points with one position hash would be kept in clumps
            self._kept = distinct[subsample(xyz.take(distinct, axis=0), most)]
            xyz = xyz.take(self._kept, axis=0)
        self._xyz, self._thinned, self._fine, self._coarse = xyz, thinned, Grid(xyz), Grid(self._places)
        self._octants = octants_of(self._places)
        self._boundary: dict[int, np.ndarray] = {}
        self._searching = threading.Lock()

    def groups(self, count: int, size: int, seed: int, slot: int, octant: int | None = None) -> np.ndarray:
        """(count, size) indices into the cloud. An empty octant gets the groups of the whole cloud.

        A quarter of the whole cloud's groups lie on boundary points, or few would meet a hole.
        A third of an octant's groups lie across its walls: a change of contrast shows mainly as a seam.
        """
        (search, turn), seed = divmod(seed, _SEEDS_A_SEARCH), int(np.random.default_rng([seed, slot]).integers(2**62))
        if octant is None or not len(inside := self._places[self._octants == octant]):
            # Each seed of a search takes other boundary points, so the seeds' mean hardly depends on their ranking.
            ranks = (np.arange(count // 4) + (turn + 0.5) / _SEEDS_A_SEARCH) / max(count // 4, 1)
            with self._searching:
                if search not in self._boundary:
                    self._boundary[search] = self._find_boundary(search)
            on_boundary = self._boundary[search][(ranks * len(self._boundary[search])).astype(int)]
            places = np.concatenate([_draw(self._places, count - len(on_boundary), seed), on_boundary])
        else:
            near = inside[np.abs(inside).min(axis=1) < VOXEL]
            on_walls = _draw(near if len(near) else inside, count // 3, seed + 1)
            if len(near):
                on_walls[np.arange(len(on_walls)), np.abs(on_walls).argmin(axis=1)] = 0
            places = np.concatenate([_draw(inside, count - len(on_walls), seed), on_walls])
        fine, coarse = self._fine.nearest(places, size // 2), self._coarse.nearest(places, size - size // 2)
        return np.hstack([fine if self._kept is None else self._kept[fine], self._thinned[coarse]])

    def _find_boundary(self, seed: int) -> np.ndarray:
        """The points whose neighbours lie most to one side. Candidates are found by stepping away from a local mean."""
        places = _draw(self._places, min(_CANDIDATES, len(self._places)), seed)
        away = places - self._places[self._coarse.nearest(places, 12)].mean(axis=1)
        places += 2 * VOXEL * away / np.linalg.norm(away, axis=1, keepdims=True).clip(min=1e-9)
        points = self._xyz[self._fine.nearest(places, 1)[:, 0]]
        order = lopsidedness(self._xyz[self._fine.nearest(points, 24)]).argsort(kind="stable")[::-1]
        return points[order[: len(order) * _BOUNDARY_POINTS // _CANDIDATES + 1]]


def _draw(places: np.ndarray, count: int, seed: int) -> np.ndarray:
    return places[sample_exactly(places, count, seed)]
