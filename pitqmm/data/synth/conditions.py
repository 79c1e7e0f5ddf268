"""What is done to a pristine cloud: the conditions of a study, or those of the bank."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitqmm.data.synth.bank import BANK, KINDS, Step
from pitqmm.data.synth.encoders import Encoder
from pitqmm.data.synth.labels import PRISTINE
from pitqmm.data.synth.studies import load_study

DISTORTIONS = ("pristine", "wpc", "paper", *BANK, "mixed")
"""What a set holds by default. It can be asked for "layered" ones too."""


class Codec(NamedTuple):
    name: str
    encoder: Encoder
    options: str


class Condition(NamedTuple):
    name: str
    steps: tuple[Step, ...]
    mos: float | None = None
    """None for a pseudo-label."""
    codec: Codec | None = None
    """What the cloud goes through after the steps."""

    @property
    def kinds(self) -> set[str]:
        return {step.kind for step in self.steps}

    @property
    def needs_colour(self) -> bool:
        return bool(self.codec) or any(KINDS[kind].needs_colour for kind in self.kinds)


def study_conditions(name: str, wanted: Collection[str], shared_scale: bool) -> list[Condition]:
    """Those of the wanted kinds, each named after its study."""
    study = load_study(name)
    return [
        Condition(
            f"{Path(name).stem}_{rated.name}",
            rated.steps,
            study.label(rated, shared_scale),
            Codec(rated.encoder, study.encoders[rated.encoder], rated.options) if rated.encoder else None,
        )
        for rated in study.conditions
        if rated.kind in wanted
    ]


def wpc_conditions(shared_scale: bool) -> list[Condition]:
    """The group "wpc": the twelve that need no encoder."""
    conditions = study_conditions("wpc", ("sparse", "noise"), shared_scale)
    return [each._replace(name=each.name.removeprefix("wpc_")) for each in conditions]


CLEAN = Condition("pristine", (), PRISTINE)
_LAYERS = (
    (0.25, ["holes"]),
    (0.5, ["quantisation", "level", "compression", "downsampling", "outliers"]),
    (0.3, ["colour_blur", "colour_banding", "contrast"]),
    (0.5, ["geometry_noise"]),
    (0.5, ["colour_noise"]),
)
"""The chance of each layer, and its kinds. They are drawn apart, so that noise says nothing of what lies under it."""


def rating_conditions(wanted: Collection[str], rng: np.random.Generator) -> list[Condition]:
    """A mixed one is two distortions at once; for some, the second is in one octant.

    A layered one is like a raw capture: perhaps holes, a loss of shape and of colour, and noise on top.
    """
    chosen = [
        _graded(name, level)
        for name, kind in BANK.items()
        for level in range(1, len(kind.strengths) + 1)
        if name in wanted or (level == kind.paper and "paper" in wanted)
    ]
    for number in range(1, 17) if "mixed" in wanted else ():
        first, second = map(str, rng.choice(list(BANK), 2, replace=False))
        if number % 2:  # as in most real captures
            first, second = "downsampling", str(rng.choice(["geometry_noise", "colour_noise"]))
        octant = int(rng.integers(1, 9)) if number % 4 == 0 else None
        steps = _graded(first, rng.integers(1, 4)).steps + _graded(second, rng.integers(1, 5), octant).steps
        chosen.append(Condition(f"mixed_{number}", steps))
    for number in range(1, 17) if "layered" in wanted else ():
        kinds = [str(rng.choice(layer)) for chance, layer in _LAYERS if rng.random() < chance] or ["colour_noise"]
        steps = tuple(_graded(kind, rng.choice([1, 1, 1, 2, 2, 3])).steps[0] for kind in kinds)
        chosen.append(Condition(f"mixed_layers_{number}", steps))
    return wpc_conditions(shared_scale=bool(chosen)) + chosen if "wpc" in wanted else chosen


def local_conditions(wanted: Collection[str], rng: np.random.Generator) -> list[Condition]:
    """A mixed one has a distortion all over, which is no local one, and half of them have a local one on top."""
    graded = [(name, level) for name, kind in BANK.items() for level in kind.local if name in wanted]
    chosen = [_graded(name, level, octant) for name, level in graded for octant in range(1, 9)]
    for name, kind in BANK.items():
        if kind.paper and "paper" in wanted:
            copies = (_graded(name, kind.paper, octant) for octant in range(1, 9))
            chosen += [copy._replace(name=f"paper_{copy.name}") for copy in copies]
    for number, local in enumerate(rng.permutation(len(chosen))[: len(chosen) // 2 if "mixed" in wanted else 0], 1):
        on_top = chosen[local].steps if number % 2 else ()
        whole = str(rng.choice([name for name in BANK if name != chosen[local].steps[0].kind]))
        chosen.append(Condition(f"mixed_{number}", _graded(whole, rng.integers(1, 2 if on_top else 5)).steps + on_top))
    return chosen


def speckled(condition: Condition, rng: np.random.Generator) -> Condition:
    """The same cloud with colour noise on top."""
    return Condition(
        f"mixed_speckled_{condition.name}", condition.steps + _graded("colour_noise", rng.integers(2, 4)).steps
    )


def recoded(condition: Condition, rng: np.random.Generator) -> Condition:
    """A Draco copy of the same cloud. A clean one gets so many bits that it looks the same."""
    bits = int(rng.choice([7, 8, 8, 9, 9, 10, 11, 12] if condition.steps else [11, 12, 13]))
    return condition._replace(name=f"mixed_recoded_{condition.name}", steps=(*condition.steps, Step("recoding", bits)))


def _graded(kind: str, level: int | np.integer, octant: int | None = None) -> Condition:
    name = f"{kind}_{level}" + (f"_{octant}" if octant else "")
    return Condition(name, (Step(kind, KINDS[kind].strengths[level - 1], octant),))
