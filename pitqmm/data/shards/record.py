"""Encoding a sample as the members of a WebDataset record, and decoding it."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from pitqmm.cloud.patches import Patch
from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.sample import Sample
from pitqmm.cloud.statistics.measured import WIDTH
from pitqmm.data.dataset import Item

RecordMembers = dict[str, bytes]


def get_labels(item: Item) -> dict[str, Any]:
    """Return the `json` member of `item`'s record. Its keys are part of the shard format."""
    fields = ("name", "content", "distortion", "mos", "octant", "spread", "votes", "question", "caption")
    return {field: getattr(item, field) for field in fields}


def encode_record(item: Item, draws: Sequence[Sample], recipe: Recipe) -> RecordMembers:
    members = {"json": json.dumps(get_labels(item)).encode()}
    for index, view in enumerate(draws[0].views):
        stream = io.BytesIO()
        Image.fromarray(view).save(stream, "PNG", compress_level=1)
        members[f"view{index}.png"] = stream.getvalue()
    for patch_index in range(len(recipe.patches)):
        patch_draws = [
            draw.patches[patch_index] for draw in (draws[:1] if patch_index < recipe.fixed_patches else draws)
        ]
        for field, arrays in zip(_get_patch_fields(recipe), zip(*patch_draws, strict=True), strict=False):
            stream = io.BytesIO()
            np.save(stream, np.stack(arrays))
            members[f"patch{patch_index}.{field}.npy"] = stream.getvalue()
    return members


def _get_patch_fields(recipe: Recipe) -> tuple[str, ...]:
    """Return the member names of the first fields of `Patch`, in order. They are part of the shard format."""
    return ("xyz", "rgb", "groups", "statistics") if "measured" in recipe.patches else ("xyz", "rgb", "groups")


def estimate_record_size(recipe: Recipe, draw_count: int, view_bytes: int | None = None) -> int:
    """Estimate the bytes per sample. Without `view_bytes`, the views' size is estimated from their pixel count."""
    patch_count = recipe.fixed_patches + draw_count * (len(recipe.patches) - recipe.fixed_patches)
    pixel_count = recipe.images * (2 * recipe.crop if recipe.crop else recipe.view_size) ** 2
    compression_ratio = 0.75 if recipe.crop else 0.25  # a crop has little background
    point_bytes = 15 * recipe.patch_points + 2 * recipe.groups * recipe.group_size
    patch_bytes = recipe.groups * (17 + 2 * WIDTH) if "measured" in recipe.patches else point_bytes
    return int(patch_count * patch_bytes + (view_bytes or 3 * pixel_count * compression_ratio))


class Record:
    """A stored sample, whose members are decoded on demand."""

    def __init__(self, members: RecordMembers, recipe: Recipe) -> None:
        self._members, self._recipe = members, recipe
        self.labels: dict[str, Any] = json.loads(members["json"])

    def views(self) -> np.ndarray:
        files = (io.BytesIO(self._members[f"view{index}.png"]) for index in range(self._recipe.images))
        return np.array([np.asarray(Image.open(file, formats=["PNG"])) for file in files], np.uint8)

    def bank(self, patch_index: int) -> list[Patch]:
        """Decode all draws of patch `patch_index`. The `global` patch has only one."""
        arrays = (
            np.load(io.BytesIO(self._members[f"patch{patch_index}.{field}.npy"]))
            for field in _get_patch_fields(self._recipe)
        )
        return [Patch(*parts) for parts in zip(*arrays, strict=True)]

    def draws(self, draw_count: int, views: bool = True) -> list[Sample]:
        """Decode the samples of the first `draw_count` seeds. `views=False` skips the images, which are slowest."""
        images = self.views() if views else np.empty(0, np.uint8)
        draws_by_patch = [self.bank(patch_index) for patch_index in range(len(self._recipe.patches))]
        return [
            Sample(images, tuple(patch_draws[seed % len(patch_draws)] for patch_draws in draws_by_patch))
            for seed in range(draw_count)
        ]
