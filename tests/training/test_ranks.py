"""The results of training are independent of the rank count and of the engine settings."""

import json
import socket
from collections import Counter

import numpy as np
import pytest
import torch

from pitqmm.cloud.sample import prepare_draws
from pitqmm.model.answers import LEVEL_SCORES
from pitqmm.model.predict import predict
from pitqmm.model.store import load_model
from pitqmm.training.config import load_config
from pitqmm.training.plan import create_plans
from pitqmm.training.stopping import EXIT_STOPPED
from tests import tiny
from tests.training.helpers import assert_equal_weights, make_job, read_model_tensors, run_train_command

pytestmark = [pytest.mark.distributed, pytest.mark.slow]

GLOBAL_BATCH_SIZE = 6
PUBLISHED_ENGINE = "zero_stage=3 recomputed_layers=2 logits_everywhere=true cache_features=false stored_groups=false"
STOP_AT_STEP_3 = {"injected_signal": ("step", 3, "SIGUSR1"), "expected_status": EXIT_STOPPED}


def make_overrides(world_size, engine_settings):
    """Return overrides with the space-separated `engine_settings`, and the batch size of one of `world_size` ranks."""
    batch_sizes = [f"stage{stage}.batch_size={GLOBAL_BATCH_SIZE // world_size}" for stage in (1, 2)]
    return [*batch_sizes, *(f"engine.{setting}" for setting in engine_settings.split())]


def read_curve(run_directory, metric):
    """Return the values of `metric` in both stages. The cache is in `run_directory`, or beside it."""
    [stage1_directory] = [*run_directory.glob("cache/stage1-*"), *run_directory.parent.glob("cache/stage1-*")]
    return [step[metric] for directory in (stage1_directory, run_directory) for step in tiny.metrics(directory)]


def compute_score(run_directory):
    model, _ = load_model(run_directory, "cpu")
    return predict(model, [prepare_draws(tiny.blob(), model.settings.recipe, [0])])[0, 0] @ LEVEL_SCORES


def assert_equal_results(actual_directory, expected_directory):
    assert len(read_curve(expected_directory, "loss")) == 3 + 2 * 4
    for metric, tolerance in (("loss", 1e-5), ("grad_norm", 1e-4)):
        actual, expected = read_curve(actual_directory, metric), read_curve(expected_directory, metric)
        np.testing.assert_allclose(actual, expected, rtol=tolerance)
    assert compute_score(actual_directory) == pytest.approx(compute_score(expected_directory), abs=1e-4)


@pytest.mark.parametrize(
    ("world_size", "engine_settings"),
    [
        (1, "zero_stage=1 micro_batch=2 share_opening=true"),
        (1, "zero_stage=3"),
        (2, "zero_stage=2 micro_batch=1 share_opening=true"),
        (2, "zero_stage=2 offload_optimizer=true"),
        (2, PUBLISHED_ENGINE),
        (3, "zero_stage=1"),
        (3, "zero_stage=3 micro_batch=1 share_opening=true"),
    ],
)
def test_training_matches_one_rank_and_uses_each_sample_once_per_epoch(
    config, trained, run_ranks, tmp_path, world_size, engine_settings
):
    overrides = make_overrides(world_size, engine_settings)
    run_ranks(world_size, make_job(config, "run", *overrides, sample_log=str(tmp_path / "samples")))
    assert_equal_results(tmp_path / "run", trained)

    train_config = load_config(config, overrides)
    indices = create_plans(train_config, 1)[-1].schedule.sample_indices
    assert len(indices) == 23
    actual = Counter(line for path in tmp_path.glob("samples.*") for line in path.read_text().splitlines())
    assert actual == Counter(f"{epoch} {index}" for epoch in (0, 1) for index in indices)

    metadata = json.loads((tmp_path / "run/run.json").read_text())
    assert metadata["ranks"] == world_size
    assert metadata["devices"] == [f"{world_size} x CPU on {socket.gethostname()}"]
    assert metadata["config"]["seed"] == 0
    assert metadata["config"]["engine"]["zero_stage"] == train_config.engine.zero_stage
    assert metadata["versions"]["torch"] == torch.__version__


