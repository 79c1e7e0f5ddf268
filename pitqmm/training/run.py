"""A training job. It runs both stages, skipping a finished stage and resuming an interrupted one."""

import logging
import shutil
import threading
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable, file_hash, remove_partial
from pitqmm.common.settings import digest
from pitqmm.model.card import CARD, RUN, WEIGHTS, Card
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.source import check_pretrained
from pitqmm.model.store import BuiltModel, build, load_trained_parameters, place, save_model
from pitqmm.training.config import TrainConfig
from pitqmm.training.features import FeatureCache
from pitqmm.training.folder import (
    CHECKPOINTS_DIRECTORY,
    METRICS_FILENAME,
    Run,
    get_archived_model_directory,
    list_checkpoints,
    lock_run_directory,
    started_batch_ranks,
)
from pitqmm.training.plan import StagePlan, create_plans
from pitqmm.training.ranks import ProcessGroup, release_memory
from pitqmm.training.tracking import MetricsTracker
from pitqmm.training.view_centring import initialise_view_centre

logger = logging.getLogger(__name__)

_KEYS_EXCLUDED_FROM_STAGE1_HASH = (
    *("backbone", "recipe"),  # the hash includes the fingerprints of the weights and the shards instead
    *("vision_layers", "image_size", "adapt_abstractor", "view_embeddings", "lora", "wording", "context"),
    *("turn_to_axes", "centre_views"),
)


