"""Distortions of positions, of colours, and by compression.

Lengths are in the cloud's own units. A colour distortion takes (n, 3) uint8 and returns floats, which `recoloured`
clips, so that a colour never wraps round.
"""

from collections.abc import Callable

import DracoPy
import numba
import numpy as np

from pitqmm.cloud.spatial import find_cells
from pitqmm.io.cloud import YUV, Cloud

_HOLES = 24
_CELLS_CROSSED = 1.3  # by a sampled surface, for each cell's face of its area
_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T


def add_noise(cloud: Cloud, sigma: float | np.ndarray, rng: np.random.Generator) -> Cloud:
    """`sigma` is one length, or one for each axis."""
    return Cloud(cloud.xyz + np.float32(sigma) * rng.standard_normal(cloud.xyz.shape, np.float32), cloud.rgb)


def quantise(cloud: Cloud, step: float) -> Cloud:
    return Cloud(np.rint(cloud.xyz / np.float32(step)) * np.float32(step), cloud.rgb)


def merge_cells(cloud: Cloud, size: float) -> Cloud:
    """One point for each cell, at the mean of those in it."""
    cells = find_cells(cloud.xyz, size)
    rgb = None if cloud.rgb is None else np.rint(cells.means(cloud.rgb)).astype(np.uint8)
    return Cloud(cells.means(cloud.xyz).astype(np.float32), rgb)


def merge_share(cloud: Cloud, share: float) -> Cloud:
    """One point at the middle of each cell, with cells of the size that removes `share` of the points."""
    target, size = (1 - share) * len(cloud), 1 / np.sqrt(1 - share)
    for _ in range(3):  # a surface crosses cells in inverse proportion to their area
        size *= np.sqrt(len(find_cells(cloud.xyz, size).first) / target)
    merged = merge_cells(cloud, size)
    return Cloud(np.float32((np.floor(merged.xyz / size) + 0.5) * size), merged.rgb)


def remove_share(cloud: Cloud, share: float, rng: np.random.Generator) -> Cloud:
    drawn = rng.random(len(cloud), np.float32)
    return cloud.take(np.flatnonzero(drawn >= min(share, float(drawn.max()))))


def surface_area(cloud: Cloud, radius: float) -> float:
    """Estimated from cells of 1/64 of the radius, so it is too small for a cloud that is sparser than those."""
    cell = radius / 64
    return len(find_cells(cloud.xyz, cell).first) * cell**2 / _CELLS_CROSSED


def thin(
    cloud: Cloud, spacing: float, radius: float, rng: np.random.Generator, weights: np.ndarray | float = 1.0
) -> Cloud:
    """Drop points at random, until each has a square of side `spacing`. `weights` favour some of them."""
    area, drawn = surface_area(cloud, radius), rng.random(len(cloud), np.float32) / weights
    return cloud.take(np.flatnonzero(drawn <= max(min(area / spacing**2 / len(cloud), 1), drawn.min())))


def cut_holes(cloud: Cloud, radius: float, rng: np.random.Generator) -> Cloud:
    """Remove balls of about `radius` around random points."""
    centres = cloud.xyz[rng.integers(len(cloud), size=_HOLES)]
    return without_balls(cloud, centres, (radius * rng.uniform(0.6, 1.3, _HOLES)).astype(np.float32))


def without_balls(cloud: Cloud, centres: np.ndarray, radii: np.ndarray) -> Cloud:
    """The cloud stays whole if nothing would be left."""
    x, y, z = centres.T.copy()
    kept = np.flatnonzero(_outside(cloud.xyz, x, y, z, radii))
    return cloud.take(kept) if len(kept) else cloud


def scatter(cloud: Cloud, share: float, sigma: float, rng: np.random.Generator) -> Cloud:
    """Throw a share of the points off the surface."""
    xyz, thrown = cloud.xyz.copy(), np.flatnonzero(rng.random(len(cloud), np.float32) < share)
    xyz[thrown] += rng.normal(0, sigma, (len(thrown), 3))
    return Cloud(xyz, cloud.rgb)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _outside(xyz: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray, radii: np.ndarray) -> np.ndarray:
    outside = np.empty(len(xyz), np.bool_)
    for i in range(len(xyz)):
        hits = 0
        for j in range(len(radii)):
            dx, dy, dz = xyz[i, 0] - x[j], xyz[i, 1] - y[j], xyz[i, 2] - z[j]
            hits += dx * dx + dy * dy + dz * dz < radii[j] * radii[j]
        outside[i] = hits == 0
    return outside


