"""Rate-quality curves from the records of `pitqmm compare`, and each codec's BD-rates."""

from collections.abc import Sequence
from typing import NamedTuple

from pitqmm.common.errors import PitqmmError
from pitqmm.common.terminal import Record
from pitqmm.reference.rates.bd_rate import compute_bd_rate

RATE_KEYS = {"total": "bits_per_point", "geometry": "geometry_bits_per_point", "attribute": "attribute_bits_per_point"}


class Metric(NamedTuple):
    label: str
    unit: str
    rate_component: str
    """The key of `RATE_KEYS` that it is plotted against where that rate is known, as in MPEG's result sheets."""
    min_shared_range: float
    lower_is_better: bool = False


METRICS = {
    "d1_psnr": Metric("D1 PSNR", "dB", "geometry", 1.0),
    "d2_psnr": Metric("D2 PSNR", "dB", "geometry", 1.0),
    "y_psnr": Metric("Y PSNR", "dB", "attribute", 1.0),
    "pcqm": Metric("PCQM", "", "total", 0.0005, lower_is_better=True),
    "reference_score": Metric("Reference score", "", "total", 0.2),
    "score": Metric("Score", "", "total", 0.2),
}


def list_measured_metrics(records: Sequence[Record]) -> list[str]:
    return [metric for metric in METRICS if any(record.get(metric) is not None for record in records)]


def choose_rate_component(records: Sequence[Record], metric: str) -> str:
    """Return the metric's own component if every record has that rate, and otherwise "total"."""
    component = METRICS[metric].rate_component
    return component if all(record.get(RATE_KEYS[component]) for record in records) else "total"


def extract_curve(records: Sequence[Record], codec: str, metric: str, component: str) -> list[tuple[float, float]]:
    """Return a codec's (rate, quality) pairs by rising rate, without infinite PSNRs and out-of-range scores."""
    return sorted(
        (record[RATE_KEYS[component]], record[metric])
        for record in records
        if record["codec"] == codec and record.get(metric) is not None
        if not (metric == "score" and record["out_of_range"])
    )


def compare_codecs(records: Sequence[Record], anchor: str, codec: str) -> Record:
    """Compute the BD-rate by each metric of `records`, which all have a rate.

    Where there is none, `bd_rate` and `shared_range` hold None, and `missing` the reason.
    """
    result: Record = {"bd_rate": {}, "missing": {}, "shared_range": {}, "rate_component": {}}
    pair_records = [record for record in records if record["codec"] in (anchor, codec)]
    for name in list_measured_metrics(records):
        metric = METRICS[name]
        component = result["rate_component"][name] = choose_rate_component(pair_records, name)
        try:
            result["bd_rate"][name], result["shared_range"][name] = compute_bd_rate(
                extract_curve(records, anchor, name, component),
                extract_curve(records, codec, name, component),
                lower_is_better=metric.lower_is_better,
                min_shared_range=metric.min_shared_range,
            )
        except PitqmmError as error:
            result["bd_rate"][name] = result["shared_range"][name] = None
            result["missing"][name] = str(error)
    return {"codec": codec, "anchor": anchor} | result
