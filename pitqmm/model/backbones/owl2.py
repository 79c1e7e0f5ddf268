"""mPLUG-Owl2, the paper's backbone, in the published checkpoint layout: ViT-L/14, abstractor, chat format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image
from sentencepiece import SentencePieceProcessor
from torch import Tensor, nn

from pitqmm.model.attention import compute_attention
from pitqmm.model.backbones.base import Backbone, ChatFormat, parse_config, parse_decoder_config
from pitqmm.model.backbones.llama import Decoder
from pitqmm.model.source import Source

SYSTEM_PROMPT = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)


@dataclass(frozen=True)
class VitConfig:
    """`visual_config.visual_model` in `config.json`."""

    hidden_size: int = 1024
    intermediate_size: int = 4096
    num_hidden_layers: int = 24
    num_attention_heads: int = 16
    image_size: int = 448
    patch_size: int = 14
    layer_norm_eps: float = 1e-6


class VitEmbeddings(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        width, patch_count = config.hidden_size, (config.image_size // config.patch_size) ** 2
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embedding = nn.Parameter(torch.zeros(1, patch_count + 1, width))
        self.patch_embed = nn.Conv2d(3, width, config.patch_size, stride=config.patch_size, bias=False)
        self.pre_layernorm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, pixels: Tensor) -> Tensor:
        patches = self.patch_embed(pixels).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.cls_token.expand(len(pixels), -1, -1), patches], dim=1)
        return self.pre_layernorm(tokens + self.position_embedding)


class VitLayer(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        width, mlp_width = config.hidden_size, config.intermediate_size
        self.head_count = config.num_attention_heads
        self.input_layernorm = nn.LayerNorm(width, config.layer_norm_eps)
        self.self_attn = nn.ModuleDict(
            {"query_key_value": nn.Linear(width, 3 * width), "dense": nn.Linear(width, width)}
        )
        self.post_attention_layernorm = nn.LayerNorm(width, config.layer_norm_eps)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, mlp_width), "fc2": nn.Linear(mlp_width, width)})

    def forward(self, x: Tensor) -> Tensor:
        # The fused projection is interleaved: q, k and v of the first head, then of the second.
        fused = self.self_attn["query_key_value"](self.input_layernorm(x)).unflatten(-1, (self.head_count, 3, -1))
        query, key, value = (projection.flatten(2) for projection in fused.unbind(3))
        x = x + self.self_attn["dense"](compute_attention(query, key, value, self.head_count))
        hidden = self.mlp["fc1"](self.post_attention_layernorm(x))
        return x + self.mlp["fc2"](hidden * torch.sigmoid(1.702 * hidden))


class Vit(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.embeddings = VitEmbeddings(config)
        self.layers = nn.ModuleList(VitLayer(config) for _ in range(config.num_hidden_layers))
        self.post_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (images, 3, size, size) normalised `pixels` to (images, 1 + patches, width) features."""
        x = self.embeddings(pixels)
        for layer in self.layers:
            x = layer(x)
        return self.post_layernorm(x)


@dataclass(frozen=True)
class AbstractorConfig:
    """`visual_config.visual_abstractor` in `config.json`."""

    hidden_size: int = 1024
    encoder_hidden_size: int = 1024
    intermediate_size: int = 2816
    num_hidden_layers: int = 6
    num_attention_heads: int = 16
    num_learnable_queries: int = 64
    grid_size: int = 32
    layer_norm_eps: float = 1e-6


