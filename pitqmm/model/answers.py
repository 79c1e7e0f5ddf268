"""The prompt templates of Table 1, the five quality levels, and conversions between answers and scores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pitqmm.common.settings import Settings
from pitqmm.common.tasks import NO_DISTORTION, Task

LEVELS = ("bad", "poor", "fair", "good", "excellent")
LEVEL_SCORES = np.arange(1.0, 6.0)
_MIN_MODE_MARGIN = 0.02  # large enough to survive rounding to whole percentages

TEMPLATE_FIELDS: dict[tuple[Task, str], dict[str, Any]] = {
    ("rating", "paper"): {},
    ("rating", "short"): {"task": "", "question": "Quality?", "answer": "It is"},
    ("localisation", "paper"): {
        "task": "",
        "question": "Can you identify the nature and location of the distortion?",
        "answer": "The point cloud shows",
    },
    ("localisation", "short"): {"task": "", "question": "Distortion?", "answer": "It shows"},
}
"""The non-default template fields for each (`model.task`, `model.wording`)."""


class Wording(Settings):
    """The prompt template, stored in the model card. The defaults are from Table 1 of the paper."""

    task: str = (
        "This is a point cloud rated for quality. "
        "It was displayed to a human in a single stimulus setup with absolute category ratings."
    )
    setup: str = ""
    """The dataset's psychometric and rendering context."""
    question: str = "Can you rate the quality of the point cloud?"
    answer: str = "The quality of the point cloud is"
    distortions: tuple[str, ...] = ()
    """The distortion types that a localisation model predicts; empty for a rating model."""

    @property
    def localisation_classes(self) -> list[tuple[str, int] | None]:
        """The (distortion, octant) of each localisation answer. The first, None, means no local distortion."""
        return [None, *((distortion, octant) for distortion in self.distortions for octant in range(1, 9))]

    @property
    def answers(self) -> list[str]:
        """The text of every valid answer, in class order."""
        if not self.distortions:
            return [f"{self.answer} {level}." for level in LEVELS]
        suffixes = (
            f"{label[0].replace('_', ' ')} in octant {label[1]}" if label else "no local distortion"
            for label in self.localisation_classes
        )
        return [f"{self.answer} {suffix}." for suffix in suffixes]


def level_of(score: float) -> int:
    """Return the index of the fifth of [1, 5] that contains `score` (section 3.3.1). Upper bounds are inclusive."""
    return int(np.clip(np.ceil(round((score - 1) / 0.8, 9)) - 1, 0, 4))


def peaking_at_level(probabilities: np.ndarray) -> np.ndarray:
    """Return (5,) probabilities with the mean of `probabilities`, whose mode is the level that contains that mean.

    Soft targets split a score between the two nearest integers, so their mode changes at 1.5, 2.5, 3.5 and 4.5, while
    the score's level changes at 1.8, 2.6, 3.4 and 4.2. Where the two differ, `probabilities` is interpolated, as little
    as necessary, towards a distribution over the score's level and a level two indices away.
    """
    score = float(probabilities @ LEVEL_SCORES)
    level = level_of(score)
    if probabilities.argmax() == level:
        return probabilities
    second_level = int(np.clip(level + (2 if score >= LEVEL_SCORES[level] else -2), 0, 4))
    target = np.zeros(len(LEVELS))
    target[second_level] = (score - LEVEL_SCORES[level]) / (second_level - level)
    target[level] = 1 - target[second_level]
    margins = np.delete(probabilities[level] - probabilities, level)
    target_margins = np.delete(target[level] - target, level)
    is_below_minimum = margins < _MIN_MODE_MARGIN
    weight = ((_MIN_MODE_MARGIN - margins[is_below_minimum]) / (target_margins - margins)[is_below_minimum]).max()
    return probabilities + weight * (target - probabilities)


def soft_target(score: float, votes: ArrayLike = ()) -> np.ndarray:
    """Return (5,) level probabilities whose mean is `score`, clipped to [1, 5], and whose shape follows `votes`."""
    score, votes = float(np.clip(score, 1, 5)), np.asarray(votes, float)
    deviations = votes - votes.mean() if votes.size else np.zeros(1)
    # The mean of `votes` may differ from `score`. Centre the votes on `score`, and scale them to stay within [1, 5].
    max_scales = [
        (bound - score) / deviation
        for bound, deviation in ((1, deviations.min()), (5, deviations.max()))
        if abs(deviation) > 1e-9
    ]
    centred_votes = score + deviations * np.clip(min(max_scales, default=1), 0, 1)
    return np.maximum(0, 1 - np.abs(centred_votes[:, None] - LEVEL_SCORES)).mean(axis=0)


def likeliest_finding(
    probabilities: np.ndarray, template: Wording, is_populated: np.ndarray
) -> tuple[str, int | None, float]:
    """Return (distortion, octant, probability), given the `probabilities` of `template.localisation_classes`.

    The octant is selected first, by its marginal probability, so that similar distortions do not compete.
    `is_populated` is (8,) bool; octants without points are excluded.
    """
    probabilities = probabilities * [not label or is_populated[label[1] - 1] for label in template.localisation_classes]
    probabilities = probabilities / probabilities.sum()
    clean_probability, joint_probabilities = probabilities[0], probabilities[1:].reshape(-1, 8)
    octant_probabilities = joint_probabilities.sum(axis=0)
    if clean_probability >= octant_probabilities.max():
        return NO_DISTORTION, None, float(clean_probability)
    octant_index = int(octant_probabilities.argmax())
    distortion_index = int(joint_probabilities[:, octant_index].argmax())
    probability = float(joint_probabilities[distortion_index, octant_index])
    return template.distortions[distortion_index], octant_index + 1, probability
