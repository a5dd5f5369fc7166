#!/usr/bin/env bash
# The driver as a job. It submits worker jobs as the config describes, and requeues itself if it runs out of time.
#
#   sbatch slurm/run.sbatch INPUT... --out RUN --config configs/slurm.yaml
#
# Options for the driver's own job go before the script: sbatch --account=A --time=12:00:00 slurm/run.sbatch ...
# It asks for no memory, since some sites refuse that. Add --mem=4G for over ten million candidates.
# Its log is slurm-JOBID.out, in the folder where you submit.

#SBATCH --job-name=psrvote
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --export=ALL

if ! command -v psrvote > /dev/null; then
    echo "Error: there is no psrvote on the PATH; activate its environment before you submit" >&2
    exit 2
fi
exec psrvote run --cluster slurm --requeue "$@"
