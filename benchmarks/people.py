"""Agreement with people: the capture redandblack under the conditions in which viewers rated that very content.

python benchmarks/people.py CAPTURE --sjtu Final_MOS.mat --icip icip2020.csv --encoder NAME=COMMAND...

ICIP2020's table needs the columns pc_name, codec_id, codec_rate and mos. Each --model is scored beside the starter.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import scipy.io
from scipy.stats import pearsonr, spearmanr

import pitqmm
from pitqmm.commands.options import add_encoder_options, encoders_named
from pitqmm.data.synth.studies import load_study
from pitqmm.data.synth.versions import Synthesis

CODECS = {"GPCC_OCT_PRED": "octree_predlift", "GPCC_TRI_PRED": "trisoup_predlift", "VPCC_AI": "vpcc"}


def sjtu_scores(path):
    """The content's column is the first, and the rows are in the study's order."""
    study, column = load_study("sjtu"), scipy.io.loadmat(path)["Final_MOS"][:, 0]
    scores = study.panels["SJTU-PCQA"].scale.to_five(column)
    return {f"sjtu_{each.name}": score for each, score in zip(study.conditions, scores, strict=True)}


def icip_scores(path):
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if "redandblack" in row["pc_name"] and row["codec_id"] in CODECS]
    return {f"mpeg_{CODECS[r['codec_id']]}_{r['codec_rate'].replace('rb01', 'r00')}": float(r["mos"]) for r in rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--sjtu", type=Path, required=True)
    parser.add_argument("--icip", type=Path, required=True)
    parser.add_argument("--model", action="append", default=[])
    parser.add_argument("--out", type=Path, default=Path("runs/people"))
    add_encoder_options(parser)
    args = parser.parse_args()
    models = {name or "starter": pitqmm.load(name) for name in (None, *args.model)}
    for study, people in {"sjtu": sjtu_scores(args.sjtu), "mpeg": icip_scores(args.icip)}.items():
        synthesis = Synthesis(studies=(study,))
        items = synthesis.items(*synthesis.variants_of([args.capture]), encoders_named(args))
        items = [item for item in items if item.make.condition.name in people]
        theirs = np.array([people[item.make.condition.name] for item in items])
        clouds = (item.make(item)[1] for item in items)
        ours = np.array([[model.score(cloud).score for model in models.values()] for cloud in clouds]).T
        for item, rating, scores in zip(items, theirs, ours.T, strict=True):
            print(f"  {item.make.condition.name:36} people {rating:.2f}  ours", *(f"{each:.2f}" for each in scores))
        print(
            f"{study}: the transferred labels' SROCC {spearmanr([i.make.condition.mos for i in items], theirs)[0]:.3f}"
        )
        for name, scores in zip(models, ours, strict=True):
            print(
                f"{study}, {len(items)} clouds, {name}: SROCC {spearmanr(scores, theirs)[0]:.3f}, "
                f"PLCC {pearsonr(scores, theirs)[0]:.3f}, RMSE {np.sqrt(np.mean((scores - theirs) ** 2)):.2f}; "
                f"rated 2 or less: at most {scores[theirs <= 2].max():.2f}; "
                f"rated 4 or more: at least {scores[theirs >= 4].min():.2f}"
            )


if __name__ == "__main__":
    main()
