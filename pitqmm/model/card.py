"""The schema of `model.json`, and the lookup of model directories. This module does not import torch."""

from pathlib import Path
from typing import Literal

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings
from pitqmm.common.tasks import Task
from pitqmm.model.answers import Wording
from pitqmm.model.config import ModelConfig
from pitqmm.ratings.scale import Scale

CARD = "model.json"
WEIGHTS = "weights.safetensors"
RUN = "run.json"
"""The file that identifies a run directory. A finished run has its model in the subdirectory `model`."""
STARTER = Path(__file__).parents[1] / "scoring" / "starter"
SHIPPED_MODEL_DIRECTORIES: dict[Task, Path] = {
    "rating": Path(__file__).parents[1] / "compat" / "rating_model",
    "localisation": Path(__file__).parent / "locator",
}
"""The PIT-QMM model that the name `starter` refers to, for each task."""


class TrainingData(Settings):
    ADDED_KEYS = ("inherited_contents", "external_views")

    dataset: str
    labels: str
    """The type of the labels, such as "MOS" or "pseudo-MOS"."""
    scale: Scale | None
    shards: str
    fold: int | None
    contents: tuple[str, ...]
    """The names of the training and validation contents."""
    clouds: tuple[str, ...]
    """The names of their clouds, which let evaluation detect leakage even if the contents are renamed."""
    ranges: dict[str, tuple[float, float]]
    """The training range of each statistic of the out-of-distribution check; empty without point groups."""
    inherited_contents: tuple[str, ...] = ()
    """The training contents of the `start_from` model."""
    external_views: bool = False
    """Whether training used pre-rendered projections, which differ from the views that scoring renders."""


class Card(Settings):
    format_version: Literal[1] = 1
    model: ModelConfig
    pretrained: dict[str, str]
    """The fingerprints of the pretrained weights that training started from."""
    wording: Wording
    data: TrainingData


def is_starter(path: Path) -> bool:
    """Return whether `path` is `starter`, and the working directory has no model or run of that name."""
    return path == Path("starter") and not any(any(path.glob(pattern)) for pattern in (CARD, RUN, f"*/{CARD}"))


def find_model(path: Path, task: Task = "rating") -> Path:
    """Return the first of `path`, `path/model` and `path/task` that contains a model card."""
    if is_starter(path):
        return SHIPPED_MODEL_DIRECTORIES[task]
    for directory in (path.parent if path.name in (CARD, WEIGHTS) else path, path / "model", path / task):
        if (directory / CARD).is_file():
            return directory
    if (path / RUN).is_file():
        raise PitqmmError(f"{path}: this run has not finished; repeat its training command to resume it")
    if not path.exists():
        raise PitqmmError(f"{path}: no such model directory or run; check the path")
    raise PitqmmError(f"{path}: not a model directory or a finished run: there is no {CARD}")
