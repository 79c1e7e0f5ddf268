"""Sequences of frames: pairing decoded frames with the original's by name, and the means over each sequence."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from pitqmm.common.errors import PitqmmError
from pitqmm.common.terminal import Record
from pitqmm.reference.rates.bitstreams import Rate
from pitqmm.reference.rates.fields import RateLookup, build_rate_fields
from pitqmm.reference.rates.names import RATE_LABEL, list_word_runs, remove_matches, split_words, strip_suffixes

_MAX_LISTED_FRAMES = 3


class Frame(NamedTuple):
    original: Path
    sequence: Path
    """Its directory or, where that holds several sequences, the directory and the rest of its name."""


def pair_frames(original_directory: Path, originals: Sequence[Path], versions: Sequence[Path]) -> dict[Path, Frame]:
    """Map each version that has an original to that frame and its sequence, in the order of the originals.

    A version's name must contain its original's, or else end in the same frame number. Originals in subdirectories
    need versions in the same subdirectories.
    """
    by_name: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    by_number: dict[str | None, list[Path]] = defaultdict(list)
    for original in originals:
        by_name[split_words(original.stem)].append(original)
        by_number[_find_frame_number(original.stem)].append(original)
    by_number.pop(None, None)

    def select_original(version: Path, candidates: list[Path]) -> tuple[Path, Path] | None:
        """Return the candidate whose subdirectories end the version's directory, and the directory above those."""
        depths = {candidate: len(candidate.relative_to(original_directory).parent.parts) for candidate in candidates}
        matches = [path for path, depth in depths.items() if path.parts[~depth:-1] == version.parts[~depth:-1]]
        if len(deepest := [path for path in matches if depths[path] == max(map(depths.__getitem__, matches))]) > 1:
            raise PitqmmError(f"{version}: both {deepest[0]} and {deepest[1]} could be its original; rename one")
        return (deepest[0], version.parents[depths[deepest[0]]]) if deepest else None

    pairs: dict[Path, tuple[Path, Path, str]] = {}
    for version in versions:
        words, number = split_words(name := strip_suffixes(version)), _find_frame_number(name)
        keys = [("_".join(run), by_name[run]) for run in list_word_runs(words) if run in by_name]
        for key, candidates in [*keys, (number or "", by_number.get(number, []))]:
            if selected := select_original(version, candidates):
                head, _, tail = "_".join(words).rpartition(key)
                pairs[version] = (*selected, "_".join(split_words(f"{head} {tail}")))
                break
    counts = Counter((original, directory) for original, directory, _ in pairs.values())
    shared_directories = {directory for (_, directory), count in counts.items() if count > 1}
    frames = {
        version: Frame(original, directory / remainder if directory in shared_directories else directory)
        for version, (original, directory, remainder) in pairs.items()
    }
    first_versions: dict[Frame, Path] = {}
    for version, frame in frames.items():
        if (first := first_versions.setdefault(frame, version)) != version:
            raise PitqmmError(f"{first} and {version} are the same frame of one sequence; move one away")
    order = {original: index for index, original in enumerate(originals)}
    return dict(sorted(frames.items(), key=lambda item: order[item[1].original]))


def _find_frame_number(name: str) -> str | None:
    """Return the last run of digits that is not in a rate label, with its leading zeros."""
    numbers = re.findall(r"\d+", remove_matches(RATE_LABEL, name))
    return numbers[-1] if numbers else None


def summarise_sequence(
    sequence: Path, records: Sequence[Record], originals: Sequence[Path], rates: RateLookup
) -> Record:
    """Return the means over the successful `records` of one sequence, with its total rate.

    A PSNR is the mean in dB of the frames where it is finite. Unless every frame of `originals` has a record, the
    result is an error, since means over different frames can't be compared.
    """
    measured = {record["reference"] for record in records}
    if missing := [original.name for original in originals if str(original) not in measured]:
        names = ", ".join(missing[:_MAX_LISTED_FRAMES]) + ", ..." * (len(missing) > _MAX_LISTED_FRAMES)
        raise PitqmmError(
            f"{sequence}: {len(missing)} of {len(originals)} frames are missing or failed ({names}), so it has no mean"
        )
    summary: Record = {"codec": records[0]["codec"], "frame_count": len(records)}
    for key in records[0]:
        values = [record[key] for record in records if record.get(key) is not None]
        if key.endswith("_psnr"):
            summary[key] = fmean(values) if values else None
        elif key.endswith(("_mse", "_hausdorff", "score")) or key == "pcqm":
            summary[key] = fmean(values) if len(values) == len(records) else None
    summary["out_of_range"] = tuple(dict.fromkeys(mark for record in records for mark in record["out_of_range"]))
    point_count = sum(record["point_count"] for record in records)
    if not (rate := _sum_rates(sequence, records)).sources:
        rate = rates.find_rate(sequence, point_count) or rate
    return summary | {"point_count": point_count} | build_rate_fields(rate, point_count)


def _sum_rates(sequence: Path, records: Sequence[Record]) -> Rate:
    def sum_bits(key: str) -> float | None:
        is_known = all(record[key] is not None for record in records)
        return sum(record[key] * record["point_count"] for record in records) if is_known else None

    sources = (sequence,) if all(record["bitstream"] for record in records) else ()
    components = sum_bits("geometry_bits_per_point"), sum_bits("attribute_bits_per_point")
    return Rate(sum_bits("bits_per_point") or 0, sources, *components)