class Job:
    """A training run. The constructor validates its shards, pretrained weights and output directory."""

    def __init__(self, config: TrainConfig, world_size: int, allow_extension: bool = False) -> None:
        self.config, self.plans = config, create_plans(config, world_size)
        check_pretrained(config.model)
        built_model = self.build_stage_model(self.plans[0])
        fingerprints = dict(built_model.pretrained)
        self.parameter_count = sum(parameter.numel() for parameter in built_model.model.parameters())
        if starting_model := self.plans[-1].starting_model:
            starting_model.check_fingerprints(fingerprints)
            _check_frozen_prefixes(config.stage2.frozen, built_model.model.get_trainable_parameters(2).keys())
            fingerprints["starting model"] = file_hash(starting_model.folder / WEIGHTS)
        shard_hashes = {f"stage{plan.stage}": plan.shards.identity for plan in self.plans}
        self._allow_extension = allow_extension
        self.run = self._resolve_metadata(Run.from_environment(config, world_size, shard_hashes, fingerprints))
        self.config = self.run.config
        self.plans = [_replace_schedule(plan, self.config, self.run.extended_from) for plan in self.plans]
        self._has_pending_extension = self._is_new_extension()
        if not self.is_stage_finished(self.plans[-1]):
            check_writable(config.output)
            if feature_cache := FeatureCache.create_if_enabled(config, built_model, self.plans[-1]):
                feature_cache.check_disk_space()

    def _resolve_metadata(self, metadata: Run) -> Run:
        def count_steps(config: TrainConfig) -> int:
            return _replace_schedule(self.plans[-1], config).schedule.step_count

        return metadata.continuing(self.config.output, count_steps if self._allow_extension else None)

    def _is_new_extension(self) -> bool:
        """Return whether this job extends a finished run, and the output directory does not record that yet."""
        extended_from = self.run.extended_from
        return bool(extended_from) and extended_from != Run.read(self.config.output / RUN).extended_from

    def build_stage_model(self, plan: StagePlan) -> BuiltModel:
        torch.manual_seed(self.config.seed)
        return build(self.config.model, plan.template, adapters=plan.stage == 2)

    def get_stage_directory(self, plan: StagePlan) -> Path:
        """Return `output` for stage 2. Stage 1 is cached under a hash of its inputs, so that other runs reuse it."""
        if plan.stage == 2:
            return self.config.output
        model_values, stage_values = self.config.model.identity(), plan.schedule.config.identity()
        model_values = {key: value for key, value in model_values.items() if key not in _KEYS_EXCLUDED_FROM_STAGE1_HASH}
        del model_values["point_encoder"]["weights"], stage_values["shards"]
        inputs = self.config.seed, self.run.pretrained, plan.shards.identity, plan.held_out_contents
        return self.config.cache / f"stage1-{digest(model_values, stage_values, *inputs)}"

    def is_stage_finished(self, plan: StagePlan) -> bool:
        has_model = (self.get_stage_directory(plan) / "model" / CARD).is_file()
        return has_model and not (plan.stage == 2 and self._has_pending_extension)

    def train_model(self, group: ProcessGroup, stop_event: threading.Event) -> None:
        """Train the unfinished stages and write `output/model`. If `stop_event` is set, save the state and raise."""
        output_directory, is_finished = self.config.output, group.reduce_any(self.is_stage_finished(self.plans[-1]))
        with lock_run_directory(output_directory) if group.is_main_process and not is_finished else nullcontext():
            group.barrier()
            metadata = self._resolve_metadata(self.run)  # another job may have written `output` since `__init__`
            if is_finished:
                logger.info(f"{output_directory}: this run is already finished")
                return
            self.run = metadata.model_copy(update={"devices": group.describe_devices()})
            logger.info(f"Training on {', '.join(self.run.devices)}")
            if group.is_main_process:
                self._prepare_output_directory()
            self._has_pending_extension = False
            group.barrier()
            self._train_stages(group, stop_event)

    def _prepare_output_directory(self) -> None:
        directory = self.config.output
        if is_new_extension := self._is_new_extension():
            archive_directory = get_archived_model_directory(directory, self.run.extended_from)
            step_count = self.plans[-1].schedule.step_count
            logger.info(f"Extending the run to {step_count:,} steps. The previous model is in {archive_directory}")
            shutil.rmtree(directory / CHECKPOINTS_DIRECTORY, ignore_errors=True)
            if (directory / "model").is_dir():
                (directory / "model").rename(archive_directory)
        if is_new_extension or not any((directory / name).exists() for name in (METRICS_FILENAME, "model")):
            self.run.write(directory / RUN)

    def _train_stages(self, group: ProcessGroup, stop_event: threading.Event) -> None:
        # A stage-2 checkpoint or model contains all the parameters that stage 1 trains, so stage 1 is then skipped.
        has_stage2_state = self.run.extended_from or list_checkpoints(self.config.output / CHECKPOINTS_DIRECTORY)
        for plan in self.plans[-1:] if group.reduce_any(bool(has_stage2_state)) else self.plans:
            directory = self.get_stage_directory(plan)
            needs_lock = group.is_main_process and plan.stage == 1 and not self.is_stage_finished(plan)
            with lock_run_directory(directory) if needs_lock else nullcontext():
                if group.reduce_any(self.is_stage_finished(plan)):
                    logger.info(f"stage {plan.stage}: reusing {directory}")
                    continue
                if group.is_main_process:
                    remove_partial(directory)
                    if plan.stage == 1 and not list_checkpoints(directory / CHECKPOINTS_DIRECTORY):
                        self.run.write(directory / RUN)
                group.barrier()
                # A run with another rank count may have started the cached stage 1.
                schedule = replace(plan.schedule, batch_ranks=started_batch_ranks(directory))
                self._train_stage(replace(plan, schedule=schedule), directory, group, stop_event)
            release_memory()

    def _load_initial_parameters(self, model: PitQmm, plan: StagePlan) -> None:
        """Load the model that stage 2 starts from: the one being extended, `start_from`, or that of stage 1."""
        if start_step := plan.schedule.start_step:
            load_trained_parameters(model, get_archived_model_directory(self.config.output, start_step), stage=2)
        elif plan.starting_model:
            load_trained_parameters(model, plan.starting_model.folder, stage=2)
        elif len(self.plans) == 2:
            load_trained_parameters(model, self.get_stage_directory(self.plans[0]) / "model", stage=1)

    def _train_stage(self, plan: StagePlan, directory: Path, group: ProcessGroup, stop_event: threading.Event) -> None:
        from pitqmm.training.trainer import Trainer  # imports DeepSpeed, which a dry run does not need

        built_model, schedule, starting_model = self.build_stage_model(plan), plan.schedule, plan.starting_model
        if starting_model and (overlap := starting_model.seen_in(plan.shards).intersection(plan.held_out_contents)):
            logger.warning(
                f"start_from={starting_model.name} was trained on {', '.join(sorted(overlap))}, "
                "so those contents are not valid test data for this run"
            )
        has_checkpoint = bool(list_checkpoints(directory / CHECKPOINTS_DIRECTORY))
        if plan.stage == 2 and (plan.frozen_prefixes or not has_checkpoint):
            self._load_initial_parameters(built_model.model, plan)
        model = place(built_model.model, group.device)
        parameters = model.get_trainable_parameters(plan.stage).values()
        check_writable(directory, sum(parameter.nbytes for parameter in parameters))
        if feature_cache := FeatureCache.create_if_enabled(self.config, built_model, plan):
            feature_cache.compute_missing_features(model, group, stop_event)
        has_trained_state = has_checkpoint or starting_model or schedule.start_step
        if plan.stage == 2 and "view_centre" in model.learned and not has_trained_state:
            initialise_view_centre(model, plan, feature_cache)
        trainer = Trainer(model, plan, self.config.engine, group, feature_cache)
        logger.info(
            f"stage {plan.stage}: {len(schedule.sample_indices):,} samples, "
            f"{schedule.global_batch_size} per step, in {directory}"
        )
        tracker = MetricsTracker(directory, plan.stage, self.config, is_enabled=group.is_main_process)
        trainer.train_stage(directory / CHECKPOINTS_DIRECTORY, tracker, stop_event)
        tensors = trainer.select_final_tensors()
        trainer.engine.destroy()
        if group.is_main_process:
            card = Card(
                model=built_model.pinned_config,
                pretrained=built_model.pretrained,
                wording=plan.template,
                data=plan.describe_training_data(self.config.model),
            )
            save_model(directory / "model", tensors, card)
            shutil.rmtree(directory / CHECKPOINTS_DIRECTORY, ignore_errors=True)
        group.barrier()


def _check_frozen_prefixes(prefixes: tuple[str, ...], parameter_names: Collection[str]) -> None:
    """Raise if one of `prefixes` matches none of `parameter_names`, or if together they match all."""
    has_unknown_prefix = any(not any(name.startswith(prefix) for name in parameter_names) for prefix in prefixes)
    if has_unknown_prefix or all(name.startswith(prefixes) for name in parameter_names):
        modules = sorted({".".join(name.split(".")[:2]) for name in parameter_names})
        raise PitqmmError(f"stage2.frozen must match some, but not all, of the trainable modules: {', '.join(modules)}")


def _replace_schedule(plan: StagePlan, config: TrainConfig, extended_from: int = 0) -> StagePlan:
    """Return `plan` with the batch size and the step count of `config`."""
    stage_config = config.stage2 if plan.stage == 2 else config.stage1 or plan.schedule.config
    start_step = extended_from if plan.stage == 2 else 0
    schedule = replace(plan.schedule, config=stage_config, batch_ranks=config.batch_ranks, start_step=start_step)
    return replace(plan, schedule=schedule)
