"""Collation of samples and turns into tensors. Geometry is computed in float32, whatever the model's precision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pitqmm.cloud.patches import Patch
from pitqmm.model.backbones.base import Backbone
from pitqmm.model.config import ModelConfig
from pitqmm.model.encoders.inputs import compute_encoder_inputs
from pitqmm.model.prompt import Turn


class PointTensors(NamedTuple):
    """`EncoderInputs` as tensors: (batch, patches, ...) in a `Batch`, and (patches, ...) for an encoder."""

    groups: Tensor
    centres: Tensor
    statistics: Tensor


class Batch(NamedTuple):
    prefix_ids: Tensor
    """(tokens,) ids of the prompt prefix, which is the same for every row."""
    images: Tensor | None
    """(batch, images, size, size, 3) uint8 views, or (batch, images, tokens, width) features of the frozen ViT."""
    points: PointTensors | None
    turn_ids: Tensor
    """(batch, tokens) ids. They are padded on the right, so causal attention needs no padding mask."""
    targets: Tensor
    """(batch, supervised, choices) ids of the valid next tokens at the last positions of `turn_ids`."""
    weights: Tensor
    """(batch, supervised, choices) probabilities of `targets`; zero at unsupervised positions."""


def stack_views(backbone: Backbone, views: Sequence[np.ndarray]) -> Tensor | None:
    """Resize and stack the `views` of each sample. Return None if the samples have no views."""
    if not len(views[0]):
        return None
    return torch.from_numpy(np.array([[backbone.resize_view(view) for view in row] for row in views]))


def stack_patches(config: ModelConfig, patches: Sequence[Sequence[Patch]]) -> PointTensors | None:
    """Stack the encoder inputs for the `patches` of each sample. Return None if the samples have no patches."""
    if not patches[0]:
        return None
    inputs = [compute_encoder_inputs(row, config) for row in patches]
    return PointTensors(*(torch.from_numpy(np.stack(arrays)) for arrays in zip(*inputs, strict=True)))


def stack_turns(turns: Sequence[Turn]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `turn_ids`, `targets` and `weights` of a `Batch`."""
    max_length = max(len(turn.ids) for turn in turns)
    start = min(len(turn.ids) - len(turn.targets) for turn in turns)
    ids = np.zeros((len(turns), max_length), np.int64)
    targets = np.zeros((*ids.shape, turns[0].targets.shape[1]), np.int64)
    weights = np.zeros(targets.shape, np.float32)
    for row, turn in enumerate(turns):
        supervised_slice = slice(len(turn.ids) - len(turn.targets), len(turn.ids))
        ids[row, : len(turn.ids)] = turn.ids
        targets[row, supervised_slice], weights[row, supervised_slice] = turn.targets, turn.weights
    return torch.from_numpy(ids), torch.from_numpy(targets[:, start:]), torch.from_numpy(weights[:, start:])


def move_tensors[T](value: T, device: torch.device) -> T:
    """Move `value`, which is a tensor, None or a named tuple of those, to `device`."""
    if isinstance(value, Tensor):
        return value.to(device, non_blocking=True)  # type: ignore[return-value]
    if isinstance(value, tuple):
        return type(value)(*(move_tensors(field, device) for field in value))
    return value
