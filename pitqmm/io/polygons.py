"""Polygons and strips as triangles."""

import mapbox_earcut
import numpy as np

from pitqmm.io.faults import damaged

_ROUNDING = 1e-5  # of a polygon's area: corners in a line give triangles that face either way


def fans(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangulate polygons whose corners are listed one after another; points and lines give no triangles.

    Returns (m, 3) positions in that list, and the (m,) polygon that each triangle comes from.
    """
    triangles = np.maximum(sizes - 2, 0)
    polygon = np.repeat(np.arange(len(sizes)), triangles)
    first = (np.cumsum(sizes) - sizes)[polygon]
    second = first + 1 + np.arange(len(polygon)) - (np.cumsum(triangles) - triangles)[polygon]
    return np.stack([first, second, second + 1], axis=1), polygon


def triangulate(xyz: np.ndarray, indices: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `fans`, for polygons whose corners are `xyz[indices]`. Those that a fan would overflow are split otherwise."""
    corners, polygon = fans(sizes)
    if not len(shared := np.flatnonzero(sizes[polygon] > 3)):
        return corners, polygon
    with np.errstate(invalid="ignore", over="ignore"):
        first, second, third = (xyz[indices[corners[shared, i]]].astype(np.float64, copy=False) for i in range(3))
        areas, owner = np.cross(second - first, third - first), polygon[shared]
        normals = np.stack([np.bincount(owner, axis, len(sizes)) for axis in areas.T], axis=1)
        along, whole = np.einsum("ni,ni->n", areas, normals[owner]), np.einsum("ni,ni->n", normals, normals)[owner]
        concave = np.unique(owner[along < -_ROUNDING * whole])
    if not len(concave):
        return corners, polygon
    starts, kept = np.cumsum(sizes) - sizes, ~np.isin(polygon, concave)
    quads, others = concave[sizes[concave] == 4], concave[sizes[concave] > 4]
    other_diagonal = (starts[quads, None] + [1, 2, 3, 1, 3, 0]).reshape(-1, 3)
    clipped = [starts[i] + _clip_ears(xyz[indices[starts[i] : starts[i] + sizes[i]]], normals[i]) for i in others]
    corners = np.concatenate([corners[kept], other_diagonal, *clipped])
    return corners, np.searchsorted(starts + sizes, corners[:, 0], side="right")


def _clip_ears(ring: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """(m, 3) positions among the (n, 3) corners of one polygon, wound as it is."""
    axis = int(np.abs(normal).argmax())
    flat = np.ascontiguousarray(ring[:, [(axis + 1) % 3, (axis + 2) % 3]], np.float64)
    triangles = mapbox_earcut.triangulate_float64(flat, np.array([len(flat)], np.uint32)).reshape(-1, 3)
    return np.sort(triangles, axis=1).astype(np.int64)  # corners in the polygon's order have its winding


def unstrip(indices: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(m, 3) vertices from triangle strips that are listed one after another, and that also restart at each -1."""
    indices = np.insert(indices.astype(np.int64), np.cumsum(sizes) - sizes, -1)
    position = np.arange(len(indices))
    flipped = (position - np.maximum.accumulate(np.where(indices < 0, position, 0)))[:-2] % 2 == 0
    a, b, c = indices[:-2], indices[1:-1], indices[2:]
    faces = np.stack([np.where(flipped, b, a), np.where(flipped, a, b), c], axis=1)
    return faces[(faces >= 0).all(axis=1) & (a != b) & (b != c) & (a != c)]


def as_indices(values: np.ndarray, count: int, noun: str = "vertices") -> np.ndarray:
    """`values` as int64, once they are known to be whole and below `count`."""
    if not ((values >= 0) & (values < count) & (values == np.floor(values))).all():
        raise damaged(f"a face refers to {noun} that are not among the {count:,} in the file")
    return values.astype(np.int64, copy=False)
