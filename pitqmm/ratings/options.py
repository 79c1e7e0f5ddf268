"""The command-line options that describe a user's table."""

import argparse


def add_sheet_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--scale", type=float, nargs=2, metavar=("WORST", "BEST"), help="as in `0 100`, or `10 0` if lower is better")
    add_table_options(parser, example='score="Mean rating"')
    add("--content-from", metavar="RULE", help="without a content column: folder, prefix, file or a regular expression")


def add_table_options(parser: argparse._ActionsContainer, example: str) -> None:
    parser.add_argument(
        "--column", type=_column, action="append", default=[], metavar="ROLE=HEADING", help=f"as in {example}"
    )
    parser.add_argument("--sheet", help="the sheet of a workbook")


def _column(text: str) -> tuple[str, str]:
    role, equals, heading = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected ROLE=HEADING, not '{text}'")
    return role, heading
