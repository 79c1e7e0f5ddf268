"""The shard job.

A shard's bytes depend only on its items and the packing. So the job can be killed, repeated or split over machines,
and each run does whichever shards are missing or out of date.
"""

import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain, count, groupby, islice
from pathlib import Path

from tqdm import tqdm

from pitqmm.cloud.recipe import STORED_DRAWS, Recipe, Renderer
from pitqmm.common.errors import PitqmmError
from pitqmm.common.extras import require_extra
from pitqmm.common.files import check_writable, describe_room, remove_partial, write_text, writing, written_aside
from pitqmm.common.locks import acquire_lock
from pitqmm.common.parallel import cores, map_in_processes
from pitqmm.common.settings import digest
from pitqmm.data.dataset import Dataset, Item
from pitqmm.data.shards.manifest import (
    CAPTIONS,
    MANIFEST,
    Entry,
    Index,
    Listed,
    Manifest,
    Packing,
    index_path,
    tar_path,
)
from pitqmm.data.shards.pack import pack
from pitqmm.data.shards.record import Members, estimated_size, labels_of

log = logging.getLogger(__name__)

SAMPLES_PER_SHARD = {"rating": 32, "localisation": 32, "caption": 1024}
"""About 130 MB with the paper's recipe."""
_LISTED_FAULTS = 20
_LONGEST_RUN = 8
_LOCKS = ".locks"
_REMEDY = "choose another --out, or delete them (`pitqmm shard` takes --overwrite)"


class _BadFiles(Exception):
    pass


def write_shards(
    dataset: Dataset,
    folder: Path,
    recipe: Recipe,
    draws: int | None = None,
    part: tuple[int, int] = (1, 1),
    workers: int | None = None,
    overwrite: bool = False,
    renderer: Renderer = "numba",
) -> bool:
    """Do this part's share of the shards, and return whether the whole set is now finished."""
    first_item = next(iter(dataset.items), None)
    has_external_views = bool(first_item and first_item.views)
    if first_item and has_external_views:
        recipe = _adapt_recipe_to_external_views(recipe, first_item.has_cloud)
    elif renderer == "pytorch3d":
        import_module("pitqmm.cloud.render_pytorch3d")  # if it is missing, say so once, and not for every file
    if dataset.description.task != "caption":
        _require_libraries(recipe)
    if not overwrite:
        _refuse_foreign_files(folder)
    finished = True
    if dataset.captions and recipe.patches:
        finished = write_shards(dataset.captions, folder / CAPTIONS, recipe, draws, part, workers, overwrite)
    if dataset.description.task == "caption":
        recipe, draws = recipe.for_captions(), 1
    packing = Packing(
        dataset=dataset.description.name,
        recipe=recipe,
        renderer="external" if has_external_views else renderer,
        draws=draws or STORED_DRAWS,
    )
    sources = list(map(_sources, _chunks(dataset)))
    with _claimed(folder, digest(packing, dataset.description, sources), part):
        if not overwrite:
            _refuse_other_shards(dataset, folder, packing)
        stale = [n for n, expected in enumerate(sources) if not _finished_index(folder, n, packing, expected)]
        size = SAMPLES_PER_SHARD[dataset.description.task]
        due = {n: min(size, len(dataset.items) - n * size) for n in stale if n % part[1] == part[0] - 1}
        if due:
            _make_room(folder, packing, due, len(sources), first_item)
            faults = _write_due(dataset, folder, packing, sources, due, workers or cores())
            _report(list(dict.fromkeys(faults)), folder / f"bad-files-{part[0]}.txt")
        return _finish(dataset, folder, packing, sources) and finished


def is_up_to_date(dataset: Dataset, folder: Path) -> bool:
    """Whether finished shards were made from the labels and files that `dataset` has now."""
    manifest, sources = Manifest.read(folder / MANIFEST), list(map(_sources, _chunks(dataset)))
    return (
        manifest.description.scale == dataset.description.scale
        and len(manifest.shards) == len(sources)
        and all(_finished_index(folder, n, manifest.packing, expected) for n, expected in enumerate(sources))
    )


def _adapt_recipe_to_external_views(recipe: Recipe, has_clouds: bool) -> Recipe:
    if recipe.images != 6:
        raise PitqmmError(
            f"--projections needs a recipe with six whole views, such as `paper`; this one has views={recipe.views} "
            f"and crop={recipe.crop}"
        )
    return recipe if has_clouds else recipe.model_copy(update={"patches": ()})


