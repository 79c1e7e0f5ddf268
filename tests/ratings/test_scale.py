import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.ratings.scale import Scale, detect_reversed_scale


def test_wpc_is_one_plus_a_twenty_fifth_and_is_not_clipped():
    mos = np.array([-25, 0, 9.6, 100, 125])
    np.testing.assert_allclose(Scale(low=0, high=100).to_five(mos), 1 + mos / 25)


def test_a_falling_scale_is_turned_round():
    scale = Scale(low=0, high=10, higher_is_better=False)
    assert (scale.to_five(0), scale.to_five(10), scale.from_five(2)) == (5, 1, 7.5)


@given(st.floats(-100, 100), st.floats(0.1, 100), st.booleans(), st.floats(-1000, 1000))
def test_from_five_undoes_to_five(low, width, rising, score):
    scale = Scale(low=low, high=low + width, higher_is_better=rising)
    assert scale.from_five(scale.to_five(score)) == pytest.approx(score, abs=1e-9)


@pytest.mark.parametrize("high", [5, 1])
def test_the_ends_must_be_in_order(high):
    with pytest.raises(PitqmmError, match="must be below"):
        Scale.parse({"low": 5, "high": high}, "--scale")


@pytest.mark.parametrize(
    ("srocc", "sample_count", "expected_count"),
    [(-0.95, 4, 1), (-0.2, 500, 1), (-0.2, 20, 0), (-0.02, 500, 0), (0.95, 500, 0), (None, 1, 0)],
)
def test_detect_reversed_scale_ignores_chance_correlation(srocc, sample_count, expected_count):
    assert len(detect_reversed_scale(srocc, sample_count)) == expected_count
