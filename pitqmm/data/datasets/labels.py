"""The label files of the public datasets, and what their cloud names say."""

import math
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from pitqmm.common.errors import PitqmmError
from pitqmm.data.datasets.captions import read_records
from pitqmm.data.datasets.splits import SJTU_CONTENTS
from pitqmm.ratings.cells import TABLE_SUFFIXES
from pitqmm.ratings.sheet import FILE, Rating, read_scores
from pitqmm.ratings.table import Column, NoTableError, read_table

WPC_DISTORTIONS = {
    "level": "downsampling",
    "gsigma": "Gaussian noise",
    "tsl": "G-PCC trisoup",
    "pqs": "G-PCC octree",
    "gQP": "V-PCC",
    "geo": "V-PCC",
}
SJTU_DISTORTIONS = (
    "octree",
    "colour noise",
    "downscaling",
    "downscaling + colour noise",
    "downscaling + geometry noise",
    "geometry noise",
    "colour + geometry noise",
)
SJTU_LEVELS = 6

# Each has the content and the distortion in its two groups.
_WPC_NAME = re.compile(rf"(.+?)_({'|'.join(WPC_DISTORTIONS)})_\d.*")
_SJTU_NAME = re.compile(r"(.+)_([1-3]?\d|4[01])")
_LSPCQA_NAME = re.compile(r"(.+)_([^_]+)_\d+")
_BASICS_NAME = re.compile(r"(p\d+)_(.+)_r\d+")


def called(pattern: str, suffixes: Sequence[str] = TABLE_SUFFIXES) -> Callable[[Sequence[Path]], list[Path]]:
    """A finder of the files whose stem matches a regular expression, in any case."""
    stem = re.compile(pattern, re.IGNORECASE)
    return lambda files: [file for file in files if file.suffix.lower() in suffixes and stem.fullmatch(file.stem)]


def find_pseudo_mos(files: Sequence[Path]) -> list[Path]:
    """The publisher's sheets, known by their heading since their name is not, or else the PIT-QMM authors' lists."""
    tables = [file for file in called(".*")(files) if file.suffix.lower() != ".txt"]
    return list(filter(_has_pseudo_mos, tables)) or called(r"(train|test)_split_\d+", [".json"])(files)


def read_wpc(path: Path) -> list[Rating]:
    ratings = [_parsed(rating, _WPC_NAME, "bag_level_7.ply") for rating in _read(path)]
    return [replace(rating, distortion=WPC_DISTORTIONS[rating.distortion]) for rating in ratings]


def read_sjtu(path: Path) -> list[Rating]:
    ratings = []
    for row in _read_matrix(path) if path.suffix.lower() == ".mat" else _read(path):
        rating = _parsed(replace(row, file=row.file.replace("ULB_", "ULB ")), _SJTU_NAME, "loot_0.ply")
        ratings.append(replace(rating, distortion=SJTU_DISTORTIONS[int(rating.distortion) // SJTU_LEVELS]))
    return ratings


def read_lspcqa(path: Path) -> list[Rating]:
    return [_parsed(rating, _LSPCQA_NAME, "Asterix_Octree_1.ply") for rating in _read(path)]


def read_pseudo_mos(path: Path) -> list[Rating]:
    """As `read_lspcqa`, but of a sheet that has true scores too, take the computed ones."""
    columns = {"score": "pseudo MOS"} if path.suffix.lower() != ".json" and _has_pseudo_mos(path) else None
    return [_parsed(rating, _LSPCQA_NAME, "Asterix_Octree_1.ply") for rating in _read(path, columns)]


def read_basics(path: Path) -> list[Rating]:
    return [_parsed(rating, _BASICS_NAME, "p03_geocnn_r01.ply") for rating in _read(path)]


def _has_pseudo_mos(path: Path) -> bool:
    try:
        read_table(path, [FILE, Column("pseudo MOS", required=True)])
    except NoTableError:
        return False
    return True


def _parsed(rating: Rating, pattern: re.Pattern[str], example: str) -> Rating:
    # WPC's sheet ends every name with an apostrophe; other people's lists add folders, or `_rounded`.
    stem = PureWindowsPath(rating.file.strip("'")).name.removesuffix(".ply").removesuffix("_rounded")
    if not (parts := pattern.fullmatch(stem)):
        raise PitqmmError(
            f"{rating.place}: '{rating.file}' is not named like this dataset's clouds, such as {example}; "
            "name the right labels with --scores"
        )
    return replace(rating, file=f"{stem}.ply", content=parts[1], distortion=parts[2])


def _read(path: Path, columns: dict[str, str] | None = None) -> list[Rating]:
    """A score sheet, or one of the PIT-QMM authors' JSON lists."""
    if path.suffix.lower() != ".json":
        # Contents and distortions come from the clouds' names.
        return read_scores(path, columns={"content": "", "distortion": ""} | (columns or {}))
    ratings = []
    for number, record in enumerate(read_records(path), 1):
        place = f"{path}, record {number}"
        try:
            name, score = str(record["object_id"]), float(record["mos" if "mos" in record else "gt_score"])
        except (KeyError, TypeError, ValueError):
            name, score = "", math.nan
        if not math.isfinite(score):
            raise PitqmmError(f"{place}: expected 'object_id', and a number in 'mos' or 'gt_score'")
        ratings.append(Rating(name, score, place=place))
    return ratings


def _read_matrix(path: Path) -> list[Rating]:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    shape = (len(SJTU_DISTORTIONS) * SJTU_LEVELS, len(SJTU_CONTENTS))
    try:
        matrix = loadmat(path).get("Final_MOS")
    except (MatReadError, NotImplementedError, OSError, ValueError, IndexError, TypeError, zlib.error) as error:
        raise PitqmmError(f"{path}: not a readable MATLAB file ({error}); download it again") from None
    if np.shape(matrix) != shape:
        raise PitqmmError(f"{path}: expected a {shape[0]} x {shape[1]} matrix called Final_MOS; download it again")
    return [
        Rating(f"{SJTU_CONTENTS[column]}_{row}", float(score), place=f"{path}, row {row + 1}, column {column + 1}")
        for (row, column), score in np.ndenumerate(matrix)
    ]
