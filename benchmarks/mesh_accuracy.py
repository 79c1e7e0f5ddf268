"""The shipped mesh models on sources that they did not learn from. The labels are transferred, and no person's.

    python -m benchmarks.mesh_accuracy FOLDER [--fold validation] [--checks clean studies reconstruction]

It needs the `mesh-starter` extra. `tools/mesh_starter/sources.py` names each fold's sources.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np
import trimesh
from scipy.stats import spearmanr

import meshqa
from meshqa.extract import opened
from meshqa.learned.labels import loss_of, score_of
from meshqa.learned.views import look_at
from pitqmm.cloud.spatial import find_cells
from pitqmm.io.part import Part
from pitqmm.io.read import Mesh, read_source
from pitqmm.io.surface import ColouredSurface
from pitqmm.scoring.mesh.verdict import Verdict
from tools.mesh_starter.conditions import CONDITIONS, moved
from tools.mesh_starter.meshlab import Reconstructor
from tools.mesh_starter.sources import FINE, find_sources

STUDIES = json.loads(Path(__file__).with_name("mesh_studies.json").read_text("utf-8"))
MIXTURES = 16
"""Of TMQA's 6,250 conditions, for each source."""
SIMPLIFICATIONS = ("1", "5", "9", "10")
"""Of TMQA's ten levels, since each takes a second."""
CAUSES = {
    **{"faces_kept": "too few faces", "geometry_noise": "geometry noise", "position_bits": "coarse grid"},
    **{"uv_bits": "warped texture", "texture_size": "blurred texture", "colour_noise": "colour noise"},
    "jpeg_quality": "colour compression",
}
OF_SHAPE = ("faces_kept", "geometry_noise", "position_bits")


def judge(parts):
    return Verdict(ColouredSurface(parts)).score


def subdivided(part):
    corners = part.xyz[part.faces].reshape(-1, 3).astype(float)
    columns = corners if part.uv is None else np.hstack([corners, part.uv.reshape(-1, 2)])
    columns, faces = trimesh.remesh.subdivide(columns, np.arange(len(corners)).reshape(-1, 3))
    uv = None if part.uv is None else columns[faces][..., 3:]
    return Part(
        columns[:, :3], faces=faces, uv=uv, texture=part.texture, texture_table=part.texture_table, sampler=part.sampler
    )


def check_clean(paths):
    rows, model, turn = [], meshqa.load(), trimesh.transformations.euler_matrix(0.4, 1.1, 2.3)[:3, :3]
    for path in paths:
        parts = [replace(part, emission=None) for part in read_source(path).parts]
        both, shape = judge(parts), model.score(path)
        with opened(path) as surface:
            finer = model.score(Mesh(*trimesh.remesh.subdivide(surface.vertices, surface.faces)))
        others = judge([subdivided(part) for part in parts]), judge(moved(parts, lambda xyz: xyz @ turn))
        changes = abs(finer - shape), *(abs(other.score - both.score) for other in others)
        rows.append(
            (both.score, shape, bool(shape.unfamiliar), shape.counts["faces"] >= FINE, bool(both.causes), *changes)
        )
        print(f"  {path.stem}: {both.score:.2f}, shape {shape:.2f}{', marked' if shape.unfamiliar else ''}", flush=True)
    both, shape, marked, fine, blamed, *changes = np.array(rows).T
    for name, scores in (("pitqmm", both), ("meshqa", shape)):
        print(f"{name}: {np.sum((scores < 3.5) & (marked == 0))} of {len(rows)} clean models under 3.5 and unmarked")
    print(f"marked: {marked.sum():.0f} in all, and {marked @ fine:.0f} of the {fine.sum():.0f} of {FINE} faces or more")
    print(f"a cause is named for {blamed @ (1 - marked):.0f} of the unmarked")
    for name, change in zip(("subdivided, meshqa", "subdivided, pitqmm", "turned, pitqmm"), changes, strict=True):
        print(f"{name}: the score changes by {change.mean():.3f} on average, and {change.max():.3f} at most")


