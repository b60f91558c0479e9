#!/usr/bin/env bash
# Sourced by the job scripts: find bertforge, and load the cluster's own settings from site.sh.
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
if [[ -x $scripts/../.venv/bin/bertforge ]]; then PATH=$scripts/../.venv/bin:$PATH; fi
# shellcheck source=/dev/null
if [[ -f $scripts/site.sh ]]; then source "$scripts/site.sh"; fi
if ! command -v bertforge >/dev/null; then
    echo "Error: bertforge is not installed. Run 'make setup' in the checkout, or set PATH in $scripts/site.sh." >&2
    exit 1
fi

# Print this task's shard of a job array, as I/N.
array_shard() {
    if ((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1 != SLURM_ARRAY_TASK_COUNT)); then
        echo "Error: the array needs consecutive numbers, as in --array=1-8. Finished work is not repeated." >&2
        return 1
    fi
    echo "$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN + 1))/$SLURM_ARRAY_TASK_COUNT"
}
