"""Fit a model, and compare the kernels on objects that it never saw.

The scores come from TABLE, from a LIRIS database, or from rated conditions that are applied to pristine meshes.
With none of these, it runs on meshes that it generates.
"""

import argparse
import itertools
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from meshqa.feature_sets import FEATURE_SETS
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import write_text
from pitqmm.common.folders import expand_folders
from pitqmm.common.outputs import check_outputs
from pitqmm.common.scope import add_allow_directory_option
from pitqmm.ratings.options import add_sheet_options

if TYPE_CHECKING:
    from meshqa.corpus import Corpus

KERNELS = ("linear", "poly", "rbf", "sigmoid")
OUTPUTS = ("model.json", "comparison.txt", "predictions.csv", "gamma-fit.png", "scatter.png")
TABLE_OPTIONS = ("root", "scale", "column", "sheet", "content_from")

log = logging.getLogger("meshqa.fit")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, nargs="?", metavar="TABLE", help="CSV or Excel, with file, score and content columns")
    add("--liris", choices=("general", "masking"), help="the LIRIS database that is unpacked in --root")
    add("--pristine", type=Path, nargs="+", metavar="PATH", help="clean meshes to distort, one for each object")
    add("--features", choices=FEATURE_SETS, default="default", help="those of the saved model (default: default)")
    add("--kernels", choices=KERNELS, nargs="+", default=KERNELS, help="those to compare (default: all four)")
    add("--out", type=Path, metavar="DIR", help="for the model and the plots (default: a new runs/meshqa-N)")
    add("--overwrite", action="store_true", help="replace an earlier fit in --out")
    add_allow_directory_option(parser)
    tables = parser.add_argument_group("tables")
    tables.add_argument("--root", type=Path, metavar="DIR", help="the meshes' folder (default: the table's)")
    add_sheet_options(tables)


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    _select_output_directory(args)
    corpus = _rated(args) if args.table or args.liris else _distorted(args)

    from meshqa import report
    from meshqa.search import Search

    searches = {name: Search(corpus, FEATURE_SETS[name], args.kernels) for name in (args.features, "paper")}
    log.info("Searching the grid once for each held-out object")
    results = {name: search.validate() for name, search in searches.items()}
    out = _select_output_directory(args)  # again, since another fit may have taken it meanwhile
    model, text = searches[args.features].model(out.resolve().name), report.comparison(corpus, results)

    model_file, text_file, predictions_file, gamma_file, scatter_file = (out / name for name in OUTPUTS)
    model.write(model_file)
    write_text(text_file, text + "\n")
    report.write_predictions(predictions_file, corpus, results[args.features]["best"])
    report.plot_gamma_fit(gamma_file, corpus)
    report.plot_scatter(scatter_file, corpus, results[args.features]["best"])
    print(text)
    print(f"\nThe model ({args.features} features; {report.setting(model.kernel, model.penalty)}) is {model_file}")
    print(f"Beside it are {', '.join(OUTPUTS[1:])}")
    return 0


def _check_options(args: argparse.Namespace) -> None:
    if args.table or args.liris:
        if args.pristine:
            raise PitqmmError("--pristine brings its own scores; leave it out, or leave out the table and --liris")
    elif unused := [name for name in TABLE_OPTIONS if getattr(args, name)]:
        raise PitqmmError(f"--{unused[0].replace('_', '-')} describes a table; give TABLE or --liris too")
    if args.table and args.table.is_dir():
        raise PitqmmError(f"{args.table}: this is a folder; give a table, or the folder after --pristine or --root")
    if args.liris and not (args.root or args.table):
        raise PitqmmError("--liris needs the folder of the unpacked database; name it with --root")


def _select_output_directory(args: argparse.Namespace) -> Path:
    """Return a directory that passes `check_outputs`. A fit has no checksums, so only `--overwrite` replaces it."""
    numbered = (Path("runs", f"meshqa-{index}") for index in itertools.count(1))
    directory = args.out or next(path for path in numbered if not path.exists())
    check_outputs({"--out": [directory / name for name in OUTPUTS]}, [args.table], {"--out": args.overwrite})
    return directory


def _rated(args: argparse.Namespace) -> "Corpus":
    from meshqa.corpus import LIRIS, find_sheet, rated_corpus, rated_files
    from pitqmm.ratings.scale import Scale, unknown_scale
    from pitqmm.ratings.sheet import read_scores

    if not (args.scale or args.liris):
        raise unknown_scale(args.table)
    scale, columns = Scale.from_ends(*args.scale) if args.scale else LIRIS[args.liris].scale, dict(args.column)
    content_from = args.content_from
    if args.liris and not content_from and "content" not in columns:
        content_from = LIRIS[args.liris].content_from
    if content_from:
        columns["content"] = ""
    if args.table:
        table, ratings = args.table, read_scores(args.table, columns=columns, sheet=args.sheet)
    else:
        table, ratings = find_sheet(args.root, columns, args.sheet)
    for rating in ratings:
        rating.check_range(scale)
    files = rated_files(ratings, args.root or table.parent, content_from)
    log.info("Read %d scores (%s) from %s", len(files), scale, table)
    return rated_corpus(files, FEATURE_SETS[args.features], scale, table)


def _distorted(args: argparse.Namespace) -> "Corpus":
    names = FEATURE_SETS[args.features]
    if not args.pristine:
        from meshqa.learned.synthetic import generated_corpus

        print("No table was given, so this runs on generated meshes. It shows the method; its figures prove nothing.")
        return generated_corpus(names)

    from tqdm import tqdm

    from meshqa.learned.synthetic import distorted_corpus
    from pitqmm.io.read import MESH_SUFFIXES

    paths = expand_folders(args.pristine, MESH_SUFFIXES, allowed_directories=args.allow_directory)
    return distorted_corpus(tqdm(paths, desc="distorting", unit="object", disable=None, leave=False), names)


if __name__ == "__main__":
    from meshqa.__main__ import main

    sys.exit(main(["fit", *sys.argv[1:]]))
