"""Finding files on disk."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.common.scope import OutOfScopeError, ScopedPath, check_in_scope

log = logging.getLogger(__name__)

_3D_SUFFIXES = {
    *(".ply", ".pcd", ".las", ".laz", ".e57", ".drc", ".xyz", ".xyzn", ".xyzrgb", ".pts", ".asc", ".ptx", ".ptg"),
    *(".npy", ".npz", ".xyzi", ".rcp", ".rcs", ".fls", ".zfs", ".pnts", ".spz", ".splat", ".ksplat", ".sog"),
    *(".obj", ".off", ".stl", ".glb", ".gltf", ".fbx", ".dae", ".3ds", ".3mf", ".3dm", ".amf", ".abc", ".b3dm"),
    *(".usd", ".usda", ".usdc", ".usdz", ".blend", ".max", ".skp", ".vrm", ".wrl", ".x3d", ".vtk", ".vtp", ".vtu"),
    *(".ctm", ".nxs", ".nxz", ".osgb", ".step", ".stp", ".iges", ".igs", ".ifc", ".dxf"),
}
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z")
_POINT_LINE = re.compile(rb"(?m)^[ \t]*(?:[-+]?\.?\d[-+.\deE]*[ \t,;]+){2}[-+]?\.?\d")
_HEAT_MAP_SUFFIXES = (".damage.ply", ".roughness.ply")
_MOST_NAMED = 10


def walk(root: Path) -> Iterator[Path]:
    """The files below `root`, in a stable order. Hidden files and Office's locks are skipped.

    Links are followed. If `root` is a `ScopedPath`, a link that leaves its scope is yielded itself, and not entered.
    """

    def fail(error: OSError) -> None:
        if Path(error.filename) == root:
            raise PitqmmError(f"{root}: {error.strerror}")
        log.warning(f"{error.filename}: {error.strerror}; skipping this folder")

    seen = set()
    for directory_name, directory_names, file_names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(directory_name)) in seen:
            directory_names.clear()
            continue
        seen.add(real)
        directory = root.with_segments(directory_name)
        visible_names = sorted(name for name in directory_names if not name.startswith("."))
        external_names = [name for name in visible_names if _is_external_link(directory / name)]
        directory_names[:] = [name for name in visible_names if name not in external_names]
        names = sorted([*file_names, *external_names])
        yield from (directory / name for name in names if not name.startswith((".", "~$")))


def only(name: str, matches: Sequence[Path]) -> Path | None:
    """The one file among `matches`, if there is any. Links to one file count once."""
    files = [match for match in matches if match.is_file()]
    for other in files[1:]:
        if not other.samefile(files[0]):
            raise PitqmmError(f"'{name}' matches both {files[0]} and {other}; move one of them away")
    return files[0] if files else None


def expand_folders(
    paths: Iterable[Path],
    suffixes: Iterable[str],
    skip: Callable[[Path], bool] = lambda _: False,
    allowed_directories: Sequence[Path] = (),
) -> list[Path]:
    """`paths`, with each folder replaced by the files below it that have one of the lower-case `suffixes`.

    A search for 3D files warns of those that it can't take, so that a folder never passes for checked in full.
    It skips heat maps and tables about files, which earlier runs may have left among the assets.

    The results are `ScopedPath`s, confined to the directory that they were found in and to `allowed_directories`.
    A link that leaves those is returned unread, whether to a file or a directory, and the readers then refuse it.
    """
    accepted_suffixes, files, empty = set(suffixes), list[Path](), []
    for path in paths:
        if not path.is_dir():
            files.append(ScopedPath(path, allowed_directories=allowed_directories))
            continue
        found, skipped = [], []
        for file in walk(ScopedPath(path, root_directory=path, allowed_directories=allowed_directories)):
            if _is_external_link(file):
                if file.suffix.lower() in accepted_suffixes or file.is_dir():
                    found.append(file)
                elif accepted_suffixes & _3D_SUFFIXES and _has_3d_suffix(file):
                    skipped.append(str(file.relative_to(path)))
            elif file.suffix.lower() in accepted_suffixes and file.is_file():
                if not (skip(file) or (accepted_suffixes & _3D_SUFFIXES and _is_result_file(file))):
                    found.append(file)
            elif accepted_suffixes & _3D_SUFFIXES and _is_3d(file):
                skipped.append(str(file.relative_to(path)))
        if skipped:
            more = f" and {len(skipped) - _MOST_NAMED:,} more" if len(skipped) > _MOST_NAMED else ""
            log.warning(
                f"warning: {path}: skipped {', '.join(skipped[:_MOST_NAMED])}{more}; "
                "give such a 3D file by name to read it, or to see why it can't be read"
            )
        if not found:
            empty.append(f"{path}: the folder holds no {', '.join(sorted(accepted_suffixes))} files")
        files += sorted(found)
    if not files:
        raise PitqmmError("; ".join(empty))
    for message in empty:
        log.warning(message)
    return files


def _is_external_link(path: Path) -> bool:
    try:
        if path.is_symlink() or path.is_junction():
            check_in_scope(path)
    except OutOfScopeError:
        return True
    return False


def _is_result_file(file: Path) -> bool:
    """Return whether a file is a heat map, or a CSV table whose first column is `file` and that has no `x` column."""
    if file.suffix.lower() == ".csv" and os.access(file, os.R_OK):
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            headings = re.findall(r"\w+", stream.readline(4096).lower())
        return headings[:1] == ["file"] and "x" not in headings
    return file.name.endswith(_HEAT_MAP_SUFFIXES)


def _is_3d(file: Path) -> bool:
    """Whether a file seems to hold a cloud or a mesh: by its name, or by the first lines of a .txt file."""
    if file.suffix.lower() == ".txt" and file.is_file() and os.access(file, os.R_OK):
        with file.open("rb") as stream:
            return len(_POINT_LINE.findall(stream.read(4096))) >= 3
    return _has_3d_suffix(file)


def _has_3d_suffix(file: Path) -> bool:
    unpacked = file.with_suffix("") if file.suffix.lower() in _COMPRESSED else file
    return unpacked.suffix.lower() in _3D_SUFFIXES
