"""The shard job's peak memory as the dataset grows. Linux only.

python benchmarks/shard_memory.py

Every cloud is a link to one small file, and the recipe is tiny, so that only the bookkeeping can grow. Of the largest
caption set, one part in 200 is written; the job still goes through all the records.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from pitqmm.data.datasets import CAPTION_CLOUDS, CAPTION_RECORDS

MEASURE = """
import sys
from pitqmm.__main__ import main
assert main(["shard", *sys.argv[1:]]) == 0
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1000)
"""
RECIPE = {"view_size": 16, "patch_points": 16, "groups": 2, "group_size": 4}


def write_dataset(folder: Path, kind: str, count: int) -> list[str]:
    (clouds := folder / CAPTION_CLOUDS).mkdir()
    for number in range(count):
        if number % 50_000 == 0:  # a file takes only so many links
            np.save(source := folder / f"{number}.npy", np.random.default_rng(0).random((64, 6)))
        (clouds / f"{number}_8192.npy").hardlink_to(source)
    if kind == "rated":
        rows = (f"{CAPTION_CLOUDS}/{number}_8192.npy,3,object{number % 100}\n" for number in range(count))
        (folder / "table.csv").write_text("file,score,content\n" + "".join(rows))
        return [f"--dataset={folder}/table.csv", "--scale", "1", "5"]
    turns = [{"from": "human", "value": "<point>\nWhat is this?"}, {"from": "gpt", "value": "A cube of noise."}]
    (folder / CAPTION_RECORDS).write_text(
        json.dumps([{"object_id": str(n), "conversations": turns} for n in range(count)])
    )
    return ["--dataset=cap3d", f"--root={folder}", f"--part=1/{200 if count > 100_000 else 1}"]


def main() -> None:
    for kind, count in (("rated", 700), ("rated", 24_000), ("captioned", 700), ("captioned", 660_000)):
        with tempfile.TemporaryDirectory() as folder:
            stage = {"shards": ".", "epochs": 1, "batch_size": 1, "learning_rate": 1}
            config = {"output": ".", "model": {"recipe": RECIPE}, "stage1": None, "stage2": stage}
            Path(folder, "config.json").write_text(json.dumps(config))
            options = [f"--recipe={folder}/config.json", "--draws=1", f"--out={folder}/shards"]
            output = subprocess.check_output(
                [sys.executable, "-c", MEASURE, *write_dataset(Path(folder), kind, count), *options]
            )
            print(f"{count:>8,} {kind} clouds: the main process peaks at {int(output.split()[-1])} MB", flush=True)


if __name__ == "__main__":
    main()
