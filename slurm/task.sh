#!/usr/bin/env bash
# What srun runs for each rank: task.sh COMMAND... It reports a rank that ends without being able to say why.
if [[ ! -d $BERTFORGE_REPORTS ]]; then
    echo "Error: $SLURMD_NODENAME cannot see ${BERTFORGE_REPORTS%/*}, where the job was submitted." \
        "Submit from a shared file system, and mount that folder at the same path in a container." >&2
    exit 1
fi

# Slurm signals every process. A wrapper such as `conda run` would die, and the rank with it before it has saved.
trap '' TERM USR1
"$@" &
rank=$!
# After a failure, srun sends TERM and some task survives to say so. `scancel JOB.STEP` kills them all at once.
survive() { : >|"$BERTFORGE_REPORTS/task-survived"; } 2>/dev/null # the job may be over already
terminated=''
trap 'terminated=yes; survive' TERM
while kill -0 $rank 2>/dev/null; do wait $rank; done
wait $rank
status=$?
if ((status == 0)) || [[ $terminated ]]; then exit $status; fi

set -o noclobber # the first failure is the cause, and later ones follow from it
if ((status > 128)) && signal=$(kill -l $status); then
    echo "fault rank $SLURM_PROCID on $SLURMD_NODENAME was killed by SIG$signal" >"$BERTFORGE_REPORTS/failure"
elif [[ ! -e $BERTFORGE_REPORTS/lost-contact ]]; then
    echo error >"$BERTFORGE_REPORTS/failure"
fi 2>/dev/null
{ sleep 1; } 2>/dev/null
survive
exit $status
