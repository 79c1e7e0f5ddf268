"""Time the PSNRs, in CPU seconds, on a generated surface against a noisy and a quantised copy.

python benchmarks/compare.py [--points N] [--baseline CHECKOUT]

With --baseline, another checkout of this project is timed on the same clouds.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from pitqmm.cloud.compare import Original
from pitqmm.io.cloud import Cloud


def time_comparisons(point_count: int) -> dict[str, tuple[float, float]]:
    """The CPU seconds and the D2 PSNR of each case."""
    rng = np.random.default_rng(0)
    normals = rng.standard_normal((point_count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    xyz, rgb = np.rint(512 + 500 * normals), rng.integers(256, size=(point_count, 3))
    noisy, quantised = Cloud(xyz + rng.normal(0, 1, xyz.shape), rgb), Cloud(xyz // 2 * 2, rgb)
    results = {}
    for source, reference in {"given": Cloud(xyz, rgb, normals), "estimated": Cloud(xyz, rgb)}.items():
        original = Original(reference)
        for name, version in {"first version (noisy)": noisy, "further version (quantised)": quantised}.items():
            start = time.process_time()
            psnr = original.compare(version).d2_psnr
            results[f"normals {source}, {name}"] = time.process_time() - start, psnr
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    time_comparisons(1000)  # loads the compiled kernels
    results, baseline = time_comparisons(args.points), {}
    if args.json:
        print(json.dumps(results))
        return
    if args.baseline:
        command = [sys.executable, __file__, "--points", str(args.points), "--json"]
        baseline = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(args.baseline)}))
    for name, (seconds, psnr) in results.items():
        line = f"{name:<48}{seconds:6.2f} s, D2 {psnr:.3f} dB"
        if baseline:
            baseline_seconds, baseline_psnr = baseline[name]
            line += (
                f"; baseline {baseline_seconds:5.2f} s, {baseline_psnr:.3f} dB; {baseline_seconds / seconds:.1f} times"
            )
        print(line)


if __name__ == "__main__":
    main()
