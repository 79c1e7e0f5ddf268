"""The report of `--dry-run`: what a run would train, and the memory, disk space and computation that it needs."""

from collections.abc import Iterator

from pitqmm.training.cost import StageCost, estimate_stage_cost
from pitqmm.training.features import FeatureCache
from pitqmm.training.memory import estimate_sequence_length, plan_memory
from pitqmm.training.plan import StagePlan
from pitqmm.training.ranks import get_local_device
from pitqmm.training.run import Job


def describe_job(job: Job, run_count: int = 1) -> Iterator[str]:
    """Yield the report's lines. The total is for `run_count` sequential runs that share stage 1 and the features."""
    yield "The config, the shards and the weights are valid."
    flops = persistent_bytes = peak_checkpoint_bytes = 0.0
    for plan in job.plans:
        rows, cost = _describe_stage(job, plan)
        status = "finished, in" if job.is_stage_finished(plan) else "to be trained in"
        yield f"Stage {plan.stage}: {status} {job.get_stage_directory(plan)}"
        yield from (f"  {name:22}{value}" for name, value in rows.items())
        stage_count = run_count if plan.stage == 2 else 1
        # The training sets of several folds together cover all samples.
        feature_factor = len(plan.shards.entries) / len(plan.unique_indices) if stage_count > 1 else 1
        flops += stage_count * cost.training_flops + feature_factor * cost.feature_flops
        persistent_bytes += stage_count * cost.model_bytes + feature_factor * cost.feature_bytes
        peak_checkpoint_bytes = max(peak_checkpoint_bytes, cost.checkpoint_bytes)
    yield (
        f"Total{f' for {run_count} runs' if run_count > 1 else ''}: {flops:.2e} FLOPs, and "
        f"{_format_bytes(persistent_bytes + peak_checkpoint_bytes)} of disk besides the shards and pretrained weights"
    )


def _describe_stage(job: Job, plan: StagePlan) -> tuple[dict[str, str], StageCost]:
    built_model, schedule, engine = job.build_stage_model(plan), plan.schedule, job.config.engine
    model, feature_cache = built_model.model, FeatureCache.create_if_enabled(job.config, built_model, plan)
    parameter_count = sum(parameter.numel() for parameter in model.parameters())
    memory = plan_memory(model, plan, engine, get_local_device(engine))
    cost = estimate_stage_cost(model, plan, engine, feature_cache, memory.recomputed_layer_count)
    sample_count = (schedule.step_count - schedule.start_step) * schedule.local_batch_size * schedule.world_size
    rows = {
        "samples": f"{len(schedule.sample_indices):,} of {plan.shards.description.name}, each of about "
        f"{estimate_sequence_length(model, plan):,} tokens; {len(plan.held_out_contents)} contents held out",
        "steps": f"{schedule.step_count:,} of {schedule.global_batch_size} samples on {schedule.world_size} ranks",
        "trainable parameters": f"{cost.trainable_parameter_count:,} of {parameter_count:,}",
        "micro-batch": f"{memory.micro_batch_size}, with {memory.recomputed_layer_count} layers recomputed",
        "memory for each rank": f"about {memory.estimated_bytes / 1e9:.1f} GB of {memory.budget_bytes / 1e9:.1f} GB"
        + ("; this will not fit" if memory.estimated_bytes > memory.budget_bytes else ""),
        "feature cache": f"{_format_bytes(cost.feature_bytes)} in {feature_cache.directory}"
        if feature_cache
        else "none",
        "disk": f"{_format_bytes(cost.checkpoint_bytes)} of checkpoints at the peak; "
        f"{_format_bytes(cost.model_bytes)} for the model",
        "FLOPs": f"{cost.training_flops + cost.feature_flops:.2e}; "
        f"{cost.training_flops / sample_count:.2e} for each sample of a step",
    }
    if plan.validation_indices:
        contents = sorted({plan.shards.entries[index].content for index in plan.validation_indices})
        rows["validation"] = f"{len(plan.validation_indices):,} clouds of {', '.join(contents)}"
    if schedule.start_step or plan.starting_model:
        rows["starts from"] = f"its step {schedule.start_step:,}" if schedule.start_step else str(job.config.start_from)
    return rows, cost


def _format_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.2f} MB"
