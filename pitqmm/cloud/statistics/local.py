"""Local statistics that show distortions directly. All but the seams' are invariant to rotation."""

import numba
import numpy as np

from pitqmm.cloud.octants import octants_of

# Each is given as (log(value + floor) - middle) / unit. Lengths are in radii of the cloud, and colours from 0 to 1.
_MEASURES = {
    "radius": (1e-4, -4.2, 0.5),
    "spacing": (1e-4, -5.3, 0.6),  # from each point to its nearest neighbour
    "plane residual": (1e-4, -6.5, 1.2),
    "unevenness": (0.05, -1.1, 0.6),  # of the spacing
    "relief": (0.05, -1.2, 0.65),  # how far the first point is from the middle, as on an edge or for an outlier
    "lopsidedness": (0.1, -1.2, 0.5),  # the part of that along the surface
    "ties": (0.1, -1.6, 0.7),  # the share of equal distances, as on a lattice
    "luma difference": (1e-3, -4.6, 1.7),  # between nearest neighbours
    "chroma difference": (1e-3, -5.0, 1.7),
    "luma spread": (1e-3, -4.4, 1.7),
    "luma residual": (1e-3, -4.6, 1.7),  # what a linear gradient leaves
    "chroma residual": (1e-3, -5.0, 1.6),
    "equal colours": (0.1, -1.4, 1.0),  # the share of nearest neighbours that have them
    "clipped colours": (0.05, -2.8, 0.5),
    "contrast": (1e-2, -2.8, 1.2),  # of the group's mean colour against that of all groups
}
_HALVES = tuple(f"{name} ({half})" for half in ("near", "far") for name in _MEASURES)
STATISTICS = (*_HALVES, "boundary", "straight boundary", "flat boundary")
_FLOORS, _MIDDLES, _UNITS = np.tile(np.array(list(_MEASURES.values()), np.float32).T, 2)
_BOUNDARY = 0.55
"""The lopsidedness of a boundary point. A half disc has 0.74; one random full disc in a thousand reaches this."""
SEAM_MEASURES = ("share outside", "step", "gain", "sharpness")


