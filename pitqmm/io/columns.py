"""Points from a table of numbers: by the names of its columns, or by their values where those leave no doubt."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.io.colours import eight_bit
from pitqmm.io.fields import HARMONICS, SPLAT_MARKERS, read_points
from pitqmm.io.part import Part, Wanted

_SYNONYMS = {
    "x": ("easting", "east", "posx", "positionx", "pointx", "points0", "xcoord", "coordx"),
    "y": ("northing", "north", "posy", "positiony", "pointy", "points1", "ycoord", "coordy"),
    "z": ("elevation", "elev", "height", "posz", "positionz", "pointz", "points2", "zcoord", "coordz"),
    "red": ("r", "rf", "colorr", "colourr", "diffusered"),
    "green": ("g", "gf", "colorg", "colourg", "diffusegreen"),
    "blue": ("b", "bf", "colorb", "colourb", "diffuseblue"),
    "nx": ("normalx", "normals0"),
    "ny": ("normaly", "normals1"),
    "nz": ("normalz", "normals2"),
    **{name: (name.replace("_", ""),) for name in (*HARMONICS, "scale_0", "opacity")},
}
_NAMES = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in (name, *synonyms)}
_PROBES = 100_000
_ROWS_FOR_ORDER = 10  # fewer rows may be in order by chance


def standard_name(heading: str) -> str:
    """A key of `_SYNONYMS`, such as x, red, nx or f_dc_0, or "" for a column that is not read."""
    return _NAMES.get(re.sub(r"_m$|[\W_]", "", heading.lower()), "")


def positions(names: Sequence[str], source: str) -> dict[str, int]:
    """The column of each standard name among `names`. `source` says where they stand, for messages."""
    if "opacity" not in names or not any(marker in names for marker in SPLAT_MARKERS):
        names = ["" if name in ("opacity", "scale_0") else name for name in names]
    absent = [axis for axis in "xyz" if axis not in names]
    for channels in (("red", "green", "blue"), HARMONICS):
        if len(absent_channels := [name for name in channels if name not in names]) == 1:
            absent += absent_channels
    if absent:
        raise PitqmmError(f"{source} has no {absent[0]} column; add or rename it")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise PitqmmError(f"{source} has two {repeated[0]} columns; remove one")
    return {name: column for column, name in enumerate(names) if name}


def given_positions(columns: str | Sequence[str], width: int) -> dict[str, int]:
    """As `positions`, from what the user gave for a table of `width` columns."""
    headings = re.split(r"\s*,\s*|\s+", columns.strip()) if isinstance(columns, str) else columns
    if len(headings) > width:
        raise PitqmmError(f"--columns has {len(headings)} names, but the table has {width} columns; give fewer")
    return positions([standard_name(heading) for heading in headings], "--columns")


def named_points(table: np.ndarray, positions: Mapping[str, int], wanted: Wanted) -> Part:
    """Points from the columns of (n, any) numbers that `positions` gives for x, y, z and the rest."""
    block = {name: table[:, column] for name, column in positions.items()}
    if "red" not in block and block.keys() >= set(HARMONICS):
        is_missing = np.isnan(table[:, [positions[name] for name in HARMONICS]]).any(axis=1)
        if np.isfinite(table[is_missing][:, [positions[axis] for axis in "xyz"]]).all(axis=1).any():
            raise PitqmmError("some of its splats lack f_dc_0, f_dc_1 or f_dc_2; fill those in, or remove the columns")
    return read_points([block], len(table), np.dtype([(name, table.dtype) for name in block]), wanted)[0]


def unnamed_points(table: np.ndarray, suffix: str, wanted: Wanted) -> Part:
    """Points from (n, 3 or more) numbers. Unless the user named the columns, x, y and z must plainly come first.

    `suffix` is the file's, or "" for an array in memory.
    """
    if wanted.columns:
        return named_points(table, given_positions(wanted.columns, table.shape[1]), wanted)
    part = Part(np.ascontiguousarray(table[:, :3]))
    probes = table[:: len(table) // _PROBES + 1]
    probes = np.nan_to_num(probes[np.isfinite(probes[:, :3]).all(axis=1)].astype(np.float64))
    if table.shape[1] == 3 or not len(probes):
        return part
    starts = list(range(3, table.shape[1] - 2))
    normal = _find_normals(probes, starts, suffix)
    colour = _find_colours(probes, [start for start in starts if not normal or abs(start - normal) >= 3], suffix)
    known = [start + offset for start in (0, normal, colour) if start is not None for offset in range(3)]
    if suffix != ".pts" or table.shape[1] not in (4, 7):  # those are x y z intensity, and x y z intensity r g b
        _check_first_column(probes, known, colour, suffix)
    if colour:
        _check_colours(probes[:, colour : colour + 3], colour, suffix)
        part.rgb = eight_bit(table[:, colour : colour + 3], part.xyz)
    if normal:
        part.normals = table[:, normal : normal + 3]
    return part


def _find_normals(probes: np.ndarray, starts: list[int], suffix: str) -> int | None:
    """The first of three columns of unit length."""
    for start in starts[1:] if suffix == ".xyzrgb" else starts:
        values = probes[:, start : start + 3]
        lengths = np.linalg.norm(values.clip(-2, 2), axis=1)
        if lengths.any() and (np.abs(lengths[lengths > 0] - 1) < 0.02).all():
            if suffix != ".xyzn" and len(starts) < 4 and np.isin(values, (0, 1)).all():
                raise PitqmmError(
                    f"columns {start + 1} to {start + 3} could be normals or pure colours; {_remedy(suffix)}"
                )
            return start
    return None


def _find_colours(probes: np.ndarray, starts: list[int], suffix: str) -> int | None:
    """The first of three columns on one colour scale."""
    low, high, whole = probes.min(axis=0), probes.max(axis=0), _whole(probes)
    for on_scale in (whole & (high <= 255), high <= 1.001, whole & (high <= 65535), high <= 255):
        fitting = [s for s in starts if (on_scale & (low >= -0.001))[s : s + 3].all() and high[s : s + 3].any()]
        if not fitting:
            continue
        if suffix == ".pts" and 4 in fitting:
            return 4
        # Beside the colours, alpha or an unused intensity is constant. If the colours are too, alpha comes last.
        varied = [s for s in fitting if (low < high)[s : s + 3].all()]
        if len(varied) == 1:
            return varied[0]
        if len(fitting) == 1 or suffix == ".xyzrgb" or low[fitting[0] + 3] == high[fitting[0] + 3] in (1, 255):
            return fitting[0]
        raise PitqmmError(f"its colours could start in column {fitting[0] + 1} or {fitting[1] + 1}; {_remedy(suffix)}")
    return None


def _check_first_column(probes: np.ndarray, known: list[int], colour: int | None, suffix: str) -> None:
    """Refuse a first column that could be an index, a scanner's row or a time, with the coordinates further on."""
    whole, steps = _whole(probes), np.diff(probes[:, 0])
    in_order = len(probes) >= _ROWS_FOR_ORDER and steps.any() and (steps >= 0).all()
    others = np.delete(probes, known, axis=1)
    if others.size and not (others == 255).all():  # 255 is an alpha
        doubtful = whole[0] or in_order
    else:
        # Voxels and grids are whole numbers too. But after a row and a column, y and z could pass for colours.
        counts_up = in_order and whole[0] and (steps > 0).all()
        doubtful = counts_up or (whole[0] and not whole[2] and colour == 3 and not whole[3:6].all())
    if doubtful:
        raise PitqmmError(f"its first column could be x, or an index, a row number or a time; {_remedy(suffix)}")


