"""Pack a dataset's views, patches and labels into WebDataset shards.

One set of shards serves every fold. Run again, the job does only the shards that are missing or whose sources changed.
"""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from pitqmm.commands.options import add_recipe_options, recipe_named
from pitqmm.ratings.options import add_sheet_options

if TYPE_CHECKING:
    from pitqmm.data.dataset import Dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--dataset",
        required=True,
        help="a public one, such as wpc or cap3d; a folder from `pitqmm synth`; or your own table",
    )
    add("--root", type=Path, metavar="DIR", help="where the clouds are (default: datasets/NAME, or the table's folder)")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="default: shards/NAME, shards/NAME-RECIPE or shards/NAME-projections",
    )
    add_recipe_options(
        parser, "paper", "paper (the default), fast or octants; or a config or model folder, for its own"
    )
    add_view_source = parser.add_mutually_exclusive_group().add_argument
    add_view_source("--renderer", choices=("numba", "pytorch3d"), default="numba", help="both draw the same images")
    add_view_source(
        "--projections",
        type=Path,
        metavar="DIR",
        help="pack pre-rendered views: six images in DIR/NAME/, or a grid in DIR/NAME.png. The clouds may be absent",
    )
    add("--partial", action="store_true", help="leave out the clouds that are absent, instead of failing")
    add("--scores", type=Path, nargs="+", default=(), metavar="F", help="a public dataset's labels, if not in --root")
    add("--part", type=_part, default=(1, 1), metavar="K/N", help="do part K of N, counted from 1, as in 3/16")
    add("--overwrite", action="store_true", help="replace shards that were made with other settings")
    table = parser.add_argument_group("your own table")
    add_sheet_options(table)
    add = table.add_argument
    add("--context", default="", metavar="TEXT", help="how the clouds were rated, for the prompt")
    add("--rendering", default="", metavar="TEXT", help="how the clouds were shown, for the prompt")


def run(args: argparse.Namespace) -> int:
    recipe, dataset = recipe_named(args.recipe), _dataset(args)

    from pitqmm.cloud.recipe import RECIPES, Recipe
    from pitqmm.data.shards.writer import write_shards

    named = (name for name in RECIPES if Recipe.parse(name, "") == recipe)
    recipe_name = next(named, Path(args.recipe).stem)
    suffix = "-projections" if args.projections else "" if recipe_name == "paper" else f"-{recipe_name}"
    out = args.out or Path("shards", dataset.description.name + suffix)
    if write_shards(dataset, out, recipe, args.draws, args.part, args.workers, args.overwrite, args.renderer):
        print(f"{len(dataset.items):,} clouds are in {out}")
    else:
        print(f"Part {args.part[0]} of {args.part[1]} is done. The last part to finish completes {out}")
    return 0


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected K/N with K from 1 to N, as in 3/16, not '{text}'")
    return int(match[1]), int(match[2])


def _dataset(args: argparse.Namespace) -> "Dataset":
    from pitqmm.data.datasets import load_dataset
    from pitqmm.ratings.scale import Scale

    scale = Scale.from_ends(*args.scale) if args.scale else None
    passed = {key: getattr(args, key) for key in ("partial", "scores", "sheet", "content_from", "context", "rendering")}
    return load_dataset(
        args.dataset, args.root, projections=args.projections, scale=scale, columns=dict(args.column), **passed
    )
