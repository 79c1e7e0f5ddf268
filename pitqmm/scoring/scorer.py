"""A model, ready to score files and arrays and to locate their distortions.

The clouds' networks and the meshes' are imported on first use, so that meshes need neither torch nor the backbone.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import islice
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pitqmm.common.errors import PitqmmError, or_raise
from pitqmm.common.parallel import map_in_threads
from pitqmm.common.scope import ScopedPath, StrPath
from pitqmm.common.tasks import Task
from pitqmm.io.cloud import Cloud
from pitqmm.io.faults import naming
from pitqmm.io.read import CloudSource, as_cloud, as_cloud_or_surface
from pitqmm.model.card import TrainingData
from pitqmm.scoring.choice import STARTER, Choice, choose
from pitqmm.scoring.results import Finding, HeatMap, Score

if TYPE_CHECKING:
    from pitqmm.model.pitqmm import PitQmm
    from pitqmm.scoring.clouds import CloudJudge, Prepared


class Scorer:
    """Each method averages over the patches of `draws` seeds, from `seed` on; by default, the recipe's usual."""

    def __init__(
        self,
        choice: Choice,
        *,
        columns: str | None = None,
        allowed_directories: Sequence[StrPath] = (),
        **options: str | None,
    ) -> None:
        self.choice, self.columns, self._options = choice, columns, options
        self._scope = ScopedPath(allowed_directories=allowed_directories)
        self._judges: dict[Task, CloudJudge] = {}

    def score(self, cloud: CloudSource, seed: int = 0, draws: int | None = None) -> Score:
        """Score a file, a mesh, a Cloud, or an array with a row for each point: x, y, z, and perhaps r, g, b."""
        return or_raise(*self.score_many([cloud], seed, draws))

    def heat_map(self, cloud: CloudSource, seed: int = 0, draws: int | None = None) -> HeatMap:
        """Say how damaged the surface is at each point."""
        return or_raise(*self.score_and_map([cloud], seed, draws))[1]

    def locate(self, cloud: CloudSource, seed: int = 0, draws: int | None = None) -> Finding:
        """Say which octant differs from the rest, and by what distortion."""
        return or_raise(*self.locate_many([cloud], seed, draws))

    def score_many(
        self, clouds: Iterable[CloudSource], seed: int = 0, draws: int | None = None
    ) -> Iterator[Score | PitqmmError]:
        """One result for each cloud, in order; an error for one that can't be read. Clouds are prepared ahead."""
        return self._each("rating", clouds, seed, draws)

    def score_and_map(
        self, clouds: Iterable[CloudSource], seed: int = 0, draws: int | None = None
    ) -> Iterator[tuple[Score, HeatMap] | PitqmmError]:
        """As `score_many`, with each cloud's heat map. They go one at a time, so that few are in memory."""
        return self._each("rating", clouds, seed, draws, with_map=True)

    def locate_many(
        self, clouds: Iterable[CloudSource], seed: int = 0, draws: int | None = None
    ) -> Iterator[Finding | PitqmmError]:
        """As `score_many`."""
        return self._each("localisation", clouds, seed, draws)

    def network(self, task: Task) -> tuple["PitQmm", TrainingData | None]:
        """The task's network for clouds, loaded on first use, and what it was trained on."""
        return self._judge(task).model, self._judge(task).data

    def _judge(self, task: Task) -> "CloudJudge":
        from pitqmm.scoring.clouds import CloudJudge

        if task not in self._judges:
            self._judges[task] = CloudJudge(self.choice, task, self._options)
        return self._judges[task]

    def _each(
        self, task: Task, clouds: Iterable[CloudSource], seed: int, draws: int | None, with_map: bool = False
    ) -> Iterator[Any]:
        if isinstance(clouds, Cloud | str | PathLike):
            raise PitqmmError("expected several clouds or paths, as in a list; `score` and `locate` take a single one")
        # The mesh networks belong to the starter. Any other model learned from clouds, and gets a mesh's samples.
        takes_meshes = self.choice.folder(task) == STARTER / "rating"
        if not takes_meshes:
            self._judge(task)
        unloadable: list[PitqmmError] = []

        def prepare(source: CloudSource) -> tuple[Any, "Prepared | None"]:
            """A finished result, or else a cloud that awaits the network."""
            named = naming(Path(source)) if isinstance(source, str | PathLike) else nullcontext()
            if isinstance(source, str | PathLike) and not isinstance(source, ScopedPath):
                source = self._scope.with_segments(source)
            try:
                read = (as_cloud_or_surface if takes_meshes else as_cloud)(source, self.columns)
                if not isinstance(read, Cloud):
                    from pitqmm.scoring.mesh.verdict import Verdict

                    with named:
                        verdict = Verdict(read.subsample_instances())
                        return (verdict.score, verdict.heat_map()) if with_map else verdict.score, None
                judge = load_once()
                with named:
                    return None, judge.prepare(read, seed, draws, with_map)
            except PitqmmError as error:
                return error, None

        def load_once() -> "CloudJudge":
            if not unloadable:
                try:
                    return self._judge(task)
                except PitqmmError as error:
                    unloadable.append(error)
            raise unloadable[0]

        def results() -> Iterator[Any]:
            with closing(map_in_threads(prepare, clouds, workers=1)) as prepared:
                for finished, first in prepared:
                    if first is None:
                        yield finished
                        continue
                    judge = self._judge(task)
                    batch = [(finished, first), *islice(prepared, 0 if with_map else judge.batch_size - 1)]
                    judged = iter(judge.judge([cloud for _, cloud in batch if cloud]))
                    yield from [next(judged) if cloud else result for result, cloud in batch]

        return results()


def load(
    model: str | PathLike[str] | None = None,
    *,
    device: str | None = None,
    backbone: str | PathLike[str] | None = None,
    point_encoder: str | PathLike[str] | None = None,
    allowed_directories: Sequence[StrPath] = (),
) -> Scorer:
    """Load the starter model, a model folder or a finished run, on a GPU if there is one.

    `backbone` and `point_encoder` say where the pretrained weights are, if not where they were in training.
    A mesh may refer to files below its own directory, a sibling such as `../textures`, and `allowed_directories`.
    """
    moved = {key: fspath(path) for key, path in {"backbone": backbone, "point_encoder": point_encoder}.items() if path}
    scorer = Scorer(choose(model), device=device, allowed_directories=allowed_directories, **moved)
    scorer.network(next(iter(scorer.choice.folders)))
    return scorer
