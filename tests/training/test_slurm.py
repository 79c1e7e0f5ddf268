"""The SLURM script, with stubs of `srun` and `scontrol` that run two nodes on this machine."""

import os
import signal
import sys

import pytest

from pitqmm.training.stopping import EXIT_STOPPED
from tests.training.launching import ENVIRONMENT, TIMEOUT_SECONDS, started, wait_for_first_step

STUB_SCRIPTS = {
    "scontrol": 'if [ "$1" = show ]; then printf "127.0.0.1\\nlocalhost\\n"; else echo "scontrol $*"; fi',
    "srun": 'while [[ $1 == --* ]]; do shift; done\nSLURM_NODEID=1 "$@" &\nSLURM_NODEID=0 "$@"\n'
    "status=$?; wait; exit $status",
}


@pytest.mark.distributed
@pytest.mark.skipif(sys.platform != "linux", reason="the script reads /proc")
@pytest.mark.parametrize(
    ("subcommand", "run_name", "world_size"),
    [([], "run", 2), (["experiment", "seeds=2"], "run-experiment/row1/fold2", 1)],
    ids=["two-nodes", "array-task"],
)
def test_slurm_script_saves_checkpoint_and_requeues_on_sigusr1(config, tmp_path, subcommand, run_name, world_size):
    for name, script in STUB_SCRIPTS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    log_path, run_directory, job_id = tmp_path / "log", tmp_path / run_name, str(os.getpid())
    variables = {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}", "SLURM_JOB_ID": job_id, "SLURM_JOB_NODELIST": "two"}
    variables |= {"SLURM_GPUS_ON_NODE": "1", "SLURM_CPUS_PER_TASK": "1"}
    variables |= {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"} if subcommand else {}
    command = ["bash", "launch/train.slurm", *subcommand, "--config", config, "stage1=null", "stage2.epochs=100000"]
    with started(command, log_path, **variables) as process:
        wait_for_first_step(process, run_directory, log_path)
        process.send_signal(signal.SIGUSR1)
        assert process.wait(timeout=TIMEOUT_SECONDS) == EXIT_STOPPED, log_path.read_text()
    assert f"scontrol requeue {'7_2' if subcommand else job_id}\n" in log_path.read_text()
    assert len(list(run_directory.glob("checkpoints/step-*/part-*.safetensors"))) == world_size
