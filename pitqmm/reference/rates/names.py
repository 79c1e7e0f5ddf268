"""The parts of a version's file name that identify its content, its codec and its rate."""

import re
from pathlib import PurePath

COMPRESSED_SUFFIXES = (".drc", ".laz", ".spz")
BITSTREAM_SUFFIXES = (".bin", ".bit", ".bytes", ".tfci", ".gpcc", ".vpcc", ".v3c")
RATE_LABEL = re.compile(r"(?<![a-z\d])(r|rate|[a-z]?qp|q|lambda)[-_=]?\d+(\.\d+)?(?![a-z\d])", re.IGNORECASE)
"""A word such as r01 or qp22."""

STAGE_WORD = re.compile(
    r"(?<![a-z\d])(dec|decoded|decompressed|rec|recon|reconstructed|out|output|enc|encoded|compressed)(?![a-z\d])",
    re.IGNORECASE,
)
"""A word that tells an encoder's output from a decoder's, and says nothing of the codec or the rate."""


def strip_suffixes(path: PurePath) -> str:
    """Return the stem without inner suffixes, as in a.drc.ply, a.ply.bin or a.ply.bin.decoded.ply."""
    stem = PurePath(re.sub(r"(?<=.)\.(ply|bin)(?=\.)", "", path.stem, flags=re.IGNORECASE))
    return stem.stem if stem.suffix.lower() in (".ply", *COMPRESSED_SUFFIXES, *BITSTREAM_SUFFIXES) else stem.name


def remove_matches(pattern: re.Pattern[str], name: str) -> str:
    """Remove each match of `pattern`, with the separator before it."""
    return re.sub(rf"[-_. ]?(?:{pattern.pattern})", "", name, flags=pattern.flags)


def split_words(name: str) -> tuple[str, ...]:
    """Split at separators, in lower case. A decimal point is no separator."""
    return tuple(re.findall(r"(?:[^\W_]|(?<=\d)\.(?=\d))+", name.casefold()))


def list_word_runs(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return every run of consecutive words, the longest first."""
    lengths = range(len(words), 0, -1)
    return [words[start : start + length] for length in lengths for start in range(len(words) - length + 1)]
