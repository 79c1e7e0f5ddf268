"""CSV files and workbooks as rows of text, and CSV files that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import written_aside

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
SEPARATORS = ",;\t|"

# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe comes first. Text that already
# has apostrophes there gets one more, so that reading can always take one off.
_FORMULA = re.compile(r"'*[=+\-@\s]")


@dataclass(frozen=True, slots=True)
class RawTable:
    """One way to see a file as cells: a sheet of a workbook, or a text file split at one separator."""

    rows: list[tuple[int, list[str]]]
    """The rows that are not empty, each with the number that an editor shows for it."""
    sheet: str = ""
    separator: str = ""
    fault: str = ""
    """Why the rows stop early. Quotes that are sound with one separator can be broken with another."""


def read_raw_tables(path: Path, sheet: str | None = None) -> list[RawTable]:
    """Each visible sheet of a workbook (or the one named), or a text file split at each usual separator."""
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _read_workbook(path, sheet)
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise PitqmmError(f"{path}: {error.strerror or error}") from None
    except CalamineError as error:
        raise PitqmmError(f"{path}: not a readable workbook ({error}); save it again as .xlsx or .csv") from None
    except UnicodeDecodeError:
        raise PitqmmError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or as .xlsx") from None
    return [_split(text, separator) for separator in SEPARATORS]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write `encode_csv(header, rows)` atomically."""
    with written_aside(path) as temporary_path:
        temporary_path.write_bytes(encode_csv(header, rows))


def encode_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Numbers stay numbers, None is an empty cell, and text never becomes a formula."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(escape_formula, row) for row in (header, *rows))
    text = buffer.getvalue()
    # Excel needs the byte-order mark to read accents; plain ASCII goes without, as some scripts trip over it.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace")


def escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str | Path) and _FORMULA.match(str(value)) else value


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = str(value).strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _split(text: str, separator: str) -> RawTable:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for row in reader:
            if any(cells := [_text(cell) for cell in row]):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        return RawTable(rows, separator=separator, fault=f"row {line}: {error}; check the quotation marks there")
    return RawTable(rows, separator=separator)


def _read_workbook(path: Path, sheet: str | None) -> list[RawTable]:
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        elif not (names := [each.name for each in sheets if each.name.casefold() == sheet.casefold()]):
            raise PitqmmError(f"{path}: no sheet '{sheet}'; the sheets are {', '.join(book.sheet_names)}")
        merges = path.suffix.lower() != ".ods"  # calamine doesn't report them there
        return [_read_sheet(book.get_sheet_by_name(name, load_merged_cells=merges), merges) for name in names]


def _read_sheet(sheet: CalamineSheet, merges: bool) -> RawTable:
    rows = [[_text(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    # A cell merged downwards, such as a content beside its clouds, stands for each of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(row):
                row[left] = rows[top][left]
    return RawTable([(number, row) for number, row in enumerate(rows, 1) if any(row)], sheet=sheet.name)
