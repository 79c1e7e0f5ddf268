"""Loading a public rated dataset, however its clouds are arranged below the root."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import only, walk
from pitqmm.data.dataset import Dataset, Description
from pitqmm.data.datasets.items import collect_items
from pitqmm.data.datasets.projections import normalise_cloud_name
from pitqmm.ratings.contents import partition
from pitqmm.ratings.sheet import Rating

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Published:
    """A public dataset, as its publisher ships it."""

    description: Description
    download: str
    """What to get and from where, to follow the word "Download"."""
    clouds: int
    """The published count."""
    find_labels: Callable[[Sequence[Path]], list[Path]]
    """Picks the label files from all the files below the root."""
    read_labels: Callable[[Path], list[Rating]]
    """Reads one of them, giving each cloud its usual file name, its content and its distortion."""
    folders: tuple[str, ...] = ()
    """Where two datasets share a download, the folders that hold this one's clouds."""
    pseudo_mos: bool = False
    """The labels are computed: they may leave the scale, and the lists in use cover only part of the clouds."""


def load_published(
    dataset: Published, root: Path, label_files: Sequence[Path], partial: bool, projections: Path | None = None
) -> Dataset:
    description = dataset.description
    remedy = f"Download {dataset.download} and unpack it into {root}, or name its folder with --root."
    if not (root.is_dir() or projections):
        raise PitqmmError(f"{root}: no such folder, so {description.name} is not there. {remedy}")
    files = list(walk(root.absolute())) if root.is_dir() else []
    label_files = label_files or dataset.find_labels(files)
    if projections and not label_files:
        label_files = dataset.find_labels(list(walk(projections.absolute())))
    if not label_files:
        raise PitqmmError(
            f"{root}: the scores of {description.name} are not here. {remedy} Or name them with --scores."
        )
    ratings = _merged(rating for path in label_files for rating in dataset.read_labels(path))
    unlabelled = _check_labels(dataset, ratings, ", ".join(map(str, label_files)), partial)

    clouds = _index(files, root.absolute(), dataset.folders)
    rated_clouds = [
        (rating, only(rating.file, clouds.get(normalise_cloud_name(rating.file), ()))) for rating in ratings
    ]
    items, missing_count = collect_items(rated_clouds, root, projections, partial, remedy)
    folds = description.folds
    if "standard" not in folds:
        folds = {"standard": partition(rating.content for rating in ratings)} | folds
    return Dataset(description.model_copy(update={"folds": folds, "missing": unlabelled + missing_count}), items)


def _merged(ratings: Iterable[Rating]) -> list[Rating]:
    """One rating a cloud, sorted by name. Label files may overlap, as long as they agree."""
    merged: dict[str, Rating] = {}
    for rating in ratings:
        first = merged.setdefault(normalise_cloud_name(rating.file), rating)
        if abs(first.score - rating.score) > 1e-6:
            raise PitqmmError(
                f"'{rating.file}' has the score {first.score} in {first.place}, but {rating.score} in {rating.place}; "
                "name the right labels with --scores"
            )
    return [merged[key] for key in sorted(merged)]


def _check_labels(dataset: Published, ratings: Sequence[Rating], source: str, partial: bool) -> int:
    """Check that these are the dataset's labels, and return how many of its clouds they leave out."""
    name, scale = dataset.description.name, dataset.description.scale
    coverage = f"{len(ratings):,} of the {dataset.clouds:,} clouds of {name}"
    if not ratings:
        raise PitqmmError(f"{source}: there are no scores; name the right labels with --scores")
    if blank := next((rating for rating in ratings if not rating.content), None):
        raise PitqmmError(f"{blank.place}: the reader of {name} gives '{blank.file}' no content, and folds need one")
    if dataset.pseudo_mos:
        log.info("pseudo-MOS labels cover %s, in %d contents", coverage, len({rating.content for rating in ratings}))
        return 0
    contents = {content for fold in dataset.description.folds.get("standard", ()) for content in fold}
    for rating in ratings:
        if contents and rating.content not in contents:
            raise PitqmmError(f"{rating.place}: '{rating.file}' is not in {name}; name the right labels with --scores")
        rating.check_range(scale)
    if len(ratings) > dataset.clouds:
        raise PitqmmError(
            f"{source}: {len(ratings):,} scores, but {name} has {dataset.clouds:,} clouds; "
            "name the right labels with --scores"
        )
    if len(ratings) < dataset.clouds:
        if not partial:
            raise PitqmmError(
                f"{source}: there are scores for only {coverage}; check that this is its sheet, or pass --partial"
            )
        log.warning("partial dataset: there are scores for only %s", coverage)
    return dataset.clouds - len(ratings)


def _index(files: Sequence[Path], root: Path, folders: Sequence[str]) -> dict[str, list[Path]]:
    clouds = [file for file in files if file.suffix.lower() == ".ply"]
    depth = len(root.parts)
    own = [file for file in clouds if any(part.lower() in folders for part in file.parts[depth:-1])]
    index = defaultdict(list)
    for file in own or clouds:
        index[normalise_cloud_name(file.name)].append(file)
    return index
