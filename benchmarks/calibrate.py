"""Fit the map between the studies' scales, and the computed labels, to all the rated conditions.

python benchmarks/calibrate.py MESHES --out runs/starter --encoder NAME=COMMAND...

The studies share no stimulus, so the computed label is the bridge: each panel's mean score for a condition is taken to
be a power of it. It reuses what `pitqmm starter` encoded for the same meshes and --out.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from pitqmm.commands.options import add_encoder_options, encoders_named
from pitqmm.commands.starter import SETS
from pitqmm.common.folders import expand_folders
from pitqmm.data.synth.labels import CALIBRATION, PRISTINE, pseudo_label
from pitqmm.data.synth.make import unmade_dataset
from pitqmm.data.synth.studies import SHIPPED, load_study
from pitqmm.data.synth.versions import Synthesis, pristine
from pitqmm.io.read import SUFFIXES

ANCHOR = "ICIP2020"
"""Its power stays as it is. That puts a score of 3 between 2 and 4 on every panel's own scale."""
LEAST, MOST = (1e-4, 1e-4, 1e-3, 1, 1, 1, 0.3), (0.1, 0.1, 1, 4, 4, 4, 2)


def measure(sources, encoders):
    parts = [Synthesis(**part) for part in SETS["rating"]["training"] if part["first_variant"] == 1]
    errors = defaultdict(list)
    for item in unmade_dataset(sources, "calibration", *parts, encoders=encoders).items:
        original = pristine(item.make.variant, item.path.stat().st_mtime_ns)
        errors[item.make.condition.name].append(original.errors(item.make(item)[1], item.make.condition))
    return errors


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("meshes", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/starter"))
    add_encoder_options(parser)
    args = parser.parse_args()
    errors = measure(expand_folders([args.meshes], SUFFIXES), encoders_named(args))
    panels = {name: panel for study in SHIPPED for name, panel in load_study(study).panels.items()}
    rated = [
        (np.array(errors[name]), panel, score)
        for study in SHIPPED
        for condition in load_study(study).conditions
        if (name := f"{study}_{condition.name}") in errors
        for panel, score in condition.scores.items()
    ]
    free = [name for name in panels if name != ANCHOR]

    def misfit(logs):
        """In fifths of each panel's own scale."""
        constants = tuple(np.exp(logs[:7]))
        powers = dict(zip(free, np.exp(logs[7:]), strict=True)) | {ANCHOR: panels[ANCHOR].power}
        residuals = []
        for measures, name, score in rated:
            share = (pseudo_label(measures, constants).mean() / PRISTINE) ** (1 / powers[name])
            to_five = panels[name].scale.to_five
            residuals.append(1 + share * (to_five(panels[name].original) - 1) - to_five(score))
        return np.array(residuals)

    in_use = np.log([*CALIBRATION, *(panels[name].power for name in free)])
    bounds = np.log([*LEAST, *[0.3] * len(free)]), np.log([*MOST, *[4] * len(free)])
    for title, logs in {"in use": in_use, "fitted": least_squares(misfit, in_use, bounds=bounds).x}.items():
        print(f"{title}: RMSE {np.sqrt(np.mean(misfit(logs) ** 2)):.2f} over {len(rated)} means")
        print("  labels:", *(f"{value:.3g}" for value in np.exp(logs[:7])))
        print("  powers:", *(f"{name} {value:.2f}" for name, value in zip(free, np.exp(logs[7:]), strict=True)))


if __name__ == "__main__":
    main()
