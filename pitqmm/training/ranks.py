"""The distributed process group of a job, and the device of each rank."""

import gc
import logging
import os
import socket
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import cores
from pitqmm.model.devices import count_usable_gpus, describe_device, describe_missing_gpu, gpu_fault
from pitqmm.training.config import EngineConfig

_MAX_CPU_PARAMETER_COUNT = 3e9
_CPU_HINT = "To train on the CPU instead, set engine.device=cpu or DS_ACCELERATOR=cpu"


@dataclass(frozen=True)
class ProcessGroup:
    """Every method is a collective operation: it blocks until all ranks have called it."""

    rank: int
    world_size: int
    device: torch.device

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def all_reduce(self, *values: float) -> list[float]:
        """Return the sum of each of `values` over the ranks."""
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(totals)
        return totals.tolist()

    def reduce_any(self, condition: bool) -> bool:
        """Return whether `condition` is true on any rank."""
        return self.all_reduce(condition)[0] > 0

    def barrier(self) -> None:
        self.all_reduce(0)

    def all_gather[T](self, value: T) -> list[T]:
        values: list[Any] = [None] * self.world_size
        dist.all_gather_object(values, value)
        return values

    def describe_devices(self) -> tuple[str, ...]:
        """Describe the devices of all ranks, as in `3 x NVIDIA A100 (42 GB) on node1`."""
        counts = Counter(self.all_gather(f"{describe_device(self.device)} on {socket.gethostname()}"))
        return tuple(f"{count} x {name}" for name, count in counts.items())


def wanted_device(engine: EngineConfig | None) -> str | None:
    """Return `engine.device`, or otherwise the value of DS_ACCELERATOR."""
    return (engine.device if engine else None) or os.environ.get("DS_ACCELERATOR")


def check_gpu_requirement(engine: EngineConfig, parameter_count: int) -> None:
    """Raise if the job requires GPUs and none is usable. On the CPU it would silently exhaust its allocation."""
    if wanted_device(engine) == "cpu" or count_usable_gpus():
        return
    if wanted_device(engine) == "cuda":
        reason = "engine.device or DS_ACCELERATOR is cuda"
    elif os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        reason = "SLURM allocated GPUs to the job"
    elif parameter_count > _MAX_CPU_PARAMETER_COUNT:
        reason = f"the model has {parameter_count / 1e9:.1f} billion parameters"
    else:
        return
    raise PitqmmError(
        f"{socket.gethostname()}: this run requires GPUs, since {reason}, but {describe_missing_gpu()}. {_CPU_HINT}"
    )


def get_local_device(engine: EngineConfig | None = None) -> torch.device:
    if wanted_device(engine) == "cpu":
        return torch.device("cpu")
    if message := gpu_fault():
        raise PitqmmError(f"{message}. {_CPU_HINT}")
    if not count_usable_gpus():
        return torch.device("cpu")
    if (local_rank := int(os.environ.get("LOCAL_RANK", 0))) >= (gpu_count := torch.cuda.device_count()):
        raise PitqmmError(f"LOCAL_RANK={local_rank}: there are more ranks than GPUs ({gpu_count}); reduce --ranks")
    return torch.device("cuda", local_rank)


def get_local_world_size() -> int:
    """Return the number of ranks on this machine."""
    return int(os.environ.get("LOCAL_SIZE", 1))


def release_memory() -> None:
    """Free the GPU memory of unreferenced models. A DeepSpeed engine has reference cycles, so this runs the GC."""
    gc.collect()
    torch.cuda.empty_cache()


def find_free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def init_distributed(engine: EngineConfig | None = None) -> ProcessGroup:
    """Join the process group that DeepSpeed's launcher started or, without a launcher, create one with one rank."""
    device = get_local_device(engine)
    os.environ["DS_ACCELERATOR"] = device.type
    import deepspeed

    deepspeed.logger.setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "`torch.distributed.* is deprecated", FutureWarning)  # raised inside DeepSpeed
    if device.type == "cuda":
        torch.cuda.set_device(device)
    else:
        torch.set_num_threads(max(1, min(torch.get_num_threads(), cores() // get_local_world_size())))
        # Otherwise DeepSpeed compiles its shared-memory op, which takes 40 s and crashes without a compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    if "RANK" not in os.environ:
        os.environ.update(
            RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT=find_free_port()
        )
    deepspeed.init_distributed("nccl" if device.type == "cuda" else "gloo", auto_mpi_discovery=False, verbose=False)
    return ProcessGroup(dist.get_rank(), dist.get_world_size(), device)
