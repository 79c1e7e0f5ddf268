"""Tables of points as text: XYZ, PTS and CSV, as scanners, scripts and spreadsheets write them.

The reader of score sheets in `ratings` can't serve here: it needs a header, and holds the file as strings, which for
50,000 points takes 540 ms where this takes 23.
"""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import check_point_count
from pitqmm.io.columns import given_positions, named_points, positions, standard_name, unnamed_points
from pitqmm.io.faults import damaged, quote, truncated
from pitqmm.io.numbers import check_last_number
from pitqmm.io.part import Columns, Part, Wanted

_DELIMITERS = (";", "\t", "|", None, ",")  # None is any white space; a comma is last, as it may be the decimal mark
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_COLMAP = ("id", "x", "y", "z", "r", "g", "b", "error")  # then the images that see the point, however many
_HEAD_LINES = 1000
_BLOCK_LINES = 20_000
_COUNT = re.compile(r"\s*(\d{1,18})[\s,;]*")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class TextLayout:
    """`start` is the index of the first line of points, and `columns` are the fields to read from each.

    `names` go with `columns`, and are empty where neither a header nor the user names x, y and z. The lines of a
    `ragged` table may have more than `width` fields.
    """

    start: int
    delimiter: str | None
    width: int
    columns: tuple[int, ...]
    names: tuple[str, ...]
    ragged: bool = False


def split(line: str, delimiter: str | None) -> list[str]:
    fields = line.split() if delimiter is None else next(csv.reader([line], delimiter=delimiter), [])
    return [field.strip().strip('"') for field in fields]


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def is_filler(line: str) -> bool:
    """Whether a line is a comment, is blank, or is a spreadsheet's empty row."""
    content = line.lstrip(' \t\n,;|"\x1a')
    return not content or (content.startswith(("#", "//")) and not _ERROR_CELL.match(content))


def find_layout(lines: list[str], given: Columns) -> TextLayout:
    """The layout of a table from its first lines, which may have titles and a header above the points."""
    start, delimiter = _first_points(lines)
    fields = split(lines[start], delimiter)
    if any("POINT3D_ID, X, Y, Z, R, G, B, ERROR" in line for line in lines[:start]):
        colmap = given_positions(_COLMAP, len(_COLMAP))
        return TextLayout(start, None, len(_COLMAP), tuple(colmap.values()), tuple(colmap), ragged=True)
    # pandas numbers the columns that have no names, and leaves a blank above its index.
    numbered = [str(column) for column in range(len(fields))]
    by_pandas = fields in (numbered, ["", *numbered[:-1]])
    by_pandas &= len(fields) > 3 or "." in "".join(lines[start + 1 : start + 2])
    if named := _named_columns(lines[:start], delimiter, len(fields), given):
        return TextLayout(
            start + (by_pandas and not start), delimiter, len(fields), tuple(named.values()), tuple(named)
        )
    if by_pandas:
        return TextLayout(start + 1, delimiter, len(fields), tuple(range(fields.index("0"), len(fields))), ())
    # One line is not enough to tell which columns hold numbers: it may have a gap.
    rows = [split(line, delimiter) for line in lines[start : start + 20] if not is_filler(line)]
    columns = tuple(i for i in range(len(fields)) if any(is_number(row[i]) for row in rows if len(row) == len(fields)))
    return TextLayout(start, delimiter, len(fields), columns, ())


def _named_columns(above: list[str], delimiter: str | None, width: int, given: Columns) -> dict[str, int]:
    """The column of each name, from the user or from a header among the lines `above` the points; or nothing."""
    headers = ((number, _header(above[number], delimiter, width)) for number in reversed(range(len(above))))
    number, names = next((header for header in headers if header[1]), (0, []))
    source = f"its header on line {number + 1}"
    if given:
        named = given_positions(given, width)
        if any(name in names and names[column] != name for name, column in named.items()):
            raise PitqmmError(f"{source} names its columns otherwise than --columns; leave that out for this file")
        return named
    if names:
        return positions(names, source)
    headings = split(above[-1], delimiter) if above and delimiter and not is_filler(above[-1]) else []
    if len(headings) == width and sum(map(bool, headings)) >= 3:
        raise PitqmmError(
            f"its header, {quote(above[-1].strip())}, names no x, y and z; rename those columns, or give --columns"
        )
    return {}


def _first_points(lines: list[str]) -> tuple[int, str | None]:
    """The first line with three numbers, or the line before it where that is a broken point and no title."""
    for start, line in enumerate(lines):
        for delimiter in () if is_filler(line) else _DELIMITERS:
            fields = split(line, delimiter)
            if sum(map(is_number, fields)) < 3 or (delimiter is None and _is_title(fields, lines[start + 1 :])):
                continue
            if delimiter == "\t" and all(map(is_number, line.split())) and "\t" not in "".join(lines[:start]):
                continue  # tabs that only align numbers, perhaps along with spaces
            before = split(lines[start - 1], delimiter) if start and not is_filler(lines[start - 1]) else []
            if sum(map(is_number, before)) >= 2 and sum(map(bool, before)) <= len(fields):
                raise PitqmmError(f"line {start} is {quote(lines[start - 1].strip())}, not a point; fix or remove it")
            return start, delimiter
    first = next((line.strip() for line in lines if not is_filler(line)), "")
    raise PitqmmError(f"it has no line with numbers for x, y and z, and starts with {quote(first)}; check its format")


