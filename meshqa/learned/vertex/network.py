"""The vertex features. Most come from a small network that reads the vertices' fields and estimates the distortion.

It averages over the surface twice. The second pass knows the result of the first, and so can ask whether a vertex
is rough for this object.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from meshqa.feature_sets import AMOUNTS, STRENGTHS
from meshqa.learned.vertex.fields import vertex_fields, vertex_weights
from meshqa.learned.vertex.roughness import Roughness
from meshqa.surface import Surface

WEIGHTS = Path(__file__).with_name("network.safetensors")
"""Saved models were fitted on this network's outputs, so they are refused with other weights."""

KINDS = ("pristine", "noise", "noise_rough", "noise_smooth", "smoothing", "quantisation", "simplification")

LIMIT = 5.0
"""Fields are clipped at this many standard deviations."""
MOST_FACES = 200_000
"""More faces than this tell the network nothing further."""
CHUNK = 2048
"""Vertices at a time, so that the activations stay in the processor's cache."""


class Estimates(NamedTuple):
    damage: np.ndarray
    """`1 - exp(-2 FMPD)`, which spreads the training meshes about evenly from 0 to 1. An estimate may lie beyond."""
    level: np.ndarray
    """The strength of the distortion: 0 for none, and 1 to 4 for the starter's strengths."""
    gain: np.ndarray
    """Ten times FMPD's global roughness, less the original's."""
    kinds: np.ndarray
    """A logit for each of `KINDS`."""


def vertex_features(surface: Surface) -> dict[str, float]:
    """By name. All are positive."""
    rough = Roughness(surface)
    weights = vertex_weights(rough)
    estimates = estimate(vertex_fields(rough), weights, len(surface.faces))
    features = {"damage": 5**estimates.damage, "roughness_gain": np.exp(estimates.gain)}
    for name in STRENGTHS:
        features[name] = 1 + max(estimates.level, 0) * estimates.kinds[[kind.startswith(name) for kind in KINDS]].sum()
    features |= {name: np.exp(weights @ logs) for name, logs in zip(AMOUNTS, rough.scales, strict=True)}
    features["triangle_quality"] = surface.qualities.mean()
    features["vertex_area"] = np.exp(np.average(rough.log_areas, weights=surface.vertex_areas))
    return {name: float(value) for name, value in features.items()} | {"faces": len(surface.faces)}


def _forward(
    weights: Mapping[str, np.ndarray], chunks: Sequence[tuple[np.ndarray, np.ndarray]], size: np.ndarray
) -> Estimates:
    """`chunks` has `(n, FIELDS)` standardised fields with `(1, n)` shares."""

    def layer(name: str, inputs: np.ndarray) -> np.ndarray:
        return inputs @ weights[name] + weights[f"{name}_bias"]

    def mean(name: str, context: np.ndarray | float) -> np.ndarray:
        bias = weights[f"{name}_1_bias"] + context
        sums = [shares @ _silu(layer(f"{name}_2", _silu(x @ weights[f"{name}_1"] + bias))) for x, shares in chunks]
        return np.sum(sums, axis=0)

    summary = _silu(layer("summary", mean("first", 0)) + size * weights["size"])
    hidden = _silu(layer("head_1", mean("second", layer("context", summary))) + layer("skip", summary))
    outputs = layer("outputs", _silu(layer("head_2", hidden)))[..., 0, :]
    return Estimates(outputs[..., 0], outputs[..., 1], outputs[..., 2], outputs[..., 3:])


def estimate(fields: np.ndarray, shares: np.ndarray, faces: int) -> Estimates:
    """The mean estimates of the members of the ensemble, with probabilities for `kinds`. `fields` is overwritten."""
    (mean, deviation), members = _load()
    chunks = [(fields[i : i + CHUNK], shares[None, i : i + CHUNK].astype("f4")) for i in range(0, len(fields), CHUNK)]
    for chunk, _ in chunks:
        chunk[:] = np.clip((chunk - mean) / deviation, -LIMIT, LIMIT)
    size = np.log(min(faces, MOST_FACES) / 16_000).astype(np.float32)
    each = [_forward(member, chunks, size) for member in members]
    damage, level, gain, logits = (np.array(values, float) for values in zip(*each, strict=True))
    kinds = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    return Estimates(damage.mean(), level.mean(), gain.mean(), kinds.mean(axis=0))


@cache
def network_hash() -> str:
    """Names the weights at hand."""
    return hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()[:16]


@cache
def _load() -> tuple[np.ndarray, list[dict[str, np.ndarray]]]:
    """The mean and deviation of the fields, and the weights of each member."""
    arrays = load_file(WEIGHTS)
    scaling = arrays.pop("scaling")
    return scaling, [dict(zip(arrays, member, strict=True)) for member in zip(*arrays.values(), strict=True)]


def _silu(values: np.ndarray) -> np.ndarray:
    """In place, through tanh, which NumPy vectorises well."""
    values *= 0.5
    values += values * np.tanh(values)
    return values
