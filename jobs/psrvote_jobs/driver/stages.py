"""`psrvote run`, stage by stage."""

import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from psrvote import config
from psrvote.errors import PsrvoteError, UsageError
from psrvote.kernel_cache import fall_back_to
from psrvote.models import load_model
from psrvote.nets import Model
from psrvote.report.overview import write_report
from psrvote.sifting import load_catalogue
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.stage import sift
from psrvote.store import Run
from psrvote.store.files import write_record
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Selection
from psrvote.store.records import Table, format_table
from psrvote_jobs.clusters import CLUSTERS
from psrvote_jobs.clusters.base import Cluster, dashboard_directions
from psrvote_jobs.clusters.cleanup import cancel_jobs
from psrvote_jobs.clusters.commands import SlurmError
from psrvote_jobs.clusters.config import ClusterConfig
from psrvote_jobs.clusters.head_start import uncollected
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver import planning, results
from psrvote_jobs.driver.lock import driving
from psrvote_jobs.driver.pool import Pool
from psrvote_jobs.driver.provenance import abridged, provenance
from psrvote_jobs.driver.stopping import OutOfTime, Stopped, requeue, stoppable, was_requeued
from psrvote_jobs.driver.voting import Voting
from psrvote_jobs.status import Status, describe_rejections
from psrvote_jobs.workers.job import Setting
from psrvote_jobs.workers.score_job import stored_scores

_MAX_IDLE_LIVES = 3


@dataclass(frozen=True)
class Request:
    """The command line of `psrvote run`."""

    inputs: Sequence[str]
    """With none, the last command's candidates."""

    out: Path
    model: Path | None
    config: Path | None
    cluster: str | None
    workers: int | None
    block_size: int
    catalogue: Path | None
    images: str
    min_votes: int | None
    requeue: bool


