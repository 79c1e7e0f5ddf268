"""The network's inputs at each vertex. No field depends on the mesh's position, size, order or winding.

How rough a mesh is says little about its quality, since objects differ more than their distortions do. What gives a
distortion away is the kind of roughness: noise is even and uncorrelated, detail is patchy and spans several scales,
smoothing removes the jitter of the vertices, and simplification stretches triangles along the flat directions.
"""

from collections.abc import Iterator

import numpy as np

from meshqa.learned.vertex.roughness import OFFSET_FLOOR, Roughness, log_size
from meshqa.surface import Surface

LOCAL, REGIONAL = 27, 5
"""There are `LOCAL` fields of a vertex itself, and the first `REGIONAL` are also averaged over its wider region."""
FIELDS = 2 * LOCAL + REGIONAL + 1

NEAR, WIDE = 4, 28
"""Steps of blurring."""

MAX_WEIGHT = 100
"""No vertex counts for more than this many median ones, or a floor of four triangles would hide the object on it."""

GRID_FLOOR = 0.02
"""Mean edge lengths. A finer grid is that of the file's digits."""


def vertex_fields(rough: Roughness) -> np.ndarray:
    """`(n, FIELDS) float32`: the local fields, their means near each vertex and over a wide region, and the grid."""
    local = np.empty((len(rough.surface.vertices), LOCAL), np.float32)
    for column, field in zip(local.T, _local_fields(rough), strict=True):
        column[:] = field
    near = rough.blurred(local, NEAR)
    grid = np.full((len(local), 1), _log_grid_step(rough), np.float32)
    return np.hstack([local, near, rough.blurred(near[:, :REGIONAL], WIDE - NEAR), grid])


def vertex_weights(rough: Roughness) -> np.ndarray:
    """`(n,)`, each vertex's share of the area. Those on a boundary, which have no curvature, count for little."""
    areas = rough.surface.vertex_areas
    weights = np.minimum(areas, MAX_WEIGHT * np.median(areas[areas > 0])) * np.where(rough.surface.interior, 1, 1e-3)
    return weights / weights.sum()


def _local_fields(rough: Roughness) -> Iterator[np.ndarray]:
    surface, (offsets, bumpiness) = rough.surface, rough.offsets
    yield from (offsets, np.clip(_local_roughness(surface), 5e-4, 1) ** 0.15, *rough.scales, bumpiness)
    yield from (curvature := log_size(surface.defects, 1e-3), _soft_sign(surface.defects, 2e-3))

    angles, lengths = log_size(surface.signed_angles), np.log(surface.sides.ravel()[surface.hinges] / rough.edge)
    angle, length = rough.around(angles), rough.around(lengths)
    yield from (rough.around(_soft_sign(surface.signed_angles, 5e-3)), angle, rough.around(angles**2) - angle**2)
    yield from (length, np.sqrt(rough.around(lengths**2) - length**2 + 1e-4))
    yield rough.around(lengths * angles) - length * angle

    area = rough.log_areas
    larger, extra_edges = rough.detail(area), np.clip(rough.valences, 3, 10) - 6
    yield from (area, np.abs(extra_edges), log_size(larger, 0.01), larger * extra_edges)
    yield larger * rough.detail(curvature)
    yield rough.around(surface.qualities[surface.hinges // 3] + surface.qualities[surface.twins[surface.hinges] // 3])
    yield from _jitter(rough, length)


def _local_roughness(surface: Surface) -> np.ndarray:
    """`(n,)`, how far the absolute Gaussian curvature at each vertex is from its neighbours' cotangent mean.

    It is that of FMPD: Wang, Torkhani and Montanvert, "A fast roughness-based approach to the assessment of 3D mesh
    visual quality" (2012).
    """
    curvature = np.abs(surface.defects)
    (start, stop), weights = surface.ends, surface.cotangents.ravel()
    total = surface.sum_at(start, weights) + surface.sum_at(stop, weights)
    around = surface.sum_at(start, weights * curvature[stop]) + surface.sum_at(stop, weights * curvature[start])
    return np.abs(curvature - np.divide(around, total, out=np.zeros_like(total), where=surface.interior))


def _jitter(rough: Roughness, log_lengths: np.ndarray) -> Iterator[np.ndarray]:
    """Ever finer parts of the vertices' positions, along the surface and across it."""
    part = (rough.surface.vertices - rough.surface.vertices[0]) / rough.edge
    for order in range(1, 9):
        part = rough.detail(part)
        if order in (1, 2, 4, 8):
            across = np.einsum("ij,ij->i", part, rough.normals)
            yield 0.5 * np.log(np.einsum("ij,ij->i", part, part) - across**2 + OFFSET_FLOOR**2) - log_lengths
            if order < 8:
                yield log_size(across, OFFSET_FLOOR)


def _log_grid_step(rough: Roughness) -> float:
    """On a cubic grid, however it is turned, squared lengths are multiples of the squared step, with gaps between."""
    squares = np.sort((rough.surface.sides.ravel()[rough.surface.hinges] / rough.edge) ** 2)
    gaps = np.diff(np.clip(squares, 0.3, 1.3), prepend=0.3, append=1.3)
    # Without a grid, `gaps @ gaps` is about 2 / density by chance. Subtracting twice that leaves only a real grid.
    density = 1 + np.exp(-np.pi * (squares - 0.8) ** 2).sum()
    return 0.5 * np.log(max(gaps @ gaps - 4 / density, 0) + GRID_FLOOR**2)


def _soft_sign(values: np.ndarray, width: float) -> np.ndarray:
    return values / np.sqrt(values * values + width * width)
