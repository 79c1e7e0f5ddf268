"""`pitqmm finetune` against the starting model, and against training the starter's network from scratch.

    python benchmarks/finetune.py ratings.csv --scale 0 100 --out runs/comparison

All three predict the same held-out contents. Training from scratch has the starter's own settings.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from pitqmm.data.shards.reader import Shards
from pitqmm.evaluation.finetune import finetune, predict_folds
from pitqmm.evaluation.results import describe_difference
from pitqmm.training.config import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    parser.add_argument("--scale", type=float, nargs=2)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, nargs="+", default=[24, 96], help="for training from scratch")
    args = parser.parse_args()
    started = time.perf_counter(), time.process_time()
    tuning = finetune(args.ratings, args.scale, out=args.out)
    print(tuning.describe())
    print(f"{time.perf_counter() - started[0]:.0f} s; {time.process_time() - started[1]:.0f} s of this process's CPU")
    for epochs in args.epochs:
        overrides = [f"output={args.out}", f"stage2.shards={args.out / 'shards'}", f"stage2.epochs={epochs}"]
        config = load_config("starter", [*overrides, "stage2.repeats={}"])
        shards = Shards(config.stage2.shards, "rating", config.model.recipe)
        scores = predict_folds(config, shards, shards.without(()))
        scratch = replace(tuning.after, predicted=np.array([[scores[number] for number in sorted(scores)]]))
        lead = tuning.after.differences(scratch)
        for metric in ("srocc", "rmse"):
            value = scratch.describe_metric(scratch.summary.of_average, metric)
            print(f"scratch, {epochs} epochs: {metric} {value}; tuned less that {describe_difference(lead[metric])}")


if __name__ == "__main__":
    main()
