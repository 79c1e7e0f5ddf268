"""The directories that may be read on behalf of an input file.

A mesh names its own textures, materials and buffers, and reports show them. Without a bound, an untrusted mesh could
copy any image on the machine into a report. Symbolic links are resolved before a path is checked.
"""

import argparse
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

from pitqmm.common.errors import PitqmmError

ALLOWED_DIRECTORIES_VARIABLE = "PITQMM_ALLOWED_DIRECTORIES"
_TEXTURE_DIRECTORY = re.compile(r"(.+[-_. ])?textures?([-_. ].+)?|tex|materials?|maps|sourceimages", re.IGNORECASE)

type StrPath = str | os.PathLike[str]


class OutOfScopeError(PitqmmError):
    """A file lies outside the directories that may be read."""


class ScopedPath(Path):
    """The path of an input file, with the directories that may be read for it. Derived paths and pickles keep those.

    Attributes:
        root_directory: the directory that the user named. The file, and all that it refers to, must lie below it.
            With None, as for a plain path, the bound is the file's own directory and siblings such as `../textures`.
        allowed_directories: further directories that may be read.
    """

    def __init__(
        self, *segments: StrPath, root_directory: StrPath | None = None, allowed_directories: Iterable[StrPath] = ()
    ) -> None:
        super().__init__(*segments)
        if isinstance(allowed_directories, str | os.PathLike):
            raise PitqmmError(f"allowed_directories={allowed_directories!r} must be a list of directories")
        self.root_directory = root_directory
        self.allowed_directories = tuple(allowed_directories)

    def with_segments(self, *segments: StrPath) -> Self:
        return type(self)(*segments, root_directory=self.root_directory, allowed_directories=self.allowed_directories)

    def __repr__(self) -> str:
        return repr(Path(self))  # stored shards and synthetic sets hash the `repr` of their source paths

    def __reduce__(self) -> tuple[Any, ...]:
        create = partial(type(self), root_directory=self.root_directory, allowed_directories=self.allowed_directories)
        return create, (str(self),)


def to_path(path: StrPath) -> Path:
    """`Path(path)`, except that a `ScopedPath` keeps its scope."""
    return path if isinstance(path, Path) else Path(path)


def add_allow_directory_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-directory",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="also read the textures, materials and link targets that lie below DIR; may be repeated",
    )


def scope_paths(
    paths: Iterable[Path], named_paths: Iterable[Path], allowed_directories: Iterable[Path] = ()
) -> list[Path]:
    """Give each of `paths` the innermost of `named_paths` that contains it as its `root_directory`.

    A file that is itself among `named_paths` has no root directory.
    """
    named = {path.absolute(): path for path in named_paths}
    allowed = tuple(allowed_directories)

    def find_root(path: Path) -> Path | None:
        return None if path in named else next((named[parent] for parent in path.parents if parent in named), None)

    return [ScopedPath(path, root_directory=find_root(path.absolute()), allowed_directories=allowed) for path in paths]


def check_in_scope(path: Path) -> None:
    """Raise `OutOfScopeError` if `path` was found in a directory, but links to a file outside it."""
    if isinstance(path, ScopedPath) and path.root_directory is not None:
        check_reference(path, path, "the link's target")


def check_reference(input_path: Path, target: Path, description: str) -> None:
    """Raise `OutOfScopeError` unless `target` may be read for `input_path`. `description` starts the message."""
    scope = input_path if isinstance(input_path, ScopedPath) else ScopedPath(input_path)
    root = _resolve_links(input_path.parent if scope.root_directory is None else scope.root_directory)
    resolved = _resolve_links(target)
    from_environment = filter(None, os.environ.get(ALLOWED_DIRECTORIES_VARIABLE, "").split(os.pathsep))
    allowed = [root, *map(_resolve_links, (*scope.allowed_directories, *from_environment))]
    if scope.root_directory is None:
        siblings = (parent for parent in resolved.parents if parent.parent == root.parent)
        allowed += [sibling for sibling in siblings if _TEXTURE_DIRECTORY.fullmatch(sibling.name)]
    if not any(map(resolved.is_relative_to, allowed)):
        raise OutOfScopeError(
            f"{description} is {str(resolved)!r}, outside {str(root)!r}, and was not read; if you trust the file, "
            f"allow that directory with --allow-directory DIR or {ALLOWED_DIRECTORIES_VARIABLE}=DIR"
        )


def _resolve_links(path: StrPath) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve in Python 3.12, this does not raise on a link loop
