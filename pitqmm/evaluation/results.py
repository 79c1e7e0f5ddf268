"""Predictions beside their labels, and the metrics that follow from them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.data.datasets.projections import normalise_cloud_name
from pitqmm.io.read import SUFFIXES
from pitqmm.ratings.contents import folded
from pitqmm.ratings.result_table import write_result_table
from pitqmm.ratings.scale import detect_reversed_scale
from pitqmm.ratings.summary import Difference, MetricsByFold, Summary, compare, summarise

HEADINGS = {"srocc": "SROCC", "krcc": "KRCC", "plcc": "PLCC", "plcc_fitted": "PLCC (logistic)", "rmse": "RMSE"}


class Tested(NamedTuple):
    file: str
    content: str
    distortion: str
    fold: int
    label: float


@dataclass(frozen=True)
class Results:
    dataset: str
    labels: str
    """What the labels are, such as "MOS" or "pseudo-MOS"."""
    clouds: Sequence[Tested]
    predicted: np.ndarray
    """(seeds, clouds)."""
    notes: tuple[str, ...] = ()
    in_units: bool = True
    """Whether the predictions are known to have the labels' units. If not, RMSE is taken after the logistic."""

    @classmethod
    def joined(cls, folds: Sequence["Results"]) -> "Results":
        clouds = [cloud for fold in folds for cloud in fold.clouds]
        return replace(folds[0], clouds=clouds, predicted=np.hstack([fold.predicted for fold in folds]))

    def column(self, name: str) -> np.ndarray:
        return np.array([getattr(cloud, name) for cloud in self.clouds])

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.predicted, self.column("label"), self.column("content"), self.column("fold"))

    @property
    def scale_notes(self) -> tuple[str, ...]:
        """A note if the labels' scale seems to be reversed."""
        return detect_reversed_scale(self.summary.of_average.mean["srocc"], self.summary.clouds)

    def comparable(self, metric: str) -> str:
        return "rmse_fitted" if metric == "rmse" and not self.in_units else metric

    def describe_metric(self, metrics: MetricsByFold, metric: str) -> str:
        key = self.comparable(metric)
        return with_interval(metrics.mean[key], metrics.interval[key]) + (" (logistic)" if key != metric else "")

    def paired_with(self, other: "Results") -> tuple["Results", "Results"]:
        """Both on the same clouds, folds and contents: those of the side with fewer clouds, or else with more folds."""

        def extent(results: "Results") -> tuple[int, int]:
            return len({cloud.file for cloud in results.clouds}), -len({cloud.fold for cloud in results.clouds})

        return (self, other._on(self.clouds)) if extent(self) <= extent(other) else (self._on(other.clouds), other)

    def _on(self, clouds: Sequence[Tested]) -> "Results":
        """The predictions for `clouds`, which must all be here, with the same labels."""
        places: dict[tuple[int, int], Tested] = {}
        rounding = 0.0051 * min(1, np.ptp(self.column("label")))  # tables often keep two decimals
        found = find_names([cloud.file for cloud in clouds], [cloud.file for cloud in self.clouds])
        for cloud, matches in zip(clouds, found, strict=True):
            if len({self.clouds[place].file for place in matches}) == 1:  # one cloud, which several folds may test
                matches = [place for place in matches if self.clouds[place].fold == cloud.fold] or matches
            if len(matches) != 1 or places.setdefault((matches[0], cloud.fold), cloud) is not cloud:
                raise PitqmmError(
                    f"'{cloud.file}' has {'no single' if matches else 'no'} counterpart on the other side, so the two "
                    "can't be paired; one side must hold all clouds of the other, each once in a fold"
                )
            if abs((label := self.clouds[matches[0]].label) - cloud.label) > rounding:
                raise PitqmmError(
                    f"the labels differ: '{cloud.file}' has {cloud.label:g} on one side and {label:g} on the other; "
                    "correct one side, or take the labels of both from --shards"
                )
        return replace(self, clouds=clouds, predicted=self.predicted[:, [place for place, _ in places]])

    def differences(self, other: "Results") -> dict[str, Difference | None]:
        """These metrics less the other's, on the clouds of `paired_with`."""
        ours, theirs = self.paired_with(other)
        return compare(ours.predicted, theirs.predicted, *map(ours.column, ("label", "content", "fold")))

    def record(self) -> dict[str, Any]:
        notes = (*self.notes, *self.scale_notes)
        return {"dataset": self.dataset, "labels": self.labels, "notes": notes} | self.summary.model_dump()

    def write_predictions(self, path: Path) -> None:
        seeds = range(len(self.predicted) if self.in_units else 0)
        header = [*Tested._fields, "prediction", *(f"seed {seed}" for seed in seeds)]
        scores = np.vstack([self.predicted.mean(axis=0), self.predicted[seeds]]).T.tolist()
        write_result_table(path, header, ([*cloud, *row] for cloud, row in zip(self.clouds, scores, strict=True)))

    def describe(self) -> str:
        summary = self.summary
        columns = {f"mean over {summary.seeds} seeds" if summary.seeds > 1 else "value": summary.over_seeds}
        if summary.seeds > 1:
            columns["of the averaged prediction"] = summary.of_average
        rows = [["", *columns]]
        rows += [
            [text, *(self.describe_metric(each, key) for each in columns.values())] for key, text in HEADINGS.items()
        ]
        title = f"{self.dataset}: {summary.clouds:,} clouds of {summary.contents} contents, against {self.labels}"
        table = (f"  {row[0]:17}" + "".join(f"{cell:28}" for cell in row[1:]).rstrip() for row in rows)
        return "\n".join([title, *table, "In brackets: 95% intervals over contents.", *self.notes, *self.scale_notes])


def with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f} [{interval[0]:.3f}, {interval[1]:.3f}]" if interval else f"{value:.3f}"


def describe_difference(difference: Difference | None) -> str:
    return with_interval(difference.difference, difference.interval) if difference else "undefined"


def find_names(names: Sequence[str], known: Sequence[str]) -> list[list[int]]:
    """For each name, the places in `known` that it may mean: those of its closest spelling that is there at all."""
    index: dict[str | tuple[str, ...], list[int]] = defaultdict(list)
    for place, name in enumerate(known):
        index[name].append(place)
    if any(name not in index for name in names):
        for place, name in enumerate(known):
            for spelling in _spellings(name):
                index[spelling].append(place)
    return [index.get(name) or next((index[each] for each in _spellings(name) if each in index), []) for name in names]


def _spellings(name: str) -> list[tuple[str, ...]]:
    """In lower case, with ever fewer folders; each with its suffix, without it, and as public datasets' copies vary."""
    path = PurePosixPath(folded(name).replace("\\", "/").strip("'"))  # WPC's sheet ends each name with an apostrophe
    stem = path.stem if path.suffix in SUFFIXES else path.name
    return [
        (kind, *path.parts[start:-1], last)
        for start in range(len(path.parts))
        for kind, last in (("name", path.name), ("stem", stem), ("key", normalise_cloud_name(stem)))
    ]
