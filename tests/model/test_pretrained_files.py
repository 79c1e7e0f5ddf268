"""Downloading and reading pretrained weights."""

import argparse
import os
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

from pitqmm.common.errors import PitqmmError
from pitqmm.model.weights import read_tensors
from tests.conftest import ROOT


@pytest.mark.parametrize("numpy_package", [b"numpy._core", b"numpy.core"])
def test_read_tensors_accepts_ulip_checkpoint(tmp_path, numpy_package):
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.param_groups[0]["lr"] = np.linspace(0, 1, 5)[1]
    arguments = argparse.Namespace(seed=np.int64(0), mean=np.ones(3, np.float32))
    checkpoint = {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict(), "args": arguments}
    torch.save(checkpoint | {"best_acc1": np.float32(0.5)}, tmp_path / "saved.pt")
    with zipfile.ZipFile(tmp_path / "saved.pt") as source, zipfile.ZipFile(tmp_path / "ulip.pt", "w") as target:
        for name in source.namelist():  # NumPy 1 pickles its constructors under `numpy.core`
            target.writestr(name, source.read(name).replace(b"numpy._core", numpy_package))
    torch.testing.assert_close(read_tensors(tmp_path / "ulip.pt"), model.state_dict())


@pytest.mark.parametrize("value", [argparse.ArgumentError, np.array([{}], dtype=object)])
def test_read_tensors_rejects_arbitrary_pickled_objects(tmp_path, value):
    torch.save({"state_dict": {}, "extra": value}, tmp_path / "other.pt")
    with pytest.raises(PitqmmError, match="not safe to load"):
        read_tensors(tmp_path / "other.pt")


class ForbiddenProxyHandler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(403)


def test_require_file_reports_proxy_error_in_one_line(tmp_path):
    inherited = {key: value for key, value in os.environ.items() if "PROXY" not in key.upper() and "HF_" not in key}
    with HTTPServer(("127.0.0.1", 0), ForbiddenProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"
        variables = {"HTTPS_PROXY": f"http://{address}", "HF_ENDPOINT": f"https://{address}", "HF_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "tests.model.download_config"]
        result = subprocess.run(command, env=inherited | variables, capture_output=True, text=True, cwd=ROOT)
        proxy.shutdown()
    [line] = result.stderr.splitlines()
    assert "config.json could not be downloaded from the Hugging Face Hub (ProxyError: 403" in line
