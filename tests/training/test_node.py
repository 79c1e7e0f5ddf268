"""Devices, the compiler and `pitqmm check`. What needs a GPU is tested against stand-ins here."""

import json
import subprocess
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from pitqmm.__main__ import main
from pitqmm.common.errors import PitqmmError
from pitqmm.training import compiling, node, ranks
from pitqmm.training.config import Engine
from tests import tiny


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for variable in ("DS_ACCELERATOR", "SLURM_GPUS_ON_NODE"):
        monkeypatch.setenv(variable, "")  # so that what a run sets is undone too
        monkeypatch.delenv(variable)


def train(config, *arguments):
    return main(["train", "--config", str(config), "--ranks", "1", "stage1=null", "stage2.max_steps=1", *arguments])


def test_a_run_that_was_meant_for_gpus_stops_without_one(config, tmp_path, monkeypatch, capsys):
    assert train(config, "engine.device=cuda") == 1 and "meant for GPUs" in capsys.readouterr().err
    with pytest.raises(PitqmmError, match=r"8\.2 billion parameters.*engine\.device=cpu"):
        ranks.require_gpus_if_meant(Engine(), 8_200_000_000)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "3")
    assert train(config) == 1 and "SLURM gave the job GPUs" in capsys.readouterr().err
    assert not (tmp_path / "run").exists() and train(config, "--dry-run") == 0
    assert train(config, "engine.device=cpu") == 0 and "Training on 1 x CPU on " in capsys.readouterr().err


@pytest.mark.parametrize("faults", [[None, None], [None, "no gcc"]])
def test_all_ranks_do_without_compiling_if_one_cannot(monkeypatch, faults):
    monkeypatch.setattr(compiling, "compile_fault", lambda _: None)
    monkeypatch.setattr(compiling.log, "warning", (said := []).append)
    decoder, gpus = MagicMock(), SimpleNamespace(device=torch.device("cuda"), all_gather=lambda _: faults)
    compiling.compile_decoder(decoder, Engine(), gpus)
    assert decoder.compile_layers.called == (not any(faults))
    assert ["no gcc" in line and "Python.h" in line for line in said] == [True for fault in faults if fault]


def test_a_missing_compiler_is_found_and_named(config, tmp_path, capsys):
    from torch._inductor import config as inductor

    with inductor.patch({"cpp.cxx": (None, "/no/compiler")}):
        assert "compiler" in compiling.compile_fault.__wrapped__(torch.device("cpu"))
        with torch.compiler.config.patch(force_disable_caches=True):
            assert train(config, "engine.compile=true") == 1
    assert "or set engine.compile=false" in capsys.readouterr().err
    assert tiny.metrics(tmp_path / "run") == []


@pytest.mark.parametrize(("driver", "status"), [("550.54.15", "failed"), ("580.65.06", "ok")])
def test_the_driver_is_held_against_torchs_cuda(monkeypatch, capsys, driver, status):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=f"{driver}\n{driver}\n"))
    assert main(["check", "--json"]) == 1
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert first["status"] == status and "needs 580 or later" in first["detail"]
    assert (second["check"], second["status"]) == ("devices", "failed")


@pytest.mark.parametrize(
    ("broken", "statuses"),
    [
        (None, {"driver": "warning", "devices": "ok", "NCCL": "ok", "compiler": "ok", "training": "ok"}),
        ("compile", {"driver": "warning", "devices": "ok", "NCCL": "ok", "compiler": "warning", "training": "ok"}),
        ("all_reduce", {"driver": "warning", "devices": "ok", "NCCL": "failed"}),
    ],
)
def test_a_missing_compiler_warns_and_a_broken_link_fails(monkeypatch, broken, statuses):
    def probe(name, *_):
        if name == broken:
            raise node._Failed("broken")
        return ["fine"]

    def training(device, count, compiles, _):
        assert (device, count, compiles) == ("cuda", 2, broken != "compile")
        return node.Outcome("training", "ok", "")

    monkeypatch.setattr(subprocess, "run", MagicMock(side_effect=FileNotFoundError))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, stand_in in (("usable_gpus", lambda: 2), ("_probe", probe), ("_training", training)):
        monkeypatch.setattr(node, name, stand_in)
    assert {each.check: each.status for each in node.check_node("cuda", None, 1)} == statuses


def test_real_ranks_sum_and_a_hang_or_a_crash_is_reported():
    assert node._probe("all_reduce", "cpu", 2, 200)[0].startswith("2 ranks summed 67 MB")
    with pytest.raises(node._Failed, match="no result within"):
        node._run(["timeit", "import time; time.sleep(60)"], [{}], 0.2)
    with pytest.raises(node._Failed, match=r"rank .: .*No module named absent"):
        node._run(["absent"], [{}, {}], 60)


@pytest.mark.parametrize(("fault", "status"), [(False, "ok"), (True, "failed")])
def test_losses_that_differ_from_the_cpus_fail_the_check(monkeypatch, fault, status):
    def run_here(module, *_):
        faulty = ["stage2.learning_rate=0.01"] if any(word.endswith("/node") for word in module) and fault else []
        assert main([*module[1:], *faulty]) == 0

    monkeypatch.setattr(node, "_run", run_here)
    assert node._training("cpu", 1, False, 1).status == status
