"""The starter model's accuracy and steadiness, on the contents that `pitqmm starter` kept out.

python benchmarks/starter.py OUT TEST_MESHES [--captures FILE...]

OUT is that of `pitqmm starter`. The labels are transferred, so none of this is agreement with people.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import spearmanr

import pitqmm
from pitqmm.common.folders import expand_folders
from pitqmm.data.shards.reader import Shards
from pitqmm.data.synth.bank import BANK, Step, distort, to_grid
from pitqmm.data.synth.distortions import through_draco
from pitqmm.data.synth.make import unmade_dataset
from pitqmm.data.synth.studies import SHIPPED, load_study
from pitqmm.data.synth.versions import Synthesis
from pitqmm.evaluation.baselines import Split, StatisticsBaseline
from pitqmm.evaluation.predictions import read_predictions
from pitqmm.evaluation.results import describe_difference
from pitqmm.io.read import SUFFIXES

KINDS = {f"{study}_{each.name}": each.kind for study in SHIPPED for each in load_study(study).conditions}
PAIRS = [(f"{study}_{a}", f"{study}_{b}") for study in SHIPPED for a, b in load_study(study).ladder_pairs()]


def describe(results):
    scores, labels = 1 + results.predicted.mean(axis=0) / 25, 1 + results.column("label") / 25
    conditions, contents = results.column("distortion"), results.column("content")
    kinds = np.array([KINDS.get(name, name) for name in conditions])
    groups = {study: np.char.startswith(conditions, study) for study in SHIPPED}
    groups |= {kind: kinds == kind for kind in ("octree", "trisoup", "vpcc")}
    groups |= {"G-PCC": groups["octree"] | groups["trisoup"], "all": kinds != ""}
    scored = dict(zip(zip(contents, conditions, strict=True), scores, strict=True))
    for name, chosen in groups.items():
        within = set(conditions[chosen])
        pairs = [((c, a), (c, b)) for c in set(contents) for a, b in PAIRS if a in within]
        ordered = [scored[a] > scored[b] for a, b in pairs if a in scored and b in scored]
        print(
            f"  {name:8}{chosen.sum():5} clouds: SROCC {spearmanr(scores[chosen], labels[chosen])[0]:.3f}, "
            f"RMSE {np.sqrt(np.mean((scores - labels)[chosen] ** 2)):.2f}, "
            f"{np.mean(ordered):.1%} of {len(ordered)} pairs"
        )
    print("  pristine:", np.sort(scores[kinds == "pristine"]).round(2))


def accuracy(out, recipe):
    training, test = (Shards(out / f"rating-{part}", "rating", recipe) for part in ("training", "test"))
    model = read_predictions(out / "rating/evaluation/rating-test/predictions.csv")
    trees = StatisticsBaseline(training, 10).results([Split(1, training.without(()), test, test.without(()))])
    averaged = [type(each)("", "", each.clouds, each.predicted.mean(axis=0)[None]) for each in (model, trees)]
    for name, results in {"starter": model, "trees": trees}.items():
        print(name)
        describe(results)
    print("SROCC, starter less trees:", describe_difference(averaged[0].differences(averaged[1])["srocc"]))


def with_points(cloud, xyz):
    rgb = None if cloud.rgb is None else np.vstack([cloud.rgb, np.zeros((len(xyz), 3), np.uint8)])
    return pitqmm.Cloud(np.vstack([cloud.xyz, xyz], dtype=cloud.xyz.dtype), rgb)


def versions_of(cloud, rng):
    """What must not move a score, and what must not raise it."""
    xyz, count = cloud.xyz.astype(np.float64), len(cloud)
    centre, size = xyz.mean(axis=0), np.ptp(xyz, axis=0).max()
    return {
        "moved and scaled": pitqmm.Cloud(0.0137 * xyz + rng.normal(0, 1e4, 3), cloud.rgb),
        "the same, in float32": pitqmm.Cloud(np.float32(0.0137 * xyz + rng.normal(0, 0.01 * size, 3)), cloud.rgb),
        "shuffled": cloud.take(rng.permutation(count)),
        "rotated": pitqmm.Cloud(Rotation.random(rng=rng).apply(xyz), cloud.rgb),
        "one stray": with_points(cloud, centre + size * rng.normal(0, 5, (1, 3))),
        "1% of near strays": with_points(cloud, centre + size * rng.uniform(-0.7, 0.7, (count // 100, 3))),
        "1% of far strays": with_points(cloud, centre + size * rng.uniform(-8, 8, (count // 100, 3))),
        "25% of zeros": with_points(cloud, np.zeros((count // 3, 3))),
        **{f"Draco, {bits} bits": through_draco(cloud, bits) for bits in (8, 9, 10, 12)},
    }


def steadiness(model, clouds):
    rng, changes = np.random.default_rng(0), defaultdict(list)
    for name, cloud in clouds:
        first, versions = model.score(cloud), versions_of(cloud, rng)
        results = dict(zip(versions, model.score_many(versions.values()), strict=True))
        for change, result in (results | {"another seed": model.score(cloud, seed=16)}).items():
            if not result.out_of_range:
                changes[change].append((result.score - first.score, name))
    for change, values in changes.items():
        print(f"{change:22}{min(values)[0]:+.3f} to {max(values)[0]:+.3f} ({max(values)[1]}), {len(values)} unmarked")


def whole_objects(model, sources):
    """Clean ones, and the bank's kinds that no study covers. Yields a version of each, to test its steadiness on."""
    clean, ordered, rng = defaultdict(list), defaultdict(list), np.random.default_rng(0)
    for number, source in enumerate(sources):
        synthesis = Synthesis(studies=("wpc", "sjtu"), distortions=("pristine", "noise", "sparse"), sample=1, seed=7)
        pristine, (item, damaged) = (item.make(item) for item in unmade_dataset([source], "whole", synthesis).items)
        sampled = pitqmm.read_cloud(source)
        for name, cloud in {"voxelised": pristine[1], "sampled": sampled}.items():
            clean[name].append(model.score(cloud))
        on_grid = to_grid(sampled, rounded=False)
        kind = ("holes", "outliers", "geometry_noise", "colour_noise")[number % 4]
        ladder = (distort(on_grid, Step(kind, strength), False, [0]) for strength in BANK[kind].strengths[1::2])
        scores = [clean["sampled"][-1].score, *(result.score for result in model.score_many(ladder))]
        ordered[kind] += [scores[0] > scores[1], scores[1] > scores[2]]
        yield (item.name, damaged) if rng.random() < 0.7 else (source.name, sampled)
    for name, results in clean.items():
        scores, marked = np.sort([each.score for each in results]), sum(bool(each.out_of_range) for each in results)
        print(f"clean and {name}: {marked} of {len(results)} are marked; scores", scores.round(2))
    print("steps in order:", ", ".join(f"{kind} {sum(steps)} of {len(steps)}" for kind, steps in ordered.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--captures", type=Path, nargs="+", default=(), metavar="FILE", help="real clouds")
    args = parser.parse_args()
    model = pitqmm.load(args.out / "rating")
    for path, result in zip(args.captures, model.score_many(args.captures), strict=True):
        print(f"{path.name}: {result.score:.2f}", *result.out_of_range)
    accuracy(args.out, model.network("rating")[0].settings.recipe)
    steadiness(model, whole_objects(model, expand_folders([args.meshes], SUFFIXES)))


if __name__ == "__main__":
    main()
