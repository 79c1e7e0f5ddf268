from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

from pitqmm.model.store import load_model
from pitqmm.training import view_centring
from pitqmm.training.config import load_config
from pitqmm.training.loader import BatchLoader
from pitqmm.training.plan import create_plans
from pitqmm.training.schedule import RankAssignment
from pitqmm.training.stopping import EXIT_STOPPED
from tests.training.helpers import assert_equal_weights, inject_signal, read_model_tensors, run_train_command

OVERRIDES = ("model.recipe.patches=[]", "model.centre_views=true", 'stage2.frozen=["backbone.abstractor."]')


@pytest.mark.parametrize("cache_features", ["true", "false"])
def test_centre_views_gives_training_image_tokens_zero_mean(config, tmp_path, cache_features):
    overrides = [*OVERRIDES, f"engine.cache_features={cache_features}", "stage2.max_steps=1"]
    assert run_train_command(config, *overrides, "stage2.learning_rate=1e-8") == 0
    model, _ = load_model(tmp_path / "run", "cpu")
    train_config = load_config(config, overrides)
    [plan] = create_plans(train_config, 1)
    loader = BatchLoader(model, plan, train_config.engine, 23, None)
    [batch] = loader.load_batch(RankAssignment(0, plan.schedule.sample_indices, 23)).micro_batches
    tokens = torch.cat([segment.tokens for segment in model.embed_images(batch.images) if segment.is_visual])
    assert model.learned["view_centre"].weight.abs().mean() > 0.1
    assert tokens.mean(dim=0).abs().max() < 1e-4


def test_resume_loads_view_centre_from_checkpoint_without_recomputing(config, tmp_path, monkeypatch):
    overrides = (*OVERRIDES, "stage2.max_steps=2")
    assert run_train_command(config, *overrides, f"output={tmp_path}/uninterrupted") == 0
    inject_signal(monkeypatch, stage=2, step=1)
    assert run_train_command(config, *overrides) == EXIT_STOPPED
    with patch.object(view_centring, "load_features") as mock_load_features:
        assert run_train_command(config, *overrides) == 0
    mock_load_features.assert_not_called()
    assert_equal_weights(tmp_path / "run", tmp_path / "uninterrupted")


def test_frozen_abstractor_keeps_pretrained_weights(config, weights, tmp_path):
    assert run_train_command(config, *OVERRIDES, "stage2.max_steps=2") == 0
    model, _ = load_model(tmp_path / "run", "cpu")
    pretrained_tensors = load_file(weights / "owl2/model.safetensors")
    for name, actual in model.backbone.abstractor.named_parameters(prefix="abstractor"):
        assert torch.equal(actual, pretrained_tensors[model.backbone.get_published_name(name)].float())
    assert any(tensor.any() for name, tensor in read_model_tensors(tmp_path / "run").items() if "lora_B" in name)
