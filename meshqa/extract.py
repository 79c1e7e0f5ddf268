"""From a file or arrays to features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from os import PathLike
from pathlib import Path
from typing import Protocol

import numpy as np

from meshqa.feature_sets import DEFAULT, FEATURE_SETS, PAPER, STRENGTHS
from meshqa.gamma import fit_gamma, log_masked_angles
from meshqa.learned.shape import NETWORK, Shape
from meshqa.learned.views import look_at
from meshqa.surface import Surface, build_surface
from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import to_path
from pitqmm.io.faults import naming
from pitqmm.io.read import read_mesh


class Triangles(Protocol):
    """Anything with `(n, 3)` vertices and `(m, 3)` faces, such as a `trimesh.Trimesh`."""

    @property
    def vertices(self) -> np.ndarray: ...

    @property
    def faces(self) -> np.ndarray: ...


Source = str | PathLike[str] | Triangles


def features(mesh: Source, feature_set: str = "all") -> dict[str, float]:
    """The features of a mesh, with the share of its angles that are flat and the counts of what was left out.

    The Gamma parameters are always among them. `feature_set="paper"` computes nothing further, which is faster.
    """
    if feature_set not in FEATURE_SETS:
        raise PitqmmError(f"'{feature_set}' is not a feature set; choose {', '.join(FEATURE_SETS)}")
    with opened(mesh) as surface:
        return measure(surface, (*PAPER, *FEATURE_SETS[feature_set])) | surface.counts()


@contextmanager
def opened(mesh: Source) -> Iterator[Surface]:
    """The surface of a mesh. If the mesh is a file, errors in the block start with its path."""
    if isinstance(mesh, str | PathLike):
        triangles, named = read_mesh(to_path(mesh)), naming(Path(mesh))
    elif hasattr(mesh, "faces"):
        triangles, named = mesh, nullcontext()  # type: ignore[assignment]
    else:
        raise PitqmmError("expected a path, or an object with vertices and faces, such as a trimesh Scene's to_mesh()")
    with named:
        surface = build_surface(triangles.vertices, triangles.faces)
        del triangles
        yield surface


def network_for(names: Sequence[str]) -> str | None:
    """The hashes of the networks that `measure` computes these features with, if any of them needs one."""
    hashes = []
    if {"damage", "roughness_gain", *STRENGTHS}.intersection(names):
        from meshqa.learned.vertex.network import network_hash

        hashes.append(network_hash())
    if set(DEFAULT).intersection(names):
        hashes.append(NETWORK.hash)
    return "+".join(hashes) or None


def measure(surface: Surface, names: Sequence[str]) -> dict[str, float]:
    """The features that `names` lists. With the paper's comes `flat_share`."""
    values: dict[str, float] = {}
    if set(PAPER).intersection(names):
        logs = log_masked_angles(surface.angles)
        values |= dict(zip(PAPER, fit_gamma(logs), strict=True), flat_share=1 - len(logs) / len(surface.angles))
    if set(DEFAULT).intersection(names):
        values |= Shape(look_at(surface.vertices, surface.faces)).features
    if further := [name for name in names if name not in values]:
        from meshqa.learned.vertex.network import vertex_features  # loads SciPy

        found = vertex_features(surface)
        values |= {name: found[name] for name in further}
    return values
