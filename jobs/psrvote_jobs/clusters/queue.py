"""Worker jobs in SLURM's queue.

dask-jobqueue makes the scheduler and the jobs. Its `scale` and `adapt` only log a refusal and wait for ever
for a job that has died, so the jobs are counted and watched here.
"""

import math
import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from dask_jobqueue import SLURMCluster

from psrvote.errors import PsrvoteError
from psrvote_jobs.clusters.base import CONNECT_SECONDS, PYTHON, STRIKES, Cluster, tail_of, worker_environment
from psrvote_jobs.clusters.cleanup import cancel_cleanup, cancelled_whatever_happens, queue_cleanup
from psrvote_jobs.clusters.commands import SlurmError, environment, like_own_job, slurm
from psrvote_jobs.console import counted, say
from psrvote_jobs.internals import submitting_with

_HOPELESS = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|(Account|QOS)NotAllowed|DependencyNeverSatisfied"
    r"|(QOS|Assoc)(Max\w+Per(Job|Node)|Min)|MaxMemPerLimit"
)
"""Reasons for pending that no amount of waiting ends."""

_DOUBTFUL, _DOUBT_S = re.compile(r"Invalid(Account|QOS)"), 120
"""Without accounting, SLURM 23.11 shows this for half a minute and then starts the job."""

_FULL = re.compile(r"(Max|Grp)Submit", re.IGNORECASE)
_PASSING = re.compile(rf"timed out|Unable to contact|temporarily|{_FULL.pattern}", re.IGNORECASE)
"""Refusals that say nothing against the job."""

_ENDED = {"ENDED", "COMPLETED", "CANCELLED", "PREEMPTED", "REVOKED", "TIMEOUT", "DEADLINE", "SPECIAL_EXIT"}
_ENDED |= {"FAILED", "BOOT_FAIL", "NODE_FAIL", "OUT_OF_MEMORY"}
"""A job in any other state is alive, whatever later versions call it."""

_OUTAGE_S = 300
_IDLE_S = 120
_QUICK_LOOK_S, _SLOW_LOOK_S = 2, 15
_SUBMISSIONS_AT_ONCE = 20


@dataclass
class _Watched:
    """What is known of one worker job."""

    since: float = field(default_factory=time.monotonic)
    """When it was last seen pending or with a worker."""

    busy: float = field(default_factory=time.monotonic)
    """When one of its workers last had a task."""

    submitted: float = field(default_factory=time.monotonic)
    state: str = "PENDING"
    reason: str = ""
    connected: bool = False

    doubted: float | None = None
    """Since when it has been pending for a reason that may or may not clear."""


