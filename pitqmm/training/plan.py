"""The shards, the data split and the prompt of each stage. Creating the plans validates them before weights load."""

from collections.abc import Collection
from dataclasses import dataclass

from torch import nn

from pitqmm.cloud.statistics.ranges import range_measures, ranges_of
from pitqmm.common.errors import PitqmmError
from pitqmm.data.shards.reader import Shards
from pitqmm.model.answers import TEMPLATE_FIELDS, Wording
from pitqmm.model.card import TrainingData
from pitqmm.model.config import ModelConfig
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.prompt import Prompt
from pitqmm.ratings.contents import content_key, partition
from pitqmm.training.config import StageConfig, TaskStageConfig, TrainConfig, ValidationConfig
from pitqmm.training.schedule import BatchSchedule
from pitqmm.training.starting_model import StartingModel

_MAX_RANGE_SAMPLES = 500  # the clouds from which the ranges of the out-of-distribution check are computed


@dataclass(frozen=True)
class StagePlan:
    stage: int
    """1 or 2."""
    shards: Shards
    schedule: BatchSchedule
    template: Wording
    held_out_contents: tuple[str, ...]
    """The test and validation contents that occur in `shards`."""
    validation_indices: tuple[int, ...] = ()
    starting_model: StartingModel | None = None

    @property
    def unique_indices(self) -> list[int]:
        """The indices of the training and validation samples, without repeats."""
        return list(dict.fromkeys([*self.schedule.sample_indices, *self.validation_indices]))

    @property
    def restricts_to_answers(self) -> bool:
        return isinstance(self.schedule.config, TaskStageConfig) and self.schedule.config.forks_only

    @property
    def frozen_prefixes(self) -> tuple[str, ...]:
        return self.schedule.config.frozen if isinstance(self.schedule.config, TaskStageConfig) else ()

    def get_prefix_ids(self, prompt: Prompt) -> list[int]:
        return prompt.caption_prefix_ids if self.stage == 1 else prompt.prefix_ids

    def enable_gradients(self, model: PitQmm) -> dict[str, nn.Parameter]:
        """Set `requires_grad` on this stage's parameters of `model`, except the frozen ones, and return all of them."""
        parameters = model.get_trainable_parameters(self.stage)
        for name, parameter in parameters.items():
            parameter.requires_grad_(not name.startswith(self.frozen_prefixes))
        return parameters

    def describe_training_data(self, config: ModelConfig) -> TrainingData:
        """Return the `data` section of the model card. Stage 1 lists no contents, clouds or ranges."""
        description, starting_model = self.shards.description, self.starting_model
        indices = self.unique_indices if self.stage == 2 else []
        entries = [self.shards.entries[index] for index in indices]
        previous_contents = starting_model.seen_in(self.shards) if starting_model else set()
        range_indices = indices[:: len(indices) // _MAX_RANGE_SAMPLES + 1] if config.has_point_groups else []
        samples = (self.shards.read(index).draws(1, views=False)[0] for index in range_indices)
        return TrainingData(
            dataset=description.name,
            labels=description.labels,
            scale=description.scale,
            shards=str(self.shards.folder.resolve()),
            contents=tuple(sorted({entry.content for entry in entries} | previous_contents)),
            clouds=tuple(entry.name for entry in entries),
            fold=getattr(self.schedule.config, "fold", None),
            ranges=ranges_of([range_measures(sample.patches) for sample in samples]),
            inherited_contents=starting_model.contents if starting_model else (),
            external_views=self.shards.has_external_views,
        )


def create_plans(config: TrainConfig, world_size: int) -> list[StagePlan]:
    """Plan both stages. Stage 1 is omitted if `stage1` is null, `start_from` is set, or the recipe has no patches."""
    recipe, starting_model = config.model.recipe, StartingModel.of(config)
    task_shards = Shards(config.stage2.shards, config.model.task, recipe)
    held_out_contents = set(task_shards.test_contents(config.stage2.folds, config.stage2.fold))
    _check_repeats(config.stage2, task_shards)
    template = _create_template(config, task_shards)
    if starting_model:
        starting_model.check_dataset(task_shards, held_out_contents, template.distortions)
        template = starting_model.card.wording
    validation_contents, validation_indices = _split_validation(config, task_shards, held_out_contents)
    held_out_contents |= validation_contents

    def create_plan(stage: int, shards: Shards, stage_config: StageConfig) -> StagePlan:
        indices = [
            index
            for index in shards.without(held_out_contents)
            for _ in range(config.stage2.times(shards.entries[index].distortion))
        ]
        if not indices:
            raise PitqmmError(
                f"{shards.folder}: stage2.fold={config.stage2.fold} leaves no training samples; change it, or set null"
            )
        return StagePlan(
            stage=stage,
            shards=shards,
            schedule=BatchSchedule(indices, stage_config, world_size, config.seed, config.batch_ranks),
            template=template,
            held_out_contents=tuple(sorted(held_out_contents.intersection(entry.content for entry in shards.entries))),
            validation_indices=validation_indices if stage == 2 else (),
            starting_model=starting_model,
        )

    plans = [create_plan(2, task_shards, config.stage2)]
    if config.stage1 and recipe.patches and not starting_model:
        plans.insert(0, create_plan(1, Shards(config.stage1.shards, "caption", recipe.for_captions()), config.stage1))
    return plans


def _check_repeats(config: TaskStageConfig, shards: Shards) -> None:
    for prefix in config.repeats:
        if not any(entry.distortion.startswith(prefix) for entry in shards.entries):
            raise PitqmmError(f"stage2.repeats: no distortion in {shards.folder} starts with '{prefix}'")


def _create_template(config: TrainConfig, shards: Shards) -> Wording:
    descriptions = {"psychometric": shards.description.context, "rendering": shards.description.rendering}
    distortions = {
        entry.distortion for entry in shards.entries if entry.octant and config.stage2.times(entry.distortion)
    }
    if config.model.task == "localisation" and not distortions:
        raise PitqmmError(f"{shards.folder}: contains no local distortion, which model.task=localisation requires")
    return Wording(
        **TEMPLATE_FIELDS[config.model.task, config.model.wording],
        setup=" ".join(filter(None, (descriptions[name] for name in config.model.context))),
        distortions=tuple(sorted(distortions)),
    )


def _split_validation(config: TrainConfig, shards: Shards, test_contents: set[str]) -> tuple[set[str], tuple[int, ...]]:
    """Return the validation contents and the indices of their samples. Both are empty without `stage2.validation`."""
    if not config.stage2.validation:
        return set(), ()
    entries = {index: shards.entries[index] for index in shards.without(test_contents)}
    contents = select_validation_contents(config.stage2.validation, {entry.content for entry in entries.values()})
    indices = tuple(
        index for index, entry in entries.items() if entry.content in contents and config.stage2.times(entry.distortion)
    )
    if config.model.task == "rating" and len({entries[index].mos for index in indices}) < 2:
        raise PitqmmError(
            f"stage2.validation.contents: {', '.join(sorted(contents))} has fewer than two distinct scores, so SROCC "
            "is undefined; set a larger fraction, or other contents"
        )
    return contents, indices


def select_validation_contents(config: ValidationConfig, candidates: Collection[str]) -> set[str]:
    """Select a non-empty proper subset of `candidates`, the contents outside the test fold. The seed has no effect."""
    if isinstance(config.contents, float):
        content_count = min(max(1, round(config.contents * len(candidates))), len(candidates) - 1)
        contents = {content for [content] in partition(candidates, max(1, len(candidates)))[:content_count]}
    else:
        contents_by_key = {content_key(content): content for content in candidates}
        if unknown_names := [name for name in config.contents if content_key(name) not in contents_by_key]:
            raise PitqmmError(
                f"stage2.validation.contents: '{unknown_names[0]}' is in the test fold, or not in the shards; "
                f"the valid names are {', '.join(sorted(candidates))}"
            )
        contents = {contents_by_key[content_key(name)] for name in config.contents}
    if not 0 < len(contents) < len(candidates):
        raise PitqmmError(
            f"stage2.validation: would leave none of the {len(candidates)} contents outside the test fold for "
            "training; list fewer in stage2.validation.contents, or set stage2.validation=null"
        )
    return contents
