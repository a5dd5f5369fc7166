"""Leaving no jobs behind, however the driver ends."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psrvote_jobs.clusters.commands import SlurmError, like_own_job, slurm
from psrvote_jobs.console import say


def cancel_jobs(name: str) -> None:
    with suppress(SlurmError):
        slurm("scancel", f"--name={name}")
        slurm("scancel", f"--name={name}-cleanup")


@contextmanager
def cancelled_whatever_happens(name: str, env: dict[str, str]) -> Iterator[None]:
    """A killed driver cannot cancel its jobs, so others do.

    One is a shell that waits for the driver's end of a pipe to close. If the driver is a job, that shell may
    die with it, so another is a small job that waits for the driver's.
    """
    cancel = f"scancel --name={name}"
    if driver := os.environ.get("SLURM_JOB_ID"):
        options = (f"--job-name={name}-cleanup", f"--dependency=afterany:{driver}", "--time=5", "--mem=100M")
        try:
            slurm(
                "sbatch",
                *options,
                *like_own_job("account", "partition", "qos"),
                "--output=/dev/null",
                f"--wrap={cancel}",
                env=env,
            )
        except SlurmError as error:
            say(f"No job could be queued to clean up if this one is killed: {error}")
    watcher = subprocess.Popen(
        ["sh", "-c", f"trap '' HUP INT TERM; read _; {cancel}; {cancel}-cleanup"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=env,
        start_new_session=True,
    )
    try:
        yield
    finally:
        with suppress(subprocess.TimeoutExpired):
            watcher.communicate(timeout=60)
