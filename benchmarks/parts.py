"""The computation for one sample, split into components that are timed separately, with their call counts.

At the paper's size, one sample takes twenty minutes on one core, but one layer of the real width takes seconds. The
model here therefore has only a few layers of the ViT, the abstractor and the decoder. The tests check that the
components' FLOPs sum to those of a real training step, and of a real prediction.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pitqmm.model.backbones.llama import KeyValue, ModalitySpans, Segment
from pitqmm.model.batch import Batch, PointTensors
from pitqmm.model.pitqmm import AveragePooling, PitQmm, PointTokenizer

Components = dict[str, Callable[[], object]]
CallCounts = dict[str, dict[str, float]]
"""For each implementation variant, the number of calls of each component."""


class LayerCounts(NamedTuple):
    """The layer counts of the full model."""

    vit: int = 24
    abstractor: int = 6
    decoder: int = 32


class ComponentFactory:
    def __init__(self, model: PitQmm, batch: Batch, layer_counts: LayerCounts) -> None:
        """`batch` must contain one sample, with its views."""
        self.model, self.batch, self.decoder = model, batch, model.backbone.decoder
        self.vit_scale = layer_counts.vit / len(model.backbone.get_vision_layers())
        self.abstractor_scale = layer_counts.abstractor / len(model.backbone.abstractor.layers)
        self.decoder_depth, self._layers = layer_counts.decoder, cycle(self.decoder.layers)
        with torch.no_grad():
            self.features = self._run_vit()
            self.segments = model.embed_batch(batch._replace(images=self.features[None]))

    def create_training_components(
        self, batch_size: int, epochs: int, pooled_tokens: int
    ) -> tuple[Components, CallCounts]:
        """Split stage 2 for one sample. pitqmm runs the ViT once in all `epochs`, and the prefix once per step."""
        model, points, (prefix, *segments) = self.model, self.batch.points, self.segments
        pooled_tokenizer = PointTokenizer(model.points.encoder, AveragePooling(pooled_tokens), model.points.projector)
        components: Components = {
            "ViT": self._run_vit,
            "abstractor": lambda: _run_backward(model.backbone.abstractor(self.features)),
            "points": lambda: _run_backward(model.points(points)),
            "recomputed layer": lambda: _run_backward(self._run_layer(self.segments, recompute=True)),
            "head at all positions": lambda: self._run_head(_concatenate_segments(self.segments)),
            "layer, prefix": lambda: _run_backward(self._run_layer([prefix])),
            "points, compact": lambda: _run_backward(pooled_tokenizer(points)),
        }
        call_counts = {
            "published": {
                "ViT": self.vit_scale,
                "abstractor": self.abstractor_scale,
                "points": 1,
                "recomputed layer": self.decoder_depth,
                "head at all positions": 1,
            }
        }
        with torch.no_grad():
            compact_segments = [*segments[:-3], Segment(pooled_tokenizer(points), is_visual=True), *segments[-2:]]
        cache, target_length = self._create_random_cache(prefix.tokens.shape[1]), self.batch.targets.shape[1]
        for variant, suffix, inputs in (("pitqmm", "", segments), ("compact", ", compact", compact_segments)):
            run_layer = partial(self._run_layer, inputs, cache)
            components[f"layer{suffix}"] = lambda run_layer=run_layer: _run_backward(run_layer())
            components[f"last layer and head{suffix}"] = lambda run_layer=run_layer: self._run_head(
                run_layer(output_length=target_length)
            )
            call_counts[variant] = {
                "ViT": self.vit_scale / epochs,
                "abstractor": self.abstractor_scale,
                f"points{suffix}": 1,
                "layer, prefix": self.decoder_depth / batch_size,
                f"layer{suffix}": self.decoder_depth - 1,
                f"last layer and head{suffix}": 1,
            }
        return components, call_counts

    def create_evaluation_components(self, seed_count: int) -> tuple[Components, CallCounts]:
        """Split the evaluation of one cloud. The seeds share the prefix that ends with the global patch."""
        model, (*context, points, marker, _) = self.model, self.segments
        patch_count = self.batch.points.groups.shape[1]
        global_tokens, local_tokens = points.tokens.tensor_split([points.tokens.shape[1] // patch_count], 1)
        question = model.embed_text([*model.prompt.shared_turn_ids, *model.prompt.trie.paths[0]], 1)
        prefix = [*context, Segment(global_tokens, is_visual=True)]
        suffix = [Segment(local_tokens, is_visual=True), marker, *question]
        cache = self._create_random_cache(sum(segment.tokens.shape[1] for segment in prefix))
        components: Components = {
            "ViT": self._run_vit,
            "abstractor": lambda: model.backbone.abstractor(self.features),
            "patch": lambda: model.points(PointTensors(*(tensor[:, :1] for tensor in self.batch.points))),
        }
        for name, arguments in (("full", [prefix + suffix]), ("prefix", [prefix]), ("seed", [suffix, cache])):
            components[f"layer, {name}"] = partial(self._run_layer, *arguments)
            components[f"last layer, {name}"] = partial(self._run_layer, *arguments, output_length=1)

        def count_calls(image_pass_count: int, patch_pass_count: int, **decoder_pass_counts: int) -> dict[str, float]:
            counts = {
                "ViT": image_pass_count * self.vit_scale,
                "abstractor": image_pass_count * self.abstractor_scale,
                "patch": patch_pass_count,
            }
            for name, pass_count in decoder_pass_counts.items():
                counts |= {f"layer, {name}": pass_count * (self.decoder_depth - 1), f"last layer, {name}": pass_count}
            return counts

        return {name: torch.no_grad()(component) for name, component in components.items()}, {
            "separate passes": count_calls(seed_count, seed_count * patch_count, full=seed_count),
            "shared prefix": count_calls(1, 1 + seed_count * (patch_count - 1), prefix=1, seed=seed_count),
        }

    def _run_vit(self) -> Tensor:
        return self.model.backbone.encode_images(self.batch.images[0])

    def _create_random_cache(self, length: int) -> KeyValue:
        shape = (1, self.decoder.config.key_head_count, length, self.decoder.config.head_width)
        key, value = (torch.randn(shape).to(self.features).requires_grad_() for _ in range(2))
        return key, value

    def _run_layer(
        self,
        segments: Sequence[Segment],
        cache: KeyValue | None = None,
        output_length: int = 0,
        recompute: bool = False,
    ) -> Tensor:
        """Run the next decoder layer. The layers alternate, so that their weights are never in the CPU cache."""
        x, layer = _concatenate_segments(segments), next(self._layers)
        rope = self.decoder.compute_rope(cache[0].shape[2] if cache else 0, x)
        start = x.shape[1] - output_length if output_length else 0
        arguments = (x, ModalitySpans.from_segments(segments), rope, start, cache, False)
        if recompute:  # reentrant, as in the published code, so that the whole layer is recomputed
            return checkpoint(lambda *inputs: layer(*inputs)[0], *arguments, use_reentrant=True)
        return layer(*arguments)[0]

    def _run_head(self, hidden: Tensor) -> None:
        _run_backward(self.decoder.lm_head(self.decoder.norm(hidden)).float().log_softmax(-1))


def _concatenate_segments(segments: Sequence[Segment]) -> Tensor:
    return torch.cat([segment.tokens for segment in segments], dim=1).requires_grad_(torch.is_grad_enabled())


def _run_backward(output: Tensor) -> None:
    output.backward(torch.ones_like(output))
