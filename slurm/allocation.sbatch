#!/usr/bin/env bash
# The driver and its workers in one allocation, for sites that forbid sbatch on compute nodes.
# Every core gets a worker. The job requeues itself if it runs out of time.
#
#   sbatch --nodes=8 --ntasks-per-node=32 slurm/allocation.sbatch INPUT... --out RUN
#
# It asks for no memory, since some sites refuse that. Add --mem-per-cpu=1G if yours gives less by default.
# A --config is needed only for modules, a prologue or interfaces.

#SBATCH --job-name=psrvote
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --export=ALL
#SBATCH --no-kill

if ! command -v psrvote > /dev/null; then
    echo "Error: there is no psrvote on the PATH; activate its environment before you submit" >&2
    exit 2
fi
exec psrvote run --cluster allocation --requeue "$@"
