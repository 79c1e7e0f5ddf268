"""The causes and the heat map, on meshes that their network never saw.

python benchmarks/causes.py TEST_MESHES [--encoder NAME=COMMAND ...] [--seed N]

The distortions are the bank's and the studies', at their listed strengths. What one costs is the fall of the score.
"""

import argparse
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

import pitqmm
from pitqmm.cloud.normalise import normalise
from pitqmm.common import causes
from pitqmm.common.folders import expand_folders
from pitqmm.data.synth.bank import BANK, Step, distort
from pitqmm.data.synth.conditions import study_conditions
from pitqmm.data.synth.encoders import Encoders
from pitqmm.data.synth.faults import joined
from pitqmm.data.synth.variants import Variant
from pitqmm.io.read import SUFFIXES
from pitqmm.scoring import scorer, survey

RIGHT = {
    "compression": {causes.COARSE_GRID, causes.COLOUR_COMPRESSION},
    "colour_blur": {causes.BLUR},
    "colour_banding": {causes.COLOUR_COMPRESSION},
    "quantisation": {causes.COARSE_GRID},
    "draco": {causes.COARSE_GRID},
    "level": {causes.SPARSE},
    "downsampling": {causes.SPARSE},
    "holes": {causes.HOLES},
    "outliers": {causes.OUTLIERS},
    "geometry_noise": {causes.GEOMETRY_NOISE},
    "colour_noise": {causes.COLOUR_NOISE},
}
"""The causes that are right for each kind, in the order in which two kinds are applied."""
STRENGTHS = {kind: BANK[kind].strengths[1:] for kind in RIGHT if kind in BANK} | {"level": (9, 8, 7)}
CODED = {"octree": causes.COARSE_GRID, "trisoup": causes.SHAPE_COMPRESSION, "vpcc": causes.SHAPE_COMPRESSION}


class Distortion(NamedTuple):
    kind: str
    right: set[str]
    apply: object


def distortions(rounded, encoders, rng):
    """A real codec, for a cloud on the grid, and six of the other kinds."""
    if rounded and encoders.commands:
        for kind in rng.permutation(list(CODED))[:2]:
            conditions = study_conditions(str(rng.choice(["wpc", "mpeg"])), (kind,), True)
            costly = [each for each in conditions if each.mos < 65]
            codec = costly[rng.integers(len(costly))].codec
            yield Distortion(kind, {CODED[kind], causes.COLOUR_COMPRESSION}, encoders.encoding(*codec))
    for kind in np.array(list(RIGHT))[np.sort(rng.permutation(len(RIGHT))[:6])]:
        step = Step(kind, rng.choice(STRENGTHS[kind]))
        yield Distortion(kind, RIGHT[kind], partial(distort, step=step, rounded=rounded, seed=[rng.integers(1000)]))


def region_of(cloud, rng):
    """A ball, a band, a box or several spots, on 10% to 40% of the points. Training has none of these shapes."""
    shape, places = rng.integers(4), cloud.xyz[rng.integers(len(cloud), size=5)]
    direction = normalise(rng.normal(size=(2, 3)))[0]
    distance = [
        lambda xyz: np.linalg.norm(xyz - places[0], axis=1),
        lambda xyz: np.abs((xyz - places[0]) @ direction),
        lambda xyz: np.abs(xyz - places[0]).max(axis=1),
        lambda xyz: np.min([np.linalg.norm(xyz - place, axis=1) for place in places], axis=0),
    ][shape]
    limit = np.quantile(distance(cloud.xyz[::50]), rng.uniform(0.1, 0.4))
    return lambda xyz: distance(xyz) <= limit


