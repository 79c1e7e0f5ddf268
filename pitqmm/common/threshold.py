"""`--fail-below`: which scores pass, and the exit status that follows."""

import argparse
import sys
from collections.abc import Sequence

from pitqmm.common.terminal import Record, exit_status

EXIT_BELOW = 3


def add_fail_below(parser: argparse.ArgumentParser) -> None:
    purpose = f"exit with status {EXIT_BELOW} if a score is lower, or out of range"
    parser.add_argument("--fail-below", type=five_point_score, metavar="SCORE", help=purpose)


def five_point_score(text: str) -> float:
    """An argparse type."""
    try:
        if 1 <= (score := float(text)) <= 5:
            return score
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a score from 1 to 5, such as 3.5, not '{text}'")


def passes(score: float, marks: Sequence[str], threshold: float) -> bool:
    """A result that is marked as beyond its model's range never passes."""
    return score >= threshold and not marks


def passed_field(score: float, marks: Sequence[str], threshold: float | None) -> Record:
    """What a threshold, if there is one, adds to a file's record."""
    return {"passed": passes(score, marks, threshold)} if threshold else {}


def describe_failure(record: Record, marks: Sequence[str]) -> str:
    """The end of the line of a file that did not pass."""
    if record.get("passed", True):
        return ""
    return "  (not passed)" if marks else "  (too low)"


def threshold_status(records: Sequence[Record], threshold: float | None) -> int:
    """Say how many did not pass, and give the exit status. A file that could not be scored takes precedence."""
    if below := sum(not record.get("passed", True) for record in records):
        print(f"{below} of {len(records)} scored under {threshold:g}, or are out of range", file=sys.stderr)
    return exit_status(records) or (EXIT_BELOW if below else 0)
