"""A mesh may refer only to files in its scope."""

import pickle
from pathlib import Path

import pytest
from PIL import Image

from pitqmm.common.errors import PitqmmError
from pitqmm.common.parallel import map_in_processes
from pitqmm.common.scope import ALLOWED_DIRECTORIES_VARIABLE, ScopedPath, scope_paths
from pitqmm.io.read import read_asset, read_file, read_mesh, read_partly
from tests.io.gltf_builder import SQUARE, Gltf

BROWN = [200, 100, 50]
OBJ_TRIANGLE = "v 0 0 0\nv 1 0 0\nv 1 1 0\nvt 0 0\nf 1/1 2/1 3/1\n"
PLY_TRIANGLE = (
    "element vertex 3\n" + "".join(f"property float {name}\n" for name in "xyzuv")
    + "element face 1\nproperty list uchar int vertex_indices\nend_header\n0 0 0 0 0\n1 0 0 0 0\n1 1 0 0 0\n3 0 1 2\n"
)  # fmt: skip
REFUSAL = r"private.*, outside .*upload.*--allow-directory"


@pytest.fixture
def upload(tmp_path):
    """An empty directory, beside `private` and `textures`, which each hold photo.png."""
    for name in ("private", "textures"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (1, 1), tuple(BROWN)).save(tmp_path / name / "photo.png")
    (tmp_path / "upload").mkdir()
    return tmp_path / "upload"


def write_mesh(directory, texture_name, suffix=".gltf"):
    path = directory / f"a{suffix}"
    if suffix == ".gltf":
        gltf = Gltf(directory)
        gltf.paint({"index": gltf.add("textures", source=gltf.add("images", uri=texture_name))})
        gltf.save()
    elif suffix == ".obj":
        (directory / "a.mtl").write_text(f"newmtl paint\nmap_Kd {texture_name}\n")
        path.write_text("mtllib a.mtl\n" + OBJ_TRIANGLE)
    else:
        path.write_text(f"ply\nformat ascii 1.0\ncomment TextureFile {texture_name}\n{PLY_TRIANGLE}")
    return path


def read_colour(path):
    return read_file(path, points=1).cloud.rgb[0].tolist()


@pytest.mark.parametrize("suffix", [".gltf", ".obj", ".ply"])
@pytest.mark.parametrize("name", ["../private/photo.png", "..\\private\\photo.png", "../textures/../private/photo.png"])
@pytest.mark.parametrize("has_root", [True, False])
def test_read_file_refuses_texture_outside_scope(upload, suffix, name, has_root):
    path = write_mesh(upload, name, suffix)
    path = ScopedPath(path, root_directory=upload) if has_root else path
    with pytest.raises(PitqmmError, match=REFUSAL):
        read_file(path)
    assert read_colour(ScopedPath(path, allowed_directories=[upload.parent / "private"])) == BROWN


@pytest.mark.parametrize("suffix", [".gltf", ".obj", ".ply"])
@pytest.mark.parametrize("name", ["../textures/photo.png", "../Textures/PHOTO.png"])
def test_read_file_reads_sibling_textures_unless_outside_named_directory(upload, suffix, name):
    path = write_mesh(upload, name, suffix)
    assert read_colour(path) == BROWN
    assert read_colour(ScopedPath(path, root_directory=upload.parent)) == BROWN
    with pytest.raises(PitqmmError, match="outside"):
        read_file(ScopedPath(path, root_directory=upload))


@pytest.mark.parametrize("directory_name", ["textures_4k", "Chair_Textures", "Texture Maps"])
def test_read_file_reads_sibling_whose_name_contains_textures(upload, directory_name):
    (upload.parent / "textures").rename(upload.parent / directory_name)
    assert read_colour(write_mesh(upload, f"../{directory_name}/photo.png")) == BROWN


@pytest.mark.parametrize("directory_name", ["untextured", "tex_thesis", "Pictures"])
def test_read_file_refuses_sibling_with_other_name(upload, directory_name):
    (upload.parent / "textures").rename(upload.parent / directory_name)
    with pytest.raises(PitqmmError, match="outside"):
        read_file(write_mesh(upload, f"../{directory_name}/photo.png"))


@pytest.mark.parametrize(
    ("link", "target", "name"),
    [
        ("photo.png", "../private/photo.png", "photo.png"),
        ("photo.png", "../private/photo.png", "PHOTO.PNG"),
        ("photo.png", "../private/photo.png", "C:\\scans\\photo.png"),
        ("maps", "../private", "maps/photo.png"),
        ("../tex", "private", "../tex/photo.png"),
    ],
)
def test_read_file_refuses_texture_behind_link(upload, link, target, name):
    (upload / link).symlink_to(target)
    with pytest.raises(PitqmmError, match=REFUSAL):
        read_file(write_mesh(upload, name))


