"""Time scoring with the starter model, beside another checkout's.

python benchmarks/score.py [--mesh FILE] [--baseline CHECKOUT]

Both sides start from a binary PLY, and take turns. Times are medians.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pitqmm
from pitqmm.data.synth.shapes import write_shapes
from pitqmm.io.read import read_file
from pitqmm.io.write import write_ply

LOADED = """
import statistics, sys, timeit, pitqmm
call = getattr(pitqmm.load(device="cpu"), sys.argv[1])
print(statistics.median(timeit.repeat(lambda: call(sys.argv[2]), number=1, repeat=6)[1:]))
"""


def python(checkout, *words):
    """What it printed, and the seconds from start to exit."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, check=True, capture_output=True, cwd=checkout, env=environment)
    return done.stdout, time.perf_counter() - start


def compare(title, checkouts, path, command="score", files=1):
    loaded = [float(python(checkout, "-c", LOADED, command, path)[0]) for checkout in checkouts]
    runs = [[python(each, "-m", "pitqmm", command, *[path] * files)[1] for each in checkouts] for _ in range(3)]
    started = map(statistics.median, zip(*runs, strict=True))
    print(f"{title}: loaded", *(f"{s:.2f} s" for s in loaded), "; start to exit", *(f"{s:.1f} s" for s in started))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mesh", type=Path, help="to sample the clouds from (default: a generated shape)")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="its times are printed second")
    args = parser.parse_args()
    checkouts = [path.resolve() for path in (Path(__file__).parents[1], args.baseline) if path]
    with tempfile.TemporaryDirectory() as folder:
        mesh = args.mesh or write_shapes(Path(folder), 1)[0]
        for points in (50_000, 10_000_000, 1_000_000):
            cloud = read_file(mesh, points=points).cloud
            write_ply(path := Path(folder, "cloud.ply"), pitqmm.Cloud(cloud.xyz.astype("f4"), cloud.rgb))
            compare(f"score, {points:,} points", checkouts, path)
        compare("score, 10 of those", checkouts, path, files=10)
        compare("locate, one", checkouts, path, "locate")


if __name__ == "__main__":
    main()
