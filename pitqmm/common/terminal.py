"""What every command line shares: subcommands, errors without tracebacks, and one result a file."""

import argparse
import errno
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import disk_fault

Record = dict[str, Any]

_REMEDIES = {
    "cannot cache function": "Numba has nowhere to keep compiled code; set NUMBA_CACHE_DIR to a writable folder",
    "CUDA out of memory": "the GPU is out of memory; free it, or pass --device cpu",
}


def dispatch(program: str, description: str, commands: Mapping[str, str], argv: Sequence[str] | None) -> int:
    """Run the subcommand that `argv` names.

    `commands` maps names to modules. Each has a docstring, `add_arguments(parser)` and `run(args) -> int`, and
    imports anything slow inside `run`.
    """
    parser = argparse.ArgumentParser(prog=program, description=description)
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, module_name in commands.items():
        module = import_module(module_name)
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(name, help=text.partition("\n")[0], description=text)
        module.add_arguments(subparser)
        subparser.set_defaults(handler=module.run)
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in commands:  # so that files and overrides may stand on both sides of an option
        args = subparsers.choices[words[0]].parse_intermixed_args(words[1:])
    else:
        args = parser.parse_args(words)
    for package in ("pitqmm", "meshqa"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names in another encoding
    try:
        return args.handler(args)
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (PitqmmError, OSError) as error:
        print(f"error: {_describe_error(error)}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if not (remedy := next((remedy for cause, remedy in _REMEDIES.items() if cause in str(error)), None)):
            raise
        print(f"error: {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _describe_error(error: PitqmmError | OSError) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):  # the others may come from reading
        return f"{error.filename or 'the output'}: {disk_fault(error)}"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def report_each(
    paths: Sequence[Path], examine: Callable[[Path], Record], describe: Callable[[Record], str], as_json: bool
) -> Iterator[Record]:
    """Print and yield one record a file. A file that fails gets `error`, and the others are still done.

    Where the records go to a file, a terminal gets a progress bar instead.
    """
    from tqdm import tqdm

    for path in tqdm(paths, unit="file", delay=2, leave=False, disable=sys.stdout.isatty() or None):
        record: Record = {"file": str(path)}
        try:
            record |= examine(path)
        except (PitqmmError, OSError) as error:
            record["error"] = _describe_error(error)
        if as_json:
            print(json.dumps(record), flush=True)
        elif "error" in record:
            print(f"error: {record['error']}", file=sys.stderr)
        else:
            print(describe(record), flush=True)
        yield record


def describe_span(low: float, high: float) -> str:
    digits = 10 if max(abs(low), abs(high)) >= 10_000 else 6  # survey coordinates need their millimetres
    return f"{low:.{digits}g} to {high:.{digits}g}"


def exit_status(records: Iterable[Record]) -> int:
    return int(sum("error" in record for record in records) > 0)


def positive_int(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not '{text}'")
    return int(text)


def whole_number(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, not '{text}'")
    return int(text)
