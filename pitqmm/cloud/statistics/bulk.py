"""The bulk of a cloud: its distinct points without the distant ones, in a frame that neither kind can move.

Lengths are in *radii*: those of a ball with the same variance along the cloud's longest axis. An object that fills a
window of 1,000 pixels has a radius of about 500, whatever its shape.
"""

from typing import NamedTuple

import numba
import numpy as np

from pitqmm.cloud.spatial import find_cells, first_equal_rows
from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import GREY, Cloud

FEWEST_POINTS = 100
VOXEL = 1 / 64
_CORE, _REACH = 2.2, 6.0  # in root mean square distances: the points that set the frame, and those that are kept
_ROUNDS = 30
_FAR = 16  # in radii; nothing within the reach lies so far out
_DENSEST, _FINE_VOXEL = 150, 1 / 512  # points a voxel, which is over two a pixel; a denser cloud looks the same
_OFF_CENTRE = np.array([0.0031, 0.0047, 0.0059])  # keeps a symmetric object's lattice off the voxels' walls


class Bulk(NamedTuple):
    """All on the principal axes, in radii."""

    xyz: np.ndarray
    """(n, 3) float32."""
    rgb: np.ndarray
    """(n, 3) uint8."""
    voxels: np.ndarray
    """(v, 3) float32, the mean position in each occupied voxel."""
    voxel_colours: np.ndarray
    """(v, 3) float32, from 0 to 255."""
    counts: np.ndarray
    """(v,) points in each."""
    dropped: int
    """Points that repeat a position, or lie far away."""
    repeated: float
    """The share of the positions that held more than one point."""
    centre: np.ndarray
    """(3,) float64, in the file's coordinates."""
    axes: np.ndarray
    """(3, 3) float64 rows, divided by the radius."""

    @property
    def radius(self) -> float:
        """In the file's unit."""
        return float(1 / np.linalg.norm(self.axes[0]))

    def from_file(self, xyz: np.ndarray) -> np.ndarray:
        """(n, 3) float32 in this frame, from the file's coordinates. A stray beyond the reach is drawn nearer."""
        return ((xyz - self.centre) @ self.axes.T + _OFF_CENTRE).clip(-_FAR, _FAR).astype(np.float32)

    def to_file(self, xyz: np.ndarray) -> np.ndarray:
        return (xyz - _OFF_CENTRE) @ self.axes * self.radius**2 + self.centre

    @property
    def corners(self) -> np.ndarray:
        """Of the voxels. Position hashes use these, since rounding moves them less than it moves the means."""
        return np.floor(self.voxels / VOXEL) * np.float32(VOXEL)


def find_bulk(cloud: Cloud) -> Bulk:
    """Raises if the points are no surface. Their order changes nothing."""
    rgb = np.full(cloud.xyz.shape, GREY, np.uint8) if cloud.rgb is None else cloud.rgb
    first, has_repeats = distinct_points(cloud.xyz), np.zeros(len(cloud), bool)
    has_repeats[first[first != np.arange(len(cloud), dtype=np.int32)]] = True
    xyz, rgb = _one_of_each(cloud.xyz, rgb, first)
    repeated = np.count_nonzero(has_repeats) / len(xyz)
    centre, axes, reach = _frame(xyz)
    xyz, rgb = _within_reach(xyz, rgb, centre, axes, reach)
    dropped, cells = len(cloud) - len(xyz), find_cells(xyz, VOXEL)
    if len(xyz) > _DENSEST * len(cells.first):
        fine = find_cells(xyz, _FINE_VOXEL)
        xyz, rgb = _one_of_each(xyz, rgb, fine.first[fine.of_point])
        cells = find_cells(xyz, VOXEL)
    counts = np.bincount(cells.of_point)
    voxels, colours = ((cells.sums(values) / counts[:, None]).astype(np.float32) for values in (xyz, rgb))
    return Bulk(xyz, rgb, voxels, colours, counts, dropped, repeated, centre, axes)


