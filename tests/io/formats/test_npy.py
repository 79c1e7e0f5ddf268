import numpy as np
import pytest

from pitqmm.io.read import read_cloud

TABLE = np.array([[1, 2, 3, 1, 0.4, 0], [4, 5, 6, 0.2, 0.2, 0.2]])
ARRAYS = {
    "unit colours": TABLE.astype(np.float32),
    "8-bit colours": (TABLE * [1, 1, 1, 255, 255, 255]).astype(int),
    "big-endian": TABLE.astype(">f8"),
    "by column": np.asfortranarray(TABLE),
    "a batch of one": TABLE[None],
    "records": np.rec.fromarrays(TABLE.T, names="x,y,z,red,green,blue"),
    "capitals": np.rec.fromarrays(TABLE.T, names="X,Y,Z,R,G,B"),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_layouts(tmp_path, name):
    np.save(tmp_path / "a.npy", ARRAYS[name])
    cloud = read_cloud(tmp_path / "a.npy")
    assert (cloud.xyz.tolist(), cloud.rgb.tolist()) == ([[1, 2, 3], [4, 5, 6]], [[255, 102, 0], [51, 51, 51]])


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{"xyz": 1}]), "pickled"), (np.ones((6, 100)), "(6, 100)"), (np.ones((2, 9, 3)), "several clouds")],
)
def test_refusals(tmp_path, refusal, array, cause):
    np.save(tmp_path / "a.npy", array)
    assert cause in refusal(tmp_path / "a.npy")
