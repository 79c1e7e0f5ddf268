"""The distortion bank: each kind with four strengths, on a whole cloud or one octant."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.normalise import frame_of
from pitqmm.cloud.octants import octants_of
from pitqmm.cloud.spatial import without_duplicates
from pitqmm.data.synth.distortions import (
    add_noise,
    banded,
    blurred,
    cut_holes,
    merge_cells,
    merge_share,
    noisy,
    quantise,
    recoloured,
    remove_share,
    scatter,
    speckled,
    stretched,
    thin,
    through_draco,
    through_octree,
)
from pitqmm.io.cloud import Cloud

GRID = 1000
_SETTLING_ROUNDS = 4


class Kind(NamedTuple):
    apply: Callable[[Cloud, float, float, np.random.Generator], Cloud]
    """Takes the cloud, the strength, the whole cloud's radius and a generator."""
    strengths: tuple[float, ...] = ()
    """Weakest first."""
    local: tuple[int, ...] = ()
    """The levels, from 1, that localisation sets use."""
    paper: int | None = None
    """The level that the paper's localisation uses."""
    needs_colour: bool = False
    leaves_grid: bool = False
    """Whether its result is never rounded."""


def _colours(change: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]) -> Callable[..., Cloud]:
    return lambda cloud, strength, _, rng: recoloured(cloud, lambda rgb: change(rgb, strength, rng))


BANK = {
    "geometry_noise": Kind(lambda c, s, r, rng: add_noise(c, s * r, rng), (0.0015, 0.004, 0.01, 0.02), (2, 3, 4), 3),
    "colour_noise": Kind(_colours(noisy), (2.55, 12, 24, 48), (1, 2, 3), 1, needs_colour=True),
    "quantisation": Kind(lambda c, s, r, _: quantise(c, s * r), (1 / 400, 1 / 256, 1 / 160, 1 / 80), (2, 3, 4), 2),
    "contrast": Kind(_colours(lambda rgb, s, _: stretched(rgb, s)), (1.2, 1.5, 2, 3), (2, 3, 4), 2, needs_colour=True),
    "downsampling": Kind(lambda c, s, r, rng: thin(c, s * r, r, rng), (0.0047, 0.0058, 0.008, 0.014), (2, 3, 4)),
    "holes": Kind(lambda c, s, r, rng: cut_holes(c, s * r, rng), (0.03, 0.046, 0.068, 0.1), (3, 4)),
    "outliers": Kind(lambda c, s, r, rng: scatter(c, s, 0.08 * r, rng), (0.0003, 0.0015, 0.006, 0.025), (3, 4)),
    "colour_blur": Kind(
        lambda c, s, r, _: recoloured(c, lambda rgb: blurred(rgb, c.xyz, s * r)),
        (0.008, 0.018, 0.04, 0.09),
        (3, 4),
        needs_colour=True,
    ),
    "colour_banding": Kind(_colours(lambda rgb, s, _: banded(rgb, s)), (12, 26, 44, 85), (2, 3), needs_colour=True),
    "draco": Kind(lambda c, s, *_: through_draco(c, int(s)), (10, 9, 8, 7)),
    "compression": Kind(
        lambda c, s, r, _: through_octree(c, s * r / 2**16, s), (48, 128, 256, 512), (2, 3), needs_colour=True
    ),
}
"""Lengths are in radii of the cloud, and colours out of 255. In an octant, Draco's loss is just quantisation."""

RATED = {
    "level": Kind(lambda c, s, *_: merge_cells(c, (GRID + 1e-3) / 2**s), (9, 8, 7)),
    "gsigma": Kind(lambda c, s, _, rng: add_noise(c, s, rng) if s else c),
    "tsigma": Kind(_colours(noisy), needs_colour=True),
    "removing_cells": Kind(lambda c, s, *_: recoloured(merge_share(c, s), lambda rgb: rgb & 0xFE)),
    "speckle": Kind(_colours(speckled), needs_colour=True),
    "removal": Kind(lambda c, s, _, rng: remove_share(c, s, rng)),
    "axis_noise": Kind(lambda c, s, _, rng: add_noise(c, s * np.ptp(c.xyz, axis=0), rng), leaves_grid=True),
}
"""The steps of the studies' conditions: WPC's three, with lengths in steps of the grid, and SJTU-PCQA's four."""
KINDS = BANK | RATED | {"recoding": BANK["draco"]._replace(leaves_grid=True)}


class Step(NamedTuple):
    kind: str
    strength: float
    octant: int | None = None


def to_grid(cloud: Cloud, rounded: bool = True) -> Cloud:
    """Scale the longest side to the grid, round if asked, and drop duplicates."""
    low, high = np.array([(axis.min(), axis.max()) for axis in cloud.xyz.T], np.float64).T
    extent = (high - low).max()
    return _finished(Cloud(np.float32((cloud.xyz - low) * (GRID / extent if extent else 0)), cloud.rgb), rounded)


def distort(cloud: Cloud, step: Step, rounded: bool, seed: list[int]) -> Cloud:
    """Apply a step to a cloud from `to_grid`. It is rounded and deduplicated alike, so neither betrays the step.

    Removing points moves the mean, and with it the octants. So the octant is taken around the result's own mean.
    If the octant stays as it was, the cloud itself comes back.
    """
    kind, (centre, radius) = KINDS[step.kind], frame_of(cloud.xyz)

    def apply(part: Cloud) -> Cloud:
        changed = kind.apply(part, step.strength, radius, np.random.default_rng(seed))
        return changed if changed.xyz is part.xyz else _finished(changed, rounded and not kind.leaves_grid)

    if step.octant is None:
        return apply(cloud)
    for _ in range(_SETTLING_ROUNDS):
        inside = octants_of(cloud.xyz, centre) == step.octant
        if inside.all() or not inside.any():
            return apply(cloud) if inside.any() else cloud
        rest, given = cloud.take(np.flatnonzero(~inside)), cloud.take(np.flatnonzero(inside))
        part = apply(given)
        if np.array_equal(part.xyz, given.xyz) and np.array_equal(np.asarray(part.rgb), np.asarray(given.rgb)):
            return cloud
        rgb = None if rest.rgb is None or part.rgb is None else np.concatenate([rest.rgb, part.rgb])
        result, before = Cloud(np.concatenate([rest.xyz, part.xyz]), rgb), centre
        centre, _ = frame_of(result.xyz)
        if np.linalg.norm(centre - before) < 0.005 * radius:
            break
    return result if kind.needs_colour and len(result) == len(cloud) else _finished(result, rounded)


def _finished(cloud: Cloud, rounded: bool) -> Cloud:
    return without_duplicates(Cloud(np.rint(cloud.xyz), cloud.rgb) if rounded else cloud, 2**-8)
