import numpy as np
import pytest

pytest.importorskip("pymeshlab", reason="needs the mesh-starter extra", exc_type=ImportError)

from meshqa.learned.shape import CAUSES
from meshqa.learned.tiled import Network, Statistics
from pitqmm.io.surface import ColouredSurface
from tests.scoring.meshes import painted_ball
from tools.mesh_starter import shapes, textures
from tools.mesh_starter.build import make_examples
from tools.mesh_starter.conditions import CONDITIONS
from tools.mesh_starter.examples import read_examples
from tools.mesh_starter.train import train


def test_a_network_learns_the_examples_of_a_source_and_a_rerun_keeps_them(tmp_path):
    jobs = {"solids": lambda rng: (example for _, example in zip(range(14), shapes.of_solids(rng), strict=False))}
    paths = make_examples(tmp_path, jobs, CAUSES)
    assert make_examples(tmp_path, {"solids": None}, CAUSES) == paths
    examples = read_examples(paths)
    train(examples, tmp_path / "network", members=1, steps=150)
    estimate = Network(tmp_path / "network")(Statistics(examples["tiles"], examples["weights"], examples["whole"]))
    assert np.corrcoef(np.exp(-estimate.loss), np.exp(-np.linalg.norm(examples["losses"], axis=1)))[0, 1] > 0.9


def test_a_damage_that_cannot_be_seen_costs_nothing():
    part, rng = painted_ball(), np.random.default_rng(0)
    assert textures.Original([part], 0).version({"texture_size": 32}, rng).losses["blurred texture"] > 1
    part.texture = np.full_like(part.texture, 90)
    assert textures.Original([part], 0).version({"texture_size": 32}, rng).losses["blurred texture"] == 0


def test_simplifying_keeps_the_texture_in_place():
    before = painted_ball()
    [after] = CONDITIONS["faces_kept"]([before], 0.2, None)
    assert after.face_count == pytest.approx(0.2 * before.face_count, rel=0.05)
    tops = [
        cloud.rgb[cloud.xyz[:, 2] > 0.8].mean(0)
        for cloud in (ColouredSurface([p]).sample(10**5, 0) for p in (before, after))
    ]
    assert tops[1] == pytest.approx(tops[0], abs=2)
