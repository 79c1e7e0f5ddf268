"""What each rank of `pitqmm check` runs: `python -m pitqmm.training.probes NAME DEVICE`."""

import os
import sys
import time

import torch
import torch.distributed as dist

from pitqmm.common.errors import PitqmmError
from pitqmm.model.devices import describe_device

_VALUES = 2**24


def multiply(device: torch.device) -> str:
    """In bf16, which the paper's model trains in."""
    matrix = torch.randn(256, 256, generator=torch.Generator().manual_seed(0)).bfloat16()
    expected, product = matrix.float() @ matrix.float(), (matrix.to(device) @ matrix.to(device)).float().cpu()
    if not (product - expected).norm() < 0.01 * expected.norm():
        raise PitqmmError(f"{describe_device(device)} gets a product of matrices wrong; use another node")
    return describe_device(device)


def all_reduce(device: torch.device) -> str:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    ranks = dist.get_world_size()
    for _ in range(2):  # the first also connects the ranks
        values, start = torch.full((_VALUES,), dist.get_rank() + 1.0, device=device), time.perf_counter()
        dist.all_reduce(values)
        if not (values == ranks * (ranks + 1) / 2).all():
            raise PitqmmError("a sum over the ranks came out wrong")
        seconds = time.perf_counter() - start
    dist.destroy_process_group()
    return f"{ranks} ranks summed {values.nbytes / 1e6:.0f} MB in {1000 * seconds:.0f} ms"


def compile_function(device: torch.device) -> str:
    from pitqmm.training.compiling import COMPILE_REMEDY, compile_fault

    if fault := compile_fault(device):
        raise PitqmmError(f"torch.compile fails ({fault}). {COMPILE_REMEDY}")
    return "torch.compile works"


def main(name: str, kind: str) -> None:
    device = torch.device("cuda", int(os.environ["RANK"])) if kind == "cuda" else torch.device("cpu")
    try:
        if kind == "cuda":
            torch.cuda.set_device(device)
        print({"multiply": multiply, "all_reduce": all_reduce, "compile": compile_function}[name](device))
    except (PitqmmError, RuntimeError) as error:  # CUDA's and NCCL's errors give the cause in their first line
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
