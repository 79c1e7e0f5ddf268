"""The messages that all readers share. Readers leave out the file's name, and `naming` puts it in front."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pitqmm.common.errors import PitqmmError


def truncated(detail: str) -> PitqmmError:
    return PitqmmError(f"the file is truncated: {detail}; copy or export it again")


def damaged(detail: str) -> PitqmmError:
    return PitqmmError(f"the file is damaged: {detail}; copy or export it again")


def misnamed(kind: str, head: bytes) -> PitqmmError:
    return PitqmmError(f"not {kind} file: it starts with {quote(head[:20])}; give it the suffix of its real format")


def quote(text: str | bytes) -> str:
    """A piece of a file, made short and printable."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= 60 else text[:60] + "...")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Start the message of whatever goes wrong with the path."""
    try:
        yield
    except PitqmmError as error:
        raise PitqmmError(f"{path}: {error}") from None
    except OSError as error:
        raise PitqmmError(f"{path}: {(error.strerror or str(error)).lower()}; check the path") from None
    except MemoryError:
        raise PitqmmError(f"{path}: there is not enough memory to read it; split it into tiles") from None


@contextmanager
def decoding(name: str) -> Iterator[None]:
    """Report a library's failure as damage. On bad input, they raise exceptions of every type."""
    try:
        yield
    except (PitqmmError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a Rust library is not an Exception
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise damaged(f"its {name} can't be decoded ({quote(reason)})") from error
