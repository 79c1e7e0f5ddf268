"""Time the commands that have no benchmark of their own, from start to exit, on a small and a large input.

python benchmarks/commands.py MESH [--scans FOLDER]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def timed(title, *words, package="pitqmm"):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", package, *map(str, words)], check=True, capture_output=True)
    print(f"  {title}: {time.perf_counter() - start:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mesh", type=Path)
    parser.add_argument("--scans", type=Path, metavar="FOLDER", help="clean meshes, for a large `meshqa fit`")
    args = parser.parse_args()
    mesh = args.mesh
    timed("--help", "--help")
    for points in (50_000, 2_000_000):
        print(f"{points:,} points")
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            original, noisy = f"originals/{mesh.stem}.ply", f"clouds/{mesh.stem}_gsigma_2_tsigma_8.ply"
            options = ("--points", points, "--distortions", "wpc")
            timed("synth, 12 clouds", "synth", mesh, "--out", folder / "set", *options)
            timed("shard, those", "shard", "--dataset", folder / "set", "--out", folder / "shards")
            timed("inspect", "inspect", folder / "set" / noisy)
            timed("inspect --views", "inspect", folder / "set" / noisy, "--views", folder / "views.png")
            timed("compare", "compare", folder / "set" / original, folder / "set" / noisy)
    with tempfile.TemporaryDirectory() as scratch:
        for clouds in (100, 24_000):
            rows = (f"{n}.ply,{n % 89 + n % 7},{n % 89},{n % 20}\n" for n in range(clouds))
            (table := Path(scratch, "table.csv")).write_text("file,prediction,label,content\n" + "".join(rows))
            timed(f"evaluate, a table of {clouds:,}", "evaluate", table)
        timed("meshqa fit", "fit", "--out", Path(scratch, "small"), package="meshqa")
        if args.scans:
            timed(
                "meshqa fit --pristine",
                "fit",
                "--pristine",
                args.scans,
                "--out",
                Path(scratch, "large"),
                package="meshqa",
            )


if __name__ == "__main__":
    main()
