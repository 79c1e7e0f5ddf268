from collections import Counter

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from meshqa.surface import build_surface
from meshqa.topology import BOUNDARY, NON_MANIFOLD, find_twins, repeated_faces
from pitqmm.cloud.spatial import first_equal_rows
from pitqmm.common.errors import PitqmmError

triangles = st.lists(st.permutations(range(7)).map(lambda order: order[:3]), min_size=1, max_size=20)


def same_angles(one, other):
    np.testing.assert_allclose(np.sort(one.signed_angles), np.sort(other.signed_angles), atol=1e-9)


@given(arrays(np.int32, st.tuples(st.integers(0, 60), st.just(3)), elements=st.integers(-2, 2)))
def test_first_equal_rows_agrees_with_a_search(rows):
    assert first_equal_rows(rows).tolist() == [rows.tolist().index(row) for row in rows.tolist()]


@given(triangles)
def test_repeated_faces_agree_with_a_search(faces):
    corners, faces = list(map(set, faces)), np.array(faces, np.int32)
    expected = [index for index, face in enumerate(corners) if face in corners[:index]]
    assert repeated_faces(faces, find_twins(faces, 7)).tolist() == expected


@given(triangles)
def test_twins_agree_with_counting_edges(faces):
    edges = [frozenset((face[i], face[(i + 1) % 3])) for face in faces for i in range(3)]
    counts = Counter(edges)
    for half, twin in enumerate(find_twins(np.array(faces, np.int32), 7)):
        if counts[edges[half]] == 2:
            assert twin >= 0 and twin != half and edges[twin] == edges[half]
        else:
            assert twin == (BOUNDARY if counts[edges[half]] == 1 else NON_MANIFOLD)


def test_signed_angles_are_those_of_trimesh(stone):
    mesh = trimesh.Trimesh(stone.vertices, stone.faces)
    expected = np.where(mesh.face_adjacency_convex, 1, -1) * mesh.face_adjacency_angles
    np.testing.assert_allclose(np.sort(stone.signed_angles), np.sort(expected), atol=1e-7)
    np.testing.assert_allclose(stone.defects, mesh.vertex_defects, atol=1e-9)


def test_split_vertices_are_welded(stone):
    soup = build_surface(stone.vertices[stone.faces].reshape(-1, 3), np.arange(stone.faces.size).reshape(-1, 3))
    assert len(soup.vertices) == len(stone.vertices)
    same_angles(soup, stone)


@pytest.mark.parametrize("flipped", [slice(None), slice(None, None, 3)])
def test_winding_does_not_matter(stone, flipped):
    faces = stone.faces.copy()
    faces[flipped] = faces[flipped, ::-1]
    same_angles(build_surface(stone.vertices, faces), stone)


def test_a_double_sided_mesh_counts_each_face_once(stone):
    surface = build_surface(stone.vertices, np.concatenate([stone.faces, stone.faces[:, ::-1]]))
    assert surface.dropped_faces == len(stone.faces)
    same_angles(surface, stone)


def test_degenerate_faces_and_stray_vertices_are_dropped(stone):
    (a, b, _), count = stone.faces[0], len(stone.vertices)
    strays = [stone.vertices[[a, b]].mean(axis=0), [np.nan, 0, 0], [1e30, 0, 0]]
    surface = build_surface(
        np.vstack([stone.vertices, strays]), np.vstack([stone.faces, [[a, a, b], [a, b, count], [a, b, count + 1]]])
    )
    assert surface.dropped_faces == 3
    same_angles(surface, stone)


def test_boundary_and_non_manifold_edges_have_no_angle(stone):
    fin = [*stone.faces[0, :2], len(stone.vertices)]
    surface = build_surface(np.vstack([stone.vertices, [9, 9, 9]]), np.vstack([stone.faces, fin]))
    assert (surface.counts()["boundary_edges"], surface.counts()["non_manifold_edges"]) == (2, 1)
    assert len(surface.angles) == len(stone.angles) - 1


@pytest.mark.parametrize(
    ("vertices", "faces", "cause"),
    [
        (np.eye(3), [], "no faces"),
        (np.eye(3), [[0, 1, 3]], "outside 0 to 2"),
        (np.eye(3), [[0, 1, -1]], "outside 0 to 2"),
        (np.eye(3), [[0, 1, 2, 0]], "expected"),
        (np.ones((3, 3)), [[0, 1, 2]], "degenerate"),
        (np.full((3, 3), np.nan), [[0, 1, 2]], "degenerate"),
    ],
)
def test_arrays_without_a_surface_are_refused(vertices, faces, cause):
    with pytest.raises(PitqmmError, match=cause):
        build_surface(vertices, faces)
