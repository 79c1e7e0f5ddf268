"""The true corners of a mesh, and the spikes and grids that they give away.

Cutting a triangle into smaller ones adds only vertices whose angles sum to a multiple of pi. The others are corners.
"""

import numpy as np
from numba import njit

from meshqa.learned.views import EMPTY, PIXELS, Views
from meshqa.surface import area_vector

_FLAT = 3e-3
"""Radians; above the rounding of a float32 file."""
_NEEDLE = 0.6
"""The angles at the tip of a spike sum to less than this, in radians."""
_MOST_TIPS = 64
_FEWEST_GRID_LINES = 16


def angle_sums(views: Views) -> np.ndarray:
    """`(n,)`, of the faces at each vertex of a welded mesh."""
    sines, cosines = np.empty(views.faces.shape, np.float32), np.empty(views.faces.shape, np.float32)
    _measure_angles(views.vertices, views.faces, sines, cosines)
    return np.bincount(views.faces.ravel(), np.arctan2(sines, cosines, out=sines).ravel(), len(views.vertices))


def is_corner(sums: np.ndarray) -> np.ndarray:
    turns = sums / np.pi
    return (np.abs(turns - np.rint(turns)) > _FLAT / np.pi) | ((sums > 0) & (turns < 0.5))


def visible_corners(views: Views, sums: np.ndarray) -> np.ndarray:
    """`(k, 3)`, those of the faces that the tiles show."""
    faces, seen = np.zeros(len(views.faces) + 1, bool), np.zeros(len(sums), bool)
    faces[views.tiles.faces] = True  # `EMPTY` marks the spare last one
    seen[views.faces[faces[:-1]]] = True
    return views.vertices[seen & is_corner(sums)]


def spike_lengths(views: Views, sums: np.ndarray) -> np.ndarray:
    """How far the tip of each needle that can be seen is from any other corner, as a share of the object's size."""
    tips = np.flatnonzero((sums > 0) & (sums < _NEEDLE))
    tips = tips[_in_sight(views, views.vertices[tips])]
    tips = tips[np.argsort(sums[tips])[:_MOST_TIPS]]
    if not len(tips) or not len(others := views.vertices[is_corner(sums) & (sums >= _NEEDLE)]):
        return np.zeros(0)
    return _nearest_distances(views.vertices[tips], others) / PIXELS


def grid_step(coordinates: np.ndarray) -> float:
    """The step of the grid that `(n, d)` coordinates lie on along their axes, or 0 if they lie on none."""
    values = np.sort(coordinates[:: len(coordinates) // 20_000 + 1], axis=0)
    gaps = np.diff(values, axis=0).ravel()
    gaps = gaps[gaps > 2e-5 * (values[-1] - values[0]).max()] if len(gaps) else gaps
    if len(gaps) < _FEWEST_GRID_LINES:
        return 0.0
    steps = gaps / (step := np.quantile(gaps, 0.2, method="lower"))
    on_grid = (np.abs(steps - np.rint(steps)) < 0.06) & (steps > 0.5)
    return float(step) if on_grid.mean() > 0.9 else 0.0


def _in_sight(views: Views, points: np.ndarray) -> np.ndarray:
    """`(k,) bool`, whether nothing is in front of a point in some view."""
    visible = np.zeros(len(points), bool)
    for view in views.views:
        projected = points @ view.axes.T
        last = np.array(view.faces.shape[::-1]) - 1
        column, row = np.clip(np.rint(projected[:, :2]) - view.origin, 0, last).astype(int).T
        visible |= (view.faces[row, column] == EMPTY) | (projected[:, 2] > view.depth[row, column] - 2)
    return visible


@njit(cache=True, nogil=True)
def _measure_angles(vertices: np.ndarray, faces: np.ndarray, sines: np.ndarray, cosines: np.ndarray) -> None:
    """Both are times the lengths of the two sides."""
    for face in range(len(faces)):
        x, y, z = area_vector(vertices, faces[face, 0], faces[face, 1], faces[face, 2])
        twice_area = np.sqrt(x * x + y * y + z * z)
        for corner in range(3):
            a, b, c = faces[face, corner], faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
            dot = 0.0
            for axis in range(3):
                dot += (vertices[b, axis] - vertices[a, axis]) * (vertices[c, axis] - vertices[a, axis])
            sines[face, corner], cosines[face, corner] = twice_area, dot


@njit(cache=True, nogil=True, fastmath=True)
def _nearest_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    distances = np.empty(len(points))
    for i in range(len(points)):
        least = 1e300
        for j in range(len(others)):
            x, y, z = points[i, 0] - others[j, 0], points[i, 1] - others[j, 1], points[i, 2] - others[j, 2]
            least = min(least, x * x + y * y + z * z)
        distances[i] = np.sqrt(least)
    return distances
