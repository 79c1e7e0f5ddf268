"""PIT-QMM, as sections 3.2 to 3.4 of its paper describe it: the tokens, the loss and the score.

    views    -> ViT -> abstractor         -> image tokens
    patches  -> Point-BERT -> projector   -> point tokens
    text, image tokens, <p_start>, point tokens, <p_end>, question, answer  -> LLM -> next-token probabilities

The ViT, the abstractor and the LLM are in `backbones/`, Point-BERT is in `encoders/`, and the prompt of Table 1 is in
`answers.py`. docs/paper.md lists the differences from the paper.
"""

import re
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pitqmm.cloud.recipe import Recipe
from pitqmm.model.answers import LEVEL_SCORES
from pitqmm.model.backbones.base import Backbone
from pitqmm.model.backbones.llama import KeyValue, Segment
from pitqmm.model.batch import Batch, PointTensors
from pitqmm.model.config import ModelConfig
from pitqmm.model.prefix_cache import PrefixCache
from pitqmm.model.prompt import Prompt

POINT_START_INDEX, POINT_END_INDEX = 0, 1
"""The rows of <p_start> and <p_end> in the marker embedding."""


class Projector(nn.Sequential):
    """f_point_proj of section 3.2: an MLP from point features to tokens of the LLM's width."""

    def __init__(self, input_width: int, hidden_widths: tuple[int, int], output_width: int) -> None:
        super().__init__(
            nn.Linear(input_width, hidden_widths[0]),
            nn.GELU(),
            nn.Linear(*hidden_widths),
            nn.GELU(),
            nn.Linear(hidden_widths[1], output_width),
        )


class AveragePooling(nn.Module):
    """Section 3.4: average the features within each patch, so that eight patches fit in the context window."""

    def __init__(self, token_count: int) -> None:
        super().__init__()
        self.token_count = token_count

    def forward(self, features: Tensor) -> Tensor:
        """Pool (patches, m, c) `features` to (patches, token_count, c)."""
        return F.adaptive_avg_pool1d(features.transpose(1, 2), self.token_count).transpose(1, 2)


class PointTokenizer(nn.Module):
    """Section 3.2: s patches become features X (s, m, c), then tokens Y (s, m, c'), and are flattened to Z (sm, c')."""

    def __init__(self, encoder: nn.Module, pooling: nn.Module, projector: Projector) -> None:
        super().__init__()
        self.encoder, self.pooling, self.projector = encoder, pooling, projector

    def forward(self, points: PointTensors) -> Tensor:
        """Return the (batch, sm, c') tokens of `points`."""
        dtype = next(self.projector.parameters()).dtype
        patches = PointTensors(*(tensor.flatten(0, 1).to(dtype) for tensor in points))
        features = self.pooling(self.encoder(patches)).unflatten(0, (len(points.groups), -1))
        return self.projector(features).flatten(1, 2)


