"""Damage to a mesh's shape."""

import fast_simplification
import numpy as np

from meshqa.learned.vertex.roughness import diffuse, neighbour_mean
from meshqa.surface import Surface, build_surface

_STUDY_FACE = 0.0039
"""The root of a face's area, as a share of the height, on a person of 40,000 faces."""


def longest_side(vertices: np.ndarray) -> float:
    return float(np.ptp(vertices, axis=0).max())


def noise_unit(side: float, area: float, faces: int) -> float:
    """The longest side, for a mesh like SJTU-H3D's people, and up to 2.5 times that where the faces are larger.

    The study names no unit. A viewer sees both how far the vertices move and how much the faces tilt, so the unit is
    the geometric mean of one by the object's size and one by the faces' size.
    """
    return side * float(np.clip(np.sqrt(np.sqrt(area / faces) / (_STUDY_FACE * side)), 0.8, 2.5))


def add_noise(surface: Surface, sigma: float, rng: np.random.Generator, blur: int = 0) -> Surface:
    """Gaussian noise, in units of `noise_unit`. Blurred for some steps between neighbours, it makes ripples."""
    offsets = rng.normal(size=surface.vertices.shape)
    if blur:
        offsets = diffuse(neighbour_mean(surface), offsets, blur)
    unit = noise_unit(longest_side(surface.vertices), surface.areas.sum(), len(surface.faces))
    return build_surface(surface.vertices + sigma * unit / offsets.std() * offsets, surface.faces)


def quantised(coordinates: np.ndarray, bits: float) -> np.ndarray:
    """`(n, d)` coordinates, rounded as Draco does: to one grid along all axes, which spans the longest side."""
    low, step = coordinates.min(axis=0), longest_side(coordinates) / (2**bits - 1) or 1.0
    return low + np.rint((coordinates - low) / step) * step


def quantise(surface: Surface, bits: float) -> Surface:
    return build_surface(quantised(surface.vertices, bits), surface.faces)


def smooth(surface: Surface, iterations: int, factors: tuple[float, ...] = (0.5, -0.53)) -> Surface:
    """By default Taubin's smoothing, which doesn't shrink the object. Boundaries stay where they are."""
    mean, vertices, free = neighbour_mean(surface), surface.vertices, surface.interior[:, None]
    for factor in factors * iterations:
        vertices = vertices + factor * free * (mean @ vertices - vertices)
    return build_surface(vertices, surface.faces)


def simplify(surface: Surface, kept: float) -> Surface:
    """Collapse edges by quadric error until the share `kept` of the faces is left."""
    # The simplifier's error thresholds are absolute, so it gets every mesh at the same size.
    centre, size = surface.vertices.mean(axis=0), np.sqrt(surface.areas.sum())
    vertices, faces = fast_simplification.simplify((surface.vertices - centre) / size, surface.faces, 1 - kept)
    return build_surface(vertices * size + centre, faces)
