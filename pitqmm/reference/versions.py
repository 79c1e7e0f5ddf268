"""The files that `pitqmm compare` was given: each version's original, its codec and its sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import expand_folders
from pitqmm.io.read import SUFFIXES
from pitqmm.reference.rates.codec_names import name_codecs
from pitqmm.reference.sequences import pair_frames


@dataclass(frozen=True)
class VersionSet:
    originals: list[Path]
    """One file, or the frames of a sequence."""
    versions: dict[Path, Path | None]
    """The original of each version, or None for a frame without one. Versions of one original are adjacent."""
    sequences: dict[Path, list[Path]]
    """The frames of each decoded sequence; empty if the original is one file."""
    codecs: dict[Path, str]
    """The codec of each sequence, and of each version that has an original."""


def find_versions(
    reference: Path,
    named_paths: Sequence[Path],
    allowed_directories: Sequence[Path] = (),
    rate_table: Path | None = None,
) -> VersionSet:
    """Expand directories. The originals and `rate_table` are not versions, even if a named directory holds them."""

    def list_files(paths: Sequence[Path], excluded: Sequence[Path]) -> list[Path]:
        resolved = {path.resolve() for path in [*excluded, *filter(None, [rate_table])]}
        files = expand_folders(paths, SUFFIXES, lambda file: file.resolve() in resolved, allowed_directories)
        return list(dict.fromkeys(files))

    directories = [path for path in named_paths if path.is_dir()]
    if not reference.is_dir():
        [original] = list_files([reference], [])
        versions = list_files(named_paths, [original])
        return VersionSet([original], dict.fromkeys(versions, original), {}, name_codecs(versions, directories))

    nested = [path for path in directories if reference.resolve() in path.resolve().parents]
    originals = list_files([reference], list_files(nested, []) if nested else [])
    versions = list_files(named_paths, originals)
    if not (frames := pair_frames(reference, originals, versions)):
        raise PitqmmError(
            f"no version is named like a frame in {reference}, such as {originals[0].name}; "
            "a decoded frame's name must contain its original's, or end in the same number"
        )
    sequences: dict[Path, list[Path]] = {}
    for version, frame in frames.items():
        # The bitstream of a named directory lies beside it, outside its scope.
        sequence = Path(frame.sequence) if frame.sequence in directories else frame.sequence
        sequences.setdefault(sequence, []).append(version)
    # A sequence is named as a file would be. The suffix keeps a name such as lambda0.5 whole.
    files = {sequence: sequence.parent / f"{sequence.name}.ply" for sequence in sequences}
    names = name_codecs(list(files.values()), [path for path in directories if path not in sequences])
    codecs = {path: names[file] for sequence, file in files.items() for path in (sequence, *sequences[sequence])}
    paired: dict[Path, Path | None] = {version: frame.original for version, frame in frames.items()}
    unpaired = dict.fromkeys(version for version in versions if version not in frames)
    return VersionSet(originals, paired | unpaired, sequences, codecs)
