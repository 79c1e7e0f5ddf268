from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVR

from meshqa.corpus import Corpus
from meshqa.feature_sets import PAPER
from meshqa.learned.distortions import simplify
from meshqa.learned.labels import CLEAN, LADDERS, score_of, transferred_loss
from meshqa.learned.synthetic import SCALE, TRANSFERRED, distorted_examples, pebble
from meshqa.search import Search
from meshqa.surface import build_surface
from meshqa.svr import bounded, load
from tools.mesh_starter.sources import fold_of


@pytest.fixture(scope="module")
def corpus():
    examples = [example for seed in range(3) for example in distorted_examples(f"p{seed}", pebble(seed, 4), PAPER)]
    return Corpus(examples, SCALE, TRANSFERRED)


@pytest.mark.parametrize("distortion", ["noise", "quantisation", "simplification"])
def test_labels_fall_as_a_distortion_grows(corpus, distortion):
    labels = [e.score for e in corpus.examples if e.content == "p0" and e.distortion in ("pristine", distortion)]
    assert labels[0] == CLEAN
    assert labels == sorted(set(labels), reverse=True)


@given(st.sampled_from(sorted(LADDERS)), st.integers(0, 5), st.floats(0.01, 3))
def test_a_rated_strength_keeps_its_score_and_a_second_damage_lowers_it(kind, step, other):
    strength, score = list(LADDERS[kind].items())[step]
    assert score_of(transferred_loss(kind, strength)) == pytest.approx(score)
    assert 1 < score_of(transferred_loss(kind, strength), other) < min(score, score_of(other))


@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_simplification_reaches_its_target_at_any_size(stone, size):
    simpler = simplify(build_surface(stone.vertices * size, stone.faces), 0.25)
    assert len(simpler.faces) == pytest.approx(len(stone.faces) / 4, rel=0.02)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_a_saved_model_predicts_as_scikit_learn_does(corpus, tmp_path, kernel):
    search = Search(corpus, PAPER, [kernel])
    search.grid = search.grid[-4:-3]
    search.model("test").write(tmp_path / "model.json")
    model = load(tmp_path)
    inputs = (search.inputs - search.inputs.mean(axis=0)) / search.inputs.std(axis=0)
    machine = SVR(**model.kernel.model_dump(), C=model.penalty).fit(inputs, corpus.targets)
    np.testing.assert_allclose(model.predict(search.inputs), bounded(machine.predict(inputs)), atol=1e-8)


def test_an_objects_own_scores_never_reach_its_nested_predictions(corpus):
    changed = [replace(e, score=6 - e.score) if e.content == "p0" else e for e in corpus.examples]
    before, after = (
        Search(each, PAPER, ["linear", "sigmoid"]).validate()["best"]
        for each in (corpus, replace(corpus, examples=changed))
    )
    own = corpus.contents == "p0"
    np.testing.assert_array_equal(before.nested[own], after.nested[own])
    assert not np.allclose(before.nested[~own], after.nested[~own])


@given(st.floats(-1, 7))
def test_bounding_keeps_the_order(output):
    lower, higher = bounded(np.array([output, output + 0.01]))
    assert 1 <= lower < higher <= 5


def test_the_starter_learned_from_no_source_of_the_test_fold():
    assert {fold_of(name) for name in load().contents} == {"training", "validation"}
