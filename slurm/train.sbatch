#!/bin/bash
# Train on one GPU. The arguments are those of `psrvote train`:
#
#   sbatch slurm/train.sbatch LABELLED --config configs/images.yaml --out MODEL
#
# Submit it from a shell in which `psrvote` works. Options before the script's name override those below,
# as in `sbatch --partition gpu --time 12:00:00 slurm/train.sbatch ...`; `--gres=none` trains on the CPUs.
# It asks for no memory, since some sites refuse that. Nets on panels want --mem=16G.
# Nets on panels keep a checkpoint, so a job that is requeued, or submitted again, goes on where it stopped.
#
#SBATCH --job-name=psrvote-train
#SBATCH --output=psrvote-train-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --gres=gpu:1
#SBATCH --time=04:00:00

set -euo pipefail

# A log needs a line of progress now and then, not one a second.
export TQDM_MININTERVAL=60 TQDM_MAXINTERVAL=60

exec psrvote train "$@"
