"""The CUDA-only code paths. Each run has its own process, so that its process group uses NCCL."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import pitqmm
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        (["engine.compile=false"], 1e-3),
        (["engine.compile=true", "engine.recomputed_layers=1", "engine.micro_batch=2"], 1e-3),
        (["engine.zero_stage=3", "engine.offload_optimizer=true"], 1e-3),
        (["model.precision=bf16"], 2e-2),
    ],
)
def test_cuda_losses_and_scores_match_cpu(config, tmp_path, overrides, tolerance):
    def compute_losses(name, *arguments, **variables):
        paths = [f"output={tmp_path / name}", f"cache={tmp_path / name}/cache"]
        command = [sys.executable, "-m", "pitqmm", "train", "--config", config, "--ranks", "1", *paths, *arguments]
        inherited = {key: value for key, value in os.environ.items() if key not in ("RANK", "DS_ACCELERATOR")}
        subprocess.run(command, env=inherited | variables, check=True)
        return [step["loss"] for step in tiny.metrics(tmp_path / name)]

    expected_losses = compute_losses("cpu", CUDA_VISIBLE_DEVICES="")
    np.testing.assert_allclose(compute_losses("cuda", *overrides), expected_losses, rtol=tolerance)
    assert tiny.metrics(tmp_path / "cuda")[-1]["peak_memory_gb"] > 0
    actual, expected = (
        pitqmm.load(tmp_path / "cuda", device=device).score(tiny.blob(), draws=3).score for device in ("cuda", "cpu")
    )
    assert actual == pytest.approx(expected, abs=5 * tolerance)
