"""CSV tables of results. The first row's cell in the last column, `checksum`, holds the checksum of the whole file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.outputs import write_output
from pitqmm.common.terminal import Record
from pitqmm.ratings.cells import encode_csv


def write_result_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table under the overwrite policy of `write_output`."""
    extended_rows = ([*row, None if index else CHECKSUM_PLACEHOLDER] for index, row in enumerate(rows))
    with write_output(path) as temporary_path:
        temporary_path.write_bytes(encode_csv([*header, "checksum"], extended_rows))


def write_record_table(columns: Sequence[str], path: Path, records: Iterable[Record]) -> None:
    """Write one row for each record. A missing key gives an empty cell, and a tuple is joined with semicolons."""
    write_result_table(path, columns, ([_format_cell(record.get(key)) for key in columns] for record in records))


def _format_cell(value: object) -> object:
    return "; ".join(value) if isinstance(value, tuple) else value
