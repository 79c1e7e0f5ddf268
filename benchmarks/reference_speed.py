"""CPU seconds of the reference score on a million points, beside another checkout's `compare` on the same pair.

python benchmarks/reference_speed.py [--cloud FILE] [--baseline CHECKOUT]

The version is the cloud with Gaussian noise of a thousandth of its size. Reading and compiling are excluded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_cloud
from pitqmm.reference.score import ReferenceScorer

BASELINE_PROGRAM = """
import sys, time, numpy as np
from pitqmm.cloud.compare import compare
from pitqmm.io.cloud import Cloud
arrays = np.load(sys.argv[1])
original, version = Cloud(arrays["original"], arrays["rgb"]), Cloud(arrays["version"], arrays["rgb"])
compare(original.take(np.arange(5000)), version.take(np.arange(5000)))
start = time.process_time()
compare(original, version)
print(time.process_time() - start)
"""


def generate_sphere(point_count, rng):
    """The worst case for the renderer: it fills every view, and its points are in random order."""
    directions = rng.standard_normal((point_count, 3))
    xyz = np.rint(512 + 500 * directions / np.linalg.norm(directions, axis=1, keepdims=True))
    return Cloud(xyz.astype(np.float32), (128 + 100 * np.sin(xyz / 9)).astype(np.uint8))


def time_baseline(checkout, original, version):
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "pair.npz"), original=original.xyz, version=version.xyz, rgb=original.rgb)
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "NUMBA_CACHE_DIR": directory}
        return float(
            subprocess.check_output([sys.executable, "-c", BASELINE_PROGRAM, path], cwd=checkout, env=environment)
        )


def time_scorer(original, version):
    """The first version, with the original's frame and views, and a further one."""
    start = time.process_time()
    scorer = ReferenceScorer(original)
    scorer.score_version(version)
    middle = time.process_time()
    scorer.score_version(version)
    return middle - start, time.process_time() - middle


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cloud", type=Path, help="a coloured cloud (default: a generated sphere)")
    parser.add_argument("--baseline", type=Path, help="a checkout of release 0.1")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    original = read_cloud(args.cloud) if args.cloud else generate_sphere(1_000_000, rng)
    noise = rng.normal(0, np.ptp(original.xyz, axis=0).max() / 1000, original.xyz.shape)
    version = Cloud((original.xyz + noise).astype(original.xyz.dtype), original.rgb)
    first, further = np.median([time_scorer(original, version) for _ in range(4)][1:], axis=0)
    print(f"{len(original):,} points: reference_score {first:.2f} s, each further version {further:.2f} s")
    if args.baseline:
        baseline = time_baseline(args.baseline, original, version)
        print(f"baseline compare {baseline:.2f} s; reference_score takes {first / baseline:.2f} of that")


if __name__ == "__main__":
    main()
