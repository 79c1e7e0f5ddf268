"""The time to compute the paper's features, beside trimesh with SciPy, and to score a mesh.

    python benchmarks/mesh_speed.py [MESH ...] [--textured GLB]

It generates a lumpy, noisy sphere of 1.3 million faces. Times are the least of three runs, with Numba's cache warm.
"""

import argparse
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import trimesh
from scipy import stats

import meshqa
import pitqmm
from meshqa.gamma import FLAT_ANGLE
from pitqmm.io.read import read_mesh
from pitqmm.io.write import write_ply


def baseline(mesh: trimesh.Trimesh) -> float:
    angles = mesh.face_adjacency_angles
    angles = angles[angles >= FLAT_ANGLE]
    masked = angles * np.exp(-angles / (2 * angles.var()))
    return stats.gamma.fit(masked[masked > 0], floc=0)[0]


def seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=3))


def command(*arguments: object, program: str = "meshqa") -> None:
    subprocess.run([sys.executable, "-m", program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def large_mesh() -> trimesh.Trimesh:
    sphere = trimesh.creation.icosphere(8)
    noise = np.random.default_rng(0).normal(0, 3e-4, sphere.vertices.shape)
    return trimesh.Trimesh(sphere.vertices + 0.1 * np.sin(4 * sphere.vertices[:, ::-1]) + noise, sphere.faces)


def time_file(path: Path) -> None:
    mesh, model = read_mesh(path), meshqa.load()
    model.score(mesh)
    print(f"{path.name}: {len(mesh.faces):,} faces")
    # trimesh must weld a file, as meshqa does. Arrays are spared that, which favours it.
    contests = {
        "arrays": (mesh, lambda: trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)),
        "file": (path, lambda: trimesh.load_mesh(path)),
    }
    for name, (source, make) in contests.items():
        ours = seconds(lambda source=source: meshqa.features(source, "paper"))
        theirs = seconds(lambda make=make: baseline(make()))
        print(f"  paper's features from {name}: {ours:.3f} s; trimesh and SciPy {theirs:.3f} s ({theirs / ours:.1f}x)")
    print(f"  meshqa features --features paper: {seconds(lambda: command('features', path, '--features=paper')):.2f} s")
    print(f"  score, from Python: {seconds(lambda: model.score(path)):.3f} s")
    print(f"  meshqa score: {seconds(lambda: command('score', path)):.2f} s", flush=True)


def time_textured(path: Path, folder: Path) -> None:
    """Beside a million points of the same surface, as binary PLY."""
    cloud, model = pitqmm.read_cloud(path), pitqmm.load(device="cpu")
    write_ply(points := folder / "points.ply", pitqmm.Cloud(cloud.xyz.astype("f4"), cloud.rgb))
    for title, file in ((f"{path.name}, {len(read_mesh(path).faces):,} faces", path), ("a million points", points)):
        loaded = seconds(lambda file=file: model.score(file))
        started = seconds(lambda file=file: command("score", file, program="pitqmm"))
        print(f"pitqmm score, {title}: {loaded:.2f} s from Python; {started:.2f} s from start to exit", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", type=Path, nargs="*", help="further meshes, with shared vertices")
    parser.add_argument("--textured", type=Path, metavar="GLB", help="also time `pitqmm score` on this mesh")
    args = parser.parse_args()
    for path in args.meshes:
        time_file(path)
    with tempfile.TemporaryDirectory() as folder:
        large_mesh().export(path := Path(folder, "sphere.ply"))
        time_file(path)
        if args.textured:
            time_textured(args.textured, Path(folder))


if __name__ == "__main__":
    main()
