"""The settings that define a model. The defaults are those of the paper's rating model."""

import json
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, TypeAdapter, ValidationError, model_validator

from pitqmm.cloud.recipe import Recipe
from pitqmm.common.settings import Settings
from pitqmm.common.tasks import Task

PointEncoderName = Literal["point_bert", "calibrated_point_bert", "point_bert_with_statistics", "statistics"]


class _EncoderFlags(NamedTuple):
    """The keys that select an encoder in stored model cards and in hashes. Configs may use them instead of `name`."""

    calibrated: bool
    local_statistics: bool
    has_group_widths: bool


_ENCODER_FLAGS: dict[PointEncoderName, _EncoderFlags] = {
    "point_bert": _EncoderFlags(calibrated=False, local_statistics=False, has_group_widths=True),
    "calibrated_point_bert": _EncoderFlags(calibrated=True, local_statistics=False, has_group_widths=True),
    "point_bert_with_statistics": _EncoderFlags(calibrated=False, local_statistics=True, has_group_widths=True),
    "statistics": _EncoderFlags(calibrated=False, local_statistics=True, has_group_widths=False),
}


class PointEncoderConfig(Settings):
    name: PointEncoderName = "point_bert"
    """`point_bert`: the paper's encoder. `calibrated_point_bert`: the same layers with normalised groups, initial
    weights and tokens, for training from scratch. `point_bert_with_statistics`: Point-BERT with each group's spacing,
    plane residual, colour difference and so on as additional inputs. `statistics`: a transformer over only those."""
    weights: str | None = "RunsenXu/PointLLM_7B_v1.1_init/point_bert_v1.2.pt"
    """A file, or a Hub id followed by a file name. If null, the encoder is initialised randomly and fully trained."""
    width: PositiveInt = 384
    depth: PositiveInt = 12
    heads: PositiveInt = 6
    group_widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = (128, 256, 512, 256)
    """The output widths of the mini-PointNet's four layers; null for `statistics`, which has no PointNet."""
    drop_path: float = Field(default=0.1, ge=0, lt=1)
    """The stochastic depth rate of the last block. It increases linearly from 0 in the first block."""

    @model_validator(mode="before")
    @classmethod
    def _apply_encoder_defaults(cls, values: Any) -> Any:
        """Default `weights` and `group_widths` to null for the encoders that cannot use them."""
        name = values.get("name") if isinstance(values, dict) else None
        if name == "statistics":
            return {"weights": None, "group_widths": None} | values
        return {"weights": None} | values if name == "calibrated_point_bert" else values

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width={self.width} must be a multiple of heads={self.heads}")
        if self.weights and self.name in ("calibrated_point_bert", "statistics"):
            raise ValueError(f"name={self.name} cannot load pretrained weights; set weights=null")
        if (self.group_widths is None) != (self.name == "statistics"):
            raise ValueError(
                f"name={self.name} conflicts with group_widths={json.dumps(self.group_widths)}: group_widths must be "
                "null for name=statistics only; name=point_bert_with_statistics takes both points and statistics"
            )
        return self

    @property
    def uses_statistics(self) -> bool:
        return _ENCODER_FLAGS[self.name].local_statistics


class LoraConfig(Settings):
    rank: PositiveInt = 128
    alpha: PositiveInt = 256
    dropout: float = Field(default=0.05, ge=0, lt=1)


