"""The rate of a version: the size of the files that it was decoded from."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import check_in_scope
from pitqmm.io.load import SUFFIXES
from pitqmm.reference.rates.names import (
    BITSTREAM_SUFFIXES,
    COMPRESSED_SUFFIXES,
    RATE_LABEL,
    STAGE_WORD,
    remove_matches,
    split_words,
    strip_suffixes,
)

_REPORT_SUFFIXES = (
    *(".txt", ".log", ".out", ".err", ".md5", ".json", ".yaml", ".yml", ".cfg", ".xml", ".html", ".pdf", ".svg"),
    *(".png", ".jpg", ".jpeg", ".yuv", ".mtl", ".sh", ".time", ".status"),
)
"""Files that encoders and their scripts leave beside a bitstream, and that are no part of it."""


class Rate(NamedTuple):
    bits: float
    sources: tuple[Path, ...]
    """The bitstream files that were summed, or the table that gave `bits`."""
    geometry_bits: float | None = None
    attribute_bits: float | None = None


class BitstreamFinder:
    """Finds the bitstreams of versions. Each directory is listed once."""

    def __init__(self) -> None:
        self._indexes: dict[Path, dict[tuple[str, ...], list[Path]]] = {}

    def find_files(self, version: Path) -> list[Path]:
        """Return the version itself if it is compressed, or else the bitstream files beside it, if any.

        a.drc is not the bitstream of a.ply, which may be the encoder's input. a.bin is the buffer of a.gltf.
        """
        if version.suffix.lower() in COMPRESSED_SUFFIXES:
            return [version]
        if version.suffix.lower() == ".gltf":
            return []
        inner = version.parent / version.stem
        if inner.suffix.lower() in COMPRESSED_SUFFIXES and inner.is_file():
            return [inner]
        if version.parent not in self._indexes:
            self._indexes[version.parent] = _index_directory(version.parent)
        words = _get_words(version)
        candidates = self._indexes[version.parent].get(words, [])
        files = [file for file in candidates if _is_certain_part(file, words)]
        if files and (uncertain := [file for file in candidates if file not in files]):
            raise PitqmmError(
                f"{version}: {uncertain[0].name} may be a part of its bitstream, beside {files[0].name}; "
                "name it like that file to count it, move it away, or give the rate with --rates"
            )
        whole_files = [file for file in files if _get_words(file) == words]
        if len(whole_files) > 1:
            raise PitqmmError(
                f"{version}: both {whole_files[0].name} and {whole_files[1].name} could be its bitstream; "
                "move one away, or give the rate with --rates"
            )
        # A file as large as all the others together is their concatenation.
        is_concatenated = whole_files and 2 * whole_files[0].stat().st_size == sum(f.stat().st_size for f in files)
        return whole_files if is_concatenated else files


def measure_files(files: list[Path]) -> Rate:
    for file in files:
        check_in_scope(file)
    if not (byte_count := sum(file.stat().st_size for file in files)):
        raise PitqmmError(f"{files[0]}: the bitstream is empty; encode the cloud again")
    return Rate(8 * byte_count, tuple(files))


def _get_words(path: Path) -> tuple[str, ...]:
    return split_words(remove_matches(STAGE_WORD, path.name if path.is_dir() else strip_suffixes(path)))


def _is_certain_part(file: Path, version_words: tuple[str, ...]) -> bool:
    """Whether `file` has a bitstream's suffix, and no rate label beyond those of the version."""
    has_other_rate = any(map(RATE_LABEL.fullmatch, _get_words(file)[len(version_words) :]))
    return file.suffix.lower() in BITSTREAM_SUFFIXES and (_is_rate_directory(file.parent) or not has_other_rate)


def _is_rate_directory(directory: Path) -> bool:
    return bool(RATE_LABEL.search(directory.absolute().name))


def _index_directory(directory: Path) -> dict[tuple[str, ...], list[Path]]:
    """Assign each file that may be a bitstream to the version with the longest name that its own name starts with.

    So r1_C.bin belongs to r1_dec.ply, and r1_5.bin to r1_5.ply if that exists. a_r2.bin is no part of a.ply. A name
    such as decoded.ply matches every bitstream only in a directory that is named like a rate.
    """
    entries = [directory / entry.name for entry in sorted(directory.iterdir()) if not entry.name.startswith(".")]
    versions = {_get_words(entry) for entry in entries if entry.suffix.lower() in SUFFIXES or entry.is_dir()}
    index = defaultdict(list)
    is_rate_directory = _is_rate_directory(directory)
    for entry in entries:
        if entry.suffix.lower() not in (*SUFFIXES, *_REPORT_SUFFIXES) and entry.is_file():
            words = _get_words(entry)
            length = next((length for length in range(len(words), -1, -1) if words[:length] in versions), None)
            if length is None or (words and not length and not is_rate_directory):
                continue
            has_own_rate = is_rate_directory or any(map(RATE_LABEL.fullmatch, words[:length]))
            if has_own_rate or not any(map(RATE_LABEL.fullmatch, words[length:])):
                index[words[:length]].append(entry)
    return index
