from unittest.mock import MagicMock

import pytest
import torch

from pitqmm.common.errors import PitqmmError
from pitqmm.model import devices
from pitqmm.model.devices import choose_device, count_usable_gpus, gpu_fault, has_kernels
from pitqmm.training.ranks import get_local_device
from pitqmm.training.start import default_ranks


@pytest.fixture(autouse=True)
def outdated_driver(monkeypatch):
    """With an outdated driver, torch counts the GPUs but fails to initialise CUDA."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for variable in ("DS_ACCELERATOR", "LOCAL_RANK"):
        monkeypatch.delenv(variable, raising=False)


@pytest.mark.parametrize(("name", "expected_warning_count"), [(None, 1), ("cpu", 0)])
def test_select_device_returns_cpu_with_outdated_driver(monkeypatch, name, expected_warning_count):
    monkeypatch.setattr(devices.logger, "warning", mock_warning := MagicMock())
    assert choose_device(name).type == "cpu"
    assert mock_warning.call_count == expected_warning_count
    assert all("driver is too old" in call.args[0] for call in mock_warning.call_args_list)


def test_select_device_rejects_cuda_with_outdated_driver():
    with pytest.raises(PitqmmError, match="update the driver"):
        choose_device("cuda")


def test_get_local_device_returns_cpu_only_if_requested(monkeypatch):
    with pytest.raises(PitqmmError, match=r"driver is too old.*DS_ACCELERATOR=cpu"):
        get_local_device()
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    assert get_local_device().type == "cpu"
    assert default_ranks() == 1


def simulate_gpus(monkeypatch, *capabilities):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "compute_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"model {index}")


def test_count_usable_gpus_returns_zero_if_one_gpu_lacks_kernels(monkeypatch):
    simulate_gpus(monkeypatch, (8, 0), (7, 0))
    assert count_usable_gpus() == 0
    assert choose_device(None).type == "cpu"
    with pytest.raises(PitqmmError, match=r"no kernels for GPU 1, model 1, of compute capability 7\.0.*sm_75"):
        get_local_device()


def test_count_usable_gpus_counts_gpus_with_kernels(monkeypatch):
    simulate_gpus(monkeypatch, (8, 9), (12, 0))
    assert count_usable_gpus() == 2
    assert gpu_fault() is None
    assert get_local_device() == torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("capability", "architecture", "expected"),
    [
        ((6, 1), "sm_75", False),
        ((7, 0), "sm_75", False),
        ((7, 0), "compute_75", False),
        ((8, 9), "sm_86", True),
        ((9, 0), "sm_86", False),
        ((12, 1), "sm_120", True),
        ((12, 0), "compute_90", True),
        ((9, 0), "sm_90a", True),
        ((10, 3), "sm_100a", False),
        ((12, 0), "compute_100f", False),
    ],
)
def test_has_kernels_follows_cuda_compatibility_rules(capability, architecture, expected):
    assert has_kernels(capability, [architecture]) == expected