class ModelConfig(Settings):
    ADDED_KEYS = ("octant_gains", "centre_answers", "centre_views")

    task: Task = "rating"
    backbone: str = "q-future/one-align"
    """An mPLUG-Owl2 or SmolVLM checkpoint: a directory, or a Hub id with an optional `@revision`."""
    precision: Literal["bf16", "fp32"] = "bf16"
    """The dtype of both training and inference."""
    recipe: Recipe = Recipe()
    turn_to_axes: bool = False
    """Enable `recipe.turn_to_axes` for scoring only, so that training uses the clouds' original orientations."""
    vision_layers: PositiveInt | None = None
    """Truncate the ViT to this many layers; null keeps all."""
    image_size: PositiveInt | None = None
    """The ViT's input size in pixels; null for the backbone's default. Only SmolVLM supports other sizes."""
    adapt_abstractor: bool = False
    """Train the abstractor with LoRA instead of fully, which reduces the size of the model directory."""
    view_embeddings: bool = False
    """Add a learned embedding for each view to its tokens, as in the paper's localisation model."""
    centre_views: bool = False
    """Subtract a learned vector from the image token at each position, initialised to its training-set mean."""
    decoder_layers: PositiveInt | None = None
    """Truncate the decoder to this many layers; null keeps all."""
    centre_answers: bool = False
    """Start from a uniform answer distribution. That of a truncated decoder is biased, and slow to correct."""
    point_encoder: PointEncoderConfig = PointEncoderConfig()
    pooled_tokens: PositiveInt | None = None
    """Average-pool the tokens of each patch to this count; null disables pooling."""
    pooled_parts: PositiveInt = 1
    """Concatenate this many averages, each over consecutive groups of the patch, into one pooled token."""
    octant_gains: bool = True
    """Centre the features of octant patches, and scale them by learned per-octant gains. This is not in the paper."""
    projector_widths: tuple[PositiveInt, PositiveInt] = (1024, 2048)
    lora: LoraConfig = LoraConfig()
    wording: Literal["paper", "short"] = "paper"
    """The prompt template. `short` has a question and answers of a few words, which halves a short sequence."""
    context: tuple[Literal["psychometric", "rendering"], ...] = ("psychometric", "rendering")
    """The dataset descriptions to include in the prompt."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_encoder_flags(cls, values: Any) -> Any:
        return resolve_encoder_flags(values)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.point_encoder.name == "calibrated_point_bert" and "octant" in self.recipe.patches:
            raise ValueError("point_encoder.name=calibrated_point_bert does not support octant patches")
        if not self.has_point_groups and self.recipe.patches and self.point_encoder.name != "statistics":
            raise ValueError("measured patches contain no points; set point_encoder.name=statistics")
        if self.task == "localisation" and self.scoring_recipe.turn_to_axes:
            raise ValueError("turn_to_axes rotates points into other octants; set it to false for task=localisation")
        if self.task == "localisation" and (self.recipe.crop or set(self.recipe.patches) - {"octant"}):
            raise ValueError("task=localisation needs uncropped views and octant patches, as in recipe=octants")
        return self

    @property
    def scoring_recipe(self) -> Recipe:
        return self.recipe.model_copy(update={"turn_to_axes": True}) if self.turn_to_axes else self.recipe

    @property
    def has_point_groups(self) -> bool:
        """Whether samples contain groups of points. `measured` patches contain only precomputed statistics."""
        return bool(set(self.recipe.patches) - {"measured"})

    def identity(self) -> dict[str, Any]:
        """Return the values to hash, with the encoder as flags, so that cached first stages keep their keys."""
        values = super().identity()
        flags = _ENCODER_FLAGS[values["point_encoder"].pop("name")]
        values["point_encoder"] |= {"calibrated": True} if flags.calibrated else {}
        return values | {"local_statistics": flags.local_statistics}


def resolve_encoder_flags(values: Any) -> Any:
    """Return the JSON `values` of a `ModelConfig` with the three encoder flags replaced by `point_encoder.name`.

    The flags are `local_statistics`, `point_encoder.calibrated` and `point_encoder.group_widths=null`. They modify the
    encoder that `name` selects, so that each also works as a command-line override.
    """
    if not isinstance(values, dict):
        return values
    encoder = values.get("point_encoder", {})
    encoder = encoder.model_dump() if isinstance(encoder, PointEncoderConfig) else encoder
    if not isinstance(encoder, dict) or str(encoder.get("name", "point_bert")) not in _ENCODER_FLAGS:
        return values  # field validation reports the error
    values, encoder = dict(values), dict(encoder)
    flags = _ENCODER_FLAGS[encoder.get("name", "point_bert")]
    if "local_statistics" in values:
        flags = flags._replace(local_statistics=_pop_boolean(values, "local_statistics"))
    if "calibrated" in encoder:
        flags = flags._replace(calibrated=_pop_boolean(encoder, "calibrated"))
    if "group_widths" in encoder and encoder["group_widths"] is None:
        del encoder["group_widths"]
        flags = flags._replace(has_group_widths=False)
    for name, candidate in _ENCODER_FLAGS.items():
        if candidate == flags:
            return values | {"point_encoder": encoder | {"name": name}}
    raise ValueError(
        f"no point encoder has local_statistics={json.dumps(flags.local_statistics)}, "
        f"calibrated={json.dumps(flags.calibrated)} and group_widths{' set' if flags.has_group_widths else '=null'}; "
        f"replace these keys with point_encoder.name, one of {', '.join(_ENCODER_FLAGS)}"
    )


def reconcile_encoder_override(values: dict[str, Any], key: str) -> None:
    """Update the JSON `values` of a `ModelConfig` so that an override of `point_encoder.<key>` takes precedence."""
    encoder = values["point_encoder"]
    if key == "name":
        values.pop("local_statistics", None)
        encoder.pop("calibrated", None)
        if encoder["name"] == "statistics" or not encoder.get("group_widths"):
            encoder.pop("group_widths", None)
    elif key == "group_widths" and encoder[key] and encoder.get("name") == "statistics":
        encoder["name"] = "point_bert_with_statistics"


def _pop_boolean(values: dict[str, Any], key: str) -> bool:
    value = values.pop(key)
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"'{key}' must be true or false, not {value!r}") from None
