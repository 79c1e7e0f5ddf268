"""Make a rating or localisation set from textured meshes or pristine clouds.

Each source is put on WPC's grid and distorted. A study's conditions get the mean score that people gave them on other
contents, and the bank's a label computed against the original. Nobody has rated these clouds.
"""

import argparse
from pathlib import Path

from pitqmm.commands.options import add_encoder_options, add_recipe_options, encoders_named, recipe_named
from pitqmm.common.folders import expand_folders
from pitqmm.common.scope import add_allow_directory_option
from pitqmm.common.tasks import TASKS
from pitqmm.common.terminal import positive_int, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="SOURCES", help="files, or folders of them")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--task", choices=TASKS, help="default: rating")
    add(
        "--study",
        action="append",
        dest="studies",
        metavar="NAME",
        help="wpc, sjtu, mpeg or a JSON file; may be repeated",
    )
    add(
        "--distortions",
        type=lambda text: text.replace(",", " ").split(),
        metavar="A,B",
        help="pristine, wpc, paper, mixed, layered, or kinds such as holes and draco (default: all but layered); "
        "with --study, pristine, sparse, noise, octree, trisoup or vpcc",
    )
    add("--variants", type=positive_int, help="of each source, varied in pose, density and colour (default: 1)")
    add("--partial", action="store_true", help="make each variant but 0 a piece of the surface, with open edges")
    add("--speckled", action="store_true", help="make each rated cloud again, with colour noise on top")
    add("--recoded", action="store_true", help="pass each rated cloud through Draco, at 7 to 13 bits")
    add("--sample", type=positive_int, help="draw this many conditions for each variant (default: all)")
    add("--points", type=positive_int, help="for each mesh (default: 2000000)")
    add("--grid", choices=("some", "none", "watertight", "coarse"), help="default: watertight with --study, else some")
    add("--most-points", type=positive_int, metavar="N", help="cut a watertight variant down to two pieces of N in all")
    add("--seed", type=whole_number)
    add_recipe_options(parser, None, "write shards of this recipe instead of the clouds, which take 20 MB each")
    add_encoder_options(parser)
    add_allow_directory_option(parser)


def run(args: argparse.Namespace) -> int:
    from pitqmm.data.shards.writer import write_shards
    from pitqmm.data.synth.make import claim, synthesise, unmade_dataset
    from pitqmm.data.synth.versions import Synthesis
    from pitqmm.io.read import SUFFIXES

    given = {key: value for key in Synthesis.model_fields if (value := getattr(args, key, None)) is not None}
    synthesis = Synthesis.parse(given, "pitqmm synth")
    found = expand_folders(args.sources, SUFFIXES, allowed_directories=args.allow_directory)
    encoders = encoders_named(args)
    ours = args.out.resolve(), encoders.folder.resolve()
    sources = [path for path in found if not any(map(path.resolve().is_relative_to, ours))] or found
    if args.recipe:
        dataset = unmade_dataset(sources, args.out.resolve().name, synthesis, encoders=encoders)
        recipe = recipe_named(args.recipe)
        claim(args.out, synthesis)
        write_shards(dataset, args.out, recipe, args.draws, workers=args.workers)
        print(f"{len(dataset.items):,} clouds are in {args.out}")
    else:
        synthesise(sources, args.out, synthesis, args.workers, encoders)
        name = "fast" if synthesis.task == "rating" else "octants"
        print(f"The set is in {args.out}. Next: pitqmm shard --dataset {args.out} --recipe {name}")
    return 0
