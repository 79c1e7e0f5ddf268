"""Check that this machine can train: driver, GPUs, NCCL, compiler, and a few steps of a tiny model.

It needs no data, no weights and no network. The exit status is 1 if the machine cannot train.
"""

import argparse
import json
import logging
import socket

from pitqmm.common.terminal import positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="the device type to check (default: %(default)s)"
    )
    parser.add_argument("--ranks", type=positive_int, help="processes to start (default: one for each GPU, or one)")
    parser.add_argument(
        "--time-limit", type=positive_int, default=300, metavar="S", help="timeout of each check (default: %(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per check")


def run(args: argparse.Namespace) -> int:
    from pitqmm.training.node_check import check_node
    from pitqmm.training.start import require_deepspeed

    require_deepspeed()
    logging.getLogger("pitqmm").setLevel(logging.WARNING)
    host, has_failed = socket.gethostname(), False
    for result in check_node(args.device, args.ranks, args.time_limit):
        has_failed |= result.status == "failed"
        text = f"{result.check:10}{result.status:9}{result.detail}"
        print(json.dumps({"host": host} | result._asdict()) if args.json else text, flush=True)
    if not args.json:
        print(f"{host} {'cannot' if has_failed else 'can'} train on {'GPUs' if args.device == 'cuda' else 'its CPU'}.")
    return int(has_failed)
