"""`torch.compile` for the decoder, on the nodes where it works.

It builds C code at the first step, and so fails there on a node without a compiler or Python's headers.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
import torch.nn.functional as F

from pitqmm.common.errors import PitqmmError
from pitqmm.model.backbones.llama import Decoder
from pitqmm.training.config import Engine
from pitqmm.training.ranks import Ranks

log = logging.getLogger(__name__)

COMPILE_REMEDY = "It needs a C and a C++ compiler, and Python's headers (Python.h, as from python3-dev)"


def compile_decoder(decoder: Decoder, settings: Engine, ranks: Ranks) -> None:
    """If the config leaves it open, compile on GPUs, unless that fails on any rank."""
    if settings.compile is None and ranks.device.type == "cuda" and settings.zero_stage < 3:
        if fault := next(filter(None, ranks.all_gather(compile_fault(ranks.device))), None):
            log.warning(f"Training without torch.compile, which is slower: it fails here ({fault}). {COMPILE_REMEDY}")
        else:
            decoder.compile_layers()
    elif settings.compile:
        decoder.compile_layers()


@cache
def compile_fault(device: torch.device) -> str | None:
    """Why a small function can't be compiled, run and differentiated on the device; None if it can."""

    def gated(x: torch.Tensor) -> torch.Tensor:
        return (F.silu(x) * x).sum()

    try:
        # A cache that another node filled would hide that this one has no compiler.
        uncached = torch.compiler.config.patch(force_disable_caches=True)  # type: ignore[attr-defined]
        with uncached, warnings.catch_warnings(action="ignore"):
            torch.compile(gated)(torch.ones(64, device=device, requires_grad=True)).backward()
    except Exception as error:  # each compiler fails in its own way
        return _cause(error)
    return None


@contextmanager
def naming_compile_faults() -> Iterator[None]:
    from torch._dynamo.exc import TorchDynamoException

    try:
        yield
    except TorchDynamoException as error:
        raise PitqmmError(
            f"torch.compile failed ({_cause(error)}). {COMPILE_REMEDY}; install those, or set engine.compile=false"
        ) from None


def _cause(error: Exception) -> str:
    """The compiler's own complaint, if the message has one, and otherwise its first line."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return next((line for line in lines if "fatal error" in line), lines[0]).strip()[:300]
