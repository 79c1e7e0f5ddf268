"""Meshes with scores, reduced to their features: from the user's table, or from the paper's two LIRIS databases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from meshqa.extract import measure, opened
from meshqa.feature_sets import PAPER
from meshqa.gamma import log_masked_angles
from meshqa.surface import Surface
from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import expand_folders
from pitqmm.io.read import MESH_SUFFIXES
from pitqmm.ratings.cells import TABLE_SUFFIXES
from pitqmm.ratings.scale import Scale
from pitqmm.ratings.sheet import Rating, find_rated, read_scores


@dataclass(frozen=True)
class Example:
    """One scored mesh."""

    name: str
    content: str
    """The object that it is a version of."""
    score: float
    """On the scale of its corpus."""
    features: dict[str, float]
    histogram: tuple[np.ndarray, np.ndarray]
    """The density and bin edges of the logarithms of its masked angles."""
    distortion: str = ""
    level: int = 0

    @classmethod
    def of(
        cls,
        surface: Surface,
        names: Sequence[str],
        name: str,
        content: str,
        score: float,
        distortion: str = "",
        level: int = 0,
    ) -> "Example":
        histogram = np.histogram(log_masked_angles(surface.angles), bins=60, density=True)
        return cls(name, content, score, measure(surface, (*PAPER, *names)), histogram, distortion, level)


@dataclass(frozen=True)
class Corpus:
    examples: Sequence[Example]
    scale: Scale
    labels: str
    """Where the scores came from."""

    @property
    def targets(self) -> np.ndarray:
        """`(n,)`, the scores from 1 (worst) to 5 (best)."""
        return self.scale.to_five(np.array([example.score for example in self.examples]))

    @property
    def contents(self) -> np.ndarray:
        return np.array([example.content for example in self.examples])


@dataclass(frozen=True)
class Database:
    scale: Scale
    content_from: str


LIRIS = {
    "general": Database(Scale(low=0, high=10, higher_is_better=False), r"([^/]+)/[^/]+$"),
    "masking": Database(Scale(low=0, high=4), r"(?i).*(arma|bimba|d[iy]no|lion)"),
}


def find_sheet(root: Path, columns: Mapping[str, str], sheet: str | None) -> tuple[Path, list[Rating]]:
    """The one table below `root` that has a file column and a score column, and its rows."""
    if not root.is_dir():
        raise PitqmmError(f"{root}: no such folder; name the unpacked database with --root")
    found, faults = [], []
    for path in expand_folders([root], TABLE_SUFFIXES):
        try:
            found.append((path, read_scores(path, columns=columns, sheet=sheet)))
        except PitqmmError as error:
            faults.append(f"\n  {error}")
    if not found:
        raise PitqmmError(f"{root}: no table here can be read as scores:{''.join(faults)}")
    if len(found) > 1:
        raise PitqmmError(f"{root}: both {found[0][0]} and {found[1][0]} hold scores; give the right one as TABLE")
    return found[0]


def rated_files(ratings: Sequence[Rating], root: Path, content_from: str | None) -> dict[Path, Rating]:
    """The file of each rating, and the rating with its content filled in."""
    files = {}
    for rating, path in find_rated(ratings, root, MESH_SUFFIXES, content_from):
        if not path:
            raise PitqmmError(
                f"{rating.place}: there is no mesh '{rating.file}' in {root}; "
                "correct the row, or name the meshes' folder with --root"
            )
        if not rating.content:
            raise PitqmmError(
                f"{rating.place}: which object '{rating.file}' shows is unknown, and validation must hold out whole "
                "objects; fill in a content column (--column content=HEADING), or pass --content-from"
            )
        files[path] = rating
    return files


def rated_corpus(files: Mapping[Path, Rating], names: Sequence[str], scale: Scale, table: Path) -> Corpus:
    examples = []
    for path, rating in tqdm(files.items(), desc="measuring", unit="mesh", disable=None, leave=False):
        with opened(path) as surface:
            examples.append(Example.of(surface, names, rating.file, rating.content, rating.score))
    return Corpus(examples, scale, f"from {table.name}")
