"""Say which octant of a point cloud is distorted, and how.

It finds what sets one octant apart from the rest. A distortion all over is no local one; `pitqmm score` shows those.
"""

import argparse
from dataclasses import asdict

from pitqmm.commands.options import add_scoring_options, model_options
from pitqmm.common.errors import or_raise
from pitqmm.common.folders import expand_folders
from pitqmm.common.terminal import Record, describe_span, exit_status, report_each
from pitqmm.scoring.results import describe_finding, describe_range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_scoring_options(parser, "a localisation model's folder or finished run")


def run(args: argparse.Namespace) -> int:
    from pitqmm.io.read import SUFFIXES
    from pitqmm.scoring.choice import choose

    choice = choose(args.model)
    paths = expand_folders(args.paths, SUFFIXES, allowed_directories=args.allow_directory)
    choice.folder("localisation")

    from pitqmm.scoring.scorer import Scorer

    results = Scorer(choice, columns=args.columns, **model_options(args)).locate_many(paths, args.seed, args.draws)
    return exit_status(report_each(paths, lambda _: asdict(or_raise(next(results))), _describe, args.json))


def _describe(record: Record) -> str:
    lines = [f"{record['file']}: {describe_finding(record['distortion'], record['octant'], record['confidence'])}"]
    if record["bounds"]:
        spans = zip("xyz", *record["bounds"], strict=True)
        lines.append(", ".join(f"{axis} {describe_span(low, high)}" for axis, low, high in spans))
    if record["out_of_range"]:
        lines.append(describe_range(record["out_of_range"]))
    return "\n  ".join(lines)
