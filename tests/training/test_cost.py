"""The estimates of `--dry-run`, compared with real runs."""

import re

import pytest
from safetensors.torch import load_file
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.training.helpers import read_model_tensors, run_train_command

SHORT_RUN_OVERRIDES = ("stage1=null", "stage2.max_steps=2")


@pytest.mark.parametrize(
    "overrides",
    [
        ["engine.cache_features=false", "engine.recomputed_layers=1", "stage2.view_dropout=0.5"],
        ["engine.cache_features=true", "engine.share_opening=true"],
    ],
)
def test_dry_run_flops_and_disk_estimates_match_real_run(config, tmp_path, capsys, overrides):
    assert run_train_command(config, "--dry-run", *SHORT_RUN_OVERRIDES, *overrides) == 0
    flops, megabytes = map(float, re.search(r"Total: (\S+) FLOPs, and (\S+) MB", capsys.readouterr().out).groups())
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        assert run_train_command(config, *SHORT_RUN_OVERRIDES, *overrides) == 0
    assert flops == pytest.approx(counter.get_total_flops(), rel=0.02)

    def count_bytes(pattern):
        return sum(tensor.nbytes for path in tmp_path.glob(pattern) for tensor in load_file(path).values())

    # Three checkpoints exist at the peak, each with a weight and two moments.
    expected_bytes = count_bytes("cache/features-*/*") + (1 + 3 * 3) * count_bytes("run/model/*.safetensors")
    assert megabytes == pytest.approx(expected_bytes / 1e6, abs=0.01)


def test_dry_run_reports_steps_and_unfrozen_parameters_without_writing(config, trained, tmp_path, capsys):
    assert run_train_command(config, "--dry-run", "--ranks", "3", 'stage2.frozen=["backbone.abstractor."]') == 0
    report = capsys.readouterr().out
    tensors = read_model_tensors(trained)
    expected_count = sum(tensor.numel() for name, tensor in tensors.items() if "abstractor" not in name)
    assert "4 of 18 samples on 3 ranks" in report
    assert re.search(rf"trainable parameters +{expected_count:,} of", report)
    assert "memory for each rank" in report
    assert [path.name for path in tmp_path.iterdir()] == ["config.json"]
