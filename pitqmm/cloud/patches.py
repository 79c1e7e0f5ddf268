"""The patches that are the point encoder's input."""

from typing import NamedTuple

import numpy as np

from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.sampling import find_groups, sample_farthest_points
from pitqmm.cloud.statistics.group_sampler import GroupSampler
from pitqmm.cloud.statistics.measured import Measurer
from pitqmm.common.extras import import_extra


class Patch(NamedTuple):
    """Shards store the fields in this order."""

    xyz: np.ndarray
    """(n, 3) float32, in the frame of the normalised cloud. A cloud smaller than a patch gives a smaller n."""
    rgb: np.ndarray
    """(n, 3) uint8."""
    groups: np.ndarray
    """(groups, group_size) uint16 indices; column 0 holds the centres."""
    statistics: np.ndarray = np.empty(0, np.float16)
    """(groups, features) float16 in a `measured` patch, whose points are the group centres in the canonical frame."""


def sample_patch(
    xyz: np.ndarray, rgb: np.ndarray, recipe: Recipe, patch_index: int, seed: int, group_sampler: GroupSampler | None
) -> Patch:
    """Sample `recipe.patches[patch_index]` from normalised `xyz`. `spread` and `octant` need `group_sampler`."""
    kind = recipe.patches[patch_index]
    if group_sampler and kind in ("spread", "octant"):
        octant = patch_index + 1 if kind == "octant" else None
        groups = group_sampler.sample_groups(recipe.groups, recipe.group_size, seed, patch_index, octant)
        indices = groups.ravel()
        return Patch(xyz[indices], rgb[indices], np.arange(groups.size, dtype=np.uint16).reshape(groups.shape))
    if kind == "global":
        indices = sample_farthest_points(xyz, recipe.patch_points)
    else:
        stride = 2 if kind == "half" else 1
        indices = stride * _sample_neighbourhood(
            xyz[::stride], recipe.patch_points, np.random.default_rng([seed, patch_index])
        )
    return Patch(xyz[indices], rgb[indices], find_groups(xyz[indices], recipe.groups, recipe.group_size))


def extract_feature_patch(feature_extractor: Measurer, recipe: Recipe, patch_index: int, seed: int) -> Patch:
    hash_seed = int(np.random.default_rng([seed, patch_index]).integers(2**62))
    xyz, rgb, statistics = feature_extractor.measure(recipe.groups, recipe.group_size, hash_seed)
    return Patch(xyz, rgb, np.arange(recipe.groups, dtype=np.uint16)[:, None], statistics)


def _sample_neighbourhood(xyz: np.ndarray, point_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of the `point_count` nearest neighbours of a random point, nearest first.

    For one query and 8,192 of a million points, FAISS's exhaustive search takes 3 ms, and `Grid` 96 ms. FAISS runs on
    one thread, so that rounding and tie-breaking do not depend on the core count.
    """
    faiss = import_extra("faiss", "paper")
    faiss.omp_set_num_threads(1)
    return faiss.knn(xyz[rng.integers(len(xyz))][None], xyz, min(point_count, len(xyz)))[1][0]
