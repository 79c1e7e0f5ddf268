"""The local moments of the stimuli, cached on disk so that a run resumes and a refit renders nothing."""

import logging
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitqmm.common.files import written_aside
from pitqmm.reference.distortion import LocalMoments
from pitqmm.reference.pooling import compute_cell_weights
from pitqmm.reference.score import ReferenceScorer
from tools.reference_calibration.stimuli import Stimulus

_CELL_COUNT = 600

log = logging.getLogger(__name__)


class MomentTable(NamedTuple):
    """The arrays of `moments` end in (stimuli, cells). The cells were drawn by weight, so they count equally."""

    contents: np.ndarray
    conditions: np.ndarray
    moments: LocalMoments


def measure_stimuli(stimuli: Iterable[Stimulus], cache_directory: Path) -> MomentTable:
    get_scorer = lru_cache(1)(lambda load_original: ReferenceScorer(load_original()))
    names, rows = [], []
    for stimulus in stimuli:
        path = cache_directory / f"{stimulus.content}@{stimulus.condition}.npz"
        if not path.is_file():
            log.info(f"Measuring {path.stem}")
            scorer = get_scorer(stimulus.load_original)
            moments = _sample_cells(list(scorer.measure_version(stimulus.build_version())), scorer)
            with written_aside(path) as temporary_path, temporary_path.open("wb") as stream:
                np.savez(stream, *moments)
        with np.load(path) as arrays:
            rows.append(list(arrays.values()))
        names.append((stimulus.content, stimulus.condition))
    contents, conditions = np.array(names).T
    return MomentTable(contents, conditions, LocalMoments(*(np.stack(field, -2) for field in zip(*rows, strict=True))))


def _sample_cells(views: list[LocalMoments], scorer: ReferenceScorer) -> LocalMoments:
    cumulative = np.cumsum(compute_cell_weights([view.coverage for view in views], scorer.cameras), dtype=np.float64)
    cells = np.searchsorted(cumulative, (np.arange(_CELL_COUNT) + 0.5) / _CELL_COUNT * cumulative[-1])
    fields = ([array.reshape(*array.shape[:-2], -1) for array in field] for field in zip(*views, strict=True))
    return LocalMoments(*(np.concatenate(field, axis=-1)[..., cells] for field in fields))
