#!/usr/bin/env bash
# sbatch [FLAG...] slurm/pretrain_base.sh [RECIPE] [section.key=value ...]
# Flags override the lines below. Keep --ntasks-per-node equal to the number of GPUs in --gres.
#SBATCH --job-name=bertforge-base
#SBATCH --nodes=1
#SBATCH --gres=gpu:8
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

# Slurm runs a spooled copy of this file, so ask it where the original is.
until submitted=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o) || ((SECONDS > 120)); do sleep 5; done
exec bash "$(dirname "${submitted%%.sh *}")/job.sh" base "$@"
