"""Every row and fold of an experiment: train, evaluate, tabulate. Run again, it carries on where it stopped."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pitqmm.cloud.recipe import STORED_DRAWS
from pitqmm.common.errors import PitqmmError
from pitqmm.common.outputs import check_outputs
from pitqmm.data.dataset import Dataset
from pitqmm.data.datasets import is_on_disk, load_dataset
from pitqmm.data.shards.manifest import MANIFEST, Manifest
from pitqmm.data.shards.reader import Shards
from pitqmm.data.shards.writer import is_up_to_date, write_shards
from pitqmm.evaluation.baselines import Split, StatisticsBaseline, find_references, full_reference_baselines
from pitqmm.evaluation.design import Design, Row
from pitqmm.evaluation.evaluate import caveats, check_seeds, evaluate
from pitqmm.evaluation.report import ResultsTable, list_table_files, write_report, write_tables
from pitqmm.evaluation.results import Results
from pitqmm.evaluation.ridge import RidgeBaseline
from pitqmm.model.card import RUN
from pitqmm.model.source import check_pretrained
from pitqmm.ratings.scale import Scale
from pitqmm.training.config import TrainConfig
from pitqmm.training.dry_run import describe_job
from pitqmm.training.folder import started_batch_ranks
from pitqmm.training.ranks import release_memory
from pitqmm.training.run import Job
from pitqmm.training.start import train_on
from pitqmm.training.stopping import Stopped

log = logging.getLogger(__name__)

_REPORT = "report.html"


class Experiment:
    """Making one checks the shards and weights of every row, so that no mistake waits behind days of training."""

    def __init__(self, design: Design, base: TrainConfig, rows: list[Row], ranks: int, dry: bool = False) -> None:
        """It also makes the shards that are missing. A `dry` one fills `dry_run_lines` instead."""
        self.dry_run_lines: list[str] = []
        self.design, self.base, self.rows, self.ranks = design, base, rows, ranks
        if base.model.task != "rating":
            raise PitqmmError(f"{design.base}: an experiment is for ratings; use `pitqmm train` and `pitqmm evaluate`")
        check_outputs({"output": [design.output / _REPORT, *list_table_files(design.output)]})
        # Runs that are yet to start keep the global batch of those before them, whatever the ranks are now.
        begun = min(design.output.glob(f"row*/*/{RUN}"), default=None)
        self._batch_ranks = started_batch_ranks(begun.parent) if begun else None
        configs = (base, *(row.config for row in rows))
        for folder in dict.fromkeys(config.stage2.shards for config in configs):
            self._check_up_to_date(folder)
        for config in configs:
            if not dry and self._awaits_shards(config):
                self._make_shards(config)
        self.shards = Shards(base.stage2.shards, "rating", base.model.recipe)
        self.splits = self._splits(base)
        tested = {splits[0].shards.folder: splits[0].shards for splits in self.splits}
        for row in rows:
            if dry and self._awaits_shards(row.config):
                self.dry_run_lines.append(f"{row.name}: its shards will be made first, in {row.config.stage2.shards}")
                continue
            job = self._checked(row, base)
            if not design.test:
                tested[row.config.stage2.shards] = job.plans[-1].shards
            if dry:
                run_count = len(self.splits[0])
                self.dry_run_lines += [f"{row.name}: the first of its {run_count} runs", *describe_job(job, run_count)]
        for shards in tested.values():
            check_seeds(shards, design.seeds)
        self.references = find_references(self._dataset, design.references) if design.references else []
        if self.references and (absent := _labels(self.shards).keys() - {item.name for item, _ in self.references}):
            raise PitqmmError(f"{self.shards.folder}: holds {min(absent)}, which dataset={design.dataset} does not")

    def run(self) -> list[ResultsTable]:
        """One table for each test dataset. Raises `Stopped` if training was."""
        measured: list[dict[str, Results]] = [{} for _ in self.splits]
        for row in self.rows:
            by_fold = [list(self._fold(row, number)) for number in range(len(self.splits[0]))]
            for results, folds in zip(measured, zip(*by_fold, strict=True), strict=True):
                results[row.name] = Results.joined(folds)
        tables, trees = [], StatisticsBaseline(self.shards, self.design.seeds)
        ridge = RidgeBaseline(self.base, self.shards)
        has_views_only_row = any(not row.config.model.recipe.patches for row in self.rows)
        for results, splits in zip(measured, self.splits, strict=True):
            if has_views_only_row and self.shards.recipe.views:
                results["Ridge on the ViT's features"] = ridge.compute_results(splits)
            if self.shards.recipe.patches:
                results["Trees on local statistics"] = trees.results(splits)
            if self.references:
                results |= full_reference_baselines(self.references, splits, self.design.output / "full-reference")
            tables.append(ResultsTable(self.shards.description.name, results, self.design.published))
        write_tables(self.design.output, tables)
        write_report(self.design.output / _REPORT, tables)
        return tables

    def _checked(self, row: Row, base: TrainConfig) -> Job:
        """The row's first job. The others differ only in their fold and their folder."""
        first, *others = (self._config(row, split.number) for split in self.splits[0])
        job, test = Job(first, self.ranks), self.design.test
        for config in others:
            job.run.model_copy(update={"config": config}).continuing(config.output)
        stored = job.plans[-1].shards
        if not test and (first.stage2.folds != base.stage2.folds or _labels(stored) != _labels(self.shards)):
            raise PitqmmError(
                f"{row.name}: has other clouds, labels or folds than the base, so it can't be in its table; "
                f"shard {stored.folder} and {self.shards.folder} from the same dataset"
            )
        for folder in test:
            Shards(folder, "rating", first.model.recipe)
        return job

    def _check_up_to_date(self, folder: Path) -> None:
        """Refuse shards whose dataset has changed since.

        They are not made again unasked: `pitqmm shard` may have had options, such as --column, that a design lacks.
        """
        design = self.design
        if not (design.dataset and (folder / MANIFEST).is_file()):
            return
        if not (design.projections or is_on_disk(design.dataset, design.root)):
            log.info(f"{design.dataset} is not here, so the labels are those in {folder}")
            return
        as_they_are = "To use the shards as they are, set dataset=null"
        stored = Manifest.read(folder / MANIFEST).description.scale
        try:
            dataset = self._load(stored if Path(design.dataset).expanduser().is_file() else None, partial=True)
        except PitqmmError as error:
            raise PitqmmError(f"{str(error).rstrip('.')}. {as_they_are}") from None
        if not is_up_to_date(dataset, folder):
            raise PitqmmError(
                f"{folder}: the labels or clouds of {design.dataset} have changed since these shards were made; "
                f"delete the shards or run `pitqmm shard` again, and give the new runs another output. {as_they_are}"
            )

    def _awaits_shards(self, config: TrainConfig) -> bool:
        return bool(self.design.dataset) and not (config.stage2.shards / MANIFEST).is_file()

    def _make_shards(self, config: TrainConfig) -> None:
        """That can take hours, so first see to what else the row needs."""
        dataset, recipe = self._dataset, config.model.recipe
        check_pretrained(config.model)
        if config.stage1 and recipe.patches and not (dataset.captions or config.start_from):
            Shards(config.stage1.shards, "caption", recipe.for_captions())
        write_shards(dataset, config.stage2.shards, recipe, max(STORED_DRAWS, self.design.seeds))

    @cached_property
    def _dataset(self) -> Dataset:
        if Path(str(self.design.dataset)).is_file() and not self.design.scale:
            raise PitqmmError(f"{self.design.dataset}: give its worst score and its best, as in scale=[1,5]")
        return self._load()

    def _load(self, default_scale: Scale | None = None, partial: bool = False) -> Dataset:
        design = self.design
        scale = Scale.from_ends(*design.scale) if design.scale else default_scale
        return load_dataset(
            str(design.dataset),
            design.root,
            partial=partial,
            scale=scale,
            content_from=design.content_from,
            projections=design.projections,
        )

    def _splits(self, base: TrainConfig) -> list[list[Split]]:
        """For each test dataset, its folds."""
        shards, scheme = self.shards, base.stage2.folds

        def trained_on(samples: list[int]) -> list[int]:
            return [number for number in samples if base.stage2.times(shards.entries[number].distortion)]

        if self.design.test:
            others = [Shards(folder, "rating", base.model.recipe) for folder in self.design.test]
            if any(other.description.name == shards.description.name for other in others):
                raise PitqmmError(
                    f"test: {shards.description.name} is the training set's name; name only other datasets"
                )
            return [[Split(1, trained_on(shards.without(())), other, other.without(()))] for other in others]
        splits = []
        for fold in sorted(set(self.design.folds or range(1, len(shards.description.folds_of(scheme)) + 1))):
            training = shards.without(shards.test_contents(scheme, fold))
            if not (test := sorted(set(shards.without(())) - set(training))):
                raise PitqmmError(f"{shards.folder}: has no clouds of fold {fold}; choose others, as in folds=[1,2]")
            splits.append(Split(fold, trained_on(training), shards, test))
        return [splits]

    def _config(self, row: Row, fold: int) -> TrainConfig:
        stage = row.config.stage2.model_copy(update={"fold": None if self.design.test else fold})
        output = row.folder / ("all" if self.design.test else f"fold{fold}")
        batch_ranks = row.config.batch_ranks or self._batch_ranks
        return row.config.model_copy(update={"output": output, "stage2": stage, "batch_ranks": batch_ranks})

    def _fold(self, row: Row, index: int) -> Iterator[Results]:
        """Train, which also checks a finished run against its config, and evaluate on each test dataset."""
        config = self._config(row, self.splits[0][index].number)
        log.info(f"{row.name}: {config.output}")
        if not train_on(self.ranks, config):
            raise Stopped
        seen = {entry.content for entry in self.shards.entries} if self.design.test else ()
        # The config says where the shards and weights are now; the model's card, where they were in training.
        weights = {"backbone": config.model.backbone, "point_encoder": config.model.point_encoder.weights}
        several_runs = len(self.rows) * len(self.splits[0]) > 1
        for split in (splits[index] for splits in self.splits):
            shards = split.shards.folder if self.design.test else config.stage2.shards
            folder = config.output / "evaluation" / f"{split.shards.identity[:8]}-{self.design.seeds}-seeds"
            results, _ = evaluate(
                config.output, shards, self.design.seeds, folder, reuse=True, keep_features=several_runs, **weights
            )
            release_memory()  # the next fold's ranks are other processes, which need the whole GPU
            assert isinstance(results, Results)
            yield replace(results, notes=caveats(split.shards, seen))


def _labels(shards: Shards) -> dict[str, tuple[float | None, str]]:
    return {entry.name: (entry.mos, entry.content) for entry in shards.entries}
