"""Leaving no jobs behind, however the driver ends."""

import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from psrvote_jobs.clusters.commands import SlurmError, environment, like_own_job, own_job, slurm
from psrvote_jobs.console import say


def _cancel_workers(jobs: str) -> list[str]:
    """The command that cancels worker jobs. `jobs` is their name, with `@CLUSTER` if they are not on this one."""
    name, _, cluster = jobs.partition("@")
    where = [f"--clusters={cluster}"] if cluster else []
    return ["scancel", *where, f"--name={name}"]


def _cleanup_name(jobs: str) -> str:
    """The name of the job that cleans up after them, which is always on this cluster."""
    return f"{jobs.partition('@')[0]}-cleanup"


def cancel_jobs(jobs: str) -> None:
    """Cancel the worker jobs of this name, and the job that would clean up after them."""
    with suppress(SlurmError):
        slurm(*_cancel_workers(jobs))
    cancel_cleanup(jobs)


def cancel_cleanup(jobs: str) -> None:
    with suppress(SlurmError):
        slurm("scancel", f"--name={_cleanup_name(jobs)}")


def queue_cleanup(jobs: str, memory: list[str]) -> None:
    """Submit a small job that cancels these once the driver's own job has ended, since its watcher may die with it."""
    if not (driver := own_job()):
        return
    options = [f"--job-name={_cleanup_name(jobs)}", f"--dependency=afterany:{driver}", "--time=5", *memory]
    options += like_own_job("account", "partition", "qos")
    try:
        slurm("sbatch", *options, "--output=/dev/null", f"--wrap={shlex.join(_cancel_workers(jobs))}")
    except SlurmError as error:
        say(f"No job could be queued to clean up if this one is killed: {error}")


@contextmanager
def cancelled_whatever_happens(jobs: str) -> Iterator[None]:
    """Cancel the jobs at the end. A killed driver cannot, so a shell does, once the driver's end of a pipe closes."""
    cancelling = f"{shlex.join(_cancel_workers(jobs))}; scancel --name={shlex.quote(_cleanup_name(jobs))}"
    watcher = subprocess.Popen(
        ["sh", "-c", f"trap '' HUP INT TERM; read _; {cancelling}"],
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
