"""The Llama decoder of both backbones.

In mPLUG-Owl2's multiway variant, text and visual tokens have separate norms and K and V projections. All rows of a
batch have the same modality layout, so each branch runs on contiguous spans, without masks or device synchronisation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pitqmm.model.attention import compute_causal_attention, merge_heads, split_heads

KeyValue = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class DecoderConfig:
    """The field names are keys of `config.json`, and the defaults are those of mPLUG-Owl2."""

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int | None = None
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0

    @property
    def head_width(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def key_head_count(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads


class Segment(NamedTuple):
    """(batch, tokens, width) embeddings of one modality."""

    tokens: Tensor
    is_visual: bool


class ModalitySpans(NamedTuple):
    """The token positions at which the modality changes, and the modality of each span."""

    boundaries: tuple[int, ...]
    is_visual: tuple[bool, ...]

    @classmethod
    def from_segments(cls, segments: Sequence[Segment]) -> "ModalitySpans":
        boundaries, is_visual, position = [], [segments[0].is_visual], 0
        for segment in segments:
            if segment.is_visual != is_visual[-1]:
                boundaries.append(position)
                is_visual.append(segment.is_visual)
            position += segment.tokens.shape[1]
        return cls(tuple(boundaries), tuple(is_visual))

    def drop_prefix(self, length: int) -> "ModalitySpans":
        """Return the spans of the sequence without its first `length` tokens."""
        boundaries = tuple(boundary - length for boundary in self.boundaries if boundary > length)
        return ModalitySpans(boundaries, self.is_visual[-len(boundaries) - 1 :])


class Multiway(nn.Module):
    """Separate instances of a module for text and for visual tokens or, if `branch_count` is 1, one for both."""

    def __init__(self, create_module: Callable[[], nn.Module], branch_count: int) -> None:
        super().__init__()
        self.multiway = nn.ModuleList(create_module() for _ in range(branch_count))

    def forward(self, x: Tensor, spans: ModalitySpans) -> Tensor:
        if len(self.multiway) == 1:
            return self.multiway[0](x)
        # The backward pass of `split` concatenates the gradients; that of slicing would pad and sum them.
        sizes = [
            end - start for start, end in zip((0, *spans.boundaries), (*spans.boundaries, x.shape[1]), strict=True)
        ]
        # A flattened span needs one matrix product; a strided batch would need one for each row.
        outputs = [
            self.multiway[int(is_visual)](span.flatten(0, 1)).unflatten(0, (len(x), -1))
            for span, is_visual in zip(x.split(sizes, dim=1), spans.is_visual, strict=True)
        ]
        return torch.cat(outputs, dim=1)


class Attention(nn.Module):
    def __init__(self, config: DecoderConfig, branch_count: int) -> None:
        super().__init__()
        self.head_count, self.key_head_count = config.num_attention_heads, config.key_head_count
        width, key_width = config.hidden_size, config.key_head_count * config.head_width
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = Multiway(lambda: nn.Linear(width, key_width, bias=False), branch_count)
        self.v_proj = Multiway(lambda: nn.Linear(width, key_width, bias=False), branch_count)
        self.o_proj = nn.Linear(width, width, bias=False)

    def compute_key_value(self, x: Tensor, spans: ModalitySpans, rope: Tensor) -> KeyValue:
        key, value = (split_heads(layer(x, spans), self.key_head_count) for layer in (self.k_proj, self.v_proj))
        return _apply_rope(key, rope), value

    def forward(self, x: Tensor, rope: Tensor, key_value: KeyValue) -> Tensor:
        query = _apply_rope(split_heads(self.q_proj(x), self.head_count), rope)
        return self.o_proj(merge_heads(compute_causal_attention(query, *key_value)))


class Mlp(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.up_proj = nn.Linear(config.hidden_size, config.intermediate_size, bias=False)
        self.down_proj = nn.Linear(config.intermediate_size, config.hidden_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class DecoderLayer(nn.Module):
    def __init__(self, config: DecoderConfig, branch_count: int) -> None:
        super().__init__()
        width, epsilon = config.hidden_size, config.rms_norm_eps
        self.input_layernorm = Multiway(lambda: nn.RMSNorm(width, epsilon), branch_count)
        self.self_attn = Attention(config, branch_count)
        self.post_attention_layernorm = Multiway(lambda: nn.RMSNorm(width, epsilon), branch_count)
        self.mlp = Mlp(config)

    def forward(
        self, x: Tensor, spans: ModalitySpans, rope: Tensor, start: int, cache: KeyValue | None, use_cache: bool
    ) -> tuple[Tensor, KeyValue | None]:
        """Return the outputs from position `start` on and, with `use_cache`, the keys and values of all positions."""
        normalised = self.input_layernorm(x, spans)
        key, value = self.self_attn.compute_key_value(normalised, spans, rope)
        if cache:
            key, value = _extend_cache(cache[0], key), _extend_cache(cache[1], value)
        if start:
            x, normalised = x[:, start:], normalised[:, start:].clone(memory_format=torch.contiguous_format)
            rope, spans = rope[:, start:], spans.drop_prefix(start)
        x = x + self.self_attn(normalised, rope, (key, value))
        return x + self.mlp(self.post_attention_layernorm(x, spans)), (key, value) if use_cache else None


class LmHead(nn.Linear):
    def forward(self, x: Tensor, choices: Tensor | None = None) -> Tensor:
        """Return logits over the vocabulary or, given (batch, tokens, k) `choices`, log-probabilities over those ids.

        The latter are float32, since bf16 would round logits to multiples of 1/8. Negative ids are padding.
        """
        if choices is None:
            return super().forward(x)
        logits = (self.weight[choices].float() @ x.float()[..., None])[..., 0]
        return logits.masked_fill(choices < 0, -1e9).log_softmax(-1)


class Decoder(nn.Module):
    def __init__(self, config: DecoderConfig, branch_count: int) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding.from_pretrained(torch.empty(config.vocab_size, config.hidden_size))
        self.layers = nn.ModuleList(DecoderLayer(config, branch_count) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.lm_head = LmHead(config.hidden_size, config.vocab_size, bias=False)

    def forward(
        self,
        segments: Sequence[Segment],
        output_length: int | None = None,
        cache: Sequence[KeyValue] = (),
        choices: Tensor | None = None,
        recomputed_layer_count: int = 0,
    ) -> Tensor:
        """Return the `LmHead` output for the last `output_length` positions. The last layer computes only those.

        The batch size may be n times that of `cache`; each cached row is then the prefix of n consecutive rows.
        The first `recomputed_layer_count` layers use activation checkpointing.
        """
        hidden, _ = self._run_layers(segments, output_length, cache, recomputed_layer_count=recomputed_layer_count)
        return self.lm_head(self.norm(hidden), choices)

    def prefill(self, segments: Sequence[Segment], cache: Sequence[KeyValue] = ()) -> list[KeyValue]:
        """Return the KV `cache`, extended by `segments`."""
        return self._run_layers(segments, 1, cache, use_cache=True)[1]

    def _run_layers(
        self,
        segments: Sequence[Segment],
        output_length: int | None,
        cache: Sequence[KeyValue],
        use_cache: bool = False,
        recomputed_layer_count: int = 0,
    ) -> tuple[Tensor, list[KeyValue]]:
        x, spans = torch.cat([segment.tokens for segment in segments], dim=1), ModalitySpans.from_segments(segments)
        rope, extended_cache = self.compute_rope(cache[0][0].shape[2] if cache else 0, x), []
        for index, layer in enumerate(self.layers):
            start = x.shape[1] - output_length if output_length and index == len(self.layers) - 1 else 0
            arguments = (x, spans, rope, start, cache[index] if cache else None, use_cache)
            if index < recomputed_layer_count and torch.is_grad_enabled():
                x, key_value = checkpoint(layer, *arguments, use_reentrant=False)
            else:
                x, key_value = layer(*arguments)
            if use_cache:
                extended_cache.append(key_value)
        return x, extended_cache

    def compile_layers(self, **options: Any) -> None:
        """Compile the layers into one shared graph. The last stays eager, since it computes only a few positions."""
        torch.compiler.reset()  # otherwise the shapes of an earlier stage would make these graphs dynamic
        for layer in self.layers[:-1]:
            layer.compile(**options)

    def compute_rope(self, offset: int, x: Tensor) -> Tensor:
        """Return (2, tokens, head_width / 2) cosines and sines for the positions of `x`, which start at `offset`.

        The frequencies are not a buffer, since casting the model to bf16 would round them.
        """
        width = self.config.head_width
        frequencies = self.config.rope_theta ** -(torch.arange(0, width, 2, device=x.device) / width)
        angles = torch.arange(offset, offset + x.shape[1], device=x.device)[:, None] * frequencies
        return torch.stack([angles.cos(), angles.sin()]).to(x.dtype)


def _apply_rope(x: Tensor, rope: Tensor) -> Tensor:
    (real, imaginary), (cos, sin) = x.chunk(2, dim=-1), rope
    return torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], dim=-1)


def _extend_cache(cached: Tensor, x: Tensor) -> Tensor:
    """Concatenate `cached` and `x` along the token axis, repeating each row of `cached` to the batch size of `x`."""
    x = x.unflatten(0, (len(cached), -1))
    return torch.cat([cached[:, None].expand(-1, x.shape[1], -1, -1, -1), x], dim=3).flatten(0, 1)
