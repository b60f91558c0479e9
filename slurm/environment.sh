#!/usr/bin/env bash
# Sourced by the job scripts: read the site file, find bertforge, and build the srun command that starts it.
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
site_file=$scripts/site.sh
if [[ -x $scripts/../.venv/bin/bertforge ]]; then PATH=$scripts/../.venv/bin:$PATH; fi
# shellcheck source=slurm/read_site.sh
if [[ -f $site_file ]]; then source "$scripts/read_site.sh"; fi

# The site's hook, BERTFORGE_LAUNCH, holds flags for srun and then a command that wraps bertforge.
wrapper=("${BERTFORGE_LAUNCH[@]}")
if ((${#wrapper[@]} == 1)); then read -ra wrapper <<<"${wrapper[0]}"; fi
# After `sbatch --export=NONE`, srun would drop the variables that the site file and the job script set.
srun=(srun --export=ALL --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}")
while [[ ${wrapper[0]} == -* ]]; do
    srun+=("${wrapper[0]}")
    wrapper=("${wrapper[@]:1}")
done
bertforge=("${wrapper[@]}" bertforge)

# With Pyxis's flags, the command is in a container, where this shell cannot look for it.
if [[ ${srun[*]} != *\ --container*=* ]] && ! type -P "${bertforge[0]}" >/dev/null; then
    if [[ ${wrapper[0]} ]]; then
        echo "Error: BERTFORGE_LAUNCH in $site_file runs ${wrapper[0]}, which is not a program on PATH." \
            "If it is the value of a flag of srun, write the two as one word: --flag=value." >&2
    else
        echo "Error: bertforge is not installed. Run 'make setup' in the checkout, or set PATH in $site_file." >&2
    fi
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
array_share() { array_shard; } # users' copies of the 0.1.0 scripts call this name
