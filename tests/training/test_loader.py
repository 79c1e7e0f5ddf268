import pytest

from pitqmm.model.answers import soft_target
from pitqmm.training.loader import get_votes


def test_get_votes_synthesises_votes_from_mean_and_standard_deviation():
    votes = get_votes({"mos": 3.0, "spread": 0.8, "votes": []})
    assert votes.mean() == pytest.approx(3)
    assert votes.std() == pytest.approx(0.8)
    assert soft_target(3.0, votes)[2] == pytest.approx(0.45, abs=0.05)


def test_get_votes_prefers_recorded_votes():
    assert get_votes({"mos": 3.0, "spread": 0.8, "votes": [2, 4]}).tolist() == [2, 4]


def test_get_votes_returns_empty_array_without_votes_or_standard_deviation():
    votes = get_votes({"mos": 3.0, "spread": None, "votes": []})
    assert votes.size == 0
    assert soft_target(3.0, votes).tolist() == [0, 0, 1, 0, 0]
