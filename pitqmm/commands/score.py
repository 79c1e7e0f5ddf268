"""Score point clouds and meshes from 1 (bad) to 5 (excellent), and say why a score is low.

The exit status is 1 if a file can't be scored, and otherwise 3 if one is under --fail-below or out of range.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

from pitqmm.commands.options import add_scoring_options, model_options
from pitqmm.common.errors import or_raise
from pitqmm.common.folders import expand_folders
from pitqmm.common.heatmaps import add_heatmap_options, plan_heatmap_paths
from pitqmm.common.outputs import check_outputs, collect_records
from pitqmm.common.terminal import Record, report_each
from pitqmm.common.threshold import add_fail_below, describe_failure, passed_field, threshold_status
from pitqmm.scoring.results import Cause, describe_cause, describe_range

_MEASURE = "damage"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_options(parser, "a model folder, a finished run, or q-future/one-align untrained")
    add = parser.add_argument
    add("--csv", type=Path, metavar="F", help="also write the results as a table")
    add("--report", type=Path, metavar="F.html", help="also write a page with pictures, heat maps and causes")
    add("--locator", metavar="DIR", help="the report's localisation model (default: the starter's, without --model)")
    add_heatmap_options(parser, _MEASURE)
    add_fail_below(parser)


def run(args: argparse.Namespace) -> int:
    from pitqmm.io.read import SUFFIXES
    from pitqmm.scoring.choice import choose
    from pitqmm.scoring.table import write_table

    choice = choose(args.model)
    choice.folder("rating")
    locating = choose(args.locator) if args.locator else choice
    paths = expand_folders(args.paths, SUFFIXES, allowed_directories=args.allow_directory)
    heatmaps = plan_heatmap_paths(paths, args.heatmap, _MEASURE)
    outputs = {"--csv": args.csv, "--report": args.report, "--heatmap": heatmaps.values()}
    check_outputs(outputs, inputs=paths, overwrite={"--heatmap": args.overwrite})

    from pitqmm.scoring.heat_map import write_heat_map
    from pitqmm.scoring.scorer import Scorer

    scorer, report = Scorer(choice, columns=args.columns, **model_options(args)), None
    if args.report:
        from pitqmm.scoring.report import Report

        locator = Scorer(locating, **model_options(args)) if args.locator or "localisation" in choice.folders else None
        report = Report(scorer, locator, args.seed, args.draws)
    if report or heatmaps:
        with_maps = scorer.score_and_map(paths, args.seed, args.draws)
    else:
        scores = scorer.score_many(paths, args.seed, args.draws)

    def examine(path: Path) -> Record:
        if report or heatmaps:
            score, heat_map = or_raise(next(with_maps))
        else:
            score = or_raise(next(scores))
        record = asdict(score) | passed_field(score.score, score.out_of_range, args.fail_below)
        if heatmaps:
            write_heat_map(heatmaps[path], heat_map, args.overwrite)
            record["heatmap"] = str(heatmaps[path])
        if report:
            report.add(path, score, heat_map)
        return record

    def write_report(path: Path, records: list[Record]) -> None:
        assert report
        report.write(path, {record["file"]: record["error"] for record in records if "error" in record})

    records = report_each(paths, examine, _describe, args.json)
    collected = collect_records(records, (args.csv, write_table), (args.report, write_report), (args.heatmap, None))
    return threshold_status(collected, args.fail_below)


def _describe(record: Record) -> str:
    first = f"{record['score']:.2f} of 5  {record['level']:9}  spread {record['spread']:.2f}  {record['file']}"
    lines = [first + describe_failure(record, record["out_of_range"])]
    if record["limited_by"]:
        lines.append(f"limited by its {record['limited_by']}")
    lines += [describe_cause(Cause(**cause)) for cause in record["causes"]]
    if record["dropped"]:
        lines.append(f"points left out, as repeated, distant or not finite: {record['dropped']:,}")
    if record["out_of_range"]:
        lines.append(describe_range(record["out_of_range"]))
    if "heatmap" in record:
        lines.append(f"heat map: {record['heatmap']}")
    return "\n  ".join(lines)
