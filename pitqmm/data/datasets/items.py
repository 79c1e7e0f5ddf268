"""From ratings to the items of a dataset, each with its cloud, its pre-rendered projections, or both."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Item, count_missing
from pitqmm.data.datasets.projections import find_projections
from pitqmm.ratings.sheet import Rating

log = logging.getLogger(__name__)


def collect_items(
    rated_clouds: Sequence[tuple[Rating, Path | None]],
    root: Path,
    projections: Path | None,
    partial: bool,
    remedy: str,
) -> tuple[list[Item], int]:
    """The items whose files exist, and the number of the others, which is an error unless `partial` is set.

    With `projections`, either all clouds are below `root` or none is. `remedy` ends the error about missing clouds.
    """
    items = [Item.rated(rating, path) for rating, path in rated_clouds if path]
    if items:
        missing_count = count_missing((rating.file for rating, path in rated_clouds if not path), root, partial, remedy)
    elif projections:
        log.info(f"{root}: none of the rated clouds is here, so only the views in {projections} are used")
        items, missing_count = [Item.rated(rating, projections) for rating, _ in rated_clouds], 0
    else:
        raise PitqmmError(f"{root}: none of the rated clouds, such as '{rated_clouds[0][0].file}', is here. {remedy}")
    if not projections:
        return items, missing_count

    remedy = "A cloud's views are six images in NAME/, or NAME.png with a grid of six square tiles."
    views = find_projections([item.name for item in items], projections)
    if not any(views):
        raise PitqmmError(f"{projections}: has the views of no rated cloud, such as '{items[0].name}'. {remedy}")
    absent = (item.name for item, images in zip(items, views, strict=True) if not images)
    missing_count += count_missing(absent, projections, partial, remedy, noun="projection")
    return [
        replace(item, path=images[0] if item.path == projections else item.path, views=images)
        for item, images in zip(items, views, strict=True)
        if images
    ], missing_count