def _require_libraries(recipe: Recipe) -> None:
    """Before the work, and not once for every file."""
    if "global" in recipe.patches:
        require_extra("fpsample", "paper")
    if {"local", "half"} & set(recipe.patches):
        require_extra("faiss", "paper")


def _chunks(dataset: Dataset) -> Iterator[list[Item]]:
    items = iter(dataset.items)
    while chunk := list(islice(items, SAMPLES_PER_SHARD[dataset.description.task])):
        yield chunk


def _sources(items: list[Item]) -> str:
    def list_file_stats(item: Item) -> list[int]:
        return [
            value for stat in map(Path.stat, (item.path, *item.views)) for value in (stat.st_size, stat.st_mtime_ns)
        ]

    return digest([(labels_of(item), repr(item.make), *list_file_stats(item)) for item in items])


def _refuse_other_shards(dataset: Dataset, folder: Path, packing: Packing) -> None:
    if not (first := min(folder.glob("shard-*.json"), default=None)):
        return
    theirs = Index.read(first)
    if differences := theirs.packing.differences(packing):
        raise PitqmmError(f"{folder}: holds shards made with other settings ({'; '.join(differences)}); {_REMEDY}")
    if {entry.name for entry in theirs.entries}.isdisjoint(item.name for item in dataset.items):
        raise PitqmmError(f"{folder}: holds shards of other clouds, such as {theirs.entries[0].name}; {_REMEDY}")


def _finished_index(folder: Path, number: int, packing: Packing, sources: str) -> Index | None:
    tar = tar_path(folder, number)
    try:
        index = Index.read(index_path(tar))
        return index if (index.packing, index.sources, index.size) == (packing, sources, tar.stat().st_size) else None
    except (PitqmmError, FileNotFoundError):
        return None


def _make_room(folder: Path, packing: Packing, due: dict[int, int], shards: int, example: Item | None) -> None:
    """Clear away what killed jobs left, and refuse a disk that is too small."""
    tars, clouds = [tar_path(folder, number) for number in due], sum(due.values())
    for tar in tars:
        remove_partial(folder, f"{tar.stem}.*")
    view_bytes = sum(path.stat().st_size for path in example.views) if example and example.views else None
    size = clouds * estimated_size(packing.recipe, packing.draws, view_bytes)
    check_writable(folder, size - sum(tar.stat().st_size for tar in tars if tar.exists()))
    room = describe_room(size, folder)
    log.info(f"{folder}: writing {len(due):,} of {shards:,} shards ({clouds:,} clouds), which needs about {room}")


