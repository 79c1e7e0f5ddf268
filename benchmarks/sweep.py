"""Compare the mesh sweep's choice with the exhaustive one: its bytes, and the number of encodes.

    python benchmarks/sweep.py MODEL.glb... --encoded DIR [--gltfpack COMMAND] [--min-score 4.3 4.0]

The exhaustive choice is found by encoding every setting, and scoring them from the smallest up until one passes.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from pitqmm.data.synth.encoders import Encoders
from pitqmm.io.read import read_asset
from pitqmm.reference.score import ReferenceScorer
from pitqmm.reference.sweep.gltfpack import open_mesh_settings
from pitqmm.reference.sweep.grid_search import search_grid
from pitqmm.reference.sweep.trials import TrialRunner


def benchmark_model(path: Path, encoders: Encoders, min_scores: list[float]) -> None:
    original = read_asset(path)
    assert isinstance(original, list), f"{path} is not a mesh"
    scorer = ReferenceScorer(original)
    with open_mesh_settings(path, original, encoders, use_cache=True) as settings:
        bitstreams = {setting: setting.encode()[0] for setting in settings}
        score_setting: Callable = cache(lambda setting: scorer.score_version(setting.encode()[1]).score)
        # Each setting "decodes" to itself, so that both searches share its score.
        cached = [replace(s, encode=partial(lambda setting: (bitstreams[setting], setting), s)) for s in settings]
        by_size = sorted(settings, key=lambda setting: len(bitstreams[setting]))
        for min_score in min_scores:
            runner = TrialRunner(lambda setting: (score_setting(setting), ()), min_score)
            search_grid(cached, runner)
            smallest = next((len(bitstreams[s]) for s in by_size if score_setting(s) >= min_score), None)
            if runner.best and smallest:
                excess = runner.best.byte_count / smallest - 1
                outcome = f"{runner.best.byte_count:>9,} bytes {excess:+6.1%}  {runner.best.setting.name}"
            else:
                outcome = f"none passed; the exhaustive choice has {smallest} bytes"
            counts = f"{len(runner.trials):3} of {len(settings):3} encodes"
            print(f"{path.stem:32}{path.stat().st_size:>10,}  {min_score}  {counts}  {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--encoded", type=Path, required=True, help="the cache of encoded files")
    parser.add_argument("--gltfpack", default="gltfpack")
    parser.add_argument("--min-score", type=float, nargs="+", default=[4.3, 4.0])
    args = parser.parse_args()
    for path in args.models:
        benchmark_model(path, Encoders({"gltfpack": args.gltfpack}, args.encoded), args.min_score)
    print(f"{time.process_time():.0f} CPU seconds, without gltfpack")


if __name__ == "__main__":
    main()
