"""Preparing clouds for their shard. This runs in worker processes, which therefore never import torch."""

import numpy as np

from pitqmm.cloud.sample import Sample, prepare_draws, prepare_file
from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Item
from pitqmm.data.shards.external_views import read_external_views
from pitqmm.data.shards.manifest import Packing
from pitqmm.data.shards.record import Members, encode


def pack(packing: Packing, threads: int, items: list[Item]) -> list[tuple[Item, Members | str]]:
    """Each item with its record, or with the reason why its file can't be read."""
    return [_pack(packing, threads, item) for item in items]


def _pack(packing: Packing, threads: int, item: Item) -> tuple[Item, Members | str]:
    try:
        item, draws = _prepare_item(packing, threads, item)
    except PitqmmError as error:
        return item, str(error)
    return item, encode(item, draws, packing.recipe)


def _prepare_item(packing: Packing, threads: int, item: Item) -> tuple[Item, list[Sample]]:
    if packing.renderer == "external":
        views, draws = read_external_views(item.views), [Sample(np.empty(0), ())]
        if packing.recipe.patches:
            patches_only = {"recipe": packing.recipe.model_copy(update={"views": False}), "renderer": "numba"}
            item, draws = _prepare_item(packing.model_copy(update=patches_only), threads, item)
        return item, [draw._replace(views=views) for draw in draws]
    settings = (packing.recipe, range(packing.draws), threads, packing.renderer)
    if item.make:
        item, cloud = item.make(item)
        return item, prepare_draws(cloud, *settings)
    return item, prepare_file(item.path, *settings)