def compute_position_tables(config: AbstractorConfig) -> dict[str, Tensor]:
    """Compute the sinusoidal position embeddings of the queries and the image features, which some checkpoints omit."""

    def compute_sinusoids(position_count: int, width: int) -> Tensor:
        channel_indices = torch.arange(0, width, 2, dtype=torch.float64)
        angles = torch.arange(position_count)[:, None] * 10000 ** (-channel_indices / width)
        return torch.cat([angles.sin(), angles.cos()], dim=1).float()

    grid_size = config.grid_size
    axis_table = compute_sinusoids(grid_size, config.encoder_hidden_size // 2)
    patches = torch.cat([axis_table.repeat(grid_size, 1), axis_table.repeat_interleave(grid_size, dim=0)], dim=1)
    return {
        "q_pos_embed": compute_sinusoids(config.num_learnable_queries, config.hidden_size),
        "k_pos_embed": F.pad(patches, (0, 0, 1, 0)),
    }


class CrossAttention(nn.Module):
    q_pos_embed: Tensor
    k_pos_embed: Tensor

    def __init__(self, config: AbstractorConfig) -> None:
        super().__init__()
        self.head_count = config.num_attention_heads
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(config.encoder_hidden_size, config.hidden_size)
        self.value = nn.Linear(config.encoder_hidden_size, config.hidden_size)
        for name, table in compute_position_tables(config).items():
            self.register_buffer(name, table)

    def forward(self, queries: Tensor, features: Tensor) -> Tensor:
        inputs = torch.cat([queries, features], dim=1)
        key = self.key(inputs + torch.cat([self.q_pos_embed, self.k_pos_embed]))
        return compute_attention(self.query(queries + self.q_pos_embed), key, self.value(inputs), self.head_count)


class AbstractorOutput(nn.Module):
    def __init__(self, config: AbstractorConfig) -> None:
        super().__init__()
        width, mlp_width = config.hidden_size, config.intermediate_size
        self.out_proj = nn.Linear(width, width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.ModuleDict(
            {
                "w1": nn.Linear(width, mlp_width),
                "w3": nn.Linear(width, mlp_width),
                "ffn_ln": nn.LayerNorm(mlp_width, config.layer_norm_eps),
                "w2": nn.Linear(mlp_width, width),
            }
        )

    def forward(self, x: Tensor, attention_output: Tensor) -> Tensor:
        x = x + self.out_proj(attention_output)
        normalised = self.norm2(x)
        return x + self.mlp["w2"](self.mlp["ffn_ln"](F.silu(self.mlp["w1"](normalised)) * self.mlp["w3"](normalised)))


class AbstractorLayer(nn.Module):
    """As published, `norm1`, `normk` and `norm2` ignore the config's epsilon, and the residual is normalised."""

    def __init__(self, config: AbstractorConfig) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(config.hidden_size)
        self.normk = nn.LayerNorm(config.encoder_hidden_size)
        self.attention = CrossAttention(config)
        self.output = AbstractorOutput(config)

    def forward(self, queries: Tensor, features: Tensor) -> Tensor:
        queries = self.norm1(queries)
        return self.output(queries, self.attention(queries, self.normk(features)))


class Abstractor(nn.Module):
    """Cross-attention from learned queries, which compresses the features of an image to 65 tokens."""

    def __init__(self, config: AbstractorConfig, output_width: int) -> None:
        super().__init__()
        self.query_embeds = nn.Parameter(torch.zeros(1, config.num_learnable_queries, config.hidden_size))
        self.layers = nn.ModuleList(AbstractorLayer(config) for _ in range(config.num_hidden_layers))
        self.visual_fc = nn.Linear(config.hidden_size, output_width)
        self.vit_eos = nn.Parameter(torch.zeros(1, 1, output_width))

    def forward(self, features: Tensor) -> Tensor:
        """Map (images, 1 + patches, width) `features` to (images, queries + 1, output_width) tokens."""
        x = self.query_embeds.expand(len(features), -1, -1)
        for layer in self.layers:
            x = layer(x, features)
        return torch.cat([self.visual_fc(x), self.vit_eos.expand(len(features), -1, -1)], dim=1)


class Owl2ChatFormat:
    """`{system} USER: ... ASSISTANT: ...</s>`. SentencePiece adds the leading space of each encoded string."""

    image_prefix_ids: Sequence[int] = ()
    image_suffix_ids: Sequence[int] = ()

    def __init__(self, source: Source) -> None:
        self._tokenizer = SentencePieceProcessor(model_file=str(source.require("tokenizer.model")))
        self.end_token_id = self._tokenizer.eos_id()

    def encode_prefix(self, text: str) -> list[int]:
        return [self._tokenizer.bos_id(), *self.encode_text(f"{SYSTEM_PROMPT} USER: {text}")]

    def encode_question(self, question: str) -> list[int]:
        return self.encode_text(f"{question} ASSISTANT:")

    def encode_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(text.strip())


class OneAlignChatFormat(Owl2ChatFormat):
    """one-align's original scoring prompt: no system prompt, and the question before the image."""

    def encode_prefix(self, text: str) -> list[int]:
        return [self._tokenizer.bos_id(), *self._tokenizer.encode(f"USER: {text.strip()}\n")]

    def encode_question(self, question: str) -> list[int]:
        return self._tokenizer.encode("\nASSISTANT:")


class Owl2(Backbone):
    vision: Vit

    PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
    PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)
    RESAMPLING = Image.Resampling.BICUBIC
    ABSTRACTOR_LORA_PATTERN = r"visual_fc|.*\.(query|value)"
    NAME_SUBSTITUTIONS: ClassVar = {
        r"^vision\.layers": "vision.encoder.layers",
        r"^vision\.": "model.vision_model.",
        r"^abstractor\.layers\.(\d+)": r"abstractor.encoder.layers.\1.crossattention",
        r"^abstractor\.": "model.visual_abstractor.",
        r"^decoder\.lm_head": "lm_head",
        r"^decoder\.": "model.",
    }

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        visual_config = config.get("visual_config") or {}
        vit_config = parse_config(VitConfig, visual_config.get("visual_model", {}))
        self._abstractor_config = parse_config(AbstractorConfig, visual_config.get("visual_abstractor", {}))
        self.decoder = Decoder(parse_decoder_config(config), branch_count=2)
        self.vision = Vit(vit_config)
        self.abstractor = Abstractor(self._abstractor_config, self.decoder.config.hidden_size)
        self.image_size = vit_config.image_size
        self.image_token_count = self._abstractor_config.num_learnable_queries + 1
        self.feature_shape = (1 + (vit_config.image_size // vit_config.patch_size) ** 2, vit_config.hidden_size)

    @staticmethod
    def load_chat(source: Source) -> ChatFormat:
        return Owl2ChatFormat(source)

    def get_vision_layers(self) -> nn.ModuleList:
        return self.vision.layers

    def normalise_checkpoint(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        tables = compute_position_tables(self._abstractor_config)
        buffers = {self.get_published_name(name): tables[name.rpartition(".")[2]] for name, _ in self.named_buffers()}
        return buffers | {name: tensor for name, tensor in tensors.items() if "rotary_emb.inv_freq" not in name}
