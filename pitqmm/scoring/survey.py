"""The statistics that a cloud's causes and heat map are read from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.sample import Sample, prepare_draws
from pitqmm.cloud.statistics.bulk import Bulk, find_bulk
from pitqmm.cloud.statistics.measured import Measurer
from pitqmm.common.errors import PitqmmError
from pitqmm.io.cloud import Cloud

RECIPE = Recipe.parse("measured", "recipe")
_OWN_DRAWS, _PLACES_ANYWHERE = 8, 128


class Survey(NamedTuple):
    bulk: Bulk
    places: np.ndarray
    """(n, 3), in the bulk's frame."""
    statistics: np.ndarray
    """(n, width) float16, at places on well-filled voxels."""
    anywhere: np.ndarray
    """The statistics at a few more places, drawn from all voxels."""
    coloured: bool


def prepare_and_survey(cloud: Cloud, recipe: Recipe, seeds: Sequence[int]) -> tuple[list[Sample], Survey | None]:
    """A recipe that measures as the starter's does gives the survey almost for free. Others measure the cloud anew.

    There is no survey of points along a line, which only those others accept.
    """
    if not recipe.is_measured or recipe.turn_to_axes or recipe.group_size != RECIPE.group_size:
        samples = prepare_draws(cloud, recipe, seeds)
        try:
            return samples, prepare_and_survey(cloud, RECIPE, range(_OWN_DRAWS))[1]
        except PitqmmError:
            return samples, None
    measurer = Measurer(find_bulk(cloud))
    samples = prepare_draws(cloud, recipe, seeds, measurer=measurer)
    patches = [patch for sample in samples for patch in sample.patches]
    places, statistics = np.vstack([each.xyz for each in patches]), np.vstack([each.statistics for each in patches])
    anywhere = survey_anywhere(measurer)
    return samples, Survey(measurer.bulk, places, statistics, anywhere, cloud.rgb is not None)


def survey_anywhere(measurer: Measurer) -> np.ndarray:
    return measurer.measure(_PLACES_ANYWHERE, RECIPE.group_size, 0, anywhere=True)[2]
