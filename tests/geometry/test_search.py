import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from pitqmm.geometry.fitting import fit_normals
from pitqmm.geometry.kdtree import build_tree
from pitqmm.geometry.search import find_equally_nearest, find_near_boxes, find_nearest, find_nearest_within
from pitqmm.geometry.triangles import TriangleIndex

GENERATORS = {
    "volume": lambda rng, count: rng.normal(size=(count, 3)),
    "duplicates": lambda rng, count: rng.integers(4, size=(count, 3)).astype(float),
    "plane": lambda rng, count: rng.integers(30, size=(count, 3)) * [0.1, 0.1, 0],
    "many_scales": lambda rng, count: 2.0 ** rng.integers(-60, 60, size=(count, 3)),
}
CLOUDS = st.builds(
    lambda name, count, seed: GENERATORS[name](np.random.default_rng(seed), count),
    st.sampled_from(list(GENERATORS)),
    st.sampled_from((1, 5, 100, 1500)),
    st.integers(0, 100),
)


def split_rows(neighbours):
    return np.split(neighbours.rows, neighbours.offsets[1:-1])


@given(CLOUDS, CLOUDS, st.sampled_from((1, 2, 20)))
def test_find_nearest_matches_brute_force(points, queries, count):
    tree = build_tree(points)
    np.testing.assert_array_equal(tree.points, points[tree.order])
    for ordered_queries in (build_tree(queries).points, tree.points):
        distances = cdist(ordered_queries, tree.points)
        rows = find_nearest(tree, ordered_queries, count).rows.reshape(len(distances), -1)
        assert np.diff(np.sort(rows)).all()
        np.testing.assert_allclose(np.sort(np.take_along_axis(distances, rows, 1)), np.sort(distances)[:, :count])


@given(CLOUDS, CLOUDS)
def test_radius_and_tie_searches_match_brute_force(points, queries):
    tree, queries, radius = build_tree(points), queries[:200], 1.2345
    distances = cdist(queries, tree.points)
    np.testing.assert_allclose(find_nearest_within(tree, queries, radius)[0], distances.min(axis=1).clip(max=radius))
    within = split_rows(find_near_boxes(tree, np.stack([queries, queries], axis=1), radius))
    ties = split_rows(find_equally_nearest(tree, queries, len(points)))
    for row_distances, within_rows, tied_rows in zip(distances, within, ties, strict=True):
        assert sorted(within_rows) == list(np.flatnonzero(row_distances < radius))
        assert set(tied_rows) >= set(np.flatnonzero(row_distances == row_distances.min()))
        assert row_distances[tied_rows].max() == pytest.approx(row_distances.min())


@given(CLOUDS)
def test_fit_normals_minimises_variance(points):
    tree = build_tree(points)
    neighbours = find_nearest(tree, tree.points, 12)
    patches = tree.points[neighbours.rows.reshape(len(points), -1)] - tree.points[:, None]
    patches -= patches.mean(axis=1, keepdims=True)
    normals, variances = fit_normals(tree.points, tree.points, neighbours), np.linalg.eigvalsh(patches.mT @ patches)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1)
    assert ((np.einsum("nki,ni->nk", patches, normals) ** 2).sum(axis=1) <= variances @ [1, 0, 1e-10]).all()


@given(st.integers(0, 100))
def test_find_closest_matches_constrained_least_squares(seed):
    rng = np.random.default_rng(seed)
    corners = rng.normal(size=(12, 1, 3)) + rng.normal(size=(12, 3, 3)) * 10 ** rng.uniform(-3, 0, (12, 1, 3))
    queries = rng.normal(size=(8, 3))
    offsets, faces, weights, xyz = TriangleIndex(corners).find_closest(queries, 4)
    all_weights = np.column_stack([1 - weights.sum(axis=1), weights])
    np.testing.assert_allclose(np.einsum("nk,nki->ni", all_weights, corners[faces]), xyz, atol=1e-12)
    for query, closest in zip(queries, xyz[offsets[:-1]], strict=True):
        expected = min(nnls(np.vstack([(face - query).T, [1e5] * 3]), [0, 0, 0, 1e5])[1] for face in corners)
        assert np.linalg.norm(closest - query) == pytest.approx(expected, rel=1e-6)
