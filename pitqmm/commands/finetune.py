"""Tune a model to your own ratings, and measure on unseen contents whether that helps.

If it does not, no model is written and the exit status is 3. Run again, it carries on where it stopped.
"""

import argparse
import json
from pathlib import Path

from pitqmm.commands.options import add_dataset_options, dataset_options
from pitqmm.common.terminal import positive_int

EXIT_NO_GAIN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ratings", metavar="RATINGS", help="a table with file, score and content; or a public dataset, or shards")
    add("overrides", nargs="*", metavar="key=value", help="changes to the config `finetune`, as in stage2.epochs=10")
    add(
        "--model", default="starter", metavar="DIR", help="the model folder or run to start from (default: the starter)"
    )
    add("--out", type=Path, metavar="DIR", help="default: runs/NAME-tuned")
    add("--ranks", type=positive_int, default=1, help="processes that train, for a large model on several GPUs")
    add("--json", action="store_true", help="print the figures as one JSON object")
    add_dataset_options(parser.add_argument_group("the ratings"))


def run(args: argparse.Namespace) -> int:
    from pitqmm.evaluation.finetune import finetune
    from pitqmm.training.stopping import EXIT_STOPPED, Stopped

    options = dataset_options(args) | {key: getattr(args, key) for key in ("model", "out", "overrides", "ranks")}
    try:
        tuning = finetune(args.ratings, **options)
    except Stopped:
        return EXIT_STOPPED
    if args.json:
        print(json.dumps({"file": args.ratings} | tuning.record()))
    elif tuning.model:
        print(tuning.describe(), f"Use it with: pitqmm score FILE --model {tuning.model}", sep="\n")
    else:
        print(tuning.describe(), f"No model is written; keep using {args.model}.", sep="\n")
    return 0 if tuning.model else EXIT_NO_GAIN