def _check_colours(values: np.ndarray, start: int, suffix: str) -> None:
    """Refuse three columns that are too unlike each other to be plainly colours.

    Return numbers and classes are small whole numbers, while the channels of a real cloud span similar ranges.
    """
    if (suffix, start) in ((".xyzrgb", 3), (".pts", 4)):
        return
    high, whole = values.max(axis=0), _whole(values)
    if high.max() <= 1.001:
        doubtful = whole.sum() == 2
    else:
        small = high < (16 if high.max() < 4096 else 256)
        mixed = not whole.all() and (whole & (high > 0) & (high < 255)).any()
        doubtful = small.sum() >= 2 or high[small].any() or mixed
    if doubtful and np.ptp(values, axis=0).any():
        raise PitqmmError(
            f"columns {start + 1} to {start + 3} could be colours, or values such as intensity, return and class; "
            + _remedy(suffix)
        )


def _whole(values: np.ndarray) -> np.ndarray:
    """Which columns hold only whole numbers."""
    return (values == np.floor(values)).all(axis=0)


def _remedy(suffix: str) -> str:
    if not suffix:
        return "pass pitqmm.Cloud(xyz, rgb)"
    in_file = "by saving records with named fields" if suffix == ".npy" else "in a first line"
    return f"name the columns {in_file}, or as in --columns index,x,y,z,r,g,b (read_cloud's `columns`)"
