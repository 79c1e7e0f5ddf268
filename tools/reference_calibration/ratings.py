"""People's scores, by content and as means by condition. The test contents are excluded from every mean."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pitqmm.data.datasets.labels import read_sjtu
from pitqmm.data.synth.studies import SHIPPED, load_study
from pitqmm.ratings.scale import Scale

TEST_CONTENTS = ("loot", "longdress", "redandblack", "amphoriskos")
STUDY_CREDITS = (
    "Mean scores by condition of WPC (Qingdao University and University of Waterloo)",
    "Mean scores by condition of SJTU-PCQA (Yang et al.) and M-PCCD (Alexiou et al.)",
    "Mean scores by condition of ICIP2020 (Perry et al.) and BASICS (Ak et al.)",
    "Mean scores by condition of SJTU-H3D and DHHQA (Zhang et al.), and TMQA (Nehmé et al.)",
)
_MESH_STUDIES = Path(__file__).parents[2] / "benchmarks" / "mesh_studies.json"
_MESH_ORIGINAL_SCORE = 4.6
_ICIP_CODECS = {"GPCC_OCT_PRED": "octree_predlift", "GPCC_TRI_PRED": "trisoup_predlift", "VPCC_AI": "vpcc"}
_DHHQA_KINDS = {
    "cn_sigma": "colour_noise",
    "jpeg_q": "jpeg_quality",
    "qp_level": "position_bits",
    "qt_level": "uv_bits",
    "simp_rate": "faces_kept",
}
"""Its geometry noise has no known unit, and its textures are twice as large as the calibration models'."""


class ContentScore(NamedTuple):
    """`score` is on the panel's own scale."""

    panel: str
    content: str
    condition: str
    score: float


class MeanRating(NamedTuple):
    """`quality` is 0 at the worst end of the panel's scale, and 1 at what it gives an original.

    `quality ** power` is on the starter's scale.
    """

    panel: str
    condition: str
    quality: float
    power: float


def iterate_content_scores(data_directory: Path) -> Iterator[ContentScore]:
    """The rows of the three cloud studies that rated a test content."""
    for row in _read_rows(data_directory, "m-pccd.csv"):
        match = re.search(r"text(\d\d)_?(\w*)-?(\w*)\.ply", row["SIGNAL"])
        assert match
        codec = f"{match[2]}_{match[3]}" if match[2] else "vpcc"
        yield ContentScore("M-PCCD", row["REF"], f"mpeg_{codec}_r{match[1]}", float(row["SCORE"]))
    for row in _read_rows(data_directory, "icip2020.csv"):
        if codec := _ICIP_CODECS.get(row["codec_id"], ""):
            condition = f"mpeg_{codec}_{row['codec_rate'].replace('rb01', 'r00')}"
            yield ContentScore("ICIP2020", row["pc_name"], condition, float(row["mos"]))
    conditions = load_study("sjtu").conditions
    for rating in read_sjtu(data_directory / "data/labels/sjtu-pcqa/Final_MOS.mat"):
        content, index = Path(rating.file).stem.rsplit("_", 1)
        yield ContentScore("SJTU-PCQA", content, f"sjtu_{conditions[int(index)].name}", rating.score)


def list_cloud_ratings(data_directory: Path) -> list[MeanRating]:
    """The shipped studies' means, recomputed for the panels that rated a test content."""
    scores = defaultdict(list)
    for row in iterate_content_scores(data_directory):
        if not row.content.startswith(TEST_CONTENTS):
            scores[row.panel, row.condition].append(row.score)
    recomputed_panels, ratings = {panel for panel, _ in scores}, []
    for study_name in SHIPPED:
        study = load_study(study_name)
        for condition in study.conditions:
            name = f"{study_name}_{condition.name}"
            for panel_name, mean in condition.scores.items():
                panel = study.panels[panel_name]
                mean = float(np.mean(scores[panel_name, name])) if panel_name in recomputed_panels else mean
                quality = (panel.scale.to_five(mean) - 1) / (panel.scale.to_five(panel.original) - 1)
                ratings.append(MeanRating(panel_name, name, quality, panel.power))
    return ratings


def list_mesh_ratings(data_directory: Path) -> list[MeanRating]:
    """TMQA's levels of simplification are omitted, since their face counts are not published."""
    means = {
        (panel, f"{kind}={strength}"): mean
        for panel, study in json.loads(_MESH_STUDIES.read_bytes()).items()
        for kind, ladder in study["ladders"].items()
        for strength, mean in ladder.items()
        if kind != "simplification" and (kind, strength) != ("texture_size", "2048")  # that is the models' own size
    }
    scores = defaultdict(list)
    for row in _read_rows(data_directory, "dhhqa.csv"):
        kind, strength = row["Image"].split("_", 2)[2].rsplit("_", 1)
        if kind in _DHHQA_KINDS:
            scores[f"{_DHHQA_KINDS[kind]}={strength}"].append(Scale(low=0, high=100).to_five(float(row["MOS"])))
    means |= {("DHHQA", condition): float(np.mean(values)) for condition, values in scores.items()}
    return [MeanRating(*key, (mean - 1) / (_MESH_ORIGINAL_SCORE - 1), 1.0) for key, mean in means.items()]


def _read_rows(data_directory: Path, name: str) -> list[dict[str, str]]:
    with (data_directory / "studies/scores" / name).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))
