"""Rates from a table, for codecs that only estimate their bits or that report geometry and attributes apart."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

from pitqmm.common.errors import PitqmmError
from pitqmm.ratings.table import Column, Table, read_table, simplified
from pitqmm.reference.rates.bitstreams import BitstreamFinder, Rate
from pitqmm.reference.rates.names import BITSTREAM_SUFFIXES, list_word_runs, split_words

log = logging.getLogger(__name__)

_COLUMNS = (
    Column(
        "file",
        ("filename", "path", "decoded", "decoded file"),
        fallbacks=("name", "version", "rate point", "rate id", "rate", "variant", "config.variant"),
        required=True,
    ),
    Column("codec", fallbacks=("method", "encoder")),
)
_UNITS = {"bits": "bits", "bytes": "bytes", "bpp": "bpp", "bpip": "bpp", "bpov": "bpp"}
_COMPONENTS = {
    **dict.fromkeys(("geometry", "geom", "geo", "position", "positions"), "geometry"),
    **dict.fromkeys(("attribute", "attributes", "attr", "colour", "color", "texture"), "attribute"),
}
_NEUTRAL_WORDS = {"total", "all", "rate", "bitrate", "size", "bitstream", "enc", "estimated", "est", "num", "in", "of"}


class RateTable:
    """The rows of a CSV file or a workbook, matched to versions.

    `codecs` maps each version, which is a file or a directory of frames, to its codec.
    """

    def __init__(self, path: Path, codecs: Mapping[Path, str], sheet: str | None = None) -> None:
        self._table = read_table(path, _COLUMNS, sheet=sheet)
        self._columns = {
            component: (unit, self._table.numbers(position))
            for component, (unit, position) in _find_rate_columns(self._table).items()
        }
        self._rows = _match_rows(self._table, codecs)
        if not self._rows:
            raise PitqmmError(
                f"{self._table.name}: no row names one of the versions, such as {next(iter(codecs))}; "
                f"its first row names {self._table.texts('file')[0]!r}"
            )
        for row in self._rows.values():
            self._compute_bits(row, point_count=1)

    def find_rate(self, version: Path, point_count: int) -> Rate | None:
        """Return None if `version` has no row. `point_count` is the original's, which converts bits per point."""
        if (row := self._rows.get(version)) is None:
            return None
        bits = self._compute_bits(row, point_count)
        return Rate(bits["total"], (self._table.path,), bits.get("geometry"), bits.get("attribute"))

    def _compute_bits(self, row: int, point_count: int) -> dict[str, float]:
        factors = {"bits": 1, "bytes": 8, "bpp": point_count}
        bits = {
            component: value * factors[unit]
            for component, (unit, values) in self._columns.items()
            if (value := values[row]) is not None
        }
        if "total" not in bits and (empty := sorted(self._columns.keys() - bits.keys() - {"total"})):
            raise PitqmmError(f"{self._table.place(row)}: the {empty[0]} rate is empty; give it, 0, or the total")
        bits.setdefault("total", sum(bits.values()))
        if min(bits.values()) < 0 or not bits["total"]:
            raise PitqmmError(f"{self._table.place(row)}: the rate is empty, zero or negative; give a positive number")
        return bits


