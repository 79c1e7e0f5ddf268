"""The schema and the loader of training configs. This module imports neither torch nor DeepSpeed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings, UserPath, read_json
from pitqmm.common.tasks import Task
from pitqmm.model.card import CARD, Card, find_model
from pitqmm.model.config import ModelConfig, reconcile_encoder_override

_ABSTRACTOR_PREFIX = "backbone.abstractor."


class StageConfig(Settings):
    shards: UserPath
    epochs: PositiveInt
    batch_size: PositiveInt
    """The samples per rank in one optimiser step."""
    learning_rate: PositiveFloat
    warmup: float = Field(default=0.03, ge=0, le=1)
    """The fraction of the steps with a linearly increasing learning rate. Cosine decay follows."""
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat = 1.0
    max_steps: PositiveInt | None = None
    """An upper limit on the steps of the stage and of its learning rate schedule."""


class ValidationConfig(Settings):
    contents: Annotated[float, Field(gt=0, lt=1)] | Annotated[tuple[str, ...], Field(min_length=1)] = 0.2
    """A fraction of the contents outside the test fold, or a list of their names. Both stages exclude them."""
    every: PositiveInt | None = None
    """The validation interval in steps; null for once per epoch."""
    draws: PositiveInt = 1
    """The number of patch draws that a cloud's prediction is averaged over."""
    keep: Literal["best", "last"] = "best"
    """The weights to save as the model. `best` has the highest SROCC or, for localisation, the highest accuracy."""
    patience: PositiveInt | None = None
    """Stop after this many consecutive validations without improvement; null disables early stopping."""


class TaskStageConfig(StageConfig):
    ADDED_KEYS = ("validation", "frozen")

    fold: PositiveInt | None = 1
    """The test fold, whose contents both stages exclude; null trains on all contents."""
    folds: Literal["standard", "authors"] = "standard"
    soft_targets: bool = False
    """Train on level probabilities whose mean is the score, instead of the one-hot level that contains it."""
    forks_only: bool = False
    """Supervise only the branch points of the answer trie, with a softmax over the valid tokens."""
    view_dropout: float = Field(default=0.0, ge=0, lt=1)
    """The fraction of the steps without views. A cloud's views are the same in every epoch, so models overfit them."""
    repeats: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """The occurrences per epoch (default 1) of the clouds whose distortion name starts with a key; 0 excludes them.
    A synthetic set's "mixed" clouds contain all distortion types, so also exclude those to hold out a type."""
    validation: ValidationConfig | None = None
    frozen: tuple[str, ...] = ()
    """Name prefixes, such as "points.", of the tensors to freeze. All but "backbone.abstractor." need `start_from`."""

    def times(self, distortion: str) -> int:
        """Return the occurrences per epoch of a cloud with `distortion`."""
        return next((count for prefix, count in self.repeats.items() if distortion.startswith(prefix)), 1)


class EngineConfig(Settings):
    """Speed and memory settings. With dropout disabled, they do not change the losses beyond rounding."""

    ADDED_KEYS = ("device", "share_opening")

    device: Literal["cpu", "cuda"] | None = None
    """`cuda` fails without a GPU. Null uses GPUs if available; without them, it fails if the job requires GPUs."""
    zero_stage: Literal[1, 2, 3] = 2
    offload_optimizer: bool = False
    micro_batch: PositiveInt | None = None
    """The samples per forward pass. Gradients accumulate up to `batch_size`. Null selects the largest that fits."""
    recomputed_layers: NonNegativeInt | None = None
    """The number of decoder layers with activation checkpointing. Null selects the smallest that fits."""
    memory_gb: PositiveFloat | None = None
    """The memory budget per rank; null derives it from the device's memory."""
    compile: bool | None = None
    """Apply `torch.compile` to the decoder's layers. Null enables it on GPUs below ZeRO-3, if compilation works."""
    cache_features: bool | None = None
    """Cache the frozen ViT's features on disk. Null enables it for more than one epoch and less than 50 GB."""
    stored_groups: bool = True
    """If false, recompute Point-BERT's groups in each step, as the published recipe does."""
    logits_everywhere: bool = False
    """If true, also compute logits at unsupervised positions, as the published recipe does."""
    share_opening: bool = False
    """Compute the prompt prefix once per step, so that the samples share its dropout masks. ZeRO-3 ignores this."""
    loader_threads: PositiveInt = 2
    checkpoint_minutes: NonNegativeFloat = 15.0
    keep_checkpoints: PositiveInt = 2

    @property
    def uses_prefix_cache(self) -> bool:
        return self.share_opening and self.zero_stage < 3


