import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from pitqmm import Cloud
from pitqmm.cloud.normalise import frame_of
from pitqmm.cloud.octants import SIGNS, octant_bounds, octants_of
from pitqmm.cloud.spatial import find_cells
from pitqmm.data.synth.bank import BANK, Step, distort, to_grid
from tests.tiny import blob


@pytest.fixture(scope="module")
def dense():
    """A cap, as dense as a scan of a million points."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, (2, 60_000)) * [[1], [0.04]]
    xyz = np.column_stack([x, y, 0.05 * np.sin(9 * x)])
    return to_grid(Cloud(xyz, 0.5 + 0.2 * np.sin(xyz @ rng.normal(0, 40, (3, 3)))))


def rows(cloud):
    return set(map(bytes, np.hstack([cloud.xyz, cloud.rgb.astype(np.float32)]) + 0.0))


@given(st.integers(0, 1000))
def test_the_grid_spans_0_to_1000_without_duplicates(seed):
    cloud = blob(300, seed)
    xyz = to_grid(Cloud(np.tile(cloud.xyz, (2, 1)) - 7)).xyz
    assert (xyz.min(), xyz.max()) == (0, 1000)
    assert (xyz == xyz.round()).all()
    assert len(np.unique(xyz, axis=0)) == len(xyz) <= 300


@given(st.integers(0, 1000), st.floats(0.01, 3))
def test_cells_are_those_that_sorting_finds(seed, size):
    xyz = blob(400, seed).xyz
    cells, expected = find_cells(xyz, size), np.floor(xyz * (1 / size))
    assert sorted(cells.first) == sorted(np.unique(expected + 0.0, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(expected[cells.first][cells.of_point], expected)


def test_wpcs_downsampling_merges_each_cell_into_its_mean():
    cloud = Cloud([[1000, 1000, 1000], [0, 0, 0], [6, 4, 2], [8, 0, 0]], [[9] * 3, [10] * 3, [30] * 3, [7] * 3])
    merged = distort(cloud, Step("level", 7), True, [0])
    assert merged.xyz.tolist() == [[1000, 1000, 1000], [3, 2, 1], [8, 0, 0]]
    assert merged.rgb[:, 0].tolist() == [9, 20, 7]


def test_noise_has_the_stated_strength_and_colours_do_not_wrap():
    xyz = np.mgrid[:1000:50, :1000:50, :1000:50].reshape(3, -1).T
    cloud = Cloud(xyz, np.tile([128, 255, 0], (len(xyz), 1)))
    noisy = distort(distort(cloud, Step("gsigma", 4), True, [0]), Step("tsigma", 16), True, [1])
    assert (noisy.xyz - xyz).std() == pytest.approx(4, rel=0.03)
    assert noisy.rgb[:, 0].std() == pytest.approx(16, rel=0.03)
    assert noisy.rgb[:, 1].min() > 150 and noisy.rgb[:, 2].max() < 100
    moved = distort(cloud, Step("geometry_noise", 0.01), False, [0]).xyz - xyz
    assert moved.std() == pytest.approx(0.01 * frame_of(cloud.xyz)[1], rel=0.03)
    two = Cloud(xyz[:2], [[0, 100, 250], [250, 120, 0]])
    assert distort(two, Step("contrast", 1.5), True, [0]).rgb.tolist() == [[0, 95, 255], [255, 125, 0]]


@pytest.mark.parametrize("kind", BANK)
def test_strengths_are_graded_and_leave_no_duplicates_or_fractions(kind, dense):
    errors, tree = [], KDTree(dense.xyz)
    for strength in BANK[kind].strengths:
        cloud = distort(dense, Step(kind, strength), True, [0])
        assert (cloud.xyz == cloud.xyz.round()).all() and len(find_cells(cloud.xyz, 0.5).first) == len(cloud)
        gaps, nearest = KDTree(cloud.xyz).query(dense.xyz[::20])
        colours = np.abs(cloud.rgb[nearest].astype(float) - dense.rgb[::20]).mean()
        errors.append(gaps.mean() + tree.query(cloud.xyz[::3])[0].mean() + colours)
    assert errors == sorted(set(errors))


@pytest.mark.parametrize("kind", ["colour_noise", "contrast", "downsampling", "quantisation"])
def test_a_local_distortion_stays_in_the_octant_around_the_results_mean(kind, dense):
    cloud = distort(dense, Step(kind, BANK[kind].strengths[2], 6), True, [0])
    changed = np.frombuffer(b"".join(rows(dense) - rows(cloud)), np.float32).reshape(-1, 6)[:, :3]
    assert len(changed) > 1000
    assert (octants_of(changed, frame_of(cloud.xyz)[0]) == 6).mean() > 0.8


def test_octants_are_numbered_as_in_the_paper():
    signs = ["".join("+" if sign > 0 else "-" for sign in row) for row in SIGNS]
    assert signs == ["+++", "-++", "--+", "+-+", "++-", "-+-", "---", "+--"]
    assert octants_of(SIGNS * 0.5).tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    np.testing.assert_array_equal(octant_bounds(np.vstack([SIGNS, 2 * SIGNS]) + 10.0)[1], [[8, 11, 11], [9, 12, 12]])
