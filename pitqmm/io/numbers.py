"""Lines of numbers, as in the text forms of PLY, PCD, OFF and OBJ."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from pitqmm.io.faults import damaged, quote, truncated
from pitqmm.io.fields import bytes_left

_BLOCK_BYTES = 1 << 19


class Rows(NamedTuple):
    """Rows of unequal length: all their `values` in one array, and the `sizes` of the rows."""

    values: np.ndarray
    sizes: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def split(self, count: int) -> tuple["Rows", "Rows"]:
        """The first `count` rows, and the others."""
        middle = self.sizes[:count].sum()
        return Rows(self.values[:middle], self.sizes[:count]), Rows(self.values[middle:], self.sizes[count:])

    def columns(self, first: int | np.ndarray, count: int) -> np.ndarray:
        """(rows, count) values from column `first` on; every row must have them."""
        return self.values[(self.starts + first)[:, None] + np.arange(count)]

    def runs(self, first: int | np.ndarray, sizes: np.ndarray) -> "Rows":
        """`sizes` values of each row, from column `first` on."""
        shifts = self.starts + first - (np.cumsum(sizes) - sizes)
        return Rows(self.values[np.repeat(shifts, sizes) + np.arange(sizes.sum())], sizes)


def parse_rows(text: bytes, compiled: bool | None = None) -> Rows:
    """The float64 numbers on each line that is not blank."""
    if _worth_compiled(len(text)) if compiled is None else compiled:
        from pitqmm.io.scanner import scan

        values, sizes, unusual = scan(np.frombuffer(text + b"\n", np.uint8))
        values[unusual[:, 0]] = _floats([text[start:stop] for _, start, stop in unusual.tolist()])
        return Rows(values, sizes)
    sizes = np.array([len(line.split()) for line in text.splitlines()], np.int64)
    return Rows(_floats(text.split()), sizes[sizes > 0])


def check_last_number(tail: bytes) -> None:
    """Refuse text that stops inside its last number.

    Many whole files lack the final line break, so that alone proves nothing. It does where the lines before all end
    in a fixed number of decimals, and the last, which is otherwise like them, has fewer.
    """
    lines = tail[-4096:].splitlines()[1:]
    if tail[-1:].isspace() or len(lines) < 10 or lines[-1].count(b".") < max(lines[-2].count(b".") - 1, 1):
        return
    *before, last = (len(match[1]) if (match := re.search(rb"\d\.(\d+)\s*$", line)) else 0 for line in lines)
    if last < min(before) == max(before) and any(line.rstrip().endswith(b"0") for line in lines[:-1]):
        raise truncated(f"it stops inside the last number of {quote(lines[-1])}")


class NumberLines:
    """The rest of a stream, parsed a block at a time."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._size = bytes_left(stream)
        self._rows = Rows(np.empty(0), np.empty(0, np.int64))
        self._rest = b""

    def rows(self, count: int, noun: str) -> Rows:
        """The next `count` lines, of which there is at least one."""
        return Rows(*map(np.concatenate, zip(*self._take(count, noun), strict=True)))

    def records(self, count: int, record: np.dtype, noun: str) -> Iterator[dict[str, np.ndarray]]:
        """The next `count` lines as blocks of named columns. The file's size is checked at once."""
        if 2 * count * len(record.names or ()) - 1 > self._size:
            raise truncated(f"its header promises {count:,} {noun}, which can't fit in {self._size:,} bytes")
        return self._records(count, record, noun)

    def check_end(self) -> None:
        if self._fill():
            raise damaged("it holds more lines than its header declares")

    def _records(self, count: int, record: np.dtype, noun: str) -> Iterator[dict[str, np.ndarray]]:
        names, done = record.names or (), 0
        for rows in self._take_records(count, len(names), noun):
            if len(wrong := np.flatnonzero(rows.sizes != len(names))):
                size, number = rows.sizes[wrong[0]], done + wrong[0] + 1
                at_end = size < len(names) and wrong[0] == len(rows.sizes) - 1 and not self._fill()
                detail = f"row {number:,} of its {count:,} {noun} has {size} numbers, not {len(names)}"
                raise truncated(detail) if at_end else damaged(detail)
            columns = rows.values.reshape(-1, len(names)).T
            yield {name: cast(column, record[name], name) for name, column in zip(names, columns, strict=True)}
            done += len(rows.sizes)

    def _take_records(self, count: int, width: int, noun: str) -> Iterable[Rows]:
        """A row for each record. RealSense writes the position, the normal and the colour on a line each."""
        ends = np.cumsum(self._rows.sizes[:width]).tolist() if self._fill() else []
        if width not in ends[1:]:
            return self._take(count, noun)
        lines = ends.index(width) + 1
        values, sizes = self.rows(count * lines, f"lines of {noun}")
        return [Rows(values, sizes.reshape(count, lines).sum(axis=1))]

    def _take(self, count: int, noun: str) -> Iterator[Rows]:
        done = 0
        while done < count:
            if not self._fill():
                raise truncated(f"its header promises {count:,} {noun}, but it holds {done:,}")
            rows, self._rows = self._rows.split(count - done)
            done += len(rows.sizes)
            yield rows

    def _fill(self) -> bool:
        """Whether there are more rows."""
        while not len(self._rows.sizes):
            text = self._rest + self._stream.read(_BLOCK_BYTES)
            if not text:
                return False
            end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            if not bytes_left(self._stream):
                check_last_number(text)
                end = len(text)
            text, self._rest = text[:end], text[end:]
            self._rows = parse_rows(text, compiled=_worth_compiled(self._size))
        return True


def cast(values: np.ndarray, kind: np.dtype, name: str) -> np.ndarray:
    """Parsed numbers as the type that the header gives them, which must be able to hold them."""
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(kind)
    if kind.kind != "f" and (wrong := result != values).any():
        raise damaged(f"its {name} holds {values[wrong][0]:g}, which is not a whole number that fits {kind.name}")
    return result


def _worth_compiled(size: int) -> bool:
    """Python parses megabytes in the time that Numba takes to load."""
    return size > (1 << 16 if "numba" in sys.modules else 8 << 20)


def _floats(words: list[bytes]) -> np.ndarray:
    rest = iter(words)
    try:
        return np.fromiter(map(float, rest), np.float64, len(words))
    except ValueError:
        word = words[len(words) - len(list(rest)) - 1]
        raise damaged(f"it has {quote(word)} where a number should be") from None
