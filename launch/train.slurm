#!/bin/bash
# sbatch [--nodes 2] [--gpus-per-node 4] train.slurm --config lspcqa [key=value ...]
# sbatch [--array 1-5] train.slurm experiment --config table2-wpc [key=value ...]
#
# Submit with pitqmm's environment active. Five minutes before the time limit, or on pre-emption, the ranks save a
# checkpoint; the job is requeued, and resumes when it runs again. An experiment uses one node, or one for each fold.
#
#SBATCH --job-name=pitqmm
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=3
#SBATCH --cpus-per-task=12
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

launch_training() {
    scontrol show hostnames "$SLURM_JOB_NODELIST" | sed "s/$/ slots=$SLURM_GPUS_ON_NODE/" > "$hostfile"
    master=$(head -n 1 "$hostfile" | cut -d ' ' -f 1)
    # One launcher per node. It ignores SIGTERM, so that the job step lasts until its ranks have saved. It also
    # overwrites CUDA_VISIBLE_DEVICES, so SLURM's value is passed as PITQMM_VISIBLE_DEVICES.
    # shellcheck disable=SC2016
    exec srun --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
        bash -c 'trap "" TERM; export PITQMM_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-}"
            exec deepspeed --no_ssh --node_rank="$SLURM_NODEID" "$@"' launcher \
        --hostfile="$hostfile" --master_addr="$master" --master_port=$((20000 + SLURM_JOB_ID % 10000)) \
        --no_local_rank --module pitqmm train "$@"
}

signal_ranks() {
    if [ "$task" = experiment ]; then
        kill -TERM "$step_pid"
        return
    fi
    # The launcher does not forward signals. The ranks all-reduce the stop request, so signalling this node suffices.
    for pid in $(pgrep -u "$(id -u)" -f -- " -m pitqmm train "); do
        if grep -qzx "SLURM_JOB_ID=$SLURM_JOB_ID" "/proc/$pid/environ"; then kill -USR1 "$pid"; fi
    done
}
task=${1-} requeue=no
trap 'requeue=yes; signal_ranks' USR1
trap signal_ranks TERM  # no requeue: SLURM does that after pre-emption, and scancel must be final

hostfile=$(mktemp -p . .hostfile.XXXXXX)
trap 'rm -f "$hostfile"' EXIT
if [ "$task" = experiment ]; then
    pitqmm "$@" ${SLURM_ARRAY_TASK_ID:+"folds=[$SLURM_ARRAY_TASK_ID]"} &
else
    launch_training "$@" &
fi
step_pid=$!

while :; do  # a trapped signal interrupts `wait`
    wait "$step_pid"
    status=$?
    kill -0 "$step_pid" 2> /dev/null || break
done

if [ "$requeue" = yes ] && [ "$status" -ne 0 ]; then
    rm -f "$hostfile"
    # For one task, SLURM_JOB_ID is the id of the whole array, so the task id is appended.
    scontrol requeue "${SLURM_ARRAY_JOB_ID-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
