"""Starting and monitoring training processes, on the CPU and without a compiler."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.conftest import ROOT

BIN_DIRECTORY = Path(sys.executable).parent
ENVIRONMENT = os.environ | {
    "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
    "CUDA_VISIBLE_DEVICES": "",
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    "CC": "/no/compiler",
    "CXX": "/no/compiler",
}
TIMEOUT_SECONDS = 600


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def started(command, log_path, **variables):
    """Start `command` in a new process group, with its output in `log_path`. Kill the group on exit."""
    with log_path.open("w") as file:
        options = {"stdout": file, "stderr": file, "start_new_session": True, "cwd": ROOT}
        process = subprocess.Popen(list(map(str, command)), env=ENVIRONMENT | variables, **options)
    try:
        yield process
    finally:
        kill_process_group(process)


def wait_for(predicate, log_path):
    """Poll until `predicate` returns true. On timeout, fail with the contents of `log_path`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, log_path.read_text()
        time.sleep(0.05)


def wait_for_first_step(process, run_directory, log_path):
    metrics_path = run_directory / "metrics.jsonl"
    wait_for(lambda: process.poll() is not None or (metrics_path.exists() and metrics_path.stat().st_size), log_path)
    assert process.poll() is None, log_path.read_text()
