"""The order of the reference score along ladders of distortions, on models of families outside its calibration.

python benchmarks/reference_ladders.py MODELS [--count 30]

The models alternate: meshes, and sampled clouds. Every pair of rungs of a ladder counts, and a tie is a failure
unless both versions look identical to the original. It also reports a reordered copy, and one without its textures.
It needs the `mesh-starter` extra. Run it from the repository's root, with that on PYTHONPATH.
"""

import argparse
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from pitqmm.data.synth.bank import BANK, Step, distort, to_grid
from pitqmm.io.surface import ColouredSurface
from pitqmm.reference.score import ReferenceScorer
from tools.reference_calibration.stimuli import CLOUD_CONTENTS, MESH_CONTENTS, apply_mesh_condition, load_mesh

MESH_LADDERS = {
    "faces_kept": (0.5, 0.25, 0.1),
    "geometry_noise": (0.0005, 0.001, 0.002),
    "position_bits": (10, 8, 6),
    "uv_bits": (10, 8, 6),
    "texture_size": (512, 128, 32),
    "colour_noise": (10, 30, 60),
    "jpeg_quality": (50, 15, 3),
}
CLOUD_LADDERS = {
    kind: BANK[kind].strengths[1:]
    for kind in ("geometry_noise", "colour_noise", "quantisation", "holes", "outliers", "colour_blur", "compression")
} | {"removal": (0.3, 0.6, 0.9)}
CALIBRATION_FAMILIES = ("valid_", "limestone_", "shoe")
POINT_COUNT = 300_000
IDENTICAL_THRESHOLD = 4.595


def select_models(directory, count):
    paths = [
        path
        for path in sorted(directory.rglob("*.glb"))
        if path.relative_to(directory).as_posix() not in (*CLOUD_CONTENTS, *MESH_CONTENTS)
        and not any(family in path.name for family in CALIBRATION_FAMILIES)
    ]
    return [paths[index] for index in np.linspace(0, len(paths) - 1, count).round().astype(int)]


def score_mesh_ladders(parts):
    """The name and the scores of each ladder, mildest first."""
    scorer = ReferenceScorer(parts)
    for kind, strengths in MESH_LADDERS.items():
        versions = (apply_mesh_condition(parts, f"{kind}={strength}") for strength in strengths)
        yield f"mesh {kind}", [scorer.score_version(version).score for version in versions]


def score_cloud_ladders(parts):
    cloud = to_grid(ColouredSurface(parts).sample(POINT_COUNT, 0), rounded=False)
    scorer = ReferenceScorer(cloud)
    for kind, strengths in CLOUD_LADDERS.items():
        versions = (distort(cloud, Step(kind, strength), False, [0]) for strength in strengths)
        yield f"cloud {kind}", [scorer.score_version(version).score for version in versions]


def score_reordered_and_untextured(parts):
    """The untextured copy has each texture's mean colour, so that only the texture's detail is lost."""
    rng, scorer = np.random.default_rng(0), ReferenceScorer(parts)
    reordered = [part.select(rng.permutation(part.face_count)) for part in reversed(parts)]
    untextured = []
    for part in parts:
        if part.texture is not None:
            colour = ColouredSurface([part]).sample(2000, 0).rgb.mean(axis=0).astype(np.uint8)
            part = replace(part, texture=None, uv=None, rgb=None, face_rgb=np.tile(colour, (part.face_count, 1)))
        untextured.append(part)
    return scorer.score_version(reordered).score, scorer.score_version(untextured).score


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--count", type=int, default=30)
    args = parser.parse_args()
    pair_counts, ordered_counts = Counter(), Counter()
    for index, path in enumerate(select_models(args.models, args.count)):
        parts = load_mesh(path)
        reordered, untextured = score_reordered_and_untextured(parts)
        print(f"{path.stem:44} reordered {reordered:.3f}  untextured {untextured:.2f}", flush=True)
        for name, scores in (score_cloud_ladders if index % 2 else score_mesh_ladders)(parts):
            is_ordered = [a > b or a > IDENTICAL_THRESHOLD < b for a, b in combinations(scores, 2)]
            pair_counts[name] += len(is_ordered)
            ordered_counts[name] += sum(is_ordered)
            if not all(is_ordered):
                print(f"  out of order: {name}", *(f"{score:.3f}" for score in scores), flush=True)
    for name, count in pair_counts.items():
        print(f"{name:24}{ordered_counts[name]:4} of {count} pairs in order")
    print(f"{'all':24}{ordered_counts.total() / pair_counts.total():.1%}")


if __name__ == "__main__":
    main()
