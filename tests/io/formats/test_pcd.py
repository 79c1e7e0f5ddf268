import numpy as np
import pytest

from pitqmm.io.read import read_cloud


def header(kind="F", count=2, data="ascii"):
    return (
        f"VERSION .5\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {kind}\nWIDTH {count}\nPOINTS {count}\nDATA {data}\n"
    )


@pytest.mark.parametrize(
    ("kind", "word"), [("U", 0xFF8066FF), ("F", 0xFF8066FF), ("F", 0x8066FF), ("F", np.uint32(0x8066FF).view("f4"))]
)
def test_packed_colours_in_text(save, kind, word):
    cloud = read_cloud(save("a.pcd", header(kind) + f"1 2 3 {word}\nnan nan nan 0\n"))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist(), cloud.dropped) == ([[1, 2, 3]], [[128, 102, 255]], 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_colour_bits_that_spell_nan_survive(save):
    record = np.float32([1, 2, 3]).tobytes() + np.uint32(0xFF8066FF).tobytes()
    padded = header(count=1, data="binary").encode() + record + bytes(4000)
    assert read_cloud(save("a.pcd", padded)).rgb.tolist() == [[128, 102, 255]]


@pytest.mark.parametrize("data", ["ascii", "binary", "binary_compressed"])
def test_a_header_that_lies(save, refusal, data):
    body = np.uint32([8, 16 * 10**8]).tobytes() + bytes(8)
    assert "promises 100,000,000" in refusal(save("a.pcd", header(count=10**8, data=data).encode() + body))


@pytest.mark.parametrize(("fields", "values"), [("Red Green Blue", "200 100 50"), ("RGB a b", "13132850 0 0")])
def test_field_names_in_any_case(save, fields, values):
    text = f"FIELDS X Y Z {fields}\nSIZE{' 4' * 6}\nTYPE{' F' * 6}\nWIDTH 1\nPOINTS 1\nDATA ascii\n1 2 3 {values}\n"
    cloud = read_cloud(save("a.pcd", text))
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == ([[1, 2, 3]], [[200, 100, 50]])
