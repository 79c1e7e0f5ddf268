"""What a user names to evaluate or tune a model on: shards that suit it, or a dataset to make them from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable
from pitqmm.common.folders import walk
from pitqmm.data.dataset import Dataset, Description, Item, count_missing
from pitqmm.data.datasets import load_dataset
from pitqmm.data.shards.manifest import MANIFEST, Manifest
from pitqmm.data.shards.reader import Shards
from pitqmm.data.shards.writer import write_shards
from pitqmm.evaluation.results import find_names
from pitqmm.io.read import SUFFIXES
from pitqmm.model.card import CARD, Card, find_model


def model_for(model: Path, description: Description) -> Card:
    """The card of `model`, or of its part for the dataset's task."""
    card = Card.read(find_model(model, "localisation" if description.task == "localisation" else "rating") / CARD)
    if card.model.task != description.task:
        raise PitqmmError(f"{model}: is a {card.model.task} model, but {description.name} is a {description.task} set")
    return card


def open_data(source: str, model: Path, root: Path | None = None, **options: Any) -> Dataset | Path:
    """The folder, if `source` holds shards that the model can read; otherwise the dataset. See `load_dataset`.

    Shards hold views and patches, and not the clouds. So those of another recipe give only their labels, to the clouds
    in `root`.
    """
    if not ((folder := Path(source).expanduser()) / MANIFEST).is_file():
        dataset = load_dataset(source, root, **options)
        return Dataset(dataset.description, dataset.items)  # without its captions, which only stage 1 needs
    if unused := [key for key, value in options.items() if value and key != "partial"]:
        option = unused[0].replace("columns", "column").replace("_", "-")
        raise PitqmmError(f"{folder}: shards hold their own labels and scale; leave out --{option}")
    manifest = Manifest.read(folder / MANIFEST)
    stored, settings = manifest.packing.recipe, model_for(model, manifest.description).model
    if any(map(stored.serves, (settings.recipe, settings.scoring_recipe))):
        return folder
    if not root:
        raise PitqmmError(
            f"{folder}: the shards' recipe is not the model's ({'; '.join(stored.differences(settings.recipe))}), and "
            "the clouds can't be had back from them. Add --root DIR, the folder of the clouds, to use those with the "
            "shards' labels; or name the table or the dataset in place of the shards"
        )
    return _with_labels_of(Shards(folder, settings.task, stored), root.expanduser(), bool(options.get("partial")))


@contextmanager
def as_shards(data: Dataset | Path, model: Path, beside: Path, draws: int | None) -> Iterator[Path]:
    """Shards that the model reads as `pitqmm score` reads the files. Those made here last as long as the block."""
    if isinstance(data, Path):
        yield data
        return
    recipe = model_for(model, data.description).model.scoring_recipe
    check_writable(beside)
    beside.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".shards-", dir=beside) as folder:  # the system's own may be too small
        write_shards(data, Path(folder), recipe, draws)
        yield Path(folder)


def _with_labels_of(shards: Shards, root: Path, partial: bool) -> Dataset:
    files = [path for path in walk(root) if path.suffix.lower() in SUFFIXES]
    known = [path.relative_to(root).as_posix() for path in files]
    items, absent = [], []
    for number, found in enumerate(find_names([entry.name for entry in shards.entries], known)):
        if len(found) > 1:
            raise PitqmmError(
                f"{root}: '{shards.entries[number].name}' matches both {known[found[0]]} and {known[found[1]]}; "
                "name the folder that the shards were made from"
            )
        if found:
            labels = shards.read(number).labels
            items.append(replace(Item(path=files[found[0]], **labels), votes=tuple(labels["votes"])))
        else:
            absent.append(shards.entries[number].name)
    missing = count_missing(absent, root, partial and bool(items), "Name the folder that the shards were made from.")
    return Dataset(shards.description.model_copy(update={"missing": shards.description.missing + missing}), items)
