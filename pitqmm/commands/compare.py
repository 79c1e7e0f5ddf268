"""Measure clouds or meshes against their original: the reference score from 1 to 5, and MPEG's PSNRs.

One file gets its metrics in full. Several files, or directories, get their rates and metrics, and each codec its
BD-rate. If REFERENCE is a directory, its frames are paired with the decoded ones by name.
"""

import argparse
import json
import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pitqmm.commands.options import add_columns_option, add_rating_options, rating_function
from pitqmm.common.heatmaps import add_heatmap_options, plan_heatmap_paths
from pitqmm.common.outputs import check_outputs, collect_records
from pitqmm.common.scope import add_allow_directory_option
from pitqmm.common.terminal import Record, exit_status, report_each
from pitqmm.report.comparison_text import COLUMNS, format_bd_rates, format_details, format_heading, format_row

if TYPE_CHECKING:
    from pitqmm.reference.comparison import Comparator
    from pitqmm.reference.score import ReferenceResult
    from pitqmm.report.comparison_page import ComparisonPage

log = logging.getLogger(__name__)

_HEATMAP_MEASURE = "damage"
_CSV_COLUMNS = (
    *("file", "codec", "bytes", "bits_per_point", "bitstream", "d1_psnr", "d2_psnr", "y_psnr", "u_psnr", "v_psnr"),
    *("d1_hausdorff_psnr", "d2_hausdorff_psnr", "peak", "score", "out_of_range", "error", "reference_score", "pcqm"),
    *("geometry_bits_per_point", "attribute_bits_per_point", "reference", "frame_count"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reference", type=Path, metavar="REFERENCE", help="the original cloud or mesh, or a directory of frames")
    add("distorted", type=Path, nargs="+", metavar="DISTORTED", help="files, or directories of them")
    add(
        "--peak",
        type=float,
        metavar="P",
        help="the peak of the geometry's PSNR (default: 2^bits - 1 for a voxelised reference, else its longest side)",
    )
    add("--metrics", type=_parse_metrics, action="extend", default=[], metavar="pcqm", help="also compute PCQM")
    add(
        "--no-frame-check",
        dest="frame_check",
        action="store_false",
        help="measure a version even if its scale, axes or position seem to differ from the original's",
    )
    add("--json", action="store_true", help="print one JSON object a line")
    add("--csv", type=Path, metavar="F", help="also write the results as a table")
    add("--plot", type=Path, metavar="F.png", help="also draw quality against rate, as PNG, SVG or PDF")
    add("--report", type=Path, metavar="F.html", help="also write a page with each version beside the original")
    add_heatmap_options(parser, _HEATMAP_MEASURE)
    add("--anchor", metavar="CODEC", help="what BD-rates are measured against (default: the first codec)")
    add("--rates", type=Path, metavar="TABLE", help="take rates from a table of files and their bits, bytes or bpp")
    add("--sheet", metavar="NAME", help="the sheet of --rates, if it is a workbook with several")
    add("--file-sizes", action="store_true", help="take each file's own size as its rate, whatever its format")
    add(
        "--score",
        action=argparse.BooleanOptionalAction,
        help="add the no-reference score (default: for several files)",
    )
    add_columns_option(parser)
    add_allow_directory_option(parser)
    add_rating_options(parser)


def _parse_metrics(text: str) -> list[str]:
    """An argparse type. The PSNRs are always computed, and may be named too."""
    names = text.lower().replace(",", " ").split()
    if not names or set(names) - {"pcqm", "psnr"}:
        raise argparse.ArgumentTypeError(f"expected pcqm, not '{text}'; the other metrics are always computed")
    return names


def run(args: argparse.Namespace) -> int:
    from pitqmm.reference.comparison import Comparator, ComparisonOptions
    from pitqmm.reference.versions import find_versions

    has_several = len(args.distorted) > 1 or args.distorted[0].is_dir() or args.reference.is_dir()
    has_score = (has_several or bool(args.model)) if args.score is None else args.score
    is_table = any((has_several, has_score, args.csv, args.plot, args.anchor, args.file_sizes, args.rates))
    files = find_versions(args.reference, args.distorted, args.allow_directory, args.rates)
    heatmaps = _plan_heatmaps(list(files.versions), args.heatmap)
    check_outputs(
        {"--csv": args.csv, "--plot": args.plot, "--report": args.report, "--heatmap": heatmaps.values()},
        inputs=[*files.originals, *files.versions, args.rates],
        overwrite={"--heatmap": args.overwrite},
    )
    rates = None
    if is_table:
        from pitqmm.reference.rates.codec_names import resolve_anchor
        from pitqmm.reference.rates.fields import RateLookup

        args.anchor = args.anchor and resolve_anchor(args.anchor, files.codecs.values())
        rates = RateLookup(files.codecs, args.rates, args.sheet, args.file_sizes)
    if args.plot:
        from pitqmm.reference.rates.plot import check_plot_suffix

        check_plot_suffix(args.plot)
    options = ComparisonOptions(args.peak, args.columns, args.frame_check, include_pcqm="pcqm" in args.metrics)
    comparator = Comparator(files, rates, options)
    if is_table and not files.sequences:
        comparator.load_reference(files.originals[0])  # so that an unreadable original is one error, not one a version
    comparator.no_reference_scorer = rating_function(args) if has_score else None
    page = None
    if args.report:
        from pitqmm.report.comparison_page import ComparisonPage

        page = ComparisonPage()
    comparator.on_reference_result = partial(_export_result, heatmaps, args.overwrite, page)

    def write_report(path: Path, records: list[Record]) -> None:
        assert page
        bd_rates = _compute_bd_rates(records, args.anchor) if is_table and _has_curve(records) else []
        page.write_comparison(path, f"Comparison with {args.reference.absolute().name}", records, bd_rates)

    records = collect_records(
        _measure_versions(args, comparator, is_table, has_score),
        (args.csv, _write_csv),
        (args.plot, partial(_write_plot, args.reference)),
        (args.report, write_report),
        (args.heatmap, None),
    )
    return exit_status(records)


def _plan_heatmaps(versions: Sequence[Path], target: Path | None) -> dict[Path, Path]:
    """A directory of heat maps mirrors the versions' directories, since codecs often use the same file names."""
    if target is None or target.suffix.lower() == ".ply":
        return plan_heatmap_paths(versions, target, _HEATMAP_MEASURE)
    groups: dict[Path, list[Path]] = {}
    for version in versions:
        groups.setdefault(version.parent.resolve(), []).append(version)
    root = os.path.commonpath(list(groups))
    heatmaps: dict[Path, Path] = {}
    for directory, group in groups.items():
        heatmaps |= plan_heatmap_paths(group, target / Path(directory).relative_to(root), _HEATMAP_MEASURE)
    return heatmaps


def _export_result(
    heatmaps: dict[Path, Path], overwrite: bool, page: "ComparisonPage | None", version: Path, result: "ReferenceResult"
) -> Record:
    """Add a version's pictures to the page and write its heat map, where those were requested."""
    if page:
        page.add_version(str(version), result)
    if version not in heatmaps:
        return {}

    from pitqmm.scoring.heat_map import write_heat_map
    from pitqmm.scoring.results import HeatMap

    write_heat_map(heatmaps[version], HeatMap(*result.build_heat_map()), overwrite)
    return {"heatmap": str(heatmaps[version])}


def _measure_versions(
    args: argparse.Namespace, comparator: "Comparator", is_table: bool, has_score: bool
) -> Iterator[Record]:
    """Print and yield the record of each version, then of each sequence. Last, print the BD-rates."""
    is_shown = {"score": has_score, "pcqm": "pcqm" in args.metrics}
    keys = [key for key in COLUMNS if is_shown.get(key, True)]
    describe = partial(format_row, keys) if is_table else format_details
    if is_table and not args.json:
        print(format_heading(keys), flush=True)
    records = []
    for paths, examine in (
        (comparator.files.versions, comparator.measure_version),
        (comparator.files.sequences, comparator.summarise_sequence),
    ):
        for record in report_each(list(paths), examine, describe, args.json):
            records.append(record)
            yield record
    if is_table:
        _print_bd_rates(args, records)


def _select_rate_points(records: Sequence[Record]) -> list[Record]:
    """Return the records that are points of a rate-quality curve: the sequences' means, or else the versions."""
    return [record for record in records if "error" not in record and "sequence" not in record]


def _print_bd_rates(args: argparse.Namespace, records: Sequence[Record]) -> None:
    points = _select_rate_points(records)
    if uncompressed := [point["file"] for point in points if not point["bitstream"]]:
        log.warning(
            f"warning: {len(uncompressed)} of {len(points)} sizes are of uncompressed files, and count in no BD-rate "
            f"or plot; put each one's bitstream beside it, as {Path(uncompressed[0]).absolute().stem}.bin, "
            "or pass --rates or --file-sizes"
        )
    for result in _compute_bd_rates(records, args.anchor):
        record = {"file": str(args.reference)} | result
        if args.json or _has_curve(records):
            print(json.dumps(record) if args.json else format_bd_rates(record, args.file_sizes))


def _has_curve(records: Sequence[Record]) -> bool:
    """Return whether any codec has several rates. Unrelated files are each a codec, and need no BD-rates."""
    codecs = [point["codec"] for point in _select_rate_points(records)]
    return len(set(codecs)) < len(codecs)


def _compute_bd_rates(records: Sequence[Record], anchor: str | None) -> list[Record]:
    from pitqmm.reference.rates.curves import compare_codecs

    points = [point for point in _select_rate_points(records) if point["bitstream"]]
    codecs = list(dict.fromkeys(point["codec"] for point in points))
    anchor = anchor or next(iter(codecs), "")
    return [compare_codecs(points, anchor, codec) for codec in codecs if codec != anchor]


def _write_csv(path: Path, records: list[Record]) -> None:
    from pitqmm.ratings.result_table import write_record_table

    write_record_table(_CSV_COLUMNS, path, records)


def _write_plot(reference: Path, path: Path, records: list[Record]) -> None:
    from pitqmm.reference.rates.plot import write_plot

    write_plot(path, reference.name, [point for point in _select_rate_points(records) if point["bitstream"]])
