"""What scoring and locating give."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from meshqa.feature_sets import COARSE_NOTE

if TYPE_CHECKING:
    import numpy as np

    from pitqmm.io.cloud import Cloud

COARSE = "coarse"
"""The only mark that a mesh can get."""


@dataclass(frozen=True)
class Cause:
    """One reason why a score is low."""

    name: str
    """In plain words, such as "too sparse"."""
    cost: float
    """About how much of the score it takes, on the scale from 1 to 5."""
    amount: str = ""
    """What was measured, in words; empty where nothing is."""


@dataclass(frozen=True)
class Score:
    score: float
    """From 1 to 5; higher is better."""
    level: str
    """The fifth of the scale that holds the score."""
    spread: float
    """The standard deviation of the score over the draws of patches or, for one-align untrained, over the views.
    A mesh has no draws, and 0."""
    probabilities: dict[str, float]
    out_of_range: tuple[str, ...]
    """How the cloud is far from all that the model was trained on; empty if it is not."""
    model: str
    dropped: int
    """Points that were left out: those that are not finite and, with measured patches, repeats and distant strays."""
    causes: tuple[Cause, ...] = ()
    """The costliest first; empty for a clean cloud or mesh."""
    limited_by: str | None = None
    """For a mesh, "shape" or "texture": the one that holds the score down."""


@dataclass(frozen=True, eq=False)
class HeatMap:
    """Where the damage is."""

    cloud: "Cloud"
    """The points as the file places and colours them. For a mesh, points of its visible surface, with normals."""
    damage: "np.ndarray"
    """(n,) float32 for each point, from 0 (none) to 1 (as bad as can be)."""


@dataclass(frozen=True)
class Finding:
    distortion: str
    """Its kind, or "none"."""
    octant: int | None
    bounds: list[list[float]] | None
    """The least and the greatest coordinates of that octant's points, as the file has them."""
    confidence: float
    """The probability that the model gives this answer."""
    out_of_range: tuple[str, ...]
    model: str


def describe_cause(cause: Cause) -> str:
    return f"{cause.name} (-{cause.cost:.1f})" + (f": {cause.amount}" if cause.amount else "")


def describe_finding(distortion: str, octant: int | None, confidence: float) -> str:
    what = f"{distortion.replace('_', ' ')} in octant {octant}" if octant else "no local distortion"
    return f"{what} ({confidence:.0%})"


def describe_range(marks: tuple[str, ...]) -> str:
    if marks == (COARSE,):
        return COARSE_NOTE
    return f"out of range: {' and '.join(marks)} than the model's training clouds; don't rely on this result"