class PitQmm(nn.Module):
    """The attribute names `backbone`, `points` and `learned` are prefixes of stored tensor names."""

    def __init__(
        self, config: ModelConfig, backbone: Backbone, point_tokenizer: PointTokenizer | None, prompt: Prompt
    ) -> None:
        """`point_tokenizer` is None for a recipe without patches."""
        super().__init__()
        self.settings, self.prompt = config, prompt
        self.backbone = backbone
        self.points = point_tokenizer
        self.learned = nn.ModuleDict()
        if point_tokenizer is not None:
            self.learned["markers"] = self._create_embedding(2)  # <p_start> and <p_end>, section 3.1.4
        if config.view_embeddings and config.recipe.views:
            self.learned["views"] = self._create_embedding(config.recipe.images)  # section 3.4
        if config.centre_views and config.recipe.views:  # not in the paper; see training/view_centring.py
            shape = backbone.image_token_count, backbone.decoder.config.hidden_size
            self.learned["view_centre"] = nn.Embedding.from_pretrained(torch.zeros(shape))

    def _create_embedding(self, row_count: int) -> nn.Embedding:
        """Create `row_count` random vectors with the mean and the standard deviation of the LLM's token embeddings."""
        table = self.backbone.decoder.embed_tokens.weight.detach()[:4096].float()
        return nn.Embedding.from_pretrained(table.mean(0) + table.std(0) * torch.randn(row_count, table.shape[1]))

    @property
    def device(self) -> torch.device:
        return self.backbone.decoder.norm.weight.device

    # The tokens: section 3.2, in the order of Table 1.

    def embed_batch(self, batch: Batch) -> list[Segment]:
        batch_size = len(batch.turn_ids)
        segments = self.embed_context(batch.prefix_ids, batch.images, batch_size)
        return segments + self.embed_points(batch.points) + self.embed_turns(batch.turn_ids, batch_size)

    def embed_context(
        self, prefix_ids: Tensor | Sequence[int], images: Tensor | None, batch_size: int
    ) -> list[Segment]:
        """Embed everything before the point tokens: the prompt prefix, the images and <p_start>."""
        segments = self.embed_text(prefix_ids, batch_size) + self.embed_images(images)
        return segments + self.embed_marker(POINT_START_INDEX, batch_size)

    def embed_turns(self, turn_ids: Tensor | Sequence[int], batch_size: int) -> list[Segment]:
        """Embed everything after the point tokens: <p_end> and the turns."""
        return self.embed_marker(POINT_END_INDEX, batch_size) + self.embed_text(turn_ids, batch_size)

    def embed_text(self, ids: Tensor | Sequence[int], batch_size: int) -> list[Segment]:
        if not len(ids):
            return []
        tokens = self.backbone.decoder.embed_tokens(torch.as_tensor(ids, device=self.device))
        return [Segment(tokens.expand(batch_size, -1, -1), is_visual=False)]

    def embed_images(self, images: Tensor | None) -> list[Segment]:
        """Apply f_im: the frozen ViT, unless `images` are already its features, and then the abstractor."""
        if images is None:
            return []
        batch_size, view_count = images.shape[:2]
        features = images.flatten(0, 1)
        if features.dtype == torch.uint8:
            features = self.backbone.encode_images(features)
        tokens = self.backbone.abstractor(features).unflatten(0, (batch_size, view_count))
        if "view_centre" in self.learned:
            tokens = tokens - self.learned["view_centre"](torch.arange(tokens.shape[2], device=self.device))
        if "views" in self.learned:  # section 3.4: one position embedding for all the tokens of a view
            tokens = tokens + self.learned["views"](torch.arange(view_count, device=self.device))[:, None]
        prefix = self.embed_text(self.prompt.chat.image_prefix_ids, batch_size)
        suffix = self.embed_text(self.prompt.chat.image_suffix_ids, batch_size)
        return [segment for view in tokens.unbind(1) for segment in (*prefix, Segment(view, is_visual=True), *suffix)]

    def embed_points(self, points: PointTensors | None) -> list[Segment]:
        if self.points is None or points is None:
            return []
        return [Segment(self.points(points), is_visual=True)]

    def embed_marker(self, marker_index: int, batch_size: int) -> list[Segment]:
        if self.points is None:
            return []
        indices = torch.full((batch_size, 1), marker_index, device=self.device)
        return [Segment(self.learned["markers"](indices), is_visual=False)]

    def count_visual_tokens(self, recipe: Recipe) -> int:
        """Count the tokens of a sample's images and points, including their delimiters."""
        chat = self.prompt.chat
        tokens_per_image = len(chat.image_prefix_ids) + self.backbone.image_token_count + len(chat.image_suffix_ids)
        point_token_count = len(recipe.patches) * (self.settings.pooled_tokens or recipe.groups + 1)
        return recipe.images * tokens_per_image + point_token_count + (2 if point_token_count else 0)

    # The loss: section 3.3.1. `answers.py` converts a score to its target level.

    def forward(
        self,
        batch: Batch,
        *,
        restrict_to_answers: bool = False,
        compute_all_logits: bool = False,
        recomputed_layer_count: int = 0,
        prefix_cache: PrefixCache | None = None,
    ) -> Tensor:
        """Return the next-token cross-entropy, summed over the supervised tokens of `batch`.

        The paper's softmax is over the vocabulary; with `restrict_to_answers` it is over the valid next tokens only.
        `compute_all_logits` and `recomputed_layer_count` affect only time and memory. With `prefix_cache`, the samples
        also share the dropout masks of the prompt prefix.
        """
        decoder, segments, target_length = self.backbone.decoder, self.embed_batch(batch), batch.targets.shape[1]
        cache: list[KeyValue] = []
        if prefix_cache:
            segments = segments[1:]
            cache = prefix_cache.get_key_values(lambda: decoder.prefill(self.embed_text(batch.prefix_ids, 1)))
        if restrict_to_answers:
            log_probabilities = decoder(segments, target_length, cache, batch.targets, recomputed_layer_count)
        else:
            output_length = None if compute_all_logits else target_length
            logits = decoder(segments, output_length, cache, recomputed_layer_count=recomputed_layer_count)
            log_probabilities = logits.float().log_softmax(-1)[:, -target_length:]
            log_probabilities = log_probabilities.gather(-1, batch.targets.clamp(min=0))
        return -(log_probabilities * batch.weights).sum()

    # The score: section 3.3.1. It is the expected level under these probabilities.

    def compute_answer_probabilities(
        self, segments: list[Segment], batch_size: int, cache: Sequence[KeyValue] = ()
    ) -> Tensor:
        """Return (batch_size, answers) probabilities. `segments` follow the KV `cache` and end with the point tokens.

        For rating, this is the softmax over the five level tokens. For localisation (section 3.4), the probability of
        an answer is the product of its conditional probabilities at the branch points of the answer trie.
        """
        decoder = self.backbone.decoder
        paths, choices, answer_mask = (torch.from_numpy(array).to(self.device) for array in self.prompt.trie)
        segments = segments + self.embed_turns(self.prompt.shared_turn_ids, batch_size)
        if len(paths) > 1:  # compute the common prefix of the paths once
            segments, cache = [], decoder.prefill(segments, cache)
        segments += self.embed_text(paths.repeat(batch_size, 1), batch_size * len(paths))
        log_probabilities = decoder(segments, paths.shape[1], cache, choices.repeat(batch_size, 1, 1)).double()
        return (log_probabilities.reshape(batch_size, -1) @ answer_mask).softmax(-1)

    # The trainable parameters of each stage: section 3.3.2.

    def get_trainable_parameters(self, stage: int) -> dict[str, nn.Parameter]:
        """Return the projector for stage 1, and also the abstractor, LoRA and the new embeddings for stage 2.

        Only the parameters of stage 2 differ from the pretrained files, so a model directory stores exactly those.
        """
        substrings = ["points.projector."]
        if not self.settings.point_encoder.weights:
            substrings.append("points.encoder.")
        if stage == 2:
            substrings += [".lora_", "learned.", "points.encoder.statistics.", "decoder.norm.origin"]
            if self.settings.recipe.views and not self.settings.adapt_abstractor:
                substrings.append("backbone.abstractor.")
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if any(substring in name for substring in substrings)
        }

    def get_lora_targets(self) -> dict[str, nn.Module]:
        """Return the layers that LoRA adapts: Q and V of the LLM and of a pretrained point encoder (section 4.3)."""
        patterns = [r"backbone\.decoder\..*\.(q_proj|v_proj\.multiway\.\d)"]
        if self.settings.point_encoder.weights:
            patterns.append(r"points\.encoder\..*\.attn\.[qv]")
        if self.settings.recipe.views and self.settings.adapt_abstractor:
            patterns.append(rf"backbone\.abstractor\.({self.backbone.ABSTRACTOR_LORA_PATTERN})")
        return {name: layer for name, layer in self.named_modules() if re.fullmatch("|".join(patterns), name)}

    def add_adapters(self) -> None:
        from peft import LoraConfig, inject_adapter_in_model  # a slow import, which fp32 inference does not need

        lora, targets = self.settings.lora, list(self.get_lora_targets())
        config = LoraConfig(r=lora.rank, lora_alpha=lora.alpha, lora_dropout=lora.dropout, target_modules=targets)
        inject_adapter_in_model(config, self)


def expected_score(probabilities: np.ndarray) -> np.ndarray:
    """Return the (...) expected scores, from 1 to 5, of (..., 5) level `probabilities` (section 3.3.1)."""
    return probabilities @ LEVEL_SCORES
