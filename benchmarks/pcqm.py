"""Compare PCQM's value and CPU time with those of the authors' program, MEPP-team/PCQM.

python benchmarks/pcqm.py PROGRAM CLOUD [CLOUD ...] [--crop N]

PROGRAM is the built executable, with its lookup tables beside it. The clouds are coloured and on a grid of about 10
bits. They take turns as the reference of ten distortions: the first on a whole cloud, the others on crops. Both sides
read the same PLY files and use one core; our time leaves out Python's start and Numba's compilation.
"""

import argparse
import os
import re
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from pitqmm.cloud.spatial import find_cells
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_cloud
from pitqmm.io.write import write_ply
from pitqmm.reference.original import Original


def quantise_positions(cloud: Cloud, step: float) -> Cloud:
    assert cloud.rgb is not None
    cells = find_cells(cloud.xyz + step / 2, step)
    return Cloud(np.floor(cloud.xyz[cells.first] / step + 0.5) * step, np.rint(cells.means(cloud.rgb)).astype(np.uint8))


def add_noise(cloud: Cloud, position_sigma: float, colour_sigma: float) -> Cloud:
    assert cloud.rgb is not None
    position_noise, colour_noise = np.random.default_rng(0).standard_normal((2, len(cloud), 3))
    rgb = np.clip(np.rint(cloud.rgb + colour_sigma * colour_noise), 0, 255).astype(np.uint8)
    return Cloud(cloud.xyz + position_sigma * position_noise, rgb)


def subsample_points(cloud: Cloud, fraction: float) -> Cloud:
    return cloud.take(np.flatnonzero(np.random.default_rng(0).random(len(cloud)) < fraction))


def quantise_colours(cloud: Cloud, step: int) -> Cloud:
    assert cloud.rgb is not None
    return Cloud(cloud.xyz, cloud.rgb // step * step + step // 2)


def sort_by_distance(cloud: Cloud, index: int) -> np.ndarray:
    return np.argsort(np.linalg.norm(cloud.xyz - cloud.xyz[index], axis=1), kind="stable")


DISTORTIONS: dict[str, Callable[[Cloud], Cloud]] = {
    "grid of 4/3, colour noise 4": lambda cloud: add_noise(quantise_positions(cloud, 4 / 3), 0, 4),
    "grid of 2": partial(quantise_positions, step=2),
    "grid of 4": partial(quantise_positions, step=4),
    "grid of 8": partial(quantise_positions, step=8),
    "position noise 2": partial(add_noise, position_sigma=2, colour_sigma=0),
    "colour noise 16": partial(add_noise, position_sigma=0, colour_sigma=16),
    "position noise 0.5, colour noise 8": partial(add_noise, position_sigma=0.5, colour_sigma=8),
    "colour step 32": partial(quantise_colours, step=32),
    "30% of the points": partial(subsample_points, fraction=0.3),
    "a hole": lambda cloud: cloud.take(np.sort(sort_by_distance(cloud, 0)[len(cloud) // 10 :])),
}


def run_program(program: Path, reference: Path, version: Path) -> tuple[float, float]:
    """The program's value and CPU seconds. It reads its tables from the working directory, and writes a CSV there."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [program, reference, version, "-fq"], cwd=version.parent, env=environment, text=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    value = float(re.findall(r"PCQM value is : (\S+)", output)[0])
    return value, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("clouds", type=Path, nargs="+")
    parser.add_argument("--crop", type=int, default=40_000, metavar="N", help="the points in a crop")
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    clouds, rng = [read_cloud(path) for path in args.clouds], np.random.default_rng(0)
    warm_up = Cloud(rng.random((100, 3)), rng.random((100, 3)))
    Original(warm_up).compute_pcqm(warm_up)

    print(
        f"{'distortion':<36}{'points':>10}{'program':>11}{'pitqmm':>11}{'error':>8}{'program, s':>12}{'pitqmm, s':>11}"
    )
    with tempfile.TemporaryDirectory() as directory:
        for table in args.program.resolve().parent.glob("*.txt"):
            Path(directory, table.name).symlink_to(table)
        paths = Path(directory, "reference.ply"), Path(directory, "version.ply")
        for index, (name, distort) in enumerate(DISTORTIONS.items()):
            reference = clouds[index % len(clouds)]
            if index:
                centre = int(rng.integers(len(reference)))
                reference = reference.take(np.sort(sort_by_distance(reference, centre)[: args.crop]))
            for path, cloud in zip(paths, (reference, distort(reference)), strict=True):
                write_ply(path, Cloud(cloud.xyz.astype(np.float32), cloud.rgb))  # the program reads only float32
            expected, program_seconds = run_program(args.program.resolve(), *paths)
            start = time.process_time()
            actual = Original(paths[0]).compute_pcqm(paths[1])
            seconds = time.process_time() - start
            print(
                f"{name:<36}{len(reference):10,}{expected:11.7f}{actual:11.7f}{actual / expected - 1:+8.2%}"
                f"{program_seconds:12.2f}{seconds:11.2f}  {program_seconds / seconds:.1f} times as fast",
                flush=True,
            )


if __name__ == "__main__":
    main()
