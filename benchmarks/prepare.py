"""Time the paper recipe's whole preparation against the calls that the authors make before any rendering.

python benchmarks/prepare.py [--mesh FILE] [--baseline PYTHON]

The baseline's interpreter needs open3d, fpsample and faiss-cpu. Peak memory is read as Linux reports it.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pitqmm import Cloud
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.io.read import read_file
from pitqmm.io.write import write_ply

OURS = """
from pitqmm import prepare, read_cloud
def call(path):
    prepare(read_cloud(path), "{recipe}")
"""
AUTHORS = """
import faiss, fpsample, numpy as np, open3d
def call(path):
    cloud = open3d.io.read_point_cloud(path)
    xyz = np.asarray(cloud.points, np.float32)
    xyz -= np.einsum("ij->j", xyz) / len(xyz)
    xyz /= np.sqrt(np.einsum("ij,ij->i", xyz, xyz).max())
    points = np.hstack([xyz, np.asarray(cloud.colors, np.float32)]) if {colours} else xyz
    fpsample.bucket_fps_kdline_sampling(points, 8192, h={height}, start_idx=0)
    faiss.knn(points[[1234, 56789]], points, 8192)
"""
MEASURE = """
import statistics, sys, time
times = []
for _ in range(8):
    start = time.perf_counter()
    call(sys.argv[1])
    times.append(time.perf_counter() - start)
print(statistics.median(times[1:]), int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1e6)
"""


def measure(python: str, code: str, path: Path) -> tuple[float, float]:
    """The median seconds of a call, and the peak GB of its process."""
    seconds, memory = map(float, subprocess.check_output([python, "-c", code + MEASURE, path]).split())
    return seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mesh", type=Path, help="the mesh to sample clouds from (default: a generated one)")
    parser.add_argument("--baseline", metavar="PYTHON", help="time the authors' calls too, with this interpreter")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        mesh, path = args.mesh or write_shapes(Path(folder), 1)[0], Path(folder, "cloud.ply")
        for order in ("surface order", "shuffled"):
            for count in (50_000, 1_000_000, 10_000_000):
                cloud = read_file(mesh, points=count).cloud
                rows = np.random.default_rng(0).permutation(count) if order == "shuffled" else slice(None)
                write_ply(path, Cloud(cloud.xyz[rows].astype(np.float32), np.asarray(cloud.rgb)[rows]))
                seconds, memory = measure(sys.executable, OURS.format(recipe="paper"), path)
                print(f"{count:>10,} points, {order}: {seconds * 1e3:.0f} ms, peak {memory:.2f} GB", flush=True)
                if count != 1_000_000:
                    continue
                print(
                    f"{'':11}fast recipe: {measure(sys.executable, OURS.format(recipe='fast'), path)[0] * 1e3:.0f} ms"
                )
                for colours in (True, False) if args.baseline else ():
                    codes = (AUTHORS.format(colours=colours, height=height) for height in (7, 9))
                    best = min(measure(args.baseline, code, path)[0] for code in codes)
                    name = "xyz and rgb" if colours else "xyz alone"
                    print(
                        f"{'':11}the authors' calls on {name}: {best * 1e3:.0f} ms, {best / seconds:.2f}x", flush=True
                    )


if __name__ == "__main__":
    main()
