"""Reading a table of predictions: one that `pitqmm evaluate` wrote, or any other metric's."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.data.shards.manifest import MANIFEST, Manifest
from pitqmm.data.shards.reader import Shards
from pitqmm.evaluation.evaluate import caveats, tested
from pitqmm.evaluation.results import Results, Tested, find_names
from pitqmm.ratings.contents import one_spelling
from pitqmm.ratings.metrics import srocc
from pitqmm.ratings.sheet import FILE
from pitqmm.ratings.table import Column, Table, read_table, simplified

log = logging.getLogger(__name__)

_COLUMNS = (
    FILE,
    Column(
        "prediction",
        ("predicted", "pred", "predicted MOS"),
        ("score", "value"),
        required=True,
        hints=r"pred\w*|estimat\w*|output|metric|objective|score|value",
    ),
    Column("label", ("MOS", "pseudo MOS", "DMOS")),
    Column("content"),
    Column("distortion"),
    Column("fold"),
)


def read_predictions(
    path: Path, shards: Path | None = None, columns: Mapping[str, str] | None = None, sheet: str | None = None
) -> Results:
    """Labels and contents come from `shards`, if given, and so do the folds unless the table has its own."""
    table = read_table(path, _COLUMNS, names=columns, sheet=sheet)
    seeds = [place for place, heading in enumerate(table.header) if re.fullmatch(r"seed\d+", simplified(heading))]
    if columns and "prediction" in columns:
        seeds = []
    used = table.describe_columns(("file", "prediction", "fold") if shards else (column.key for column in _COLUMNS))
    used += f", seeds from {table.describe_run(seeds)}" if seeds else ""
    log.info(f"{table.name}: reading {used}" + (f"; labels and contents are those of {shards}" if shards else ""))
    predicted = _by_seed(table, seeds) if seeds else np.array([_numbers(table, "prediction")])
    if shards:
        stored = Shards(shards, "rating", Manifest.read(shards / MANIFEST).packing.recipe)
        name, labels, notes = stored.description.name, stored.description.labels, caveats(stored, ())
        clouds = _look_up(table, stored)
        if left_out := len(stored.entries) - len({cloud.file for cloud in clouds}):
            notes += (f"The table leaves out {left_out:,} of the dataset's clouds.",)
    elif "label" in table and "content" in table:
        name, labels, notes = path.stem, "the table's labels", ()
        if "" in (contents := table.texts("content")):
            raise PitqmmError(f"{table.place(contents.index(''))}: the content is missing")
        texts = table.texts("file"), one_spelling(contents), table.texts("distortion")
        clouds = list(map(Tested, *texts, [1] * len(table), _numbers(table, "label")))
    else:
        raise PitqmmError(f"{path}: has no label and content columns; add them, or take them from --shards")
    folds = _numbers(table, "fold") if "fold" in table else []
    if broken := [row for row, fold in enumerate(folds) if not fold.is_integer()]:
        raise PitqmmError(f"{table.place(broken[0])}: the fold is {folds[broken[0]]:g}; write a whole number")
    # A test across datasets has all clouds in one fold, which would pair with no table that lacks the column.
    if folds and not (shards and len(set(folds)) == 1 and not left_out):
        clouds = [cloud._replace(fold=int(fold)) for cloud, fold in zip(clouds, folds, strict=True)]
    (file, _), times = Counter((cloud.file, cloud.fold) for cloud in clouds).most_common(1)[0]
    if times > 1:
        raise PitqmmError(f"{path}: '{file}' has {times} predictions in one fold; keep one")
    results = Results(name, labels, clouds, predicted, notes, in_units=bool(seeds))
    if seeds or not _falls(results):
        return results
    note = f"The values of {path.name} fall as the labels rise, so they are negated."
    return replace(results, predicted=-predicted, notes=(*notes, note))


def _by_seed(table: Table, seeds: list[int]) -> np.ndarray:
    """(seeds, rows). The prediction column must still be their mean, or one of the two was edited."""
    by_seed, stated = np.array([_numbers(table, seed) for seed in seeds]), _numbers(table, "prediction")
    if len(edited := np.flatnonzero(~np.isclose(stated, mean := by_seed.mean(axis=0), atol=1e-6))):
        row, heading = edited[0], table.header[table.positions["prediction"]]
        raise PitqmmError(
            f"{table.place(row)}: '{heading}' is {stated[row]:g}, but the mean of the seed columns is {mean[row]:g}; "
            f'to evaluate it as it stands, delete the seed columns or pass --column prediction="{heading}"'
        )
    return by_seed


def _falls(results: Results) -> bool:
    """Whether the mean SROCC is negative, over the folds that have one."""
    labels, folds = results.column("label"), results.column("fold")
    return sum(srocc(results.predicted[0, folds == n], labels[folds == n]) or 0 for n in np.unique(folds)) < 0


def _numbers(table: Table, column: str | int) -> list[float]:
    numbers = table.numbers(column)
    if None in numbers:
        heading = column if isinstance(column, str) else table.header[column]
        raise PitqmmError(f"{table.place(numbers.index(None))}: the {heading} is missing")
    return [number for number in numbers if number is not None]


def _look_up(table: Table, shards: Shards) -> list[Tested]:
    fold_of = {c: n for n, fold in enumerate(shards.description.folds.get("standard", ()), 1) for c in fold}
    names, clouds = table.texts("file"), []
    for row, matches in enumerate(find_names(names, [entry.name for entry in shards.entries])):
        if len(matches) != 1:
            raise PitqmmError(
                f"{table.place(row)}: '{names[row]}' matches {len(matches)} clouds in {shards.folder}, not one; "
                f"name it as they do, as in '{shards.entries[matches[0] if matches else 0].name}', or delete the row"
            )
        clouds += tested(shards, matches, fold_of.get(shards.entries[matches[0]].content, 1))
    return clouds
