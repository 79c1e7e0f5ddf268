"""Subjective studies as data: conditions, each with its recipe and the mean score that people gave it.

Applied to another content, a condition's score is a *transferred label*: people gave it, but not to that content.
"""

import re
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings
from pitqmm.data.synth.bank import KINDS, Step
from pitqmm.data.synth.encoders import Encoder
from pitqmm.data.synth.labels import PRISTINE
from pitqmm.ratings.scale import Scale

SHIPPED = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.json"))}


class Panel(Settings):
    """One group of viewers, and the map from their scale to the labels'."""

    credit: str
    scale: Scale
    original: float
    """What they give an undistorted cloud."""
    power: PositiveFloat = 1.0
    """Greater for kinder viewers. `benchmarks/calibrate.py` fits it."""

    def label(self, score: float, shared: bool = True) -> float:
        """The scale's worst end becomes 0, and the original `PRISTINE`. Only the shared scale bends in between."""
        share = (self.scale.to_five(score) - 1) / (self.scale.to_five(self.original) - 1)
        return PRISTINE * min(max(share, 0.0), 1.0) ** (self.power if shared else 1)


class RatedCondition(Settings):
    name: str = Field(pattern=r"^\w+$")
    scores: dict[str, float] = Field(min_length=1)
    """The mean over the contents, for each panel that rated it, on that panel's scale."""
    kind: str
    """What `--distortions` selects it by."""
    strengths: tuple[float, ...] = ()
    """Its place among the conditions whose names differ only in their numbers; more is more damage."""
    steps: tuple[Step, ...] = ()
    encoder: str | None = None
    options: str = ""
    """For the encoder, separated by spaces."""

    @property
    def series(self) -> str:
        """What it shares with the conditions whose names differ only in their numbers."""
        return re.sub(r"\d+", "", self.name)


class Study(Settings):
    panels: dict[str, Panel]
    encoders: dict[str, Encoder] = Field(default_factory=dict)
    conditions: tuple[RatedCondition, ...]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for condition in self.conditions:
            unknown = set(condition.scores) - set(self.panels)
            unknown |= {step.kind for step in condition.steps} - set(KINDS)
            if condition.encoder and condition.encoder not in self.encoders:
                unknown.add(condition.encoder)
            if unknown:
                raise ValueError(f"{condition.name}: there is no panel, step or encoder '{min(unknown)}'")
        return self

    def label(self, condition: RatedCondition, shared: bool = True) -> float:
        """From 0 to `PRISTINE`, on the scale that all studies share or on the study's own."""
        labels = [self.panels[name].label(score, shared) for name, score in condition.scores.items()]
        return round(float(np.mean(labels)), 3)

    def ladder_pairs(self) -> list[tuple[str, str]]:
        """The names of each milder and stronger condition of one series that differ in one strength."""
        return [
            (milder.name, stronger.name)
            for milder, stronger in permutations(self.conditions, 2)
            if milder.series == stronger.series
            and [a < b for a, b in zip(milder.strengths, stronger.strengths, strict=True) if a != b] == [True]
        ]


@cache
def load_study(name: str) -> Study:
    """A shipped study, or a JSON file like them."""
    if name not in SHIPPED and not Path(name).is_file():
        raise PitqmmError(f"{name}: no such file, and not one of the studies {', '.join(SHIPPED)}")
    return Study.read(SHIPPED.get(name, Path(name)))
