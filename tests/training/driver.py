"""Runs several jobs in one launch, since starting ranks takes longer than training a tiny model.

The argument is a JSON list of jobs. A job has the `arguments` of `pitqmm train`, and may have an `accident`, a signal
that strikes the last rank during a step or a save of stage 2. Each rank notes the samples that it counts.
"""

import json
import os
import signal
import sys
from unittest.mock import patch

from pitqmm.__main__ import main
from pitqmm.training import checkpoints
from pitqmm.training.trainer import Trainer


def run(arguments, accident=(None, None, None), status=0, seen=None):
    during, at, name = accident
    train_step, publish = Trainer.train_step, checkpoints.publish

    def watched_step(trainer, step, loaded):
        ranks = trainer.ranks
        if trainer.plan.number == 2:
            if (during, at, ranks.rank) == ("step", step + 1, ranks.count - 1):
                os.kill(os.getpid(), getattr(signal, name))
            if seen:
                with open(f"{seen}.{ranks.rank}", "a") as file:  # noqa: PTH123
                    for row, weights in enumerate(w for batch in loaded.batches for w in batch.weights):
                        if weights.any():
                            print(loaded.samples.epoch, loaded.samples.samples[row], file=file)
        return train_step(trainer, step, loaded)

    def watched_publish(aside, path):
        if during == "save" and path.name == f"step-{at:08d}":
            victim = next(aside.glob("part-*"))
            victim.write_bytes(victim.read_bytes()[:100])
            os.killpg(0, getattr(signal, name))
        publish(aside, path)

    with patch.object(Trainer, "train_step", watched_step), patch.object(checkpoints, "publish", watched_publish):
        if (actual := main(["train", *arguments])) != status:
            sys.exit(actual or 99)


if __name__ == "__main__":
    for job in json.loads(sys.argv[-1]):
        run(**job)
