"""`psrvote inject`: the same clusters as a run, and nothing of the run changed but what injections add to it."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.atomic import write_atomically
from psrvote.columns import as_array
from psrvote.errors import PsrvoteError, UsageError
from psrvote.inputs.batch import in_jobs
from psrvote.inputs.files import Fault
from psrvote.kernels.internals import fall_back_to
from psrvote.run import Run, open_run
from psrvote.scores import PHYSICAL
from psrvote.show.report.overview import report_on
from psrvote.simulate.injection.completeness import SCOPE, Injections, completeness
from psrvote.simulate.injection.trials import SCHEMA, Injector, draw_hosts
from psrvote.store.folder import RunFolder
from psrvote.store.pieces import spool, spooled
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver import summary
from psrvote_jobs.driver.lock import driving
from psrvote_jobs.driver.pool import pool_on
from psrvote_jobs.driver.results import Results
from psrvote_jobs.driver.stopping import stoppable
from psrvote_jobs.driver.taking_over import clear_up_after
from psrvote_jobs.status import Status
from psrvote_jobs.workers.watch import watching


class InjectedRun(RunFolder):
    """An injection that is killed leaves the run itself complete."""

    @property
    def status(self) -> Path:
        return self.private / "injection-status.json"


@dataclass(frozen=True)
class Injection:
    folder: InjectedRun
    injector: Injector
    count: int
    cluster: Cluster

    def run(self, requeue: bool) -> None:
        self.cluster.check()
        fall_back_to(self.folder.compiled)
        open_run(self.folder.path)  # Migrating takes the lock.
        with stoppable(self.folder, requeue), driving(self.folder) as (status, last):
            clear_up_after(self.folder, last)
            run = self._finished_run()
            hosts = draw_hosts(run, self.count, self.injector.seed)
            (blocks := self._blocks_for(hosts)).mkdir(parents=True, exist_ok=True)
            faults = self._inject(hosts.filter(~np.isin(hosts["number"], _stored(blocks)["number"])), blocks, status)
            if faults:
                named = "; ".join(f"{path} ({why})" for path, why in faults[:3])
                raise PsrvoteError(
                    f"the injections are incomplete: {counted(len(faults), 'host')} could not be read: {named}. "
                    "The same command tries again; if files have gone, repeat the run's command first"
                )
            with write_atomically(self.folder.injections) as partial_file:
                spool(partial_file, [_stored(blocks)], SCHEMA)
            self._publish(run)
            for earlier in set(blocks.parent.iterdir()) - {blocks}:
                shutil.rmtree(earlier)
            status.state = "complete"

    def _finished_run(self) -> Run:
        if self.folder.plan.exists():
            raise PsrvoteError(f"{self.folder.path}: its latest command has not ended; repeat that first")
        if (run := open_run(self.folder.path)).store.scores.score_set != PHYSICAL.name:
            raise UsageError("injections get the physical scores, and this run's model reads others")
        return run

    def _blocks_for(self, hosts: pa.Table) -> Path:
        """Another population, seed or draw of hosts begins anew."""
        about = repr((self.injector, PHYSICAL.columns, hosts["id"].to_pylist(), hosts["number"].to_pylist()))
        return self.folder.private / "injecting" / hashlib.sha256(about.encode()).hexdigest()[:16]

    def _inject(self, hosts: pa.Table, blocks: Path, status: Status) -> Sequence[Fault]:
        jobs = list(in_jobs(hosts, self.cluster.capacity))
        say(f"Injecting {counted(len(hosts), 'pulsar')}; {self.count - len(hosts):,} were stored already")
        if not jobs:
            return []
        status.stage, status.blocks_done, status.worker_jobs = "inject", self.count - len(hosts), self.cluster.job_name
        job = partial(_inject_block, self.injector, blocks, self.cluster.config.stall_seconds)
        with pool_on(self.cluster, len(jobs), status) as pool:
            return [fault for faults in pool.map("inject", job, jobs) for fault in faults]

    def _publish(self, run: Run) -> None:
        if not (injections := Injections.of(run)):
            raise UsageError("injections get the physical scores, and this run's model reads panels")
        table, work = completeness(run, run.sifting, injections), self.folder.new_work_folder()
        results = Results(self.folder, work)
        results.write_completeness(table, injections)
        results.write_report(report_on(run, run.sifting, injections))
        work.rmdir()
        print(summary.format_completeness(table), "", SCOPE, sep="\n", flush=True)
        say(f"Report: {self.folder.path / 'report.html'}")


def _inject_block(injector: Injector, blocks: Path, stall_s: float, hosts: pa.Table) -> list[Fault]:
    with watching(name := os.urandom(8).hex(), stall_s) as watch:
        table, faults = injector(hosts, watch.advance)
    with write_atomically(blocks / f"{name}.arrow") as partial_file:
        spool(partial_file, [table], SCHEMA)
    return faults


def _stored(blocks: Path) -> pa.Table:
    """In order, and each once, though a job may have run twice. A damaged block counts as never made."""
    tables = [SCHEMA.empty_table()]
    for path in blocks.glob("*.arrow"):
        try:
            tables += spooled(path)
        except (pa.ArrowInvalid, OSError):
            path.unlink()
    table = pa.concat_tables(tables)
    return table.take(np.unique(as_array(table["number"]), return_index=True)[1])