def _write_due(
    dataset: Dataset, folder: Path, packing: Packing, sources: list[str], due: dict[int, int], workers: int
) -> list[str]:
    """Write the shards in `due`, and return the faults of all files that can't be read."""
    items = (item for number, chunk in enumerate(_chunks(dataset)) if number in due for item in chunk)
    clouds, faults = sum(due.values()), list[str]()
    processes = 1 if clouds < 8 else min(workers, clouds)  # starting a worker costs as much as a few clouds
    batches = _runs(items, min(_LONGEST_RUN, clouds // (4 * processes) + 1))
    with (
        closing(map_in_processes(partial(pack, packing, workers // processes), batches, processes)) as runs,
        tqdm(total=clouds, desc=packing.dataset, unit="cloud") as progress,
    ):
        results = chain.from_iterable(runs)

        def good_records(samples: int) -> Iterator[tuple[Item, Members]]:
            before = len(faults)
            for item, packed in islice(results, samples):
                progress.update()
                if isinstance(packed, str):
                    faults.append(packed)
                else:
                    yield item, packed
            if len(faults) > before:
                raise _BadFiles

        for number, samples in due.items():
            tar = tar_path(folder, number)
            try:
                entries = _write_tar(tar, good_records(samples), number * SAMPLES_PER_SHARD[dataset.description.task])
            except _BadFiles:
                continue
            index = Index(packing=packing, sources=sources[number], size=tar.stat().st_size, entries=entries)
            write_text(index_path(tar), index.model_dump_json())
    return faults


def _runs(items: Iterable[Item], longest: int) -> Iterator[list[Item]]:
    """What one worker takes at a time. Clouds that are made from one source share much of their making."""
    for _, same in groupby(items, lambda item: item.path):
        while run := list(islice(same, longest)):
            yield run


def _write_tar(tar: Path, records: Iterator[tuple[Item, Members]], first: int) -> tuple[Entry, ...]:
    # WebDataset imports torch, which takes a second. Asking for a record first sets the workers going meanwhile.
    records = chain(list(islice(records, 1)), records)
    from webdataset import TarWriter

    places = []
    with written_aside(tar) as aside:
        with aside.open("wb") as file, TarWriter(file, encoder=False, mtime=0, user="", group="") as writer:
            # Keys are numbers, since WebDataset would cut a file's name at its first dot.
            for key, (item, members) in zip(count(first), records):
                offset, views = writer.tarstream.offset, b"".join(v for k, v in members.items() if k.endswith(".png"))
                writer.write({"__key__": f"{key:08d}", **members})
                places.append((item, offset, writer.tarstream.offset - offset, zlib.crc32(views)))
        # Only now is the old shard invalidated, so that a bad file or a kill leaves a finished set usable.
        with writing(tar):
            (tar.parent / MANIFEST).unlink(missing_ok=True)
            index_path(tar).unlink(missing_ok=True)
        with aside.open("rb") as stream:
            return tuple(
                Entry(i.name, i.content, i.distortion, i.mos, i.octant, at, size, zlib.crc32(stream.read(size)), views)
                for i, at, size, views in places
            )


def _report(faults: list[str], listing: Path) -> None:
    listing.unlink(missing_ok=True)
    if not faults:
        return
    shown = faults[:_LISTED_FAULTS]
    if len(faults) > len(shown):
        write_text(listing, "\n".join(faults) + "\n")
        shown.append(f"... all of them are listed in {listing}")
    advice = "Mend them and run this again; the shards without a bad file are kept."
    raise PitqmmError("\n  ".join([f"{len(faults):,} of the files can't be read. {advice}", *shown]))


def _finish(dataset: Dataset, folder: Path, packing: Packing, sources: list[str]) -> bool:
    """Write the manifest if all parts are done. The last part to end always sees that they are."""
    listed = []
    for number, expected in enumerate(sources):
        if not (index := _finished_index(folder, number, packing, expected)):
            return False
        file = tar_path(folder, number).name
        listed.append(Listed(file=file, samples=len(index.entries), size=index.size, digest=digest(index.entries)))
    Manifest(packing=packing, description=dataset.description, shards=tuple(listed)).write(folder / MANIFEST)
    for tar in set(folder.glob(f"shard-{'[0-9]' * 5}.tar")) - {folder / shard.file for shard in listed}:
        tar.unlink(missing_ok=True)
        index_path(tar).unlink(missing_ok=True)
    return True


@contextmanager
def _claimed(folder: Path, job: str, part: tuple[int, int]) -> Iterator[None]:
    """Keep out all but the other parts of this `job`, which is a hash of what it writes."""
    locks, split = folder / _LOCKS, f"{job}-{part[1]}-"
    refusal = f"{folder}: another shard job is writing here; wait for it, or stop it"
    check_writable(folder)
    locks.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        with acquire_lock(locks / "gate", refusal, wait=True):  # so that two jobs can't both find the folder free
            for other in locks.glob("*.part"):
                if not other.name.startswith(split):
                    with acquire_lock(other, refusal):
                        pass
            stack.enter_context(acquire_lock(locks / f"{split}{part[0]}.part", refusal))
        yield


def _refuse_foreign_files(folder: Path) -> None:
    """Other tools also call their files `manifest.json` and `shard-00000.tar`."""
    if (folder / MANIFEST).exists():
        try:
            Manifest.read(folder / MANIFEST)
        except PitqmmError as error:
            raise PitqmmError(f"{folder}: holds files that this job would replace ({error}); {_REMEDY}") from None
    elif (tar := min(folder.glob("shard-*.tar"), default=None)) and not (
        (folder / _LOCKS).is_dir() or any(folder.glob("shard-*.json"))
    ):
        raise PitqmmError(f"{folder}: holds files that pitqmm did not write, such as {tar.name}; {_REMEDY}")
