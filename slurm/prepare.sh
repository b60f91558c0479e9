#!/usr/bin/env bash
# sbatch [FLAG...] slurm/prepare.sh INPUT... --tokenizer NAME_OR_DIR --out DIR [OPTION...]
# Flags override the lines below. Each array task does one shard of the work, and the last to finish writes the corpus.
#SBATCH --job-name=bertforge-prepare
#SBATCH --array=1-8
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=16G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%A_%a.log

# Slurm runs a spooled copy of this file, so ask it where the original is.
task=${SLURM_ARRAY_JOB_ID:?submit this script with sbatch}_$SLURM_ARRAY_TASK_ID
until submitted=$(squeue --noheader --jobs="$task" --format=%o) || ((SECONDS > 120)); do sleep 5; done
# shellcheck source=slurm/environment.sh
source "$(dirname "${submitted%%.sh *}")/environment.sh"
shard=$(array_shard) || exit
exec "${srun[@]}" --nodes=1 --ntasks=1 "${bertforge[@]}" \
    prepare --task "$shard" --workers "${SLURM_CPUS_PER_TASK:-1}" "$@"
