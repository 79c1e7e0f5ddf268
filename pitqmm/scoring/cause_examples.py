"""What the cause network learns from: the statistics of clouds with known faults. Worker processes need no torch."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pitqmm.cloud.recipe import RECIPES
from pitqmm.cloud.statistics.bulk import find_bulk
from pitqmm.cloud.statistics.measured import Measurer
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import written_aside
from pitqmm.common.parallel import cores, map_in_processes
from pitqmm.common.settings import digest
from pitqmm.data.synth.cases import Case, Mix, cases_of
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.variants import WATERTIGHT, Gridding, Variant

SOLID_PLACES, _OTHER_PLACES = 256, 128


class Part(NamedTuple):
    """A variant of every `stride`th source, from number `first` on."""

    number: int
    grid: Gridding
    points: int
    """Sampled from the mesh or, for a voxelised variant, kept of it."""
    mix: Mix
    first: int = 0
    stride: int = 1
    partial: bool = False

    def variant(self, source: Path) -> Variant:
        most_points = self.points if self.grid in WATERTIGHT else None
        return Variant(source, self.number, self.points, 1, self.partial, self.grid, most_points)


PARTS = (
    Part(1, "watertight", 150_000, Mix(5, 4, 3, ("octree", "trisoup"))),
    Part(4, "none", 2_500_000, Mix(6, 3, 3), 0, 2, partial=True),
    Part(2, "none", 1_200_000, Mix(4, 3, 3), 1, 4),
    Part(0, "none", 1_000_000, Mix(5, 2, 3), 3, 4),
    Part(0, "watertight", 250_000, Mix(5, 3, 3, ("octree",)), 1, 2),
    Part(3, "watertight", 60_000, Mix(2, 2, 2, ("vpcc", "trisoup")), 0, 2),
    Part(6, "watertight", 150_000, Mix(4, 2, 3), 0, 4),
    Part(5, "coarse", 100_000, Mix(3, 1, 1), 1, 2),
)
"""Variants 2 and 6 have no colour."""


class Examples(NamedTuple):
    """Each has a row for each cloud."""

    statistics: np.ndarray
    """(clouds, places, width) float16: `SOLID_PLACES` as scoring draws them, then some as the heat map does."""
    damage: np.ndarray
    """(clouds, places)."""
    severities: np.ndarray
    amounts: np.ndarray
    names: np.ndarray
    """The faults, joined by `+`. One that is in a region ends in `@`."""


def make_examples(sources: Sequence[Path], folder: Path, encoders: Encoders, workers: int | None) -> list[Path]:
    """A file for each variant. Those that exist are kept."""
    jobs = [(part.variant(source), part.mix) for part in PARTS for source in sources[part.first :: part.stride]]
    made = map_in_processes(partial(_write, folder, encoders), jobs, workers or cores())
    return list(tqdm(made, "making clouds", len(jobs), unit="variant"))


def read_examples(files: Sequence[Path]) -> Examples:
    parts = [dict(np.load(file)) for file in files]
    return Examples(*(np.concatenate([part[field] for part in parts]) for field in Examples._fields))


def _write(folder: Path, encoders: Encoders, job: tuple[Variant, Mix]) -> Path:
    variant, mix = job
    stat = variant.source.stat()
    settings = digest(variant.grid, variant.points, variant.partial, mix, stat.st_size, stat.st_mtime_ns)
    settings += "" if encoders.commands else "-uncoded"
    if not (path := folder / f"{variant.name}.{settings}.npz").exists():
        rows = []
        for seed, case in enumerate(cases_of(variant, mix, encoders)):
            with suppress(PitqmmError):  # strong faults together may leave too few points to measure
                rows.append(_measured(case, seed))
        with written_aside(path) as aside, aside.open("wb") as file:
            np.savez(file, **Examples(*map(np.stack, zip(*rows, strict=True)))._asdict())
    return path


def _measured(case: Case, seed: int) -> Examples:
    bulk, size = find_bulk(case.cloud), RECIPES["measured"]["group_size"]
    measurer = Measurer(bulk)
    drawn = measurer.measure(SOLID_PLACES, size, seed), measurer.measure(_OTHER_PLACES, size, seed + 1, anywhere=True)
    places, _, statistics = map(np.concatenate, zip(*drawn, strict=True))
    damage = case.damage(bulk.to_file(places))
    names = "+".join(layer.fault.name + ("@" if layer.region else "") for layer in case.layers)
    return Examples(
        statistics,
        damage.astype(np.float16),
        case.severities.astype(np.float32),
        case.amounts.astype(np.float32),
        np.array(names),
    )
