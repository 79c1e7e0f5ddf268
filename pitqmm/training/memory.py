"""Selection of the micro-batch size and of activation checkpointing under a memory budget.

Recomputing a layer adds a third to its time. Gradient accumulation over smaller micro-batches is almost free, since one
sample of the paper's recipe already gives every matrix product 2,000 rows. The micro-batch size is therefore reduced
first, and layers are recomputed only if a single sample exceeds the budget.
"""

from typing import NamedTuple

import psutil
import torch

from pitqmm.common.errors import PitqmmError
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.store import DTYPES
from pitqmm.training.config import EngineConfig
from pitqmm.training.plan import StagePlan
from pitqmm.training.ranks import get_local_world_size

_ESTIMATED_TURN_LENGTH = 64
_RESERVED_BYTES = 1.5e9  # the CUDA context, communication buffers and allocator fragmentation
_MAX_CPU_BATCH_TOKENS = 2500  # larger micro-batches exceed a CPU's caches, and are slower


class MemoryPlan(NamedTuple):
    micro_batch_size: int
    recomputed_layer_count: int
    estimated_bytes: float
    """The peak for each rank."""
    budget_bytes: float


def plan_memory(model: PitQmm, plan: StagePlan, engine: EngineConfig, device: torch.device) -> MemoryPlan:
    """Select `engine.micro_batch` and `engine.recomputed_layers` where null. If nothing fits, return the smallest."""
    batch_size, layer_count = plan.schedule.local_batch_size, len(model.backbone.decoder.layers)
    sequence_length = estimate_sequence_length(model, plan)
    sizes = [size for size in range(batch_size, 0, -1) if batch_size % size == 0]
    if engine.micro_batch:
        sizes = [next(size for size in sizes if size <= engine.micro_batch)]
    elif device.type == "cpu" and not engine.memory_gb:
        sizes = [size for size in sizes if size * sequence_length <= _MAX_CPU_BATCH_TOKENS or size == 1]
    if engine.recomputed_layers is not None and engine.recomputed_layers > layer_count:
        raise PitqmmError(
            f"engine.recomputed_layers={engine.recomputed_layers}: the decoder has only {layer_count} layers"
        )
    budget_bytes = engine.memory_gb * 1e9 if engine.memory_gb else _get_default_budget(device)
    state_bytes, loading_bytes = _estimate_state_bytes(model, plan, engine)
    for recomputed_count in range(layer_count + 1) if engine.recomputed_layers is None else [engine.recomputed_layers]:
        sample_bytes = _estimate_activation_bytes(model, plan, recomputed_count, engine.logits_everywhere)
        for size in sizes:
            estimated_bytes = _RESERVED_BYTES + max(state_bytes + size * sample_bytes, loading_bytes)
            candidate = MemoryPlan(size, recomputed_count, estimated_bytes, budget_bytes)
            if estimated_bytes <= budget_bytes:
                return candidate
    return candidate


def estimate_sequence_length(model: PitQmm, plan: StagePlan) -> int:
    """Estimate the tokens of one sample, with a fixed length for the question and the answer."""
    prefix_length = len(plan.get_prefix_ids(model.prompt))
    return prefix_length + model.count_visual_tokens(plan.shards.recipe) + _ESTIMATED_TURN_LENGTH


def _estimate_activation_bytes(
    model: PitQmm, plan: StagePlan, recomputed_layer_count: int, compute_all_logits: bool
) -> float:
    """Estimate the peak activation memory of one sample in eager mode. Compiled layers use less."""
    decoder, recipe, encoder = model.backbone.decoder.config, plan.shards.recipe, model.settings.point_encoder
    length, width = estimate_sequence_length(model, plan), decoder.hidden_size
    # A layer saves the inputs of its norms, Q, K, V, the attention output, LoRA's inputs and dropout masks, and three
    # MLP tensors. Frozen matrices save no inputs. The backward pass needs the working memory of one more layer.
    values_per_layer = length * (9 * width + 3 * decoder.intermediate_size)
    saved_layer_count = len(model.backbone.decoder.layers) - recomputed_layer_count + 1
    value_count = saved_layer_count * values_per_layer + recomputed_layer_count * length * width
    feature_count, feature_width = model.backbone.feature_shape
    abstractor_layer_count = len(getattr(model.backbone.abstractor, "layers", ()))
    value_count += recipe.images * feature_count * feature_width * (1 + 5 * abstractor_layer_count)
    values_per_group = recipe.group_size * 2 * sum(encoder.group_widths or ()) + 16 * encoder.width * encoder.depth
    value_count += len(recipe.patches) * recipe.groups * (values_per_group + 2 * sum(model.settings.projector_widths))
    logit_count = (length if compute_all_logits else _ESTIMATED_TURN_LENGTH) * decoder.vocab_size
    return value_count * DTYPES[model.settings.precision].itemsize + logit_count * 3 * 4


def _estimate_state_bytes(model: PitQmm, plan: StagePlan, engine: EngineConfig) -> tuple[float, float]:
    """Return one rank's bytes of partitioned weights, gradients and optimiser state, and those of the full weights."""
    item_size, world_size = DTYPES[model.settings.precision].itemsize, plan.schedule.world_size
    trainable_count = sum(parameter.numel() for parameter in model.get_trainable_parameters(plan.stage).values())
    weight_bytes = sum(parameter.numel() for parameter in model.parameters()) * item_size
    gradient_bytes = trainable_count * (item_size + 4 / (world_size if engine.zero_stage > 1 else 1))
    optimizer_bytes = 0 if engine.offload_optimizer else trainable_count * 16 / world_size
    # ZeRO-3 partitions the weights only after each rank has loaded them in full.
    return weight_bytes / (world_size if engine.zero_stage == 3 else 1) + gradient_bytes + optimizer_bytes, weight_bytes


def _get_default_budget(device: torch.device) -> float:
    if device.type == "cuda":
        return 0.9 * torch.cuda.get_device_properties(device).total_memory
    return 0.8 * psutil.virtual_memory().total / get_local_world_size()
