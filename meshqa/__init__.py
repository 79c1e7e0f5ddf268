"""No-reference quality assessment of meshes, from their dihedral angles.

The paper is in four modules: `surface` has the dihedral angles (section 2.1), `gamma` their masking
and Gamma law (2.2 and 2.3), `svr` the regression (2.4), and `search` the choice of its kernel and parameters (3.1).
`learned/` holds our own, stronger features, which the same regression takes in place of the paper's.

Names are imported on first use, so that `--help` doesn't pay for Numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshqa.extract import features
    from meshqa.svr import load

__all__ = ["features", "load"]

_HOMES = {"features": "meshqa.extract", "load": "meshqa.svr"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'meshqa' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
