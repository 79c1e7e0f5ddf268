"""Whether this machine can train: its driver, its GPUs and their links, its compiler, and a few real steps.

All that touches a GPU runs in child processes with a time limit, since a broken link hangs instead of failing.
"""

import io
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, redirect_stderr, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from pitqmm.cloud.recipe import Recipe
from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Dataset, Description, Item
from pitqmm.data.shards.writer import write_shards
from pitqmm.io.cloud import Cloud
from pitqmm.io.write import write_ply
from pitqmm.model.devices import usable_gpus, why_no_gpu
from pitqmm.model.random_weights import write_owl2
from pitqmm.ratings.scale import Scale
from pitqmm.training.folder import METRICS
from pitqmm.training.ranks import free_port

OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""By CUDA's major version, from NVIDIA's table of minor version compatibility."""
_STEPS, _TOLERANCE = 4, 1e-3
_RECIPE = Recipe(view_size=32, point_radius=0.05, patches=("spread",), patch_points=64, groups=6, group_size=8)
_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
_ABSTRACTOR = _SIZES | {"encoder_hidden_size": 64, "grid_size": 2, "num_learnable_queries": 3}


class Outcome(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    """After a warning the node can still train."""
    detail: str


class _Failed(Exception):
    pass


def check_node(device: str, ranks: int | None, time_limit: float) -> Iterator[Outcome]:
    """Each check as it ends. Those that need what has failed are not run."""
    if device == "cuda":
        yield _driver()
        if not (gpus := usable_gpus()):
            yield Outcome("devices", "failed", f"{why_no_gpu()}. To check the CPU instead, pass --device cpu")
            return
        if (ranks := ranks or gpus) > gpus:
            raise PitqmmError(f"--ranks {ranks}: this machine has only {gpus} GPUs")
    ranks = ranks or 1
    try:
        yield Outcome("devices", "ok", ", ".join(_probe("multiply", device, ranks, time_limit)))
    except _Failed as fault:
        yield Outcome("devices", "failed", str(fault))
        return
    if ranks > 1:
        check = "NCCL" if device == "cuda" else "gloo"
        try:
            yield Outcome(check, "ok", _probe("all_reduce", device, ranks, time_limit)[0])
        except _Failed as fault:
            advice = ". NCCL_DEBUG=INFO says more; NCCL_P2P_DISABLE=1 avoids direct links" if device == "cuda" else ""
            yield Outcome(check, "failed", f"{fault}{advice}")
            return
    compiles = False
    try:
        yield Outcome("compiler", "ok", _probe("compile", device, 1, time_limit)[0])
        compiles = device == "cuda"
    except _Failed as fault:
        yield Outcome("compiler", "warning", f"{fault}. Training will go on without torch.compile")
    try:
        yield _training(device, ranks, compiles, time_limit)
    except _Failed as fault:
        yield Outcome("training", "failed", str(fault))


def _driver() -> Outcome:
    if not (cuda := torch.version.cuda):
        return Outcome("driver", "failed", f"torch {torch.__version__} is built without CUDA, so no driver serves it")
    oldest = OLDEST_DRIVERS.get(int(cuda.partition(".")[0]), 0)
    needs = f"torch {torch.__version__} has CUDA {cuda}" + (f", which needs {oldest} or later" if oldest else "")
    try:
        command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        version = subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.split()[0]
        new_enough = int(version.partition(".")[0]) >= oldest
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return Outcome("driver", "warning" if usable_gpus() else "failed", f"nvidia-smi names none; {needs}")
    # NVIDIA's forward compatibility package lets an older driver run a newer CUDA.
    return Outcome("driver", "ok" if new_enough or usable_gpus() else "failed", f"{version}; {needs}")


def _probe(name: str, device: str, ranks: int, time_limit: float) -> list[str]:
    """What each rank of one of `probes.py`'s functions says."""
    group = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    return _run(["pitqmm.training.probes", name, device], [group | {"RANK": str(n)} for n in range(ranks)], time_limit)


