"""The interface of the image-text model that PIT-QMM is built on."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar, Protocol

import numpy as np
from PIL import Image
from torch import Tensor, nn

from pitqmm.common.errors import PitqmmError
from pitqmm.model.backbones.llama import Decoder, DecoderConfig
from pitqmm.model.source import Source


class ChatFormat(Protocol):
    """A backbone's chat template, as token ids. Input text is never parsed for special tokens."""

    image_prefix_ids: Sequence[int]
    image_suffix_ids: Sequence[int]
    end_token_id: int

    def encode_prefix(self, text: str) -> list[int]:
        """Encode the start of the conversation, ending with the user's `text` that precedes the images and points."""

    def encode_question(self, question: str) -> list[int]:
        """Encode `question`, the end of the user's turn and the start of the assistant's turn."""

    def encode_text(self, text: str) -> list[int]:
        """Encode `text` with a leading space."""


class Backbone(nn.Module, ABC):
    """A subclass is constructed from the contents of the checkpoint's `config.json`."""

    vision: nn.Module
    """Maps (images, 3, size, size) normalised pixels to (images, tokens, width) features. It is always frozen."""
    abstractor: nn.Module
    """Maps those features to (images, image_token_count, decoder width) tokens. Stage 2 trains it."""
    decoder: Decoder
    image_size: int
    image_token_count: int
    feature_shape: tuple[int, int]

    PIXEL_MEAN: ClassVar[tuple[float, float, float]]
    PIXEL_STD: ClassVar[tuple[float, float, float]]
    RESAMPLING: ClassVar[Image.Resampling]
    ABSTRACTOR_LORA_PATTERN: ClassVar[str]
    """A regular expression for the names of the abstractor's linear layers that `adapt_abstractor` trains."""
    NAME_SUBSTITUTIONS: ClassVar[Mapping[str, str]]
    """Regular expression substitutions that, applied in order, map a `state_dict` key to its published name."""

    @staticmethod
    @abstractmethod
    def load_chat(source: Source) -> ChatFormat: ...

    @abstractmethod
    def get_vision_layers(self) -> nn.ModuleList: ...

    def set_image_size(self, size: int) -> None:
        if size != self.image_size:
            raise PitqmmError(f"model.image_size={size}: this backbone supports only {self.image_size}")

    def normalise_checkpoint(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `tensors` with the same keys for every published variant of the checkpoint."""
        return tensors

    def get_published_name(self, name: str) -> str:
        for pattern, replacement in self.NAME_SUBSTITUTIONS.items():
            name = re.sub(pattern, replacement, name)
        return name

    def resize_view(self, view: np.ndarray) -> np.ndarray:
        """Resize a (size, size, 3) uint8 `view` to `image_size`."""
        return np.asarray(Image.fromarray(view).resize((self.image_size, self.image_size), self.RESAMPLING))

    def encode_images(self, views: Tensor) -> Tensor:
        """Return the ViT features of (images, size, size, 3) uint8 `views`."""
        pixels = views.float() / 255
        pixels = (pixels - pixels.new_tensor(self.PIXEL_MEAN)) / pixels.new_tensor(self.PIXEL_STD)
        return self.vision(pixels.permute(0, 3, 1, 2).to(self.decoder.norm.weight.dtype))


def parse_config[T](config_class: type[T], values: Mapping[str, Any]) -> T:
    """Construct the dataclass `config_class` from a section of `config.json`, ignoring unknown keys."""
    names = {field.name for field in fields(config_class)}  # type: ignore[arg-type]
    return config_class(**{name: value for name, value in values.items() if name in names})


def parse_decoder_config(values: Mapping[str, Any]) -> DecoderConfig:
    """Parse the Llama section of `config.json`. Raise for an activation or RoPE type that `Decoder` lacks."""
    values = {**values, **(values.get("rope_parameters") or values.get("rope_scaling") or {})}
    for key, supported_value in (("hidden_act", "silu"), ("rope_type", "default"), ("type", "default")):
        if values.get(key, supported_value) != supported_value:
            raise PitqmmError(
                f"the backbone's decoder has {key}='{values[key]}', and only '{supported_value}' is supported"
            )
    return parse_config(DecoderConfig, values)
