"""Leaving no jobs behind, however the driver ends."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psrvote_jobs.clusters.commands import SlurmError, environment, like_own_job, own_job, slurm
from psrvote_jobs.console import say


def _cancelling(jobs: str) -> list[list[str]]:
    """`jobs` is their name, followed by `@CLUSTER` if they are not on this one. The clean-up job always is."""
    name, _, cluster = jobs.partition("@")
    return [
        ["scancel", *[f"--clusters={cluster}"] * bool(cluster), f"--name={name}"],
        ["scancel", f"--name={name}-cleanup"],
    ]


def cancel_jobs(jobs: str) -> None:
    for command in _cancelling(jobs):
        with suppress(SlurmError):
            slurm(*command)


def queue_cleanup(jobs: str, memory: list[str]) -> None:
    """If the driver is a job, its watcher may die with it. So a small job waits for the driver's to end."""
    if driver := own_job():
        options = (
            f"--job-name={jobs.partition('@')[0]}-cleanup",
            f"--dependency=afterany:{driver}",
            "--time=5",
            *memory,
        )
        wrapped = f"--wrap={shlex.join(_cancelling(jobs)[0])}"
        try:
            slurm("sbatch", *options, *like_own_job("account", "partition", "qos"), "--output=/dev/null", wrapped)
        except SlurmError as error:
            say(f"No job could be queued to clean up if this one is killed: {error}")


def cancel_cleanup(jobs: str) -> None:
    with suppress(SlurmError):
        slurm(*_cancelling(jobs)[1])


@contextmanager
def cancelled_whatever_happens(jobs: str) -> Iterator[None]:
    """A killed driver cannot cancel its jobs, so a shell does, which waits for the driver's end of a pipe to close."""
    watcher = subprocess.Popen(
        ["sh", "-c", "; ".join(["trap '' HUP INT TERM", "read _", *map(shlex.join, _cancelling(jobs))])],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=environment(),
        start_new_session=True,
    )
    try:
        yield
    finally:
        with suppress(subprocess.TimeoutExpired):
            watcher.communicate(timeout=60)
