import io
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

import meshqa
from meshqa.learned.distortions import quantised
from meshqa.learned.views import EMPTY, positions
from pitqmm.__main__ import main
from pitqmm.common.errors import PitqmmError
from pitqmm.io.part import Part
from pitqmm.io.read import Mesh, read_cloud
from pitqmm.io.surface import ColouredSurface
from pitqmm.scoring.choice import choose
from pitqmm.scoring.mesh.pixels import Pixels
from pitqmm.scoring.mesh.verdict import Verdict, shape_of
from pitqmm.scoring.scorer import Scorer
from tests.scoring.meshes import as_trimesh, painted_ball

BALL = painted_ball()


def judge(*parts):
    return Verdict(ColouredSurface(parts)).score


def shrunk(side):
    return replace(BALL, texture=np.asarray(Image.fromarray(BALL.texture).resize((side, side))))


def compressed(quality):
    Image.fromarray(BALL.texture).save(stream := io.BytesIO(), "JPEG", quality=quality)
    return replace(BALL, texture=np.asarray(Image.open(stream)))


def speckled(sigma):
    noise = np.random.default_rng(0).normal(0, sigma, BALL.texture.shape)
    return replace(BALL, texture=(BALL.texture + noise).clip(0, 255).astype(np.uint8))


def warped(bits):
    return replace(BALL, uv=np.rint(BALL.uv * (2**bits - 1)) / (2**bits - 1))


def rounded(bits):
    return replace(BALL, xyz=quantised(BALL.xyz, bits))


def test_a_pixel_has_the_colour_of_its_own_point():
    surface = ColouredSurface([Part(BALL.xyz, np.rint(128 + 120 * BALL.xyz).astype(np.uint8), faces=BALL.faces)])
    views = shape_of(surface).views
    colours = Pixels(views, views.tiles).colours(surface)[views.tiles.faces != EMPTY]
    assert np.abs(colours - (128 + 120 * (positions(views.tiles) * views.pixel + views.frame.centre))).max() < 1.1


def test_a_clean_mesh_has_no_cause_and_its_probabilities_agree_with_its_score():
    score = judge(BALL)
    assert score.score > 4 and not score.causes and not score.out_of_range
    assert np.dot(list(score.probabilities.values()), [1, 2, 3, 4, 5]) == pytest.approx(score.score)
    assert max(score.probabilities, key=score.probabilities.get) == score.level


@pytest.mark.parametrize(
    ("damage", "strengths", "cause", "limit", "amount"),
    [
        (shrunk, (256, 128, 32), "blurred texture", "texture", "texels across"),
        (compressed, (20, 10, 2), "colour compression", "texture", ""),
        (speckled, (10, 30, 80), "colour noise", "texture", ""),
        (warped, (8, 7, 5), "warped texture", "texture", "of 5 bits"),
        (rounded, (9, 7, 5), "coarse grid", "shape", "of 5 bits"),
    ],
)
def test_each_damage_lowers_the_score_and_is_named(damage, strengths, cause, limit, amount):
    *milder, worst = (judge(part) for part in (BALL, *map(damage, strengths)))
    assert [each.score for each in milder] == sorted((each.score for each in milder), reverse=True)
    assert worst.score < min(milder[-1].score, 2.5)
    assert (worst.causes[0].name, worst.limited_by) == (cause, limit)
    assert amount in worst.causes[0].amount


def test_a_ruined_mesh_inside_a_clean_one_does_not_count():
    hidden = replace(speckled(80), xyz=0.6 * rounded(5).xyz)
    assert judge(hidden).score < 1.5
    assert judge(hidden, BALL).score == pytest.approx(judge(BALL).score, abs=0.05)


def test_a_spike_thinner_than_a_pixel_is_named():
    fine = trimesh.creation.icosphere(7)
    xyz = np.array(fine.vertices)
    xyz[100] *= 2
    assert judge(Part(xyz, faces=np.array(fine.faces))).causes[0].name == "spikes"