class WandbConfig(Settings):
    project: str = "pitqmm"
    entity: str | None = None
    mode: Literal["online", "offline"] | None = None
    """Null uses the environment variable WANDB_MODE."""


class TrainConfig(Settings):
    ADDED_KEYS = ("about", "start_from", "batch_ranks")

    about: str = ""
    """A free-text description, such as the hardware that the config was tested on."""
    output: UserPath
    """The run directory."""
    cache: UserPath = Path("runs/cache")
    """The directory in which runs share stage-1 models and image features."""
    seed: NonNegativeInt = 0
    start_from: UserPath | None = None
    """A model directory, a finished run or `starter`. Stage 2 starts from its weights and uses its prompt."""
    batch_ranks: PositiveInt | None = None
    """The global batch size is `batch_size` times this, on any rank count; null for the run's initial rank count."""
    model: ModelConfig = ModelConfig()
    stage1: StageConfig | None
    """Null skips stage 1."""
    stage2: TaskStageConfig
    engine: EngineConfig = EngineConfig()
    wandb: WandbConfig | None = None
    """Null disables wandb, so that nothing is uploaded."""

    @model_validator(mode="after")
    def _check_frozen_prefixes(self) -> Self:
        prefixes = [prefix for prefix in self.stage2.frozen if prefix != _ABSTRACTOR_PREFIX]
        if prefixes and not self.start_from:
            raise ValueError(
                f"stage2.frozen={json.dumps(prefixes)} needs start_from, which provides the weights to freeze; "
                f'only the pretrained "{_ABSTRACTOR_PREFIX}" can be frozen without it'
            )
        return self


def shipped_configs() -> dict[str, Path]:
    """Return the path of each shipped config by name: in the installed package, or at the root of a checkout."""
    package_directory = Path(__file__).parents[1]
    root = package_directory if (package_directory / "configs").is_dir() else package_directory.parent
    return {path.stem: path for path in sorted((root / "configs").glob("*.json"))}


def find_config(name: str | Path) -> Path:
    if not (path := Path(name) if Path(name).is_file() else shipped_configs().get(str(name))):
        raise PitqmmError(f"{name}: no such file, and not one of the configs {', '.join(shipped_configs())}")
    return path


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> TrainConfig:
    """Load the file or shipped config `name`, with `overrides`. A `start_from` model provides defaults for `model`."""
    values = read_json(find_config(name))
    if "base" in values:
        raise PitqmmError(f"{name}: this config is for `pitqmm experiment`; its training config is {values['base']}")
    values = apply_overrides(values, overrides)
    start_from, model_values = values.get("start_from"), values.get("model", {})
    if isinstance(start_from, str) and isinstance(model_values, dict):
        task: Task = "localisation" if model_values.get("task") == "localisation" else "rating"
        card = Card.read(find_model(Path(start_from).expanduser(), task) / CARD)
        values["model"] = _merge_values(card.model.model_dump(mode="json"), model_values)
    return TrainConfig.parse(values, name)


def _merge_values(defaults: Any, values: Any) -> Any:
    """Merge `values` into `defaults` recursively. A recipe with a `base` key replaces the default recipe."""
    if not (isinstance(defaults, dict) and isinstance(values, dict)) or "base" in values:
        return values
    return defaults | {key: _merge_values(defaults.get(key), value) for key, value in values.items()}


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply `overrides` of the form `dotted.key=value` to `values` in place. A value that is not JSON is a string."""
    for override in overrides:
        _apply_override(values, override)
    return values


def _apply_override(values: dict[str, Any], override: str) -> None:
    dotted_key, separator, text = override.partition("=")
    if not separator:
        raise PitqmmError(f"'{override}': an override must have the form key=value, as in stage2.epochs=10")
    *section_names, key = dotted_key.split(".")
    section = values
    for name in section_names:
        if section.get(name) is None:
            section[name] = {}
        elif name == "recipe" and not isinstance(section[name], dict):
            section[name] = {"base": section[name]}
        section = section[name]
        if not isinstance(section, dict):
            raise PitqmmError(f"'{override}': {name} is a single value, and has no keys")
    try:
        section[key] = json.loads(text)
    except ValueError:
        section[key] = text
    if section_names == ["model", "point_encoder"]:
        reconcile_encoder_override(values["model"], key)
