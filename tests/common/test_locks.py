"""Locks on file systems whose flock is absent, or local to each node, as on Lustre mounts."""

import errno
import fcntl
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pitqmm.common import locks
from pitqmm.common.errors import PitqmmError
from pitqmm.common.files import write_text, written_aside
from pitqmm.common.locks import acquire_lock
from tests.conftest import ROOT

LEASE_SECONDS = 1.0
JOB_ON_ANOTHER_NODE = f"""
import fcntl, pathlib, socket, sys
fcntl.flock, socket.gethostname = lambda *_: None, lambda: "node7"
from pitqmm.common import files, locks
locks.LEASE_SECONDS = {LEASE_SECONDS}
lock_file = pathlib.Path(sys.argv[1])
with locks.acquire_lock(lock_file, ""):
    print("holding", flush=True)
    sys.stdin.read()
    files.write_text(lock_file.with_name("result"), "node7")
"""


@pytest.fixture(autouse=True, params=["noflock", "localflock"])
def mount_option(request, monkeypatch):
    def reject_flock(*_):
        raise OSError(errno.ENOSYS, "no flock")

    if request.param == "noflock":
        monkeypatch.setattr(fcntl, "flock", reject_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)


@contextmanager
def start_remote_job(lock_file):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", JOB_ON_ANOTHER_NODE, lock_file], **pipes, text=True, cwd=ROOT) as job:
        try:
            assert job.stdout.readline() == "holding\n"
            yield job
        finally:
            job.kill()


def test_acquire_lock_names_a_running_job_and_replaces_a_killed_one(tmp_path):
    lock_file, marker = tmp_path / ".lock", tmp_path / ".lock.lease"
    with (
        start_remote_job(lock_file) as job,
        pytest.raises(PitqmmError, match=rf"busy .*{job.pid} on node7.*\.lock\.lease"),
        acquire_lock(lock_file, "busy"),
    ):
        pass
    assert marker.exists()
    with acquire_lock(lock_file, "busy"):
        assert "node7" not in marker.read_text()
    assert not marker.exists()


def test_a_suspended_job_writes_nothing_after_a_takeover(tmp_path):
    with start_remote_job(tmp_path / ".lock") as job:
        job.send_signal(signal.SIGSTOP)
        with acquire_lock(tmp_path / ".lock", "busy"):
            write_text(tmp_path / "result", "this node")
            job.send_signal(signal.SIGCONT)
            assert "this job lost its lease" in job.communicate(timeout=60)[1]
            write_text(tmp_path / "second result", "the lease is still held")
    assert (tmp_path / "result").read_text() == "this node"


def test_a_write_in_progress_is_not_published_after_the_lease_is_lost(tmp_path):
    with (
        acquire_lock(tmp_path / ".lock", "busy"),
        pytest.raises(PitqmmError, match="lost its lease"),
        written_aside(tmp_path / "result") as temporary_path,
    ):
        temporary_path.write_text("late")
        (tmp_path / ".lock.lease").unlink()
    assert not (tmp_path / "result").exists()
    write_text(tmp_path / "result", "the guard ends with the lock")


def test_a_run_resumes_past_the_marker_that_release_0_1_left(config, tmp_path):
    from pitqmm.__main__ import main

    (tmp_path / "run").mkdir()
    (tmp_path / "run/.lock").write_text("4242\nnode7\n")
    assert main(["train", "--config", str(config), "--ranks", "1", "stage1=null", "stage2.max_steps=1"]) == 0
