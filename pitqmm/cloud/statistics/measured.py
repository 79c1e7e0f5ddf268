"""The `measured` patch: surface features at locations sampled from a canonical cloud.

The features have four scales: adjacent points, a planar projection 32 points wide, the nearest voxels, and a projection
of the voxels a third of the radius wide. Shards store only the features, so each location can use a thousand points.
"""

import numpy as np

from pitqmm.cloud.sampling import sample_exactly, subsample
from pitqmm.cloud.spatial import Grid
from pitqmm.cloud.statistics.bulk import VOXEL, Bulk
from pitqmm.cloud.statistics.local import STATISTICS, group_statistics
from pitqmm.cloud.statistics.texture import (
    NEIGHBOUR_STATISTIC_COUNT,
    SHAPE_COLUMNS,
    compute_neighbour_statistics,
    compute_projection_statistics,
    count_projection_statistics,
)

_NEAR_RADIUS_IN_SPACINGS, _NEAR_LEVEL_COUNT = 16, 3  # a codec's block size is fixed in points, not in radii
_MIN_NEAR_RADIUS, _FAR_RADIUS = 1 / 48, 1 / 6
WIDTH = (
    len(STATISTICS)
    + NEIGHBOUR_STATISTIC_COUNT
    + count_projection_statistics(_NEAR_LEVEL_COUNT)
    + len(SHAPE_COLUMNS)
    + 1
)


class Measurer:
    def __init__(self, bulk: Bulk) -> None:
        """Index the cloud. Locations are sampled from dense voxels only, or outliers' voxels would dominate."""
        median_count = np.quantile(bulk.counts, 0.5, weights=bulk.counts, method="inverted_cdf")
        is_dense = bulk.counts >= median_count / 6
        self.bulk, self._voxels, self._corners = bulk, bulk.voxels[is_dense], bulk.corners[is_dense]
        self._voxel_colours = np.rint(bulk.voxel_colours[is_dense]).astype(np.uint8)
        self._fine_grid, self._coarse_grid = Grid(bulk.xyz), Grid(self._voxels)
        self._fine_colours = bulk.rgb.take(self._fine_grid.indices, axis=0)
        self._coarse_colours = self._voxel_colours.take(self._coarse_grid.indices, axis=0)
        self._near_radius = max(_NEAR_RADIUS_IN_SPACINGS * self._estimate_spacing(), _MIN_NEAR_RADIUS)
        self._outlier_ratio = self._estimate_outlier_ratio(bulk.voxels[~is_dense])

    def measure(self, group_count: int, group_size: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the group centres, their colours, and (group_count, `FEATURE_COUNT`) float16 features."""
        queries = self._voxels[sample_exactly(self._corners, group_count, seed)]
        near_indices = self._fine_grid.nearest(queries, group_size // 2)
        far_indices = self._coarse_grid.nearest(queries, group_size // 2)
        xyz, rgb = self.bulk.xyz[near_indices], self.bulk.rgb[near_indices]
        centres = xyz[:, 0].copy()
        statistics = [
            group_statistics(
                np.hstack([xyz, self._voxels[far_indices]]), np.hstack([rgb, self._voxel_colours[far_indices]])
            ),
            compute_neighbour_statistics(xyz, rgb),
            _compute_projection_features(
                self._fine_grid, self._fine_colours, centres, self._near_radius, _NEAR_LEVEL_COUNT
            ),
            # At this scale, colours depend on the content more than on the distortion, so a model would overfit.
            _compute_projection_features(self._coarse_grid, self._coarse_colours, centres, _FAR_RADIUS, 1)[
                :, SHAPE_COLUMNS
            ],
            np.full((group_count, 1), np.log(self._outlier_ratio / 1e-3 + 1) / 2),
        ]
        return centres, rgb[:, 0], np.hstack(statistics).clip(-8, 8).astype(np.float16)

    def off_surface(self, xyz: np.ndarray) -> np.ndarray:
        """Return an (n,) mask of the points of `xyz` that are over two voxels from every dense voxel."""
        return np.linalg.norm(xyz - self._voxels[self._coarse_grid.nearest(xyz, 1)[:, 0]], axis=1) > 2 * VOXEL

    def _estimate_spacing(self) -> float:
        """Return the mean nearest-neighbour distance, excluding the largest 10%."""
        points = self.bulk.xyz[self._fine_grid.nearest(self._voxels[sample_exactly(self._corners, 512, 0)], 1)[:, 0]]
        distances = np.sort(np.linalg.norm(points - self.bulk.xyz[self._fine_grid.nearest(points, 2)[:, 1]], axis=1))
        return float(distances[: len(distances) * 9 // 10].mean())

    def _estimate_outlier_ratio(self, sparse_voxels: np.ndarray) -> float:
        """Return the number of `sparse_voxels` that are off the surface, divided by the number of dense voxels."""
        if not len(sparse_voxels):
            return 0.0
        return (
            float(np.mean(self.off_surface(sparse_voxels[subsample(sparse_voxels, 1000)])))
            * len(sparse_voxels)
            / len(self._voxels)
        )


def _compute_projection_features(
    grid: Grid, colours: np.ndarray, queries: np.ndarray, radius: float, level_count: int
) -> np.ndarray:
    return compute_projection_statistics(
        grid.points, colours, queries, *grid.find_within_radius(queries, radius), radius, level_count
    )
