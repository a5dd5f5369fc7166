"""Workers on the nodes of the allocation that the driver is in, for sites that forbid nested submission."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Scheduler, SpecCluster

from psrvote.errors import PsrvoteError, UsageError
from psrvote_jobs.clusters.base import CONNECT_SECONDS, PYTHON, STRIKES, Cluster, tail_of, worker_environment
from psrvote_jobs.clusters.commands import environment
from psrvote_jobs.console import say


class Allocation(Cluster):
    """One `srun` starts a nanny and a worker on each core. If it ends, it is started again."""

    _step: subprocess.Popen[bytes] | None = None
    _finished = _strikes = 0
    _ever_connected = False

    @property
    def capacity(self) -> int:
        groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
        cores = sum(int(per_node) * int(nodes or 1) for per_node, nodes in groups)
        if not cores:
            raise UsageError("this is not inside a SLURM allocation; submit slurm/allocation.sbatch, or use salloc")
        return min(cores, self.limit or cores)

    def describe(self, blocks: int) -> str:
        return f"Workers: {self.capacity:,} in this allocation"

    def check(self) -> None:
        self.driver_host()

    @contextmanager
    def start(self, blocks: int, settings: dict[str, Any]) -> Iterator[SpecCluster]:
        options = {"host": self.driver_host(), "protocol": "tls://", **self.scheduler_options}
        self._env = environment(keep=["SLURM_JOB_ID"]) | worker_environment(settings)
        self._log = self.folder.logs / f"workers-{os.environ['SLURM_JOB_ID']}.log"
        with SpecCluster(scheduler={"cls": Scheduler, "options": options}) as self._dask:
            try:
                self._launch()
                yield self._dask
            finally:
                self._stop()

    def tend(self, jobs: int, finished: int) -> str:
        if finished > self._finished:
            self._finished, self._strikes = finished, 0
        if self.workers:
            self._last_seen, self._ever_connected = time.monotonic(), True
            return ""
        has_ended = self._step is not None and self._step.poll() is not None
        if has_ended or time.monotonic() - self._last_seen > self.config.start_seconds:
            self._strikes += 1
            if not self._ever_connected or self._strikes >= STRIKES:
                what = "keep dying" if self._ever_connected else "did not start"
                raise PsrvoteError(f"the workers {what}; {tail_of(self._log)}")
            say("The workers are gone, and are started again")
            self._stop()
            self._launch()
        return ""

    def _launch(self) -> None:
        options = f"--nthreads 1 --memory-limit 0 --death-timeout {CONNECT_SECONDS} --protocol tls://".split()
        worker = shlex.join([self._dask.scheduler_address, *options, *self.worker_options])
        script = "\n".join([*self.config.setup, f"exec {PYTHON} -m distributed.cli.dask_worker {worker}"])
        nodes = min(int(os.environ.get("SLURM_JOB_NUM_NODES", 1)), self.capacity)
        step = (f"--nodes={nodes}", f"--ntasks={self.capacity}", "--cpus-per-task=1", "--overlap", "--export=ALL")
        survive = ("--kill-on-bad-exit=0", "--wait=0", "--no-kill")  # One loss must not end the rest.
        with self._log.open("ab") as log:
            self._step = subprocess.Popen(
                ["srun", *step, *survive, "bash", "-c", script],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._last_seen = time.monotonic()

    def _stop(self) -> None:
        if self._step:
            self._step.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._step.wait(10)
