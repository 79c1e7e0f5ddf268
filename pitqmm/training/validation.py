"""Validation during stage 2, with early stopping and retention of the best weights."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pitqmm.common.parallel import map_in_threads
from pitqmm.common.settings import Settings
from pitqmm.model.batch import move_tensors
from pitqmm.model.pitqmm import expected_score
from pitqmm.ratings.metrics import srocc
from pitqmm.training.config import ValidationConfig
from pitqmm.training.loader import BatchLoader
from pitqmm.training.ranks import ProcessGroup
from pitqmm.training.schedule import RankAssignment


class BestResult(Settings):
    """The best validation so far. The field names are keys of `checkpoint.json`."""

    step: int
    value: float
    since: int = 0
    """The number of later validations, none of which improved on `value`."""


class Validator:
    """`validate_model` is a collective operation, and all ranks compute the same metrics."""

    def __init__(self, config: ValidationConfig, loader: BatchLoader, group: ProcessGroup) -> None:
        self.config, self._loader, self._group = config, loader, group
        self.best: BestResult | None = None
        self.best_tensors: dict[str, Tensor] = {}
        """Empty, except on the main process with `keep="best"`."""

    def is_due(self, step: int) -> bool:
        schedule = self._loader.plan.schedule
        return step % (self.config.every or schedule.steps_per_epoch) == 0 or step == schedule.step_count

    @property
    def should_stop_early(self) -> bool:
        return bool(self.best and self.config.patience and self.best.since >= self.config.patience)

    def validate_model(self, step: int, gather_tensors: Callable[[], dict[str, Tensor]]) -> dict[str, float]:
        """Return the metrics after `step` steps. If they are the best so far, store the result of `gather_tensors`."""
        metrics = self._compute_metrics(self._predict_probabilities())
        primary_metric = next(iter(metrics.values()))
        if self.best and not primary_metric > self.best.value:
            self.best = self.best.model_copy(update={"since": self.best.since + 1})
        else:
            self.best = BestResult(step=step, value=primary_metric)
            if self.config.keep == "best":
                tensors = gather_tensors()
                self.best_tensors = tensors if self._group.is_main_process else {}
        return {f"validation_{name}": value for name, value in metrics.items()} | {"best_step": self.best.step}

    def _compute_metrics(self, probabilities: np.ndarray) -> dict[str, float]:
        """Return the metrics, with the primary one first. The undefined SROCC of constant predictions is set to 0."""
        plan = self._loader.plan
        entries = [plan.shards.entries[index] for index in plan.validation_indices]
        if not (scale := plan.shards.description.scale):
            targets = ((entry.distortion, entry.octant) if entry.octant else None for entry in entries)
            predictions = (plan.template.localisation_classes[index] for index in probabilities.argmax(axis=1))
            is_correct = [prediction == target for prediction, target in zip(predictions, targets, strict=True)]
            return {"accuracy": float(np.mean(is_correct))}
        scores, labels = scale.from_five(expected_score(probabilities)), np.array([entry.mos for entry in entries])
        return {"srocc": srocc(scores, labels) or 0.0, "rmse": float(np.sqrt(np.mean((scores - labels) ** 2)))}

    @torch.no_grad()
    def _predict_probabilities(self) -> np.ndarray:
        """Return (samples, answers) probabilities. All ranks run the same number of batches, as ZeRO-3 requires."""
        loader, group, model = self._loader, self._group, self._loader.model
        indices, batch_size = loader.plan.validation_indices, loader.micro_batch_size
        draw_count = min(self.config.draws, loader.plan.shards.packing.draws)
        local_count = math.ceil(len(indices) / group.world_size)
        local_indices = np.resize(indices, (group.world_size, local_count))[group.rank].tolist()
        chunks = [local_indices[start : start + batch_size] for start in range(0, local_count, batch_size)]
        assignments = [RankAssignment(draw, chunk, len(chunk)) for draw in range(draw_count) for chunk in chunks]
        outputs = []
        model.eval()
        with torch.compiler.set_stance("force_eager"):  # otherwise the layers are recompiled for these shapes
            for rank_batch in map_in_threads(loader.load_batch, assignments, loader.engine.loader_threads):
                batch = move_tensors(rank_batch.micro_batches[0], group.device)
                row_count = len(batch.turn_ids)
                segments = model.embed_context(batch.prefix_ids, batch.images, row_count)
                segments += model.embed_points(batch.points)
                outputs.append(model.compute_answer_probabilities(segments, row_count).cpu().numpy())
        model.train()
        local_probabilities = np.concatenate(outputs).reshape(draw_count, local_count, -1).mean(axis=0)
        return np.concatenate(group.all_gather(local_probabilities))[: len(indices)]
