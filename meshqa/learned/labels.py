"""Transferred labels: the scores that people gave each kind of damage on other meshes, and how damages add up.

A *loss* is 0 for a clean mesh, and the score falls exponentially with it. The losses of several damages add as squares,
which fits TMQA's ratings better than their sum or their cubes.
"""

import numpy as np
from numpy.typing import ArrayLike

CLEAN = 4.6

STUDY_FACES = 40_000
"""SJTU-H3D names the share of the faces that is kept. Its originals are taken to have this many."""

LADDERS: dict[str, dict[float, float]] = {
    "position_bits": {5: 1.02, 6: 1.1, 7: 1.75, 8: 2.58, 9: 3.48, 10: 4.25, 11: 4.52, 13: 4.59},
    "geometry_noise": {0.0001: 4.5, 0.00025: 4.1, 0.0005: 3.37, 0.001: 2.43, 0.0015: 1.94, 0.002: 1.65, 0.006: 1.05},
    "faces": {200: 1.3, 800: 2.1, 2_000: 2.9, 4_000: 3.34, 8_000: 3.65, 16_000: 3.95, 40_000: 4.36, 150_000: 4.56},
    "uv_bits": {4: 1.1, 6: 1.85, 7: 2.6, 8: 3.35, 9: 3.9, 10: 4.45, 12: 4.59},
    "texture_size": {16: 1.05, 128: 1.64, 256: 2.35, 512: 3.55, 1024: 4.15, 2048: 4.55},
    "jpeg_quality": {1: 1.15, 3: 1.36, 10: 3.25, 15: 3.6, 20: 3.82, 25: 4.05, 50: 4.42, 90: 4.58},
    "colour_noise": {3: 4.5, 8: 4.0, 20: 2.99, 40: 2.13, 60: 1.77, 80: 1.51, 120: 1.25},
}
"""The score at each strength. Where SJTU-H3D and TMQA both rated one, it lies between theirs; the ends go beyond both.

Noise is a standard deviation: in units of `distortions.noise_unit` for geometry, and in levels of 255 for colour.
"""


def loss_of(score: ArrayLike) -> np.ndarray:
    return -np.log(np.clip((np.asarray(score) - 1) / (CLEAN - 1), 1e-3, 1))


def score_of(*losses: float) -> float:
    return float(1 + (CLEAN - 1) * np.exp(-np.linalg.norm(losses)))


def transferred_loss(kind: str, strength: float) -> float:
    strengths, scores = zip(*LADDERS[kind].items(), strict=True)
    return float(loss_of(np.interp(np.log(strength), np.log(strengths), scores)))
