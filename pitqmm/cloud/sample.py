"""The one way from a Cloud to what the model sees, for sharding, training, evaluation and scoring alike."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.normalise import normalise, on_principal_axes
from pitqmm.cloud.patches import Patch, measure_patch, take_patch
from pitqmm.cloud.recipe import Recipe, Renderer
from pitqmm.cloud.render import render
from pitqmm.cloud.statistics.bulk import Bulk, find_bulk
from pitqmm.cloud.statistics.fragments import Fragments
from pitqmm.cloud.statistics.measured import Measurer
from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import cores
from pitqmm.io.cloud import GREY, Cloud
from pitqmm.io.faults import naming
from pitqmm.io.read import CloudSource, as_cloud, read_cloud


class Sample(NamedTuple):
    views: np.ndarray
    """(images, size, size, 3) uint8."""
    patches: tuple[Patch, ...]
    bulk: Bulk | None = None
    """What measured patches were taken from. Shards don't hold it."""


def prepare(cloud: CloudSource, recipe: Recipe | str = "paper", seed: int = 0) -> Sample:
    """Render the views of a cloud and take its patches. The seed places all patches but the global one."""
    return prepare_draws(as_cloud(cloud), Recipe.parse(recipe, "recipe"), [seed])[0]


def prepare_draws(
    cloud: Cloud,
    recipe: Recipe,
    seeds: Sequence[int],
    threads: int | None = None,
    renderer: Renderer = "numba",
    measurer: Measurer | None = None,
) -> list[Sample]:
    """One Sample for each seed. They share their views and their global patch, which no seed changes.

    A caller that has the cloud's `measurer` already saves a measured recipe from making another.
    """
    if not seeds or min(seeds) < 0:
        raise PitqmmError("at least one seed is needed, and none can be negative")
    if recipe.turn_to_axes:
        cloud = on_principal_axes(cloud)
    if recipe.is_measured:
        return _measured_draws(measurer or Measurer(find_bulk(cloud)), recipe, seeds, threads, renderer)
    xyz = normalise(cloud.xyz)
    rgb = np.full(xyz.shape, GREY, np.uint8) if cloud.rgb is None else cloud.rgb
    with ThreadPoolExecutor(threads or cores()) as pool:
        fragments = pool.submit(lambda: Fragments(xyz) if recipe.has_fragments else None)

        def take(slot: int, seed: int) -> Patch:
            return take_patch(xyz, rgb, recipe, slot, seed, fragments.result())

        fixed = [pool.submit(take, slot, 0) for slot in range(recipe.fixed_patches)]
        slots = range(recipe.fixed_patches, len(recipe.patches))
        drawn = [[pool.submit(take, slot, seed) for slot in slots] for seed in seeds]
        views = render(xyz, rgb, recipe, pool, renderer)
        return [Sample(views, tuple(patch.result() for patch in fixed + patches)) for patches in drawn]


def _measured_draws(
    measurer: Measurer, recipe: Recipe, seeds: Sequence[int], threads: int | None, renderer: Renderer
) -> list[Sample]:
    bulk, slots = measurer.bulk, range(len(recipe.patches))
    with ThreadPoolExecutor(threads or cores()) as pool:
        drawn = [[pool.submit(measure_patch, measurer, recipe, slot, seed) for slot in slots] for seed in seeds]
        views = render(normalise(bulk.xyz) if recipe.views else bulk.xyz, bulk.rgb, recipe, pool, renderer)
        return [Sample(views, tuple(patch.result() for patch in patches), bulk) for patches in drawn]


def prepare_file(
    path: Path, recipe: Recipe, seeds: Sequence[int], threads: int | None = None, renderer: Renderer = "numba"
) -> list[Sample]:
    """`prepare_draws` for a file. Every error names it."""
    cloud = read_cloud(path)
    with naming(path):
        return prepare_draws(cloud, recipe, seeds, threads, renderer)
