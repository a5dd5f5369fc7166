"""`psrvote inject`: the same clusters as a run, and nothing of the run changed but what injections add to it."""

import csv
import hashlib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.columns import as_array
from psrvote.errors import PsrvoteError, UsageError
from psrvote.inputs.files import Fault
from psrvote.job import Job, Workers
from psrvote.kernels.internals import fall_back_to
from psrvote.run import Run, in_todays_format, open_run
from psrvote.scores import PHYSICAL
from psrvote.show.report.overview import report_on
from psrvote.simulate.injection.completeness import SCOPE, Injections, completeness
from psrvote.simulate.injection.ranks import BEST
from psrvote.simulate.injection.trials import SCHEMA, Injector, draw_hosts, in_injection_tasks
from psrvote.store.candidates import Store
from psrvote.store.folder import RunFolder
from psrvote.store.spool import parts_in, write_part
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver import summary
from psrvote_jobs.driver.lock import driving, refusal
from psrvote_jobs.driver.pool import PoolOnDemand
from psrvote_jobs.driver.results import Results
from psrvote_jobs.driver.stopping import stoppable
from psrvote_jobs.status import InjectedRun, Status
from psrvote_jobs.workers.watch import watching


@dataclass(frozen=True)
class Injection:
    folder: InjectedRun
    injector: Injector
    count: int
    cluster: Cluster

    def run(self, requeue: bool) -> None:
        self.cluster.check()
        fall_back_to(self.folder.compiled)
        if in_todays_format(RunFolder(self.folder.path)).path != self.folder.path:
            raise refusal(self.folder)
        with (
            stoppable(self.folder, requeue),
            driving(self.folder) as status,
            PoolOnDemand(self.cluster, status, "inject") as workers,
        ):
            run, injector = self._finished_run(), self.injector
            hosts = draw_hosts(run, self.count, injector.seed)
            job = _Injecting(run, injector, hosts, self._parts_for(hosts), self.cluster, status)
            self._inject(job, status, workers)
            drawn = {"population": injector.population.model_dump(), "seed": injector.seed}
            Injections.keep(run, job.stored(), drawn | {"candidates": sum(run.counts)})
            self._publish(run)
            for earlier in set(job.parts.parent.iterdir()) - {job.parts}:
                shutil.rmtree(earlier)
            status.state = "complete"

    def _finished_run(self) -> Run:
        if self.folder.plan.exists():
            raise PsrvoteError(f"{self.folder.path}: its latest command has not ended; repeat that first")
        if (run := open_run(self.folder.path)).store.scores.score_set != PHYSICAL.name:
            raise UsageError("injections get the physical scores, and this run's model reads others")
        return run

    def _parts_for(self, hosts: pa.Table) -> Path:
        """The folder for the tasks' results. Another population, seed or draw of hosts begins anew."""
        about = repr((self.injector, PHYSICAL.columns, hosts["id"].to_pylist()))
        return self.folder.private / "injecting" / hashlib.sha256(about.encode()).hexdigest()[:16]

    def _inject(self, job: "_Injecting", status: Status, workers: Workers) -> None:
        stored = len(job.stored())
        say(f"Injecting {counted(self.count - stored, 'pulsar')}; {stored:,} were stored already")
        status.stage, status.worker_jobs = "inject", self.cluster.job_name
        workers.finish(job)
        if job.unread:
            named = "; ".join(f"{path} ({why})" for path, why in sorted(job.unread.items())[:3])
            raise PsrvoteError(
                f"the injections are incomplete: {counted(len(job.unread), 'host')} could not be read: {named}. "
                "The same command tries again; if files have gone or changed, repeat the run's command first"
            )

    def _publish(self, run: Run) -> None:
        if not (injections := Injections.of(run)):
            raise UsageError("injections get the physical scores, and this run's model reads panels")
        table, work = completeness(run, run.sifting, injections), self.folder.new_work_folder()
        results = Results(self.folder, work)
        results.write_completeness(table, injections)
        results.write_report(report_on(run, run.sifting, injections, self._unread_by_the_run()))
        work.rmdir()
        # The list that a small team can get through, and the faintest pulsars that one fold can show.
        best = max((count for count in BEST[:4] if count * 3 <= sum(run.counts)), default=BEST[0])
        held = min(injections.in_best([best]), key=lambda row: abs(row.low - 8))
        print(summary.format_completeness(table), "", f"By rank, {held}; see best.csv", SCOPE, sep="\n", flush=True)
        say(f"Report: {self.folder.path / 'report.html'}")

    def _unread_by_the_run(self) -> list[Fault]:
        """Only unread.csv has their names, which the new report must keep."""
        path = self.folder.path / "unread.csv"
        with suppress(OSError, csv.Error), path.open(newline="", errors="surrogateescape") as file:
            return [(row[0], row[1]) for row in csv.reader(file) if len(row) > 1][1:]
        return []


class _Injecting(Job):
    """Each task stores its injections as a part. Those whose numbers no part has are undone."""

    name = "inject"

    def __init__(
        self, run: Run, injector: Injector, hosts: pa.Table, parts: Path, cluster: Cluster, status: Status
    ) -> None:
        self.work = partial(_inject_and_keep, run.store, injector, parts, cluster.config.stall_seconds)
        self.parts = parts
        self.unread: dict[str, str] = {}
        self._store = run.store
        self._hosts = hosts
        self._workers = cluster.capacity
        self._status = status

    def stored(self) -> pa.Table:
        """In order, and each once, though a task may have run twice."""
        table = pa.concat_tables([SCHEMA.empty_table(), *parts_in(self.parts)])
        return table.take(np.unique(as_array(table["number"]), return_index=True)[1])

    def undone(self) -> list[pa.Table]:
        self.unread.clear()
        hosts = self._hosts.filter(~np.isin(self._hosts["number"], self.stored()["number"]))
        self._status.blocks_done = len(self._hosts) - len(hosts)  # By this, a requeue tells that there was progress.
        return in_injection_tasks(self._store, hosts, self._workers)

    def succeeded(self, hosts: pa.Table, receipt: tuple[int, list[Fault]]) -> None:
        made, faults = receipt
        self._status.blocks_done += made
        self.unread |= dict(faults)

    def progress(self) -> tuple[int, int, str]:
        done, count = self._status.blocks_done, len(self._hosts)
        return done, count, f"{done:,} of {count:,} pulsars injected"

    def achieved(self) -> int:
        return len(self.stored())


def _inject_and_keep(
    store: Store, injector: Injector, parts: Path, stall_s: float, hosts: pa.Table
) -> tuple[int, list[Fault]]:
    name = os.urandom(8).hex()
    with watching(name, stall_s) as watch:
        table, faults = injector(store, hosts, watch.advance)
    write_part(parts / f"{name}.part", table)
    return len(table), faults
