"""Finding the textures, material libraries and buffers that a mesh refers to. Only local files in scope are opened."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import OutOfScopeError, check_reference
from pitqmm.io.faults import quote


class MissingFileError(PitqmmError):
    """A file that a mesh refers to does not exist."""


UNAVAILABLE_FILE_ERRORS = (MissingFileError, OutOfScopeError)
"""The errors of `find_reference`. Their messages are entries for `Part.unread`."""


def find_reference(mesh_path: Path, name: str, kind: str, directory: Path | None = None) -> Path:
    """The file that `name` refers to, relative to `directory`, which defaults to that of `mesh_path`.

    Absolute paths and URLs describe the author's machine, so only their last component is looked for. Letter case is
    ignored where nothing matches it, as on Windows. `kind`, such as "texture", is for messages.

    Raises:
        OutOfScopeError: if the path leaves the scope of `mesh_path`, whether or not a file exists there.
        MissingFileError: if there is no such file.
    """
    directory, description = directory or mesh_path.parent, f"its {kind} {quote(name)}"
    written = PureWindowsPath(name.replace("\0", "").strip().strip('"'))
    relative = [] if written.anchor or ":" in name else [written.parts]
    scope_error = None
    for components in (*relative, [written.name]):
        try:
            check_reference(mesh_path, directory.joinpath(*components), description)
            check_reference(mesh_path, file := _join_ignoring_case(directory, components), description)
        except OutOfScopeError as error:
            scope_error = scope_error or error
        else:
            if file.is_file():
                return file
    raise scope_error or MissingFileError(f"{description} is missing; put that file beside it")


def _join_ignoring_case(path: Path, components: Sequence[str]) -> Path:
    for name in components:
        if path.is_dir() and not (path / name).exists():
            name = next((entry.name for entry in path.iterdir() if entry.name.lower() == name.lower()), name)
        path /= name
    return path
