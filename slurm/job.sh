#!/usr/bin/env bash
# The common body of the pretrain_*.sh scripts: job.sh DEFAULT_RECIPE [RECIPE] [section.key=value ...]
default_recipe=$1
shift
if [[ $# == 0 || $1 == -* || ($1 == *=* && ! -f $1) ]]; then set -- "$default_recipe" "$@"; fi

# Preemption, the time limit and scancel send TERM here too, and the ranks need this shell while they save.
trap : TERM

# shellcheck source=slurm/environment.sh
source "$(dirname "$0")/environment.sh"

# On a shared home directory, these caches stall on each other's locks.
cache=${SLURM_TMPDIR:-/tmp}/bertforge-$UID
export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-$cache/triton}
export TORCH_EXTENSIONS_DIR=${TORCH_EXTENSIONS_DIR:-$cache/extensions}
export CUDA_CACHE_PATH=${CUDA_CACHE_PATH:-$cache/cuda}
export HF_HUB_OFFLINE=1
export BERTFORGE_STOP_MARKER=$PWD/.bertforge-stopped-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}

echo "Job $SLURM_JOB_ID, start $((${SLURM_RESTART_COUNT:-0} + 1)), on $SLURM_JOB_NODELIST, at $(date '+%F %T')"
srun --kill-on-bad-exit=1 --wait=0 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bertforge pretrain "$@"
status=$? stopped=''

# A busy Slurm controller sometimes times out, and one timeout must not prevent the requeue.
retry() {
    for _ in 1 2 3 4 5; do "$@" && return; sleep 5; done
    echo "Error: $1 keeps failing, so the job is not requeued. Submit the same command again to resume." >&2
    return 1
}

rm "$BERTFORGE_STOP_MARKER" 2>/dev/null && stopped=yes
if [[ $status == 0 && ! $stopped ]]; then exit 0; fi
job=$(retry squeue --noheader --jobs="$SLURM_JOB_ID" --Format=State:30,PreemptTime:30,Reason:60) || exit 1
read -r state preempted reason <<<"$job"
# A failure is final, unless a preemption killed the ranks before they could save.
if [[ $stopped || $preempted == [0-9]* ]]; then
    # In any other state the job was cancelled, which a requeue would undo, or Slurm is requeueing it.
    if [[ $state == RUNNING || $state == SIGNALING || $reason == TimeLimit ]]; then
        echo "Requeueing job $SLURM_JOB_ID."
        retry scontrol requeue "$SLURM_JOB_ID"
        exit
    fi
fi
exit "$status"
