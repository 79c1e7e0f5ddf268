"""Building a model from pretrained files, and saving and loading its trained tensors."""

import shutil
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import save_file
from torch import Tensor

from pitqmm.cloud.recipe import Recipe
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import written_aside
from pitqmm.common.settings import read_json
from pitqmm.model.answers import Wording
from pitqmm.model.backbones.base import Backbone, ChatFormat
from pitqmm.model.card import CARD, WEIGHTS, Card, find_model
from pitqmm.model.centring import centre_answers
from pitqmm.model.config import ModelConfig
from pitqmm.model.devices import choose_device
from pitqmm.model.encoders.factory import create_point_tokenizer, load_point_bert
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.prompt import Prompt
from pitqmm.model.source import Source, check_pretrained
from pitqmm.model.weights import check_tensors, compute_fingerprint, read_checkpoint, read_tensors

BACKBONES = {"mplug_owl2": ("owl2", "Owl2"), "idefics3": ("smolvlm", "SmolVlm")}
"""The module and class for each `model_type` in `config.json`."""
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
LEGACY_TENSOR_PREFIXES = {
    "points.statistics.": "points.encoder.statistics.",
    "points.octants.": "points.projector.octants.",
}
"""The current prefix for each tensor name prefix of release 0.1."""
_LORA_TENSOR_NAME = "{}.lora_{}.default.weight"


class BuiltModel(NamedTuple):
    model: PitQmm
    """Its pretrained weights stay memory-mapped until the model is moved to a device."""
    pinned_config: ModelConfig
    """The config, with absolute paths or Hub commit hashes for its pretrained files."""
    pretrained: dict[str, str]
    """The fingerprints of the pretrained weights."""


def load_backbone(source: Source) -> Backbone:
    config = read_json(source.require("config.json"))
    if config.get("model_type") not in BACKBONES:
        raise PitqmmError(f"{source.name}: model_type is {config.get('model_type')}, not {' or '.join(BACKBONES)}")
    module_name, class_name = BACKBONES[config["model_type"]]
    backbone_class = getattr(import_module(f"pitqmm.model.backbones.{module_name}"), class_name)
    with torch.device("meta"):
        backbone: Backbone = backbone_class(config)
    state = backbone.state_dict()
    tensors = backbone.normalise_checkpoint(read_checkpoint(source))
    check_tensors({backbone.get_published_name(name): tensor for name, tensor in state.items()}, tensors, source.name)
    backbone.load_state_dict({name: tensors[backbone.get_published_name(name)] for name in state}, assign=True)
    return backbone


def build(
    config: ModelConfig,
    template: Wording,
    adapters: bool = True,
    load_chat: Callable[[Source], ChatFormat] | None = None,
) -> BuiltModel:
    """Build the untrained model, with all parameters frozen. New parameters are drawn from torch's global RNG."""
    source = Source(config.backbone)
    backbone, encoder_config = load_backbone(source), config.point_encoder
    fingerprints = {"backbone": compute_fingerprint(dict(backbone.named_parameters()))}
    for key, layers in (("vision_layers", backbone.get_vision_layers()), ("decoder_layers", backbone.decoder.layers)):
        if (layer_count := getattr(config, key) or len(layers)) > len(layers):
            raise PitqmmError(f"model.{key}={layer_count}: {source.name} has only {len(layers)} layers")
        del layers[layer_count:]
    backbone.set_image_size(config.image_size or backbone.image_size)
    tokenizer = create_point_tokenizer(config, backbone.decoder.config.hidden_size) if config.recipe.patches else None
    if tokenizer and encoder_config.weights:
        encoder_source, filename = Source.split_file_reference(encoder_config.weights)
        fingerprints["point encoder"] = load_point_bert(tokenizer.encoder, encoder_source.require(filename))
        encoder_config = encoder_config.model_copy(update={"weights": f"{encoder_source.pinned_name}/{filename}"})
    model = PitQmm(config, backbone, tokenizer, Prompt((load_chat or backbone.load_chat)(source), template))
    if config.centre_answers:
        centre_answers(model)
    if adapters:
        model.add_adapters()
    pinned_config = config.model_copy(update={"backbone": source.pinned_name, "point_encoder": encoder_config})
    return BuiltModel(model.requires_grad_(False).eval(), pinned_config, fingerprints)


