"""How `0.1.tar.xz` was made: all that a user can store, and its results, from the code of release 0.1 (5a39c85).

Run it in an empty folder, with a checkout of that commit as PYTHONPATH. Never remake the archive with later code.
"""

import json
import os
import shutil
import signal
import tarfile
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import trimesh
from meshqa.training.distort import add_noise
from meshqa.training.shapes import pebble

import meshqa
import pitqmm
from meshqa.__main__ import main as meshqa_main
from pitqmm.__main__ import main
from pitqmm.data.synth.make import synthesise
from pitqmm.data.synth.versions import Synthesis
from pitqmm.io.write import write_ply
from pitqmm.model.config import PointEncoderConfig
from pitqmm.model.random_weights import write_owl2, write_point_bert
from pitqmm.training.stopping import EXIT_STOPPED
from pitqmm.training.trainer import Trainer
from tests import tiny

SIZES = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2}
VISUAL = {
    "visual_model": SIZES | {"image_size": 28, "num_hidden_layers": 1},
    "visual_abstractor": SIZES | {"encoder_hidden_size": 8, "grid_size": 2, "num_learnable_queries": 3},
}
POINT_BERT = {"width": 8, "depth": 1, "heads": 2, "group_widths": [4, 4, 8, 8], "drop_path": 0.0}
RECIPE = {"view_size": 16, "point_radius": 0.08, "patch_points": 48, "groups": 4, "group_size": 12}
COMMON = {
    "backbone": "owl2",
    "precision": "fp32",
    "projector_widths": [8, 12],
    "lora": {"rank": 2, "alpha": 4, "dropout": 0.0},
}
PAPER = {"recipe": RECIPE, "point_encoder": POINT_BERT | {"weights": "./point_bert.pt"}}
SMALL = {
    "point_encoder": POINT_BERT | {"weights": None, "group_widths": None},
    "local_statistics": True,
    "adapt_abstractor": True,
    "pooled_tokens": 1,
    "pooled_parts": 2,
    "wording": "short",
}
LOCATING = {"task": "localisation", "recipe": RECIPE | {"base": "octants"}, "view_embeddings": True}
STAGE = {"epochs": 2, "batch_size": 3, "learning_rate": 0.02}
# For each run: its shards, whether it has a first stage, its model, and what it adds to its second stage.
RUNS = {
    "paper": ("paper", True, PAPER, {}),
    "both-encoders": ("paper", False, PAPER | {"local_statistics": True}, {}),
    "statistics": (
        "fast",
        True,
        SMALL | {"recipe": RECIPE | {"base": "fast", "crop": 8}, "turn_to_axes": True},
        {"soft_targets": True, "forks_only": True},
    ),
    "localisation": ("octants", False, SMALL | LOCATING, {"forks_only": True}),
    "localisation-point-bert": ("octants", False, PAPER | LOCATING | {"pooled_tokens": 1}, {}),
}
MODIFIED = 1_700_000_000  # shards record their sources' times, and an archive keeps only whole seconds


def write_datasets():
    for seed, name in enumerate(("one", "two")):
        write_ply(Path(f"{name}.ply"), tiny.blob(200, seed))
    for task in ("rating", "localisation"):
        synthesis = Synthesis(task=task, distortions=("pristine", "colour_noise", "geometry_noise"), sample=2)
        with patch("pitqmm.data.synth.captions.POINTS", 48):
            synthesise([Path("one.ply"), Path("two.ply")], Path(task), synthesis, workers=1)
    for path in Path().rglob("*"):
        os.utime(path, (MODIFIED, MODIFIED))


def train_until(step, arguments):
    train_step = Trainer.train_step

    def interrupted(trainer, number, work):
        if (trainer.plan.number, number + 1) == (2, step):
            os.kill(os.getpid(), signal.SIGUSR1)
        return train_step(trainer, number, work)

    with patch.object(Trainer, "train_step", interrupted):
        assert main(arguments) == EXIT_STOPPED


def write_run(name, shards, aligned, model, extras):
    stage1 = STAGE | {"shards": f"shards/{shards}/captions", "max_steps": 2} if aligned else None
    stage2 = STAGE | {"shards": f"shards/{shards}", "fold": None} | extras
    config = {"output": f"runs/{name}", "cache": "cache", "model": COMMON | model, "stage1": stage1, "stage2": stage2}
    Path(f"{name}.json").write_text(json.dumps(config | {"engine": {"cache_features": False}}))
    task = model.get("task", "rating")
    sharding = ["--recipe", f"{name}.json", "--out", f"shards/{shards}", "--draws", "2", "--workers", "1"]
    assert main(["shard", "--dataset", task, *sharding]) == 0
    training = ["train", "--config", f"{name}.json", "--ranks", "1"]
    assert main(training) == 0
    if name in ("paper", "localisation"):
        train_until(2, [*training, f"output=stopped/{name}"])
    scorer = pitqmm.load(f"runs/{name}", device="cpu")
    return asdict((scorer.score if task == "rating" else scorer.locate)("one.ply"))


def write_mesh_models():
    rows = ["file,score,content"]
    Path("meshes").mkdir()
    for seed in range(3):
        for level in range(4):
            mesh = add_noise(pebble(seed, subdivisions=4), 0.05 * level, np.random.default_rng(level))
            trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(f"meshes/{seed}-{level}.ply")
            rows.append(f"{seed}-{level}.ply,{5 - level},{seed}")
    Path("meshes/scores.csv").write_text("\n".join(rows))
    shutil.copy("meshes/0-1.ply", "mesh.ply")
    for features in ("paper", "default", "all"):
        options = ["--scale", "1", "5", "--features", features, "--kernels", "rbf", "--out", f"meshes/{features}"]
        assert meshqa_main(["fit", "meshes/scores.csv", *options]) == 0
        shutil.copy(f"meshes/{features}/model.json", f"mesh-{features}.json")
    shutil.rmtree("meshes")
    return {name: meshqa.load(f"mesh-{name}.json").score("mesh.ply").score for name in ("paper", "default", "all")}


def write_archive():
    for path in Path().rglob("*.json"):
        if f"{Path.cwd()}/" in (text := path.read_text()):  # model folders name their pretrained files in full
            path.write_text(text.replace(f"{Path.cwd()}/", "./"))
    for path in list(Path().rglob("zero_to_*.py")):  # DeepSpeed's own scripts, which resuming does not read
        path.unlink()
    paths = sorted(Path().iterdir())
    with tarfile.open("0.1.tar.xz", "w:xz") as archive:
        for path in paths:
            archive.add(path, filter=lambda member: member.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    write_owl2(Path("owl2"), SIZES | {"vocab_size": 400, "visual_config": VISUAL})
    write_point_bert(Path("point_bert.pt"), PointEncoderConfig(**POINT_BERT))
    write_datasets()
    results = {"clouds": {name: write_run(name, *run) for name, run in RUNS.items()}, "meshes": write_mesh_models()}
    Path("results.json").write_text(json.dumps(results, indent=2))
    write_archive()
