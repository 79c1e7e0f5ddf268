"""Tuning a model to a user's ratings, and measuring on unseen contents whether that helps.

Each fold tunes the starting model on the other contents and predicts its own. If those predictions beat the starting
model's, a last run learns from all the ratings.

A hundred ratings can teach a model new preferences, or make it forget what it knew, and no one strength of tuning
suits both cases. So two are tried, and each fold takes the one that did better on the other folds.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from pitqmm.cloud.recipe import STORED_DRAWS
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable, file_hash
from pitqmm.common.locks import acquire_lock
from pitqmm.common.settings import digest
from pitqmm.data.dataset import Dataset, Description
from pitqmm.data.shards.manifest import MANIFEST, Manifest
from pitqmm.data.shards.reader import Shards
from pitqmm.data.shards.writer import is_up_to_date, write_shards
from pitqmm.evaluation.evaluate import caveats, check_replaceable, predict_shards, save_evaluation, tested
from pitqmm.evaluation.inputs import model_for, open_data
from pitqmm.evaluation.results import Results, describe_difference
from pitqmm.model.card import RUN, WEIGHTS
from pitqmm.model.devices import gpu_fault
from pitqmm.model.pitqmm import expected_score
from pitqmm.model.source import check_pretrained
from pitqmm.ratings import metrics
from pitqmm.ratings.scale import Scale, detect_reversed_scale
from pitqmm.ratings.summary import Difference
from pitqmm.training.config import TrainConfig, load_config
from pitqmm.training.folder import Run
from pitqmm.training.ranks import release_memory, wanted_device
from pitqmm.training.run import Job
from pitqmm.training.start import require_deepspeed, train_on
from pitqmm.training.starting_model import StartingModel
from pitqmm.training.stopping import Stopped

log = logging.getLogger(__name__)

SROCC_MARGIN = 0.02
"""A model with a lower RMSE is still written if its SROCC is lower by no more than this."""
DEPTHS = {
    "whole": (),
    "last layers": ('stage2.frozen=["points."]', "stage2.learning_rate=0.001", "stage2.epochs=20"),
}
"""Overrides of the config `finetune`. The second leaves the point tokens as they are, and mostly fits the scale."""
_SET_HERE = ("start_from", "cache", "stage2.shards", "stage2.fold")
_SHOWN = {"srocc": "SROCC", "plcc": "PLCC", "rmse": "RMSE"}


@dataclass(frozen=True)
class Tuning:
    """Both sides' predictions for the same clouds, pooled over the folds."""

    before: Results
    after: Results
    depth: str = "whole"
    """Which of `DEPTHS` did better over all the folds."""
    model: Path | None = None
    """The tuned model's folder; None if tuning did not help."""

    @cached_property
    def differences(self) -> dict[str, Difference | None]:
        return self.after.differences(self.before)

    @property
    def objection(self) -> str | None:
        """Why the tuned model is not worth having, if it is not."""
        before, after = (side.summary.of_average.mean for side in (self.before, self.after))
        if after["srocc"] is None or (after["rmse"] or 0) >= self.after.column("label").std():
            return "the tuned model predicts unseen contents no better than the mean rating does"
        if after["srocc"] < (before["srocc"] or 0) - SROCC_MARGIN:
            return "the tuned model ranks unseen contents worse"
        if (after["rmse"] or 0) >= (before["rmse"] or 0):
            return "the tuned model's error on unseen contents is no lower"
        return None

    @property
    def verdict(self) -> str:
        if self.objection:
            return f"Tuning does not help: {self.objection}."
        srocc, rmse = self.differences["srocc"], self.differences["rmse"]
        gains = []
        if srocc and srocc.interval and srocc.interval[0] > 0:
            gains.append("ranks better")
        if rmse and rmse.interval and rmse.interval[1] < 0:
            gains.append("lies closer to the ratings")
        loss = f" Its SROCC is {-srocc.difference:.3f} lower." if srocc and srocc.difference < 0 else ""
        if not gains:
            return f"Tuning may help, but other contents could undo a gain of this size.{loss}"
        return f"Tuning helps: on unseen contents the model {' and '.join(gains)}.{loss}"

    def record(self) -> dict[str, Any]:
        sides = {"before": self.before, "after": self.after}
        return {
            "dataset": self.after.dataset,
            "clouds": self.after.summary.clouds,
            "contents": self.after.summary.contents,
            **{name: side.summary.of_average.model_dump(exclude={"folds"}) for name, side in sides.items()},
            "differences": {metric: each and each.model_dump() for metric, each in self.differences.items()},
            "depth": self.depth,
            "helps": not self.objection,
            "verdict": self.verdict,
            "model": self.model and str(self.model),
            "notes": (*self.after.notes, *self.before.scale_notes),
        }

    def describe(self) -> str:
        summary, rows = self.after.summary, [("", "before", "after", "change")]
        for key, heading in _SHOWN.items():
            before, after = (side.describe_metric(side.summary.of_average, key) for side in (self.before, self.after))
            rows.append((heading, before, after, describe_difference(self.differences[key])))
        return "\n".join(
            [
                f"{self.after.dataset}: {summary.clouds:,} clouds of {summary.contents} contents, against "
                f"{self.after.labels}. Each is scored by a model that never saw its content.",
                *(f"  {heading:7}{before:26}{after:26}{change}" for heading, before, after, change in rows),
                "In brackets: 95% intervals over contents.",
                *self.after.notes,
                *self.before.scale_notes,
                self.verdict,
            ]
        )


