"""Score sheets: one row for each rated file, and the file and content that each row means."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean

from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import only, walk
from pitqmm.ratings.contents import derived_content, folded, one_spelling
from pitqmm.ratings.scale import Scale
from pitqmm.ratings.table import Column, NoTableError, Table, read_table, simplified

FILE = Column(
    "file",
    ("file name", "path", "file path", "ply", "ply name", "ppc"),
    ("name", "stimulus", "cloud", "point cloud", "mesh", "model"),
    required=True,
    hints=r"(file|filename|path|ply|stimulus|stimuli)( name)?$",
)
_BY_PEOPLE = "d?mos|jod|subjective|opinion|human|ratings?|ground truth"
SCORE = Column(
    "score",
    ("MOS", "pseudo MOS", "DMOS", "mean opinion score", "JOD"),
    ("rating", "quality", "mean"),
    required=True,
    hints=f"{_BY_PEOPLE}|z?scores?|quality|grade|mark|vote|mean|average|avg|median|label|gt|result|value",
    rivals=_BY_PEOPLE,
)
_DETAILS = (
    Column(
        "content",
        ("content name", "src"),
        ("reference", "ref", "source"),
        hints="content|object|scene|model|asset|sequence|original|reference|ref|source|src",
    ),
    Column("distortion", ("distortion type",)),
    Column("spread", ("std", "sd", "std dev", "stdev", "standard deviation", "MOS std")),
    Column("votes"),
)
_OBSERVER = re.compile(r"(vote|obs|observer|subject|rater|participant|partner|viewer)\d+")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Rating:
    """A row of a score sheet, in the sheet's own units."""

    file: str
    score: float
    content: str = ""
    distortion: str = ""
    spread: float | None = None
    """The standard deviation of the votes."""
    votes: tuple[float, ...] = ()
    place: str = field(default="", compare=False)
    """The file and row that it came from, for messages."""

    def check_range(self, scale: Scale | None) -> None:
        """Refuse a negative spread, and a score or vote outside `scale`."""
        if self.spread is not None and self.spread < 0:
            raise PitqmmError(
                f"{self.place}: the spread is {self.spread:g}, but a standard deviation is never negative"
            )
        for kind, values in (("score", (self.score,)), ("vote", self.votes)):
            for value in values:
                if scale and not scale.low <= value <= scale.high:
                    raise PitqmmError(
                        f"{self.place}: the {kind} {value:g} is outside the scale ({scale}); correct it or the scale"
                    )


def read_scores(
    path: Path, *, columns: Mapping[str, str] | None = None, sheet: str | None = None, scale: Scale | None = None
) -> list[Rating]:
    """Read a CSV, TSV or Excel score sheet. With a `scale`, scores and votes outside it are errors.

    `columns` maps file, score, content, distortion, spread or votes to the user's own heading. Votes stand in one
    cell (`4 5 3`), or in a column for each observer (`obs1`, `obs2`, ...). Without a score column, their mean is the
    score.
    """
    try:
        table = read_table(path, (FILE, SCORE, *_DETAILS), names=columns, sheet=sheet)
        scores, (votes, voters) = table.numbers("score"), _votes(table)
    except NoTableError as no_scores:
        try:
            table = read_table(path, (FILE, replace(SCORE, required=False), *_DETAILS), names=columns, sheet=sheet)
        except NoTableError:
            raise no_scores from None
        votes, voters = _votes(table)
        if not any(votes):
            raise
        scores = [fmean(row) if row else None for row in votes]
    used = [table.describe_columns(("file", "score", "content", "distortion", "spread"))]
    if any(votes):
        used.append(f"votes{'' if 'score' in table else ', whose mean is the score,'} from {voters}")
    log.info(f"{table.name}: reading {', '.join(used)}")
    ratings = []
    rest = zip(table.texts("content"), table.texts("distortion"), table.numbers("spread"), votes, strict=True)
    for row, (file, score, others) in enumerate(zip(table.texts("file"), scores, rest, strict=True)):
        place = table.place(row)
        if not file:
            raise PitqmmError(f"{place}: no file name; fill it in or delete the row")
        if score is None:
            raise PitqmmError(f"{place}: '{file}' has no score; fill it in or delete the row")
        ratings.append(Rating(file, score, *others, place=place))
        ratings[-1].check_range(scale)
    return ratings


