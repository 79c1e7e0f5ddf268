"""From what the user names to a Dataset: a public one, their own table of scores, or a folder from `pitqmm synth`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pitqmm.common.errors import PitqmmError
from pitqmm.data.dataset import Dataset, Description
from pitqmm.data.datasets.captions import load_cap3d, load_captions
from pitqmm.data.datasets.catalogue import CATALOGUE
from pitqmm.data.datasets.items import collect_items
from pitqmm.data.datasets.published import load_published
from pitqmm.io.read import SUFFIXES
from pitqmm.ratings.contents import partition
from pitqmm.ratings.scale import Scale, unknown_scale
from pitqmm.ratings.sheet import find_rated, read_scores

NAMES = (*CATALOGUE, "cap3d")
DEFAULT_ROOT = Path("datasets")
DESCRIPTION_FILE, SCORES_FILE, CAPTIONS_FOLDER = "dataset.json", "scores.csv", "captions"

UNKNOWN_CONTENT = "unknown"

log = logging.getLogger(__name__)


def is_on_disk(source: str, root: Path | None = None) -> bool:
    """Whether the folder or table that `load_dataset` would read exists."""
    place = (root or DEFAULT_ROOT / source.lower()) if source.lower() in NAMES else Path(source)
    return place.expanduser().exists()


def load_dataset(
    source: str,
    root: Path | None = None,
    *,
    partial: bool = False,
    projections: Path | None = None,
    scale: Scale | None = None,
    scores: Sequence[Path] = (),
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    content_from: str | None = None,
    context: str = "",
    rendering: str = "",
) -> Dataset:
    """Load one of `NAMES`, a user's table, or a folder made by `pitqmm synth`.

    Args:
        root: Where the clouds are. By default `datasets/<name>`, or the table's folder.
        partial: Leave out the clouds that are absent, and count them, instead of failing.
        projections: A directory of pre-rendered views, which shards then hold in place of pitqmm's own. The clouds
            may be absent.
        scores: For a public dataset, its label files, if they are not in `root` under their usual names.

    For a user's table only:
        scale: Its scale and direction; required.
        columns: Headings by column, as for `read_scores`.
        sheet: The sheet of a workbook that has several tables.
        content_from: Without a content column, where the content is: "folder", "prefix", "file" or a regular
            expression with one group.
        context, rendering: Sentences for the prompt on how the clouds were rated and shown.
    """
    given = {
        "root": root,
        "projections": projections,
        "scores": scores,
        "scale": scale,
        "column": columns,
        "sheet": sheet,
        "content-from": content_from,
        "context": context,
        "rendering": rendering,
    }

    def allow(*options: str) -> None:
        if unused := [f"--{option}" for option, value in given.items() if value and option not in options]:
            raise PitqmmError(f"{source}: this kind of dataset takes no {' or '.join(unused)}; leave that out")

    name, path = source.lower(), Path(source).expanduser()
    root, projections = root and root.expanduser(), projections and projections.expanduser()
    if projections:  # the clouds are optional then, so a mistyped root would otherwise go unnoticed
        for option, directory in (("--projections", projections), ("--root", root)):
            if directory and not directory.is_dir():
                raise PitqmmError(f"{option} {directory}: no such directory")
    if name == "cap3d":
        allow("root")
        return load_cap3d(root or DEFAULT_ROOT / name, partial)
    if name in CATALOGUE:
        allow("root", "scores", "projections")
        return load_published(CATALOGUE[name], root or DEFAULT_ROOT / name, scores, partial, projections)
    if (path / DESCRIPTION_FILE).is_file():
        allow("projections")
        return load_folder(path, partial, projections)
    if path.is_file():
        allow(*given.keys() - {"scores"})
        return load_table(
            path,
            root or path.parent,
            partial=partial,
            projections=projections,
            scale=scale,
            columns=columns,
            sheet=sheet,
            content_from=content_from,
            context=context,
            rendering=rendering,
        )
    if path.is_dir():
        raise PitqmmError(
            f"{path}: the folder has no {DESCRIPTION_FILE}, so `pitqmm synth` did not make it; "
            f"name your table of scores instead, or a public dataset with --root {path}"
        )
    raise PitqmmError(f"{source}: no such table or folder, and not one of the known datasets: {', '.join(NAMES)}")


def load_table(
    path: Path,
    root: Path,
    *,
    partial: bool,
    projections: Path | None,
    scale: Scale | None,
    columns: Mapping[str, str] | None,
    sheet: str | None,
    content_from: str | None,
    context: str,
    rendering: str,
) -> Dataset:
    if scale is None:
        raise unknown_scale(path)
    if content_from:
        columns = {**(columns or {}), "content": ""}
    found = find_rated(read_scores(path, columns=columns, sheet=sheet, scale=scale), root, SUFFIXES, content_from)
    found = [(replace(rating, content=rating.content or UNKNOWN_CONTENT), file) for rating, file in found]
    if projections:  # a table of projections may name the images, which are no clouds
        found = [
            (rating, file if file and file.suffix.lower() in SUFFIXES and file.is_file() else None)
            for rating, file in found
        ]
    remedy = "Correct the table, or name the clouds' folder with --root."
    items, missing = collect_items(found, root, projections, partial, remedy)
    folds = partition(rating.content for rating, _ in found)
    if len(folds) < 2:
        log.warning(
            "%s: fewer than two contents are known, so the clouds can be trained on or tested on, but not split; "
            "for folds, add a content column or pass --content-from",
            path,
        )
    description = Description(
        name=path.stem,
        scale=scale,
        context=context,
        rendering=rendering,
        folds={"standard": folds} if len(folds) > 1 else {},
        missing=missing,
    )
    return Dataset(description, items)


def load_folder(folder: Path, partial: bool, projections: Path | None = None) -> Dataset:
    remedy = "Run `pitqmm synth` again to complete the set."
    description = Description.read(folder / DESCRIPTION_FILE)
    # In a localisation set the number in each row is the octant, or 0 for none.
    columns, scale = {"content": "content"} | ({} if description.scale else {"score": "octant"}), description.scale
    ratings = read_scores(folder / SCORES_FILE, columns=columns, scale=scale or Scale(low=0, high=8))
    items, missing = collect_items(find_rated(ratings, folder, SUFFIXES), folder, projections, partial, remedy)
    if not scale:
        items = [replace(item, mos=None, octant=int(item.mos or 0) or None) for item in items]
    captions = None
    if (folder / CAPTIONS_FOLDER).is_dir():
        captions = load_captions(f"{description.name}-captions", folder / CAPTIONS_FOLDER, partial, remedy)
    return Dataset(description.model_copy(update={"missing": description.missing + missing}), items, captions)
