"""Random access to shards.

Streaming whole tars would make the sample order depend on the number of shards and of ranks. With the offsets in the
indexes, any rank can read any sample, and one set of shards serves every fold.
"""

import io
import tarfile
import zlib
from collections.abc import Collection
from pathlib import Path

from pitqmm.cloud.recipe import Recipe
from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import digest
from pitqmm.data.shards.manifest import MANIFEST, IndexEntry, Manifest, ShardIndex, get_index_path
from pitqmm.data.shards.record import Record


class Shards:
    """A complete set of shards for `task`, whose recipe is a superset of `recipe` or of one of `alternatives`."""

    def __init__(self, directory: Path, task: str, recipe: Recipe, *alternatives: Recipe) -> None:
        if not (directory / MANIFEST).is_file():
            state = "the shard job has not finished" if any(directory.glob("shard-*")) else "no shards were found"
            raise PitqmmError(
                f"{directory}: {state}; run `pitqmm shard --dataset NAME --out {directory}`, "
                "with this config as --recipe"
            )
        manifest = Manifest.read(directory / MANIFEST)
        self.folder, self.description, self.packing = directory, manifest.description, manifest.packing
        if self.description.task != task:
            raise PitqmmError(f"{directory}: these are {self.description.task} shards, but {task} shards are needed")
        recipe = next(filter(self.packing.recipe.serves, alternatives), recipe)
        if recipe.patches and not self.packing.recipe.patches:
            raise PitqmmError(
                f"{directory}: these shards contain views and no patches, but the model needs patches; shard again with "
                "the clouds and the model's recipe, or train on views alone with 'model.recipe.patches=[]'"
            )
        if not self.packing.recipe.serves(recipe):
            differences = self.packing.recipe.differences(recipe)
            raise PitqmmError(
                f"{directory}: the shards' recipe is not the model's ({'; '.join(differences)}); "
                "shard with the model's: `pitqmm shard --recipe` takes a recipe's name, a config or a model directory"
            )
        self.recipe, self.identity = recipe, digest(manifest)
        self.entries: list[IndexEntry] = []
        self._tar_paths: list[Path] = []
        for summary in manifest.shards:
            tar = directory / summary.file
            if not tar.is_file() or tar.stat().st_size != summary.size:
                raise _create_corruption_error(tar, f"it is missing, or its size is not {summary.size:,} bytes")
            entries = ShardIndex.read(get_index_path(tar)).entries
            if digest(entries) != summary.digest:
                raise _create_corruption_error(tar, "its index does not match the manifest")
            self.entries += entries
            self._tar_paths += [tar] * len(entries)

    @property
    def has_external_views(self) -> bool:
        """Whether the views that `recipe` reads were pre-rendered by another program."""
        return self.recipe.views and self.packing.renderer == "external"

    def test_contents(self, scheme: str, fold: int | None) -> tuple[str, ...]:
        """Return the test contents of the 1-based `fold` of `scheme`, or none if `fold` is None."""
        if fold is None:
            return ()
        try:
            folds = self.description.folds_of(scheme)
        except PitqmmError as error:
            raise PitqmmError(f"{error}. To train on all of it, set stage2.fold=null") from None
        if not 1 <= fold <= len(folds):
            raise PitqmmError(
                f"{self.folder}: {self.description.name} has {len(folds)} {scheme} folds, so no fold {fold}"
            )
        return folds[fold - 1]

    def without(self, contents: Collection[str]) -> list[int]:
        """Return the indices of the samples whose content is not in `contents`."""
        excluded = set(contents)
        return [index for index, entry in enumerate(self.entries) if entry.content not in excluded]

    def read(self, index: int) -> Record:
        entry, tar = self.entries[index], self._tar_paths[index]
        with tar.open("rb") as file:
            file.seek(entry.offset)
            data = file.read(entry.size)
        if zlib.crc32(data) != entry.crc32:
            raise _create_corruption_error(tar, f"the checksum of {entry.name} is wrong")
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            members = {
                member.name.partition(".")[2]: data[member.offset_data : member.offset_data + member.size]
                for member in archive
            }
        return Record(members, self.recipe)


def _create_corruption_error(tar: Path, cause: str) -> PitqmmError:
    return PitqmmError(f"{tar}: the shard is corrupt: {cause}; delete it and run the shard job again")
