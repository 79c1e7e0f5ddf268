"""Starting a run, either as one of its ranks or through DeepSpeed's launcher.

Slow imports are deferred until the signal handlers are installed.
"""

from __future__ import annotations

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import psutil

from pitqmm.common.errors import PitqmmError
from pitqmm.common.extras import require_extra
from pitqmm.training.config import EngineConfig, TrainConfig
from pitqmm.training.stopping import (
    EXIT_STOPPED,
    PARENT_PID_VARIABLE,
    SHUTDOWN_TIMEOUT_SECONDS,
    Stopped,
    handle_stop_requests,
)

if TYPE_CHECKING:
    from pitqmm.training.run import Job

logger = logging.getLogger(__name__)

_VISIBLE_DEVICES_VARIABLE = "PITQMM_VISIBLE_DEVICES"
"""Holds the original CUDA_VISIBLE_DEVICES, which DeepSpeed's launcher overwrites with 0, 1, 2 and so on."""


def require_deepspeed() -> None:
    require_extra("deepspeed", "train")


def train(config: TrainConfig, job: Job | None = None) -> int:
    """Train in this process, as one rank, and return the exit status. `job` is created from `config` if it is None."""
    require_deepspeed()
    if visible_devices := os.environ.get(_VISIBLE_DEVICES_VARIABLE):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices
    with handle_stop_requests() as stop_event:
        import torch

        from pitqmm.training.ranks import check_gpu_requirement, init_distributed
        from pitqmm.training.run import Job

        if int(os.environ.get("RANK", 0)):
            logging.getLogger("pitqmm").setLevel(logging.WARNING)
        is_standalone = job is None
        job = job or Job(config, int(os.environ.get("WORLD_SIZE", 1)), allow_extension=True)
        if not job.is_stage_finished(job.plans[-1]):
            check_gpu_requirement(config.engine, job.parameter_count)
        try:
            job.train_model(init_distributed(config.engine), stop_event)
            if stop_event.is_set():  # the request arrived in the last step; the caller must not start another run
                raise Stopped
            if is_standalone:
                logger.info(f"The model is in {config.output / 'model'}. Next: pitqmm evaluate {config.output}")
        except Stopped:
            logger.info("Stopped, with the state saved. The same command resumes the run.")
            return EXIT_STOPPED
        except torch.OutOfMemoryError:
            raise PitqmmError("out of GPU memory; reduce engine.memory_gb, and check the --dry-run estimate") from None
        except RuntimeError as error:
            if not isinstance(error, torch.distributed.DistError) and "gloo" not in str(error):
                raise
            raise PitqmmError(
                f"rank {os.environ['RANK']} lost the connection to another rank, which crashed or was killed (its "
                f"error or exit status is in this log). The same command resumes the run. {str(error).splitlines()[0]}"
            ) from None
    return 0


def launch_ranks(rank_count: int, arguments: Sequence[str], engine: EngineConfig) -> int:
    """Run `pitqmm train` with `arguments` on `rank_count` ranks of this machine, and return the exit status.

    The launcher runs in a new session: if it received Ctrl-C, it would kill ranks that need more than 30 s to save.
    """
    from pitqmm.training.ranks import find_free_port

    require_deepspeed()
    options = [f"--num_gpus={rank_count}", f"--master_port={find_free_port()}", "--no_local_rank", "--module", "pitqmm"]
    command = [sys.executable, "-m", "deepspeed.launcher.runner", *options, "train", *arguments]
    environment = os.environ | {
        PARENT_PID_VARIABLE: str(os.getpid()),
        _VISIBLE_DEVICES_VARIABLE: os.environ.get("CUDA_VISIBLE_DEVICES", ""),
    }
    if engine.device == "cpu":  # otherwise the launcher requires `rank_count` GPUs
        environment["DS_ACCELERATOR"] = "cpu"
    with (
        handle_stop_requests() as stop_event,
        subprocess.Popen(command, env=environment, start_new_session=True) as launcher,
    ):
        while launcher.poll() is None:
            if stop_event.wait(0.2):
                children = psutil.Process(launcher.pid).children()
                launcher.terminate()  # the ranks detect the launcher's exit, save a checkpoint and exit
                psutil.wait_procs(children, timeout=SHUTDOWN_TIMEOUT_SECONDS)
                return EXIT_STOPPED
    return launcher.returncode


def train_on(rank_count: int, config: TrainConfig) -> bool:
    """Train `config` on `rank_count` ranks. Return True if the run finished, and False if it was stopped."""
    from pitqmm.training.run import Job

    job = Job(config, rank_count)
    if job.is_stage_finished(job.plans[-1]):
        return True
    if rank_count == 1:
        status = train(config, job)
    else:
        with TemporaryDirectory() as directory:  # another job may hold the lock on `config.output`
            config.write(config_path := Path(directory, "config.json"))
            status = launch_ranks(rank_count, ["--config", str(config_path)], config.engine)
    if status not in (0, EXIT_STOPPED):
        raise PitqmmError(f"{config.output}: training failed with exit status {status}; see the error above")
    return status == 0


def default_ranks(engine: EngineConfig | None = None) -> int:
    """Return the launcher's world size or, without a launcher, the number of usable GPUs, and at least 1."""
    if "LOCAL_RANK" in os.environ:
        return int(os.environ["WORLD_SIZE"])
    from pitqmm.model.devices import count_usable_gpus
    from pitqmm.training.ranks import wanted_device

    return 1 if wanted_device(engine) == "cpu" else max(1, count_usable_gpus())
