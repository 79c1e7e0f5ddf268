import numpy as np
import pytest
import torch

from pitqmm.cloud.sample import prepare_draws
from pitqmm.model.encoders.factory import create_point_tokenizer
from pitqmm.model.encoders.pointbert import PointBert
from pitqmm.model.pitqmm import AveragePooling, Projector
from pitqmm.model.predict import predict
from pitqmm.model.prefix_cache import PrefixCache
from pitqmm.training.config import load_config
from tests import tiny
from tests.model.factories import make_batch, make_level_turn, make_model

pytestmark = pytest.mark.slow  # building a model with adapters imports peft

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def compute_loss_and_gradients(model, batch, **options):
    loss = model(batch, **options)
    return loss, torch.autograd.grad(loss, list(model.get_trainable_parameters(2).values()))


def test_forward_with_cached_features_matches_published_recipe(weights):
    model = make_model(weights).train()
    batch = make_batch(model, [make_level_turn(model, 1), model.prompt.create_caption_turn("What is this?", "A ball.")])
    features = model.backbone.encode_images(batch.images.flatten(0, 1)).unflatten(0, batch.images.shape[:2])
    loss, gradients = compute_loss_and_gradients(model, batch._replace(images=features))
    expected = compute_loss_and_gradients(model, batch, compute_all_logits=True, recomputed_layer_count=2)
    torch.testing.assert_close((loss, gradients), expected, **TOLERANCE)
    assert all(gradient.any() for gradient in gradients)


def test_compile_layers_matches_eager_mode_without_graph_breaks(weights):
    model = make_model(weights, {"groups": 40}).train()
    batch = make_batch(model, [make_level_turn(model, 1)])
    expected = compute_loss_and_gradients(model, batch)
    model.backbone.decoder.compile_layers(backend="aot_eager", fullgraph=True)
    for prefix_cache in (None, PrefixCache(1)):
        actual = compute_loss_and_gradients(model, batch, prefix_cache=prefix_cache)
        torch.testing.assert_close(actual, expected, **TOLERANCE)


@pytest.mark.parametrize(("stage", "batch_count", "recomputed_count"), [(2, 1, 0), (2, 3, 0), (2, 2, 2), (1, 2, 0)])
def test_forward_with_prefix_cache_matches_full_sequences(weights, stage, batch_count, recomputed_count):
    model = make_model(weights, {"groups": 40}).train().requires_grad_(False)
    parameters = [parameter.requires_grad_(True) for parameter in model.get_trainable_parameters(stage).values()]
    turns = [make_level_turn(model, level_index) for level_index in range(5)]
    batches = [make_batch(model, turns[index : index + 2]) for index in range(batch_count)]

    def accumulate_gradients(**options):
        model.zero_grad()
        losses = []
        for batch in batches:
            losses.append(model(batch, **options))
            losses[-1].backward()
        return losses, [parameter.grad for parameter in parameters]

    prefix_cache = PrefixCache(batch_count)
    actual = accumulate_gradients(prefix_cache=prefix_cache, recomputed_layer_count=recomputed_count)
    torch.testing.assert_close(actual, accumulate_gradients(), **TOLERANCE)
    with pytest.raises(RuntimeError, match="more than micro_batch_count times"):
        model(batches[0], prefix_cache=prefix_cache)


def test_forward_loss_is_independent_of_padding(weights):
    model = make_model(weights)
    short_turn = model.prompt.create_caption_turn("What?", "A ball.")
    long_turn = model.prompt.create_caption_turn("What is this object?", "A small, red ball.")
    padded_batch = make_batch(model, [short_turn, long_turn])
    padded_batch.weights[1] = 0
    torch.testing.assert_close(model(padded_batch), model(make_batch(model, [short_turn])))


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ({}, {}),
        ({}, {"point_encoder": tiny.POINT_ENCODER | {"name": "calibrated_point_bert"}, "centre_answers": True}),
        ({"patches": ["local"] * 3}, {}),
        ({"patches": ["global", "local", "half"], "crop": 8}, {"pooled_tokens": 2, "local_statistics": True}),
        ({"patches": ["spread"] * 2}, {"decoder_layers": 1, "adapt_abstractor": True}),
        ({"patches": []}, {}),
        ({"views": False}, {"point_encoder": {"name": "statistics", "width": 16, "depth": 1, "heads": 2}}),
    ],
)
def test_predict_probabilities_in_batch_matches_separate_passes(weights, recipe, overrides):
    model = make_model(weights, recipe, **overrides)
    clouds = [prepare_draws(tiny.blob(seed=seed), model.settings.recipe, range(12)) for seed in range(3)]
    expected = [[predict(model, [[sample]])[0, 0] for sample in samples] for samples in clouds]
    np.testing.assert_allclose(predict(model, clouds), expected, atol=1e-5 if "centre_answers" in overrides else 1e-6)


def test_predict_probabilities_matches_training_loss_at_level_token(weights):
    model, losses = make_model(weights), []
    for level_index in range(5):
        batch = make_batch(model, [make_level_turn(model, level_index)])
        batch.weights[0, batch.targets[0, :, 1] < 0] = 0  # supervise only the branch point
        losses.append(model(batch).item())
    [[actual]] = predict(model, [prepare_draws(tiny.blob(), model.settings.recipe, [0])])
    np.testing.assert_allclose(actual, torch.tensor(losses).neg().softmax(0), atol=1e-5)


@pytest.mark.parametrize("name", ["wpc", "sjtu", "lspcqa", "lspcqa-small", "localisation"])
def test_create_point_tokenizer_uses_only_paper_modules_for_paper_configs(name):
    with torch.device("meta"):
        tokenizer = create_point_tokenizer(load_config(name).model, 4096)
    expected_pooling = AveragePooling if name == "localisation" else torch.nn.Identity
    assert [type(module) for module in tokenizer.children()] == [PointBert, expected_pooling, Projector]


def test_add_adapters_targets_only_query_and_value_projections(weights):
    names = make_model(weights).get_trainable_parameters(2)
    actual = {name.split(".0.", 1)[1] for name in names if "lora_A" in name and "s.0." in name}
    layers = ["self_attn.q_proj", "self_attn.v_proj.multiway.0", "self_attn.v_proj.multiway.1", "attn.q", "attn.v"]
    assert actual == {f"{layer}.lora_A.default.weight" for layer in layers}
