"""Run the whole job on generated shapes: distort, shard, train both stages, evaluate.

It downloads SmolVLM-256M (0.5 GB) once, and takes a few minutes on a laptop. Run again, it carries on where it stopped.
"""

import argparse
import logging
import os
from pathlib import Path

from pitqmm.common.locks import acquire_lock

log = logging.getLogger(__name__)

_SHAPES = 10
_POINTS = 800_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the config `demo`")


def run(args: argparse.Namespace) -> int:
    with acquire_lock(
        args.out / ".lock", f"{args.out}: another demo is running here; wait for it, or pass another --out"
    ):
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    from pitqmm.data.datasets import load_dataset
    from pitqmm.data.shards.manifest import CAPTIONS
    from pitqmm.data.shards.writer import write_shards
    from pitqmm.data.synth.make import synthesise
    from pitqmm.data.synth.shapes import write_shapes
    from pitqmm.data.synth.versions import Synthesis
    from pitqmm.evaluation.evaluate import evaluate
    from pitqmm.model.devices import gpu_fault
    from pitqmm.model.source import check_pretrained
    from pitqmm.training.config import load_config
    from pitqmm.training.start import require_deepspeed, train

    require_deepspeed()
    shapes, data, shards = args.out / "shapes", args.out / "synthetic", args.out / "shards"
    places = {
        "output": args.out / "run",
        "cache": args.out / "cache",
        "stage1.shards": shards / CAPTIONS,
        "stage2.shards": shards,
    }
    config = load_config("demo", [*(f"{key}={path}" for key, path in places.items()), *args.overrides])
    check_pretrained(config.model)
    if fault := gpu_fault():
        log.warning(f"Using the CPU: {fault}")
        os.environ["DS_ACCELERATOR"] = "cpu"
    log.info(f"1/4 Generating {_SHAPES} shapes, and distorting each in 12 ways")
    synthesise(write_shapes(shapes, _SHAPES), data, Synthesis(distortions=("wpc",), points=_POINTS))
    log.info("2/4 Rendering views and sampling patches into shards")
    write_shards(load_dataset(str(data)), shards, config.model.recipe)
    log.info("3/4 Training")
    if status := train(config):
        return status
    log.info("4/4 Evaluating on the shapes that training never saw")
    results, folder = evaluate(config.output, device="cpu" if fault else None)
    print(results.describe(), f"Predictions and figures are in {folder}", sep="\n")
    print("The shapes are generated and the labels computed, so this is not agreement with people.")
    print(f"Score a file with: pitqmm score FILE --model {config.output}")
    return 0
