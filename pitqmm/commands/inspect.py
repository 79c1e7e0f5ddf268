"""Show what is read from point cloud files, and save the six views."""

import argparse
from pathlib import Path

from pitqmm.commands.options import add_columns_option
from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import expand_folders
from pitqmm.common.outputs import check_outputs, collect_records
from pitqmm.common.scope import add_allow_directory_option
from pitqmm.common.terminal import Record, describe_span, exit_status, report_each


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="files, or folders to search")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each file")
    parser.add_argument(
        "--views", type=Path, metavar="F.png", help="save the six views; several files give F-1-NAME.png and so on"
    )
    add_columns_option(parser)
    add_allow_directory_option(parser)


def run(args: argparse.Namespace) -> int:
    from pitqmm.io.read import SUFFIXES

    if args.views and args.views.suffix.lower() != ".png":
        raise PitqmmError(f"{args.views}: the views are saved as PNG; give --views a name that ends in .png")
    paths = expand_folders(args.paths, SUFFIXES, allowed_directories=args.allow_directory)
    pictures = dict.fromkeys(paths, args.views)
    if args.views and len(paths) > 1:
        pictures = {path: args.views.with_stem(f"{args.views.stem}-{i}-{path.stem}") for i, path in enumerate(paths, 1)}
    check_outputs({"--views": filter(None, pictures.values())}, inputs=paths)
    records = report_each(paths, lambda path: _examine(path, pictures[path], args.columns), _describe, args.json)
    return exit_status(collect_records(records, (args.views, None)))


def _examine(path: Path, picture: Path | None, columns: str | None) -> Record:
    from pitqmm.io.read import read_partly

    (cloud, vertices, faces), unread = read_partly(path, columns)
    record: Record = {
        "points": len(cloud),
        "dropped": cloud.dropped,
        "has_color": cloud.rgb is not None,
        "mean_color": None if cloud.rgb is None else [round(float(channel.mean()), 2) for channel in cloud.rgb.T],
        "bounds": [[float(axis.min()) for axis in cloud.xyz.T], [float(axis.max()) for axis in cloud.xyz.T]],
        "mesh": {"vertices": vertices, "faces": faces} if faces else None,
    }
    if unread:
        record["unread"] = unread
    if picture:
        from pitqmm.cloud.picture import (
            view_sheet,  # loads Numba
            write_picture,
        )

        write_picture(picture, view_sheet(cloud))
        record["views"] = str(picture)
    return record


def _describe(record: Record) -> str:
    points = f"{record['points']:,}"
    if record["dropped"]:
        points += f" ({record['dropped']:,} more are not finite, and were dropped)"
    if mesh := record["mesh"]:
        points += f" (sampled from a mesh of {mesh['vertices']:,} vertices and {mesh['faces']:,} triangles)"
    colour = "mean RGB {:.0f} {:.0f} {:.0f}".format(*record["mean_color"]) if record["has_color"] else "none"
    rows = {"points": points, "colour": colour}
    for axis, low, high in zip("xyz", *record["bounds"], strict=True):
        rows[axis] = describe_span(low, high)
    if "views" in record:
        rows["views"] = record["views"]
    lines = [*rows.items(), *(("unread", message) for message in record.get("unread", ()))]
    return "\n".join([record["file"], *(f"  {name:<8}{value}" for name, value in lines)])
