"""What `--model` means. Finding out needs no torch, so that a mistake is named at once."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

from pitqmm.common.errors import PitqmmError
from pitqmm.common.settings import read_json
from pitqmm.common.tasks import TASKS, Task
from pitqmm.model.card import CARD, STARTER, WEIGHTS, Card, find_model, is_starter

CAUSE_WEIGHTS = Path("causes", WEIGHTS)
"""Within a starter's folder."""
ONE_ALIGN = "q-future/one-align"


class Choice(NamedTuple):
    name: str
    folders: dict[Task, Path | None]
    """A model folder for each task that it can do; None for one-align, untrained."""
    causes: Path = STARTER / CAUSE_WEIGHTS
    """The cause network: the shipped one, unless the folder has its own."""

    def folder(self, task: Task) -> Path | None:
        if task not in self.folders:
            command = "score" if task == "localisation" else "locate"
            raise PitqmmError(f"{self.name}: is not a {task} model; it is for `pitqmm {command}`")
        return self.folders[task]


def choose(model: str | PathLike[str] | None) -> Choice:
    """The starter; a model folder or a run; a folder with one for each task; or one-align, by its Hub id or folder."""
    path = STARTER if model is None or is_starter(Path(model)) else Path(model).expanduser()
    name = "starter" if path == STARTER else str(path)
    if pair := {task: path / task for task in TASKS if (path / task / CARD).is_file()}:
        own = path / CAUSE_WEIGHTS
        return Choice(name, dict(pair), own if own.exists() else STARTER / CAUSE_WEIGHTS)
    published = (path / "config.json").is_file() and read_json(path / "config.json").get("model_type") == "mplug_owl2"
    if published or path.as_posix().partition("@")[0] == ONE_ALIGN:
        return Choice(path.as_posix(), {"rating": None})
    folder = find_model(path)
    return Choice(str(folder), {Card.read(folder / CARD).model.task: folder})
