"""The `meshqa` command."""

import sys
from collections.abc import Sequence

from pitqmm.common.terminal import dispatch

COMMANDS = {"score": "meshqa.commands.score", "features": "meshqa.commands.features", "fit": "meshqa.fit"}


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch("meshqa", "Judge the quality of a mesh without its original.", COMMANDS, argv)


if __name__ == "__main__":
    sys.exit(main())
