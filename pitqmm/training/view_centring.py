"""The initial value of `model.centre_views`, which is not in the paper.

An image token mostly encodes its position and the background, which all samples share. Unless that mean is subtracted,
it dominates the gradient of the decoder's LoRA, and the model fits the contents before it fits their distortions.
"""

import numpy as np
import torch

from pitqmm.model.pitqmm import PitQmm
from pitqmm.training.features import FeatureCache, load_features
from pitqmm.training.plan import StagePlan

_MAX_SAMPLE_COUNT = 128


@torch.no_grad()
def initialise_view_centre(model: PitQmm, plan: StagePlan, feature_cache: FeatureCache | None) -> None:
    """Set the view centre to the mean token at each position, over a seeded subset of the training samples."""
    permutation = np.random.default_rng(plan.schedule.seed).permutation(plan.schedule.sample_indices)
    indices = permutation[:_MAX_SAMPLE_COUNT].tolist()
    centre = model.learned["view_centre"].get_parameter("weight")
    token_sum = torch.zeros_like(centre, dtype=torch.float32)
    for index in indices:
        features = load_features(model, plan.shards, index, feature_cache)
        token_sum += model.backbone.abstractor(features).float().mean(dim=0)
    centre.copy_(token_sum / len(indices))
