"""Pristine clouds from a source. Variant 0 is the source as WPC would have it; the others vary it without harm."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numba
import numpy as np
from scipy.spatial.transform import Rotation

from pitqmm.cloud.normalise import normalise
from pitqmm.cloud.statistics.bulk import bulk_radius
from pitqmm.data.synth.bank import GRID, to_grid
from pitqmm.data.synth.distortions import recoloured, thin
from pitqmm.data.synth.voxels import voxelise
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_file, read_source

_DENSEST, SPARSEST = 0.0017, 0.004
"""The root of the area for each point, in radii of the bulk. A million points on a ball have 0.0035."""
_WAVES = 16
_MOTTLES = (1.5, 3.0, 7.0, 20.0)  # the sizes of the specks in a capture's colours, in voxels

Gridding = Literal["some", "none", "watertight", "coarse"]
WATERTIGHT = ("watertight", "coarse")


@dataclass(frozen=True)
class Variant:
    source: Path
    number: int
    points: int
    seed: int
    partial: bool = False
    grid: Gridding = "some"
    most_points: int | None = None

    @property
    def name(self) -> str:
        return self.source.stem + (f"_v{self.number}" if self.number else "")

    @property
    def entropy(self) -> list[int]:
        return [self.seed, zlib.crc32(os.fsencode(self.source.stem)), self.number]

    @property
    def colourless(self) -> bool:
        return self.number % 4 == 2

    @property
    def rounded(self) -> bool:
        """Whether the points lie on the grid."""
        if self.grid != "some":
            return self.grid in WATERTIGHT
        return not self.number or np.random.default_rng([*self.entropy, 1]).random() < 0.3

    def make(self) -> Cloud:
        return self._watertight() if self.grid in WATERTIGHT else self._sampled()

    def _sampled(self) -> Cloud:
        cloud = read_file(self.source, points=self.points, seed=self.seed + self.number).cloud
        if self.number:
            rng = np.random.default_rng(self.entropy)
            cloud = _reshaped(_part_of(cloud, rng) if self.partial else cloud, rng)
            cloud = Cloud(cloud.xyz) if self.colourless else recoloured(cloud, lambda rgb: _repainted(rgb, rng))
        return to_grid(cloud, self.rounded)

    def _watertight(self) -> Cloud:
        """Variants differ in pose, size, the shell's thickness and colour. A cloud keeps its points."""
        source, rng = read_source(self.source), np.random.default_rng(self.entropy)
        if isinstance(source, Cloud):
            cloud = Cloud(source.xyz.astype(np.float32), source.rgb) if _fills_grid(source.xyz) else to_grid(source)
        elif self.number or self.grid == "coarse":
            turn = Rotation.random(rng=rng) if rng.random() < 0.6 else Rotation.create_group("O")[rng.integers(24)]
            grid, thickness = int(rng.integers(930, 1024)), rng.uniform(0, 1.2)
            if self.grid == "coarse":
                grid, thickness = int(rng.integers(320, 600)), rng.uniform(0.3, 2)
            cloud = voxelise(source, turn.as_matrix(), grid, thickness, self.most_points, rng)
        else:
            cloud = voxelise(source, np.eye(3), GRID, 0.3, self.most_points, rng)
        if self.colourless:
            return Cloud(cloud.xyz)
        return recoloured(cloud, lambda rgb: _mottled(_repainted(rgb, rng), cloud.xyz, rng)) if self.number else cloud


def _fills_grid(xyz: np.ndarray) -> bool:
    """Whether the points are a capture on a 10-bit grid already, which scaling would leave with gaps."""
    return bool(xyz.min() >= 0 and xyz.max() < 1024 and np.ptp(xyz, axis=0).max() > 0.8 * GRID and not (xyz % 1).any())


