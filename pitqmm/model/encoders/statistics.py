"""Alternative components of `PointTokenizer` for small models. None of them is in the paper.

A model that is trained on a CPU cannot learn spacing, roughness and colour noise from raw points, so these statistics
are computed and passed to it as inputs.
"""

import torch
from torch import Tensor, nn

from pitqmm.model.batch import PointTensors
from pitqmm.model.config import ModelConfig
from pitqmm.model.encoders.inputs import select_statistics_source
from pitqmm.model.encoders.pointbert import PointBert, create_transformer_blocks
from pitqmm.model.pitqmm import AveragePooling, Projector


def _create_statistics_mlp(config: ModelConfig) -> nn.Sequential:
    input_width, width = select_statistics_source(config).width, config.point_encoder.width
    output_layer = nn.Linear(2 * width, width, bias=False)
    if config.point_encoder.weights:
        output_layer.weight.data.zero_()  # the initial output equals that of the pretrained encoder
    else:
        output_layer.weight.data *= 4  # the statistics dominate the output of the other untrained layers
    return nn.Sequential(nn.Linear(input_width, 2 * width), nn.GELU(), output_layer)


class StatisticsEncoder(nn.Module):
    """A transformer over the groups' local statistics. Their points and positions are not inputs."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, config.point_encoder.width))
        self.blocks = create_transformer_blocks(config.point_encoder)
        self.norm = nn.LayerNorm(config.point_encoder.width)
        self.statistics = _create_statistics_mlp(config)

    def forward(self, patches: PointTensors) -> Tensor:
        """Return (patches, 1 + groups, width) features. Index 0 is the class token."""
        tokens = self.statistics(patches.statistics)
        x = torch.cat([self.cls_token.expand(len(tokens), -1, -1), tokens], dim=1)
        for block in self.blocks:
            x = block(x)
        return self.norm(x)


class PointBertWithStatistics(PointBert):
    """Adds each group's embedded statistics to its token."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config.point_encoder)
        self.statistics = _create_statistics_mlp(config)

    def embed_groups(self, patches: PointTensors) -> Tensor:
        return super().embed_groups(patches) + self.statistics(patches.statistics)


class ConcatenatedPooling(AveragePooling):
    """Pooling in which each token is the concatenation of `part_count` averages over consecutive groups.

    The groups on surface or octant boundaries come last in a patch, so they are averaged separately.
    """

    def __init__(self, token_count: int, part_count: int) -> None:
        super().__init__(token_count * part_count)
        self.part_count = part_count

    def forward(self, features: Tensor) -> Tensor:
        """Pool (patches, m, c) `features` to (patches, token_count, part_count x c)."""
        return super().forward(features).reshape(len(features), self.token_count // self.part_count, -1)


class OctantProjector(Projector):
    """A projector with a learned gain for each octant and hidden unit.

    Gains make the tokens of a distortion depend on its octant from the first step. An additive position embedding
    would be informative only after attention had learned to select the distorted patch.
    """

    def __init__(self, input_width: int, hidden_widths: tuple[int, int], output_width: int) -> None:
        super().__init__(input_width, hidden_widths, output_width)
        self.octants = nn.Embedding.from_pretrained(1 + torch.randn(8, hidden_widths[-1]))

    def forward(self, features: Tensor) -> Tensor:
        """Project (batch, octants, m, c) `features` to (batch, octants, m, c'). Stage 1 has a single patch."""
        *hidden_layers, output_layer, gains = self
        patch_count = features.shape[1]
        if (
            patch_count > 1
        ):  # without centring, the mean over the octants dominates their differences, and training stalls
            features = 2 * (features - features.mean(dim=1, keepdim=True))
        for layer in hidden_layers:
            features = layer(features)
        return output_layer(features * gains(torch.arange(patch_count, device=features.device))[:, None])
