"""Clouds whose faults are known, all over or in a region, to teach and test the causes and the heat map."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.spatial import Grid
from pitqmm.common import causes
from pitqmm.common.causes import CAUSES, WITH_AMOUNTS
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.faults import Fault, Faults, joined
from pitqmm.data.synth.labels import PRISTINE, Reference, pseudo_label
from pitqmm.data.synth.variants import SPARSEST, Variant
from pitqmm.io.cloud import Cloud

_WAVES = 4
_NINE_BITS = 0.3  # the severity of a `coarse` variant's own grid
_AT_A_SITE, _SITE_REACH = 0.8, 0.04  # the damage beside a hole or an outlier, and how far it reaches, in radii


class Mix(NamedTuple):
    """How many cases of each sort a variant gives, besides the pristine one."""

    singles: int
    pairs: int
    regions: int
    codecs: tuple[str, ...] = ()
    """The studies' kinds, each of which adds a single."""


class Region:
    """A share of a surface, of any shape and perhaps in several parts: where a sum of random waves is high."""

    def __init__(self, xyz: np.ndarray, radius: float, rng: np.random.Generator) -> None:
        self.share = rng.uniform(0.08, 0.5)
        self._waves = np.float32(rng.normal(0, rng.uniform(0.7, 4) / radius, (3, _WAVES)))
        self._phases = np.float32(rng.uniform(0, 2 * np.pi, _WAVES))
        self._level = np.quantile(self._height(xyz[rng.integers(len(xyz), size=2000)]), 1 - self.share)

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        return self._height(xyz) > self._level

    def _height(self, xyz: np.ndarray) -> np.ndarray:
        return np.sin(xyz.astype(np.float32) @ self._waves + self._phases) @ np.ones(_WAVES, np.float32)


class Layer(NamedTuple):
    fault: Fault
    errors: np.ndarray
    """The full-reference `Errors` of the fault alone, all over."""
    region: Region | None = None

    def severities(self, share: float = 1.0) -> np.ndarray:
        """For each of `CAUSES`, the share of a pristine label that the fault takes, when on `share` of the surface."""
        severities, errors = np.zeros(len(CAUSES)), self.errors * np.sqrt(share)
        if self.fault.coded:
            severities[CAUSES.index(causes.COLOUR_COMPRESSION)] = _severity(errors * [0, 0, 1])
        if self.fault.cause not in causes.OF_COLOUR:  # moving or losing points changes the colours at a place too
            errors = errors * [1, 1, 0]
        severities[CAUSES.index(self.fault.cause)] = _severity(errors)
        return severities


class Case(NamedTuple):
    cloud: Cloud
    layers: Sequence[Layer]
    own: np.ndarray
    """The severities of the pristine variant itself, which may be coarse or sparse."""
    radius: float

    @property
    def severities(self) -> np.ndarray:
        """From 0 to 1, for each of `CAUSES`."""
        each = [layer.severities(layer.region.share if layer.region else 1) for layer in self.layers]
        return _combined(np.array([self.own, *each]))

    @property
    def amounts(self) -> np.ndarray:
        """For each of `WITH_AMOUNTS`; NaN where the cloud does not have it all over."""
        known = {layer.fault.cause: layer.fault.amount for layer in self.layers if not layer.region}
        return np.array([known.get(cause, np.nan) for cause in WITH_AMOUNTS])

    def damage(self, xyz: np.ndarray) -> np.ndarray:
        """From 0 to 1, at (n, 3) places."""
        parts = [np.full(len(xyz), _combined(self.own))]
        for layer in self.layers:
            sites, region = layer.fault.sites, layer.region
            if sites is None:
                parts.append(_combined(layer.severities()) * (region.holds(xyz) if region else np.ones(len(xyz))))
            elif len(sites := sites[region.holds(sites[:, :3])] if region else sites):
                nearest = sites[Grid(np.ascontiguousarray(sites[:, :3])).nearest(xyz, 4)]
                gaps = (np.linalg.norm(nearest[..., :3] - xyz[:, None], axis=2) - nearest[..., 3]).min(axis=1)
                parts.append(_AT_A_SITE * np.exp(-np.square(gaps.clip(min=0) / (_SITE_REACH * self.radius))))
        return _combined(np.array(parts))


def cases_of(variant: Variant, mix: Mix, encoders: Encoders) -> Iterator[Case]:
    """The pristine cloud; single faults; pairs of those, a third of them with a third; and some in a region.

    Without any encoder, the codecs are left out.
    """
    cloud, rng = variant.make(), np.random.default_rng([*variant.entropy, 3])
    faults, reference = Faults(cloud, variant.rounded, rng), Reference(cloud)
    own = np.zeros(len(CAUSES))
    own[CAUSES.index(causes.COARSE_GRID)] = _NINE_BITS * (variant.grid == "coarse")
    if not variant.rounded:
        excess = max(faults.area / len(cloud) / faults.radius**2 - SPARSEST**2, 0)
        own[CAUSES.index(causes.SPARSE)] = _severity(np.array([np.sqrt(excess / np.pi), 0, 0]))
    yield Case(cloud, (), own, faults.radius)

    left_out = {causes.SHAPE_COMPRESSION, *(causes.OF_COLOUR if cloud.rgb is None else ())}
    chosen = rng.permutation([cause for cause in CAUSES if cause not in left_out])[: mix.singles]
    drawn = [faults.coded(kind, encoders) for kind in mix.codecs if encoders.commands and cloud.rgb is not None]
    drawn += map(faults.draw, chosen)
    layers, alone = [], {}
    for fault in drawn:
        alone[fault.apply] = single = fault.apply(cloud)
        tolerated = SPARSEST if fault.name == "removal" and not variant.rounded else 0.0
        layers.append(Layer(fault, np.array(reference.errors(single, tolerated))))
        yield Case(single, layers[-1:], own, faults.radius)

    def case(*picked: Layer) -> Case:
        result = cloud
        for layer in sorted(picked, key=lambda layer: layer.fault.turn):
            changed = alone[layer.fault.apply] if result is cloud else layer.fault.apply(result)
            result = _spliced(result, changed, layer.region) if layer.region else changed
        return Case(result, picked, own, faults.radius)

    def pick(count: int) -> list[Layer]:
        """Of different causes. At most one is a codec's, since a second encoding would hide the first."""
        distinct: dict[str, Layer] = {}
        for layer in (layers[i] for i in rng.permutation(len(layers))):
            distinct.setdefault("codec" if layer.fault.coded else layer.fault.cause, layer)
        return list(distinct.values())[:count]

    for number in range(mix.pairs):
        yield case(*pick(3 if number % 3 == 2 else 2))
    for number in range(mix.regions):
        first, *others = pick(2 if number % 3 == 2 else 1)
        yield case(first._replace(region=Region(cloud.xyz, faults.radius, rng)), *others)


def _spliced(outside: Cloud, inside: Cloud, region: Region) -> Cloud:
    kept, taken = np.flatnonzero(~region.holds(outside.xyz)), np.flatnonzero(region.holds(inside.xyz))
    return joined(outside.take(kept), inside.take(taken)) if len(kept) and len(taken) else inside


def _severity(errors: np.ndarray) -> float:
    return 1 - float(pseudo_label(errors)) / PRISTINE


def _combined(severities: np.ndarray) -> np.ndarray:
    """Along the first axis. Each takes its share of what the others leave."""
    return 1 - np.prod(1 - severities, axis=0)
