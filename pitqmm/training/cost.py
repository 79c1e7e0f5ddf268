"""Estimates of the floating-point operations and the disk space that a stage needs.

Operations are counted by running the real model on the meta device, which computes shapes and no values. Only matrix
products, convolutions and attention are counted, and causal attention is counted as unmasked.
"""

from collections import Counter
from typing import NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from pitqmm.model.batch import Batch, move_tensors
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.prefix_cache import PrefixCache
from pitqmm.model.store import DTYPES, place
from pitqmm.training.config import EngineConfig
from pitqmm.training.features import FeatureCache
from pitqmm.training.loader import BatchLoader
from pitqmm.training.plan import StagePlan

_META_DEVICE = torch.device("meta")
_CHECKPOINT_BYTES_PER_PARAMETER = 12  # the weight and AdamW's two moments, in float32


class StageCost(NamedTuple):
    trainable_parameter_count: int
    training_flops: float
    """The total over all steps and ranks, excluding validation."""
    feature_flops: float
    """The cost of populating the feature cache, which later runs reuse."""
    feature_bytes: float
    checkpoint_bytes: float
    """The peak, while a new checkpoint is written beside the retained ones. All are deleted when the stage ends."""
    model_bytes: float


def estimate_stage_cost(
    model: PitQmm,
    plan: StagePlan,
    engine: EngineConfig,
    feature_cache: FeatureCache | None,
    recomputed_layer_count: int,
) -> StageCost:
    """Estimate the cost of `plan`. This moves `model` to the meta device, which discards its weights."""
    place(model, _META_DEVICE).train()
    parameters, schedule = plan.enable_gradients(model).values(), plan.schedule
    loader = BatchLoader(model, plan, engine, schedule.local_batch_size, feature_cache=None)
    first_assignment = next(schedule.iterate_assignments(0, 0))
    step_counts = Counter(map(schedule.uses_views, range(schedule.start_step, schedule.step_count)))
    training_flops = feature_flops = 0.0
    for uses_views, step_count in step_counts.items():
        [batch] = loader.load_batch(first_assignment._replace(uses_views=uses_views)).micro_batches
        batch = move_tensors(batch, _META_DEVICE)
        if feature_cache and batch.images is not None:
            with FlopCounterMode(display=False) as counter:
                features = model.backbone.encode_images(batch.images.flatten(0, 1))
            feature_flops = counter.get_total_flops() / len(batch.images) * len(plan.unique_indices)
            batch = batch._replace(images=features.unflatten(0, batch.images.shape[:2]))
        step_flops = _count_step_flops(model, batch, plan, engine, recomputed_layer_count)
        training_flops += step_count * schedule.world_size * step_flops

    trainable_count = sum(parameter.numel() for parameter in parameters if parameter.requires_grad)
    model_bytes = sum(parameter.numel() for parameter in parameters) * DTYPES[model.settings.precision].itemsize
    best_weights_bytes = model_bytes if plan.validation_indices else 0
    bytes_per_checkpoint = trainable_count * _CHECKPOINT_BYTES_PER_PARAMETER + best_weights_bytes
    return StageCost(
        trainable_parameter_count=trainable_count,
        training_flops=training_flops,
        feature_flops=feature_flops,
        feature_bytes=feature_cache.size_bytes if feature_cache else 0,
        checkpoint_bytes=(engine.keep_checkpoints + 1) * bytes_per_checkpoint,
        model_bytes=model_bytes,
    )


def _count_step_flops(
    model: PitQmm, batch: Batch, plan: StagePlan, engine: EngineConfig, recomputed_layer_count: int
) -> int:
    """Count the FLOPs of the forward and backward pass over `batch` on one rank."""
    with FlopCounterMode(display=False) as counter:
        model(
            batch,
            restrict_to_answers=plan.restricts_to_answers,
            compute_all_logits=engine.logits_everywhere,
            recomputed_layer_count=recomputed_layer_count,
            prefix_cache=PrefixCache(1) if engine.uses_prefix_cache else None,
        ).backward()
    return counter.get_total_flops()