def require_enough_points(xyz: np.ndarray) -> None:
    """Raise as `distinct_points` does. For most clouds a few of the points settle it."""
    if len(np.unique(xyz[:: len(xyz) // 512 + 1], axis=0)) < FEWEST_POINTS:
        distinct_points(xyz)


def distinct_points(xyz: np.ndarray) -> np.ndarray:
    """For each point, the index of the first at its position. Raises if they are too few for a surface."""
    words = xyz.view(np.int32)
    first = first_equal_rows(words if words.shape[1] == 3 else _folded(words))
    if (count := np.count_nonzero(first == np.arange(len(first), dtype=np.int32))) < FEWEST_POINTS:
        raise PitqmmError(
            f"the cloud is no surface: it has {count} distinct point{'s' if count > 1 else ''}, "
            f"and at least {FEWEST_POINTS} are needed"
        )
    return first


def bulk_radius(xyz: np.ndarray) -> float:
    """In the points' own unit, for a cloud without strays."""
    _, mean, moments = _moments(xyz, xyz[0].astype(np.float64), np.inf)
    return float(np.sqrt(3 * np.linalg.eigvalsh(moments - np.outer(mean, mean))[-1])) or 1.0


def _frame(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The centre; the axes as rows, divided by the radius; and the distance beyond which a point is a stray."""
    centre, limit, before = np.median(xyz[:: len(xyz) // 64 + 1], axis=0).astype(np.float64), np.inf, 0.0
    for _ in range(_ROUNDS):
        count, shift, moments = _moments(xyz, centre, limit)
        if not np.isfinite(moments).all():
            raise PitqmmError("the cloud has coordinates beyond 1e150, which no real one has; it is probably damaged")
        centre, covariance = centre + shift, moments - np.outer(shift, shift)
        rms_radius = np.sqrt(max(covariance.trace(), 0.0))
        if np.linalg.norm(shift) > 1e4 * rms_radius:  # a stray had drawn the centre so far that the moments are noise
            continue
        if abs(count - before) <= 1e-3 * count:
            break
        limit, before = _CORE * rms_radius, count
    variances, directions = np.linalg.eigh(covariance)
    if not variances[1] > 1e-6 * variances[2]:
        raise PitqmmError("the cloud is no surface: its points lie along a line")
    axes = directions.T[::-1] / np.sqrt(3 * variances[2])
    axes *= np.where(_skews(xyz, centre, axes, limit) < 0, -1, 1)[:, None]
    return centre, axes, _REACH * rms_radius


@numba.njit(cache=True, nogil=True)
def _folded(words: np.ndarray) -> np.ndarray:
    """(n, 3) int32 from the (n, 6) halves of float64 positions."""
    rows = np.empty((len(words), 3), np.int32)
    for i in range(len(words)):
        for axis in range(3):
            rows[i, axis] = words[i, 2 * axis] ^ np.int32(np.int64(words[i, 2 * axis + 1]) * 0x9E3779B1)
    return rows


@numba.njit(cache=True, nogil=True)
def _one_of_each(xyz: np.ndarray, rgb: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the points that share their `first`, the one whose colour has the least hash, or else the least x."""
    rows, count = np.empty(len(xyz), np.int32), 0
    kept_xyz, kept_rgb = np.empty_like(xyz), np.empty_like(rgb)
    for i in range(len(xyz)):
        if first[i] == i:
            rows[i], count = count, count + 1
        row = rows[first[i]]
        if first[i] == i or (_hashed(rgb, i), xyz[i, 0]) < (_hashed(kept_rgb, row), kept_xyz[row, 0]):
            for axis in range(3):
                kept_xyz[row, axis], kept_rgb[row, axis] = xyz[i, axis], rgb[i, axis]
    return kept_xyz[:count], kept_rgb[:count]


@numba.njit(inline="always")
def _hashed(rgb: np.ndarray, i: int) -> np.int64:
    return (np.int64(rgb[i, 0]) << 16 | np.int64(rgb[i, 1]) << 8 | np.int64(rgb[i, 2])) * 0x9E3779B1 & 0xFFFFFFFF


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _moments(xyz: np.ndarray, centre: np.ndarray, limit: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The count, the mean and the second moments of the points within `limit` of the centre, about the centre."""
    n = sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0] - centre[0], xyz[i, 1] - centre[1], xyz[i, 2] - centre[2]
        if x * x + y * y + z * z <= limit * limit:
            n, sx, sy, sz = n + 1, sx + x, sy + y, sz + z
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    return n, np.array([sx, sy, sz]) / max(n, 1), np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) / max(n, 1)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _skews(xyz: np.ndarray, centre: np.ndarray, axes: np.ndarray, limit: float) -> np.ndarray:
    """The third moment along each axis, which says where its longer tail is."""
    first = second = third = 0.0
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0] - centre[0], xyz[i, 1] - centre[1], xyz[i, 2] - centre[2]
        if x * x + y * y + z * z <= limit * limit:
            first += (axes[0, 0] * x + axes[0, 1] * y + axes[0, 2] * z) ** 3
            second += (axes[1, 0] * x + axes[1, 1] * y + axes[1, 2] * z) ** 3
            third += (axes[2, 0] * x + axes[2, 1] * y + axes[2, 2] * z) ** 3
    return np.array([first, second, third])


@numba.njit(cache=True, nogil=True)
def _within_reach(
    xyz: np.ndarray, rgb: np.ndarray, centre: np.ndarray, axes: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    turned, count = np.empty(xyz.shape, np.float32), 0
    for i in range(len(xyz)):
        x, y, z = xyz[i, 0] - centre[0], xyz[i, 1] - centre[1], xyz[i, 2] - centre[2]
        for axis in range(3):
            turned[count, axis] = axes[axis, 0] * x + axes[axis, 1] * y + axes[axis, 2] * z + _OFF_CENTRE[axis]
            rgb[count, axis] = rgb[i, axis]
        count += x * x + y * y + z * z <= reach * reach
    return turned[:count], rgb[:count]
