"""The calibrated Point-BERT and `centre_answers`, which let the paper's architecture train from scratch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pitqmm.cloud.groups import normalise_groups
from pitqmm.model.answers import Wording
from pitqmm.model.batch import PointTensors
from pitqmm.model.config import ModelConfig
from pitqmm.model.store import build, place
from tests import tiny
from tests.model.factories import make_batch, make_level_turn, make_model

CALIBRATED_SETTINGS = {"point_encoder": tiny.POINT_ENCODER | {"name": "calibrated_point_bert"}, "centre_answers": True}


@given(st.integers(0, 2**32 - 1))
def test_normalise_groups_is_invariant_to_pose_and_mean_colour(seed):
    rng = np.random.default_rng(seed)
    xyz, rgb = rng.normal(size=(32, 3)) * [0.001, 0.004, 0.016], rng.integers(0, 200, (32, 3), np.uint8)
    transformed_xyz = Rotation.random(rng=rng).apply(xyz) + rng.uniform(-1, 1, 3)
    expected = normalise_groups(np.float32(xyz), rgb)
    actual = normalise_groups(np.float32(transformed_xyz), rgb + np.uint8(50))
    assert actual.dtype == np.float32
    np.testing.assert_allclose(np.abs(actual), np.abs(expected), atol=5e-3)  # the sign of each axis is arbitrary


def test_normalise_groups_returns_zeros_along_degenerate_axes():
    plane_xyz = np.float32([[x, y, x + y] for x in range(4) for y in range(4)]) / 500
    xyz, rgb = np.stack([plane_xyz, np.ones_like(plane_xyz)]), np.full((2, 16, 3), 7, np.uint8)
    plane_group, repeated_point_group = normalise_groups(xyz, rgb)
    assert np.abs(plane_group[:, 0]).max() < 1e-3
    assert np.abs(plane_group[:, 1]).max() > 1e-3
    assert not repeated_point_group.any()


@pytest.mark.slow
@pytest.mark.parametrize("pooled_tokens", [None, 1])
def test_calibrated_tokenizer_standardises_tokens_after_weights_change(weights, pooled_tokens):
    tokenizer = make_model(weights, {"groups": 20}, pooled_tokens=pooled_tokens, **CALIBRATED_SETTINGS).points
    tokenizer.projector[2].bias.data += 3
    groups, centres = tokenizer.encoder.reference_groups, tokenizer.encoder.reference_centres
    variance, mean = torch.var_mean(tokenizer(PointTensors(groups, centres, centres[..., :0])), dim=1)
    assert mean.abs().max() < 1e-3
    assert (variance - 1).abs().max() < 0.01


@pytest.mark.slow
def test_calibrated_loss_is_independent_of_other_samples_in_batch(weights):
    model = make_model(weights, **CALIBRATED_SETTINGS).train()
    turns = [make_level_turn(model, 0), make_level_turn(model, 1)]
    batch = make_batch(model, turns)
    batch.weights[1] = 0
    torch.testing.assert_close(model(batch), model(make_batch(model, turns[:1])))


@pytest.mark.slow
def test_calibrated_model_has_gradients_for_all_trainable_parameters(weights):
    model = make_model(weights, **CALIBRATED_SETTINGS).train()
    loss, parameters = model(make_batch(model, [make_level_turn(model, 0)])), model.get_trainable_parameters(2)
    assert "backbone.decoder.norm.origin" in parameters
    assert all(gradient.any() for gradient in torch.autograd.grad(loss, list(parameters.values())))


def test_centre_answers_makes_initial_probabilities_uniform(weights):
    def compute_max_deviation(centre_answers):
        overrides = {"recipe": tiny.RECIPE | {"patches": []}, "centre_answers": centre_answers}
        model_config = ModelConfig(**tiny.model_settings(weights) | overrides)
        model = place(build(model_config, Wording(), adapters=False).model, torch.device("cpu"))
        return (model.compute_answer_probabilities(model.embed_text(model.prompt.prefix_ids, 1), 1) - 0.2).abs().max()

    assert compute_max_deviation(centre_answers=True) < 0.01
    assert compute_max_deviation(centre_answers=False) > 0.01