class Driver:
    def __init__(self, request: Request) -> None:
        """Everything that can be wrong with a request is found here, before anything is written."""
        self.request = request
        self._everyone = request.images == "all"
        self.folder = RunFolder.at(request.out)
        self.model = load_model(request.model)
        if (request.min_votes or 0) > self.model.size:
            raise UsageError(f"--min-votes is {request.min_votes}, but the model has {self.model.size} nets")
        settings = config.read(request.config) if request.config else {"cluster": "local"}
        settings |= {"cluster": request.cluster} if request.cluster else {}
        self.config = config.validate(settings, ClusterConfig, str(request.config))
        self.setting = Setting.of(self.folder, self.model, self._everyone, self.config.stall_seconds)
        if not request.inputs:
            self.setting = self._with_stored_scores()
        self.discovery = planning.discover(request.inputs, self.setting, self.model)
        if not request.inputs and not self.folder.selection.exists():
            raise UsageError("name at least one INPUT: a candidate file, a folder, an archive, a list or a table")
        catalogue = request.catalogue or self.folder.kept_catalogue()
        self.catalogue = load_catalogue(catalogue) if catalogue else None
        self.cluster: Cluster = resolve_name(CLUSTERS[self.config.cluster])(self.config, self.folder, request.workers)
        self.status = Status()
        self.table = Table(
            model=self.model.fingerprint,
            nets=self.model.size,
            scores=self.setting.scores_key,
            columns=self.setting.columns,
            shortlist_votes=self.model.size if request.min_votes is None else request.min_votes,
            provenance=provenance(self.setting, request.model, request.images, self.config),
        )
        self.faults: list[str] = []
        """Why the run is incomplete."""

    def dry_run(self) -> None:
        selection = self._select(store=False)
        blocks = sum(batch.blocks for batch in selection.batches)
        stored = sum(len(each.blocks) for batch in selection.batches if (each := stored_scores(self.setting, batch)))
        candidates = sum(batch.candidates * batch.selected // batch.sources for batch in selection.batches)
        print(
            f"Plan: about {counted(candidates, 'candidate')} in {counted(blocks, 'block')}, {stored:,} of them scored"
        )
        print(f"Model: {self.table.provenance['model']}\n{self.cluster.describe(max(blocks, 1))}")
        self.cluster.rehearse()

    def run(self) -> None:
        """Raises unless the run ends complete."""
        self.cluster.check()
        self.folder.create()
        fall_back_to(self.folder.compiled)
        try:
            with stoppable(mind_walltime=self.request.requeue), driving(self.folder) as (self.status, last):
                try:
                    self._take_over(last)
                    self._stages(interrupted=last is not None and last.state != "complete")
                except OutOfTime:
                    self._ask_for_more_time(last)
                    raise
        except OutOfTime as stop:
            say(f"Stopping, since {stop}; the job is requeued and goes on from here")
            try:
                requeue()
            except SlurmError as error:
                write_record(self.folder.status, replace(self.status, state="incomplete", note=str(stop)))
                raise PsrvoteError(
                    f"the run is incomplete, and SLURM will not requeue it ({error}); submit it again"
                ) from None
            sys.exit(1)
        except Stopped as stop:
            raise PsrvoteError(f"the run is incomplete: {stop}; the same command goes on from here") from None

    def _with_stored_scores(self) -> Setting:
        """The files may be gone, so an earlier release's scores serve if today's are not all there."""
        earlier = self.setting.with_earlier_scores(self.model)
        if earlier and (last := Selection.read(self.folder.selection)):
            for setting in (self.setting, *earlier):
                if all(stored_scores(setting, batch) for batch in last.batches):
                    return setting
        return self.setting

    def _stages(self, interrupted: bool) -> None:
        with self._stage("plan"):
            selection = self._select(store=True, interrupted=interrupted)
            self._begin(selection)
        blocks = max(sum(batch.blocks for batch in selection.batches), 1)
        say(f"{counted(blocks, 'block')}. {self.cluster.describe(blocks)}")
        with self.cluster.connected(blocks) as client:
            self.status.dashboard = dashboard_directions(client)
            for line in self.status.dashboard.splitlines():
                say(line)
            pool = Pool(self.cluster, client, self.status)
            with self._stage("score and vote"):
                voting = self._score_and_vote(pool, selection)
            with self._stage("reduce"):
                counts = results.reduce(pool, self._results, voting.unread_files)
            if self.request.images != "none":
                with self._stage("images"):
                    self._second_opinion(pool)
            with self._stage("shortlist"):
                sifting = sift(self._results, self.catalogue, partial(pool.map, "sift"))
                listed, disputed = results.write_shortlist(pool, self._results, sifting, self._everyone)
        self._print(counts, sifting, listed, disputed)
        with self._stage("report"):
            write_report(self._results, sifting)
        self._end(counts)

    def _select(self, store: bool, interrupted: bool = False) -> Selection:
        last = Selection.read(self.folder.selection)
        # A script that is requeued starts from its top, so the last command need not have been this one.
        resumed = last and interrupted and was_requeued(last.job) and last.inputs == self.discovery.inputs
        if last and (resumed or not self.request.inputs):
            say("Going on with the last command's candidates, without looking for changes")
            return last
        if not self.request.inputs:
            raise UsageError(f"{self.folder.selection} is damaged; name the inputs again")
        with uncollected():
            block_size = self.request.block_size
            return planning.plan(self.discovery, self.setting, self.cluster, block_size, self.status, store)

    def _take_over(self, last: Status | None) -> None:
        if last and last.state == "running" and last.worker_jobs and shutil.which("scancel"):
            cancel_jobs(last.worker_jobs)
        if last and last.state != "complete":
            self.folder.sweep()
        self.status.worker_jobs = self.cluster.job_name
        for problem in self.catalogue.problems if self.catalogue else ():
            say(problem)

    def _begin(self, selection: Selection) -> None:
        self.table.provenance["inputs"] = abridged(selection.inputs)
        results.clear(self.folder)
        if (earlier := Table.read(self.folder.table())) and earlier.model != self.table.model:
            say(f"The model is now {self.table.provenance['model']}, and was {earlier.provenance['model']}")
        write_record(self.folder.table(), self.table)
        write_record(self.folder.selection, selection)
        self.setting.scores.mkdir(parents=True, exist_ok=True)
        self.setting.votes.mkdir(parents=True, exist_ok=True)
        if self.request.catalogue:
            self.folder.keep_catalogue(self.request.catalogue)
        _keep_copy(self.model, self.folder.model(self.model.fingerprint))

    def _score_and_vote(self, pool: Pool, selection: Selection) -> Voting:
        voting = Voting(self.setting, selection, self.status)

        def save() -> None:
            self._save(entries=[entry for _, entry in sorted(voting.entries.items())])
            write_record(self.folder.status, self.status)

        try:
            voting.run(pool, checkpoint=save)
        finally:
            with suppress(OSError):  # What went wrong first is the news.
                save()
        if pool.given_up:
            raise PsrvoteError(f"the run is incomplete: {pool.given_up[0]}")
        if self.status.unread:
            named = "; ".join(f"{path} ({reason})" for path, reason in voting.unread_files[:3])
            self.faults.append(
                f"{counted(self.status.unread, 'input')} could not be read, as unread.csv lists: {named}"
            )
        self._save(complete=not self.faults)
        return voting

    def _second_opinion(self, pool: Pool) -> None:
        """A failure here loses no votes, and the shortlist is still written."""
        try:
            self._save(entries=results.second_opinion(pool, self.setting, self.table.entries, self._everyone))
            self.faults += pool.given_up[:1]
        except PsrvoteError as error:
            if not pool.given_up:
                raise
            self.faults.append(str(error))
        pool.abandon()

    def _print(self, counts: list[int], sifting: Sifting, listed: int, disputed: int) -> None:
        lines = [] if self.table.complete else ["Partial, since some inputs could not be read:"]
        lines += [format_table(counts), "", f"Shortlist: {listed:,} in {self.request.out / 'shortlist.csv'}"]
        lines += sifting.summary()
        if disputed:
            lines.append(f"Images and scores disagree on {disputed:,}; see disagreements.csv")
        if rejections := self.table.rejections:
            lines.append(f"{describe_rejections(rejections)}; see rejected.csv")
        print("\n".join(lines), flush=True)

    def _end(self, counts: list[int]) -> None:
        self._save()
        if self.table.complete:
            write_record(self.folder.table(self.table.model), self.table)
        if self.faults:
            raise PsrvoteError(f"the run is incomplete: {', and '.join(self.faults)}; the same command tries again")
        if not sum(counts):
            hint = "; rejected.csv says why" if self.table.rejections else ""
            raise PsrvoteError(f"no candidate could be read{hint}")
        self.status.state = "complete"

    def _ask_for_more_time(self, last: Status | None) -> None:
        status = self.status
        reached = (status.stage, status.blocks_done)
        if last and last.state == "requeued" and (last.stage, last.blocks_done) == reached:
            status.idle_lives = last.idle_lives + 1
        if status.idle_lives >= _MAX_IDLE_LIVES:
            raise PsrvoteError(
                f"the run is incomplete: the driver's job ran out of time in the {status.stage} stage "
                f"{status.idle_lives + 1} times with nothing more done; submit it with a longer --time"
            )
        status.state = "requeued"

    @property
    def _results(self) -> Run:
        return Run(self.folder.path, self.table)

    def _save(self, **changes: Any) -> None:
        self.table = replace(self.table, **changes)
        write_record(self.folder.table(), self.table)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self.status.stage, began = name, time.monotonic()
        write_record(self.folder.status, self.status)
        yield
        self.table.timings[name] = round(time.monotonic() - began, 3)


def _keep_copy(model: Model, folder: Path) -> None:
    with suppress(UsageError):
        if load_model(folder).fingerprint == model.fingerprint:
            return
    shutil.rmtree(folder, ignore_errors=True)
    model.save(folder)
