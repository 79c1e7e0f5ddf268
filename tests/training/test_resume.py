"""Stop requests, crashes and corrupt input, on real processes."""

import shutil
import signal

import pytest
from safetensors.torch import load_file

from pitqmm.data.shards.manifest import tar_path
from pitqmm.training.config import load_config
from pitqmm.training.plan import create_plans
from pitqmm.training.stopping import EXIT_STOPPED
from tests import tiny
from tests.training.helpers import assert_equal_weights, list_checkpoint_names, make_job, read_model_tensors

pytestmark = [pytest.mark.distributed, pytest.mark.slow]

DROPOUT_OVERRIDES = ("model.lora.dropout=0.1", "model.point_encoder.drop_path=0.2", "stage2.batch_size=3")


def read_losses(run_directory):
    return [(step["step"], step["loss"]) for step in tiny.metrics(run_directory)]


def test_resume_after_sigkill_in_step_or_save_gives_identical_weights(config, run_ranks, tmp_path):
    run_directory, overrides = tmp_path / "killed", (*DROPOUT_OVERRIDES, "stage1.max_steps=1")

    def make_killed_job(phase, step):
        injected_signal = (phase, step, "SIGKILL")
        return make_job(config, "killed", *overrides, "engine.checkpoint_minutes=0", injected_signal=injected_signal)

    jobs = make_job(config, "uninterrupted", *overrides), make_killed_job("step", 3)
    assert "lost the connection to another rank" in run_ranks(2, *jobs, expected_exit_codes=[1, -signal.SIGKILL])
    assert list_checkpoint_names(run_directory) == ["step-00000001", "step-00000002"]

    run_ranks(2, make_killed_job("save", 6), expected_exit_codes=[-signal.SIGKILL, 1])
    assert list_checkpoint_names(run_directory) == ["step-00000004", "step-00000005"]
    assert list(run_directory.glob("checkpoints/.*.partial"))
    part_paths = run_directory.glob("checkpoints/step-00000005/part-*")
    checkpoint_tensor_names = {key.partition("/")[0] for path in part_paths for key in load_file(path)}

    run_ranks(2, make_job(config, "killed", *overrides))
    assert_equal_weights(run_directory, tmp_path / "uninterrupted")
    assert read_losses(run_directory) == read_losses(tmp_path / "uninterrupted")
    assert checkpoint_tensor_names == set(read_model_tensors(run_directory))


@pytest.mark.parametrize(
    "settings",
    [
        ["engine.zero_stage=1"],
        ["engine.zero_stage=3"],
        ["engine.offload_optimizer=true"],
        ["model.precision=bf16", "engine.micro_batch=1", "engine.share_opening=true"],
    ],
    ids=["zero1", "zero3", "offload", "bf16"],
)
def test_signal_to_one_rank_stops_all_and_resume_gives_identical_weights(config, run_ranks, tmp_path, settings):
    overrides = (*DROPOUT_OVERRIDES, "stage1=null", "stage2.max_steps=6", *settings)
    run_ranks(
        2,
        make_job(config, "uninterrupted", *overrides),
        make_job(config, "resumed", *overrides, injected_signal=("step", 2, "SIGUSR1"), expected_status=EXIT_STOPPED),
        make_job(config, "resumed", *overrides, injected_signal=("step", 5, "SIGTERM"), expected_status=EXIT_STOPPED),
        make_job(config, "resumed", *overrides, injected_signal=("step", 5, "SIGKILL")),  # step 5 must not be repeated
    )
    assert_equal_weights(tmp_path / "resumed", tmp_path / "uninterrupted")
    assert read_losses(tmp_path / "resumed") == read_losses(tmp_path / "uninterrupted")


def test_corrupt_shard_fails_all_ranks_and_reports_path(config, shards, run_ranks, tmp_path):
    plan = create_plans(load_config(config), 2)[-1]
    entry = plan.shards.entries[plan.schedule.sample_indices[3]]
    shard_path = tar_path(shutil.copytree(shards, tmp_path / "shards"), 0)
    with shard_path.open("rb+") as file:
        file.seek(entry.offset + entry.size // 2)
        file.write(b"corrupt")
    job = make_job(config, "run", "stage1=null", f"stage2.shards={shard_path.parent}", "engine.cache_features=false")
    output = run_ranks(2, job, expected_exit_codes=[1, 1])
    assert f"{shard_path}: the shard is corrupt" in output
    assert entry.name in output
    assert "Traceback" not in output
