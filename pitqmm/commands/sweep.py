"""Find the smallest encoding of a cloud or a mesh that still reaches a reference score, and write it.

The exit status is 3 if no setting reaches the score or, with --no-reference, if the cloud is out of the model's range.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pitqmm.commands.options import add_columns_option, add_encoder_options, add_rating_options, rating_function
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import check_writable
from pitqmm.common.outputs import check_outputs, write_output
from pitqmm.common.scope import add_allow_directory_option, scope_paths
from pitqmm.common.terminal import Record, report_each
from pitqmm.common.threshold import EXIT_BELOW, five_point_score
from pitqmm.report.sweep_text import format_sweep

if TYPE_CHECKING:
    from pitqmm.data.synth.encoders import Encoders
    from pitqmm.io.read import Asset
    from pitqmm.reference.sweep.trials import ScoreFunction, Setting, TrialRunner
    from pitqmm.scoring.results import Score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("original", type=Path, metavar="FILE", help="a point cloud, or a GLB, glTF or OBJ mesh")
    add("--min-score", type=five_point_score, required=True, metavar="SCORE", help="from 1 to 5")
    add("--out", type=Path, metavar="F", help="a new file; its suffix limits the codecs (default: NAME.SETTING.SUFFIX)")
    add("--report", type=Path, metavar="F.html", help="also write a page with the result beside the original")
    add("--no-reference", action="store_true", help="select by the no-reference score of a cloud, as in `score`")
    add("--exhaustive", action="store_true", help="try every setting")
    add("--study", action="append", default=[], metavar="NAME", help="has the encoders' settings (default: wpc, mpeg)")
    add_encoder_options(parser)
    add("--json", action="store_true", help="print one JSON object")
    add_columns_option(parser)
    add_allow_directory_option(parser)
    add_rating_options(parser)


def run(args: argparse.Namespace) -> int:
    from pitqmm.data.synth.encoders import Encoders
    from pitqmm.data.synth.processes import exit_on_termination

    if args.model and not args.no_reference:
        raise PitqmmError("--model gives a no-reference score; add --no-reference to sweep by it")
    paths = scope_paths([args.original], [args.original], args.allow_directory)
    check_outputs({"--out": args.out, "--report": args.report}, inputs=paths)
    if not args.out:
        check_writable(Path.cwd())
    cache_directory = args.encoded or (args.out.resolve().parent if args.out else Path.cwd()) / "encoded"
    encoders = Encoders.named(args.encoder, cache_directory, args.time_limit)
    with exit_on_termination():
        [record] = report_each(paths, lambda path: _run_sweep(args, path, encoders), format_sweep, args.json)
    if "error" in record:
        return 1
    if not record["passed"] and args.json:
        print(format_sweep(record), file=sys.stderr)
    return 0 if record["passed"] else EXIT_BELOW


def _run_sweep(args: argparse.Namespace, path: Path, encoders: "Encoders") -> Record:
    from pitqmm.io.cloud import Cloud
    from pitqmm.io.faults import naming
    from pitqmm.io.read import read_asset
    from pitqmm.reference.sweep.trials import TrialRunner

    original = read_asset(path, columns=args.columns)
    is_cloud = isinstance(original, Cloud)
    with naming(path), _open_settings(args, path, original, encoders) as all_settings:
        settings = _filter_by_suffix(all_settings, args.out)
        score, record = _create_criterion(args, original)
        runner = TrialRunner(score, args.min_score)
        if not record["out_of_range"]:
            _search_settings(args, settings, runner, is_cloud)
    record |= {"min_score": args.min_score, "settings": len(settings)}
    record["trials"] = [trial.to_record() for trial in runner.trials]
    if not (best := runner.best):
        return record | {"passed": False}
    default_output = Path(f"{path.stem}.{best.setting.name}{best.setting.suffix}")
    record |= best.to_record() | {
        "output": str(_write_new_file(args.out or default_output, runner.best_bitstream)),
        "bits_per_point": 8 * best.byte_count / len(original) if is_cloud else None,
        "original_bytes": path.stat().st_size if is_cloud or path.suffix.lower() == ".glb" else None,
    }
    if args.report:
        from pitqmm.reference.score import ReferenceScorer
        from pitqmm.report.comparison_page import ComparisonPage

        assert runner.best_asset is not None
        (page := ComparisonPage()).add_version(
            record["output"], ReferenceScorer(original).score_version(runner.best_asset)
        )
        page.write_sweep(args.report, {"file": str(path)} | record)
    return record


def _open_settings(
    args: argparse.Namespace, path: Path, original: "Asset", encoders: "Encoders"
) -> AbstractContextManager[list["Setting"]]:
    if not isinstance(original, list):
        from pitqmm.reference.sweep.ladders import list_draco_settings, list_encoder_settings

        return nullcontext(list_encoder_settings(original, encoders, args.study) + list_draco_settings(original))
    if args.no_reference or args.study:
        raise PitqmmError("it is a mesh, and --no-reference and --study are for point clouds; leave them out")

    from pitqmm.reference.sweep.gltfpack import open_mesh_settings

    return open_mesh_settings(path, original, encoders, use_cache=bool(args.encoded))


def _create_criterion(args: argparse.Namespace, original: "Asset") -> tuple["ScoreFunction", Record]:
    """Return the function that scores a decoded asset, and the fields that describe it and the original's score."""
    if args.no_reference:
        score_cloud: Callable[[Any], Score] = rating_function(args)
        result = score_cloud(original)
        record = {"criterion": "score", "original_score": result.score, "model": result.model}
        record["out_of_range"] = result.out_of_range
        return lambda decoded: attrgetter("score", "out_of_range")(score_cloud(decoded)), record

    from pitqmm.reference.pooling import IDENTICAL_SCORE
    from pitqmm.reference.score import ReferenceScorer

    scorer = ReferenceScorer(original)
    record = {"criterion": "reference_score", "original_score": IDENTICAL_SCORE, "model": None, "out_of_range": ()}
    return lambda decoded: (scorer.score_version(decoded).score, ()), record


def _search_settings(
    args: argparse.Namespace, settings: list["Setting"], runner: "TrialRunner", is_cloud: bool
) -> None:
    from pitqmm.reference.sweep.grid_search import search_grid
    from pitqmm.reference.sweep.ladder_search import NO_REFERENCE_MARGIN, REFERENCE_MARGIN, search_ladders

    if args.exhaustive:
        for setting in settings:
            runner.run_trial(setting)
    elif is_cloud:
        search_ladders(settings, runner, NO_REFERENCE_MARGIN if args.no_reference else REFERENCE_MARGIN)
    else:
        search_grid(settings, runner)


def _filter_by_suffix(settings: list["Setting"], output: Path | None) -> list["Setting"]:
    if matches := [setting for setting in settings if not output or setting.suffix.lower() == output.suffix.lower()]:
        return matches
    suffixes = " or ".join(sorted({setting.suffix for setting in settings}))
    raise PitqmmError(f"{output}: no codec writes such a file; give --out a name that ends in {suffixes}")


def _write_new_file(path: Path, data: bytes) -> Path:
    """Write to `path`, or to a numbered name if that holds something else. Return the path that was used."""
    candidates = (path.with_stem(f"{path.stem}-{index}") if index > 1 else path for index in count(1))
    path = next(
        name for name in candidates if not name.exists() or (name.is_file() and name.read_bytes() in (data, b""))
    )
    with write_output(path, overwrite=True) as temporary_path:
        temporary_path.write_bytes(data)
    return path
