"""Least squares of the score's parameters on the conditions' mean scores."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from pitqmm.reference.calibration import Parameters
from pitqmm.reference.distortion import compute_distortion
from pitqmm.reference.pooling import IDENTICAL_SCORE, convert_to_damage, pool_distortion
from tools.reference_calibration.moments import MomentTable
from tools.reference_calibration.ratings import MeanRating

_PANEL_WEIGHTS = {"ICIP2020": 6, "M-PCCD": 3, "SJTU-PCQA": 3, "WPC": 3, "BASICS": 1.5, "DHHQA": 0.3}
"""Per condition; the default is 1. The mesh studies' settings are less certain, and ICIP2020 has few conditions."""
_CONTENT_WEIGHT = 0.3
"""Of the spread among a condition's contents, part of which is real masking, against the error of their mean."""
_POWER_PRIOR, _CEILING_PRIOR = 0.1, 0.33
"""The residual per unit by which a panel's log power and its ceiling depart from the starter's scale."""


class PanelAgreement(NamedTuple):
    """Against transferred labels: the mean SROCC within a content, and the SROCC and RMSE over all contents."""

    stimulus_count: int
    within_srocc: float
    pooled_srocc: float
    rmse: float


class Fitter:
    """Pairs each stimulus with each panel's mean for its condition."""

    def __init__(self, table: MomentTable, ratings: list[MeanRating]) -> None:
        self._table, self._panels = table, sorted({rating.panel for rating in ratings})
        pairs = [
            (stimulus, index, self._panels.index(rating.panel))
            for index, rating in enumerate(ratings)
            for stimulus in np.flatnonzero(table.conditions == rating.condition)
        ]
        self._stimuli, self._rating_indices, self._panel_indices = np.array(pairs).T
        self._labels, self._powers = np.array([(r.quality, r.power) for r in ratings])[self._rating_indices].T
        self._labels = self._labels.clip(0, 1)
        panel_weights = np.array([_PANEL_WEIGHTS.get(panel, 1) for panel in self._panels])[self._panel_indices]
        self._weights = panel_weights / np.maximum(np.bincount(self._rating_indices), 3)[self._rating_indices]

    def predict_quality(self, parameters: Parameters) -> np.ndarray:
        """For each stimulus, from 0 to 1."""
        distortion = compute_distortion(self._table.moments, parameters)
        return 1 - convert_to_damage(pool_distortion(distortion, np.array(1 / distortion.shape[-1])), parameters)

    def fit_parameters(self, is_training: np.ndarray) -> Parameters:
        """`is_training` selects stimuli. Each panel's power and ceiling are fitted too, and then discarded."""
        names, rows = list(Parameters.model_fields), is_training[self._stimuli]
        ratings, weights = self._rating_indices[rows], np.sqrt(self._weights[rows] / self._weights[rows].sum())
        predict = lru_cache(16)(
            lambda *values: self.predict_quality(Parameters(**dict(zip(names, values, strict=True))))
        )

        def compute_residuals(vector: np.ndarray) -> np.ndarray:
            log_powers, ceilings = vector[len(names) :].reshape(2, -1)
            quality = predict(*np.exp(vector[: len(names)]).tolist())[self._stimuli]
            powers = self._powers * np.exp(log_powers[self._panel_indices])
            errors = ((1 + ceilings[self._panel_indices]) * quality ** (1 / powers) - self._labels)[rows]
            errors *= IDENTICAL_SCORE - 1
            means = np.bincount(ratings, errors)[ratings] / np.bincount(ratings)[ratings]
            spreads = np.sqrt(_CONTENT_WEIGHT) * (errors - means)
            return np.concatenate(
                [weights * means, weights * spreads, _POWER_PRIOR * log_powers, _CEILING_PRIOR * ceilings]
            )

        def compute_jacobian(vector: np.ndarray) -> np.ndarray:
            """With an absolute step that the float32 moments resolve."""
            base = compute_residuals(vector)
            return np.transpose(
                [(compute_residuals(vector + step) - base) / 1e-3 for step in 1e-3 * np.eye(len(vector))]
            )

        start = np.concatenate([np.log([value for _, value in Parameters()]), np.zeros(2 * len(self._panels))])
        solution = least_squares(compute_residuals, start, compute_jacobian, ftol=1e-4).x
        return Parameters(**{name: float(f"{np.exp(log):.3g}") for name, log in zip(names, solution, strict=False)})

    def measure_agreement(self, quality: np.ndarray) -> dict[str, PanelAgreement]:
        """`quality` is for each stimulus. The RMSE is on the starter's scale."""
        agreements = {}
        for index, panel in enumerate(self._panels):
            rows = self._panel_indices == index
            predicted, labels = quality[self._stimuli[rows]], self._labels[rows] ** self._powers[rows]
            contents = self._table.contents[self._stimuli[rows]]
            within = [spearmanr(predicted[contents == name], labels[contents == name])[0] for name in set(contents)]
            rmse = (IDENTICAL_SCORE - 1) * np.sqrt(np.mean(np.square(predicted - labels)))
            agreements[panel] = PanelAgreement(
                len(labels), float(np.mean(within)), spearmanr(predicted, labels)[0], rmse
            )
        return agreements
