"""The external encoders of `sweep`: their processes, their options and their cache."""

import os
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest

from pitqmm import Cloud, PitqmmError, read_cloud
from pitqmm.cloud.compare import compare
from pitqmm.data.synth.encoders import Encoder, Encoders
from pitqmm.data.synth.studies import load_study
from pitqmm.io.write import write_ply
from pitqmm.reference.sweep.ladders import list_encoder_settings

FAKE_TMC3 = """
import sys
options = dict(word[2:].partition("=")[::2] for word in sys.argv[1:])
if "help" in options:
    sys.exit(print({help_text!r}) or 1)
open(options["compressedStreamPath"], "w").write(" ".join(sys.argv[1:]))
open(options["reconstructedDataPath"], "wb").write(open(options["uncompressedDataPath"], "rb").read())
"""
RELEASE_4 = "--geometryCodec=1 --rahtLeafDecimationDepth=3 1: Region Adaptive"
RELEASE_6 = "--qp=4 --rahtLeafDecimationDepth=3 1: Region Adaptive"
RELEASE_12 = "--qp=4 --attribute=... --transformType=0 --convertPlyColourspace=1 1: Region Adaptive"
RELEASE_23 = RELEASE_12.replace("1: Region", "0: Region") + " --trisoupNodeSizeLog2=0"
HANGING_ENCODER = """
import os, subprocess, sys
if "--help" not in sys.argv:
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
    open("pids.partial", "w").write(f"{os.getpid()} {child.pid}")
    os.rename("pids.partial", "pids")
    child.wait()
"""


@pytest.fixture
def cloud():
    grid = np.mgrid[:40, :40].reshape(2, -1).T
    return Cloud(np.c_[grid, grid.sum(axis=1) // 4].astype("f4"), np.c_[grid, grid[:, 0]] * 6)


def write_program(directory, code):
    (script := directory / "encoder.py").write_text(code)
    return shlex.join([sys.executable, "-S", str(script)])


def list_settings(cloud, directory, name, help_text):
    command = write_program(directory, FAKE_TMC3.format(help_text=help_text))
    return list_encoder_settings(cloud, Encoders({name: command}, directory / "cache"), ())


@pytest.mark.parametrize("name", ["gpcc", "gpcc4", "gpcc6"])
@pytest.mark.parametrize(
    ("help_text", "setting_name", "expected_options"),
    [
        (RELEASE_4, "gpcc4_pqs_1_qs_16", "--neighbourAvailBoundaryLog2=8 --intra_pred_max_node_size_log2=6"),
        (RELEASE_6, "gpcc6_octree_raht_r01", "--neighbourAvailBoundaryLog2=8 --intra_pred_max_node_size_log2=6"),
        (RELEASE_12, "gpcc_octree_raht_r06", "--transformType=1 --qp=22 --attribute=color"),
        (RELEASE_23, "gpcc_trisoup_raht_r01", "--transformType=0 --qp=40 --attribute=color"),
    ],
)
def test_options_follow_the_release_of_tmc3(cloud, tmp_path, name, help_text, setting_name, expected_options):
    settings = {setting.name: setting for setting in list_settings(cloud, tmp_path, name, help_text)}
    assert settings[setting_name].encode()[0].decode().endswith(expected_options)


def test_unrecognised_tmc3_is_rejected(cloud, tmp_path):
    with pytest.raises(PitqmmError, match="is not that of tmc3"):
        list_settings(cloud, tmp_path, "gpcc", "usage: something else")


def test_entropy_arguments_invalidate_only_cached_bitstreams(cloud, tmp_path):
    encoder = load_study("mpeg").encoders["gpcc6"]
    released_encoder = Encoder(**encoder.model_dump(exclude={"entropy_arguments"}))
    encoders = Encoders({"x": write_program(tmp_path, FAKE_TMC3.format(help_text=""))}, tmp_path / "cache")
    encoding, released_encoding = (encoders.encoding("x", variant, "") for variant in (encoder, released_encoder))
    assert "entropy" not in repr(encoder) + repr(encoding)  # stored sets hash both
    assert repr(encoding) == repr(released_encoding)
    assert b"neighbourAvail" not in released_encoding.encode_cloud(cloud)[0]
    assert len(replace(encoding, program=replace(encoding.program, command=("absent",)))(cloud)) == len(cloud)
    assert b"neighbourAvail" in encoding.encode_cloud(cloud)[0]


@pytest.mark.skipif("PITQMM_TMC3" not in os.environ, reason="PITQMM_TMC3 does not name a current tmc3")
def test_real_decoder_reproduces_every_setting(cloud, tmp_path):
    tmc3 = os.environ["PITQMM_TMC3"]
    for setting in list_encoder_settings(cloud, Encoders({"gpcc": tmc3}, tmp_path), ()):
        bitstream, expected = setting.encode()
        (tmp_path / "a.bin").write_bytes(bitstream)
        command = [tmc3, "--mode=1", "--compressedStreamPath=a.bin", "--reconstructedDataPath=a.ply"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        comparison = compare(expected, read_cloud(tmp_path / "a.ply"))
        assert comparison.d1_hausdorff < 1e-6
        assert comparison.y_mse == 0


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(
    ("command", "signal_name", "expected_status"),
    [
        ("sweep --min-score 4 --no-reference", "SIGTERM", 143),
        ("sweep --min-score 4 --no-reference", "SIGHUP", 129),
        ("sweep --min-score 4 --no-reference", "SIGINT", 130),
        ("synth --study mpeg --distortions octree --out set --workers 1", "SIGKILL", -9),
    ],
)
def test_signal_leaves_no_encoder_and_no_temporary_files(cloud, tmp_path, command, signal_name, expected_status):
    write_ply(tmp_path / "a.ply", cloud)
    (temporary_directory := tmp_path / "tmp").mkdir()
    # A test runner may have been started with these signals ignored.
    code = """import signal, sys, types; from pitqmm.__main__ import main; from pitqmm.commands import sweep
sweep.rating_function = lambda _: lambda _: types.SimpleNamespace(score=5, out_of_range=(), model="")
signal.signal(signal.SIGHUP, signal.SIG_DFL); signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(main(sys.argv[1:]))"""
    arguments = [*command.split(), "a.ply", "--encoder", f"gpcc6={write_program(tmp_path, HANGING_ENCODER)}"]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen([sys.executable, "-c", code, *arguments], cwd=tmp_path, env=environment) as process:
        wait_until(lambda: (tmp_path / "pids").exists() or process.poll() is not None)
        process.send_signal(getattr(signal, signal_name))
    assert process.returncode == expected_status
    wait_until(lambda: not list(temporary_directory.glob("pitqmm*")), timeout=10 if signal_name == "SIGKILL" else 0)
    wait_until(lambda: not any(is_running(int(word)) for word in (tmp_path / "pids").read_text().split()), timeout=10)