def _part_of(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """A round or narrow piece of the surface. Its edge, clean or frayed into islands, is where a capture ends."""
    xyz = normalise(cloud.xyz)
    xyz -= xyz[rng.integers(len(xyz))]
    across = np.abs(xyz @ _direction(rng))
    beyond = np.maximum(np.linalg.norm(xyz, axis=1) - rng.uniform(0.7, 1.1), across - rng.uniform(0.15, 0.8))
    frequencies = np.geomspace(8, rng.uniform(60, 300), _WAVES)
    waves = np.float32(Rotation.random(_WAVES, rng=rng).as_matrix()[:, 0].T * frequencies)
    heights = np.float32(rng.choice([0.01, 0.1, 0.2, 0.35]) / np.sqrt(frequencies))
    near = np.flatnonzero(np.abs(beyond) < heights.sum())
    beyond[near] += np.sin(xyz[near] @ waves) @ heights
    return cloud.take(np.flatnonzero(beyond <= max(0, beyond.min())))


def _reshaped(cloud: Cloud, rng: np.random.Generator) -> Cloud:
    """Turned, sometimes cut open, and thinned a little, more on one side: that moves the mean, as a local loss does."""
    direction = _direction(rng)
    if rng.random() < 0.25:
        cloud = cloud.take(np.flatnonzero(normalise(cloud.xyz) @ direction > rng.uniform(-0.5, -0.01)))
    xyz, spacing = normalise(cloud.xyz), SPARSEST * (_DENSEST / SPARSEST) ** (rng.random() ** 1.5)
    cloud = thin(
        Cloud(xyz, cloud.rgb), spacing * bulk_radius(xyz), 1, rng, 1 + rng.uniform(-0.35, 0.35) * (xyz @ direction)
    )
    turn = Rotation.random(rng=rng) if rng.random() < 0.7 else Rotation.create_group("O")[rng.integers(24)]
    return Cloud(cloud.xyz @ np.float32(turn.as_matrix()), cloud.rgb)


def _direction(rng: np.random.Generator) -> np.ndarray:
    return Rotation.random(rng=rng).as_matrix()[0].astype(np.float32)


def _repainted(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Other hues and tones and, for some, a faint grain such as real scans have and sampled textures lack."""
    tones = (255 * rng.uniform(0.8, 1) * np.linspace(0, 1, 256) ** np.exp(rng.uniform(-0.3, 0.3))).astype(np.float32)
    saturation = rng.uniform(0.5, 1.1)
    mixing = np.float32(saturation * np.eye(3)[rng.permutation(3)] + (1 - saturation) / 3)
    grain = np.float32(rng.uniform(0.5, 3) if rng.random() < 0.4 else 0.3)
    return tones[rgb] @ mixing + grain * rng.standard_normal((len(rgb), 1), np.float32)


def _mottled(rgb: np.ndarray, xyz: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For most, the fine shading and weave that a camera sees on a real surface, and that a small texture lacks."""
    strength = rng.uniform(0, 0.09)
    if rng.random() >= 0.75:
        strength = 0.0
    field, change = rng.standard_normal((32, 32, 32, 3), np.float32), np.zeros(rgb.shape, np.float32)
    field = field[..., :1] + np.float32(rng.uniform(0, 0.35)) * field  # mostly light and dark
    for size in _MOTTLES:
        cells = xyz @ np.float32(Rotation.random(rng=rng).as_matrix() / size) + np.float32(2048)
        _add_noise_field(field, cells, strength * rng.uniform(0.1, 1), change)
    return rgb + change * (0.7 * rgb + 30)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add_noise_field(field: np.ndarray, cells: np.ndarray, strength: float, out: np.ndarray) -> None:
    """Interpolate a periodic (32, 32, 32, 3) field at (n, 3) positive positions."""
    for i in range(len(cells)):
        x, y, z = int(cells[i, 0]), int(cells[i, 1]), int(cells[i, 2])
        for k in range(8):
            cx, cy, cz = x + (k >> 2), y + (k >> 1 & 1), z + (k & 1)
            weight = (1 - abs(cells[i, 0] - cx)) * (1 - abs(cells[i, 1] - cy)) * (1 - abs(cells[i, 2] - cz))
            for channel in range(3):
                out[i, channel] += strength * weight * field[cx & 31, cy & 31, cz & 31, channel]
