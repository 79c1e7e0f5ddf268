"""Grouping versions into codecs, by their directories and their names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.reference.rates.names import COMPRESSED_SUFFIXES, RATE_LABEL, STAGE_WORD, remove_matches, strip_suffixes

_NUMBER = re.compile(r"(?P<codec>tmc\d+|h26\d)|((?<![a-z\d])[a-z]{1,2})?\d+(\.\d+)?(bpp)?", re.IGNORECASE)
"""A number that may be a rate, unless it belongs to the name of a codec."""


def name_codecs(versions: Sequence[Path], named_directories: Iterable[Path] = ()) -> dict[Path, str]:
    """Map each version to the name of its codec.

    Each of several `named_directories` is a codec. Elsewhere, each directory below the common parent is one, and the
    files directly in that parent are grouped by their names without the rate. A codec's directory is split further
    only if it holds several series of rates. A directory that is named like a rate, such as r01, is a codec only if
    its files have several rate labels of their own.
    """
    rate_labels: dict[Path, set[str]] = defaultdict(set)
    for version in versions:
        if label := RATE_LABEL.search(version.stem):
            rate_labels[_make_absolute(version.parent)].add(label[0])

    def remove_rate_directories(directory: Path) -> Path:
        ancestors = [*reversed((absolute := _make_absolute(directory)).parents), absolute][1:]
        kept = (path.name for path in ancestors if len(rate_labels[path]) > 1 or not RATE_LABEL.fullmatch(path.name))
        return Path(absolute.anchor, *kept)

    paths = {version: remove_rate_directories(version.parent) / version.name for version in versions}
    directories = set(map(remove_rate_directories, named_directories))
    root = Path(os.path.commonpath([*(path.parent for path in paths.values()), *directories]))
    directories.discard(root)
    groups: dict[Path, set[Path]] = defaultdict(set)
    for version, path in paths.items():
        groups[next((parent for parent in path.parents if parent in directories), root)].add(version)
    names = {}
    for directory, group in groups.items():
        prefix = () if directory == root else _shorten_directory(directory, root, groups)
        relative_paths = {version: paths[version].relative_to(directory) for version in group}
        for version, parts in _split_series(relative_paths, is_forced=directory == root).items():
            names[version] = "/".join(filter(None, prefix + parts)) or root.name
    return {version: names[version] for version in versions}


def resolve_anchor(anchor: str, codecs: Iterable[str]) -> str:
    """Return the codec that `anchor` means: its name, its last component, or the path of its directory."""
    names, anchor_parts = list(dict.fromkeys(codecs)), Path(anchor).parts
    matches = [name for name in names if Path(name).parts == anchor_parts] or [
        name for name in names if name.endswith(f"/{anchor}") or f"/{name}/" in f"/{'/'.join(anchor_parts)}/"
    ]
    if len(matches) != 1:
        raise PitqmmError(f"--anchor {anchor}: no such codec; choose {', '.join(names)}")
    return matches[0]


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow links)


def _shorten_directory(directory: Path, root: Path, directories: Iterable[Path]) -> tuple[str, ...]:
    """Return the fewest leading components below `root` that no other of `directories` starts with."""
    parts = directory.relative_to(root).parts
    others = [other.relative_to(root).parts for other in directories if other != directory]
    prefixes = (parts[:length] for length in range(1, len(parts)))
    return next((prefix for prefix in prefixes if all(other[: len(prefix)] != prefix for other in others)), parts)


def _split_series(paths: dict[Path, Path], is_forced: bool) -> dict[Path, tuple[str, ...]]:
    """Map each version to the components that distinguish its series from the others, given its relative path."""
    groups: dict[tuple[str, str], dict[Path, Path]] = defaultdict(dict)
    for version, path in paths.items():
        groups[(path.parts[0], "/") if path.parent.parts else _get_series_key(path, is_forced)][version] = path
    is_split = is_forced or sum(len(group) > 1 for group in groups.values()) > 1
    if not is_split and len(groups) > 1:
        return dict.fromkeys(paths, ())
    names: dict[Path, tuple[str, ...]] = {}
    for (name, kind), group in groups.items():
        is_ambiguous = kind != "/" and sum(other == name for other, _ in groups) > 1
        prefix = (name + kind if is_ambiguous else name,) if is_split else ()
        if kind == "/":
            children = {version: Path(*path.parts[1:]) for version, path in group.items()}
            names |= {version: prefix + parts for version, parts in _split_series(children, is_forced=False).items()}
        else:
            names |= dict.fromkeys(group, prefix)
    return names


def _get_series_key(path: Path, keeps_other_numbers: bool) -> tuple[str, str]:
    """Return the name without its rate labels, or else its last number, and the suffix of its compressed format.

    Inside a codec's directory, all numbers of a name without a rate label are settings, as in box_g16_t1.
    """
    name = strip_suffixes(path)
    if not (keeps_other_numbers or RATE_LABEL.search(name)):
        name = _NUMBER.sub(lambda number: number["codec"] or "", name).strip("-_. ")
    numbers = [number for number in _NUMBER.finditer(name) if not number["codec"]]
    if rate := RATE_LABEL.search(name) or next(reversed(numbers), None):
        tail = remove_matches(STAGE_WORD, remove_matches(RATE_LABEL, name[rate.end() :]))
        name = (name[: rate.start()].rstrip("-_. ") + tail).strip("-_. ")
    suffixes = (suffix.lower() for suffix in path.suffixes if suffix.lower() in COMPRESSED_SUFFIXES)
    return name, next(suffixes, "")