@dataclass
class Queue(Cluster):
    """Submits worker jobs, replaces those that end, and gives up where SLURM will never run one."""

    smallest_block = 1000

    def __post_init__(self) -> None:
        self._name = f"psrvote-{os.urandom(4).hex()}"  # One `scancel` finds all by it, even one not yet confirmed.
        named = (
            self.config.directive("clusters?", "M")
            or os.environ.get("SBATCH_CLUSTERS")
            or os.environ.get("SLURM_CLUSTERS")
        )
        cluster = (named or "").partition(",")[0].strip("\"'")  # Jobs on two could not be told apart by their numbers.
        self._where = [f"--clusters={cluster}"] if cluster else []
        self.job_name = f"{self._name}@{cluster}" if cluster else self._name
        self._memory = self._ways_to_ask_for_memory()[0]
        self._has_cleanup = False
        self._jobs: dict[str, _Watched] = {}
        self._cores = self.config.cores
        self._looked = self._answered = 0.0
        self._finished = self._strikes = 0
        self._ever_connected = False
        self._note = ""

    @property
    def capacity(self) -> int:
        most = self.config.max_jobs * self.config.cores
        return min(most, self.limit or most)

    def describe(self, blocks: int) -> str:
        self._size_jobs(blocks)
        return f"Workers: up to {counted(self._jobs_for(blocks), 'SLURM job')} of {counted(self._cores, 'core')}"

    def _job_script(self) -> str:
        return self._job(f"tls://{self.driver_host()}:PORT", {}).job_script()

    def _job(self, scheduler: str, settings: dict[str, Any]) -> Any:
        """A worker job, not yet submitted. Its workers are named after its number."""
        kind = submitting_with(partial(slurm, *self._sbatch, env=self._env(settings)))
        return kind(scheduler, name="$SLURM_JOB_ID", **self._job_options())

    def rehearse(self) -> None:
        print(f"\n# Submitted with: {shlex.join(self._sbatch)}\n{self._job_script()}")
        if shutil.which("sbatch"):
            self.check()

    def check(self) -> None:
        refusals = []
        for memory in self._ways_to_ask_for_memory():
            self._memory = memory
            try:
                slurm(*self._sbatch, "--test-only", script=self._job_script(), env=self._env({}))
            except SlurmError as error:
                # It says the same of nodes that are merely drained, so only the real submission can tell.
                if "not available" not in str(error) and not _PASSING.search(str(error)):
                    refusals.append(str(error))
                    continue
                say(f"SLURM could not start a worker job now: {error}")
            if refusals:
                say(f"SLURM refuses --mem ({refusals[0]}), so worker jobs ask for {' '.join(memory) or 'no memory'}")
            return
        message = f"SLURM refuses the worker job: {refusals[0]}"
        if "mem" in refusals[0].lower():
            message += "; the config may have memory_per_core instead, or memory: null"
        raise SlurmError(message)

    def _ways_to_ask_for_memory(self) -> list[list[str]]:
        """The options to try in turn, since some sites refuse --mem and some any request. A config decides."""
        config = self.config
        if config.directive(r"mem(?:-per-[cg]pu)?"):
            return [[]]
        if config.memory_per_core:
            return [[f"--mem-per-cpu={config.memory_per_core}"]]
        asked = [f"--mem={config.memory}"] if config.memory else []
        return [asked] if "memory" in config.model_fields_set else [asked, ["--mem-per-cpu=2G"], []]

    @contextmanager
    def start(self, blocks: int, settings: dict[str, Any]) -> Iterator[SLURMCluster]:
        self._size_jobs(blocks)
        self._settings = settings
        self._answered = time.monotonic()
        scheduler = {"host": self.driver_host(), **self.scheduler_options}
        with (
            SLURMCluster(scheduler_options=scheduler, silence_logs=False, **self._job_options()) as self._dask,
            cancelled_whatever_happens(self.job_name),
        ):
            yield self._dask

    def tend(self, jobs: int, finished: int) -> str:
        now = time.monotonic()
        if finished > self._finished:
            self._finished, self._strikes = finished, 0
        for worker in self.workers:
            if job := self._jobs.get(str(worker.name).partition("-")[0]):
                job.since, job.state = now, "RUNNING"
                if worker.processing or not job.connected:
                    job.busy = now
                job.connected = self._ever_connected = True
        # The controller is asked seldom, unless a job is about to start or has just lost its workers.
        unsettled = len(self._jobs) < self._jobs_for(jobs) or any(
            job.since < now and (job.state != "PENDING" or now - job.submitted < 30) for job in self._jobs.values()
        )
        if now - self._looked > (_QUICK_LOOK_S if unsettled else _SLOW_LOOK_S):
            self._looked = now
            self._note = self._look_and_scale(jobs, now)
        return self._note

    def _look_and_scale(self, jobs: int, now: float) -> str:
        """Ask SLURM how the jobs stand, and submit or cancel some. Returns what is waited for."""
        try:
            self._look(now)
            if self._jobs:  # If more are refused, as under a limit on jobs, these will do.
                self._answered = now
            self._scale(self._jobs_for(jobs), now)
        except SlurmError as error:
            working = any(job.connected and job.since == now for job in self._jobs.values())
            passing = bool(_PASSING.search(str(error))) and now - self._answered < _OUTAGE_S
            # Others' jobs will end. Meanwhile ours for cleaning up must not take the place.
            if _FULL.search(str(error)):
                self._answered, passing = now, True
                if self._has_cleanup and not self._jobs:
                    cancel_cleanup(self.job_name)
                    self._has_cleanup = False
            if not working and not passing:
                raise SlurmError(f"SLURM refuses the worker job: {error}") from None
            self._looked = now + _SLOW_LOOK_S
            return f"SLURM says: {error}"
        waiting = [job for job in self._jobs.values() if job.state == "PENDING" and job.reason not in ("", "None")]
        reasons = ", ".join(sorted({job.reason for job in waiting}))
        return f"worker jobs waiting in the queue: {len(waiting):,} ({reasons})" if waiting else ""

    def _look(self, now: float) -> None:
        """Note each job's state, and deal with those that have ended or will never work."""
        if not self._jobs:
            return
        options = "--noheader", "--all", "--states=all", f"--name={self._name}", "--format=%i|%T|%r"
        lines = slurm("squeue", *self._where, *options)
        found = {row[0]: row[1:] for line in lines.splitlines() if len(row := line.split("|", 2)) == 3}
        for number, job in self._jobs.items():
            job.state, job.reason = found.get(number, ("ENDED", ""))
            if job.state != "RUNNING":
                job.since = now
        for number, job in list(self._jobs.items()):
            self._judge(number, job, now)

    def _judge(self, number: str, job: _Watched, now: float) -> None:
        if not _DOUBTFUL.match(job.reason):
            job.doubted = None
        elif job.doubted is None:
            job.doubted = now
        doubted_too_long = job.doubted is not None and now - job.doubted > _DOUBT_S
        if job.state == "PENDING" and (_HOPELESS.match(job.reason) or doubted_too_long):
            walltime = f"; its walltime is {self.config.walltime}" if "Time" in job.reason else ""
            raise PsrvoteError(f"SLURM will never start worker job {number}: {job.reason}{walltime}")
        if job.state == "PENDING" and "requeued held" in job.reason.replace("_", " "):
            self._bury(number, f"could not be launched ({job.reason})", blameless=False)
        elif now - job.since > self.config.start_seconds:
            self._bury(number, f"had no worker for {self.config.start_seconds:g} s", blameless=False)
        elif job.state in _ENDED:
            expired = job.state == "TIMEOUT" and job.connected
            self._bury(number, f"ended as {job.state}", blameless=expired or job.state == "PREEMPTED")

    def _bury(self, number: str, how: str, blameless: bool) -> None:
        """Forget a job, or raise if another would fare no better.

        One bad node must not end a run, but a job that can never work must not be submitted for ever.
        """
        job = self._jobs.pop(number)
        if job.state not in _ENDED:
            slurm("scancel", *self._where, number)
        when = "" if job.connected else " before any of its workers connected"
        what = f"worker job {number} {how}{when}"
        if not blameless:
            self._strikes += 1
            others = [other for other in self._jobs.values() if other.state == "RUNNING"]
            hopeless = self._strikes >= STRIKES or not (self._ever_connected or others or job.state == "CANCELLED")
            if hopeless and not any(other.connected for other in others):
                raise PsrvoteError(f"{what}; {tail_of(self.folder.logs / f'worker-{number}.log')}")
        say(f"{what[0].upper()}{what[1:]}; it is replaced if there is work for it")

    def _scale(self, wanted: int, now: float) -> None:
        """Cancel or submit jobs until there are as many as wanted."""
        pending = [number for number, job in reversed(self._jobs.items()) if job.state == "PENDING"]
        idle = [number for number, job in self._jobs.items() if job.connected and now - job.busy > _IDLE_S]
        if spare := (pending + idle)[: max(0, len(self._jobs) - wanted)]:
            slurm("scancel", *self._where, *spare)
            self._jobs = {number: job for number, job in self._jobs.items() if number not in spare}
        # While jobs keep failing beside others that work, one at a time is risked.
        most = 1 if self._strikes >= STRIKES else _SUBMISSIONS_AT_ONCE
        for _ in range(min(wanted - len(self._jobs), most)):
            job = self._job(self._dask.scheduler_address, self._settings)
            self._dask.sync(job.start)
            self._jobs[str(job.job_id)] = _Watched(since=now)
            say(f"Submitted worker job {job.job_id}")
            if not self._has_cleanup:
                queue_cleanup(self.job_name, [f"{option.partition('=')[0]}=100M" for option in self._memory])
                self._has_cleanup = True

    def _size_jobs(self, blocks: int) -> None:
        """Share the workers evenly among as few jobs as hold them."""
        workers = min(self.capacity, blocks)
        jobs = math.ceil(workers / self.config.cores)
        self._cores = min(math.ceil(workers / jobs), self.capacity // jobs)

    def _jobs_for(self, tasks: int) -> int:
        """How many worker jobs these tasks can keep busy."""
        return min(math.ceil(tasks / self._cores), self.capacity // self._cores, self.config.max_jobs)

    @property
    def _sbatch(self) -> list[str]:
        """The command that submits. The log's path is given here, since #SBATCH might misread its quoting."""
        return ["sbatch", *self._where, f"--output={str(self.folder.logs).replace('%', '%%')}/worker-%j.log"]

    def _env(self, settings: dict[str, Any]) -> dict[str, str]:
        """The environment of sbatch, with the variables that sites set for users and the config does not override."""
        config, shorts = self.config, {"account": "A", "partition": "p", "qos": "q", "reservation": None}
        chosen = {option.partition("=")[0][2:] for option in self._account_and_partition()}
        keep = [
            f"SBATCH_{key.upper()}"
            for key, short in shorts.items()
            if not (key in chosen or config.directive(key, short))
        ]
        return environment(keep) | (worker_environment(settings) if settings else {})

    def _account_and_partition(self) -> list[str]:
        account = [f"--account={self.config.account}"] if self.config.account else like_own_job("account")
        return account + ([f"--partition={self.config.partition}"] if self.config.partition else [])

    def _job_options(self) -> dict[str, Any]:
        config = self.config
        gpus = [] if config.gpus == "0" else [f"--gres=gpu:{config.gpus}"]
        return {
            "job_name": self._name,
            "cores": self._cores,
            "processes": self._cores,
            "memory": self._cores << 30,  # dask-jobqueue needs a figure. Nothing acts on it.
            "walltime": config.walltime,
            "protocol": "tls://",
            "python": f"exec {PYTHON}",
            "death_timeout": CONNECT_SECONDS,
            "job_extra_directives": [
                "--export=ALL",
                "--no-requeue",
                *self._account_and_partition(),
                *self._memory,
                *gpus,
                *config.directives,
            ],
            "job_directives_skip": ["--mem"],
            "job_script_prologue": config.setup,
            "worker_extra_args": self.worker_options,
        }
