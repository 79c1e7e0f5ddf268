"""Leaving out Gaussian splats that can't be seen. Training strands them far from the surface, like outliers."""

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.part import Part

MAX_INVISIBLE_ALPHA = 5
"""Of 255. The threshold is on 8 bits, so that a PLY file and its compressed copies keep the same splats."""


def convert_logits_to_alpha(logits: np.ndarray) -> np.ndarray:
    """uint8 alpha from the `opacity` field of splats, which is stored before the sigmoid. NaN is opaque."""
    return np.rint(127.5 + 127.5 * np.tanh(np.fmin(logits, 20, dtype=np.float32) / 2)).astype(np.uint8)


def _drop_from_part(part: Part) -> Part:
    """A cloud without the points whose `alpha` is at most `MAX_INVISIBLE_ALPHA`; a mesh as it is."""
    if part.faces is not None or part.alpha is None or (visible := part.alpha > MAX_INVISIBLE_ALPHA).all():
        return part
    return part.select_points(np.flatnonzero(visible))


def drop_invisible_points(parts: list[Part]) -> list[Part]:
    """`parts` without the invisible points of their clouds, and without those that then have no points."""
    visible_parts = [part for part in map(_drop_from_part, parts) if len(part.xyz)]
    if not visible_parts and (point_count := sum(len(part.xyz) for part in parts)):
        raise PitqmmError(
            f"all its {point_count:,} points are invisible, with an opacity of at most "
            f"{MAX_INVISIBLE_ALPHA / 255:.0%}; export it again with its opacities"
        )
    return visible_parts
