import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.io.numbers import parse_rows

STYLES = ["%r", "%.6f", "%g", "%.17g", "%.18e", "%+.3E"]


@pytest.mark.parametrize("compiled", [False, True])
@given(st.lists(st.lists(st.floats(), max_size=5)), st.sampled_from(STYLES), st.sampled_from(["\n", "\r\n", "\r"]))
def test_rows_are_what_python_parses(compiled, rows, style, newline):
    words = [[style % value for value in row] for row in rows]
    parsed = parse_rows(newline.join(" \t".join(row) for row in words).encode(), compiled)
    np.testing.assert_array_equal(parsed.values, [float(word) for row in words for word in row])
    assert parsed.sizes.tolist() == [len(row) for row in rows if row]


@pytest.mark.parametrize("style", STYLES)
def test_the_scanner_rounds_correctly(style):
    rng = np.random.default_rng(0)
    words = [style % value for value in (rng.normal(size=20_000) * 10.0 ** rng.integers(-8, 9, 20_000)).tolist()]
    assert parse_rows(" ".join(words).encode(), compiled=True).values.tolist() == list(map(float, words))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("word", ["-", ".", "1e", "1e+", "1.2.3", "1,5", "e5", "12abc", "--1"])
def test_a_word_that_is_no_number_is_named(compiled, word):
    with pytest.raises(PitqmmError) as caught:
        parse_rows(f"1 2 3\n4 {word} 6".encode(), compiled)
    assert repr(word) in str(caught.value)
