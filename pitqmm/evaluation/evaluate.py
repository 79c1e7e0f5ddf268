"""One trained model on the clouds that its training never saw, and the folder that keeps the results."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from pitqmm.cloud.octants import octants_of
from pitqmm.cloud.recipe import STORED_DRAWS
from pitqmm.cloud.sample import Sample
from pitqmm.common.checksum import CHECKSUM_PLACEHOLDER
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import file_hash
from pitqmm.common.outputs import check_outputs, write_output_text
from pitqmm.common.parallel import map_in_threads
from pitqmm.common.settings import digest, read_json
from pitqmm.data.datasets.load import UNKNOWN_CONTENT
from pitqmm.data.shards.manifest import MANIFEST, Manifest
from pitqmm.data.shards.reader import Shards
from pitqmm.evaluation.localisation import LocalisationResults, LocalisationRow
from pitqmm.evaluation.results import Results, Tested
from pitqmm.model.answers import likeliest_finding
from pitqmm.model.card import CARD, RUN, WEIGHTS, Card, find_model, is_starter
from pitqmm.ratings.contents import content_key
from pitqmm.ratings.table import Column, read_table

PREDICTIONS, METRICS = "predictions.csv", "metrics.json"


def evaluate(
    run: Path,
    shards: Path | None = None,
    seeds: int | None = None,
    out: Path | None = None,
    *,
    reuse: bool = False,
    keep_features: bool = False,
    **options: str | None,
) -> tuple[Results | LocalisationResults, Path]:
    """Score the run's test fold or, given another dataset's `shards`, all of that. Returns where the files went too.

    With `reuse`, ratings that are there from the same model, shards and seeds are not predicted again. With
    `keep_features`, the clouds' image features join the run's cache, for the runs that follow.
    """
    model = find_model(run, "localisation" if shards and task_of(shards) == "localisation" else "rating")
    card = Card.read(model / CARD)
    if not shards and not card.data.shards:
        raise PitqmmError(
            f"{run}: has no test set of its own; name a table or shards, as in `{run} ratings.csv --scale 1 5`"
        )
    if not shards and not Path(card.data.shards).is_dir():
        raise PitqmmError(f"{card.data.shards}: the run's shards are no longer there; name some with --shards")
    stored = Shards(shards or Path(card.data.shards), card.model.task, card.model.recipe, card.model.scoring_recipe)
    description, seeds = stored.description, seeds or min(STORED_DRAWS, stored.packing.draws)
    check_seeds(stored, seeds)
    # Users' tables may share a name, such as scores.csv; only their contents can show that they are one dataset.
    within = not shards or (description.name == card.data.dataset and UNKNOWN_CONTENT not in card.data.contents)
    clouds_seen = set(card.data.clouds)
    seen = {*card.data.contents, *(entry.content for entry in stored.entries if entry.name in clouds_seen)}
    samples = stored.without(seen if within else ())
    if not samples:
        raise PitqmmError(f"{run}: was trained on all contents in {stored.folder}; give other --shards to evaluate on")
    notes = caveats(stored, {*(() if within else seen), *card.data.inherited_contents}, samples)
    if stored.recipe != card.model.scoring_recipe:
        notes += ("`pitqmm score` turns clouds onto their axes; to match it, shard with the recipe's turn_to_axes.",)
    if stored.has_external_views != card.data.external_views:
        sources = {True: "external projections", False: "pitqmm's own views"}
        notes += (
            f"The model was trained on {sources[card.data.external_views]}, "
            f"but is tested on {sources[stored.has_external_views]}.",
        )
    if shards and (left_out := len(stored.entries) - len(samples)):
        notes += (f"{left_out:,} clouds are left out, since training saw contents or files with their names.",)
    namesake = description.name == card.data.dataset and stored.folder.resolve() != Path(card.data.shards)
    folder = out or evaluations_folder(run) / (
        f"{description.name}-{stored.identity[:8]}" if namesake else description.name
    )
    inputs = digest(file_hash(model / CARD), file_hash(model / WEIGHTS), stored.identity, samples, seeds)
    clouds = tested(stored, samples, (within and card.data.fold) or 1)
    if reuse and description.scale and (saved := saved_predictions(folder, inputs, seeds)) is not None:
        return Results(description.name, description.labels, clouds, saved, notes), folder
    check_replaceable(folder)
    probabilities = predict_shards(model, stored, samples, seeds, options, keep_features)
    results: Results | LocalisationResults
    if description.scale:
        from pitqmm.model.pitqmm import expected_score  # imports torch

        scores = description.scale.from_five(expected_score(probabilities).T)
        results = Results(description.name, description.labels, clouds, scores, notes)
    else:
        rows = []
        for number, draws in zip(samples, probabilities, strict=True):
            entry = stored.entries[number]
            found = likeliest_finding(draws.mean(axis=0), card.wording, populated_octants(stored, number))
            rows.append(LocalisationRow(entry.name, entry.content, entry.distortion, entry.octant, *found))
        results = LocalisationResults(description.name, rows, notes)
    save_evaluation(folder, results, inputs)
    return results, folder


def evaluations_folder(run: Path) -> Path:
    """The shipped model lies in the package, which is no place for results."""
    return Path("runs/evaluation/starter") if is_starter(run) else run / "evaluation"


def task_of(shards: Path) -> str | None:
    return Manifest.read(shards / MANIFEST).description.task if (shards / MANIFEST).is_file() else None


def populated_octants(shards: Shards, sample: int) -> np.ndarray:
    """(8,) bool. An octant's patch has points inside it, unless the cloud has none there. Other patches can't tell."""
    if "octant" not in shards.recipe.patches:
        return np.ones(8, bool)
    [draw] = shards.read(sample).draws(1, views=False)
    return np.array([octant in octants_of(patch.xyz) for octant, patch in enumerate(draw.patches, 1)])


def check_seeds(shards: Shards, seeds: int) -> None:
    if seeds > (draws := shards.packing.draws):
        raise PitqmmError(
            f"{shards.folder}: holds the patches of {draws} seeds; ask for that many, or shard with --draws {seeds}"
        )


def tested(shards: Shards, samples: Sequence[int], fold: int) -> list[Tested]:
    entries = (shards.entries[number] for number in samples)
    return [Tested(entry.name, entry.content, entry.distortion, fold, entry.mos or 0.0) for entry in entries]


def caveats(shards: Shards, trained_on: Collection[str], samples: Sequence[int] | None = None) -> tuple[str, ...]:
    """What a reader of metrics on these shards must know. `trained_on` holds the contents of another dataset."""
    notes, seen = [], set(map(content_key, trained_on))
    entries = shards.entries if samples is None else [shards.entries[number] for number in samples]
    if shared := sorted({entry.content for entry in entries if content_key(entry.content) in seen}):
        notes.append(
            f"{len(shared)} of the contents, by their names, were in the training set too: {', '.join(shared)}."
        )
    if shards.description.missing:
        notes.append(f"The dataset is partial: {shards.description.missing:,} of its clouds are absent.")
    return tuple(notes)


def predict_shards(
    folder: Path,
    shards: Shards,
    samples: Sequence[int],
    seeds: int,
    options: dict[str, str | None],
    keep_features: bool = False,
) -> np.ndarray:
    """(samples, seeds, answers) probabilities. Seed `s` gives what `--seed s --draws 1` gives for the file."""
    import torch

    from pitqmm.model.predict import clouds_per_batch, predict
    from pitqmm.model.store import load_model
    from pitqmm.training.features import FeatureCache
    from pitqmm.training.folder import Run

    model, card = load_model(folder, **options)
    run, cache = folder.parent / RUN, None
    if folder.name == "model" and run.is_file() and shards.recipe.views:
        cache = FeatureCache(Run.read(run).config, card.pretrained, model, shards, samples)
        if keep_features:
            cache.fill_for_later_runs(model)
    known = {n for n in samples if cache and n in cache}

    def load(batch: Sequence[int]) -> tuple[list[list[Sample]], torch.Tensor | None]:
        cached = known.issuperset(batch)
        features = torch.stack([cache.read(n) for n in batch]) if cache and cached else None
        return [shards.read(n).draws(seeds, views=not cached) for n in batch], features

    # Clouds with features go apart from the others, since one without would make its whole batch decode its views.
    size, probabilities = clouds_per_batch(model), dict[int, np.ndarray]()
    kinds = [n for n in samples if n in known], [n for n in samples if n not in known]
    batches = [kind[start : start + size] for kind in kinds for start in range(0, len(kind), size)]
    with tqdm(None, "evaluating", len(samples), unit="cloud") as progress:
        for batch, (clouds, features) in zip(batches, map_in_threads(load, batches, 2), strict=True):
            probabilities.update(zip(batch, predict(model, clouds, features), strict=True))
            progress.update(len(batch))
    return np.array([probabilities[number] for number in samples])


def save_evaluation(folder: Path, results: Results | LocalisationResults, inputs: str) -> None:
    """`inputs` is a hash of all that the predictions depend on."""
    results.write_predictions(folder / PREDICTIONS)
    hashes = {"inputs": inputs, "predictions": file_hash(folder / PREDICTIONS)}
    record = {"checksum": CHECKSUM_PLACEHOLDER} | results.record() | {"hashes": hashes}
    write_output_text(folder / METRICS, json.dumps(record, indent=2) + "\n")


def saved_predictions(folder: Path, inputs: str, seeds: int) -> np.ndarray | None:
    """(seeds, clouds) ratings, if they were saved for the same `inputs` and are as they were written."""
    path = folder / PREDICTIONS
    if not path.is_file() or _record(folder).get("hashes") != {"inputs": inputs, "predictions": file_hash(path)}:
        return None
    columns = [Column(f"seed {seed}", required=True) for seed in range(seeds)]
    table = read_table(path, columns)
    return np.array([table.numbers(column.key) for column in columns])


def check_replaceable(folder: Path) -> None:
    """Refuse a folder that can't be written, or whose files are not an unedited evaluation's."""
    check_outputs({"--out": [folder / PREDICTIONS, folder / METRICS]})


def _record(folder: Path) -> dict[str, Any]:
    with suppress(PitqmmError):
        return read_json(folder / METRICS)
    return {}
