#!/usr/bin/env bash
# sbatch [FLAG...] slurm/glue.sh MODEL [OPTION...] [section.key=value ...]
# Flags override the lines below. Each array task does one shard of the work, and the last to finish writes the table.
#SBATCH --job-name=bertforge-glue
#SBATCH --array=1-24
#SBATCH --ntasks=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%A_%a.log

# Slurm runs a spooled copy of this file, so ask it where the original is.
task=${SLURM_ARRAY_JOB_ID:?submit this script with sbatch}_$SLURM_ARRAY_TASK_ID
until submitted=$(squeue --noheader --jobs="$task" --format=%o) || ((SECONDS > 120)); do sleep 5; done
# shellcheck source=slurm/environment.sh
source "$(dirname "${submitted%%.sh *}")/environment.sh"
shard=$(array_shard) || exit
exec "${srun[@]}" --nodes=1 --ntasks=1 "${bertforge[@]}" glue --task "$shard" "$@"
