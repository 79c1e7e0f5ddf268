import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.ratings.contents import partition


@given(st.lists(st.text(), max_size=40), st.integers(1, 9))
def test_each_content_is_tested_once_in_even_folds_whatever_the_order(contents, count):
    folds = partition(contents, count)
    assert sorted(content for fold in folds for content in fold) == sorted(set(contents))
    assert len(folds) == min(count, len(set(contents)))
    assert all(0 <= len(folds[0]) - len(fold) <= 1 for fold in folds)
    assert folds == partition(reversed(contents), count)


def test_folds_never_change_between_releases():
    assert partition("abcdefg", 3) == (("a", "b", "g"), ("e", "f"), ("c", "d"))


def test_there_must_be_a_fold():
    with pytest.raises(PitqmmError, match="at least 1"):
        partition("abc", 0)
