"""Train a starter model from a folder of textured meshes, and test it on others that it never sees.

It makes the sets, trains for rating, localisation and causes, and leaves all in OUT/starter, which --model takes.
Rating and causes learn from real codecs, so name MPEG's encoders. Run again, it carries on where it stopped.
"""

import argparse
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pitqmm.commands.options import add_encoder_options, encoders_named
from pitqmm.common.errors import PitqmmError
from pitqmm.common.folders import expand_folders
from pitqmm.common.tasks import TASKS
from pitqmm.common.terminal import positive_int

if TYPE_CHECKING:
    from pitqmm.data.dataset import Dataset
    from pitqmm.data.synth.encoders import Encoders
    from pitqmm.training.config import TrainConfig

log = logging.getLogger(__name__)

_MODELS = (*TASKS, "causes")
CONFIGS = {"rating": "starter", "localisation": "starter-locate"}
_GPCC = {"studies": ("wpc", "mpeg"), "distortions": ("octree", "trisoup")}
_VPCC = {"studies": ("wpc", "mpeg"), "distortions": ("vpcc",)}
_UNCODED = {"studies": ("wpc", "sjtu"), "distortions": ("pristine", "noise", "sparse")}
_PIECES, _LARGE_PIECES = {"most_points": 180_000}, {"most_points": 400_000}
_COARSE = {"grid": "coarse", **_PIECES}
_UNRATED = ("pristine", "holes", "outliers", "colour_blur", "colour_banding", "contrast")
_AS_CAPTURED = ("pristine", "layered", "geometry_noise", "colour_noise")
_UNGRIDDED = {"grid": "none", "points": 1_500_000}
_VOXELISED, _SAMPLED = {"grid": "watertight", "most_points": 500_000}, {"points": 1_000_000}
_PAPER = {"distortions": ("paper",)}
_PLAIN_TO_SEE = ("pristine", "geometry_noise", "colour_noise", "outliers", "mixed")  # on a coarse or sparse cloud too
_LOCAL = {
    "distortions": (*_PLAIN_TO_SEE, *_UNRATED[1:], "quantisation", "downsampling", "compression"),
}
SETS: dict[str, dict[str, list[dict[str, Any]]]] = {
    "rating": {
        "training": [
            # Parts that share a variant's number and size share its cloud. Every fourth variant, from 2, is colourless.
            {
                "first_variant": 9,
                "variants": 2,
                "sample": 5,
                "distortions": (*_UNRATED, "downsampling", *_AS_CAPTURED[1:]),
                **_UNGRIDDED,
            },
            {
                "first_variant": 11,
                "sample": 2,
                "distortions": _AS_CAPTURED,
                "partial": True,
                "speckled": True,
                **_UNGRIDDED,
            },
            {
                "first_variant": 12,
                "sample": 7,
                "distortions": (*_UNRATED, "draco", "mixed"),
                "grid": "watertight",
                **_LARGE_PIECES,
            },
            {"first_variant": 13, "sample": 1, "most_points": 1_200_000, **_UNCODED},
            {"first_variant": 5, "sample": 3, **_GPCC, **_COARSE},
            {
                "first_variant": 5,
                "variants": 3,
                "sample": 1,
                "studies": ("sjtu", "mpeg"),
                "distortions": ("pristine", "noise"),
                **_COARSE,
            },
            {"first_variant": 0, "sample": 3, **_GPCC, **_LARGE_PIECES},
            {"first_variant": 0, "sample": 2, **_UNCODED, **_LARGE_PIECES},
            {"first_variant": 2, "sample": 4, **_UNCODED, **_PIECES},
            {"first_variant": 4, "sample": 6, **_GPCC, **_PIECES},
            {"first_variant": 4, "sample": 5, **_UNCODED, **_PIECES},
            {"first_variant": 1, "sample": 7, **_GPCC, **_PIECES},
            {"first_variant": 1, "sample": 5, **_UNCODED, **_PIECES},
            {"first_variant": 1, "sample": 4, **_VPCC, **_PIECES},
            {"first_variant": 3, "sample": 6, **_GPCC, **_PIECES},
            {"first_variant": 3, "sample": 5, **_UNCODED, **_PIECES},
            {"first_variant": 3, "sample": 2, **_VPCC, **_PIECES},
            {"first_variant": 15, "sample": 7, "recoded": True, **_UNCODED, **_PIECES},
            {
                "first_variant": 16,
                "sample": 2,
                "recoded": True,
                "distortions": _AS_CAPTURED,
                "grid": "none",
                "points": 1_000_000,
            },
        ],
        "test": [
            {"sample": 16, **_GPCC, **_LARGE_PIECES},
            {"sample": 6, **_VPCC, **_LARGE_PIECES},
            {"sample": 24, **_UNCODED, **_LARGE_PIECES},
        ],
    },
    "localisation": {
        "training": [
            {"first_variant": 0, "sample": 3, **_LOCAL, **_VOXELISED},
            {"first_variant": 0, "sample": 2, **_PAPER, **_VOXELISED},
            {"first_variant": 1, "variants": 2, "sample": 3, **_LOCAL, **_SAMPLED},
            {"first_variant": 1, "sample": 3, **_PAPER, **_SAMPLED},
            {"first_variant": 3, "sample": 3, **_LOCAL, **_VOXELISED},
            {"first_variant": 3, "sample": 3, **_PAPER, **_VOXELISED},
            {"first_variant": 4, "sample": 2, "partial": True, **_LOCAL, **_SAMPLED},
            {"first_variant": 4, "sample": 2, "partial": True, **_PAPER, **_SAMPLED},
            {"first_variant": 5, "sample": 1, "grid": "coarse", "distortions": _PLAIN_TO_SEE},
            {"first_variant": 6, "sample": 1, "points": 10_000, "distortions": _PLAIN_TO_SEE},
            {"first_variant": 7, "sample": 2, "points": 100_000, "partial": True, "distortions": _PLAIN_TO_SEE},
        ],
        "test": [
            {"first_variant": 0, "variants": 2, "sample": 4, "distortions": ("pristine", "paper")},
            {"first_variant": 3, "sample": 4, "distortions": ("pristine", "paper"), "grid": "watertight"},
        ],
    },
}
"""The parts of each set. An encoder's time grows with the points, so most variants are cut to pieces."""
_DRAWS, _MOST_TEST_DRAWS = 4, 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("meshes", type=Path, metavar="MESHES", help="a folder of them")
    add("overrides", nargs="*", metavar="key=value", help="changes to both training configs")
    add("--test", type=Path, metavar="DIR", help="meshes of other families to test on (default: a fifth of MESHES)")
    add("--task", choices=_MODELS, help="train only this model")
    add("--out", type=Path, default=Path("runs/starter"), metavar="DIR", help="default: %(default)s")
    add("--workers", type=positive_int, help="processes that make the sets (default: one for each core)")
    add_encoder_options(parser)


