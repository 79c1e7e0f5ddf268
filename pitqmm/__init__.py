"""Quality assessment of point clouds and meshes, with or without their original.

Names are imported on first use, so that `meshqa` and `--help` don't pay for torch or Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pitqmm.cloud.sample import prepare
    from pitqmm.common.errors import PitqmmError
    from pitqmm.evaluation.finetune import finetune
    from pitqmm.io.cloud import Cloud
    from pitqmm.io.read import read_cloud
    from pitqmm.reference.facade import Reference, compute_reference_score
    from pitqmm.reference.rates.bd_rate import compute_bd_rate
    from pitqmm.scoring.scorer import load

__all__ = [
    "Cloud",
    "PitqmmError",
    "Reference",
    "compute_bd_rate",
    "compute_reference_score",
    "finetune",
    "load",
    "prepare",
    "read_cloud",
]

_HOMES = {
    "Cloud": "pitqmm.io.cloud",
    "PitqmmError": "pitqmm.common.errors",
    "Reference": "pitqmm.reference.facade",
    "compute_bd_rate": "pitqmm.reference.rates.bd_rate",
    "compute_reference_score": "pitqmm.reference.facade",
    "finetune": "pitqmm.evaluation.finetune",
    "load": "pitqmm.scoring.scorer",
    "prepare": "pitqmm.cloud.sample",
    "read_cloud": "pitqmm.io.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pitqmm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