@pytest.mark.parametrize(
    ("initial_settings", "resumed_overrides"),
    [
        ("zero_stage=1", make_overrides(3, "zero_stage=3")),
        ("zero_stage=2", make_overrides(2, "zero_stage=2")),
        ("zero_stage=3", make_overrides(3, "zero_stage=1 offload_optimizer=true")),
    ],
)
def test_resume_on_fewer_ranks_matches_uninterrupted_run(
    config, trained, run_ranks, tmp_path, initial_settings, resumed_overrides
):
    run_ranks(3, make_job(config, "run", *make_overrides(3, initial_settings), **STOP_AT_STEP_3))
    run_ranks(2, make_job(config, "run", *resumed_overrides))
    assert_equal_results(tmp_path / "run", trained)


@pytest.mark.parametrize("zero_stage", [1, 2, 3])
def test_bf16_losses_match_float32_and_model_loads_in_bf16(config, trained, run_ranks, tmp_path, zero_stage):
    overrides = make_overrides(2, f"zero_stage={zero_stage} micro_batch={1 if zero_stage == 2 else 3}")
    run_ranks(2, make_job(config, "run", *overrides, "model.precision=bf16"))
    np.testing.assert_allclose(read_curve(tmp_path / "run", "loss"), read_curve(trained, "loss"), rtol=0.01)
    assert all(tensor.any() for tensor in read_model_tensors(tmp_path / "run").values())
    model, _ = load_model(tmp_path / "run", "cpu")
    assert {parameter.dtype for parameter in model.parameters()} == {torch.bfloat16}


def test_resume_on_fewer_ranks_preserves_validation_and_best_weights(config, run_ranks, tmp_path):
    # The global batch size of 3 needs padding on 2 ranks.
    overrides = ("stage1=null", "batch_ranks=3", "stage2.batch_size=1", "stage2.fold=3", "stage2.max_steps=6")
    overrides += ("stage2.validation.every=2",)
    assert run_train_command(config, *overrides) == 0
    run_ranks(3, make_job(config, "resumed", *overrides, **STOP_AT_STEP_3))
    run_ranks(2, make_job(config, "resumed", *overrides, "engine.zero_stage=3"))
    for metric in ("loss", "validation_srocc", "validation_rmse", "best_step"):
        actual, expected = (
            [step[metric] for step in tiny.metrics(tmp_path / name) if metric in step] for name in ("resumed", "run")
        )
        assert len(actual) == (6 if metric == "loss" else 3)
        assert actual == pytest.approx(expected, rel=1e-4)
    assert_equal_weights(tmp_path / "resumed", tmp_path / "run", atol=2e-3)


def test_view_dropout_gives_equal_losses_under_each_zero_stage(config, run_ranks, tmp_path):
    overrides = ("stage1=null", "stage2.batch_size=3", "stage2.max_steps=3", "engine.cache_features=false")
    jobs = [
        make_job(config, f"zero{stage}", *overrides, "stage2.view_dropout=0.5", f"engine.zero_stage={stage}")
        for stage in (1, 2, 3)
    ]
    run_ranks(2, *jobs, make_job(config, "all-views", *overrides))
    expected_steps, all_view_steps = tiny.metrics(tmp_path / "zero1"), tiny.metrics(tmp_path / "all-views")
    for name in ("zero2", "zero3"):
        for metric in ("loss", "grad_norm"):
            actual = [step[metric] for step in tiny.metrics(tmp_path / name)]
            np.testing.assert_allclose(actual, [step[metric] for step in expected_steps], rtol=1e-4)
    assert expected_steps[0]["loss"] == pytest.approx(all_view_steps[0]["loss"], rel=1e-5)
    assert expected_steps[1]["loss"] != pytest.approx(all_view_steps[1]["loss"], rel=1e-4)
