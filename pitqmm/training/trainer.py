"""The training loop of one stage, on a DeepSpeed engine."""

import logging
import math
import threading
import time
from contextlib import closing
from pathlib import Path

import deepspeed
import numpy as np
import torch
from torch import Tensor

from pitqmm.common.errors import PitqmmError
from pitqmm.model.batch import move_tensors
from pitqmm.model.pitqmm import PitQmm
from pitqmm.model.prefix_cache import PrefixCache
from pitqmm.training.checkpoints import CheckpointManager
from pitqmm.training.compilation import compile_decoder, handle_compile_errors
from pitqmm.training.config import EngineConfig, TaskStageConfig
from pitqmm.training.features import FeatureCache
from pitqmm.training.loader import BatchLoader, RankBatch
from pitqmm.training.memory import plan_memory
from pitqmm.training.plan import StagePlan
from pitqmm.training.ranks import ProcessGroup
from pitqmm.training.stopping import Stopped
from pitqmm.training.tracking import MetricsTracker
from pitqmm.training.validation import Validator

logger = logging.getLogger(__name__)

_MAX_BUCKET_SIZE = 50_000_000


class Trainer:
    def __init__(
        self,
        model: PitQmm,
        plan: StagePlan,
        config: EngineConfig,
        group: ProcessGroup,
        feature_cache: FeatureCache | None,
    ) -> None:
        """`model` must be on `group.device`, and `feature_cache` must contain every sample of `plan`."""
        self.plan, self.config, self.group = plan, config, group
        if feature_cache or not plan.shards.recipe.views:
            del model.backbone.vision
        self.memory_plan = plan_memory(model, plan, config, group.device)
        self.loader = BatchLoader(model, plan, config, self.memory_plan.micro_batch_size, feature_cache)
        self.parameters = plan.enable_gradients(model)
        model.train()
        if model.points and plan.stage == 1 and model.settings.point_encoder.weights:
            model.points.encoder.eval()
        validation = plan.schedule.config.validation if isinstance(plan.schedule.config, TaskStageConfig) else None
        self.validator = Validator(validation, self.loader, group) if validation else None
        compile_decoder(model.backbone.decoder, config, group)
        self.engine = self._create_engine(model)

    def train_stage(self, checkpoint_directory: Path, tracker: MetricsTracker, stop_event: threading.Event) -> None:
        """Train from the latest checkpoint in `checkpoint_directory`, if there is one, to the end of the stage."""
        schedule, group, validator = self.plan.schedule, self.group, self.validator
        checkpoints = CheckpointManager(
            checkpoint_directory, self.engine, group, self.config.keep_checkpoints, validator
        )
        first_step = checkpoints.load_latest() or schedule.start_step
        with (
            tracker.open_sinks(first_step, schedule.step_count),
            closing(self.loader.iterate_batches(group.rank, first_step)) as batches,
            handle_compile_errors(),
        ):
            # Initial weights that are already trained are a candidate for the best weights.
            if validator and not validator.best and (first_step or self.plan.starting_model):
                tracker.log_metrics({"step": first_step, **validator.validate_model(first_step, self.gather_tensors)})
            last_save_time = start_time = time.perf_counter()
            for step, batch in enumerate(batches, first_step + 1):
                load_seconds = time.perf_counter() - start_time
                metrics = self.train_step(step - 1, batch)
                end_time = time.perf_counter()
                metrics["samples_per_second"] = metrics["samples"] / (end_time - start_time)
                metrics["data_wait"] = load_seconds / (end_time - start_time)
                if group.device.type == "cuda":
                    metrics["peak_memory_gb"] = torch.cuda.max_memory_allocated() / 1e9
                if validator and validator.is_due(step):
                    metrics |= validator.validate_model(step, self.gather_tensors)
                tracker.log_metrics({"step": step, "epoch": batch.assignment.epoch + 1, **metrics})
                if validator and validator.should_stop_early:
                    logger.info(f"Stopping early, after {validator.config.patience} validations without improvement")
                    return
                has_interval_elapsed = end_time - last_save_time >= 60 * self.config.checkpoint_minutes
                should_stop, should_save = group.all_reduce(stop_event.is_set(), has_interval_elapsed)
                if (should_stop or should_save) and step < schedule.step_count:
                    checkpoints.save_checkpoint(step, step - schedule.start_step)
                    last_save_time = time.perf_counter()
                    if should_stop:
                        raise Stopped
                start_time = time.perf_counter()

    def train_step(self, step: int, batch: RankBatch) -> dict[str, float]:
        """Run one optimiser step on the mean loss over the supervised tokens of all ranks, and return its metrics."""
        schedule, group = self.plan.schedule, self.group
        torch.manual_seed(np.random.SeedSequence([schedule.seed, step, group.rank]).generate_state(1)[0])
        learning_rate = schedule.compute_learning_rate(step)
        for parameter_group in self.engine.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        token_count, sample_count = group.all_reduce(batch.supervised_token_count, batch.assignment.unpadded_count)
        local_loss = torch.zeros((), device=group.device)
        prefix_cache = PrefixCache(len(batch.micro_batches)) if self.config.uses_prefix_cache else None
        for micro_batch in batch.micro_batches:
            loss_sum = self.engine(
                move_tensors(micro_batch, group.device),
                restrict_to_answers=self.plan.restricts_to_answers,
                compute_all_logits=self.config.logits_everywhere,
                recomputed_layer_count=self.memory_plan.recomputed_layer_count,
                prefix_cache=prefix_cache,
            )
            loss = loss_sum / token_count
            # DeepSpeed divides the gradient by the world size and by the number of micro-batches.
            self.engine.backward(loss * group.world_size * len(batch.micro_batches))
            self.engine.step()
            local_loss += loss.detach()
        [loss], grad_norm = group.all_reduce(local_loss.item()), float(self.engine.get_global_grad_norm())
        if not (math.isfinite(loss) and 0 <= grad_norm < math.inf):  # DeepSpeed reports a non-finite norm as -1
            raise PitqmmError(
                f"stage {self.plan.stage}, step {step + 1}: the loss ({loss:.4g}) or its gradient is not finite. "
                "The last checkpoint is kept; if the error recurs, start a new run with a lower learning_rate"
            )
        return {"loss": loss, "grad_norm": grad_norm, "learning_rate": learning_rate, "samples": int(sample_count)}

    def gather_tensors(self) -> dict[str, Tensor]:
        """Return full CPU copies of the stage's parameters. This is a collective call, since ZeRO-3 partitions them."""
        with deepspeed.zero.GatheredParameters(list(self.parameters.values()), enabled=self.config.zero_stage == 3):
            return {name: parameter.detach().to("cpu", copy=True) for name, parameter in self.parameters.items()}

    def select_final_tensors(self) -> dict[str, Tensor]:
        """Return the best or the last tensors, valid on the main process. This is a collective call."""
        if not (self.validator and self.validator.best and self.validator.config.keep == "best"):
            return self.gather_tensors()
        best = self.validator.best
        logger.info(f"Keeping the weights after step {best.step:,}, which were best in validation ({best.value:.3f})")
        return self.validator.best_tensors

    def _create_engine(self, model: PitQmm) -> deepspeed.DeepSpeedEngine:
        schedule, micro_batch_size = self.plan.schedule, self.memory_plan.micro_batch_size
        parameters = [parameter for parameter in self.parameters.values() if parameter.requires_grad]
        zero_config: dict[str, object] = {
            "stage": self.config.zero_stage,
            "reduce_bucket_size": min(_MAX_BUCKET_SIZE, 2 * sum(parameter.numel() for parameter in parameters)),
            "allgather_bucket_size": _MAX_BUCKET_SIZE,
            "overlap_comm": self.group.device.type == "cuda",
        }
        if self.config.offload_optimizer:
            zero_config["offload_optimizer"] = {"device": "cpu"}
        deepspeed_config = {
            "train_micro_batch_size_per_gpu": micro_batch_size,
            "gradient_accumulation_steps": schedule.local_batch_size // micro_batch_size,
            "gradient_clipping": schedule.config.clip_norm,
            "bf16": {"enabled": model.settings.precision == "bf16"},
            "data_types": {"grad_accum_dtype": "fp32"},
            "zero_optimization": zero_config,
            "zero_force_ds_cpu_optimizer": False,  # torch's fused AdamW needs no compiler
        }
        optimizer = torch.optim.AdamW(
            parameters, schedule.config.learning_rate, weight_decay=schedule.config.weight_decay, fused=True
        )
        return deepspeed.initialize(model=model, optimizer=optimizer, config=deepspeed_config)[0]
