"""Training under wandb, and from a checkout that is not installed."""

import json
import os
import signal
from importlib.metadata import Distribution, PackageNotFoundError

import pytest

from pitqmm.__main__ import main
from pitqmm.common.errors import PitqmmError
from pitqmm.training.stopping import EXIT_STOPPED


def run_training(config, *overrides):
    return main(["train", "--config", str(config), "--ranks", "1", "stage1=null", *overrides])


def request_stop():
    os.kill(os.getpid(), signal.SIGUSR1)


def raise_error():
    raise PitqmmError("the step failed")


@pytest.mark.parametrize(
    ("interrupt", "expected_status", "expected_wandb_code"), [(request_stop, EXIT_STOPPED, 0), (raise_error, 1, 1)]
)
def test_wandb_marks_only_errors_as_failed_and_prints_no_traceback(
    config, tmp_path, monkeypatch, capfd, interrupt, expected_status, expected_wandb_code
):
    import wandb

    from pitqmm.training.tracking import Tracker

    for variable in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    exit_codes, finish = [], wandb.Run.finish

    def record_finish(run, exit_code):
        exit_codes.append(exit_code)
        finish(run, exit_code)

    monkeypatch.setattr(wandb.Run, "finish", record_finish)
    monkeypatch.setattr(Tracker, "record", lambda *_: interrupt())
    assert run_training(config, "wandb.mode=offline") == expected_status
    assert exit_codes == [expected_wandb_code]
    assert "Traceback" not in capfd.readouterr().err


def test_training_needs_no_package_metadata(config, tmp_path, monkeypatch):
    find_distribution = Distribution.from_name

    def hide_pitqmm(name):
        if name == "pitqmm":
            raise PackageNotFoundError(name)
        return find_distribution(name)

    monkeypatch.setattr(Distribution, "from_name", hide_pitqmm)
    assert run_training(config, "stage2.max_steps=1") == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["versions"]["pitqmm"] == "unknown"
