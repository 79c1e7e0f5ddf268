"""Screen the leads of the `fast` recipe with cheap regressors, on content-separated folds of the distortion bank.

python benchmarks/probe.py MESHES views|points

Views go through SmolVLM's frozen ViT into a ridge regressor, and local statistics into trees. Nothing else is trained.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import tqdm

from pitqmm.cloud.recipe import Recipe
from pitqmm.cloud.sample import prepare_draws
from pitqmm.cloud.statistics.local import STATISTICS
from pitqmm.common.folders import expand_folders
from pitqmm.common.parallel import cores, map_in_processes
from pitqmm.data.synth.bank import BANK
from pitqmm.data.synth.make import unmade_dataset
from pitqmm.data.synth.versions import Synthesis
from pitqmm.evaluation.baselines import make_trees, summary_of
from pitqmm.evaluation.results import with_interval
from pitqmm.io.read import SUFFIXES
from pitqmm.model.answers import level_of
from pitqmm.ratings.summary import summarise

FAST = Recipe.parse("fast", "")
LOCAL = Recipe(patch_points=2048, groups=64)
IMAGES = {"one whole view": (2,), "256-pixel crops": (2,), "128-pixel crops": (1, 2, 3, 6, 12)}
"""And the layers to try."""


def images_of(item):
    item, cloud = item.make(item)
    recipes = (each.model_copy(update={"patches": ()}) for each in (LOCAL, FAST.model_copy(update={"crop": 256}), FAST))
    images = (prepare_draws(cloud, recipe, [0], 1)[0].views[0] for recipe in recipes)
    return item, dict(zip(IMAGES, images, strict=True))


def statistics_of(item):
    item, cloud = item.make(item)
    recipes = (recipe.model_copy(update={"views": False}) for recipe in (LOCAL, FAST))
    return item, [summary_of(prepare_draws(cloud, recipe, [0], 1)[0], recipe.patches) for recipe in recipes]


def image_features(images):
    """By image and layer: (clouds, 2, width), the mean and the spread over the patches."""
    import torch

    from pitqmm.model.source import Source
    from pitqmm.model.store import load_backbone

    backbone, features = load_backbone(Source("HuggingFaceTB/SmolVLM-256M-Instruct")).bfloat16(), {}
    layers = list(backbone.vision.layers)

    def keep(store, _, __, x):
        x = backbone.vision.post_layernorm(x)[0].float()
        store.append(torch.stack([x.mean(0), x.std(0)]).numpy())

    for name, depths in IMAGES.items():
        backbone.vision.layers = torch.nn.ModuleList(layers[: max(depths)])
        hooks = [layers[n - 1].register_forward_hook(partial(keep, features.setdefault((name, n), []))) for n in depths]
        with torch.inference_mode():
            for each in tqdm(images, name):
                backbone.encode_images(torch.from_numpy(each[name][None]))
        for hook in hooks:
            hook.remove()
    return {key: np.array(values) for key, values in features.items()}


def view_probes(images, labels):
    features, ridge = image_features(images), make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 5, 11)))
    for (name, layer), values in features.items():
        yield f"{name}, layer {layer}", ridge, values, labels
    yield "128-pixel crops, layer 2, pooled by the mean alone", ridge, features["128-pixel crops", 2][:, 0], labels


def point_probes(summaries, labels):
    local, spread = map(np.array, zip(*summaries, strict=True))
    by_statistic = spread.reshape(len(labels), -1, len(STATISTICS))
    three = [STATISTICS.index(f"{name} (near)") for name in ("spacing", "plane residual", "luma difference")]
    yield "a spread patch", make_trees(), spread, labels
    yield "pooled by the mean alone", make_trees(), by_statistic[:, 0], labels
    yield "hard targets", make_trees(), spread, np.array([level_of(label) for label in labels])
    yield "three statistics", make_trees(), by_statistic[:, :, three], labels
    yield "a global and two local patches", make_trees(), local, labels


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("inputs", choices=("views", "points"))
    args = parser.parse_args()
    prepare, probes = (images_of, view_probes) if args.inputs == "views" else (statistics_of, point_probes)
    synthesis = Synthesis(distortions=("pristine", *BANK, "mixed"), variants=2, sample=9, seed=100)
    unmade = unmade_dataset(expand_folders([args.meshes], SUFFIXES), "probe", synthesis).items
    items, inputs = zip(*tqdm(map_in_processes(prepare, unmade, cores()), total=len(unmade)), strict=True)
    labels, contents = np.array([1 + item.mos / 25 for item in items]), np.array([item.content for item in items])
    splits = list(GroupKFold(5).split(labels, groups=contents))
    folds = sum((number + 1) * np.isin(np.arange(len(labels)), test) for number, (_, test) in enumerate(splits))
    print(f"SROCC on {len(labels)} clouds of {len(set(contents))} contents")
    for name, model, features, targets in probes(inputs, labels):
        predicted = cross_val_predict(model, features.reshape(len(labels), -1), targets, cv=splits)
        figures = summarise(predicted[None], labels, contents, folds).over_seeds
        print(f"{name}: {with_interval(figures.mean['srocc'], figures.interval['srocc'])}")


if __name__ == "__main__":
    main()
