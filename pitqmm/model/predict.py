"""Batched inference: the answer probabilities of clouds, each under several sampling seeds.

The seed-dependent patches come last in the sequence. The text, the views and the global patch are therefore computed
once, and each seed reuses their KV cache.
"""

from collections.abc import Sequence

import numpy as np
import torch

from pitqmm.cloud.sample import Sample
from pitqmm.model.backbones.llama import Segment
from pitqmm.model.batch import move_tensors, stack_patches, stack_views
from pitqmm.model.pitqmm import PitQmm

_MAX_BATCH_TOKENS = {"cpu": 2048, "cuda": 16384}
"""These saturate the device. Larger batches only increase memory use and, on a CPU, cache misses."""
_MAX_BATCH_CLOUDS = {"cpu": 4, "cuda": 32}
"""These bound the latency of the first result when sequences are short."""


def clouds_per_batch(model: PitQmm) -> int:
    return min(_compute_max_batch_size(model), _MAX_BATCH_CLOUDS[model.device.type])


@torch.inference_mode()
def predict(model: PitQmm, clouds: Sequence[Sequence[Sample]], features: torch.Tensor | None = None) -> np.ndarray:
    """Return (clouds, draws, answers) probabilities. Each element of `clouds` has one sample for each seed.

    `features` are the precomputed ViT features of the clouds' views, if available.
    """
    recipe, device = model.settings.recipe, model.device
    fixed_count, draw_count = recipe.fixed_patches, len(clouds[0])

    def embed_patches(samples: Sequence[Sample], patch_slice: slice) -> list[Segment]:
        points = stack_patches(model.settings, [sample.patches[patch_slice] for sample in samples])
        return model.embed_points(move_tensors(points, device))

    first_draws = [samples[0] for samples in clouds]
    images = stack_views(model.backbone, [sample.views for sample in first_draws]) if features is None else features
    context = model.embed_context(model.prompt.prefix_ids, move_tensors(images, device), len(clouds))
    if draw_count == 1 or fixed_count == len(recipe.patches):
        segments = context + embed_patches(first_draws, slice(None))
        probabilities = model.compute_answer_probabilities(segments, len(clouds))
        return probabilities[:, None].cpu().numpy().repeat(draw_count, axis=1)

    cache = model.backbone.decoder.prefill(context + embed_patches(first_draws, slice(fixed_count)))
    draws_per_batch, outputs = max(1, _compute_max_batch_size(model) // len(clouds)), []
    for start in range(0, draw_count, draws_per_batch):
        batch = [sample for samples in clouds for sample in samples[start : start + draws_per_batch]]
        segments = embed_patches(batch, slice(fixed_count, None))
        outputs.append(model.compute_answer_probabilities(segments, len(batch), cache).unflatten(0, (len(clouds), -1)))
    return torch.cat(outputs, dim=1).cpu().numpy()


def _compute_max_batch_size(model: PitQmm) -> int:
    prompt = model.prompt
    length = len(prompt.prefix_ids) + model.count_visual_tokens(model.settings.recipe) + len(prompt.shared_turn_ids)
    return max(1, _MAX_BATCH_TOKENS[model.device.type] // (length * len(prompt.trie.paths)))
