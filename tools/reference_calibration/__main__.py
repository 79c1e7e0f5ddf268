"""Fit the parameters of the reference score, and write them to pitqmm/reference/calibration.json.

python -m tools.reference_calibration DATA --encoder gpcc6=... --encoder gpcc4=... --encoder vpcc=...

DATA holds models/ with its SOURCES.tsv, studies/scores/ and data/labels/sjtu-pcqa/. Encodes and moments are cached, so
an interrupted run resumes. Conditions whose encoder is not named are skipped. It needs the `mesh-starter` extra.
"""

import argparse
import csv
import logging
from itertools import chain
from pathlib import Path

import numpy as np

from pitqmm.commands.options import add_encoder_options, encoders_named
from pitqmm.common.settings import digest
from pitqmm.reference.calibration import CALIBRATION_PATH, Calibration, load_calibration
from tools.reference_calibration.fit import Fitter
from tools.reference_calibration.moments import MomentTable, measure_stimuli
from tools.reference_calibration.ratings import STUDY_CREDITS, list_cloud_ratings, list_mesh_ratings
from tools.reference_calibration.stimuli import (
    CLOUD_CONTENTS,
    MESH_CONTENTS,
    iterate_cloud_stimuli,
    iterate_mesh_stimuli,
)

_FOLD_COUNT = 3


def cross_validate(fitter: Fitter, table: MomentTable) -> np.ndarray:
    """Each stimulus's quality under parameters that were fitted without its content."""
    folds = np.unique(table.contents, return_inverse=True)[1] % _FOLD_COUNT
    quality = np.empty(len(folds))
    for fold in range(_FOLD_COUNT):
        quality[folds == fold] = fitter.predict_quality(fitter.fit_parameters(folds != fold))[folds == fold]
    return quality


def list_model_credits(models_directory: Path) -> list[str]:
    with (models_directory / "SOURCES.tsv").open(newline="", encoding="utf-8") as stream:
        rows = [
            row for row in csv.DictReader(stream, delimiter="\t") if row["file"] in (*CLOUD_CONTENTS, *MESH_CONTENTS)
        ]
    return [f"{row['title']}, by {row['author']} ({row['licence']})" for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/reference"), help="the cache of moments")
    add_encoder_options(parser)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    settings, models_directory = load_calibration().render, args.data / "models"
    cloud_ratings, mesh_ratings = list_cloud_ratings(args.data), list_mesh_ratings(args.data)
    stimuli = chain(
        iterate_mesh_stimuli(models_directory, sorted({rating.condition for rating in mesh_ratings})),
        iterate_cloud_stimuli(models_directory, encoders_named(args)),
    )
    table = measure_stimuli(stimuli, args.out / digest(settings))
    fitter = Fitter(table, cloud_ratings + mesh_ratings)
    print(f"{len(table.contents)} stimuli of {len(set(table.conditions))} conditions. Cross-validated by content:")
    print(f"{'Transferred labels':20}{'stimuli':>8}{'SROCC within':>14}{'pooled':>8}{'RMSE':>6}")
    for panel, (count, within, pooled, rmse) in fitter.measure_agreement(cross_validate(fitter, table)).items():
        print(f"{panel:20}{count:8}{within:14.3f}{pooled:8.3f}{rmse:6.2f}")
    parameters = fitter.fit_parameters(np.ones(len(table.contents), np.bool_))
    credits = (*STUDY_CREDITS, *list_model_credits(models_directory))
    Calibration(render=settings, parameters=parameters, credits=credits).write(CALIBRATION_PATH)
    print(parameters)


if __name__ == "__main__":
    main()
