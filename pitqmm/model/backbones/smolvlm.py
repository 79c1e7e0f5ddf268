"""SmolVLM, a backbone that is small enough for a CPU.

The ViT is reimplemented here, and tested against that of `transformers`, whose import takes longer than scoring a file.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor, nn

from pitqmm.common.errors import PitqmmError
from pitqmm.model.attention import compute_attention
from pitqmm.model.backbones.base import Backbone, ChatFormat, parse_config, parse_decoder_config
from pitqmm.model.backbones.llama import Decoder
from pitqmm.model.source import Source


@dataclass(frozen=True)
class SiglipConfig:
    """The field names and defaults are those of Idefics3's `vision_config`."""

    hidden_size: int = 1152
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 16
    image_size: int = 224
    patch_size: int = 32
    layer_norm_eps: float = 1e-6


class SiglipLayer(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        width, mlp_width, self.head_count = config.hidden_size, config.intermediate_size, config.num_attention_heads
        self.layer_norm1, self.layer_norm2 = (nn.LayerNorm(width, config.layer_norm_eps) for _ in range(2))
        self.self_attn = nn.ModuleDict({f"{name}_proj": nn.Linear(width, width) for name in (*"qkv", "out")})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, mlp_width), "fc2": nn.Linear(mlp_width, width)})

    def forward(self, x: Tensor) -> Tensor:
        normalised = self.layer_norm1(x)
        query, key, value = (self.self_attn[f"{name}_proj"](normalised) for name in "qkv")
        x = x + self.self_attn["out_proj"](compute_attention(query, key, value, self.head_count))
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.layer_norm2(x)), approximate="tanh"))


class Siglip(nn.Module):
    def __init__(self, config: SiglipConfig) -> None:
        super().__init__()
        self.grid_size = config.image_size // config.patch_size
        self.patch_embedding = nn.Conv2d(3, config.hidden_size, config.patch_size, config.patch_size)
        self.positions = nn.Parameter(torch.empty(self.grid_size**2, config.hidden_size))
        self.layers = nn.ModuleList(SiglipLayer(config) for _ in range(config.num_hidden_layers))
        self.post_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return the features of `pixels`. For a smaller image size, the position embeddings are subsampled."""
        x = self.patch_embedding(pixels)
        indices = torch.arange(x.shape[-1], device=x.device) * self.grid_size // x.shape[-1]
        x = x.flatten(2).transpose(1, 2) + self.positions[(indices[:, None] * self.grid_size + indices).flatten()]
        for layer in self.layers:
            x = layer(x)
        return self.post_layernorm(x)


class Connector(nn.Module):
    """Pixel shuffle: each block of `scale_factor` x `scale_factor` patches is projected to one token."""

    def __init__(self, width: int, scale_factor: int, output_width: int) -> None:
        super().__init__()
        self.scale_factor, self.proj = scale_factor, nn.Linear(width * scale_factor**2, output_width, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        grid_size = round(features.shape[1] ** 0.5) // self.scale_factor
        blocks = features.unflatten(1, (grid_size, self.scale_factor, grid_size, self.scale_factor)).transpose(2, 3)
        return self.proj(blocks.reshape(len(features), grid_size**2, -1))


class SmolVlmChatFormat:
    """`<|im_start|>User: ...<end_of_utterance>\\nAssistant: ...<end_of_utterance>`."""

    def __init__(self, source: Source) -> None:
        self._tokenizer = Tokenizer.from_file(str(source.require("tokenizer.json")))
        self._tokenizer.encode_special_tokens = True
        special_ids = {
            token.content: token_id for token_id, token in self._tokenizer.get_added_tokens_decoder().items()
        }
        self._start_token_id, self.end_token_id = special_ids["<|im_start|>"], special_ids["<end_of_utterance>"]
        self.image_suffix_ids: Sequence[int] = [special_ids["<fake_token_around_image>"]]
        self.image_prefix_ids: Sequence[int] = [*self.image_suffix_ids, special_ids["<global-img>"]]

    def encode_prefix(self, text: str) -> list[int]:
        return [self._start_token_id, *self._encode_raw_text(f"User: {text}".strip())]

    def encode_question(self, question: str) -> list[int]:
        return [*self.encode_text(question), self.end_token_id, *self._encode_raw_text("\nAssistant:")]

    def encode_text(self, text: str) -> list[int]:
        return self._encode_raw_text(f" {text.strip()}")

    def _encode_raw_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids


class SmolVlm(Backbone):
    vision: Siglip

    PIXEL_MEAN = PIXEL_STD = (0.5, 0.5, 0.5)
    RESAMPLING = Image.Resampling.LANCZOS
    ABSTRACTOR_LORA_PATTERN = "proj"
    NAME_SUBSTITUTIONS: ClassVar = {
        r"\.multiway\.0": "",
        r"^vision\.layers": "vision.encoder.layers",
        r"^vision\.positions": "vision.embeddings.position_embedding.weight",
        r"^vision\.patch_": "vision.embeddings.patch_",
        r"^vision\.": "model.vision_model.",
        r"^abstractor\.": "model.connector.modality_projection.",
        r"^decoder\.lm_head": "lm_head",
        r"^decoder\.": "model.text_model.",
    }

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        text_config, self._scale_factor = config["text_config"], config.get("scale_factor", 2)
        self._vit_config = parse_config(SiglipConfig, config["vision_config"])
        self.decoder = Decoder(parse_decoder_config(text_config), branch_count=1)
        self.vision = Siglip(self._vit_config)
        self.abstractor = Connector(self._vit_config.hidden_size, self._scale_factor, self.decoder.config.hidden_size)
        self.set_image_size(self._vit_config.image_size)

    @staticmethod
    def load_chat(source: Source) -> ChatFormat:
        return SmolVlmChatFormat(source)

    def get_vision_layers(self) -> nn.ModuleList:
        return self.vision.layers

    def set_image_size(self, size: int) -> None:
        token_size, max_size = self._vit_config.patch_size * self._scale_factor, self._vit_config.image_size
        if size % token_size or size > max_size:
            raise PitqmmError(f"model.image_size={size}: must be a multiple of {token_size}, up to {max_size}")
        self.image_size, self.image_token_count = size, (size // token_size) ** 2
        self.feature_shape = ((size // self._vit_config.patch_size) ** 2, self._vit_config.hidden_size)
