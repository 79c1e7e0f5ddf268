"""The search of a mesh's grid of settings, whose axes are geometry, texture size and texture quality.

Two facts prune it. A setting that fails excludes those that are coarser on every axis. And a file's size is the sum of
its geometry's and its images', so each trial measures one level of both, and bounds the sizes of untried combinations.
"""

from collections.abc import Sequence

import numpy as np

from pitqmm.reference.sweep.mesh_levels import ORIGINAL_TEXTURES
from pitqmm.reference.sweep.trials import Setting, TrialRunner

SCORE_MARGIN = 0.03
"""The most by which a setting is assumed to outscore a finer one."""
SIZE_TOLERANCE = 0.02
"""A setting that can't be this much smaller than the best is not tried."""
_SIZE_RATIOS = np.array([0.75, 0.3, 0.62])
"""The typical effect on bytes of one step along each axis. It only orders the trials."""


def search_grid(settings: Sequence[Setting], runner: TrialRunner) -> None:
    """Run trials until no untried setting could be smaller than the best, and pass."""
    coordinates = np.array([setting.strengths for setting in settings])
    is_coarser = (coordinates[:, None] >= coordinates[None]).all(axis=2)  # [i, j]: i is at least as coarse as j
    geometry, images = (
        _SizeModel(coordinates[:, :1], _SIZE_RATIOS[:1]),
        _SizeModel(coordinates[:, 1:], _SIZE_RATIOS[1:]),
    )
    is_candidate = np.ones(len(settings), bool)
    while is_candidate.any():
        index = _choose_index(np.flatnonzero(is_candidate), is_coarser, geometry.estimates + images.estimates)
        trial = runner.run_trial(settings[index])
        geometry.add_measurement(index, trial.byte_count - trial.image_byte_count)
        images.add_measurement(index, trial.image_byte_count)
        is_candidate[index] = False
        if trial.score is None or trial.score < runner.min_score - SCORE_MARGIN:
            is_candidate &= ~is_coarser[:, index]
        if runner.best:
            is_candidate &= geometry.lower_bounds + images.lower_bounds < (1 - SIZE_TOLERANCE) * runner.best.byte_count


def _choose_index(candidates: np.ndarray, is_coarser: np.ndarray, estimated_sizes: np.ndarray) -> int:
    """Return the candidate that is expected to exclude the most others, whether it passes or fails."""
    sizes = estimated_sizes[candidates]
    excluded_on_pass = (sizes[:, None] >= sizes[None]).sum(axis=0)
    excluded_on_failure = is_coarser[np.ix_(candidates, candidates)].sum(axis=0)
    return int(candidates[np.argmax(excluded_on_pass * excluded_on_failure)])


class _SizeModel:
    """What the trials so far imply about the bytes of one part of each setting's file: its geometry or its images."""

    def __init__(self, coordinates: np.ndarray, ratios: np.ndarray) -> None:
        self._coordinates = coordinates
        # The original images can be smaller than re-encoded ones, so no other level bounds their size.
        self._is_ordered = np.array([tuple(row) != ORIGINAL_TEXTURES for row in coordinates])
        self._relative_sizes = (ratios ** np.maximum(coordinates, 0)).prod(axis=1)
        self._distances = np.full(len(coordinates), np.inf)
        self.estimates = self._relative_sizes.copy()
        self.lower_bounds = np.zeros(len(coordinates))

    def add_measurement(self, index: int, byte_count: int) -> None:
        """An estimate is extrapolated from the nearest measured level."""
        offsets = self._coordinates[index] - self._coordinates
        distances = np.abs(offsets).sum(axis=1)
        is_bounded = (offsets >= 0).all(axis=1) & self._is_ordered & (self._distances > 0)
        self.lower_bounds[is_bounded] = np.maximum(self.lower_bounds[is_bounded], byte_count)
        self.lower_bounds[distances == 0] = byte_count
        is_nearer = distances < self._distances
        self.estimates[is_nearer] = byte_count * self._relative_sizes[is_nearer] / self._relative_sizes[index]
        self._distances[is_nearer] = distances[is_nearer]