def recoloured(cloud: Cloud, change: Callable[[np.ndarray], np.ndarray]) -> Cloud:
    """A cloud without colours stays as it is."""
    if cloud.rgb is None:
        return cloud
    return Cloud(cloud.xyz, np.rint(change(cloud.rgb)).clip(0, 255).astype(np.uint8))


def noisy(rgb: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return rgb + np.float32(sigma) * rng.standard_normal(rgb.shape, np.float32)


def speckled(rgb: np.ndarray, amplitude: float, rng: np.random.Generator) -> np.ndarray:
    """Uniform noise within the amplitude, on that many percent of the points."""
    struck = rng.random((len(rgb), 1), np.float32) < amplitude / 100
    return rgb + struck * np.float32(amplitude) * (2 * rng.random(rgb.shape, np.float32) - 1)


def stretched(rgb: np.ndarray, gain: float) -> np.ndarray:
    """About each channel's mean."""
    means = np.array([channel.mean() for channel in rgb.T], np.float32)
    return np.float32(gain) * rgb + np.float32(1 - gain) * means


def banded(rgb: np.ndarray, step: float) -> np.ndarray:
    return ((np.arange(256, dtype=np.float32) // step + 0.5) * step)[rgb]


def blurred(rgb: np.ndarray, xyz: np.ndarray, size: float) -> np.ndarray:
    """Spread the colours to the corners of cells of `size`, and interpolate them back."""
    positions = xyz / np.float32(size)
    cells = find_cells(positions, 1)
    corners = find_cells((np.floor(positions[cells.first])[:, None] + _CORNERS).reshape(-1, 3), 1)
    return _blurred(rgb, positions - np.floor(positions), cells.of_point, corners.of_point.reshape(-1, 8))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _blurred(rgb: np.ndarray, fractions: np.ndarray, cells: np.ndarray, corners: np.ndarray) -> np.ndarray:
    sums, out = np.full((corners.max() + 1, 4), 1e-12), np.zeros(rgb.shape, np.float32)
    for gathering in (False, True):
        for i, cell in enumerate(cells):
            x, y, z = fractions[i, 0], fractions[i, 1], fractions[i, 2]
            for k in range(8):
                weight = (x if k & 4 else 1 - x) * (y if k & 2 else 1 - y) * (z if k & 1 else 1 - z)
                corner = corners[cell, k]
                if gathering:
                    for channel in range(3):
                        out[i, channel] += weight / sums[corner, 3] * sums[corner, channel]
                else:
                    for channel in range(3):
                        sums[corner, channel] += weight * rgb[i, channel]
                    sums[corner, 3] += weight
    return out


def through_draco(cloud: Cloud, bits: int) -> Cloud:
    """Draco quantises positions, and keeps colours as they are."""
    encoded = DracoPy.encode(cloud.xyz, quantization_bits=bits, compression_level=0, preserve_order=True)
    return Cloud(np.asarray(DracoPy.decode(encoded).points, np.float32), cloud.rgb)


def through_octree(cloud: Cloud, leaf: float, step: float) -> Cloud:
    """Loss like G-PCC's: points at the middles of an octree's leaves, colours through a quantised Haar transform."""
    merged = merge_cells(cloud, leaf)
    leaves = np.floor(merged.xyz / np.float32(leaf))
    leaves -= (corner := np.array([axis.min() for axis in leaves.T]))

    def coded(rgb: np.ndarray) -> np.ndarray:
        return _decoded(leaves, rgb @ YUV.T, np.ones((len(rgb), 1)), step) @ np.linalg.inv(YUV).T

    return recoloured(Cloud((leaves + corner + np.float32(0.5)) * np.float32(leaf), merged.rgb), coded)


def _decoded(nodes: np.ndarray, colours: np.ndarray, weights: np.ndarray, step: float) -> np.ndarray:
    """Each node is coded against its decoded parent. The more leaves it stands for, the finer its step."""
    if not nodes.any():
        return colours
    parents = find_cells(nodes, 2)
    totals = parents.sums(weights)
    above = _decoded(nodes.take(parents.first, axis=0) // 2, parents.sums(colours * weights) / totals, totals, step)
    predicted, steps = above.take(parents.of_point, axis=0), step / np.sqrt(weights)
    return predicted + np.rint((colours - predicted) / steps) * steps
