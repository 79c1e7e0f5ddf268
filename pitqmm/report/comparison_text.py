"""The results of `pitqmm compare` as terminal text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pitqmm.common.terminal import Record

_PSNR_ROWS = {
    "point to point (D1)": ("d1_psnr", "d1_mse"),
    "point to plane (D2)": ("d2_psnr", "d2_mse"),
    "Hausdorff, D1": ("d1_hausdorff_psnr", "d1_hausdorff"),
    "Hausdorff, D2": ("d2_hausdorff_psnr", "d2_hausdorff"),
    **{channel.upper(): (f"{channel}_psnr", f"{channel}_mse") for channel in "yuv"},
}


class Column(NamedTuple):
    heading: str
    width: int
    number_format: str


COLUMNS = {
    "bytes": Column("bytes", 13, ",d"),
    "bits_per_point": Column("bits/point", 12, ".3f"),
    "d1_psnr": Column("D1, dB", 8, ".2f"),
    "d2_psnr": Column("D2, dB", 8, ".2f"),
    "y_psnr": Column("Y, dB", 8, ".2f"),
    "pcqm": Column("PCQM", 9, ".5f"),
    "reference_score": Column("ref. score", 12, ".2f"),
    "score": Column("score", 7, ".2f"),
}


def format_cell(record: Record, key: str) -> str:
    """A PSNR is None in a record both where it is infinite and where it was not measured."""
    if record.get(key) is not None:
        return format(record[key], COLUMNS[key].number_format)
    return "inf" if key.endswith("_psnr") and record.get(key.replace("_psnr", "_mse")) == 0 else "-"


def format_heading(keys: Sequence[str]) -> str:
    return "".join(COLUMNS[key].heading.rjust(COLUMNS[key].width) for key in keys) + "  file"


def format_row(keys: Sequence[str], record: Record) -> str:
    cells = "".join(format_cell(record, key).rjust(COLUMNS[key].width) for key in keys)
    return "  ".join([cells, record["file"], *(f"({note})" for note in list_notes(record))])


def list_notes(record: Record) -> list[str]:
    notes = [f"mean of {record['frame_count']} frames"] if "frame_count" in record else []
    if "bitstream" in record and not record["bitstream"]:
        notes.append("uncompressed")
    elif (file_count := len(record.get("bitstream", "").split("; "))) > 1:
        notes.append(f"{file_count} bitstream files")
    return [*notes, "score out of range"] if record.get("out_of_range") else notes


def format_details(record: Record) -> str:
    lines = [f"{record['file']} against {record['reference']}"]
    if record.get("reference_score") is not None:
        lines.append(f"  reference score {record['reference_score']:.2f} of 5")
    if record.get("pcqm") is not None:
        lines.append(f"  PCQM {record['pcqm']:.6f}")
    lines.append(f"  {'':<20}{'PSNR, dB':>9}  squared error")
    for name, (psnr, error) in _PSNR_ROWS.items():
        if record[error] is not None:
            lines.append(f"  {name:<20}{record[psnr] if record[error] else math.inf:>9.2f}  {record[error]:.6g}")
    normals = "estimated" if record["normals_estimated"] else "from the reference"
    colour = "; no colour metrics, as a file has no colours" if record["y_mse"] is None else ""
    lines.append(f"  peak {record['peak']:g}; normals {normals}{colour}")
    if "heatmap" in record:
        lines.append(f"  heat map: {record['heatmap']}")
    return "\n".join(lines)


def list_bd_rate_rows(result: Record) -> list[tuple[str, str]]:
    """Return (metric label, BD-rate with its range or the reason for its absence) for a result of `compare_codecs`."""
    from pitqmm.reference.rates.curves import METRICS

    rows = []
    for name, percent in result["bd_rate"].items():
        if percent is None:
            text = f"none: {result['missing'][name]}"
        else:
            (low, high), component = result["shared_range"][name], result["rate_component"][name]
            text = f"{percent:+.1f}%  from {low:.4g} to {high:.4g} {METRICS[name].unit}".rstrip()
            text += "" if component == "total" else f", by {component} bits"
        rows.append((METRICS[name].label, text))
    return rows


def format_bd_rates(result: Record, uses_file_sizes: bool) -> str:
    heading = f"BD-rate of {result['codec']} against {result['anchor']}{', from file sizes' * uses_file_sizes}"
    return "\n".join([heading, *(f"  {label:17}{text}" for label, text in list_bd_rate_rows(result))])