def _votes(table: Table) -> tuple[list[tuple[float, ...]], str]:
    """Each row's votes, and the columns that they are from."""
    if "votes" in table:
        cells = [_split_votes(text) for text in table.texts("votes")]
        if any(len(cell) > 1 for cell in cells):  # a lone number in every row is how many voted
            return table.parse(cells), repr(table.header[table.positions["votes"]])
    observers = [index for index, heading in enumerate(table.header) if _OBSERVER.fullmatch(simplified(heading))]
    return table.parse([[row[index] for index in observers] for row in table.rows]), table.describe_run(observers)


def _split_votes(text: str) -> list[str]:
    """Split `4 5 3`, `4;5;3`, `4,5,3` or `[4, 5, 3]`. In `4,5 3,5` the commas are decimal marks."""
    parts = re.split(r",?[\s;|]+", text.strip("[]() "))
    return parts[0].split(",") if len(parts) == 1 else parts


def find_rated(
    ratings: Sequence[Rating], root: Path, suffixes: Collection[str], content_from: str | None = None
) -> list[tuple[Rating, Path | None]]:
    """Each rating with its file, if that exists. Its name gets forward slashes, and is relative to `root` if it can be.

    Tables also ignore case and leave out the suffix. Only if no row is found that way are the names taken for the ends
    of longer paths: otherwise a missing file could be replaced by its namesake, such as its original.
    """
    if not root.is_dir():
        raise PitqmmError(f"{root}: no such folder; name the rated files' folder with --root")
    root = Path(os.path.abspath(root))  # noqa: PTH100 (resolve would follow links)
    names = [_name(root / rating.file.replace("\\", "/"), root) for rating in ratings]
    paths = _by_whole_path(names, root, suffixes)
    if not any(paths):
        paths = _by_ending(names, root, suffixes)
        names = [_name(path, root) if path else name for name, path in zip(names, paths, strict=True)]
    found, seen = [], dict[Path, Rating]()
    for rating, name, path in zip(ratings, names, paths, strict=True):
        # Only the folder is resolved: stores that keep equal files once link several clouds to one.
        meant = path or root / name
        if (first := seen.setdefault(meant.parent.resolve() / meant.name, rating)) is not rating:
            raise PitqmmError(f"{rating.place}: '{rating.file}' is already rated in {first.place}; keep one row a file")
        content = derived_content(content_from, name, rating.place) if content_from else rating.content
        found.append((replace(rating, file=name, content=content), path))
    contents = one_spelling([rating.content for rating, _ in found])
    if any(contents) and (blank := next((rating for rating, _ in found if not rating.content), None)):
        raise PitqmmError(f"{blank.place}: '{blank.file}' has no content, though other rows do; fill it in")
    return [(replace(rating, content=content), path) for (rating, path), content in zip(found, contents, strict=True)]


def _name(path: Path, root: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _by_whole_path(names: Sequence[str], root: Path, suffixes: Collection[str]) -> list[Path | None]:
    @cache
    def listing(folder: Path) -> dict[str, list[Path]]:
        entries = defaultdict(list)
        for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
            for spelling in _spellings(entry, suffixes):
                entries[spelling].append(entry)
        return entries

    def find(path: Path) -> list[Path]:
        if os.path.exists(path) or path == path.parent:  # noqa: PTH110 (Path.exists raises on an overlong name)
            return [path]
        return [match for folder in find(path.parent) for match in listing(folder).get(folded(path.name), ())]

    return [only(name, find(root / name)) for name in names]


def _by_ending(names: Sequence[str], root: Path, suffixes: Collection[str]) -> list[Path | None]:
    index = defaultdict(list)
    for path in walk(root):
        folders = [folded(part) for part in path.relative_to(root).parts[:-1]]
        for start, spelling in product(range(len(folders) + 1), _spellings(path, suffixes)):
            index["/".join([*folders[start:], spelling])].append(path)
    return [only(name, index.get(folded(name), ())) for name in names]


def _spellings(path: Path, suffixes: Collection[str]) -> list[str]:
    return [folded(path.name), folded(path.stem)] if path.suffix.lower() in suffixes else [folded(path.name)]
