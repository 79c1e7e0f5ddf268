"""The validation split, validation metrics and early stopping."""

import json
from unittest.mock import MagicMock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.evaluation.evaluate import evaluate
from pitqmm.model.card import Card
from pitqmm.training.config import ValidationConfig, load_config
from pitqmm.training.plan import create_plans, select_validation_contents
from pitqmm.training.stopping import EXIT_STOPPED
from pitqmm.training.validation import Validator
from tests import tiny
from tests.training.helpers import assert_equal_weights, inject_signal, read_model_tensors, run_train_command


def get_contents(plan, indices):
    return {plan.shards.entries[index].content for index in indices}


def test_create_plans_splits_contents_into_disjoint_sets(config):
    def plan_validation(contents):
        return create_plans(load_config(config, [f"stage2.validation.contents={json.dumps(contents)}"]), 1)

    [test_content] = create_plans(load_config(config), 1)[-1].held_out_contents
    plans = plan_validation(0.3)
    [training_content] = set().union(*(get_contents(plan, plan.schedule.sample_indices) for plan in plans))
    [validation_content] = get_contents(plans[-1], plans[-1].validation_indices)
    assert len({training_content, validation_content, test_content}) == 3
    with pytest.raises(PitqmmError, match="is in the test fold"):
        plan_validation([test_content])
    with pytest.raises(PitqmmError, match="would leave none"):
        plan_validation([training_content, validation_content])


@given(st.sets(st.text(min_size=1), min_size=2, max_size=30), st.floats(0.01, 0.99))
def test_select_validation_contents_returns_proper_subset_of_requested_size(contents, fraction):
    actual = select_validation_contents(ValidationConfig(contents=fraction), contents)
    assert actual
    assert actual < contents
    assert len(actual) == pytest.approx(fraction * len(contents), abs=1)


def test_validation_leaves_weights_unchanged_and_logs_metrics_that_match_evaluate(config, tmp_path, monkeypatch):
    wandb_run, run_directory = MagicMock(), tmp_path / "run"
    monkeypatch.setattr("wandb.init", lambda **_: wandb_run)
    overrides = ("stage1=null", "model.lora.dropout=0.2", "stage2.validation.keep=last", "stage2.validation.draws=3")
    assert run_train_command(config, *overrides, "stage2.validation.every=1", "wandb.mode=offline") == 0
    assert run_train_command(config, *overrides, "stage2.validation.every=99", f"output={tmp_path}/once") == 0
    assert_equal_weights(run_directory, tmp_path / "once")
    steps = tiny.metrics(run_directory)
    logged_values = [call.args[0]["validation_srocc"] for call in wandb_run.log.call_args_list]
    assert logged_values == [step["validation_srocc"] for step in steps]

    test_contents = create_plans(load_config(config), 1)[-1].held_out_contents
    assert set(evaluate(run_directory)[0].column("content")) == set(test_contents)

    # Rewrite the card so that `evaluate` treats the validation contents as the test set.
    plan, card = create_plans(load_config(config, overrides), 1)[-1], Card.read(run_directory / "model/model.json")
    other_contents = (*get_contents(plan, plan.schedule.sample_indices), *test_contents)
    training_data = card.data.model_copy(update={"contents": other_contents, "clouds": ()})
    card.model_copy(update={"data": training_data}).write(run_directory / "model/model.json")
    expected = evaluate(run_directory)[0].summary.of_average.mean
    for metric in ("srocc", "rmse"):  # the tolerance is needed because validation combines the draws in another order
        assert steps[-1][f"validation_{metric}"] == pytest.approx(expected[metric], abs=0.05)


def test_resume_preserves_best_weights_and_early_stopping_counter(config, tmp_path, monkeypatch):
    srocc_values, tensors_by_step, validate_model = iter([0.1, 0.5, 0.4, 0.5, 0.9]), {}, Validator.validate_model

    def record_tensors(validator, step, gather_tensors):
        tensors_by_step[step] = gather_tensors()
        return validate_model(validator, step, gather_tensors)

    monkeypatch.setattr(Validator, "validate_model", record_tensors)
    monkeypatch.setattr(Validator, "_compute_metrics", lambda *_: {"srocc": next(srocc_values)})
    inject_signal(monkeypatch, stage=2, step=3)
    overrides = ("stage1=null", "stage2.epochs=5", "stage2.validation.every=1", "stage2.validation.patience=2")
    assert run_train_command(config, *overrides) == EXIT_STOPPED
    assert run_train_command(config, *overrides) == 0
    assert [step["best_step"] for step in tiny.metrics(tmp_path / "run")] == [1, 2, 2, 2]
    torch.testing.assert_close(read_model_tensors(tmp_path / "run"), tensors_by_step[2], rtol=0, atol=0)
