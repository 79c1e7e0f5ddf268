"""The clouds of a synthetic set, each as a description that can make the cloud and its label."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from pitqmm.cloud.normalise import frame_of
from pitqmm.cloud.octants import octants_of
from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings
from pitqmm.common.tasks import NO_DISTORTION, Task
from pitqmm.data.dataset import Item
from pitqmm.data.synth.bank import BANK, distort
from pitqmm.data.synth.conditions import (
    CLEAN,
    DISTORTIONS,
    Condition,
    local_conditions,
    rating_conditions,
    recoded,
    speckled,
    study_conditions,
)
from pitqmm.data.synth.distortions import surface_area
from pitqmm.data.synth.encoders import Encoders, Encoding
from pitqmm.data.synth.labels import Errors, Reference, pseudo_label
from pitqmm.data.synth.studies import load_study
from pitqmm.data.synth.variants import SPARSEST, WATERTIGHT, Gridding, Variant
from pitqmm.io.cloud import Cloud

_FEWEST_IN_OCTANT = 0.02
_COARSE_SHARE = 0.75
"""The factor on the label of a 9-bit cloud. On the shared scale, ICIP2020's viewers gave such a capture 0.94 of a
10-bit one's score, and WPC's gave 0.55 to a cloud that was merged down to 9 bits."""


class Synthesis(Settings):
    """How a set is made."""

    task: Task = "rating"
    studies: tuple[str, ...] = ()
    """Take the conditions from these studies, instead of from the bank. One alone keeps its own scale."""
    distortions: tuple[str, ...] = DISTORTIONS
    """Kinds of the bank and groups of conditions, or the studies' kinds."""
    grid: Gridding = "some"
    """Which variants lie on the grid: `some` of the random samples, `none`, or all, voxelised `watertight`
    or, on a grid of about 9 bits, `coarse`."""
    most_points: PositiveInt | None = None
    """Cut a watertight variant down to about this many points, which an encoder gets through sooner."""
    variants: PositiveInt = 1
    """Of each source."""
    first_variant: NonNegativeInt = 0
    """The number of the first, for a part that adds to a set."""
    partial: bool = False
    """Make each variant but 0 a piece of the source's surface, with open edges, as a single capture is."""
    sample: PositiveInt | None = None
    """Draw this many conditions for each variant, besides the pristine one and, for variant 0, WPC's."""
    speckled: bool = False
    """Make each coloured, rated cloud a second time with colour noise on top, which hides none of its other faults."""
    recoded: bool = False
    """Pass each rated cloud through Draco. A coarse grid can hide noise and gaps, but never raises the label."""
    points: PositiveInt = 2_000_000
    """Sampled from each mesh."""
    seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _drop_turned(cls, values: Any) -> Any:
        """Release 0.1 wrote `"turned": false` into every synth.json."""
        if isinstance(values, dict) and values.get("turned") is False:
            return {key: value for key, value in values.items() if key != "turned"}
        return values

    @model_validator(mode="before")
    @classmethod
    def _default_to_the_studies(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("studies"):
            return {"distortions": _kinds_of(values["studies"]), "grid": "watertight"} | values
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        watertight = self.grid in WATERTIGHT
        known = _kinds_of(self.studies) if self.studies else (*DISTORTIONS, "layered")
        if unknown := [name for name in self.distortions if name not in known]:
            raise ValueError(f"unknown distortion '{unknown[0]}'; choose among {', '.join(known)}")
        if self.studies and (self.task != "rating" or self.speckled or not watertight):
            raise ValueError("a study's scores hold only for rating its own conditions, on watertight clouds")
        if watertight and self.partial:
            raise ValueError("a watertight variant can't be partial; --most-points cuts it to pieces")
        if not watertight and self.most_points:
            raise ValueError("--most-points is for watertight variants; --points sets the size of the others")
        if self.partial and self.first_variant + self.variants == 1:
            raise ValueError("variant 0 is always whole, so partial ones need --variants 2 or more")
        return self

    @property
    def needs_encoders(self) -> bool:
        return any(each.codec for study in self.studies for each in study_conditions(study, self.distortions, True))

    def variants_of(self, sources: Sequence[Path]) -> list[Variant]:
        numbers = range(self.first_variant, self.first_variant + self.variants)
        settings = (self.points, self.seed, self.partial, self.grid, self.most_points)
        return [Variant(source, number, *settings) for source in sources for number in numbers]

    def items(self, variant: Variant, encoders: Encoders | None = None) -> list[Item]:
        """They get their labels when they are made."""
        encoders = encoders or Encoders({}, Path())
        return [
            Item(
                f"clouds/{variant.name}_{each.name}.ply",
                variant.source,
                variant.source.stem,
                make=Version(variant, each, self.task == "rating", _encoding(each, encoders)),
            )
            for each in self._conditions(variant)
        ]

    def _conditions(self, variant: Variant) -> list[Condition]:
        rng, rating = np.random.default_rng([*variant.entropy, 2]), self.task == "rating"
        if self.studies:
            shared = len(self.studies) > 1
            conditions = [each for study in self.studies for each in study_conditions(study, self.distortions, shared)]
        else:
            conditions = (rating_conditions if rating else local_conditions)(self.distortions, rng)
        conditions = [each for each in conditions if not (variant.colourless and each.needs_colour)]
        if self.sample:
            others = [each for each in conditions if variant.number or self.studies or each.mos is None]
            left_out = {others[i] for i in rng.permutation(len(others))[self.sample :]}
            conditions = [each for each in conditions if each not in left_out]
        elif not rating:  # the paper's conditions are listed twice, so that a sample favours them; keep one
            conditions = list({each.steps: each for each in conditions}.values())
        if "pristine" in self.distortions:
            conditions.insert(0, CLEAN)
        if self.speckled and rating and not variant.colourless:
            quiet = [each for each in conditions if each.kinds.isdisjoint(("colour_noise", "tsigma"))]
            conditions += [speckled(each, rng) for each in quiet]
        return [recoded(each, rng) for each in conditions] if self.recoded and rating else conditions


def _kinds_of(studies: Sequence[str]) -> tuple[str, ...]:
    return ("pristine", *dict.fromkeys(each.kind for name in studies for each in load_study(name).conditions))


def _encoding(condition: Condition, encoders: Encoders) -> Encoding | None:
    return encoders.encoding(*condition.codec) if condition.codec else None


class Pristine:
    def __init__(self, variant: Variant) -> None:
        self.cloud = variant.make()

    def errors(self, cloud: Cloud, condition: Condition) -> Errors:
        """Thinned variants count as pristine, so random thinning does harm only beyond theirs."""
        thinned = any(step.kind == "downsampling" and not step.octant for step in condition.steps)
        return self._reference.errors(cloud, SPARSEST if thinned else 0.0)

    def label(self, cloud: Cloud, condition: Condition) -> float:
        """WPC's scores for merging points don't hold for a source that is too sparse to lose many."""
        transferred = None if "level" in condition.kinds and self._sparse else condition.mos
        if transferred is not None and "recoding" not in condition.kinds:
            return transferred
        computed = round(float(pseudo_label(self.errors(cloud, condition))), 3)
        return computed if transferred is None else min(transferred, computed)

    @cached_property
    def _sparse(self) -> bool:
        radius = frame_of(self.cloud.xyz)[1]
        return surface_area(self.cloud, radius) / len(self.cloud) > (2 * SPARSEST * radius) ** 2

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.cloud)