def place(model: PitQmm, device: torch.device) -> PitQmm:
    """Move `model` to `device` and cast it to its configured precision, one tensor at a time."""
    return model.to(device, DTYPES[model.settings.precision])


def save_model(directory: Path, tensors: Mapping[str, Tensor], card: Card) -> None:
    """Write the trained `tensors` and `card` to `directory` atomically."""
    with written_aside(directory) as temporary_directory:
        card.write(temporary_directory / CARD)
        save_file(dict(tensors), temporary_directory / WEIGHTS)
        shutil.copymode(temporary_directory / CARD, temporary_directory / WEIGHTS)  # safetensors writes mode 0600


def upgrade_tensor_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replace the `LEGACY_TENSOR_PREFIXES` in the keys of `tensors`."""
    renamed_tensors = dict(tensors)
    for legacy_prefix, prefix in LEGACY_TENSOR_PREFIXES.items():
        renamed_tensors = {name.replace(legacy_prefix, prefix): tensor for name, tensor in renamed_tensors.items()}
    return renamed_tensors


def load_trained_parameters(model: PitQmm, directory: Path, stage: int, merge_adapters: bool = False) -> None:
    """Load exactly the trainable parameters of `stage` from `directory` into `model`.

    With `merge_adapters`, `model` must have no adapters, and the stored LoRA matrices are added to its base weights.
    """
    tensors = upgrade_tensor_names(read_tensors(directory / WEIGHTS))
    parameters, lora = model.get_trainable_parameters(stage), model.settings.lora
    layers = model.get_lora_targets() if merge_adapters else {}
    base_weights = {name: layer.get_parameter("weight") for name, layer in layers.items()}
    expected: dict[str, Tensor] = dict(parameters)
    for name, weight in base_weights.items():
        expected[_LORA_TENSOR_NAME.format(name, "A")] = torch.empty(lora.rank, weight.shape[1])
        expected[_LORA_TENSOR_NAME.format(name, "B")] = torch.empty(weight.shape[0], lora.rank)
    check_tensors(expected, tensors, directory / WEIGHTS)
    for name, parameter in parameters.items():
        parameter.data = tensors[name].clone()
    for name, weight in base_weights.items():
        lora_a, lora_b = (tensors[_LORA_TENSOR_NAME.format(name, matrix)].float() for matrix in "AB")
        weight.data = torch.addmm(weight.float(), lora_b, lora_a, alpha=lora.alpha / lora.rank)


def load_model(
    path: Path, device: str | None = None, backbone: str | None = None, point_encoder: str | None = None
) -> tuple[PitQmm, Card]:
    """Load the model directory or finished run at `path` for inference.

    `backbone` and `point_encoder` override the locations of the pretrained weights in the model card.
    """
    directory = find_model(path)
    card = Card.read(directory / CARD)
    target_device = choose_device(device)
    merge_adapters = card.model.precision == "fp32"  # in bf16, merging would round the LoRA update to zero
    encoder_config = card.model.point_encoder
    if encoder_config.weights and point_encoder:
        encoder_config = encoder_config.model_copy(update={"weights": point_encoder})
    config = card.model.model_copy(
        update={"backbone": backbone or card.model.backbone, "point_encoder": encoder_config}
    )
    check_pretrained(config, "--backbone DIR", "--point-encoder FILE")
    with torch.random.fork_rng(devices=[]):
        model, _, fingerprints = build(config, card.wording, adapters=not merge_adapters)
    for component, expected in card.pretrained.items():
        if fingerprints[component] != expected:
            raise PitqmmError(
                f"{directory}: the {component}'s weights differ from those that this model was trained with; "
                f"specify those with --{component.replace(' ', '-')}, as a path or as a Hub id with its @revision"
            )
    load_trained_parameters(model, directory, stage=2, merge_adapters=merge_adapters)
    return place(model, target_device), card


def load_untrained(name: str, device: str | None) -> PitQmm:
    """Load the one-align checkpoint `name` as published: an image quality model, with its original prompt."""
    from pitqmm.model.backbones.owl2 import OneAlignChatFormat

    target_device, config = choose_device(device), ModelConfig(backbone=name, recipe=Recipe(patches=()))
    template = Wording(task="How would you rate the quality of this image?", answer="The quality of the image is")
    return place(build(config, template, adapters=False, load_chat=OneAlignChatFormat).model, target_device)
