"""The baselines that a model has to beat: trees on the same patches' statistics, and full-reference metrics."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from tqdm import tqdm

from pitqmm.cloud.sample import Sample
from pitqmm.cloud.statistics.local import group_statistics
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import write_text
from pitqmm.common.folders import only, walk
from pitqmm.common.parallel import cores, map_in_threads
from pitqmm.common.settings import digest, read_json
from pitqmm.data.dataset import Dataset, Item
from pitqmm.data.shards.reader import Shards
from pitqmm.evaluation.evaluate import tested
from pitqmm.evaluation.results import Results
from pitqmm.io.read import SUFFIXES
from pitqmm.ratings.contents import content_key
from pitqmm.reference.original import Original

_GROUPS = 256  # the first ones are spread over the whole patch
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_TRAINING_DRAWS = 3
_ROWS = {
    "d1_psnr": "Point-to-point PSNR",
    "d1_hausdorff_psnr": "Point-to-point Hausdorff PSNR",
    "d2_psnr": "Point-to-plane PSNR",
    "d2_hausdorff_psnr": "Point-to-plane Hausdorff PSNR",
    "y_psnr": "Y PSNR",
    "u_psnr": "U PSNR",
    "v_psnr": "V PSNR",
    "negated_pcqm": "Negated PCQM",
}
_LOSSLESS = 100.0  # dB, in place of infinity, which no correlation survives


class Split(NamedTuple):
    """A fold: samples of the training shards, and the shards and samples to test on."""

    number: int
    training: list[int]
    shards: Shards
    test: list[int]

    def results(self, predicted: np.ndarray, in_units: bool = True) -> Results:
        description, clouds = self.shards.description, tested(self.shards, self.test, self.number)
        return Results(description.name, description.labels, clouds, predicted, in_units=in_units)


def make_trees() -> ExtraTreesRegressor:
    return ExtraTreesRegressor(max_features=0.3, min_samples_leaf=2, random_state=0, n_jobs=cores())


class StatisticsBaseline:
    """It keeps its features and its last trees, which the test datasets of one experiment share."""

    def __init__(self, training: Shards, seeds: int) -> None:
        self._training, self._seeds = training, seeds
        self._features, self._trees = cache(self._measure), lru_cache(1)(self._fit)

    def results(self, splits: Sequence[Split]) -> Results:
        folds = []
        for split in splits:
            assert split.shards.description.scale
            unknown = self._features(split.shards)[split.test]
            predicted = self._trees(tuple(split.training)).predict(np.concatenate(unknown)).reshape(unknown.shape[:2])
            folds.append(split.results(split.shards.description.scale.from_five(predicted.T)))
        return Results.joined(folds)

    def _fit(self, samples: tuple[int, ...]) -> ExtraTreesRegressor:
        shards, known = self._training, self._features(self._training)[list(samples), :_TRAINING_DRAWS]
        assert shards.description.scale
        scores = shards.description.scale.to_five(np.array([shards.entries[number].mos for number in samples]))
        return make_trees().fit(np.concatenate(known), scores.clip(1, 5).repeat(known.shape[1]))

    def _measure(self, shards: Shards) -> np.ndarray:
        """(clouds, draws, features)."""
        draws, numbers = min(self._seeds, shards.packing.draws), range(len(shards.entries))

        def measure(number: int) -> list[np.ndarray]:
            return [summary_of(each, shards.recipe.patches) for each in shards.read(number).draws(draws, views=False)]

        rows = map_in_threads(measure, numbers, cores())
        return np.array(list(tqdm(rows, "local statistics", len(numbers), unit="cloud")))


def summary_of(sample: Sample, kinds: Sequence[str]) -> np.ndarray:
    """The mean and five quantiles of each statistic, for each kind of patch."""
    by_kind = defaultdict(list)
    for kind, patch in zip(kinds, sample.patches, strict=True):
        groups = patch.groups[:_GROUPS]
        stored = patch.statistics.astype(np.float32)
        by_kind[kind].append(stored if kind == "measured" else group_statistics(patch.xyz[groups], patch.rgb[groups]))
    pooled = map(np.concatenate, by_kind.values())
    return np.array([[values.mean(axis=0), *np.quantile(values, _QUANTILES, axis=0)] for values in pooled]).ravel()


def find_references(dataset: Dataset, folder: Path) -> list[tuple[Item, Path]]:
    """Each item, with the file below `folder` that is named after its content."""
    files = defaultdict(list)
    for file in walk(folder):
        if file.suffix.lower() in SUFFIXES:
            files[content_key(file.stem)].append(file)
    found = {item.content: only(item.content, files[content_key(item.content)]) for item in dataset.items}
    if absent := [content for content, path in found.items() if not path]:
        raise PitqmmError(f"{folder}: has no original for {', '.join(absent)}; each is named after its content")
    return [(item, path) for item in dataset.items if (path := found[item.content])]


def _compute_reference_metrics(original: Original, path: Path) -> dict[str, float | None]:
    """PCQM grows with the distortion, so it is negated. It is None for meshes and for clouds without colour."""
    version = original.index_version(path)
    metrics = asdict(original.compare(version)) | {"negated_pcqm": None}
    with suppress(PitqmmError):
        metrics["negated_pcqm"] = -original.compute_pcqm(version)
    return metrics


def full_reference_baselines(
    pairs: Sequence[tuple[Item, Path]], splits: Sequence[Split], cache: Path
) -> dict[str, Results]:
    """Each comparison takes seconds, so it is kept in `cache`."""
    names, original = {s.shards.entries[n].name for s in splits for n in s.test}, lru_cache(1)(Original)
    pairs = sorted((pair for pair in pairs if pair[0].name in names), key=lambda pair: pair[1])

    def measure(reference: Path, distorted: Path) -> dict[str, float | None]:
        files = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in (reference, distorted)]
        if not (path := cache / f"{digest(files, list(_ROWS))}.json").is_file():
            write_text(path, json.dumps(_compute_reference_metrics(original(reference), distorted)))
        return read_json(path)

    measured = {item.name: measure(reference, item.path) for item, reference in tqdm(pairs, "comparing")}
    rows = {}
    for key, title in _ROWS.items():
        if all(values[key] is not None for values in measured.values()):
            folds = (np.array([[measured[s.shards.entries[n].name][key] for n in s.test]]) for s in splits)
            results = [
                s.results(fold.clip(max=_LOSSLESS), in_units=False) for s, fold in zip(splits, folds, strict=True)
            ]
            rows[f"{title} (full reference)"] = Results.joined(results)
    return rows
