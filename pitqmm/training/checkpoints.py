"""Training checkpoints. Each is a directory that is written atomically.

DeepSpeed's checkpoints contain partitions of flat buffers, which are valid only for the same rank count and ZeRO stage.
These contain each trained tensor in full, in float32, with AdamW's two moments, so any configuration can load them.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed import utils as zero_utils
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import publish, remove_partial, writing
from pitqmm.common.settings import Settings, read_json
from pitqmm.compat.checkpoint_v1 import check_zero_layout, load_zero_checkpoint
from pitqmm.training.folder import STEP_PREFIX, list_checkpoints
from pitqmm.training.ranks import ProcessGroup
from pitqmm.training.validation import BestResult, Validator

_METADATA_FILENAME, _BEST_WEIGHTS_FILENAME = "checkpoint.json", "best.safetensors"
_MOMENT_NAMES = ("exp_avg", "exp_avg_sq")
_STATE_NAMES = ("weight", *_MOMENT_NAMES)


class CheckpointMetadata(Settings):
    """The schema of `checkpoint.json`."""

    format_version: Literal[2] = 2
    optimizer_steps: int
    best: BestResult | None


class CheckpointManager:
    """Every method is a collective operation, and `directory` must be shared by all ranks."""

    def __init__(
        self,
        directory: Path,
        engine: deepspeed.DeepSpeedEngine,
        group: ProcessGroup,
        max_checkpoint_count: int,
        validator: Validator | None,
    ) -> None:
        self._directory, self._engine, self._group = directory, engine, group
        self._max_checkpoint_count, self._validator = max_checkpoint_count, validator
        self._parameters = {name: value for name, value in engine.module.named_parameters() if value.requires_grad}
        self._is_zero3 = engine.zero_optimization_stage() == 3

    def load_latest(self) -> int | None:
        """Load the latest checkpoint and return its step count, or return None if there is no checkpoint."""
        if self._group.is_main_process:
            remove_partial(self._directory)
        self._group.barrier()
        if not (checkpoints := list_checkpoints(self._directory)):
            return None
        directory = checkpoints[-1]
        if read_json(directory / _METADATA_FILENAME).get("format_version") == 1:
            check_zero_layout(directory / _METADATA_FILENAME, self._engine, self._group.world_size, self._parameters)
            with _handle_corrupt_checkpoint(directory):
                load_zero_checkpoint(directory, self._engine)
        else:
            self._load_checkpoint(directory)
        return int(directory.name.removeprefix(STEP_PREFIX))

    def save_checkpoint(self, step: int, optimizer_steps: int) -> None:
        """Save the state after `step`. The tensors are assigned to the ranks round-robin, and each writes one file."""
        group, directory_name, validator = self._group, f"{STEP_PREFIX}{step:08d}", self._validator
        temporary_directory, local_tensors = self._directory / f".{directory_name}.new.partial", {}
        for index, (name, parameter) in enumerate(self._parameters.items()):
            for state_name in _STATE_NAMES:
                tensor = _gather_state(parameter, state_name)
                if index % group.world_size == group.rank:
                    local_tensors[f"{name}/{state_name}"] = tensor.to("cpu", copy=True).contiguous()
        with writing(self._directory):
            temporary_directory.mkdir(parents=True, exist_ok=True)
            save_file(local_tensors, temporary_directory / f"part-{group.rank}.safetensors")
            if validator and validator.best_tensors:
                save_file(validator.best_tensors, temporary_directory / _BEST_WEIGHTS_FILENAME)
        group.barrier()
        if group.is_main_process:
            metadata = CheckpointMetadata(optimizer_steps=optimizer_steps, best=validator.best if validator else None)
            metadata.write(temporary_directory / _METADATA_FILENAME)
            publish(temporary_directory, self._directory / directory_name)
            for directory in list_checkpoints(self._directory)[: -self._max_checkpoint_count]:
                shutil.rmtree(directory.rename(directory.with_name(f".{directory.name}.old.partial")))
        group.barrier()

    def _load_checkpoint(self, directory: Path) -> None:
        metadata, validator = CheckpointMetadata.read(directory / _METADATA_FILENAME), self._validator
        with _handle_corrupt_checkpoint(directory):
            tensors = {key: tensor for path in directory.glob("part-*") for key, tensor in load_file(path).items()}
            if tensors.keys() != {f"{name}/{state_name}" for name in self._parameters for state_name in _STATE_NAMES}:
                raise ValueError("its tensor names differ from the trainable parameters of this run")
            if validator and metadata.best:
                validator.best = metadata.best
                if self._group.is_main_process and validator.config.keep == "best":
                    best_tensors = load_file(directory / _BEST_WEIGHTS_FILENAME)
                    validator.best_tensors = {name: tensor.clone() for name, tensor in best_tensors.items()}
        with deepspeed.zero.GatheredParameters(
            list(self._parameters.values()), modifier_rank=0, enabled=self._is_zero3
        ):
            for name, parameter in self._parameters.items():
                parameter.data.copy_(tensors[f"{name}/weight"])
        self._create_optimizer_state(metadata.optimizer_steps)
        for name, parameter in self._parameters.items():
            for state_name in _STATE_NAMES:
                self._scatter_state(parameter, state_name, tensors[f"{name}/{state_name}"])

    def _create_optimizer_state(self, step_count: int) -> None:
        """Create AdamW's state now. It is normally created in the first step, but DeepSpeed's setters require it."""
        zero = self._engine.optimizer
        partitions = zero.fp32_partitioned_groups_flat if self._is_zero3 else zero.optimizer.param_groups[0]["params"]
        for partition in partitions:
            step = torch.tensor(float(step_count), device=partition.device)
            zero.optimizer.state[partition] = {"step": step} | {
                name: torch.zeros_like(partition) for name in _MOMENT_NAMES
            }
        if not self._is_zero3:
            zero._lazy_init_hp_params_optimizer_state()

    def _scatter_state(self, parameter: nn.Parameter, state_name: str, tensor: Tensor) -> None:
        """Copy this rank's partition of the full `tensor` into the state `state_name` of `parameter`."""
        set_weight, set_moment = zero_utils.safe_set_full_fp32_param, zero_utils.safe_set_full_optimizer_state
        if self._is_zero3:  # under ZeRO-3, the `full` setters fail unless the world size divides the tensor's size
            set_weight, set_moment = zero_utils.safe_set_local_fp32_param, zero_utils.safe_set_local_optimizer_state
            world_size = self._group.world_size
            tensor = F.pad(tensor.flatten(), (0, -tensor.numel() % world_size)).view(world_size, -1)[self._group.rank]
        if state_name == "weight":
            set_weight(parameter, tensor)
        else:
            set_moment(parameter, tensor, state_name)


def _gather_state(parameter: nn.Parameter, state_name: str) -> Tensor:
    if state_name == "weight":
        return zero_utils.safe_get_full_fp32_param(parameter)
    return zero_utils.safe_get_full_optimizer_state(parameter, state_name)


@contextmanager
def _handle_corrupt_checkpoint(directory: Path) -> Iterator[None]:
    """Convert any exception to a `PitqmmError` that names the checkpoint `directory`."""
    try:
        yield
    except Exception as error:  # reading a corrupt file can raise any exception type
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise PitqmmError(
            f"{directory}: the checkpoint is corrupt ({cause}); delete it to resume from the previous checkpoint"
        ) from None
