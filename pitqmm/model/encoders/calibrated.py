"""Point-BERT for training from scratch, on normalised groups. The calibration is not in the paper.

The BatchNorm statistics are frozen, so without pretrained weights they are the identity. The mean activation then
dominates the differences between groups, and training stalls. The statistics of random reference groups replace batch
statistics, so the loss of a sample remains independent of the other samples in its batch.
"""

import math

import torch
from torch import Tensor, nn

from pitqmm.model.batch import PointTensors
from pitqmm.model.config import ModelConfig
from pitqmm.model.encoders.pointbert import PointBert
from pitqmm.model.pitqmm import PointTokenizer, Projector

_CALIBRATION_GROUP_COUNT = 1024
_MIN_REFERENCE_TOKEN_COUNT = 16


class CalibratedPointBert(PointBert):
    """Point-BERT whose PointNet is initialised to outputs of mean 0 and standard deviation 1."""

    @torch.no_grad()
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.point_encoder)
        group_count, group_size = config.recipe.groups, config.recipe.group_size
        _initialise_linear_layers(self.encoder)
        layers = self.encoder.first_conv[0], self.encoder.second_conv[0], self.reduce_dim
        hooks = [layer.register_forward_hook(_standardise_layer) for layer in layers]
        self.reduce_dim(self.encoder(_generate_groups(_CALIBRATION_GROUP_COUNT, group_size)))
        for hook in hooks:
            hook.remove()
        patch_count = max(2, math.ceil(_MIN_REFERENCE_TOKEN_COUNT / (config.pooled_tokens or group_count)))
        groups = _generate_groups(patch_count * group_count, group_size)
        # The references are parameters, and so are saved with the model: the RNG may differ between torch versions.
        self.reference_groups = nn.Parameter(groups.unflatten(0, (1, patch_count, group_count)))
        self.reference_centres = nn.Parameter(0.5 * torch.randn(1, patch_count, group_count, 3))


class CalibratedTokenizer(PointTokenizer):
    """Standardises tokens by the mean and variance of the reference patches' tokens, recomputed in each pass."""

    encoder: CalibratedPointBert

    def __init__(self, encoder: nn.Module, pooling: nn.Module, projector: Projector) -> None:
        super().__init__(encoder, pooling, projector)
        _initialise_linear_layers(projector)

    def forward(self, points: PointTensors) -> Tensor:
        groups, centres = self.encoder.reference_groups, self.encoder.reference_centres
        reference_tokens = super().forward(PointTensors(groups, centres, centres[..., :0]))
        variance, mean = torch.var_mean(reference_tokens.float(), dim=1)
        return ((super().forward(points) - mean) * (variance + 1e-6).rsqrt()).to(reference_tokens.dtype)


def _generate_groups(group_count: int, group_size: int) -> Tensor:
    """Generate (group_count, group_size, 6) normalised groups, each with log-normal offset and colour scales."""
    scales = (0.9 * torch.randn(group_count, 1, 2)).exp().repeat_interleave(3, dim=2)
    return (scales * torch.randn(group_count, group_size, 6)).asinh()


def _initialise_linear_layers(module: nn.Module) -> None:
    """Apply Kaiming initialisation. torch's default reduces the variance at each layer, so the biases dominate."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)


def _standardise_layer(layer: nn.Linear, _: object, output: Tensor) -> Tensor:
    """A forward hook that rescales `layer` so that each channel of `output` has mean 0 and standard deviation 1."""
    std, mean = torch.std_mean(output, dim=0)
    layer.weight.div_(std[:, None])
    layer.bias.sub_(mean).div_(std)
    return (output - mean) / std
