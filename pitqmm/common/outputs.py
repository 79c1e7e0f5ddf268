"""The overwrite policy for every result file that a command writes.

An existing file is replaced only if it is empty or matches its embedded checksum (see `checksum`), and only by the
results of a run that completed and in which something succeeded.
"""

import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from pitqmm.common.checksum import embed_checksum, verify_checksum
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable, publish, written_aside
from pitqmm.common.terminal import Record

log = logging.getLogger(__name__)

_MAX_LISTED = 10

type RecordWriter = Callable[[Path, list[Record]], None]


def check_outputs(
    outputs: Mapping[str, Path | Iterable[Path] | None],
    inputs: Iterable[Path | None] = (),
    overwrite: Mapping[str, bool] | None = None,
) -> None:
    """Before any work, raise unless every output file can be written without a loss.

    `outputs` maps each option, such as "--csv", to its files. `overwrite` maps the options that `--overwrite` applies
    to, to its value. An output is never allowed to be one of the `inputs`, or to collide with another output.
    """
    files = [
        (option, path)
        for option, paths in outputs.items()
        for path in ([paths] if isinstance(paths, Path) else paths or ())
    ]
    _check_collisions(files)
    existing_inputs = filter(os.path.exists, filter(None, inputs)) if files else ()
    input_ids = {_get_file_id(path) for path in existing_inputs}
    candidates = (_describe_refusal(path, option, input_ids, (overwrite or {}).get(option)) for option, path in files)
    if refusals := list(filter(None, candidates)):
        omitted = [f"and {len(refusals) - _MAX_LISTED:,} more files"] if len(refusals) > _MAX_LISTED else []
        raise PitqmmError("\n  ".join([*refusals[:_MAX_LISTED], *omitted]))
    for directory in dict.fromkeys(path.resolve().parent for _, path in files):
        check_writable(directory)


@contextmanager
def write_output(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, then embed the checksum and rename the file to `path` atomically.

    The content should hold `CHECKSUM_PLACEHOLDER`; without it, a later run refuses to replace the file. If `path` was
    created or edited since `check_outputs`, it is kept, and the error names the file that holds the new content.
    """
    with written_aside(path) as temporary_path:
        yield temporary_path
        embed_checksum(temporary_path)
        if path.is_file():
            shutil.copymode(path, temporary_path)
        if not overwrite and (reason := _find_conflict(path)):
            publish(temporary_path, alternative := _find_alternative_path(path.resolve(), "new"))
            raise PitqmmError(f"{path}: {reason}, so it was kept; the new results are in {alternative}")


def write_output_text(path: Path, text: str, overwrite: bool = False) -> None:
    """`write_output` for UTF-8 text."""
    with write_output(path, overwrite) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def collect_records(records: Iterable[Record], *outputs: tuple[Path | None, RecordWriter | None]) -> list[Record]:
    """Consume `records`, and call `write(path, records)` for each `(path, write)` whose path is not None.

    If every record has an `error`, nothing is written. After an interruption, the records so far go to `path` if it
    does not exist, and otherwise to NAME.incomplete.SUFFIX. A writer that fails does not stop the others. `write` is
    None for an output that was written with each record, such as a heat map.
    """
    requested = [(path, write) for path, write in outputs if path]
    collected: list[Record] = []
    is_complete = False
    try:
        collected.extend(records)
        is_complete = True
    finally:
        if any("error" not in record for record in collected):
            with ExitStack() as pending:
                for path, write in reversed(requested):
                    if write:
                        pending.callback(_write_records, path, write, collected, is_complete)
        elif requested:
            names = ", ".join(str(path) for path, _ in requested)
            log.warning(f"No file succeeded, so nothing was written; left unchanged: {names}")
    return collected


def _write_records(path: Path, write: RecordWriter, records: list[Record], is_complete: bool) -> None:
    if is_complete or not path.exists():
        write(path, records)
    else:
        write(alternative := _find_alternative_path(path, "incomplete"), records)
        log.warning(f"The run did not finish, so {path} is unchanged; the results so far are in {alternative}")


def _check_collisions(files: Collection[tuple[str, Path]]) -> None:
    """Paths are compared without case, as the default file systems of macOS and Windows do."""
    keys = [Path(os.path.realpath(path).casefold()) for _, path in files]
    options: dict[Path, str] = {}
    for (option, path), key in zip(files, keys, strict=True):
        if key in options:
            raise PitqmmError(f"{path}: {options[key]} and {option} need a file each")
        options[key] = option
    for (option, path), key in zip(files, keys, strict=True):
        if parent := next((parent for parent in key.parents if parent in options), None):
            raise PitqmmError(f"{path}: {option} needs a directory where {options[parent]} writes a file")


def _describe_refusal(
    path: Path, option: str, input_ids: Collection[tuple[int, int]], overwrite: bool | None
) -> str | None:
    """Return why `path` can't be written, or None. `overwrite` is None if `--overwrite` does not apply to `option`."""
    if not path.exists():
        file = next((parent for parent in path.parents if parent.is_file()), None)
        return f"{path}: {file} is a file, not a directory; choose another {option}" if file else None
    if not path.is_file():
        return f"{path}: exists, and is not a regular file; choose another {option}"
    if _get_file_id(path) in input_ids:
        return f"{path}: is also an input of this command; choose another {option}"
    if not overwrite and (reason := _find_conflict(path)):
        remedy = "delete it" if overwrite is None else "pass --overwrite"
        return f"{path}: {reason}; choose another {option}, or {remedy}"
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        return f"{path}: the file is read-only; choose another {option}, or make it writable"
    return None


def _find_conflict(path: Path) -> str | None:
    """Return why `path` must not be replaced, or None if it may be."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return None
    is_unedited = verify_checksum(path) if path.is_file() else None
    if is_unedited is None:
        return "exists, and is not a replaceable output of this version of pitqmm"
    return None if is_unedited else "was edited after pitqmm wrote it"


def _find_alternative_path(path: Path, label: str) -> Path:
    """Return the first of NAME.LABEL.SUFFIX, NAME.LABEL-2.SUFFIX, ... that does not exist."""
    labels = (label if index == 1 else f"{label}-{index}" for index in count(1))
    candidates = (path.with_name(f"{path.stem}.{numbered_label}{path.suffix}") for numbered_label in labels)
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
