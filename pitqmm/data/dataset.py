"""The representation of a loaded dataset, and the check for missing files."""

import itertools
import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self

from pydantic import Field, model_validator

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings
from pitqmm.common.tasks import Task
from pitqmm.io.cloud import Cloud
from pitqmm.ratings.contents import Folds
from pitqmm.ratings.scale import Scale
from pitqmm.ratings.sheet import Rating

_MAX_LISTED_FILES = 10

log = logging.getLogger(__name__)


class CloudGenerator(Protocol):
    """Derives an item's cloud from its `path` on demand."""

    @property
    def fingerprint(self) -> str:
        """A text that changes whenever the generated cloud does. Stored shards and synthetic sets hash it."""

    def __call__(self, item: "Item") -> tuple["Item", Cloud]:
        """Return `item` with its labels, and its cloud."""


@dataclass(frozen=True, slots=True)
class Item:
    """One cloud, with its rating, its distorted octant or its caption."""

    name: str
    """Unique within the dataset, and independent of the dataset's location."""
    path: Path
    content: str
    """The source object. All items of one content are in the same partition of every split."""
    mos: float | None = None
    """In the dataset's units, like `spread` and `votes`. A pseudo-MOS can be outside the scale."""
    distortion: str = ""
    spread: float | None = None
    """The standard deviation of the votes."""
    votes: tuple[float, ...] = ()
    question: str = ""
    caption: str = ""
    octant: int | None = None
    make: CloudGenerator | None = None
    """If set, the cloud and the labels are generated from `path` instead of being read."""
    views: tuple[Path, ...] = ()
    """Pre-rendered projections: six images, or one grid. If the cloud is absent, `path` is the first of them."""

    @property
    def has_cloud(self) -> bool:
        return self.path not in self.views

    @property
    def generator_fingerprint(self) -> str:
        """Stored shards hash this, including the text "None" for an item without a generator."""
        return self.make.fingerprint if self.make else "None"

    @classmethod
    def rated(cls, rating: Rating, path: Path) -> Self:
        """Create the item for one row of a score sheet."""
        return cls(rating.file, path, rating.content, rating.score, rating.distortion, rating.spread, rating.votes)


class Description(Settings):
    """A dataset's metadata, for training and evaluation. The field names are stored JSON keys."""

    name: str
    task: Task | Literal["caption"] = "rating"
    scale: Scale | None = None
    labels: str = "MOS"
    """The name of the labels in reports."""
    context: str = ""
    """How the ratings were collected, for the prompt."""
    rendering: str = ""
    """How observers were shown the clouds, for the prompt."""
    folds: dict[str, Folds] = Field(default_factory=dict)
    """The test contents of each fold, by scheme: "standard", and "authors" for the splits of the PIT-QMM paper.

    Empty if fewer than two contents are known, because any split would leak content into the test set.
    """
    missing: int = Field(default=0, ge=0)
    """The number of clouds that a partial dataset omits."""

    @model_validator(mode="after")
    def _check_scale(self) -> Self:
        if self.task == "rating" and self.scale is None:
            raise ValueError("scale is required when task is 'rating'")
        return self

    def folds_of(self, scheme: str = "standard") -> Folds:
        """Return the folds of `scheme`. Raise PitqmmError if the dataset has none."""
        if scheme in self.folds:
            return self.folds[scheme]
        if self.folds:
            raise PitqmmError(f"{self.name} has no '{scheme}' folds; it has: {', '.join(self.folds)}")
        raise PitqmmError(
            f"{self.name} can't be split into training and test clouds, because fewer than two contents are known; "
            "add a content column to its table, or shard it with --content-from"
        )


class Items(Protocol):
    """A sized iterable of items in a deterministic order. It may stream them from disk."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Item]: ...


@dataclass(frozen=True, slots=True)
class Dataset:
    description: Description
    items: Items
    captions: "Dataset | None" = None
    """Captioned clouds for training stage 1, if the dataset includes any."""


def count_missing(names: Iterable[str], root: Path, partial: bool, hint: str, noun: str = "cloud") -> int:
    """Count `names`, the files that are missing below `root`. Unless `partial`, raise an error that lists them."""
    remaining_names = iter(names)
    first_names = list(itertools.islice(remaining_names, _MAX_LISTED_FILES + 1))
    if not first_names:
        return 0
    if partial:
        missing_count = len(first_names) + sum(1 for _ in remaining_names)
        log.warning("%s: partial dataset; missing %ss skipped: %s", root, noun, f"{missing_count:,}")
        return missing_count
    missing_count, lines = len(first_names), first_names[:_MAX_LISTED_FILES]
    if missing_count > _MAX_LISTED_FILES:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="pitqmm-missing-", suffix=".txt", delete=False
        ) as file:
            missing_count = sum(1 for name in itertools.chain(first_names, remaining_names) if file.write(f"{name}\n"))
        lines.append(f"and {missing_count - _MAX_LISTED_FILES:,} more; the whole list is in {file.name}")
    raise PitqmmError(
        f"{root}: {f'{missing_count:,} {noun}s are' if missing_count > 1 else f'1 {noun} is'} missing:\n"
        + "".join(f"  {line}\n" for line in lines)
        + f"{hint} To skip the missing {noun}s, pass --partial."
    )
