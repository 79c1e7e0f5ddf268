"""Score meshes from 1 (worst) to 5 (best).

The exit status is 1 if a file can't be scored, and otherwise 3 if one is under --fail-below or unfamiliar.
"""

import argparse
from functools import partial
from pathlib import Path

from meshqa.feature_sets import COARSE_NOTE
from pitqmm.common.folders import expand_folders
from pitqmm.common.heatmaps import add_heatmap_options, plan_heatmap_paths
from pitqmm.common.outputs import check_outputs, collect_records
from pitqmm.common.scope import add_allow_directory_option
from pitqmm.common.terminal import Record, report_each
from pitqmm.common.threshold import add_fail_below, describe_failure, passed_field, threshold_status

_LEFT_OUT = {
    "dropped_faces": "degenerate or repeated faces",
    "boundary_edges": "boundary edges",
    "non_manifold_edges": "non-manifold edges",
}
_COLUMNS = ("file", "score", "unfamiliar", "faces", *_LEFT_OUT, "error")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", type=Path, nargs="+", metavar="PATH", help="OBJ, OFF, PLY, STL or glTF files, or folders of them")
    add("--model", type=Path, metavar="F", help="a model from `meshqa fit` (default: the starter model)")
    add("--json", action="store_true", help="print one JSON object a line")
    add_allow_directory_option(parser)
    add("--csv", type=Path, metavar="F", help="also write the results as a table")
    add_fail_below(parser)
    add_heatmap_options(parser, "roughness")


def run(args: argparse.Namespace) -> int:
    from meshqa.extract import opened
    from meshqa.svr import load
    from pitqmm.io.read import MESH_SUFFIXES
    from pitqmm.ratings.result_table import write_record_table

    model = load(args.model)
    paths = expand_folders(args.paths, MESH_SUFFIXES, allowed_directories=args.allow_directory)
    heatmaps = plan_heatmap_paths(paths, args.heatmap, "roughness")
    outputs = {"--csv": args.csv, "--heatmap": heatmaps.values()}
    check_outputs(outputs, inputs=[*paths, args.model], overwrite={"--heatmap": args.overwrite})

    def examine(path: Path) -> Record:
        with opened(path) as surface:
            score = model.score_surface(surface)
        record: Record = {"score": float(score), "model": model.name, "unfamiliar": score.unfamiliar}
        record |= score.counts | passed_field(score.score, score.unfamiliar, args.fail_below)
        if heatmaps:
            from meshqa.learned.heatmap import write_heatmap

            write_heatmap(heatmaps[path], surface, args.overwrite)
            record["heatmap"] = str(heatmaps[path])
        return record

    records = report_each(paths, examine, _describe, args.json)
    collected = collect_records(records, (args.csv, partial(write_record_table, _COLUMNS)), (args.heatmap, None))
    return threshold_status(collected, args.fail_below)


def _describe(record: Record) -> str:
    text = f"{record['file']}: {record['score']:.2f} of 5 (model: {record['model']})"
    text += describe_failure(record, record["unfamiliar"])
    if left_out := [f"{name}: {record[key]:,}" for key, name in _LEFT_OUT.items() if record[key]]:
        text += f"\n  measured on {record['faces']:,} faces, without {'; '.join(left_out)}"
    if record["unfamiliar"] == ("faceting",):
        text += f"\n  {COARSE_NOTE}"
    elif record["unfamiliar"]:
        text += f"\n  unlike the model's training meshes in {', '.join(record['unfamiliar'])}; trust the score less"
    if "heatmap" in record:
        text += f"\n  heat map: {record['heatmap']}"
    return text
