"""The starter model against people's ratings of simplified heads, beside the face count alone.

    python benchmarks/mesh_human.py GEO_METRIC_FOLDER

The folder has scores.csv, with the columns `file` and `jod_mean`.
"""

import argparse
from pathlib import Path

import meshqa
from pitqmm.io.read import read_mesh
from pitqmm.ratings.metrics import agreement
from pitqmm.ratings.sheet import read_scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    ratings = read_scores(folder / "scores.csv", columns={"score": "jod_mean"})
    meshes, model = [read_mesh(next(folder.rglob(Path(rating.file).name))) for rating in ratings], meshqa.load()
    predictions = {"starter": [model.score(mesh) for mesh in meshes], "face count": [len(m.faces) for m in meshes]}
    for name, values in predictions.items():
        srocc = agreement(values, [rating.score for rating in ratings])["srocc"]
        print(f"{name}: SROCC {srocc:.3f} over {len(ratings)} meshes")


if __name__ == "__main__":
    main()