def finetune(
    ratings: str | PathLike[str],
    scale: tuple[float, float] | Scale | None = None,
    *,
    model: str | PathLike[str] = "starter",
    out: str | PathLike[str] | None = None,
    root: str | PathLike[str] | None = None,
    partial: bool = False,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    content_from: str | None = None,
    overrides: Sequence[str] = (),
    ranks: int = 1,
) -> Tuning:
    """Tune `model` to a table of ratings, a dataset or shards. Called again, it carries on where it stopped.

    `scale` is a table's worst and best score, and `overrides` change the config `finetune`. The other keywords are
    those of the command. A signal during training raises `Stopped`.
    """
    require_deepspeed()
    start = Path(model).expanduser()
    scale = scale if scale is None or isinstance(scale, Scale) else Scale.from_ends(*scale)
    options = {"partial": partial, "scale": scale, "columns": columns, "sheet": sheet, "content_from": content_from}
    data = open_data(fspath(ratings), start, Path(root) if root else None, **options)
    description = Manifest.read(data / MANIFEST).description if isinstance(data, Path) else data.description
    configs = _configs(start, data, description, out, overrides)
    output = configs["whole"].output
    with acquire_lock(output / ".finetune.lock", f"{output}: another job is tuning here; wait for it, or stop it"):
        if isinstance(data, Dataset):
            _make_shards(data, configs["whole"])
        _check_output(configs, ranks)
        tuning = cross_validate(configs, ranks)
        for side, results in (("before", tuning.before), ("after", tuning.after)):
            save_evaluation(output / side, results, digest(configs))
        if tuning.objection:
            return tuning
        log.info(f"Tuning on all the ratings ({tuning.depth})")
        if not train_on(ranks, configs[tuning.depth]):
            raise Stopped
    return replace(tuning, model=output / "model")


def cross_validate(configs: Mapping[str, TrainConfig], ranks: int = 1) -> Tuning:
    """The starting model's predictions, and those of the folds' models, on the contents that it has not seen."""
    config = configs["whole"]
    start, shards = StartingModel.of(config), Shards(config.stage2.shards, "rating", config.model.recipe)
    assert start is not None
    seen, folds = start.seen_in(shards), shards.description.folds_of(config.stage2.folds)
    if not (unseen := shards.without(seen)):
        raise PitqmmError(
            f"{start.name}: was trained on all these contents, so a gain could not be measured; "
            "start from the model that it was tuned from"
        )
    fold_of = {content: fold for fold, contents in enumerate(folds) for content in contents}
    samples = [number for number in unseen if shards.entries[number].content in fold_of]
    log.info(f"Scoring the clouds with {start.name}")
    by_sample = [_scores(start.folder, shards, samples, config)]
    clouds = tested(shards, samples, 1)
    initial_scores = np.array([by_sample[0][index] for index in samples])
    initial_srocc = metrics.srocc(initial_scores, np.array([cloud.label for cloud in clouds]))
    for note in detect_reversed_scale(initial_srocc, len(clouds)):  # before the folds, which take most of the time
        log.warning(f"warning: {note}")
    for depth, each in configs.items():
        log.info(f"Tuning in {len(folds)} folds ({depth})")
        by_sample.append(predict_folds(each, shards, samples, ranks))
    scores = np.array([[each[number] for number in samples] for each in by_sample])
    errors = (scores[1:] - [cloud.label for cloud in clouds]) ** 2
    chosen = best_on_other_folds(errors, np.array([fold_of[cloud.content] for cloud in clouds]))
    depth = list(configs)[errors.mean(axis=1).argmin()]

    notes = caveats(shards, start.contents, samples)
    if seen:
        notes += (f"{len(seen)} contents are not tested, since {start.name} was trained on them.",)
    if len(configs) > 1:
        listed = ", ".join(
            f"{name} {error:.3f}" for name, error in zip(configs, errors.mean(axis=1) ** 0.5, strict=True)
        )
        notes += (f"RMSE by what is tuned: {listed}. Each fold took what did better on the other folds.",)
    before = Results(shards.description.name, shards.description.labels, clouds, scores[:1], notes)
    return Tuning(before, replace(before, predicted=np.choose(chosen, scores[1:])[None]), depth)


