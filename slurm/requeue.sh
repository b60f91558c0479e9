#!/usr/bin/env bash
# Sourced by job.sh: decide from the ranks' reports whether the job goes on. train/runtime/reports.py lists the files.
MAX_IDLE_STARTS=3 # in a row that save no newer step

# Both are in the folder of submission. Only the second outlasts a start: it holds "IDLE_STARTS SAVED_STEP".
export BERTFORGE_REPORTS=$PWD/.bertforge-$SLURM_JOB_ID-start-${SLURM_RESTART_COUNT:-0}
progress_file=$PWD/.bertforge-$SLURM_JOB_ID-progress
export BERTFORGE_STOP_MARKER=$BERTFORGE_REPORTS/stopped

open_reports() {
    rm -rf "${BERTFORGE_REPORTS%-*}"-* # a node failure leaves them behind
    idle_starts=0 previous_step=''
    if ((SLURM_RESTART_COUNT)) && [[ -f $progress_file ]]; then read -r idle_starts previous_step <"$progress_file"; fi
    rm -f "$progress_file"
    mkdir "$BERTFORGE_REPORTS" || exit
    trap 'rm -rf "$BERTFORGE_REPORTS"' EXIT
}

report() { cat "$BERTFORGE_REPORTS/$1" 2>/dev/null; }

query_job() {
    local job fields=State:30,StartTime:30,EndTime:30,PreemptTime:30,Reason:60
    job=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --Format=$fields) || return
    # shellcheck disable=SC2034  # job.sh reads the times
    read -r state started ends preempted reason <<<"$job"
}

# In any other state the job was cancelled, which a requeue would undo, or Slurm is requeueing it.
is_active() { [[ $state == RUNNING || $state == SIGNALING || $reason == TimeLimit ]]; }
is_preempted() { [[ $preempted == [0-9]* ]]; }

# A busy Slurm controller sometimes times out, and one timeout must not prevent the requeue.
retry() {
    for _ in 1 2 3 4 5; do "$@" && return; sleep 5; done
    echo "Error: Slurm keeps failing, so the job is not requeued. Submit the same command again to resume." >&2
    return 1
}

requeue_unless_cancelled() {
    query_job || return
    if ! is_active; then return 0; fi
    if ((idle_starts)); then echo "$idle_starts $previous_step" >"$progress_file"; fi
    echo "Requeueing job $SLURM_JOB_ID."
    scontrol requeue "$SLURM_JOB_ID"
}

newest_saved_step() {
    local checkpoint step=${previous_step:-0}
    report stopped && return
    for checkpoint in "$(report checkpoints)"/step-*; do
        if [[ $checkpoint =~ /step-([0-9]+)$ ]]; then step=$((10#${BASH_REMATCH[1]})); fi
    done
    echo "$step"
}

# Count this start as idle unless the run has saved at least $1 steps more than at the end of the previous start.
count_idle_starts() {
    local step
    previous_step=${previous_step:-$(report first-step)}
    step=$(newest_saved_step)
    idle_starts=$((step >= ${previous_step:-0} + $1 ? 0 : idle_starts + 1))
    # Without a report the run was never opened, so its step is not known.
    if [[ -e $BERTFORGE_REPORTS/checkpoints ]]; then previous_step=$step; fi
}

# The argument is srun's exit status, or "overtime" if it still runs. Returns the exit status of the job.
requeue_if_unfinished() {
    local status=$1 kind fault advice
    read -r kind fault <<<"$(report failure)"
    if [[ $status == 0 && ! -e $BERTFORGE_STOP_MARKER ]]; then
        [[ -e $BERTFORGE_REPORTS/checkpoints ]] && return 0
        echo "Error: the ranks reported no run, so it may be unfinished. A wrapper in BERTFORGE_LAUNCH must pass on" \
            "the environment, and must see $PWD at the same path." >&2
        return 1
    fi
    retry query_job || return
    if ! is_active; then [[ $status == 0 ]]; return; fi

    if is_preempted; then
        : # a preemption says nothing about the job, so it is not counted
    elif [[ $kind == error ]]; then
        return 1
    elif [[ ! $kind && ($status == 0 || $status == overtime || $reason == TimeLimit) ]]; then
        count_idle_starts 2 # a run that is asked to stop during its start-up still trains one step
        advice="Each start must have time to load, train and save. Submit the same command with a longer --time,"
        advice+=" and without a --signal that comes too early."
    elif [[ -e $BERTFORGE_REPORTS/task-survived || $status == overtime ]]; then
        fault=${fault:-a task on $SLURM_JOB_NODELIST died or was cut off, and the first error of srun names its node}
        echo "Fault: $fault." >&2
        count_idle_starts 1
        advice="The last fault was: $fault. Submit the same command to resume: with --exclude=NODE if the faults name"
        advice+=" one node, with more --mem if ranks were killed for memory, or with a lower checkpoint.minutes."
    else
        return "$status" # srun could not start the ranks, or the user cancelled its step
    fi
    if ((idle_starts >= MAX_IDLE_STARTS)); then
        echo "Error: the run has not advanced in $idle_starts starts in a row, so the job is not requeued. $advice" >&2
        return 1
    fi
    retry requeue_unless_cancelled
}
