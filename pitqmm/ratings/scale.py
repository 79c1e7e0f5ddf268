"""A rating scale, and its map to the five-point scale that the models work on."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings


class Scale(Settings):
    """The ends of the scale that observers were given, which the scores need not reach."""

    low: float
    high: float
    higher_is_better: bool = True

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"the scale's low end ({self.low:g}) must be below its high end ({self.high:g})")
        return self

    @classmethod
    def from_ends(cls, worst: float, best: float) -> Self:
        return cls.parse(
            {"low": min(worst, best), "high": max(worst, best), "higher_is_better": best > worst}, "--scale"
        )

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}, {'higher' if self.higher_is_better else 'lower'} is better"

    @property
    def step(self) -> float:
        """One of the four steps from 1 to 5, in this scale's units."""
        return (self.high - self.low) / 4

    def to_five[Scores: (float, np.ndarray)](self, scores: Scores) -> Scores:
        """Map linearly to 1 (worst) to 5 (best), without clipping."""
        return 1 + (scores - self.low if self.higher_is_better else self.high - scores) / self.step

    def from_five[Scores: (float, np.ndarray)](self, scores: Scores) -> Scores:
        """The inverse of `to_five`."""
        above_worst = (scores - 1) * self.step
        return self.low + above_worst if self.higher_is_better else self.high - above_worst


def unknown_scale(table: object) -> PitqmmError:
    return PitqmmError(
        f"{table}: the scale of its scores is unknown; state it with --scale WORST BEST, "
        "as in `--scale 1 5`, or `--scale 10 0` if lower is better"
    )


def detect_reversed_scale(srocc: float | None, sample_count: int) -> tuple[str, ...]:
    """Return a note if `srocc`, of a quality model against labels, is too negative to be chance; otherwise no note.

    The threshold is the one-sided 5% level of Spearman's test, and -0.5 for a few samples.
    """
    if srocc is None or srocc > -min(0.5, 1.645 / math.sqrt(max(sample_count - 1, 1))):
        return ()
    return (
        f"The predictions are in the opposite order to the labels (SROCC {srocc:.2f}), so --scale may be reversed. "
        "It takes WORST BEST: if lower labels are better, swap its two values, as in `--scale 5 1`. Shards and tuned "
        "models keep their scale, so make those again with a new --out.",
    )
