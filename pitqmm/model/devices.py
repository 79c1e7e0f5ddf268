"""GPU detection and device selection."""

import logging
import re
import warnings
from collections.abc import Iterable

import torch

from pitqmm.common.errors import PitqmmError

logger = logging.getLogger(__name__)


def count_usable_gpus() -> int:
    """Return the GPU count, or 0 if the driver is too old or torch has no kernels for one of the GPUs."""
    with warnings.catch_warnings(action="ignore"):  # callers report the same problem in one line
        return torch.cuda.device_count() if torch.cuda.is_available() and not _describe_unsupported_gpu() else 0


def has_kernels(capability: tuple[int, int], architectures: Iterable[str]) -> bool:
    """Return whether a GPU of compute `capability` runs code built for one of `architectures`, such as `sm_80`.

    Machine code (`sm_`) runs on later minor versions of its major version, and PTX (`compute_`) on all later versions.
    The suffix `a` restricts code to its own version, and `f` to its major version.
    """
    for code_type, major, minor, suffix in re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(architectures)):
        target = (int(major), int(minor))
        has_same_major, is_portable = capability[0] == target[0], code_type == "compute" and not suffix
        if capability == target or (capability > target and suffix != "a" and (has_same_major or is_portable)):
            return True
    return False


def _describe_unsupported_gpu() -> str | None:
    """Return an error message if torch has no kernels for one of the visible GPUs. CUDA must be available."""
    if not (torch.version.cuda and (architectures := torch.cuda.get_arch_list())):  # ROCm uses other architecture names
        return None
    for index in range(torch.cuda.device_count()):
        if not has_kernels(capability := torch.cuda.get_device_capability(index), architectures):
            return (
                f"torch {torch.__version__} has no kernels for GPU {index}, {torch.cuda.get_device_name(index)}, of "
                f"compute capability {capability[0]}.{capability[1]} (it has {', '.join(architectures)}); install a "
                "torch build that supports this GPU, or select other GPUs with CUDA_VISIBLE_DEVICES"
            )
    return None


def gpu_fault() -> str | None:
    """Return an error message if this machine has a GPU that torch cannot use, and otherwise None."""
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return _describe_unsupported_gpu()
    if not torch.cuda.device_count():
        return None
    return (
        f"torch {torch.__version__} cannot use the GPU, most often because the NVIDIA driver is too old for CUDA "
        f"{torch.version.cuda}; update the driver, or install torch for the CUDA version that `nvidia-smi` shows"
    )


def describe_missing_gpu() -> str:
    """Return an error message that explains why `count_usable_gpus` returns 0."""
    if message := gpu_fault():
        return message
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA; install a CUDA build of torch"
    return "torch detects no GPU; check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and that the job requested GPUs"


def describe_device(device: torch.device) -> str:
    if device.type != "cuda":
        return "CPU"
    properties = torch.cuda.get_device_properties(device)
    return f"{properties.name} ({properties.total_memory / 1e9:.0f} GB)"


def choose_device(name: str | None) -> torch.device:
    """Return the device `name`. If `name` is None, return a usable GPU, or otherwise the CPU."""
    if name != "cpu" and (message := gpu_fault()):
        if name:
            raise PitqmmError(f"--device {name}: {message}")
        logger.warning(f"Using the CPU: {message}")
    gpu_names = [f"cuda:{index}" for index in range(count_usable_gpus())]
    device_names = ["cuda", *gpu_names, "cpu"] if gpu_names else ["cpu"]
    if name not in (None, *device_names):
        raise PitqmmError(f"there is no device '{name}' on this machine; use one of {', '.join(device_names)}")
    return torch.device(name or device_names[0])
