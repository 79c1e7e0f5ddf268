"""Point-BERT, the paper's point encoder: f_point of section 3.2."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pitqmm.model.attention import compute_attention
from pitqmm.model.batch import PointTensors
from pitqmm.model.config import PointEncoderConfig

_PUBLISHED_NAME_PREFIX = "module.point_encoder."


class FrozenBatchNorm(nn.BatchNorm1d):
    """BatchNorm with frozen statistics. Batch statistics would make the loss depend on the number of ranks."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def _create_shared_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width),
        FrozenBatchNorm(hidden_width),
        nn.ReLU(),
        nn.Linear(hidden_width, output_width),
    )


class GroupEncoder(nn.Module):
    """The mini-PointNet, which maps (..., group_size, 6) points to (..., widths[3]) features."""

    def __init__(self, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        self.first_conv = _create_shared_mlp(6, widths[0], widths[1])
        self.second_conv = _create_shared_mlp(2 * widths[1], widths[2], widths[3])

    def forward(self, groups: Tensor) -> Tensor:
        x = self.first_conv(groups.flatten(0, -2)).unflatten(0, groups.shape[:-1])
        x = torch.cat([x.amax(dim=-2, keepdim=True).expand_as(x), x], dim=-1)
        return self.second_conv(x.flatten(0, -2)).unflatten(0, groups.shape[:-1]).amax(dim=-2)


class TransformerBlock(nn.Module):
    """The published fused qkv matrix is split into three layers, so that LoRA can adapt Q and V without K."""

    def __init__(self, width: int, head_count: int, drop_path: float) -> None:
        super().__init__()
        self.head_count, self.drop_path = head_count, drop_path
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict({name: nn.Linear(width, width, bias=name == "proj") for name in (*"qkv", "proj")})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})

    def forward(self, x: Tensor) -> Tensor:
        normalised = self.norm1(x)
        query, key, value = (self.attn[name](normalised) for name in "qkv")
        x = x + self._apply_drop_path(self.attn["proj"](compute_attention(query, key, value, self.head_count)))
        return x + self._apply_drop_path(self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x)))))

    def _apply_drop_path(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop_path):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1, 1), self.drop_path)


def create_transformer_blocks(config: PointEncoderConfig) -> nn.ModuleList:
    rates = (config.drop_path * index / max(1, config.depth - 1) for index in range(config.depth))
    return nn.ModuleList(TransformerBlock(config.width, config.heads, rate) for rate in rates)


class PointBert(nn.Module):
    def __init__(self, config: PointEncoderConfig) -> None:
        super().__init__()
        assert config.group_widths, "PointBert requires point_encoder.group_widths"
        self.cls_token = nn.Parameter(torch.zeros(1, 1, config.width))
        self.encoder = GroupEncoder(config.group_widths)
        self.reduce_dim = nn.Linear(config.group_widths[3], config.width)
        self.cls_pos = nn.Parameter(0.02 * torch.randn(1, 1, config.width))
        self.pos_embed = nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, config.width))
        self.blocks = create_transformer_blocks(config)
        self.norm = nn.LayerNorm(config.width)

    def embed_groups(self, patches: PointTensors) -> Tensor:
        return self.reduce_dim(self.encoder(patches.groups))

    def forward(self, patches: PointTensors) -> Tensor:
        """Return (patches, 1 + groups, width) features. Index 0 is the class token."""
        patch_count = len(patches.groups)
        x = torch.cat([self.cls_token.expand(patch_count, -1, -1), self.embed_groups(patches)], dim=1)
        positions = torch.cat([self.cls_pos.expand(patch_count, -1, -1), self.pos_embed(patches.centres)], dim=1)
        for block in self.blocks:
            x = block(x + positions)
        return self.norm(x)


def convert_published_tensors(checkpoint: dict[str, Tensor]) -> dict[str, Tensor]:
    """Extract the encoder's tensors from a PointLLM or ULIP checkpoint, with the names and shapes of `PointBert`."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in checkpoint.items():
        if name.startswith(_PUBLISHED_NAME_PREFIX):
            name = name.removeprefix(_PUBLISHED_NAME_PREFIX).replace("blocks.blocks.", "blocks.")
            if ".qkv." in name:
                tensors |= {
                    name.replace("qkv", projection): chunk
                    for projection, chunk in zip("qkv", tensor.chunk(3), strict=True)
                }
            else:
                tensors[name] = tensor.squeeze(-1) if "_conv." in name and tensor.ndim == 3 else tensor
    return tensors
