"""Options that several commands share."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pitqmm.common.scope import add_allow_directory_option
from pitqmm.common.terminal import positive_int, whole_number
from pitqmm.ratings.options import add_sheet_options

if TYPE_CHECKING:
    from pitqmm.cloud.recipe import Recipe
    from pitqmm.data.synth.encoders import Encoders
    from pitqmm.io.cloud import Cloud
    from pitqmm.scoring.results import Score


def add_config_options(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("--config", required=True, metavar="NAME|FILE", help="a shipped config, or a JSON file")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=f"as in {example}")
    parser.add_argument("--ranks", type=positive_int, help="processes to start (default: one for each GPU, or one)")
    parser.add_argument("--dry-run", action="store_true", help="check everything, and print steps and memory")


def add_recipe_options(parser: argparse.ArgumentParser, default: str | None, purpose: str) -> None:
    parser.add_argument("--recipe", default=default, help=purpose)
    parser.add_argument("--draws", type=positive_int, help="sets of patches in a shard (default: 10)")
    parser.add_argument("--workers", type=positive_int, help="processes (default: one for each core)")


def add_dataset_options(parser: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    add("--root", type=Path, metavar="DIR", help="where the clouds are (default: the table's folder, or datasets/NAME)")
    add("--partial", action="store_true", help="leave out the clouds that are absent, instead of failing")
    add_sheet_options(parser)


def dataset_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load_dataset`, from `add_dataset_options`."""
    from pitqmm.ratings.scale import Scale

    passed = {key: getattr(args, key) for key in ("root", "partial", "sheet", "content_from")}
    return passed | {"scale": Scale.from_ends(*args.scale) if args.scale else None, "columns": dict(args.column)}


def add_encoder_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--encoder",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="an external encoder, such as gpcc=bin/tmc3 or gltfpack=bin/gltfpack",
    )
    add("--encoded", type=Path, metavar="DIR", help="where encoded clouds are kept (default: `encoded` beside --out)")
    add("--time-limit", type=positive_int, default=1800, metavar="S", help="for each encoding (default: %(default)s)")


def encoders_named(args: argparse.Namespace) -> "Encoders":
    from pitqmm.data.synth.encoders import Encoders

    return Encoders.named(args.encoder, args.encoded or args.out.resolve().parent / "encoded", args.time_limit)


def recipe_named(name: str) -> "Recipe":
    from pitqmm.cloud.recipe import RECIPES, Recipe
    from pitqmm.model.card import CARD, Card, find_model
    from pitqmm.training.config import load_config, shipped_configs

    if name in shipped_configs() or Path(name).is_file():
        return load_config(name).model.recipe
    if name not in RECIPES and Path(name).is_dir():
        return Card.read(find_model(Path(name)) / CARD).model.recipe
    return Recipe.parse(name, "--recipe")


def add_columns_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns", metavar="NAMES", help="the columns of text or NPY clouds without a header, as in index,x,y,z,r,g,b"
    )


def add_scoring_options(parser: argparse.ArgumentParser, model: str) -> None:
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="files, or folders of them")
    add("--json", action="store_true", help="print one JSON object a line")
    add_columns_option(parser)
    add_allow_directory_option(parser)
    add_rating_options(parser, model)


def add_rating_options(parser: argparse.ArgumentParser, model: str = "a model folder or a finished run") -> None:
    add = parser.add_argument
    add("--model", metavar="DIR", help=f"{model} (default: the starter model)")
    add("--seed", type=whole_number, default=0, help="places the patches (default: 0)")
    add(
        "--draws", type=positive_int, help="average over this many seeds (default: 32 for the starter, 4 for the paper)"
    )
    add_model_options(parser)


def rating_function(args: argparse.Namespace) -> Callable[["Cloud"], "Score"]:
    """What scores a cloud under `add_rating_options`. The model is loaded at once, so that its faults are no file's."""
    from pitqmm.scoring.choice import choose
    from pitqmm.scoring.scorer import Scorer

    scorer = Scorer(choose(args.model), **model_options(args))
    scorer.network("rating")
    return partial(scorer.score, seed=args.seed, draws=args.draws)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--backbone", metavar="DIR", help="where the pretrained backbone is, if it has moved")
    parser.add_argument(
        "--point-encoder", metavar="FILE", help="where the pretrained point encoder is, if it has moved"
    )


def model_options(args: argparse.Namespace) -> dict[str, Any]:
    return {"device": args.device, "backbone": args.backbone, "point_encoder": args.point_encoder}