def test_read_file_refuses_percent_encoded_and_ignores_absolute_path(upload):
    with pytest.raises(PitqmmError, match=REFUSAL):
        read_file(write_mesh(upload, "%2E%2E%2Fprivate/photo.png"))
    with pytest.raises(PitqmmError, match="is missing"):
        read_file(write_mesh(upload, str(upload.parent / "private/photo.png")))


def test_refusal_does_not_reveal_whether_file_exists(upload):
    with pytest.raises(PitqmmError, match=REFUSAL):
        read_file(write_mesh(upload, "../private/absent.png"))


def test_read_file_uses_copy_beside_mesh_for_path_outside_scope(upload):
    Image.new("RGB", (1, 1), (1, 2, 3)).save(upload / "photo.png")
    assert read_colour(write_mesh(upload, "../private/photo.png")) == [1, 2, 3]


def test_read_file_refuses_library_outside_scope(upload):
    write_mesh(upload.parent / "private", "photo.png", ".obj")
    (upload / "a.obj").write_text("mtllib ../private/a.mtl\n" + OBJ_TRIANGLE)
    with pytest.raises(PitqmmError, match="material library.*" + REFUSAL):
        read_file(upload / "a.obj")


def test_library_in_sibling_directory_does_not_widen_scope(upload):
    write_mesh(upload.parent / "textures", "../private/other.png", ".obj")
    (upload / "a.obj").write_text("mtllib ../textures/a.mtl\n" + OBJ_TRIANGLE)
    with pytest.raises(PitqmmError, match="texture.*" + REFUSAL):
        read_file(upload / "a.obj")


def test_read_mesh_refuses_buffer_outside_scope(upload):
    (upload.parent / "private/data.bin").write_bytes(SQUARE.tobytes())
    gltf = Gltf(upload)
    gltf["buffers"][0]["uri"] = "../private/data.bin"
    with pytest.raises(PitqmmError, match="buffer.*" + REFUSAL):
        read_mesh(gltf.save())


def test_read_asset_refuses_undrawn_image_outside_scope(upload):
    gltf = Gltf(upload)
    gltf.add("images", uri="../private/photo.png")
    with pytest.raises(PitqmmError, match=REFUSAL):
        read_asset(gltf.save())


def test_read_partly_reports_texture_outside_scope_as_unread(upload, monkeypatch):
    monkeypatch.setattr("pitqmm.io.read.MESH_POINTS", 10)
    reading, (message,) = read_partly(write_mesh(upload, "../private/photo.png"))
    assert reading.cloud.rgb is None
    assert "--allow-directory" in message


def test_environment_variable_allows_directory(upload, monkeypatch):
    monkeypatch.setenv(ALLOWED_DIRECTORIES_VARIABLE, str(upload.parent / "private"))
    assert read_colour(write_mesh(upload, "../private/photo.png")) == BROWN


@pytest.mark.parametrize("suffix", [".xyz", ".laz"])
def test_read_file_refuses_discovered_link_to_outside(upload, suffix):
    (upload.parent / f"private/a{suffix}").write_text("0.5 1 2\n")
    (link := upload / f"a{suffix}").symlink_to(f"../private/a{suffix}")
    with pytest.raises(PitqmmError, match=REFUSAL):
        read_file(*scope_paths([link], [upload]))


def test_read_file_follows_link_that_user_named(upload):
    (upload.parent / "private/a.xyz").write_text("0.5 1 2\n")
    (link := upload / "a.xyz").symlink_to("../private/a.xyz")
    assert len(read_file(*scope_paths([link], [link, upload])).cloud) == 1


def test_read_file_reads_below_linked_root_directory(upload):
    (link := upload.parent / "link").symlink_to("private")
    assert read_colour(*scope_paths([write_mesh(link, "photo.png")], [link])) == BROWN


def test_scope_paths_assigns_innermost_named_directory():
    paths = scope_paths(map(Path, ["a/x.ply", "a/b/c/x.ply", "x.ply"]), map(Path, ["a", "a/b"]), [Path("c")])
    assert [path.root_directory for path in paths] == [Path("a"), Path("a/b"), None]
    copy = pickle.loads(pickle.dumps(paths[0])).with_suffix(".bin")
    assert (copy, copy.root_directory, copy.allowed_directories) == (Path("a/x.bin"), Path("a"), (Path("c"),))


def test_scope_applies_in_worker_process(upload):
    paths = scope_paths([write_mesh(upload, "../textures/photo.png", ".obj")], [upload])
    with pytest.raises(PitqmmError, match="outside"):
        list(map_in_processes(read_asset, paths, workers=2))
