import numpy as np
import pytest
import torch

from pitqmm.cloud.sample import prepare_draws
from pitqmm.model.answers import TEMPLATE_FIELDS, Wording
from pitqmm.model.backbones.owl2 import SYSTEM_PROMPT, Owl2ChatFormat
from pitqmm.model.predict import predict
from pitqmm.model.prompt import Prompt
from pitqmm.model.source import Source
from tests import tiny
from tests.model.factories import make_batch, make_model

LOCALISATION_TEMPLATE = Wording(
    **TEMPLATE_FIELDS["localisation", "paper"], distortions=("colour_blur", "colour_noise", "holes")
)


@pytest.fixture
def chat_format(weights):
    return Owl2ChatFormat(Source(str(weights / "owl2")))


def test_rating_prompt_matches_table_1(chat_format):
    prompt, decode_ids = Prompt(chat_format, Wording(setup="In a lab.")), chat_format._tokenizer.decode
    assert decode_ids(prompt.prefix_ids) == (
        f"{SYSTEM_PROMPT} USER: This is a point cloud rated for quality. "
        "It was displayed to a human in a single stimulus setup with absolute category ratings. In a lab."
    )
    turn, expected_answer = prompt.create_answer_turn(np.eye(5)[4]), "The quality of the point cloud is excellent."
    assert decode_ids(turn.ids) == f"Can you rate the quality of the point cloud? ASSISTANT: {expected_answer}"
    target_ids = turn.targets[np.arange(len(turn.targets)), turn.weights.argmax(axis=1)].tolist()
    assert decode_ids(target_ids) == expected_answer
    assert target_ids[-1] == chat_format.end_token_id


def test_localisation_prompt_matches_paper(chat_format):
    class_index = LOCALISATION_TEMPLATE.localisation_classes.index(("colour_noise", 7))
    turn = Prompt(chat_format, LOCALISATION_TEMPLATE).create_answer_turn(np.eye(25)[class_index])
    assert chat_format._tokenizer.decode(turn.ids) == (
        "Can you identify the nature and location of the distortion? "
        "ASSISTANT: The point cloud shows colour noise in octant 7."
    )
    assert LOCALISATION_TEMPLATE.answers[0] == "The point cloud shows no local distortion."


@pytest.mark.slow
@pytest.mark.parametrize("use_extensions", [False, True])
def test_predict_probabilities_matches_training_loss_of_each_localisation_answer(weights, use_extensions):
    overrides = {"task": "localisation", "view_embeddings": True, "pooled_tokens": 1}
    overrides |= {"local_statistics": use_extensions, "octant_gains": use_extensions}
    model = make_model(weights, tiny.OCTANTS, LOCALISATION_TEMPLATE, **overrides)
    turns = [model.prompt.create_answer_turn(one_hot, branch_points_only=True) for one_hot in np.eye(25)]
    losses = [model(make_batch(model, [turn]), restrict_to_answers=True) for turn in turns]
    draws = prepare_draws(tiny.blob(), model.settings.recipe, range(3))
    [actual] = predict(model, [draws])
    np.testing.assert_allclose(actual[0], torch.stack(losses).detach().neg().exp(), atol=1e-5)
    np.testing.assert_allclose(actual[2], predict(model, [draws[2:]])[0, 0], atol=1e-5)