def _training(device: str, ranks: int, compiles: bool, time_limit: float) -> Outcome:
    """The real trainer on a tiny model with random weights, against one CPU rank with the same global batch."""
    curves = []
    with TemporaryDirectory() as temporary:
        config = _write_tiny_job(Path(temporary), ranks)
        for name, count, engine in (("cpu", 1, "cpu"), ("node", ranks, device)):
            output = Path(temporary, name)
            overrides = [f"output={output}", f"engine.device={engine}"]
            overrides.append(f"engine.compile={json.dumps(compiles and engine == 'cuda')}")
            _run(["pitqmm", "train", "--config", str(config), "--ranks", str(count), *overrides], [{}], time_limit)
            curves.append([json.loads(line)["loss"] for line in (output / METRICS).read_text().splitlines()])
    reference, losses = np.array(curves)
    error = float(np.max(np.abs(losses / reference - 1)))
    detail = f"{_STEPS} steps on {ranks} {'ranks' if ranks > 1 else 'rank'}; the losses are {error:.1e} from the CPU's"
    if error <= _TOLERANCE:
        return Outcome("training", "ok", detail)
    return Outcome("training", "failed", f"{detail}, and should be within {_TOLERANCE:.0e}; use another node")


def _write_tiny_job(folder: Path, ranks: int) -> Path:
    rng, items = np.random.default_rng(0), []
    for number in range(2 * ranks):
        xyz = rng.normal(size=(2000, 3))
        xyz /= np.linalg.norm(xyz, axis=1, keepdims=True)
        write_ply(path := folder / f"{number}.ply", Cloud(xyz, rng.random(xyz.shape)))
        items.append(Item(path.name, path, path.stem, mos=1.0 + number % 5))
    dataset = Dataset(Description(name="check", scale=Scale(low=1, high=5)), items)
    with redirect_stderr(io.StringIO()):  # its progress bar
        write_shards(dataset, folder / "shards", _RECIPE, draws=1, workers=1)
    vision = {"visual_model": _SIZES | {"image_size": 28}, "visual_abstractor": _ABSTRACTOR}
    write_owl2(folder / "backbone", _SIZES | {"vocab_size": 600, "visual_config": vision})
    points: dict[str, Any] = {
        "weights": None,
        "width": 16,
        "depth": 1,
        "heads": 2,
        "group_widths": [8, 8, 16, 16],
        "drop_path": 0,
    }
    model: dict[str, Any] = {"backbone": str(folder / "backbone"), "precision": "fp32", "recipe": _RECIPE.model_dump()}
    model |= {"point_encoder": points, "projector_widths": [16, 16], "lora": {"rank": 2, "alpha": 4, "dropout": 0}}
    stage = {"shards": str(folder / "shards"), "fold": None, "epochs": _STEPS, "batch_size": 2, "learning_rate": 1e-3}
    config = {
        "batch_ranks": ranks,
        "model": model,
        "stage1": None,
        "stage2": stage,
        "engine": {"cache_features": False},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def _run(module: Sequence[str], environments: Sequence[dict[str, str]], time_limit: float) -> list[str]:
    """Run `python -m` once in each environment, all at the same time, and return each one's last line of output."""
    inherited = {key: value for key, value in os.environ.items() if key not in ("RANK", "LOCAL_RANK", "WORLD_SIZE")}
    with ExitStack() as stack:
        logs = [stack.enter_context(TemporaryFile("w+", errors="replace")) for _ in range(2 * len(environments))]
        processes = []
        for variables, out, err in zip(environments, logs[::2], logs[1::2], strict=True):
            command = [sys.executable, "-m", *module]
            process = subprocess.Popen(command, env=inherited | variables, stdout=out, stderr=err, process_group=0)
            stack.callback(_end, process)
            processes.append(process)
        deadline = time.monotonic() + time_limit
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            if time.monotonic() > deadline:
                raise _Failed(f"no result within {time_limit:g} s (--time-limit)")
            time.sleep(0.1)
        for log in logs:
            log.seek(0)
        texts = [log.read().strip().splitlines() for log in logs]
    for rank, status in enumerate(statuses):
        if status:
            lines = texts[2 * rank + 1] or [f"the process ended with status {status}"]
            ours = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
            raise _Failed((f"rank {rank}: " if len(statuses) > 1 else "") + (ours[0] if ours else lines[-1]))
    return [lines[-1] if lines else "" for lines in texts[::2]]


def _end(process: subprocess.Popen) -> None:
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
