"""Strict reading of published checkpoints.

Files are memory-mapped, so the ranks of a machine share one copy in the page cache, and each tensor is copied from
there directly to its device.
"""

import argparse
import hashlib
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import read_json
from pitqmm.model.source import Source


def read_checkpoint(source: Source) -> dict[str, Tensor]:
    """Read all tensors of a Hugging Face model, from one file or from shards, in safetensors or `.bin` format."""
    names = ("model.safetensors", "pytorch_model.bin")
    path = source.require(*(name + suffix for name in names for suffix in ("", ".index.json")))
    if path.suffix != ".json":
        return read_tensors(path)
    filenames = sorted(set(read_json(path).get("weight_map", {}).values()))
    return {name: tensor for filename in filenames for name, tensor in read_tensors(source.require(filename)).items()}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read the tensors in the file `path`. A pickle is loaded with `weights_only`, so it cannot execute code."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_list_safe_globals()):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise PitqmmError(f"{path}: contains objects other than weights, which are not safe to load") from None
    except (SafetensorError, RuntimeError, OSError) as error:
        raise PitqmmError(f"{path}: not a readable weights file ({str(error).splitlines()[0]})") from None
    return checkpoint.get("state_dict", checkpoint)


def _list_safe_globals() -> list[Any]:
    """List the non-tensor types that trainers such as ULIP's pickle: `argparse.Namespace`, and NumPy numbers."""
    constructors = (np.float64().__reduce__()[0], np.empty(0).__reduce__()[0])
    constructor_aliases: list[Any] = [  # NumPy 2 renamed `numpy.core` to `numpy._core`
        (constructor, f"numpy.{package}.multiarray.{constructor.__name__}")  # type: ignore[union-attr]
        for constructor in constructors
        for package in ("core", "_core")
    ]
    dtypes = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    return [argparse.Namespace, np.ndarray, np.dtype, *dtypes, *constructor_aliases]


def check_tensors(expected: Mapping[str, Tensor], actual: Mapping[str, Tensor], source: object) -> None:
    """Raise an error that names `source`, unless `expected` and `actual` have the same keys and shapes."""
    mismatches = {
        "missing": [name for name in expected if name not in actual],
        "unexpected": [name for name in actual if name not in expected],
        "of the wrong shape": [
            f"{name} is {list(actual[name].shape)}, not {list(tensor.shape)}"
            for name, tensor in expected.items()
            if name in actual and actual[name].shape != tensor.shape
        ],
    }
    if details := [f"{len(names)} {label} ({'; '.join(names[:3])})" for label, names in mismatches.items() if names]:
        raise PitqmmError(f"{source}: the tensors do not match the model: {', '.join(details)}")


def compute_fingerprint(parameters: Mapping[str, Tensor]) -> str:
    """Hash the first 256 values of each of `parameters` in bf16, so that the file format and dtype have no effect."""
    hasher = hashlib.sha256()
    for _, parameter in sorted(parameters.items()):
        hasher.update(parameter.detach().flatten()[:256].bfloat16().float().numpy().tobytes())
    return hasher.hexdigest()[:16]
