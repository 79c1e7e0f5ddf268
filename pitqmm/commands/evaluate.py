"""Evaluate a model on its test fold or on any rated clouds, or a table of any metric's predictions."""

import argparse
import json
import logging
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from pitqmm.commands.options import add_dataset_options, add_model_options, dataset_options, model_options
from pitqmm.common.errors import PitqmmError
from pitqmm.common.terminal import positive_int

if TYPE_CHECKING:
    from pitqmm.evaluation.localisation import LocalisationResults
    from pitqmm.evaluation.results import Results

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a finished run, a model folder, `starter`, or a table of predictions")
    add(
        "data", nargs="?", metavar="DATA", help="a table of ratings, a dataset or shards (default: the run's test fold)"
    )
    add("--shards", type=Path, metavar="DIR", help="as DATA; for a table of predictions, its labels")
    add("--against", type=Path, metavar="RUN", help="a second run or table, for a paired comparison")
    add("--seeds", type=positive_int, help="sampling seeds (default: 10)")
    add("--out", type=Path, metavar="DIR", help="for a run's results (default: RUN/evaluation/DATASET)")
    add("--json", action="store_true", help="print the figures as one JSON object")
    add_dataset_options(parser.add_argument_group("DATA or, without it, the last table of predictions"))
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from pitqmm.evaluation.results import HEADINGS, Results, describe_difference

    tables = [path for path in (args.run, args.against) if path and path.is_file()]
    if args.data and args.shards:
        raise PitqmmError(f"{args.data} and --shards {args.shards} both name the test set; leave one out")
    if args.data and len(tables) == 1 + bool(args.against):
        raise PitqmmError(
            f"{args.data}: a table of predictions takes its labels from its own columns, or from --shards"
        )
    if (args.column or args.sheet) and not (tables or args.data):
        raise PitqmmError("--column and --sheet describe a table, and none is given")
    if (args.scale or args.content_from) and not args.data:
        raise PitqmmError(
            "--scale and --content-from describe a table of ratings, as in `pitqmm evaluate starter FILE`"
        )
    if args.out and args.run in tables:
        raise PitqmmError(f"{args.run}: a table's figures are only printed; leave out --out, and redirect --json")
    # A table is read first: its faults show before the long work, and evaluating a run may replace it.
    other = _results(args.against, args, None, described=not args.data) if args.against in tables else None
    results = _results(args.run, args, args.out, described=len(tables) < 2 and not args.data)
    record, lines = {"file": str(args.run)} | results.record(), [results.describe()]
    if args.against:
        other = other or _results(args.against, args, None, described=True)
        if not (isinstance(results, Results) and isinstance(other, Results)):
            raise PitqmmError("--against compares ratings, and not localisation models")
        try:
            ours, theirs = results.paired_with(other)
        except PitqmmError as error:
            raise PitqmmError(f"{args.run} and {args.against}: {error}") from None
        differences = ours.differences(theirs)
        record["differences"] = {metric: each and each.model_dump() for metric, each in differences.items()}
        notes = [note for note in other.notes if note not in results.notes]
        if any(sorted(side.column("fold")) != sorted(ours.column("fold")) for side in (results, other)):
            source = args.run if ours is results else args.against
            notes.append(f"The differences are on the {len(ours.clouds):,} clouds of {source}, in its folds.")
        record["notes"] = [*record["notes"], *notes]
        lines += [*notes, f"Less the figures of {args.against}:"]
        for metric, heading in HEADINGS.items():
            lines.append(
                f"  {heading:17}{describe_difference(differences[other.comparable(results.comparable(metric))])}"
            )
    print(json.dumps(record) if args.json else "\n".join(lines))
    return 0


def _results(
    source: Path, args: argparse.Namespace, out: Path | None, described: bool
) -> "Results | LocalisationResults":
    from pitqmm.evaluation.evaluate import evaluate, evaluations_folder, task_of
    from pitqmm.evaluation.inputs import as_shards, open_data
    from pitqmm.evaluation.predictions import read_predictions

    if source.is_file():
        return read_predictions(source, args.shards, *((dict(args.column), args.sheet) if described else ()))
    test_set: AbstractContextManager[Path | None] = nullcontext(args.shards)
    if args.data or (args.shards and task_of(args.shards)):
        options = dataset_options(args) if args.data else {"root": args.root, "partial": args.partial}
        data = open_data(args.data or str(args.shards), source, **options)
        test_set = as_shards(data, source, out or evaluations_folder(source), args.seeds)
    with test_set as shards:
        results, folder = evaluate(source, shards, args.seeds, out, reuse=bool(args.against), **model_options(args))
    log.info(f"Predictions and figures are in {folder}")
    return results
