#!/usr/bin/env bash
# The common body of the pretrain_*.sh scripts: job.sh DEFAULT_RECIPE [RECIPE] [section.key=value ...]
default_recipe=$1
shift
if [[ $# == 0 || $1 == -* || ($1 == *=* && ! -f $1) ]]; then set -- "$default_recipe" "$@"; fi

# Preemption, the time limit and scancel send TERM here too, and the ranks need this shell while they save.
trap : TERM

# shellcheck source=slurm/environment.sh
source "$(dirname "$0")/environment.sh"
# shellcheck source=slurm/requeue.sh
source "$scripts/requeue.sh"

# On a shared home directory, these caches stall on each other's locks.
cache=${SLURM_TMPDIR:-/tmp}/bertforge-$UID
export TRITON_CACHE_DIR=${TRITON_CACHE_DIR:-$cache/triton}
export TORCH_EXTENSIONS_DIR=${TORCH_EXTENSIONS_DIR:-$cache/extensions}
export CUDA_CACHE_PATH=${CUDA_CACHE_PATH:-$cache/cuda}
export HF_HUB_OFFLINE=1
# A rank in a container has no scontrol to find this itself.
export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}

# Ask the ranks to save shortly before the job's time ends, and fail once it has. A fixed `#SBATCH --signal` cannot do
# this, because the time limit may be shorter than its lead time.
check_the_clock() {
    next_check=$((now + 60))
    if ! query_job || ! is_active || [[ $ends != [0-9]* ]]; then return 0; fi
    if ((now >= ends)); then return 1; fi
    local lead_time=$(((ends - started) / 4 < 300 ? (ends - started) / 4 : 300))
    if ((now >= ends - lead_time)); then
        [[ $warned ]] || echo "The end of the job's time is $((ends - now)) s away, so the run saves and stops."
        warned=yes
        scancel --signal=USR1 "$SLURM_JOB_ID" # at every check, since a rank that is just starting ignores it
    fi
    # Keep asking, because scontrol, a suspension or a preemption can move the end.
    next_check=$((now + 1 + lead_time / 5))
    next_check=$((next_check < ends ? next_check : ends))
}

wait_while_there_is_time() {
    local now next_check=0 warned='' signalled=''
    while kill -0 "$srun_pid" 2>/dev/null; do
        printf -v now '%(%s)T' -1
        # The grace time of a preemption begins with a TERM that only the tasks get.
        if [[ ! $signalled && -e $BERTFORGE_REPORTS/task-survived ]]; then signalled=yes next_check=0; fi
        if ((now >= next_check)); then check_the_clock || return; fi
        { sleep 0.5; } 2>/dev/null # or bash would print "Terminated" after a TERM
    done
    return 0
}

echo "Job $SLURM_JOB_ID, start $((${SLURM_RESTART_COUNT:-0} + 1)), on $SLURM_JOB_NODELIST, at $(date '+%F %T')"
open_reports
# task.sh is passed as text, because a container need not see this folder.
"${srun[@]}" --kill-on-bad-exit=1 --wait=0 bash -c "$(<"$scripts/task.sh")" task.sh "${bertforge[@]}" pretrain "$@" &
srun_pid=$!
if wait_while_there_is_time; then
    wait $srun_pid
    requeue_if_unfinished $?
else
    # The job must requeue now, because Slurm will kill this shell together with the ranks.
    requeue_if_unfinished overtime || exit
    wait $srun_pid
fi
