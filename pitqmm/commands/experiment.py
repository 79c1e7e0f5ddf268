"""Train and evaluate every fold and row of an experiment, and write its tables and report.

Run again, it carries on where it stopped.
"""

import argparse
import json

from pitqmm.commands.options import add_config_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser, example="folds=[1,2] stage2.epochs=10")
    parser.add_argument("--root", metavar="DIR", help="the dataset's folder; the same as root=DIR")


def run(args: argparse.Namespace) -> int:
    from pitqmm.evaluation.design import load_design

    overrides = list(args.overrides)
    if args.root:
        overrides.append(f"root={json.dumps(args.root)}")
    design, base, rows = load_design(args.config, overrides)

    from pitqmm.evaluation.experiment import Experiment
    from pitqmm.training.start import default_ranks, require_deepspeed
    from pitqmm.training.stopping import EXIT_STOPPED, Stopped

    ranks = args.ranks or default_ranks(base.engine)
    if args.dry_run:
        print(*Experiment(design, base, rows, ranks, dry=True).dry_run_lines, sep="\n")
        return 0
    require_deepspeed()
    try:
        tables = Experiment(design, base, rows, ranks).run()
    except Stopped:
        return EXIT_STOPPED
    print(*(table.markdown() for table in tables), f"The report is {design.output / 'report.html'}", sep="\n")
    return 0
