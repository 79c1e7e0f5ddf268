"""Make the examples that a folder still lacks, train both networks on them, and write the three shipped files."""

import argparse
import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from meshqa.extract import network_for
from meshqa.learned import shape
from meshqa.learned.labels import CLEAN, loss_of
from meshqa.learned.synthetic import SCALE, TRANSFERRED
from meshqa.svr import STARTER, UNFAMILIAR, Kernel, Model, Scaling
from pitqmm.data.synth.encoders import Encoders
from pitqmm.scoring.mesh import texture
from tools.mesh_starter import shapes, textures
from tools.mesh_starter.examples import Example, read_examples, write_examples
from tools.mesh_starter.sources import REBUILT, RESCANNED, find_sources, matches
from tools.mesh_starter.train import train

Job = Callable[[np.random.Generator], Iterator[Example]]


MEMBERS, STEPS = 4, 3500
COARSE = 3.7
"""A mesh is marked where what may be its low-poly design alone brings it under this score."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="holds the sources that the model card credits")
    parser.add_argument("--work", type=Path, required=True, metavar="DIR", help="for the examples; a rerun keeps them")
    parser.add_argument("--gpcc", required=True, metavar="PROGRAM", help="MPEG's tmc3, at release-v6.0-rc1")


def run(args: argparse.Namespace) -> int:
    sources = find_sources(args.folder, "training", "validation")
    encoders = Encoders({"gpcc6": args.gpcc}, args.work / "encoded")
    examples = read_examples(make_examples(args.work, shape_jobs(sources, encoders), shape.CAUSES))
    train(examples, shape.NETWORK.path, MEMBERS, STEPS)
    examples = read_examples(make_examples(args.work, texture_jobs(sources), texture.CAUSES))
    train(examples, texture.NETWORK.path, MEMBERS, STEPS)
    starter([path.stem for path in sources]).write(STARTER)
    print(f"Replaced {shape.NETWORK.path}, {texture.NETWORK.path} and {STARTER}")
    return 0


def starter(contents: list[str]) -> Model:
    """The regression passes the network's estimate on as it is. `faceting` has no weight, and only sets the mark."""
    half = float(loss_of(COARSE)) / (1 + UNFAMILIAR)
    return Model(
        name="starter",
        labels=TRANSFERRED,
        scale=SCALE,
        contents=tuple(sorted(contents)),
        features=("shape_quality", "faceting"),
        network=network_for(["shape_quality"]),
        scaling=Scaling(low=(1, 0), high=(CLEAN, half), mean=(0, 0), deviation=(1, half)),
        kernel=Kernel(kernel="linear"),
        penalty=1,
        intercept=0,
        weights=(1,),
        support_vectors=((1, 0),),
    )


def shape_jobs(sources: list[Path], encoders: Encoders) -> dict[str, Job]:
    jobs: dict[str, Job] = {f"shape/distorted/{path.stem}": partial(shapes.of_source, path) for path in sources}
    jobs |= {f"shape/distorted/solids_{number}": shapes.of_solids for number in range(7)}
    for path in sources:
        if matches(path.stem, REBUILT):
            jobs[f"shape/rebuilt/{path.stem}"] = partial(shapes.reconstructions, path, encoders)
        if matches(path.stem, RESCANNED):
            jobs[f"shape/rescanned/{path.stem}"] = partial(shapes.rescanned, path)
    return jobs


def texture_jobs(sources: list[Path]) -> dict[str, Job]:
    makers = {"texture": textures.of_source, "texture/off_grid": textures.off_jpegs_grid}
    textured = [path for path in sources if path.suffix == ".glb"]
    return {f"{folder}/{path.stem}": partial(make, path) for folder, make in makers.items() for path in textured}


def make_examples(work: Path, jobs: dict[str, Job], causes: tuple[str, ...]) -> list[Path]:
    paths = {name: work / f"{name}.npz" for name in jobs}
    for name, path in tqdm(paths.items(), "making examples", disable=None):
        if not path.exists():
            rng = np.random.default_rng(list(hashlib.sha256(name.encode()).digest()))
            write_examples(path, jobs[name](rng), causes)
    return list(paths.values())
