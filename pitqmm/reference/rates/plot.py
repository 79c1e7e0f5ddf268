"""The rate-quality plot."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.errors import PitqmmError
from pitqmm.common.outputs import write_output
from pitqmm.common.terminal import Record
from pitqmm.reference.rates.curves import (
    METRICS,
    RATE_KEYS,
    choose_rate_component,
    extract_curve,
    list_measured_metrics,
)


def check_plot_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise PitqmmError(f"{path}: a plot is a PNG, SVG or PDF file; give --plot a name with one of those suffixes")


def write_plot(path: Path, title: str, records: Sequence[Record]) -> None:
    """Draw one panel for each metric of `records`, which all have a rate, with a curve for each codec."""
    if not (metrics := list_measured_metrics(records)):
        raise PitqmmError(f"{path}: no version has both a rate and a finite PSNR or a score, so nothing was plotted")
    codecs = list(dict.fromkeys(record["codec"] for record in records))
    with rc_context({"text.parse_math": False}):  # names may hold dollar signs
        figure = Figure(figsize=(max(3.5 * len(metrics), 5), 3.8), layout="constrained")
        panels = figure.subplots(1, len(metrics), squeeze=False)[0]
        for axes, metric in zip(panels, metrics, strict=True):
            _draw_panel(axes, records, codecs, metric)
        figure.legend(panels[0].lines, codecs, loc="outside lower center", ncols=4, frameon=False)
        figure.suptitle(title.encode(errors="backslashreplace").decode())
        with write_output(path) as temporary_path:
            metadata = {"Creator": CHECKSUM_PLACEHOLDER}
            figure.savefig(temporary_path, format=path.suffix.lower()[1:], dpi=120, metadata=metadata)


def _draw_panel(axes: Axes, records: Sequence[Record], codecs: Sequence[str], metric: str) -> None:
    component = choose_rate_component(records, metric)
    for codec, marker in zip(codecs, cycle("os^Dv<>")):
        curve = extract_curve(records, codec, metric, component)
        axes.plot([rate for rate, _ in curve], [quality for _, quality in curve], marker=marker)
    axes.set_xlabel("Bits per point" if component == "total" else f"{component.capitalize()} bits per point")
    axes.set_ylabel(", ".join(filter(None, (METRICS[metric].label, METRICS[metric].unit))))
    if metric.endswith("score"):
        axes.set_ylim(1, 5)
    axes.grid(alpha=0.3)
    rates = [record[RATE_KEYS[component]] for record in records]
    if max(rates) > 10 * min(rates):
        axes.set_xscale("log")
        axes.set_xlim(min(rates) / 1.25, max(rates) * 1.25)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