def region_auc(model, cloud, damaged, rng):
    inside = region_of(cloud, rng)
    parts = cloud.take(np.flatnonzero(~inside(cloud.xyz))), damaged.take(np.flatnonzero(inside(damaged.xyz)))
    damage, rest = model.heat_map(joined(*parts)).damage, len(parts[0])
    outside, within = rng.choice(damage[:rest], 5000), rng.choice(damage[rest:], 5000)
    return roc_auc_score(np.arange(10_000) >= 5000, np.concatenate([outside, within]))


def examine(model, cloud, rounded, encoders, rng, results):
    clean, costly, every = model.score(cloud), [], []
    results["clean, with no cause"]["voxelised" if rounded else "sampled"].append(not clean.causes)
    if clean.causes:
        print(f"  clean: {clean.score:.2f}", clean.causes, flush=True)
    for distortion in distortions(rounded, encoders, rng):
        result = model.score(damaged := distortion.apply(cloud))
        every.append((distortion, damaged))
        results["fair or worse, with a cause"]["all"] += [bool(result.causes)] * (result.score <= 3.4)
        if clean.score - result.score >= 1:
            costly.append((distortion, damaged))
            right = bool(result.causes) and result.causes[0].name in distortion.right
            results["one distortion, first cause right"][distortion.kind].append(right)
            if not right:
                print(f"  {distortion.kind}: {result.score:.2f}", [each.name for each in result.causes], flush=True)
    pairs = [(a, b) for a, b in combinations(costly, 2) if a[0].right.isdisjoint(b[0].right) and b[0].kind in RIGHT]
    for (first, damaged), (second, _) in (pairs[i] for i in rng.permutation(len(pairs))[:3]):
        named = {each.name for each in model.score(second.apply(damaged)).causes}
        both = bool(named & first.right and named & second.right)
        results["two distortions, both among three"][second.kind].append(both)
        if not both:
            print(f"  {first.kind} + {second.kind}:", sorted(named), flush=True)
    for distortion, damaged in (every[i] for i in rng.permutation(len(every))[:2]):
        cost = "a point or more" if any(each is distortion for each, _ in costly) else "less"
        results[f"heat map's AUC, costing {cost}"][distortion.kind].append(region_auc(model, cloud, damaged, rng))


def share_of_time(model, cloud):
    """The CPU time of a low score, and that which finding its causes takes within it."""
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.thread_time()
            result = function(*arguments)
            spent.append(time.thread_time() - start)
            return result

        return call

    scorer.causes_of, survey.survey_anywhere = timed(scorer.causes_of), timed(survey.survey_anywhere)
    for size in (50_000, len(cloud)):
        noisy = distort(cloud.take(np.arange(0, len(cloud), len(cloud) // size)), Step("colour_noise", 24), False, [0])
        spent.clear()
        start = time.process_time()
        for _ in range(5):
            model.score(noisy)
        total = time.process_time() - start
        print(f"{len(noisy):,} points: {total / 5:.3f} s, causes {sum(spent) / 5:.4f} s ({sum(spent) / total:.1%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--encoder", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--encoded", type=Path, default=Path("runs/encoded"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model, encoders = pitqmm.load(args.model), Encoders.named(args.encoder, args.encoded, 1800)
    results, rng = defaultdict(lambda: defaultdict(list)), np.random.default_rng(args.seed)
    with suppress(KeyboardInterrupt):  # the figures so far are worth having
        for source in expand_folders([args.meshes], SUFFIXES):
            print(source.stem, flush=True)
            for grid, most_points in (("watertight", 250_000), ("none", None)):
                variant = Variant(source, 0, 1_000_000, args.seed, False, grid, most_points)
                examine(model, cloud := variant.make(), variant.rounded, encoders, rng, results)
    for check, kinds in sorted(results.items()):
        values = np.concatenate(list(kinds.values()))
        print(f"{check}: {values.mean():.3f} of {len(values)}")
        print("  " + ", ".join(f"{kind} {np.mean(each):.2f} of {len(each)}" for kind, each in sorted(kinds.items())))
    share_of_time(model, cloud)


if __name__ == "__main__":
    main()
