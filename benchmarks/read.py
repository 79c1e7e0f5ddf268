"""Time the readers on generated clouds, and measure their memory. Linux only.

python benchmarks/read.py [--points N] [--formats NAME ...] [--open3d PYTHON]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import DracoPy
import laspy
import numpy as np
import pye57
from pypcd4 import Encoding, PointCloud

from pitqmm.io.cloud import Cloud
from pitqmm.io.write import write_ply

OURS = "from pitqmm.io.read import read_cloud as read"
OPEN3D = "import open3d; read = open3d.io.read_point_cloud"
# Each reader gets a new process. It prints its first time, its best later one, and its peak memory in MB,
# which leaves out the child process that decodes LAZ and Draco.
MEASURE = """
import sys, time
from pathlib import Path
{}
times = []
while len(times) < 3 or sum(times[1:]) < 1:
    start = time.perf_counter()
    read(sys.argv[1])
    times.append(time.perf_counter() - start)
print(times[0], min(times[1:]), int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3)
"""


def make_cloud(count: int) -> Cloud:
    rng = np.random.default_rng(0)
    xyz = rng.standard_normal((count, 3), np.float32)
    return Cloud(100 * xyz / np.linalg.norm(xyz, axis=1, keepdims=True), rng.integers(256, size=xyz.shape, dtype="u1"))


def write_text(path: Path, cloud: Cloud, kind: str = "", number: str = "%.6f") -> None:
    """ASCII PLY with coordinates of type `kind`, or a bare table."""
    header = ["ply", "format ascii 1.0", f"element vertex {len(cloud)}", *(f"property {kind} {a}" for a in "xyz")]
    header += [*(f"property uchar {name}" for name in ("red", "green", "blue")), "end_header"]
    table, formats = np.column_stack([cloud.xyz, np.asarray(cloud.rgb)]), [number] * 3 + ["%d"] * 3
    np.savetxt(path, table, formats, header="\n".join(header) if kind else "", comments="")


def write_pcd(path: Path, cloud: Cloud) -> None:
    table = np.column_stack([cloud.xyz, PointCloud.encode_rgb(np.asarray(cloud.rgb))])
    PointCloud.from_xyzrgb_points(table).save(path, Encoding.BINARY)


def write_las(path: Path, cloud: Cloud) -> None:
    data = laspy.create(point_format=2)
    data.xyz = cloud.xyz
    data.red, data.green, data.blue = np.asarray(cloud.rgb).T * np.uint16(257)
    data.write(path)


def write_e57(path: Path, cloud: Cloud) -> None:
    names = ("cartesianX", "cartesianY", "cartesianZ", "colorRed", "colorGreen", "colorBlue")
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(dict(zip(names, [*cloud.xyz.T.astype(float), *np.asarray(cloud.rgb).T], strict=True)))


WRITERS: dict[str, Callable[[Path, Cloud], object]] = {
    "binary.ply": write_ply,
    "ascii.ply": partial(write_text, kind="float"),
    "ascii-17-digits.ply": partial(write_text, kind="double", number="%.17g"),
    "binary.pcd": write_pcd,
    "table.xyz": write_text,
    "table.npy": lambda path, cloud: np.save(
        path, np.column_stack([cloud.xyz, np.asarray(cloud.rgb) / np.float32(255)])
    ),
    "cloud.las": write_las,
    "cloud.laz": write_las,
    "cloud.e57": write_e57,
    "cloud.drc": lambda path, cloud: path.write_bytes(DracoPy.encode(cloud.xyz, colors=cloud.rgb, preserve_order=True)),
}


def measure(python: str, reader: str, path: Path) -> str:
    output = subprocess.check_output([python, "-c", MEASURE.format(reader), path], text=True)
    first, best, memory = map(float, output.split())
    return f"{best * 1e3:7.1f} ms (first {first * 1e3:5.0f} ms, peak {memory:4.0f} MB)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--open3d", metavar="PYTHON", help="an interpreter that has Open3D, to time it as well")
    args = parser.parse_args()
    cloud = make_cloud(args.points)
    for name in args.formats:
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[name](path := Path(folder, name), cloud)
            line = f"{name:<20}{measure(sys.executable, OURS, path)}"
            if args.open3d and path.suffix in (".ply", ".pcd"):
                line += f"   Open3D {measure(args.open3d, OPEN3D, path)}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
