"""Print the features of meshes."""

import argparse
from pathlib import Path

from meshqa.feature_sets import FEATURE_SETS
from pitqmm.common.folders import expand_folders
from pitqmm.common.scope import add_allow_directory_option
from pitqmm.common.terminal import Record, exit_status, report_each


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", type=Path, nargs="+", metavar="PATH", help="OBJ, OFF, PLY, STL or glTF files, or folders of them")
    add("--features", choices=FEATURE_SETS, default="all", help="which to compute (default: all; paper is fastest)")
    add("--json", action="store_true", help="print one JSON object a line")
    add_allow_directory_option(parser)


def run(args: argparse.Namespace) -> int:
    from meshqa.extract import features
    from pitqmm.io.read import MESH_SUFFIXES

    paths = expand_folders(args.paths, MESH_SUFFIXES, allowed_directories=args.allow_directory)
    return exit_status(report_each(paths, lambda path: features(path, args.features), _describe, args.json))


def _describe(record: Record) -> str:
    values = {key: value for key, value in record.items() if key != "file"}
    lines = (f"  {key:24}{value:{',' if isinstance(value, int) else '.6g'}}" for key, value in values.items())
    return "\n".join([record["file"], *lines])