class Source:
    def __init__(self, path):
        self.parts, self.rng = read_source(path).parts, np.random.default_rng(0)
        self.faces = sum(part.face_count for part in self.parts)
        self.side = max(max(part.texture.shape) for part in self.parts if part.texture is not None)
        self.simplified = cache(lambda share: CONDITIONS["faces_kept"](self.parts, share, self.rng))

    def score(self, condition):
        strengths = {kind: float(strength) for kind, strength in condition.items()}
        if "simplification" in strengths:  # ten even steps down to 2,000 faces
            strengths["faces_kept"] = 1 - strengths.pop("simplification") / 10 * (1 - 2000 / self.faces)
        parts = self.simplified(strengths.pop("faces_kept")) if "faces_kept" in strengths else self.parts
        for kind in (kind for kind in CONDITIONS if kind in strengths):
            parts = CONDITIONS[kind](parts, strengths[kind], np.random.default_rng(0))
        return judge(parts)


def check_studies(paths):
    scores, pairs, causes, limits = defaultdict(list), defaultdict(list), [], []
    for path in paths:
        if (source := Source(path)).faces < FINE:
            continue
        for name, study in STUDIES.items():
            ladders = {kind: dict(ladder) for kind, ladder in study["ladders"].items()}
            if name == "TMQA":
                ladders["simplification"] = {level: ladders["simplification"][level] for level in SIMPLIFICATIONS}
            for kind, ladder in ladders.items():
                # A texture that is too small for several steps gives the same mesh at each.
                steps = [s for s in ladder if kind != "texture_size" or int(s) <= source.side]
                results = [source.score({kind: step}) for step in steps]
                pairs[name, kind] += [milder.score > stronger.score for milder, stronger in combinations(results, 2)]
                if name == "SJTU-H3D":
                    scores[name] += [(r.score, ladder[step]) for r, step in zip(results, steps, strict=True)]
                    plain = [r for r, step in zip(results, steps, strict=True) if ladder[step] <= 3.6]
                    causes += [bool(r.causes) and r.causes[0].name == CAUSES[kind] for r in plain]
                    limits += [(r.limited_by == "shape") == (kind in OF_SHAPE) for r in plain]
            for _ in range(MIXTURES if name == "TMQA" else 0):
                condition = {kind: source.rng.choice(list(ladder)) for kind, ladder in ladders.items()}
                label = score_of(*(loss_of(ladders[kind][step]) for kind, step in condition.items()))
                scores[name].append((source.score(condition).score, label))
            source.rng = np.random.default_rng(source.faces)
        print(f"  {path.stem}", flush=True)
    for name, rows in scores.items():
        ours, labels = np.array(rows).T
        rmse = np.sqrt(np.mean((ours - labels) ** 2))
        print(f"{name}: SROCC {spearmanr(ours, labels)[0]:.3f} and RMSE {rmse:.2f} on {len(rows)} meshes")
    for (name, kind), ordered in pairs.items():
        print(f"{name}, {kind}: {sum(ordered)} of {len(ordered)} pairs in order ({np.mean(ordered):.1%})")
    print(f"of {len(causes)} that lose a point: first cause {np.mean(causes):.1%}, limit {np.mean(limits):.1%} right")


def check_reconstruction(paths):
    """Poisson surfaces of depth 9. The clouds of 9 and 10 bits are thinned to 150,000 points, to save time."""
    ordered, model, rng = [], meshqa.load(), np.random.default_rng(0)
    for path in paths:
        with opened(path) as surface:
            side = np.ptp(surface.vertices, axis=0).max()
            if len(surface.faces) < FINE or surface.areas.sum() > 1.3 * side**2:
                continue
            poisson = Reconstructor(look_at(surface.vertices, surface.faces))
        points, scores = read_source(path).sample(2_000_000, 0).xyz, []
        for bits in (10, 9, 8, 7, 6):
            cells = np.rint(points / (step := side / (2**bits - 1)))
            scores.append(model.score(poisson(step * rng.permutation(cells[find_cells(cells, 1).first])[:150_000], 9)))
        ordered += [finer > coarser for finer, coarser in combinations(scores, 2)]
        print(f"  {path.stem}, from 10 to 6 bits: {' '.join(f'{score:.2f}' for score in scores)}", flush=True)
    print(f"reconstructions: {sum(ordered)} of {len(ordered)} pairs in order")


CHECKS = {"clean": check_clean, "studies": check_studies, "reconstruction": check_reconstruction}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fold", choices=("training", "validation", "test"), default="test")
    parser.add_argument("--checks", choices=CHECKS, nargs="+", default=list(CHECKS))
    args = parser.parse_args()
    for name in args.checks:
        CHECKS[name](find_sources(args.folder, args.fold))


if __name__ == "__main__":
    main()
