"""A disk cache of the frozen ViT's features, computed once for each cloud and shared by all epochs, folds and runs."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import save
from tqdm import tqdm

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable, written_aside
from pitqmm.common.parallel import map_in_threads
from pitqmm.common.settings import digest
from pitqmm.data.shards.reader import Shards
from pitqmm.model.batch import stack_views
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.store import DTYPES, BuiltModel
from pitqmm.model.weights import read_tensors
from pitqmm.training.config import TrainConfig
from pitqmm.training.plan import StagePlan
from pitqmm.training.ranks import ProcessGroup
from pitqmm.training.stopping import Stopped

_MAX_DEFAULT_CACHE_BYTES = 50e9


class FeatureCache:
    def __init__(
        self, config: TrainConfig, fingerprints: dict[str, str], model: PitQmm, shards: Shards, indices: Sequence[int]
    ) -> None:
        vision_settings = config.model.model_dump(include={"vision_layers", "image_size", "precision"})
        self.directory = config.cache / f"features-{digest(fingerprints['backbone'], vision_settings)}"
        values_per_sample = shards.recipe.images * math.prod(model.backbone.feature_shape)
        self.size_bytes = len(indices) * values_per_sample * DTYPES[config.model.precision].itemsize
        self._enabled_setting, self._shards, self._indices = config.engine.cache_features, shards, indices

    @classmethod
    def create_if_enabled(cls, config: TrainConfig, built_model: BuiltModel, plan: StagePlan) -> Self | None:
        """Return the cache for `plan`, or None if the stage has no views or `engine.cache_features` disables it."""
        cache = cls(config, built_model.pretrained, built_model.model, plan.shards, plan.unique_indices)
        return cache if cache._is_enabled(is_reused=plan.schedule.step_count > plan.schedule.steps_per_epoch) else None

    def __contains__(self, index: int) -> bool:
        return self._get_path(index).is_file()

    def check_disk_space(self) -> None:
        """Raise if the cache directory is not writable, or has too little free space for the missing features."""
        if missing_count := sum(index not in self for index in self._indices):
            try:
                check_writable(self.directory, self.size_bytes * missing_count / len(self._indices))
            except PitqmmError as error:
                raise PitqmmError(f"{error} (cache=DIR), or set engine.cache_features=false") from None

    def compute_missing_features(self, model: PitQmm, group: ProcessGroup, stop_event: threading.Event) -> None:
        """Compute the missing features, with the samples distributed across the ranks. This is a collective call."""
        self._write_features(model, self._indices[group.rank :: group.world_size], group.is_main_process, stop_event)
        if group.reduce_any(stop_event.is_set()):
            raise Stopped

    def fill_for_later_runs(self, model: PitQmm) -> None:
        """Add the missing features to a cache that training created. They are optional, so write errors are ignored."""
        if self._is_enabled(is_reused=self.directory.is_dir()):
            with suppress(PitqmmError):
                self.check_disk_space()
                self._write_features(model, self._indices, show_progress=True, stop_event=threading.Event())

    def read(self, index: int) -> torch.Tensor:
        return read_tensors(self._get_path(index))["features"]

    def _is_enabled(self, is_reused: bool) -> bool:
        is_enabled = self._enabled_setting
        if is_enabled is None:
            is_enabled = is_reused and self.size_bytes < _MAX_DEFAULT_CACHE_BYTES
        return is_enabled and self.size_bytes > 0

    @torch.no_grad()
    def _write_features(
        self, model: PitQmm, indices: Sequence[int], show_progress: bool, stop_event: threading.Event
    ) -> None:
        """Encode one cloud per forward pass, so that the rounding of its features does not depend on other clouds."""

        def load_views(index: int) -> torch.Tensor | None:
            return stack_views(model.backbone, [self._shards.read(index).views()])

        missing_indices = [index for index in indices if index not in self]
        progress = tqdm(
            missing_indices, "image features", unit="cloud", disable=not (show_progress and missing_indices)
        )
        for index, views in zip(progress, map_in_threads(load_views, missing_indices, 2), strict=True):
            if views is None or stop_event.is_set():
                break
            features = model.backbone.encode_images(views[0].to(model.device))
            with written_aside(self._get_path(index)) as temporary_path:
                temporary_path.write_bytes(save({"features": features.contiguous()}))

    def _get_path(self, index: int) -> Path:
        entry = self._shards.entries[index]
        return self.directory / f"{digest(entry.name, entry.views_crc32)}.safetensors"


def load_features(model: PitQmm, shards: Shards, index: int, cache: FeatureCache | None) -> torch.Tensor:
    """Return the (images, tokens, width) ViT features of sample `index` on `model.device`, from `cache` if present."""
    if cache and index in cache:
        return cache.read(index).to(model.device)
    views = stack_views(model.backbone, [shards.read(index).views()])
    assert views is not None
    return model.backbone.encode_images(views[0].to(model.device))
