"""Roughness at each vertex. No field depends on the mesh's position, size, order or winding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from meshqa.surface import Surface

ANGLE_FLOOR = 2e-3
"""Radians. The floors lie above the rounding of a float32 file, which would otherwise decide a flat region's value."""
OFFSET_FLOOR = 3e-4
"""Mean edge lengths."""


def neighbour_mean(surface: Surface) -> csr_array:
    """The `(n, n)` matrix that averages over each vertex's neighbours, weighted by the faces shared with them."""
    count, (start, stop) = len(surface.vertices), surface.ends.astype(np.int32)
    links = csr_array((np.ones(len(start)), (start, stop)), shape=(count, count))
    links += links.T
    links.data /= np.repeat(links.sum(axis=1), np.diff(links.indptr))
    return links


def diffuse(mean: csr_array, values: np.ndarray, steps: int, rate: float = 0.5) -> np.ndarray:
    """Blur `(n,)` or `(n, c)` values. Each step moves a value the share `rate` of the way to its neighbours' mean."""
    for _ in range(steps):
        values = mean @ values if rate == 1 else rate * (mean @ values) + (1 - rate) * values
    return values


def log_size(values: np.ndarray, floor: float = ANGLE_FLOOR) -> np.ndarray:
    """The logarithm of the absolute values, which levels off smoothly at `floor`."""
    return 0.5 * np.log(values * values + floor * floor)


@dataclass(frozen=True)
class Roughness:
    """Fields of `(n,)` values on the vertices of a surface, each computed when it is first used."""

    surface: Surface

    @cached_property
    def neighbours(self) -> csr_array:
        return neighbour_mean(self.surface)

    @cached_property
    def edge(self) -> float:
        """The mean edge length, which is the unit of every length here."""
        return float(self.surface.sides.mean())

    @cached_property
    def log_areas(self) -> np.ndarray:
        return log_size(self.surface.vertex_areas / self.edge**2, 1e-4)

    @cached_property
    def normals(self) -> np.ndarray:
        """`(n, 3)`, outward and of unit length, or shorter where the faces around a vertex cancel."""
        surface = self.surface
        weights = surface.areas * surface.outward / self.edge**2
        sums = [surface.sum_at(surface.ends[0], np.repeat(axis * weights, 3)) for axis in surface.normals.T]
        normals = self.neighbours @ np.stack(sums, axis=1)
        return normals / np.sqrt(np.einsum("ij,ij->i", normals, normals) + 1e-8)[:, None]

    @cached_property
    def valences(self) -> np.ndarray:
        """The number of hinges at each vertex."""
        return np.bincount(self._hinge_ends, minlength=len(self.surface.vertices))

    @cached_property
    def _hinge_ends(self) -> np.ndarray:
        return self.surface.ends.take(self.surface.hinges, axis=1).ravel()

    def around(self, values: np.ndarray) -> np.ndarray:
        """The mean of `(k,)` values of hinges around each vertex."""
        return self.surface.sum_at(self._hinge_ends, np.tile(values, 2)) / np.maximum(self.valences, 1)

    def blurred(self, values: np.ndarray, steps: int) -> np.ndarray:
        """`values` averaged over about `sqrt(steps)` rings of neighbours."""
        return diffuse(self.neighbours.astype(values.dtype, copy=False), values, steps, rate=1)

    def detail(self, values: np.ndarray) -> np.ndarray:
        """How far each value lies above the mean of its neighbours."""
        return values - self.neighbours @ values

    @cached_property
    def scales(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The logarithm of the fine, medium and coarse parts of the mean signed angle at each vertex, in radians."""
        lengths = self.surface.sides.ravel()[self.surface.hinges] / self.edge
        bend = self.around(self.surface.signed_angles * lengths) / np.maximum(self.around(lengths), 1e-12)
        near = self.blurred(bend, 1)
        far = self.blurred(near, 2)
        return log_size(bend - near), log_size(near - far), log_size(far)

    @cached_property
    def offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of the move along its normal that best flattens each vertex's hinges, and how well it does.

        Noise bends a small triangle more than a large one, so angles confuse it with the triangulation. Offsets
        don't: under noise they are the same everywhere. The second field is the correlation, from 0 to 1, between
        the angles and those that the move alone would cause; it is high for a lone bump and low on a curve.
        """
        surface = self.surface
        ours, theirs = surface.hinges, surface.twins[surface.hinges]
        cotangents, starts = surface.cotangents, surface.ends[0]
        # How fast a hinge's angle grows as each of its four vertices rises, times the hinge's length.
        at_start, at_stop = np.roll(cotangents, -1, axis=1).ravel(), np.roll(cotangents, 1, axis=1).ravel()
        far_at_start = np.where(starts[ours] == starts[theirs], at_start[theirs], at_stop[theirs])
        near_sum, far_sum = at_start[ours] + at_stop[ours], at_start[theirs] + at_stop[theirs]
        slopes = np.stack([at_stop[ours] + far_sum - far_at_start, at_start[ours] + far_at_start, -near_sum, -far_sum])
        apexes = np.roll(surface.faces, 1, axis=1).ravel()
        corners = np.concatenate([self._hinge_ends, apexes[ours], apexes[theirs]])

        norms = np.sqrt(np.einsum("ij,ij->j", slopes, slopes))
        slopes /= norms
        heights = surface.signed_angles * surface.sides.ravel()[ours] / (norms * self.edge)
        stiffness = surface.sum_at(corners, (slopes * slopes).ravel()) + 1e-12
        offsets = surface.sum_at(corners, (slopes * heights).ravel()) / stiffness
        energy = surface.sum_at(corners, np.tile(heights**2 + OFFSET_FLOOR**2, 4)) + 1e-12
        return log_size(offsets, OFFSET_FLOOR), np.sqrt((offsets**2 + OFFSET_FLOOR**2 / 10) * stiffness / energy)
