"""The `pitqmm` command."""

import atexit
import gc
import sys
from collections.abc import Sequence

from pitqmm.common.terminal import dispatch

COMMANDS = (
    "demo",
    "score",
    "locate",
    "compare",
    "sweep",
    "inspect",
    "synth",
    "shard",
    "check",
    "train",
    "finetune",
    "evaluate",
    "experiment",
    "starter",
)


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None and sys.argv[1:2] in (["score"], ["locate"], ["compare"], ["sweep"]):
        # torch and Numba make a million lasting objects, and searching those for garbage outlasts the scoring.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    commands = {name: f"pitqmm.commands.{name}" for name in COMMANDS}
    return dispatch("pitqmm", "Judge the quality of a point cloud or a mesh.", commands, argv)


if __name__ == "__main__":
    sys.exit(main())
