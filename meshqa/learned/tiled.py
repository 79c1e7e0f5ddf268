"""A small network that judges a mesh from statistics of its tiles. One judges the shape, and another the texture.

It describes each tile, pools the descriptions, and reads the loss and its causes from them and from statistics of the
whole mesh. `tools/mesh_starter` trains it through the same `forward`, on tensors.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

LIMIT = 5.0
"""Statistics are clipped at this many standard deviations."""

Array = Any
"""Of NumPy or of torch."""


class Statistics(NamedTuple):
    tiles: Array
    """`(..., t, a)`."""
    weights: Array
    """`(..., t)`, the tiles' shares, which sum to 1."""
    whole: Array
    """`(..., b)`."""


class Estimate(NamedTuple):
    loss: Array
    """See `labels.py`."""
    causes: Array
    """`(..., causes)`, each one's share of the loss. From `forward`, they are logits."""
    local: Array
    """`(..., t)`, the loss of a mesh that is all like each tile."""

    def by_cause(self, names: Sequence[str]) -> dict[str, float]:
        """One mesh's loss, split into parts that add as squares."""
        return dict(zip(names, (self.loss * np.sqrt(self.causes)).tolist(), strict=True))


def forward(
    weights: Mapping[str, Array],
    statistics: Statistics,
    softplus: Callable[[Array], Array],
    tanh: Callable[[Array], Array],
) -> Estimate:
    def layer(name: str, inputs: Array) -> Array:
        return inputs @ weights[name] + weights[f"{name}_bias"]

    def gate(values: Array) -> Array:
        return values * (0.5 + 0.5 * tanh(values))

    def standardised(name: str, values: Array) -> Array:
        return ((values - weights[f"{name}_mean"]) / weights[f"{name}_deviation"]).clip(-LIMIT, LIMIT)

    tiles, shares = standardised("tiles", statistics.tiles), statistics.weights[..., None]
    described = gate(layer("tile_2", gate(layer("tile_1", tiles))))
    pooled = layer("pooled", (described * shares).sum(-2)) + layer("means", (tiles * shares).sum(-2))
    hidden = gate(layer("head", gate(pooled + layer("whole", standardised("whole", statistics.whole)))))
    local = softplus(layer("local", described)[..., 0])
    return Estimate(softplus(layer("loss", hidden)[..., 0]), layer("causes", hidden), local)


class Network:
    """An ensemble, whose members are stacked in one file."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()[:16]

    def __call__(self, statistics: Statistics) -> Estimate:
        each = [
            forward(member, statistics, lambda values: np.logaddexp(0, values), np.tanh) for member in self._members
        ]
        losses, logits, local = (np.array(values) for values in zip(*each, strict=True))
        shares = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        return Estimate(losses.mean(axis=0), shares.mean(axis=0), local.mean(axis=0))

    def local(self, tiles: np.ndarray) -> np.ndarray:
        """`(t,)`, the loss of each of `(t, a)` tiles, which depends on nothing else."""
        return self(Statistics(tiles, np.zeros(len(tiles), np.float32), self._members[0]["whole_mean"])).local

    @cached_property
    def _members(self) -> list[dict[str, np.ndarray]]:
        arrays = {name: array.astype(np.float32) for name, array in load_file(self.path).items()}
        return [dict(zip(arrays, member, strict=True)) for member in zip(*arrays.values(), strict=True)]
