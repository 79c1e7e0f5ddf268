"""What an experiment's config may say: a training config, the folds, and the rows that vary it."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, PositiveInt

from pitqmm.cloud.recipe import STORED_DRAWS
from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import Settings, UserPath, digest, read_json
from pitqmm.training.config import TrainConfig, apply_overrides, find_config, load_config


class PublishedResults(Settings):
    """Metrics from a paper, to stand beside the user's."""

    protocol: str
    figures: dict[str, dict[str, dict[str, float]]]
    """By test dataset, method and metric."""


class Design(Settings):
    base: str
    """The training config: a name or a file. A training config by itself is an experiment with one row."""
    output: UserPath
    rows: dict[str, dict[str, Any]] = Field(default={"PIT-QMM": {}}, min_length=1)
    """Each row's name, and its overrides of the base. The other rows are compared with the first."""
    folds: tuple[PositiveInt, ...] | None = Field(default=None, min_length=1)
    """Null for all."""
    seeds: PositiveInt = STORED_DRAWS
    test: tuple[UserPath, ...] = ()
    """Other datasets' shards. With these, training takes all of its dataset, and there are no folds."""
    dataset: str | None = None
    """As for `pitqmm shard`. It is read to make shards that are missing, and for the full-reference rows."""
    root: UserPath | None = None
    projections: UserPath | None = None
    """As for `pitqmm shard --projections`."""
    scale: tuple[float, float] | None = None
    """For your own table: its worst score and its best."""
    content_from: str | None = None
    references: UserPath | None = None
    """A folder with each content's original, named after it. It adds the full-reference rows."""
    published: PublishedResults | None = None


class Row(NamedTuple):
    name: str
    folder: Path
    config: TrainConfig


def load_design(name: str, overrides: Sequence[str] = ()) -> tuple[Design, TrainConfig, list[Row]]:
    """The design, its base and its rows. Overrides that name no key of the design change the base."""
    values = read_json(find_config(name))
    if "base" not in values:
        values = {"base": name, "output": f"{load_config(name).output}-experiment"}
        values["rows"] = {f"PIT-QMM ({Path(name).stem})": {}}
    own = [each for each in overrides if re.split("[.=]", each)[0] in Design.model_fields]
    shared = [each for each in overrides if each not in own]
    if any(each.startswith(("stage2.fold=", "fold=")) for each in shared):
        raise PitqmmError("stage2.fold: an experiment runs all folds; choose some with folds=[1,2]")
    design = Design.parse(apply_overrides(values, own), name)
    base, rows = load_config(design.base, shared), []
    for number, (title, changes) in enumerate(design.rows.items(), 1):
        config = load_config(design.base, [*shared, *(f"{key}={json.dumps(value)}" for key, value in changes.items())])
        if not base.model.recipe.serves(config.model.recipe) and config.stage2.shards == base.stage2.shards:
            shards = Path(f"{base.stage2.shards}-{digest(config.model.recipe)[:8]}")
            config = config.model_copy(update={"stage2": config.stage2.model_copy(update={"shards": shards})})
        rows.append(Row(title, design.output / f"row{number}", config))
    if design.references and (design.test or not design.dataset):
        raise PitqmmError(f"{name}: references need dataset=NAME, and are not used across datasets")
    return design, base, rows
