"""From sources to a folder that `pitqmm shard` takes, or straight to shards. A repeated job keeps what is finished."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import describe_room, remove_partial, write_text, written_aside
from pitqmm.common.locks import acquire_lock
from pitqmm.common.parallel import cores, map_in_processes
from pitqmm.common.settings import digest, read_json
from pitqmm.data.dataset import Dataset, Description
from pitqmm.data.datasets import CAPTION_CLOUDS, CAPTION_RECORDS, CAPTIONS_FOLDER, DESCRIPTION_FILE, SCORES_FILE
from pitqmm.data.synth.captions import captioned_cloud
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.variants import Variant
from pitqmm.data.synth.versions import Synthesis, pristine
from pitqmm.io.write import write_ply
from pitqmm.ratings.cells import write_csv
from pitqmm.ratings.contents import partition
from pitqmm.ratings.scale import Scale

log = logging.getLogger(__name__)

_CAPTIONS_PER_SOURCE = 8


def unmade_dataset(
    sources: Sequence[Path], name: str, synthesis: Synthesis, *more: Synthesis, encoders: Encoders | None = None
) -> Dataset:
    """The set with no cloud made yet. Sharding it needs no room for the clouds, and gives no captions."""
    if absent := [path for path in sources if not path.is_file()]:
        raise PitqmmError(f"{absent[0]}: no such file; check the path")
    if twice := [stem for stem, count in Counter(path.stem.casefold() for path in sources).items() if count > 1]:
        raise PitqmmError(f"a source's name is its content, so it must be unique; these are not: {', '.join(twice)}")
    parts = [(variant, each) for each in (synthesis, *more) for variant in each.variants_of(sources)]
    order = {variant: place for place, variant in enumerate(dict.fromkeys(variant for variant, _ in parts))}
    parts.sort(key=lambda part: order[part[0]])  # so that a variant in several parts is made once
    items = [item for variant, each in parts for item in each.items(variant, encoders)]
    if not items:
        raise PitqmmError(f"a {synthesis.task} set has nothing of {', '.join(synthesis.distortions)}; ask for others")
    if len({item.name.casefold() for item in items}) < len(items):
        raise PitqmmError("a source is named like a variant of another, as in `vase_v1` and `vase`; rename it")
    rating = synthesis.task == "rating"
    origins = dict.fromkeys("transferred" if each.studies else "computed" for each in (synthesis, *more))
    description = Description(
        name=name,
        task=synthesis.task,
        scale=Scale(low=0, high=100) if rating else None,
        labels=f"{' and '.join(origins)} labels" if rating else "synthetic distortions",
        folds={"standard": partition(path.stem for path in sources)} if len(sources) > 1 else {},
    )
    return Dataset(description, items)


def synthesise(
    sources: Sequence[Path],
    out: Path,
    synthesis: Synthesis,
    workers: int | None = None,
    encoders: Encoders | None = None,
) -> None:
    """Write the clouds, their labels, and captions for stage 1."""
    dataset = unmade_dataset(sources, out.resolve().name, synthesis, encoders=encoders)
    claim(out, synthesis)
    with acquire_lock(out / ".lock", f"{out}: another job is making this set; wait for it, or stop it"):
        _write_set(dataset, synthesis.variants_of(sources), out, synthesis, workers, encoders)


def _write_set(
    dataset: Dataset,
    variants: list[Variant],
    out: Path,
    synthesis: Synthesis,
    workers: int | None,
    encoders: Encoders | None,
) -> None:
    if others := sorted({path.stem for path in out.glob("finished/*.json")} - {variant.name for variant in variants}):
        raise PitqmmError(f"{out}: also holds {others[0]}; name all of the set's sources, or choose another --out")
    remove_partial(out / "clouds")
    room = describe_room(15 * synthesis.points * len(dataset.items), out)
    log.info(f"{out}: {len(dataset.items):,} clouds, which for meshes take up to {room}")
    made = map_in_processes(
        partial(_write_variant, out, synthesis, encoders), variants, min(workers or cores(), len(variants))
    )
    results = list(tqdm(made, "making clouds", len(variants), unit="variant"))
    if faults := list(dict.fromkeys(result for result in results if isinstance(result, str))):
        raise PitqmmError("\n  ".join([f"{len(faults)} of the sources can't be used; mend or remove them:", *faults]))
    captions, rows = ([each for r in results if isinstance(r, dict) for each in r[key]] for key in ("captions", "rows"))
    if captions:
        write_text(out / CAPTIONS_FOLDER / CAPTION_RECORDS, json.dumps(captions, indent=1))
    label = "score" if synthesis.task == "rating" else "octant"
    write_csv(out / SCORES_FILE, ("file", label, "content", "distortion"), rows)
    dataset.description.write(out / DESCRIPTION_FILE)


def claim(out: Path, synthesis: Synthesis) -> None:
    """Refuse a folder that holds anything but a set made in the same way."""
    record = out / "synth.json"
    if record.is_file():
        if differences := Synthesis.read(record).differences(synthesis):
            raise PitqmmError(f"{out}: was made with {'; '.join(differences)}; choose another --out")
    elif out.exists() and any(out.iterdir()):
        raise PitqmmError(f"{out}: the folder is not empty; choose another --out")
    synthesis.write(record)


def _write_variant(
    out: Path, synthesis: Synthesis, encoders: Encoders | None, variant: Variant
) -> dict[str, Any] | str:
    """Its rows of the table and its caption records, or the reason why its source can't be used."""
    items, marker = synthesis.items(variant, encoders), out / "finished" / f"{variant.name}.json"
    stat, done = variant.source.stat(), read_json(marker) if marker.is_file() else {}
    source = digest(stat.st_size, stat.st_mtime_ns, [repr(item.make) for item in items])
    if done.get("source") == source and all((out / item.name).is_file() for item in items):
        return done
    rows, rng = [], np.random.default_rng(variant.entropy)
    try:
        original = pristine(variant, stat.st_mtime_ns).cloud
        for item, cloud in (item.make(item) for item in items if item.make):
            if done:  # the set's labels are no longer those of its clouds
                (out / DESCRIPTION_FILE).unlink(missing_ok=True)
                marker.unlink(missing_ok=True)
            write_ply(out / item.name, cloud.take(rng.permutation(len(cloud))))  # so that the order gives nothing away
            rows.append(
                (item.name, (item.octant or 0) if item.mos is None else item.mos, item.content, item.distortion)
            )
    except PitqmmError as error:
        return str(error)
    if synthesis.variants == 1:  # or a content would have several
        write_ply(out / "originals" / f"{variant.name}.ply", original)
    captions = []
    for number in range(0 if variant.number or original.rgb is None else _CAPTIONS_PER_SOURCE):
        points, record = captioned_cloud(original, variant.name, f"{variant.name}-{number}", rng)
        path = out / CAPTIONS_FOLDER / CAPTION_CLOUDS / f"{record['object_id']}_8192.npy"
        with written_aside(path) as aside, aside.open("wb") as file:
            np.save(file, points)
        captions.append(record)
    done = {"source": source, "rows": rows, "captions": captions}
    write_text(marker, json.dumps(done))
    return done