def _find_rate_columns(table: Table) -> dict[str, tuple[str, int]]:
    """Map "total", "geometry" and "attribute" to the unit and the position of their columns, where there is one.

    A heading holds a unit, and optionally a component. Of several units, bits are preferred to bytes, and those to bpp.
    """
    candidates: dict[tuple[str, str], int] = {}
    unknown_headings = []
    for position, heading in enumerate(table.header):
        text = " ".join(split_words(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading)))
        words = set(re.sub(r"\bbits? (per )?(input )?point\b", "bpp", text).split())
        if not (units := {_UNITS[word] for word in words if word in _UNITS}):
            continue
        components = {_COMPONENTS[word] for word in words if word in _COMPONENTS} or {"total"}
        if len(units) > 1 or len(components) > 1 or words - {*_UNITS, *_COMPONENTS, *_NEUTRAL_WORDS}:
            unknown_headings.append(heading)
        elif (other := candidates.setdefault(key := (components.pop(), units.pop()), position)) != position:
            raise PitqmmError(
                f"{table.name}: {table.header[other]!r} and {heading!r} could each be the {key[0]} rate; remove one"
            )
    columns: dict[str, tuple[str, int]] = {}
    for unit in ("bits", "bytes", "bpp"):
        for component in ("total", "geometry", "attribute"):
            if (component, unit) in candidates:
                columns.setdefault(component, (unit, candidates[component, unit]))
    if not columns or (unknown_headings and "total" not in columns):
        cause = f"{unknown_headings[0]!r} is no known rate" if unknown_headings else "no heading names a rate"
        raise PitqmmError(
            f"{table.name}: {cause}; give the total under 'bits', 'bytes' or 'bpp', or only its two parts, "
            "as in 'geometry bits' and 'attribute bits'"
        )
    sources = (f"{component} from {table.header[position]!r}" for component, (_, position) in columns.items())
    log.info(f"rates: {', '.join(sources)}")
    return columns


def _match_rows(table: Table, codecs: Mapping[Path, str]) -> dict[Path, int]:
    """Give each version the row that names it most precisely. A row that names another codec never matches."""
    rows_by_name = defaultdict(list)
    for row, file in enumerate(table.texts("file")):
        for words in _list_row_names(file):
            rows_by_name[words].append(row)
    row_codecs = [simplified(codec) for codec in table.texts("codec")]
    aliases = {codec: {simplified(codec), simplified(codec.rpartition("/")[2])} for codec in set(codecs.values())}
    known_aliases = set().union(*aliases.values())
    claims: dict[int, list[tuple[int, Path]]] = defaultdict(list)
    for version, codec in codecs.items():
        for rank, name in _list_names(version):
            rows = [row for row in rows_by_name.get(name, ()) if row_codecs[row] in aliases[codec]]
            rows = rows or [row for row in rows_by_name.get(name, ()) if row_codecs[row] not in known_aliases]
            if len(rows) > 1:
                raise PitqmmError(
                    f"{table.name}: rows {table.lines[rows[0]]} and {table.lines[rows[1]]} both name {version}; "
                    f"give each row its directory, or add a 'codec' column that holds {codec!r}"
                )
            if rows:
                claims[rows[0]].append((rank, version))
                break
    matches, finder = {}, BitstreamFinder()
    for row, row_claims in claims.items():
        best_rank = min(rank for rank, _ in row_claims)
        first, *others = (version for rank, version in row_claims if rank == best_rank)
        if others:
            raise PitqmmError(
                f"{table.place(row)}: {table.texts('file')[row]!r} names both {first} and {others[0]}; "
                "add its directory, or a 'codec' column"
            )
        if row_codecs[row] and row_codecs[row] not in known_aliases and first.is_file() and finder.find_files(first):
            raise PitqmmError(
                f"{table.place(row)}: is for the codec {table.texts('codec')[row]!r}, but matches {first} of "
                f"{codecs[first]!r}, which has a bitstream of its own; correct the row's codec, or remove the row"
            )
        matches[first] = row
    return matches


def _list_row_names(name: str) -> set[tuple[str, ...]]:
    """Return the words of a row's file, and of the ends of its path that keep a directory.

    A row may name the bitstream, or a path on the machine that encoded it.
    """
    *directories, file_name = PureWindowsPath(name).parts or ("",)
    if (file := PureWindowsPath(file_name)).suffix.lower() in BITSTREAM_SUFFIXES:
        file_name = file.stem
    return {split_words("/".join([*directories[start:], file_name])) for start in range(max(1, len(directories)))}


def _list_names(version: Path) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield (rank, words) for each way to name `version`, the most precise first.

    Rank 0 is the end of its path, with or without the suffix. Rank 1 is a run of words in that path, such as r01.
    """
    parts = version.absolute().parts
    for start in range(len(parts)):
        directory_words = split_words("/".join(parts[start:-1]))
        yield 0, directory_words + split_words(version.name)
        yield 0, directory_words + split_words(version.stem)
    yield from ((1, words) for words in list_word_runs(split_words("/".join(parts[-2:]))))