def group_statistics(xyz: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """(groups, 33) float32 `STATISTICS` of order one, from (groups, size, 3) float32 positions and uint8 colours.

    Each half of a group is measured by itself. The last three are zero except at boundary points, which are so
    rare that they would be lost in a mean of the other statistics.
    """
    half, values = xyz.shape[1] // 2, np.empty((len(xyz), len(_HALVES)), np.float32)
    _measure(xyz[:, :half], rgb[:, :half], values[:, : len(_MEASURES)])
    _measure(xyz[:, half:], rgb[:, half:], values[:, len(_MEASURES) :])
    named = dict(zip(_HALVES, values.T, strict=True))
    boundary = 3 * _above(named["lopsidedness (near)"], _BOUNDARY, 0.08)
    flat = 1 - _above(named["plane residual (near)"] / (named["radius (near)"] + 1e-4), 0.05, 0.07)
    at_boundary = boundary, 8 * boundary * (named["lopsidedness (far)"].clip(max=0.8) - 0.3), 2 * boundary * flat
    return np.column_stack([(np.log(values + _FLOORS) - _MIDDLES) / _UNITS, *at_boundary])


def lopsidedness(xyz: np.ndarray) -> np.ndarray:
    """That statistic, for whole (groups, size, 3) float32 groups."""
    values = np.empty((len(xyz), len(_MEASURES)), np.float32)
    _measure(xyz, np.zeros(xyz.shape, np.uint8), values)
    return values[:, list(_MEASURES).index("lopsidedness")]


def values_of(statistics: np.ndarray, name: str) -> np.ndarray:
    """A statistic of one half, in its own units."""
    column = _HALVES.index(name)
    return np.exp(statistics[..., column] * _UNITS[column] + _MIDDLES[column]) - _FLOORS[column]


def _above(values: np.ndarray, limit: float, softness: float) -> np.ndarray:
    return (1 + np.tanh((values - limit) / softness)) / 2


@numba.njit(
    "void(float32[:, :, :], uint8[:, :, :], float32[:, :])", cache=True, nogil=True, fastmath=True, error_model="numpy"
)
def _measure(xyz: np.ndarray, rgb: np.ndarray, out: np.ndarray) -> None:
    groups, n = xyz.shape[:2]
    v, means, moments = np.empty((6, n)), np.empty((groups, 6)), np.empty((6, 6))  # x, y, z, luma and two chromas
    reaches = np.empty(n)
    for g in range(groups):
        clipped = 0
        for i in range(n):
            red, green, blue = rgb[g, i, 0] / 255, rgb[g, i, 1] / 255, rgb[g, i, 2] / 255
            v[3, i], v[4, i], v[5, i] = (red + green + blue) / 3, (red - blue) / 2, (2 * green - red - blue) / 4
            for axis in range(3):
                v[axis, i] = xyz[g, i, axis] - xyz[g, 0, axis]
                clipped += rgb[g, i, axis] == 0 or rgb[g, i, axis] == 255
        spacing = squares = luma = chroma = equal = ties = 0.0
        for i in range(n):
            least, k = 1e9, i
            for j in range(n):
                squared = (v[0, i] - v[0, j]) ** 2 + (v[1, i] - v[1, j]) ** 2 + (v[2, i] - v[2, j]) ** 2
                if 0 < squared < 0.999 * least:  # so that rounding doesn't choose among equals
                    least, k = squared, j
            least = least if k != i else 0.0
            spacing, squares = spacing + np.sqrt(least) / n, squares + least / n
            steps = abs(v[3, i] - v[3, k]), np.hypot(v[4, i] - v[4, k], v[5, i] - v[5, k])
            luma, chroma, equal = luma + steps[0] / n, chroma + steps[1] / n, equal + (steps[0] + steps[1] < 1e-6) / n
            reaches[i] = v[0, i] ** 2 + v[1, i] ** 2 + v[2, i] ** 2
            for j in range(i):
                if abs(reaches[i] - reaches[j]) <= 5e-4 * reaches[i]:
                    ties += 1 / n
                    break
        for a in range(6):
            means[g, a] = v[a].mean()
            for b in range(a + 1):
                total = 0.0
                for i in range(n):
                    total += (v[a, i] - means[g, a]) * (v[b, i] - means[g, b])
                moments[a, b] = moments[b, a] = total / n
        trace, spread = moments[0, 0] + moments[1, 1] + moments[2, 2] + 1e-20, moments[3, 3]
        # The least eigenvalue of a symmetric 3 x 3 matrix, in closed form.
        xx, yy, zz = moments[0, 0] / trace - 1 / 3, moments[1, 1] / trace - 1 / 3, moments[2, 2] / trace - 1 / 3
        xy, xz, yz = moments[0, 1] / trace, moments[0, 2] / trace, moments[1, 2] / trace
        p = np.sqrt((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6) + 1e-12
        determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        angle = np.arccos(min(max(determinant / (2 * p**3), -1.0), 1.0)) / 3
        thinnest = trace * max(1 / 3 + 2 * p * np.cos(angle + 2 * np.pi / 3), 0.0)
        # Its eigenvector is the plane's normal, and the adjugate of the shifted matrix projects onto that.
        xx, yy, zz = moments[0, 0] - thinnest, moments[1, 1] - thinnest, moments[2, 2] - thinnest
        xy, xz, yz, x, y, z = moments[0, 1], moments[0, 2], moments[1, 2], means[g, 0], means[g, 1], means[g, 2]
        ax, ay, az = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        mixed = x * y * (xz * yz - xy * zz) + x * z * (xy * yz - xz * yy) + y * z * (xy * xz - yz * xx)
        across = (ax * x * x + ay * y * y + az * z * z + 2 * mixed) / (abs(ax + ay + az) + 1e-6 * trace**2)
        # Eliminating the positions leaves the colours' residual moments. The ridge keeps it off the flat direction.
        for a in range(3):
            pivot = moments[a, a] + 0.01 * trace
            for b in range(a + 1, 6):
                for c in range(a + 1, 6):
                    moments[b, c] -= moments[b, a] * moments[a, c] / pivot
        measured = (
            np.sqrt(trace),
            spacing,
            np.sqrt(thinnest),
            np.sqrt(max(squares - spacing**2, 0.0)) / (spacing + 1e-12),
            np.sqrt((x * x + y * y + z * z) / trace),
            np.sqrt(max(x * x + y * y + z * z - across, 0.0) / trace),
            ties,
            luma,
            chroma,
            np.sqrt(spread),
            np.sqrt(max(moments[3, 3], 0.0)),
            np.sqrt(max(moments[4, 4] + moments[5, 5], 0.0)),
            equal,
            clipped / (3 * n),
        )
        for column, value in enumerate(measured):
            out[g, column] = value
    overall = means[:, 3].mean(), means[:, 4].mean(), means[:, 5].mean()
    for g in range(groups):
        dl, da, db = means[g, 3] - overall[0], means[g, 4] - overall[1], means[g, 5] - overall[2]
        out[g, -1] = np.sqrt(dl * dl + da * da + db * db)


def seam_measures(xyz: np.ndarray, rgb: np.ndarray, octant: int) -> np.ndarray:
    """(groups, 4) float32 of order one, from (groups, size, 3) normalised positions and uint8 colours.

    They measure how the colour steps where a group lies across a wall of its octant.
    The last three are positive where the inside is farther from the octant's mean colour than the outside, and zero
    for a group that is on one side.
    """
    inside = (octants_of(xyz) == octant).astype(np.float32)
    sides, colours = np.stack([inside, 1 - inside], axis=1), rgb.astype(np.float32)
    counts = sides.sum(axis=2, keepdims=True)
    sums = sides @ colours
    means = sums / counts.clip(min=1)
    scatter = np.sqrt(np.square(colours - sides.transpose(0, 2, 1) @ means).sum(axis=2).mean(axis=1))
    inner, outer = np.linalg.norm(means - sums[:, 0].sum(axis=0) / max(counts[:, 0].sum(), 1), axis=2).T
    step = (inner - outer) * (counts.min(axis=(1, 2)) >= 3)
    measures = 2 - 2 * inside.mean(axis=1), np.arcsinh(step) / 2, 5 * step / (inner + outer + 2), step / (scatter + 0.5)
    return np.stack(measures, axis=1).clip(-3, 3).astype(np.float32)