def run(args: argparse.Namespace) -> int:
    sources, encoders = _split(args.meshes, args.test), encoders_named(args)
    if args.task != "localisation" and not args.encoder:
        log.warning("No --encoder is named, so the model will not learn what G-PCC and V-PCC do to a cloud")
    if args.task != "causes" and (status := _train_tasks(args, sources, encoders)):
        return status
    if args.task in (None, "causes"):
        _train_causes(args, sources["training"], encoders)
    if args.task == "causes" and not (args.out / "starter/rating").is_dir():
        print(f"To use it, copy {args.out / 'starter/causes'} beside a starter's folder `rating`.")
    else:
        command = "locate" if args.task == "localisation" else "score"
        print(f"Use it with: pitqmm {command} FILE --model {args.out / 'starter'}")
    return 0


def _train_causes(args: argparse.Namespace, sources: list[Path], encoders: "Encoders") -> None:
    from pitqmm.scoring.cause_examples import make_examples, read_examples
    from pitqmm.scoring.cause_training import fit_causes, save_causes
    from pitqmm.scoring.choice import CAUSE_WEIGHTS

    files = make_examples(sources, args.out / "causes-training", encoders, args.workers)
    save_causes(fit_causes(read_examples(files)), args.out / "starter" / CAUSE_WEIGHTS)


