"""The reference score against people, on two captures under the conditions in which they were rated.

python benchmarks/reference_people.py DATA --encoder gpcc6=COMMAND [--encoder vpcc=COMMAND]

DATA holds studies/originals/, studies/scores/ and data/labels/sjtu-pcqa/. These contents' rows are in no calibration
mean. Run it from the repository's root, with that on PYTHONPATH.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import pearsonr, spearmanr

from pitqmm.commands.options import add_encoder_options, encoders_named
from pitqmm.io.cloud import Cloud
from pitqmm.io.read import read_cloud
from pitqmm.reference.score import ReferenceScorer
from tools.reference_calibration.ratings import iterate_content_scores
from tools.reference_calibration.stimuli import apply_cloud_condition, list_cloud_conditions

TESTS = (
    ("M-PCCD", "amphoriskos", "amphoriskos_vox10.laz", {"gpcc6"}),
    ("ICIP2020", "redandblack", "redandblack_vox10_1550.laz", {"gpcc6", "vpcc"}),
    ("SJTU-PCQA", "redandblack", "redandblack_vox10_1550.laz", set()),
)
"""The panel, the content, its file and the encoders whose conditions count."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/people"))
    add_encoder_options(parser)
    args = parser.parse_args()
    encoders, conditions = encoders_named(args), {condition.name: condition for condition in list_cloud_conditions()}
    for panel, content, file_name, encoder_names in TESTS:
        capture = read_cloud(args.data / "studies/originals" / file_name)
        original = Cloud(capture.xyz.astype(np.float32), capture.rgb)
        scorer, pairs = ReferenceScorer(original), []
        for row in iterate_content_scores(args.data):
            condition = conditions[row.condition]
            is_available = not condition.codec or condition.codec.name in encoder_names & encoders.commands.keys()
            if row.panel == panel and row.content.startswith(content) and is_available:
                score = scorer.score_version(apply_cloud_condition(original, condition, encoders)).score
                print(f"  {row.condition:40} people {row.score:5.2f}  reference_score {score:.2f}", flush=True)
                pairs.append((score, row.score))
        if pairs:
            actual, expected = np.transpose(pairs)
            print(
                f"{panel}, {content}, {len(pairs)} clouds: "
                f"SROCC {spearmanr(actual, expected)[0]:.3f}, PLCC {pearsonr(actual, expected)[0]:.3f}"
            )


if __name__ == "__main__":
    main()
