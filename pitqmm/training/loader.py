"""Loading of batches from shards, prefetched in threads."""

from collections.abc import Generator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import torch

from pitqmm.cloud.patches import Patch
from pitqmm.cloud.sampling import find_groups
from pitqmm.common.parallel import map_in_threads
from pitqmm.data.shards.record import Record
from pitqmm.model.answers import LEVELS, level_of, soft_target
from pitqmm.model.batch import Batch, stack_patches, stack_turns, stack_views
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.prompt import Turn
from pitqmm.training.config import EngineConfig, TaskStageConfig
from pitqmm.training.features import FeatureCache
from pitqmm.training.plan import StagePlan
from pitqmm.training.schedule import RankAssignment

_NORMAL_QUANTILES = np.array([NormalDist().inv_cdf((index + 0.5) / 9) for index in range(9)])


def get_votes(labels: dict[str, Any]) -> np.ndarray:
    """Return the votes in `labels` or, if it has only their standard deviation (`spread`), normal quantiles."""
    if labels["votes"] or not labels["spread"]:
        return np.array(labels["votes"])
    return labels["mos"] + labels["spread"] * _NORMAL_QUANTILES / _NORMAL_QUANTILES.std()


class RankBatch(NamedTuple):
    """One rank's samples for one step, loaded as micro-batches."""

    assignment: RankAssignment
    micro_batches: list[Batch]
    supervised_token_count: int


@dataclass(frozen=True)
class BatchLoader:
    model: PitQmm
    plan: StagePlan
    engine: EngineConfig
    micro_batch_size: int
    feature_cache: FeatureCache | None

    def iterate_batches(self, rank: int, first_step: int) -> Generator[RankBatch, None, None]:
        assignments = self.plan.schedule.iterate_assignments(rank, first_step)
        return map_in_threads(self.load_batch, assignments, self.engine.loader_threads)

    def load_batch(self, assignment: RankAssignment) -> RankBatch:
        starts = range(0, len(assignment.indices), self.micro_batch_size)
        batches = [self._load_micro_batch(assignment, start) for start in starts]
        return RankBatch(assignment, batches, round(sum(batch.weights.sum().item() for batch in batches)))

    def _load_micro_batch(self, assignment: RankAssignment, start: int) -> Batch:
        indices = assignment.indices[start : start + self.micro_batch_size]
        records = [self.plan.shards.read(index) for index in indices]
        images: torch.Tensor | None = None
        uses_views = assignment.uses_views or not self.plan.shards.recipe.patches
        if uses_views and self.feature_cache:
            images = torch.stack([self.feature_cache.read(index) for index in indices])
        elif uses_views:
            images = stack_views(self.model.backbone, [record.views() for record in records])
        patches = [
            self._select_patches(record, index, assignment.epoch)
            for record, index in zip(records, indices, strict=True)
        ]
        turn_ids, targets, weights = stack_turns([self._create_turn(record.labels) for record in records])
        weights[max(0, assignment.unpadded_count - start) :] = 0
        prefix_ids = torch.tensor(self.plan.get_prefix_ids(self.model.prompt))
        return Batch(prefix_ids, images, stack_patches(self.model.settings, patches), turn_ids, targets, weights)

    def _select_patches(self, record: Record, sample_index: int, epoch: int) -> list[Patch]:
        recipe, patches = self.plan.shards.recipe, []
        for patch_index in range(len(recipe.patches)):
            draws = record.bank(patch_index)
            patches.append(draws[self.plan.schedule.select_draw(sample_index, epoch, patch_index, len(draws))])
        if self.engine.stored_groups:
            return patches
        return [patch._replace(groups=find_groups(patch.xyz, recipe.groups, recipe.group_size)) for patch in patches]

    def _create_turn(self, labels: dict[str, Any]) -> Turn:
        config, scale, prompt = self.plan.schedule.config, self.plan.shards.description.scale, self.model.prompt
        if not isinstance(config, TaskStageConfig):
            return prompt.create_caption_turn(labels["question"], labels["caption"])
        if not scale:
            target = (labels["distortion"], labels["octant"]) if labels["octant"] else None
            probabilities = np.array([label == target for label in self.plan.template.localisation_classes], float)
        elif config.soft_targets:
            probabilities = soft_target(scale.to_five(labels["mos"]), scale.to_five(get_votes(labels)))
        else:
            probabilities = np.eye(len(LEVELS))[level_of(scale.to_five(labels["mos"]))]
        return prompt.create_answer_turn(probabilities, branch_points_only=config.forks_only)
