"""Writing files and folders: checked before the work, and so that a kill never leaves half of one visible."""

import errno
import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pitqmm.common.errors import PitqmmError

_REMEDIES = {
    errno.ENOSPC: "the disk is full; free some space, or write to another disk",
    errno.EDQUOT: "your disk quota is used up; free some space, or write to another disk",
    errno.EFBIG: "the file is larger than this disk or `ulimit -f` allows; raise the limit, or write to another disk",
    errno.EROFS: "the disk is read-only; write to another place",
    errno.EACCES: "no permission to write there; change the permissions, or write to another place",
    errno.EPERM: "no permission to write there; change the permissions, or write to another place",
}
_write_guards: list[Callable[[], None]] = []


def disk_fault(error: Exception) -> str | None:
    """The cause and the remedy, if `error` comes from writing to a full disk or a read-only place."""
    if isinstance(error, OSError):
        return _REMEDIES.get(error.errno or 0)
    if isinstance(error, PitqmmError):
        return None
    # safetensors passes on the system's words, in an exception of its own.
    return next((remedy for code, remedy in _REMEDIES.items() if os.strerror(code) in str(error)), None)


@contextmanager
def guard_writes(guard: Callable[[], None]) -> Iterator[None]:
    """Call `guard`, which may raise, before each write of this process starts and before it is published."""
    _write_guards.append(guard)
    try:
        yield
    finally:
        _write_guards.remove(guard)


def _run_write_guards() -> None:
    for guard in tuple(_write_guards):
        guard()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Run the write guards, and turn a `disk_fault` into an error that names `path`."""
    _run_write_guards()
    try:
        yield
    except Exception as error:
        if message := disk_fault(error):
            raise PitqmmError(f"{path}: {message}") from None
        raise


def check_writable(folder: Path, size: float = 0) -> None:
    """Refuse a folder, which need not exist yet, that takes no new file or has no room for `size` bytes."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir():
        raise PitqmmError(f"{folder}: {existing} is a file, not a folder; write to another place")
    with writing(folder), tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
        probe.write(b"0")
    if size > shutil.disk_usage(existing).free:
        raise PitqmmError(
            f"{folder}: this needs about {describe_room(size, existing)}; free some space, or write to another disk"
        )


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to write a file or folder to, and rename it to `path` on success."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise PitqmmError(f"{path}: not a plain file; name one to write to")
    path = path.resolve() if path.is_symlink() else path
    aside = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield aside
            publish(aside, path)
        finally:
            _remove(aside)


def publish(aside: Path, path: Path) -> None:
    """Flush a finished file or folder to the disk, then give it its real name."""
    for file in [aside, *aside.rglob("*")]:
        if file.is_file():
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
    _run_write_guards()
    aside.replace(path)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` in one step."""
    with written_aside(path) as aside:
        aside.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def describe_room(size: float, folder: Path) -> str:
    """A number of bytes beside those that the folder's disk has free."""
    from tqdm import tqdm

    return f"{tqdm.format_sizeof(size, 'B')} of the {tqdm.format_sizeof(shutil.disk_usage(folder).free, 'B')} free"


def remove_partial(folder: Path, name: str = "*") -> None:
    """Delete what killed writers of `name` left in `folder`."""
    for leftover in folder.glob(f".{name}.*.partial"):
        _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
