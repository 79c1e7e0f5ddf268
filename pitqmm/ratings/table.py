"""The table in a file: its header row and columns, found by name, and its numbers."""

import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.ratings.cells import RawTable, read_raw_tables

HEADER_SEARCH_ROWS = 50

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_SUMMARIES = {"total", "grandtotal", "sum", "mean", "average", "avg", "median", "overall"}
# A heading with one of these words, or a closing number, describes the votes or is one of them.
_STATISTIC = re.compile(r"\b(std\w*|sd|dev\w*|var|variance|se|sem|error|ci\d*|interval|count|min|max)\b|\d$")

log = logging.getLogger(__name__)


class NoTableError(PitqmmError):
    """The file can be read, but no row of it names the required columns."""


@dataclass(frozen=True, slots=True)
class Column:
    """A column to look for. Headings match whatever their case, spacing and punctuation, and a unit in brackets."""

    key: str
    aliases: tuple[str, ...] = ()
    """Headings as good as `key`. If a table has two of them, the user must choose."""
    fallbacks: tuple[str, ...] = ()
    """Vaguer headings, which count only where there is no better one."""
    required: bool = False
    hints: str = ""
    """A pattern for words that make a heading as likely as a fallback. Such a heading is never taken unasked."""
    rivals: str = ""
    """A pattern for words that make a heading as likely as `key` itself."""
    chosen: str = ""
    """The heading that the user gave."""


@dataclass(frozen=True, slots=True)
class Table:
    """The rows under a header. Columns are addressed by their key, or by their position."""

    path: Path
    sheet: str
    header: list[str]
    positions: dict[str, int]
    rows: list[list[str]] = field(repr=False)
    lines: list[int] = field(repr=False)
    """The number that an editor shows for each row."""

    def __contains__(self, key: str) -> bool:
        return key in self.positions

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def name(self) -> str:
        return f"{self.path}, sheet {self.sheet!r}" if self.sheet else str(self.path)

    def place(self, row: int) -> str:
        """Where the user finds a row, for messages."""
        return f"{self.name}, row {self.lines[row]}"

    def describe_columns(self, keys: Iterable[str]) -> str:
        """The headings that were taken for those of `keys` that the table has."""
        return ", ".join(f"{key} from {self.header[self.positions[key]]!r}" for key in keys if key in self)

    def describe_run(self, positions: Sequence[int]) -> str:
        """The first and the last heading of a run of like columns."""
        return " to ".join(repr(self.header[position]) for position in sorted({*positions[:1], *positions[-1:]}))

    def texts(self, column: str | int) -> list[str]:
        """A column's cells, which are all empty if the table lacks it."""
        position = self.positions.get(column) if isinstance(column, str) else column
        return ["" if position is None else row[position] for row in self.rows]

    def numbers(self, column: str | int) -> list[float | None]:
        """A column's numbers, with None for an empty cell or a mark such as `n/a`."""
        return [numbers[0] if numbers else None for numbers in self.parse([[text] for text in self.texts(column)])]

    def parse(self, rows: Sequence[Sequence[str]]) -> list[tuple[float, ...]]:
        """The numbers in some texts from each row, with a decimal point or comma. Texts without a value are skipped."""
        rows = [[text.replace("\N{MINUS SIGN}", "-") for text in row if text.lower() not in _NO_VALUE] for row in rows]
        # 1,234 is a fraction only if another cell shows that the comma is the decimal mark.
        plain = (text for row in rows for text in row if not _THOUSANDS.fullmatch(text))
        marks = {mark for text in plain for mark in ".," if mark in text} or {"."}
        return [tuple(self._number(text, index, marks) for text in row) for index, row in enumerate(rows)]

    def _number(self, text: str, row: int, marks: set[str]) -> float:
        if not _NUMBER.fullmatch(text) or not math.isfinite(number := float(text.replace(",", "."))):
            raise PitqmmError(f"{self.place(row)}: '{text}' is not a plain number; write it like 3.5")
        if _THOUSANDS.fullmatch(text) and text[-4] not in marks:
            raise PitqmmError(
                f"{self.place(row)}: '{text}' could be {number:g} or {number * 1000:g}; "
                "write the column with decimal points and without thousands separators"
            )
        return number


def read_table(
    path: Path, columns: Sequence[Column], *, names: Mapping[str, str] | None = None, sheet: str | None = None
) -> Table:
    """Read the table under the first row that names every required column, from CSV, TSV or a workbook.

    The first of `columns` is the one that names each row; rows at the end that it calls Total or Mean are skipped.
    `names` maps a column's key to the heading that the user chose for it; an empty heading leaves the column unread.
    """
    columns = _as_named(columns, names or {})
    raw_tables = read_raw_tables(path, sheet)
    headed = [(raw, start) for raw in raw_tables if (start := _find_header(raw, columns)) is not None]
    if not headed:
        raise NoTableError(f"{path}: {_why_no_header(raw_tables, columns)}")
    if headed[0][0].separator:
        headed = [max(headed, key=lambda found: len(found[0].rows[found[1]][1]))]
    tables = [table for raw, start in headed if (table := _table(path, raw, start, columns))]
    if not tables:
        raise PitqmmError(f"{path}: there are no rows under the header")
    if any(table.texts(column.key) != tables[0].texts(column.key) for table in tables[1:] for column in columns):
        sheets = ", ".join(repr(table.sheet) for table in tables)
        raise PitqmmError(f"{path}: the sheets {sheets} hold different tables; choose one with --sheet")
    return tables[0]


