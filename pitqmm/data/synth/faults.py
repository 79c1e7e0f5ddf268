"""Faults of any strength, each with the cause that a user would call it by and what it costs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.normalise import frame_of
from pitqmm.cloud.statistics.bulk import bulk_radius
from pitqmm.common import causes
from pitqmm.data.synth.bank import Step, distort
from pitqmm.data.synth.conditions import study_conditions
from pitqmm.data.synth.distortions import recoloured, surface_area, without_balls
from pitqmm.data.synth.encoders import Encoders
from pitqmm.io.cloud import Cloud

STUDIES = ("wpc", "mpeg")
_MOST_HOLES = 200


class Fault(NamedTuple):
    name: str
    cause: str
    apply: Callable[[Cloud], Cloud]
    turn: float
    """Several faults are applied in this order, so that a later one does not wipe out an earlier one."""
    amount: float = np.nan
    """In the unit that `causes.WITH_AMOUNTS` gives."""
    coded: bool = False
    """Whether it is a codec's: then `cause` is that of its loss of shape, and it compresses the colours too."""
    sites: np.ndarray | None = None
    """(n, 4) centres and radii, for a fault that harms only the surroundings of those balls."""


class Faults:
    """Draws faults for one pristine cloud. Strengths run from barely visible to ruinous."""

    def __init__(self, cloud: Cloud, rounded: bool, rng: np.random.Generator) -> None:
        self._cloud, self._rounded, self._rng = cloud, rounded, rng
        self.radius = bulk_radius(cloud.xyz)
        self.area = surface_area(cloud, self.radius)

    def draw(self, cause: str) -> Fault:
        """For any cause but `SHAPE_COMPRESSION`, which only codecs leave."""
        return {
            causes.SPARSE: self._sparse,
            causes.COARSE_GRID: self._coarse_grid,
            causes.GEOMETRY_NOISE: self._geometry_noise,
            causes.HOLES: self._holes,
            causes.OUTLIERS: self._outliers,
            causes.COLOUR_NOISE: self._colour_noise,
            causes.COLOUR_COMPRESSION: self._colour_compression,
            causes.BLUR: self._blur,
        }[cause]()

    def coded(self, kind: str, encoders: Encoders) -> Fault:
        """One of the studies' conditions of the kind `octree`, `trisoup` or `vpcc`."""
        conditions = study_conditions(STUDIES[int(self._rng.random() < 0.6)], (kind,), True)
        condition = conditions[self._rng.integers(len(conditions))]
        assert condition.codec
        cause = causes.COARSE_GRID if kind == "octree" else causes.SHAPE_COMPRESSION
        return Fault(kind, cause, encoders.encoding(*condition.codec), 0, coded=True)

    def _sparse(self) -> Fault:
        if self._rng.random() < 0.35:
            return self._step("level", self._rng.uniform(6.3, 9), causes.SPARSE, 4)
        return self._step("removal", 1 - self._between(0.015, 0.7 if self._rounded else 0.4), causes.SPARSE, 4)

    def _coarse_grid(self) -> Fault:
        kind, strength = [
            ("quantisation", self._between(1 / 350, 1 / 40)),
            ("recoding", int(self._rng.choice([6, 7, 8, 8, 9, 9, 10]))),
            ("removing_cells", 1 - self._between(0.03, 0.7)),
        ][self._rng.integers(3)]
        return self._step(kind, strength, causes.COARSE_GRID, int(self._rng.choice([3, 3, 7])))

    def _geometry_noise(self) -> Fault:
        sigma, extents = self._between(0.001, 0.028), np.ptp(self._cloud.xyz, axis=0)
        if self._rng.random() < 0.25:
            strength = sigma * self.radius / np.sqrt(np.square(extents).mean())
            return self._step("axis_noise", strength, causes.GEOMETRY_NOISE, 6, sigma)
        return self._step("gsigma", sigma * self.radius, causes.GEOMETRY_NOISE, 6, sigma)

    def _holes(self) -> Fault:
        share, radius = self._between(0.01, 0.35), self._between(0.015, 0.13) * self.radius
        count = int(np.clip(share * self.area / (np.pi * radius**2), 2, _MOST_HOLES))
        centres = self._cloud.xyz[self._rng.integers(len(self._cloud), size=count)]
        radii = (radius * self._rng.uniform(0.6, 1.3, count)).astype(np.float32)
        lost = -np.expm1(-np.pi * np.square(radii).sum() / self.area)
        sites = np.column_stack([centres, radii])
        return Fault("holes", causes.HOLES, lambda cloud: without_balls(cloud, centres, radii), 5, lost, sites=sites)

    def _outliers(self) -> Fault:
        """Thrown off the surface or, for some, anywhere in the object's box."""
        share, xyz = self._between(0.0003, 0.05), self._cloud.xyz
        strays = self._cloud.take(self._rng.integers(len(xyz), size=int(share * len(xyz)) + 1))
        if self._rng.random() < 0.25:
            moved = self._rng.uniform(xyz.min(axis=0), xyz.max(axis=0), strays.xyz.shape)
        else:
            moved = strays.xyz + self._rng.normal(0, self._between(0.03, 0.2) * self.radius, strays.xyz.shape)
        strays = Cloud(np.float32(np.rint(moved) if self._rounded else moved), strays.rgb)
        sites = np.column_stack([strays.xyz, np.zeros(len(strays), np.float32)])
        return Fault("outliers", causes.OUTLIERS, lambda cloud: joined(cloud, strays), 5.5, share, sites=sites)

    def _colour_noise(self) -> Fault:
        """In each channel by itself, on some of the points, or in the brightness alone."""
        sigma, kind = self._between(5, 55), self._rng.random()
        if kind < 0.6:
            return self._step("colour_noise", sigma, causes.COLOUR_NOISE, 8, sigma)
        if kind < 0.8:
            amplitude = self._rng.uniform(25, 90)
            return self._step("speckle", amplitude, causes.COLOUR_NOISE, 8, amplitude * np.sqrt(amplitude / 300))
        rng = self._rng.spawn(1)[0]

        def grainy(cloud: Cloud) -> Cloud:
            return recoloured(cloud, lambda rgb: rgb + sigma * rng.standard_normal((len(rgb), 1), np.float32))

        return Fault("grain", causes.COLOUR_NOISE, grainy, 8, sigma)

    def _colour_compression(self) -> Fault:
        if self._rng.random() < 0.5:
            return self._step("colour_banding", self._between(16, 90), causes.COLOUR_COMPRESSION, 2)
        return self._step("compression", self._between(48, 512), causes.COARSE_GRID, 0)._replace(coded=True)

    def _blur(self) -> Fault:
        cell = self._between(0.01, 0.1) * self.radius / frame_of(self._cloud.xyz)[1]
        return self._step("colour_blur", cell, causes.BLUR, 1)

    def _step(self, kind: str, strength: float, cause: str, turn: float, amount: float = np.nan) -> Fault:
        rounded, seed = self._rounded and self._rng.random() < 0.5, [int(self._rng.integers(2**32))]
        return Fault(kind, cause, lambda cloud: distort(cloud, Step(kind, strength), rounded, seed), turn, amount)

    def _between(self, low: float, high: float) -> float:
        return float(np.exp(self._rng.uniform(np.log(low), np.log(high))))


def joined(first: Cloud, second: Cloud) -> Cloud:
    rgb = None if first.rgb is None or second.rgb is None else np.concatenate([first.rgb, second.rgb])
    return Cloud(np.concatenate([first.xyz, second.xyz]), rgb)
