"""Sections 2.2 and 2.3 of the paper: its two features, from a Gamma law fitted to the masked dihedral angles."""

from typing import NamedTuple

import numpy as np
from scipy.special import digamma, zeta

from pitqmm.common.errors import PitqmmError

FLAT_ANGLE = 1e-3
"""Radians. Smaller angles are left out: zero lies outside the Gamma law, and rounding turns it into a tiny angle."""

ALIKE = 1e-3
"""Angles whose standard deviation is under this share of their mean differ only by rounding."""


class Gamma(NamedTuple):
    shape: float
    log_scale: float
    """The natural logarithm. On a fine, smooth mesh the scale itself is too small for a float64."""


def log_masked_angles(angles: np.ndarray) -> np.ndarray:
    """Equations 3 and 4: the logarithm of `angle * exp(-angle / (2 sigma^2))`, for `(k,)` angles less the flat ones."""
    if not len(angles):
        raise PitqmmError("no edge lies between exactly two faces, so there are no dihedral angles; join the faces")
    kept = angles[angles >= FLAT_ANGLE]
    if not len(kept):
        raise PitqmmError(
            f"the mesh is flat: every dihedral angle is under {FLAT_ANGLE} rad; only curved surfaces can be judged"
        )
    mean, sigma = kept.mean(), kept.std()
    if sigma < ALIKE * mean:
        raise PitqmmError(
            f"the dihedral angles that aren't flat are all alike ({np.degrees(mean):.4g} degrees), so they have no "
            "distribution to fit; only meshes with varied angles, such as scans, can be judged"
        )
    logs = np.log(kept)
    kept /= 2 * sigma**2
    logs -= kept
    return logs


def fit_gamma(logs: np.ndarray) -> Gamma:
    """Equation 5: the maximum-likelihood Gamma law of a sample, from the sample's natural logarithms."""
    top = logs.max()
    relative = logs - top
    mean_log = relative.mean()
    # Terms under e^-700 add nothing beside the largest, which is 1, and subnormal results are slow.
    log_mean = np.log(np.exp(relative.clip(-700, None, out=relative), out=relative).mean())
    gap = log_mean - mean_log
    if gap < 1e-12:
        raise PitqmmError("the masked dihedral angles are all alike; only meshes with varied angles can be judged")
    # Solve log(shape) - digamma(shape) = gap, by Minka's first guess and his Newton step in 1 / shape.
    shape = 2 / (gap - 3 + np.sqrt((gap - 3) ** 2 + 24 * gap))
    for _ in range(6):
        shape = 1 / (1 / shape + (np.log(shape) - digamma(shape) - gap) / (shape - shape**2 * zeta(2, shape)))
    return Gamma(float(shape), float(top + log_mean - np.log(shape)))
