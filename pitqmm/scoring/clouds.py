"""One task's network at work on point clouds."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.octants import octant_bounds
from pitqmm.cloud.sample import Sample, prepare_draws
from pitqmm.cloud.statistics.bulk import require_enough_points
from pitqmm.cloud.statistics.ranges import out_of_range
from pitqmm.cloud.statistics.scenes import scene_marks
from pitqmm.common.tasks import Task
from pitqmm.io.cloud import Cloud
from pitqmm.model.answers import LEVELS, level_of, likeliest_finding, peaking_at_level
from pitqmm.model.card import TrainingData
from pitqmm.model.pitqmm import expected_score
from pitqmm.model.predict import clouds_per_batch, predict
from pitqmm.model.store import load_model, load_untrained
from pitqmm.scoring.cause_network import CauseNetwork
from pitqmm.scoring.causes import causes_of
from pitqmm.scoring.choice import Choice
from pitqmm.scoring.heat_map import heat_map_of
from pitqmm.scoring.results import Finding, HeatMap, Score
from pitqmm.scoring.survey import Survey, prepare_and_survey

_EXTERNAL_VIEWS_MARK = "rendered differently (by pitqmm, not as external projections)"


class Prepared(NamedTuple):
    samples: list[Sample]
    marks: tuple[str, ...]
    bounds: np.ndarray | None
    dropped: int
    survey: Survey | None
    cloud: Cloud | None
    """Only where the caller wants a heat map."""


class CloudJudge:
    def __init__(self, choice: Choice, task: Task, options: dict[str, str | None]) -> None:
        self._choice, self._task = choice, task
        self.data: TrainingData | None = None
        if folder := choice.folder(task):
            self.model, card = load_model(folder, **options)
            self.data = card.data
        else:
            self.model = load_untrained(choice.name, options.get("device"))
        self.batch_size = clouds_per_batch(self.model)

    def prepare(self, cloud: Cloud, seed: int, draws: int | None, with_map: bool) -> Prepared:
        settings = self.model.settings
        seeds = range(seed, seed + (settings.recipe.usual_draws if draws is None else draws))
        if not settings.recipe.is_measured:  # finding the bulk checks this by itself
            require_enough_points(cloud.xyz)
        if self._task == "rating":
            (samples, survey), bounds = prepare_and_survey(cloud, settings.scoring_recipe, seeds), None
        else:
            samples, survey = prepare_draws(cloud, settings.scoring_recipe, seeds), None
            bounds = octant_bounds(cloud.xyz)
        bulk, ranges = samples[0].bulk, self.data.ranges if self.data else {}
        marks = scene_marks(bulk) if bulk else out_of_range(samples[0].patches, ranges)
        if self.data and self.data.external_views:
            marks += (_EXTERNAL_VIEWS_MARK,)
        dropped = cloud.dropped + (bulk.dropped if bulk else 0)
        return Prepared(samples, marks, bounds, dropped, survey, cloud if with_map else None)

    def judge(self, batch: list[Prepared]) -> list[Score | tuple[Score, HeatMap] | Finding]:
        conclude = self._score_and_map if self._task == "rating" else self._finding
        return [conclude(draws, each) for draws, each in zip(self._probabilities(batch), batch, strict=True)]

    def _probabilities(self, batch: list[Prepared]) -> Iterable[np.ndarray]:
        if self._choice.folder(self._task):
            return predict(self.model, [each.samples for each in batch])
        return (predict(self.model, [[Sample(view[None], ())] for view in b.samples[0].views])[:, 0] for b in batch)

    @cached_property
    def _cause_network(self) -> CauseNetwork:
        return CauseNetwork.load(self._choice.causes)

    def _score_and_map(self, draws: np.ndarray, prepared: Prepared) -> Score | tuple[Score, HeatMap]:
        score = self._score(draws, prepared)
        if prepared.cloud is None:
            return score
        return score, heat_map_of(prepared.cloud, score.score, prepared.survey, self._cause_network)

    def _score(self, draws: np.ndarray, prepared: Prepared) -> Score:
        scores, probabilities = expected_score(draws), draws.mean(axis=0)
        if self.model.settings.recipe.is_measured:  # the starter's kind; the paper's stay as they are
            probabilities = peaking_at_level(probabilities)
        shares = dict(zip(LEVELS, probabilities.tolist(), strict=True))
        score, spread = float(scores.mean()), float(scores.std(ddof=len(scores) > 1))
        level, causes = LEVELS[level_of(score)], causes_of(score, prepared.survey, self._cause_network)
        return Score(score, level, spread, shares, prepared.marks, self._choice.name, prepared.dropped, causes)

    def _finding(self, draws: np.ndarray, prepared: Prepared) -> Finding:
        assert prepared.bounds is not None
        wording, populated = self.model.prompt.wording, np.isfinite(prepared.bounds[:, 0, 0])
        distortion, octant, confidence = likeliest_finding(draws.mean(axis=0), wording, populated)
        bounds = prepared.bounds[octant - 1].tolist() if octant else None
        return Finding(distortion, octant, bounds, confidence, prepared.marks, self._choice.name)
