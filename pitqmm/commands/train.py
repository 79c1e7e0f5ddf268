"""Train a model in two stages, resume a run that was stopped, or extend one that is finished."""

import argparse
import os

from pitqmm.commands.options import add_config_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_options(parser, example="stage2.fold=2 output=runs/fold2")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # DeepSpeed's launcher passes this option


def run(args: argparse.Namespace) -> int:
    from pitqmm.training.config import load_config
    from pitqmm.training.start import default_ranks, launch_ranks, train

    config = load_config(args.config, args.overrides)
    is_launched = "LOCAL_RANK" in os.environ
    rank_count = args.ranks or default_ranks(config.engine)
    if args.dry_run:
        from pitqmm.training.dry_run import describe_job
        from pitqmm.training.run import Job

        if not int(os.environ.get("RANK", 0)):
            print(*describe_job(Job(config, rank_count, allow_extension=True)), sep="\n")
        return 0
    if rank_count > 1 and not is_launched:
        return launch_ranks(rank_count, ["--config", args.config, *args.overrides], config.engine)
    return train(config)
