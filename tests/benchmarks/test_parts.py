"""The benchmark scales the times of single layers, which is valid only if its components match the real model."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import set_checkpoint_early_stop
from torch.utils.flop_counter import flop_registry

from benchmarks.parts import ComponentFactory, LayerCounts
from pitqmm.cloud.sample import prepare_draws
from pitqmm.model.predict import predict
from pitqmm.model.prefix_cache import PrefixCache
from pitqmm.model.random_weights import write_owl2
from tests import tiny
from tests.model.factories import make_batch, make_level_turn, make_model

pytestmark = pytest.mark.slow

LAYER_COUNTS = LayerCounts(vit=2, abstractor=2, decoder=6)
RECIPE = {"groups": 40}


class FlopCounter(TorchDispatchMode):
    """torch's `FlopCounterMode` also tracks modules, which fails on a view of a parameter under `no_grad`."""

    total_flops = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if flop_formula := flop_registry.get(func.overloadpacket):
            self.total_flops += flop_formula(*args, **(kwargs or {}), out_val=result)
        return result


def count_flops(function):
    with FlopCounter() as counter:
        function()
    return counter.total_flops


def sum_component_flops(components, call_counts):
    flops = {name: count_flops(component) for name, component in components.items()}
    return {
        variant: sum(count * flops[name] for name, count in counts.items()) for variant, counts in call_counts.items()
    }


@pytest.fixture(scope="module")
def deep_backbone(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deep") / "owl2"
    write_owl2(directory, tiny.OWL2 | {"num_hidden_layers": LAYER_COUNTS.decoder})
    return str(directory)


@pytest.fixture(scope="module")
def factory(weights):
    model = make_model(weights, RECIPE)
    return ComponentFactory(model, make_batch(model, [make_level_turn(model, 0)]), LAYER_COUNTS)


def test_training_components_sum_to_flops_of_step(factory, weights, deep_backbone):
    def count_sample_flops(pooled_tokens=None, **options):
        model = make_model(weights, RECIPE, backbone=deep_backbone, pooled_tokens=pooled_tokens)
        return count_flops(lambda: [model(factory.batch, **options).backward() for _ in range(2)]) / 2

    with set_checkpoint_early_stop(False):
        expected = {
            "published": count_sample_flops(compute_all_logits=True, recomputed_layer_count=LAYER_COUNTS.decoder)
        }
    expected["pitqmm"] = count_sample_flops(prefix_cache=PrefixCache(2))
    expected["compact"] = count_sample_flops(pooled_tokens=5, prefix_cache=PrefixCache(2))
    actual = sum_component_flops(*factory.create_training_components(batch_size=2, epochs=1, pooled_tokens=5))
    assert actual == pytest.approx(expected, rel=0.04)


def test_evaluation_components_sum_to_flops_of_prediction(factory, weights, deep_backbone):
    model = make_model(weights, RECIPE, backbone=deep_backbone)
    samples = prepare_draws(tiny.blob(), model.settings.recipe, range(3))
    predict_without_grad = torch.no_grad()(predict.__wrapped__)  # inference mode bypasses the counter's dispatch
    expected = {
        "separate passes": count_flops(lambda: [predict_without_grad(model, [[sample]]) for sample in samples]),
        "shared prefix": count_flops(lambda: predict_without_grad(model, [samples])),
    }
    assert sum_component_flops(*factory.create_evaluation_components(seed_count=3)) == pytest.approx(expected, rel=0.01)
