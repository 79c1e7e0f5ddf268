"""The run directory: its file names, its metadata, the rules for resuming in it, and its lock."""

import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Self

from pitqmm.common.errors import PitqmmError
from pitqmm.common.locks import acquire_lock
from pitqmm.common.settings import Settings
from pitqmm.model.card import CARD, RUN
from pitqmm.training.config import TrainConfig

CHECKPOINTS_DIRECTORY = "checkpoints"
METRICS_FILENAME = "metrics.jsonl"
STEP_PREFIX = "step-"
# The keys that may change when a run resumes. For the paths among them, content hashes are compared instead.
_MUTABLE_KEY_PREFIXES = (
    "about",
    "output",
    "cache",
    "engine.",
    "wandb",
    "versions.",
    "ranks",
    "devices",
    "extended_from",
    "start_from",
    "stage1.shards",
    "stage2.shards",
    "model.backbone",
    "model.point_encoder.weights",
)
_EXTENSION_KEYS = ("stage2.epochs", "stage2.max_steps", "stage2.learning_rate")
_RECORDED_PACKAGES = ("pitqmm", "deepspeed", "transformers", "peft", "numpy")


class Run(Settings):
    """The schema of `run.json`."""

    ADDED_KEYS = ("devices", "extended_from")

    format_version: Literal[1] = 1
    config: TrainConfig
    ranks: int
    """The rank count at the start of the run."""
    devices: tuple[str, ...] = ()
    """The devices at the start of the run."""
    extended_from: int = 0
    """The stage-2 step count before the last extension; 0 if the run was never extended."""
    data: dict[str, str]
    """The hash of the shard manifest of each stage."""
    pretrained: dict[str, str]
    """The fingerprints of the pretrained weights, and of the `start_from` model."""
    versions: dict[str, str]

    @classmethod
    def from_environment(
        cls, config: TrainConfig, world_size: int, shard_hashes: dict[str, str], fingerprints: dict[str, str]
    ) -> Self:
        """Create the metadata of a new run, with the package versions of this process."""
        import torch

        # Unlike the package metadata, `torch.__version__` includes the CUDA build.
        versions = {"python": platform.python_version(), "torch": str(torch.__version__)} | {
            package: _get_package_version(package) for package in _RECORDED_PACKAGES if find_spec(package)
        }
        return cls(config=config, ranks=world_size, data=shard_hashes, pretrained=fingerprints, versions=versions)

    def continuing(self, directory: Path, count_steps: Callable[[TrainConfig], int] | None = None) -> Self:
        """Return the metadata with which this run starts or resumes in `directory`, keeping a stored global batch size.

        Raise if the run stored in `directory` differs in a setting that affects the result. If `count_steps`, which
        returns the stage-2 step count of a config, is given, then a finished run may be extended by more steps.
        """
        new_run = self._replace_config(batch_ranks=self.config.batch_ranks or self.ranks)
        outputs = [name for name in ("model", CHECKPOINTS_DIRECTORY, METRICS_FILENAME) if (directory / name).exists()]
        if not (directory / RUN).is_file():
            if outputs:
                raise PitqmmError(f"{directory}: contains {outputs[0]}, but no {RUN}; set output=DIR to another path")
            return new_run
        stored_run = self.read(directory / RUN)
        stored_run = stored_run._replace_config(batch_ranks=stored_run.config.batch_ranks or stored_run.ranks)
        resumed_run = self._inherit_batch_sizes(stored_run.config)
        resumed_run = resumed_run.model_copy(update={"extended_from": stored_run.extended_from})
        changes = [change.removeprefix("config.") for change in stored_run.differences(resumed_run)]
        changes = [change for change in changes if not change.startswith(_MUTABLE_KEY_PREFIXES)]
        if not changes:
            return resumed_run
        if not outputs:  # stage 2 has not started, so a new run overwrites no results
            return new_run
        if all(change.startswith("data.") for change in changes):
            raise PitqmmError(
                f"{directory}: the clouds or labels in the shards have changed since this run was started; "
                "start a new run with output=DIR, or delete this directory"
            )
        hint = "Resume it with the original values"
        if count_steps and all(change.startswith(_EXTENSION_KEYS) for change in changes):
            step_count = count_steps(stored_run.config)
            has_model = (directory / "model" / CARD).is_file()
            is_finished = has_model or get_archived_model_directory(directory, step_count).is_dir()
            if is_finished and count_steps(resumed_run.config) > step_count:
                return resumed_run.model_copy(update={"extended_from": step_count})
            hint = f"To extend it, request more than {step_count:,} steps" if is_finished else f"{hint}, then extend it"
        raise PitqmmError(
            f"{directory}: this run was started with {'; '.join(changes)}. {hint}, or start a new run with output=DIR"
        )

    def _inherit_batch_sizes(self, stored_config: TrainConfig) -> Self:
        """Adopt the stored `batch_ranks`, and each stored `batch_size` that gives the same global batch size."""
        if self.config.batch_ranks or not stored_config.batch_ranks:
            return self
        stages = {}
        for key in ("stage1", "stage2"):
            stage, stored_stage = getattr(self.config, key), getattr(stored_config, key)
            if not (stage and stored_stage):
                continue
            if stage.batch_size * self.ranks == stored_stage.batch_size * stored_config.batch_ranks:
                stages[key] = stage.model_copy(update={"batch_size": stored_stage.batch_size})
        return self._replace_config(batch_ranks=stored_config.batch_ranks, **stages)

    def _replace_config(self, **changes: object) -> Self:
        return self.model_copy(update={"config": self.config.model_copy(update=changes)})


def _get_package_version(package: str) -> str:
    """Return the version of `package`, or "unknown" if it is on PYTHONPATH but has no installed metadata."""
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown"


def started_batch_ranks(directory: Path) -> int | None:
    """Return the effective `batch_ranks` of the run in `directory`, or None if there is no run."""
    if not (directory / RUN).is_file():
        return None
    metadata = Run.read(directory / RUN)
    return metadata.config.batch_ranks or metadata.ranks


def get_archived_model_directory(directory: Path, step_count: int) -> Path:
    """Return the path to which an extended run moves the model that it had after `step_count` steps."""
    return directory / f"model-{STEP_PREFIX}{step_count}"


def list_checkpoints(directory: Path) -> list[Path]:
    """List the checkpoints in `directory`, oldest first."""
    return sorted(directory.glob(f"{STEP_PREFIX}*"))


def lock_run_directory(directory: Path) -> AbstractContextManager[None]:
    """Acquire an exclusive lock on `directory`, or raise if another job holds it."""
    return acquire_lock(
        directory / ".lock", f"{directory}: another job is training in this directory; wait for it, or stop it"
    )