def simplified(heading: str) -> str:
    """A heading in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _as_named(columns: Sequence[Column], names: Mapping[str, str]) -> list[Column]:
    keys = [column.key for column in columns]
    if unknown := [key for key in names if key not in keys]:
        raise PitqmmError(f"'{unknown[0]}' is not a column that is read; the columns are {', '.join(keys)}")
    if needed := [column.key for column in columns if column.required and names.get(column.key) == ""]:
        raise PitqmmError(f"the {needed[0]} column is needed; give its heading")
    taken = set(map(simplified, names.values()))

    def untaken(*headings: str) -> tuple[str, ...]:
        return tuple(heading for heading in headings if simplified(heading) not in taken)

    # From here on the aliases alone say what matches, since the key may be the heading of another column.
    return [
        Column(column.key, (names[column.key],), required=True, chosen=names[column.key])
        if column.key in names
        else replace(column, aliases=untaken(column.key, *column.aliases), fallbacks=untaken(*column.fallbacks))
        for column in columns
        if names.get(column.key) != ""
    ]


def _matches(column: Column, header: Sequence[str]) -> list[int]:
    whole = [simplified(heading) for heading in header]
    bare = [simplified(_without_unit(heading)) for heading in header]
    if column.chosen and header.count(column.chosen) == 1:  # so that 'MOS' can be chosen beside 'MOS (z)'
        return [header.index(column.chosen)]
    for headings in (column.aliases, column.fallbacks):
        wanted = set(map(simplified, headings)) - {""}
        if found := [index for index in range(len(header)) if whole[index] in wanted or bare[index] in wanted]:
            return found
    return []


def _positions(path: Path, header: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    """Where each column is. One error names all that are in doubt."""
    found = {column.key: _matches(column, header) for column in columns}
    taken, doubts, options = {index for indices in found.values() for index in indices}, [], []
    for column in columns:
        candidates = found[column.key]
        if candidates:
            candidates = sorted({*candidates, *set(_as_likely(column, header, candidates[0])) - taken})
        if len(candidates) > 1:
            headings = " and ".join(repr(header[index]) for index in candidates)
            doubts.append(f"{headings} could each be the {column.key} column")
            options.append(f"--column {column.key}=HEADING")
    if doubts:
        raise PitqmmError(f"{path}: {'; '.join(doubts)}; rename all but one, or choose with {' '.join(options)}")
    return {key: indices[0] for key, indices in found.items() if indices}


def _as_likely(column: Column, header: Sequence[str], match: int) -> list[int]:
    """The headings that could mean `column` just as well as the one at `match`."""
    if not _matches(replace(column, fallbacks=()), header):
        pattern = column.hints
    else:
        pattern = column.rivals if _matches(Column(column.key, (column.key,)), [header[match]]) else ""
    if not pattern:
        return []
    spaced = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", _without_unit(heading)).strip().lower() for heading in header)
    return [
        i for i, words in enumerate(spaced) if re.search(rf"\b({pattern})\b", words) and not _STATISTIC.search(words)
    ]


def _without_unit(heading: str) -> str:
    return re.sub(r"[(\[].*", "", heading)


def _find_header(raw: RawTable, columns: Sequence[Column]) -> int | None:
    """The first row that names the most columns, among them all that are required."""
    best, most = None, 0
    for index, (_, row) in enumerate(raw.rows[:HEADER_SEARCH_ROWS]):
        found = [column for column in columns if _matches(column, row)]
        if len(found) > most and all(column in found for column in columns if column.required):
            best, most = index, len(found)
            if most > 1:  # one word alone may be a title
                break
    return best


def _why_no_header(raw_tables: Sequence[RawTable], columns: Sequence[Column]) -> str:
    rows = [row for raw in raw_tables for _, row in raw.rows[:HEADER_SEARCH_ROWS]]
    if not rows:
        return next((raw.fault for raw in raw_tables if raw.fault), "the table is empty")
    nearest = max(rows, key=lambda row: (sum(bool(_matches(c, row)) for c in columns), sum(map(bool, row))))
    absent = [column for column in columns if column.required and not _matches(column, nearest)] or columns
    wanted = " and ".join(f"the {c.key} column ({', '.join(c.aliases[:3])})" for c in absent)
    seen = ", ".join(repr(cell[:40]) for cell in list(filter(None, nearest))[:12])
    return (
        f"no header row names {wanted}; the nearest row holds {seen}. "
        f"Add such a header, or give your own heading with --column {absent[0].key}=HEADING"
    )


def _table(path: Path, raw: RawTable, start: int, columns: Sequence[Column]) -> Table:
    if raw.fault:
        raise PitqmmError(f"{path}, {raw.fault}")
    header = raw.rows[start][1]
    positions = _positions(path, header, columns)
    rows, lines = [], []
    for line, row in raw.rows[start + 1 :]:
        if row == header:  # as in files that were joined
            continue
        if any(row[len(header) :]):
            raise PitqmmError(
                f"{path}, row {line}: {len(row)} cells under {len(header)} headings; "
                f"put quotation marks around values that hold {raw.separator!r}"
            )
        rows.append(row + [""] * (len(header) - len(row)))
        lines.append(line)
    while rows and simplified(label := _label(rows[-1], positions.get(columns[0].key, 0))) in _SUMMARIES:
        log.info("%s, row %d: skipping '%s', which sums up the table", path, lines.pop(), label)
        rows.pop()
    return Table(path, raw.sheet, header, positions, rows, lines)


def _label(row: Sequence[str], position: int) -> str:
    return row[position] or next(filter(None, row))