def test_without_colour_the_score_is_meshqas():
    part = Part(rounded(8).xyz, faces=BALL.faces)
    assert judge(part).score == pytest.approx(meshqa.load().score(Mesh(part.xyz, part.faces)), abs=0.02)
    assert judge(part).limited_by == "shape"


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(1, 30), st.integers(1, 20))
def test_any_textured_triangles_get_a_score_or_a_refusal(seed, count, side):
    rng = np.random.default_rng(seed)
    uv, texture = rng.choice([0, 0.3, 1, -7, 1e9, np.nan], (count, 3, 2)), rng.integers(0, 256, (side, 3, 3), np.uint8)
    parts = [Part(rng.integers(0, 4, (9, 3)) * 10.0 ** rng.integers(-3, 4), faces=rng.integers(0, 9, (count, 3)))] * 2
    try:
        assert (
            1 <= judge(replace(parts[0], uv=uv, texture=texture), replace(parts[1], xyz=parts[1].xyz[::-1])).score <= 5
        )
    except PitqmmError as error:
        assert "area" in str(error) or "too thin" in str(error)


def test_the_heat_map_shows_a_noisy_region():
    noise = np.random.default_rng(0).normal(0, 0.006, BALL.xyz.shape) * (BALL.xyz[:, :1] > 0.3)
    heat = Verdict(ColouredSurface([replace(BALL, xyz=BALL.xyz + noise)])).heat_map()
    assert np.linalg.norm(heat.cloud.xyz, axis=1) == pytest.approx(1, abs=0.05)
    assert np.mean(np.einsum("ij,ij->i", heat.cloud.xyz, heat.cloud.normals)) > 0.9
    assert roc_auc_score(heat.cloud.xyz[::50, 0] > 0.3, heat.damage[::50]) > 0.95


def test_a_file_an_object_and_the_command_agree(tmp_path, capsys):
    as_trimesh(shrunk(32)).export(path := tmp_path / "ball.glb")
    scorer, outputs = Scorer(choose(None)), ["--heatmap", str(tmp_path / "h.ply"), "--csv", str(tmp_path / "t.csv")]
    assert main(["score", str(path), "--json", "--fail-below", "3", *outputs]) == 3
    record = json.loads(capsys.readouterr().out)
    assert record["score"] == scorer.score(path).score == pytest.approx(judge(shrunk(32)).score, abs=0.02)
    assert scorer.score(as_trimesh(shrunk(32))).score == pytest.approx(record["score"], abs=0.02)
    assert record["limited_by"] == "texture" and "blurred texture" in (tmp_path / "t.csv").read_text("utf-8")
    assert len(read_cloud(tmp_path / "h.ply")) > 10**5


def test_scoring_a_mesh_needs_no_torch(tmp_path):
    as_trimesh(BALL).export(path := tmp_path / "ball.glb")
    code = "import sys; from pitqmm.__main__ import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    assert "limited by its" in subprocess.check_output([sys.executable, "-c", code, "score", path], text=True)


def test_the_known_faults(reference):
    score = Scorer(choose(None)).score
    assert score(reference / "faults/scores/ankylo_q5.drc").score < 2
    assert score(reference / "faults/scores/ankylo_q11.drc").score > 3.5
    assert score(reference / "faults/scores/cracker_tex32px.glb").score < 2.5
    coarse = score(reference / "faults/scores/ankylo_196faces.ply")
    assert coarse.score < 2.5 or coarse.out_of_range


@pytest.mark.parametrize("hills", [0, 0.1])
def test_a_regular_net_of_texture_coordinates_is_not_taken_for_rounding(hills):
    uv = np.indices((65, 65)).reshape(2, -1).T / 64
    first = (65 * np.arange(64)[:, None] + np.arange(64)).reshape(-1, 1)
    faces = np.vstack([first + np.array([0, 1, 66]), first + np.array([0, 66, 65])])
    xyz = np.column_stack([uv, hills * np.sin(9 * uv + 1).prod(axis=1)])
    score = judge(Part(xyz, faces=faces, uv=uv[faces], texture=BALL.texture))
    assert score.score > 3.5 and "warped texture" not in [cause.name for cause in score.causes]