@lru_cache(maxsize=1)
def pristine(variant: Variant, modified: int) -> Pristine:
    """Kept for the variant's other versions, for as long as the source's time of modification stays."""
    return Pristine(variant)


@dataclass(frozen=True)
class Version:
    variant: Variant
    condition: Condition
    rating: bool
    encoding: Encoding | None

    def __call__(self, item: Item) -> tuple[Item, Cloud]:
        """The labelled item, and its cloud."""
        variant, condition = self.variant, self.condition
        original = pristine(variant, variant.source.stat().st_mtime_ns)
        cloud, local = original.cloud, None
        if cloud.rgb is None and condition.needs_colour:
            geometric = ",".join(name for name, kind in BANK.items() if not kind.needs_colour)
            geometric = "sparse" if variant.grid in WATERTIGHT and condition.mos is not None else geometric
            raise PitqmmError(
                f"{variant.source}: has no colour; leave it out, or pass --distortions pristine,{geometric}"
            )
        for step in condition.steps:
            if step.octant:
                step = step._replace(octant=_populated(cloud, step.octant))
            # The strengths of a kind share their seed, so that a stronger one has the same holes, only wider.
            seed = [*variant.entropy, zlib.crc32(step.kind.encode()), step.octant or 0]
            before, cloud = cloud, distort(cloud, step, variant.rounded, seed)
            local = step if step.octant and cloud is not before else None
        if self.encoding:
            try:
                cloud = self.encoding(cloud)
            except PitqmmError as error:
                raise PitqmmError(f"{variant.source}: {error}") from None
        if not self.rating:
            return replace(
                item, distortion=local.kind if local else NO_DISTORTION, octant=local and local.octant
            ), cloud
        mos = original.label(cloud, condition) * (_COARSE_SHARE if variant.grid == "coarse" else 1)
        item = replace(item, distortion="mixed" if "mixed" in condition.name else condition.name, mos=mos)
        return item, cloud


def _populated(cloud: Cloud, octant: int) -> int:
    """The octant or, if it is nearly empty, another."""
    counts = np.bincount(octants_of(cloud.xyz, frame_of(cloud.xyz)[0]), minlength=9)
    populated = np.flatnonzero(counts >= _FEWEST_IN_OCTANT * len(cloud))
    return octant if octant in populated else int(populated[octant % len(populated)])