def _train_tasks(args: argparse.Namespace, sources: dict[str, list[Path]], encoders: "Encoders") -> int:
    from pitqmm.data.shards.writer import write_shards
    from pitqmm.data.synth.make import unmade_dataset
    from pitqmm.data.synth.versions import Synthesis
    from pitqmm.evaluation.evaluate import evaluate
    from pitqmm.model.source import Source
    from pitqmm.training.config import load_config
    from pitqmm.training.start import require_deepspeed, train

    require_deepspeed()
    configs, datasets = {}, {}
    for task in [args.task] if args.task else TASKS:
        places = {"output": task, "cache": "cache", "stage2.shards": f"{task}-training"}
        overrides = [*(f"{key}={args.out / to}" for key, to in places.items()), *args.overrides]
        configs[task] = load_config(CONFIGS[task], overrides)
        Source(configs[task].model.backbone).require("config.json")
        for side, parts in SETS[task].items():
            syntheses = [Synthesis.parse(each | {"task": task}, task) for each in parts]
            syntheses = [each for each in syntheses if args.encoder or not each.needs_encoders]
            datasets[task, side] = unmade_dataset(sources[side], f"{task}-{side}", *syntheses, encoders=encoders)
        if not any(each.startswith("stage2.repeats") for each in args.overrides):  # training checks the user's own
            configs[task] = _without_absent_repeats(configs[task], datasets[task, "training"])
    for task, config in configs.items():
        recipe = config.model.recipe
        write_shards(datasets[task, "training"], config.stage2.shards, recipe, _DRAWS, workers=args.workers)
        if status := train(config):
            return status
        _export(config.output / "model", args.out / "starter" / task)
        draws = min(recipe.usual_draws, _MOST_TEST_DRAWS)
        write_shards(datasets[task, "test"], args.out / f"{task}-test", recipe, draws, workers=args.workers)
        print(evaluate(config.output, args.out / f"{task}-test")[0].describe())
    print("Nobody rated these clouds, so this is not agreement with people.")
    return 0


def _without_absent_repeats(config: "TrainConfig", dataset: "Dataset") -> "TrainConfig":
    """The config repeats conditions that a set made without encoders lacks."""
    names = [item.name for item in dataset.items]
    repeats = {start: n for start, n in config.stage2.repeats.items() if any(f"_{start}" in name for name in names)}
    return config.model_copy(update={"stage2": config.stage2.model_copy(update={"repeats": repeats})})


def _split(meshes: Path, test: Path | None) -> dict[str, list[Path]]:
    from pitqmm.io.read import SUFFIXES
    from pitqmm.ratings.contents import partition

    sources = expand_folders([meshes], SUFFIXES)
    fifth = partition(source.stem for source in sources)[0]
    tested = expand_folders([test], SUFFIXES) if test else [source for source in sources if source.stem in fifth]
    kept_out = {source.stem for source in tested}
    if not (trained := [source for source in sources if source.stem not in kept_out]):
        raise PitqmmError(f"{meshes}: at least two meshes are needed, one to train on and one to test on")
    return {"training": trained, "test": tested}


def _export(model: Path, folder: Path) -> None:
    """A copy without the place of the shards, or the names of their clouds."""
    from pitqmm.model.card import CARD, Card

    card = Card.read(shutil.copytree(model, folder, dirs_exist_ok=True) / CARD)
    card.model_copy(update={"data": card.data.model_copy(update={"shards": "", "clouds": ()})}).write(folder / CARD)
