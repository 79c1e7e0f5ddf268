import subprocess
import sys

import DracoPy
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.io.polygons import fans, triangulate, unstrip
from pitqmm.io.read import read_mesh

KINDS = ["obj", "off", "ply", "stl", "stl_ascii", "glb"]


def export(folder, kind):
    path = folder / f"a.{kind[:3].upper()}"
    trimesh.creation.icosphere(1).export(str(path), kind)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_each_format_gives_the_same_triangles(tmp_path, kind):
    mesh = read_mesh(export(tmp_path, kind))
    assert (mesh.vertices.dtype, mesh.faces.dtype) == (np.float64, np.int64)
    assert len(mesh.vertices) == (240 if "stl" in kind else 42)
    np.testing.assert_allclose(mesh.vertices[mesh.faces], trimesh.creation.icosphere(1).triangles, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("share", [0.3, 0.9, 0.99])
def test_a_truncated_mesh_is_refused(tmp_path, kind, share):
    data = (path := export(tmp_path, kind)).read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    with pytest.raises(PitqmmError, match="is truncated"):
        read_mesh(path)


def test_a_binary_stl_may_start_with_solid(tmp_path):
    path = export(tmp_path, "stl")
    path.write_bytes(b"solid part".ljust(80) + path.read_bytes()[80:])
    assert len(read_mesh(path).faces) == 80


def test_a_binary_stl_may_leave_its_count_at_zero(tmp_path):
    data = (path := export(tmp_path, "stl")).read_bytes()
    path.write_bytes(data[:80] + bytes(4) + data[84:])
    assert len(read_mesh(path).faces) == 80


def test_a_draco_mesh(tmp_path):
    ball = trimesh.creation.icosphere(1)
    (tmp_path / "a.drc").write_bytes(DracoPy.encode(ball.vertices, ball.faces))
    mesh = read_mesh(tmp_path / "a.drc")
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(ball.volume, rel=1e-3)


def test_a_cloud_is_not_a_mesh(tmp_path):
    (tmp_path / "a.obj").write_text("v 1 2 3\n")
    with pytest.raises(PitqmmError, match=r"a\.obj: the file has no faces"):
        read_mesh(tmp_path / "a.obj")


def test_nothing_slow_is_imported(tmp_path):
    code = "import sys; from pitqmm.io.read import read_mesh; [*map(read_mesh, sys.argv[1:])]; print(*sys.modules)"
    paths = [export(tmp_path, kind) for kind in KINDS[:4]]
    modules = subprocess.check_output([sys.executable, "-c", code, *paths], text=True).split()
    assert not {"torch", "numba", "trimesh", "scipy"}.intersection(modules)


@given(st.lists(st.integers(0, 7)))
def test_fans(sizes):
    starts = np.cumsum([0, *sizes]).tolist()
    expected = [[s, s + i, s + i + 1] for s, size in zip(starts, sizes, strict=False) for i in range(1, size - 1)]
    assert fans(np.array(sizes, int))[0].tolist() == expected


@given(st.lists(st.integers(4, 12), min_size=1, max_size=4), st.integers(0, 999))
def test_triangles_cover_a_concave_polygon_and_keep_its_winding(sizes, seed):
    rng, rings = np.random.default_rng(seed), []
    for size in sizes:
        angles = (np.arange(size) + rng.random(size)) * 2 * np.pi / size
        rings.append(np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * rng.uniform(0.1, 1, (size, 1)))
    flat, turn = np.concatenate(rings), np.linalg.qr(rng.normal(size=(3, 3))).Q
    corners, polygon = triangulate(flat @ turn + 5e6, np.arange(len(flat)), np.array(sizes))
    areas = np.cross(flat[corners[:, 1]] - flat[corners[:, 0]], flat[corners[:, 2]] - flat[corners[:, 0]])[:, 2]
    shoelace = [np.cross(ring, np.roll(ring, -1, axis=0))[:, 2].sum() for ring in rings]
    assert areas.min() > -1e-4 and np.bincount(polygon, areas) == pytest.approx(shoelace)


@pytest.mark.parametrize("kind", ["obj", "off", "ply"])
def test_a_notch_stays_open(tmp_path, kind):
    ring = [f"{x} {y} 0\n" for x, y in [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]]
    body, axes = "".join(ring) + "8 0 1 2 3 4 5 6 7\n", "".join(f"property float {axis}\n" for axis in "xyz")
    texts = {
        "obj": "".join(f"v {line}" for line in ring) + "f 1 2 3 4 5 6 7 8\n",
        "off": f"OFF\n8 1 0\n{body}",
        "ply": f"ply\nformat ascii 1.0\nelement vertex 8\n{axes}element face 1\n"
        f"property list uchar int vertex_indices\nend_header\n{body}",
    }
    (path := tmp_path / f"a.{kind}").write_text(texts[kind])
    mesh = read_mesh(path)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).area == pytest.approx(7)


def test_strips_keep_their_winding():
    faces = unstrip(np.array([0, 1, 2, 3, -1, 4, 5, 6, 7, 8, 9]), np.array([8, 3]))
    assert faces.tolist() == [[0, 1, 2], [2, 1, 3], [4, 5, 6], [7, 8, 9]]


def test_real_meshes_agree_with_trimesh(reference):
    folders = [reference / "data/formats" / name for name in ("obj", "off", "stl", "glb", "ply")]
    beyond_trimesh = {"cgal_mesh_with_colors.off", "tinyply_elephant.ply", "draco_Box.ply"}
    compared = 0
    for path in (path for folder in folders for path in folder.iterdir() if path.name not in beyond_trimesh):
        try:
            mesh = read_mesh(path)
        except PitqmmError as error:
            assert any(cause in str(error) for cause in ("no faces", "no points", "no z"))
            continue
        ours, theirs = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False), trimesh.load_mesh(path, process=False)
        assert len(ours.faces) == len(theirs.faces) and ours.area == pytest.approx(theirs.area), path
        np.testing.assert_allclose(ours.bounds, theirs.bounds, rtol=1e-6, err_msg=path.name)
        compared += 1
    assert compared >= 28