def best_on_other_folds(errors: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """For each cloud, the row of (rows, clouds) `errors` that is least outside its fold; the first without any."""
    best = {fold: errors[:, folds != fold].sum(axis=1).argmin() for fold in set(folds)}
    return np.array([best[fold] for fold in folds])


def predict_folds(config: TrainConfig, shards: Shards, samples: Sequence[int], ranks: int = 1) -> dict[int, float]:
    """Each sample's score from a run of the config that leaves its fold out."""
    start, folds = StartingModel.of(config), shards.description.folds_of(config.stage2.folds)
    scores: dict[int, float] = {}
    # The runs' folder is named after all that decides them, so that corrected ratings never meet stale ones.
    key = digest(config.stage2, config.seed, config.model, shards.identity, start and file_hash(start.folder / WEIGHTS))
    for fold, contents in enumerate(folds, 1):
        if left_out := [number for number in samples if shards.entries[number].content in contents]:
            log.info(f"Fold {fold} of {len(folds)}")
            output, stage = config.output / "folds" / key / str(fold), config.stage2.model_copy(update={"fold": fold})
            if not train_on(ranks, config.model_copy(update={"output": output, "stage2": stage})):
                raise Stopped
            scores |= _scores(output / "model", shards, left_out, config)
    return scores


def _scores(model: Path, shards: Shards, samples: Sequence[int], config: TrainConfig) -> dict[int, float]:
    """In the ratings' units, and averaged over the draws as `pitqmm score` averages them."""
    assert shards.description.scale
    draws, settings = min(shards.recipe.usual_draws, shards.packing.draws), config.model
    options = {"backbone": settings.backbone, "point_encoder": settings.point_encoder.weights}
    device = "cpu" if wanted_device(config.engine) == "cpu" else None
    scores = expected_score(predict_shards(model, shards, samples, draws, options | {"device": device})).mean(axis=1)
    release_memory()
    return dict(zip(samples, shards.description.scale.from_five(scores), strict=True))


def _configs(
    start: Path, data: Dataset | Path, about: Description, out: str | PathLike[str] | None, overrides: Sequence[str]
) -> dict[str, TrainConfig]:
    """By depth. This refuses all that can be refused before the clouds are read."""
    if about.task != "rating":
        raise PitqmmError(f"{about.name}: is a {about.task} set; tune on it with `pitqmm train` and start_from")
    model_for(start, about)
    if taken := [key for key in _SET_HERE if any(each.startswith(f"{key}=") for each in overrides)]:
        raise PitqmmError(f"{taken[0]}: finetune sets this by itself; leave it out")
    own = {"start_from": fspath(start), "output": fspath(out or Path("runs", f"{about.name}-tuned"))}
    if fault := gpu_fault():
        log.warning(f"Using the CPU: {fault}")
        own["engine.device"] = "cpu"
    configs = {}
    for depth, changes in DEPTHS.items():
        config = load_config(
            "finetune", [*(f"{key}={json.dumps(to)}" for key, to in own.items()), *changes, *overrides]
        )
        shards = data if isinstance(data, Path) else config.output / "shards"
        stage = config.stage2.model_copy(update={"shards": shards})
        configs[depth] = config.model_copy(update={"stage2": stage, "cache": config.output / "cache"})
        if not config.model.recipe.patches:  # it has no point tokens to leave as they are
            break
    about.folds_of(config.stage2.folds)
    StartingModel.of(config)
    check_pretrained(config.model)
    check_writable(config.output)
    return configs


def _check_output(configs: Mapping[str, TrainConfig], ranks: int) -> None:
    """Refuse the last run's folder, if it must be, before the folds take their time."""
    output = configs["whole"].output
    frozen = Run.read(output / RUN).config.stage2.frozen if (output / RUN).is_file() else ()
    Job(next((each for each in configs.values() if each.stage2.frozen == frozen), configs["whole"]), ranks)
    for side in ("before", "after"):
        check_replaceable(output / side)


def _make_shards(dataset: Dataset, config: TrainConfig) -> None:
    folder, recipe = config.stage2.shards, config.model.recipe
    if len({item.mos for item in dataset.items}) < 2:
        raise PitqmmError(f"{dataset.description.name}: all the clouds have one score; check its column (--column)")
    if (config.output / RUN).is_file() and (folder / MANIFEST).is_file() and not is_up_to_date(dataset, folder):
        raise PitqmmError(
            f"{config.output}: holds a model for other ratings or clouds than these; choose another --out"
        )
    write_shards(dataset, folder, recipe, max(recipe.usual_draws, STORED_DRAWS))