def _is_title(words: list[str], following: list[str]) -> bool:
    """Whether a line such as "Scan 3 of 12 on 5 May" is unlike the next."""
    kinds = list(map(is_number, words))
    after = next((line for line in following if not is_filler(line)), None)
    return not all(kinds) and after is not None and not kinds[0] and kinds != list(map(is_number, split(after, None)))


def _header(line: str, delimiter: str | None, width: int) -> list[str]:
    """The standard name of each column, or "" for those of no use; nothing if the line is not a header."""
    line = re.sub(r"\s*(\([^)]*\)|\[[^]]*\])", "", line.lstrip("/#% "))  # units, as in "X [m]"
    for candidate in (delimiter, None, ","):
        fields = split(line, candidate)
        names = [standard_name(field) for field in fields]
        if len({"x", "y", "z"}.intersection(names)) >= 2:
            if len(names) == width or (len(names) > width and not any(fields[width:])):
                return names[:width]
            if all(names[:3]):
                raise PitqmmError(f"its header has {len(names)} names for {width} columns; give each column a name")
    return []


def read(path: Path, wanted: Wanted) -> list[Part]:
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 4096))
        check_last_number(stream.read())
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        head = list(islice(lines, _HEAD_LINES))
        try:
            layout = find_layout(head, wanted.columns)
            table = _read_table(chain(head, lines), layout, _has_decimal_commas(head, layout), path.suffix.lower())
        except csv.Error as error:
            raise damaged(f"it is not a table ({error})") from None
    if layout.names:
        return [named_points(table, {name: column for column, name in enumerate(layout.names)}, wanted)]
    return [unnamed_points(table, path.suffix.lower(), wanted)]


def _has_decimal_commas(head: list[str], layout: TextLayout) -> bool:
    rows = (split(line, layout.delimiter) for line in head[layout.start :] if not is_filler(line))
    values = [row[column] for row in rows if len(row) == layout.width for column in layout.columns]
    commas, points = ([value for value in values if mark in value] for mark in ",.")
    # Semicolons between the fields go with decimal commas.
    if commas and (points or (layout.delimiter != ";" and all(map(_GROUPED.fullmatch, commas)))):
        raise PitqmmError(
            f"the comma in {quote(commas[0])} could mark decimals or thousands; save it with decimal points only"
        )
    return bool(commas) or (not points and layout.delimiter != ",")


def _read_table(lines: Iterable[str], layout: TextLayout, commas: bool, suffix: str) -> np.ndarray:
    """(n, columns) float64."""
    counts: list[int] = []
    rows = _point_lines(lines, layout, counts, suffix)
    table = np.empty((0, len(layout.columns)))
    while block := list(islice(rows, _BLOCK_LINES)):
        check_point_count(len(table) + len(block))
        table.resize((len(table) + len(block), table.shape[1]), refcheck=False)  # in place, unlike joining blocks
        table[-len(block) :] = _parse(block, layout, commas)
    if counts and sum(counts) != len(table):
        fault = truncated if sum(counts) > len(table) else damaged
        raise fault(f"it promises {sum(counts):,} points, but it holds {len(table):,}")
    return table


def _point_lines(lines: Iterable[str], layout: TextLayout, counts: list[int], suffix: str) -> Iterator[tuple[int, str]]:
    """The numbered lines that hold points. A count above them, or above each scan of PTS, goes to `counts`."""
    delimiter, above = layout.delimiter, set()
    for number, line in enumerate(lines, 1):
        width = line.count(delimiter) + 1 if delimiter else len(line.split())
        if number > layout.start and width == layout.width and line[0] in "0123456789-":
            yield number, line
        elif (suffix == ".pts" or number == layout.start) and (count := _COUNT.fullmatch(line)):
            counts.append(int(count[1]))
        elif number <= layout.start:
            above.add(line.strip())
        elif not is_filler(line) and line.strip() not in above:  # joined files repeat their header
            fields = split(line, delimiter)
            too_few = len(fields) <= max(layout.columns) or (not delimiter and width < layout.width)
            if too_few or (any(fields[layout.width :]) and not layout.ragged):
                detail = f"line {number:,} has {len(fields)} values, not {layout.width}: {quote(line.strip())}"
                raise PitqmmError(f"{detail}; fix or remove it") if line.endswith("\n") else truncated(detail)
            yield number, line


def _parse(block: list[tuple[int, str]], layout: TextLayout, commas: bool) -> np.ndarray:
    lines: Iterable[str] = (line for _, line in block)
    if commas and layout.delimiter == ",":
        lines = (",".join(field.replace(",", ".") for field in split(line, ",")) for line in lines)
    elif commas:
        lines = (line.replace(",", ".") for line in lines)
    try:
        return np.loadtxt(
            lines, delimiter=layout.delimiter, usecols=layout.columns, quotechar='"', comments=None, ndmin=2
        )
    except ValueError:
        return np.array([_parse_line(number, line, layout, commas) for number, line in block])


def _parse_line(number: int, line: str, layout: TextLayout, commas: bool) -> list[float]:
    """The slow way, which names a bad value. Spreadsheets and pandas write NaN as an empty cell, and R as NA."""
    fields, values = split(line, layout.delimiter), []
    for column in layout.columns:
        field = fields[column] if column < len(fields) else ""
        if not field and not line.endswith("\n") and column >= len(fields) - 1:
            raise truncated(f"line {number:,} stops before its last value")
        field = "" if field == "NA" else field
        if field and (not is_number(field) or ("," in field and not commas)):
            raise PitqmmError(f"line {number:,} has {quote(field)} where a number should be; fix or remove it")
        values.append(float(field.replace(",", ".") or "nan"))
    return values
