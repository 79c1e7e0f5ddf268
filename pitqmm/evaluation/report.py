"""An experiment's results as Markdown, CSV, LaTeX and one self-contained page."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.outputs import write_output_text
from pitqmm.common.page import grid, image, tag, write_page
from pitqmm.evaluation.design import PublishedResults
from pitqmm.evaluation.results import HEADINGS, Results, describe_difference, with_interval
from pitqmm.ratings.metrics import agreement
from pitqmm.ratings.result_table import write_result_table

HEADER = ("Method", *HEADINGS.values(), "SROCC of the averaged prediction", "SROCC less the first row's")
TABLE_FILES = ("table.md", "table.tex", "table.csv", "metrics.json")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}


@dataclass(frozen=True)
class ResultsTable:
    """The methods' results on one test dataset."""

    trained_on: str
    results: dict[str, Results]
    published: PublishedResults | None

    @property
    def first(self) -> Results:
        return next(iter(self.results.values()))

    @property
    def title(self) -> str:
        return f"Trained on {self.trained_on}, tested on {self.first.dataset}, against {self.first.labels}"

    @property
    def published_metrics(self) -> dict[str, dict[str, float]]:
        return self.published.figures.get(self.first.dataset, {}) if self.published else {}

    @cached_property
    def cells(self) -> list[list[str]]:
        rows = []
        for name, results in self.results.items():
            summary = results.summary
            difference = "" if results is self.first else describe_difference(results.differences(self.first)["srocc"])
            metrics = [results.describe_metric(summary.over_seeds, metric) for metric in HEADINGS]
            averaged = with_interval(summary.of_average.mean["srocc"], None) if summary.seeds > 1 else ""
            rows.append([name, *metrics, averaged, difference])
        for name, values in self.published_metrics.items():
            rows.append([f"{name} (published)", *(f"{values[m]:.3f}" if m in values else "" for m in HEADINGS), "", ""])
        return rows

    @property
    def notes(self) -> list[str]:
        summary = self.first.summary
        notes = [
            f"Means over the folds ({len(summary.over_seeds.folds)}) and the sampling seeds ({summary.seeds}), of each "
            "run's last model. In brackets: 95% intervals over contents.",
            *self.first.notes,
            *(f"{name}: {note}" for name, results in self.results.items() for note in results.scale_notes),
        ]
        if self.published and self.published_metrics:
            notes.append(f"Rows marked as published were not measured here. {self.published.protocol}")
        return notes

    def markdown(self) -> str:
        def text(value: str) -> str:
            return re.sub(r"([\\`*_<>|&]|\](?=\())", r"\\\1", value)

        rows = ("| " + " | ".join(map(text, row)) + " |" for row in [HEADER, ["---"] * len(HEADER), *self.cells])
        return "\n\n".join([f"## {text(self.title)}", "\n".join(rows), *map(text, self.notes)]) + "\n"

    def latex(self) -> str:
        def text(value: str) -> str:
            return re.sub(r"[\\~^<>|\[\]&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), value)

        header, *rows = (" & ".join(map(text, row)) + r" \\" for row in [HEADER, *self.cells])
        lines = [r"\begin{table*}", rf"\caption{{{text(' '.join([self.title + '.', *self.notes]))}}}"]
        lines += [rf"\begin{{tabular}}{{l{'c' * (len(HEADER) - 1)}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
        return "\n".join([*lines, r"\end{tabular}", r"\end{table*}"]) + "\n"


def list_table_files(directory: Path) -> list[Path]:
    """Return the paths in `directory` that `write_tables` may replace, for `check_outputs`."""
    return [*(directory / name for name in TABLE_FILES), *sorted(directory.glob("predictions/*-row[0-9]*.csv"))]


def write_tables(folder: Path, tables: Sequence[ResultsTable]) -> None:
    """The three formats, and each method's predictions and metrics."""
    markdown, latex = [table.markdown() for table in tables], [table.latex() for table in tables]
    write_output_text(folder / "table.md", "\n".join([*markdown, f"<!-- {CHECKSUM_PLACEHOLDER} -->\n"]))
    write_output_text(folder / "table.tex", "\n".join([*latex, f"% {CHECKSUM_PLACEHOLDER}\n"]))
    rows, records = [], []
    for table in tables:
        dataset = table.first.dataset
        for number, (name, results) in enumerate(table.results.items(), 1):
            results.write_predictions(folder / "predictions" / f"{dataset}-row{number}.csv")
            records.append({"method": name} | results.record())
            metrics = results.summary.over_seeds
            for metric in map(results.comparable, HEADINGS):
                interval = metrics.interval[metric] or (None, None)
                rows.append([dataset, results.labels, name, "measured", metric, metrics.mean[metric], *interval])
        for name, values in table.published_metrics.items():
            rows += [[dataset, "", name, "published", metric, value, None, None] for metric, value in values.items()]
    header = ("dataset", "labels", "method", "source", "metric", "value", "low", "high")
    write_result_table(folder / "table.csv", header, rows)
    records[0]["checksum"] = CHECKSUM_PLACEHOLDER
    write_output_text(folder / "metrics.json", json.dumps(records, indent=2) + "\n")


def write_report(path: Path, tables: Sequence[ResultsTable]) -> None:
    write_page(path, "pitqmm experiment", (part for table in tables for part in _section(table)))


def _section(table: ResultsTable) -> Iterator[str]:
    yield tag("h2", table.title)
    yield grid(HEADER, table.cells)
    yield from (tag("p", note) for note in table.notes)
    yield "<h3>Predictions, averaged over seeds</h3>"
    for name, results in table.results.items():
        scatter = image(_scatter(results), "png", "Predictions against labels")
        yield f"<figure>{tag('figcaption', name)}{scatter}</figure>"
    for column in ("fold", "distortion", "content"):
        if len(groups := np.unique(table.first.column(column))) > 1:
            yield f"<h3>By {column}</h3><p>SROCC of the averaged prediction, and RMSE where it has units.</p>"
            rows = [
                [str(group), *(_within(results, column, group) for results in table.results.values())]
                for group in groups
            ]
            yield grid([column.title(), *table.results], rows)


def _within(results: Results, column: str, group: object) -> str:
    chosen = results.column(column) == group
    metrics = agreement(results.predicted.mean(axis=0)[chosen], results.column("label")[chosen])
    shown = ("srocc", "rmse") if results.in_units else ("srocc",)
    return " / ".join(with_interval(metrics[metric], None) for metric in shown)


def _scatter(results: Results) -> bytes:
    figure, labels = Figure(figsize=(3.6, 3.4), layout="constrained"), results.column("label")
    axes = figure.subplots()
    colours = (results.column("fold") - 1) % 10
    axes.scatter(labels, results.predicted.mean(axis=0), 9, colours, cmap="tab10", vmin=0, vmax=10, alpha=0.7, lw=0)
    if results.in_units:
        axes.axline((labels.mean(), labels.mean()), slope=1, color="grey", lw=0.7)
    axes.set(xlabel="Label (a colour for each fold)", ylabel="Prediction")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=140)
    return stream.getvalue()
