"""`psrvote run`, stage by stage."""

import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from psrvote.errors import Damaged, UsageError
from psrvote.inputs.files import absolute
from psrvote.kernels.internals import fall_back_to
from psrvote.labelled.merging import carry_labels
from psrvote.labelled.reviewed import RunLabels, describe_orphans
from psrvote.nets.loading import load_model
from psrvote.run import Run
from psrvote.show.report.overview import report_on
from psrvote.sifting import load_catalogue
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.stage import sift
from psrvote.simulate.injection.completeness import Injections, completeness
from psrvote.store.candidates import Store
from psrvote.store.chunk import chunks_of
from psrvote.store.descriptions import Descriptions
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Plan
from psrvote.store.record import CANDIDATES, Tally, write_json
from psrvote.store.reduce import Reduction
from psrvote.store.voting import vote
from psrvote_jobs.clusters import cluster_for
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver import summary
from psrvote_jobs.driver.changes import changes, remember_shortlist
from psrvote_jobs.driver.early import EarlyStart
from psrvote_jobs.driver.lock import driving
from psrvote_jobs.driver.planning import Planner, scores_for
from psrvote_jobs.driver.pool import JobsFailed, Pool, pool_on
from psrvote_jobs.driver.provenance import abridged, provenance
from psrvote_jobs.driver.results import Results
from psrvote_jobs.driver.scoring import PARTS_AHEAD, Scoring
from psrvote_jobs.driver.stopping import stoppable, was_requeued
from psrvote_jobs.driver.taking_over import end_migration, model_for, take_over
from psrvote_jobs.status import Status
from psrvote_jobs.workers.image_job import fetch_panels, give_second_opinion, second_opinions
from psrvote_jobs.workers.score_job import ScoreJob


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
    catalogues: Sequence[Path]
    images: str
    min_votes: int | None
    forget_missing: bool
    requeue: bool


class Driver:
    def __init__(self, request: Request) -> None:
        """What can be wrong with a request is found here, before anything is written."""
        self.folder = RunFolder.at(request.out)
        self.request = request = replace(request, model=model_for(self.folder, request.model, request.inputs))
        self.model = load_model(request.model)
        self.scores, self.needed = scores_for(self.model)
        if (request.min_votes or 0) > self.model.size:
            raise UsageError(f"--min-votes is {request.min_votes}, but the model has {self.model.size} nets")
        self.cluster = cluster_for(request.config, request.cluster, self.folder, request.workers)
        self.config = self.cluster.config
        self.planner = Planner(request.inputs, self.folder, self.model, request.forget_missing)
        catalogues = request.catalogues or self.folder.kept_catalogues()
        self.catalogue = load_catalogue(*catalogues) if catalogues else None
        self.status = Status()
        self.descriptions: Descriptions | None = None
        self.timings: dict[str, float] = {}

        self.faults: list[str] = []
        """Why the run is incomplete."""

    def run(self) -> None:
        """Raises unless the run ends complete."""
        self.cluster.check()
        self.folder.create()
        fall_back_to(self.folder.compiled)
        with stoppable(self.folder, self.request.requeue), driving(self.folder) as (self.status, last):
            take_over(self.folder, last, self.model)
            self.status.worker_jobs = self.cluster.job_name
            work = self.folder.new_work_folder()
            try:
                self._stages(work, Results(self.folder, work))
            finally:
                shutil.rmtree(work, ignore_errors=True)

    def dry_run(self) -> None:
        with tempfile.TemporaryDirectory() as work:
            scoring = self._plan(Path(work), Path(work))
        summary.print_plan(scoring, self.cluster)

    def _stages(self, work: Path, results: Results) -> None:
        with ExitStack() as workers:
            start_all = partial(pool_on, self.cluster, self.cluster.capacity, self.status)
            early = EarlyStart(self._job(), work, lambda: workers.enter_context(start_all()))
            with self._stage("plan"):
                scoring = self._plan(self.folder.private, work, early)
                self.descriptions = Descriptions.of(scoring.plan.inputs.lists, work / "descriptions")
                self._begin(scoring.plan, results)
            say(f"{counted(blocks := sum(batch.blocks for batch in scoring.batches), 'block')} to score")
            pool = early.pool or workers.enter_context(self._workers(scoring, blocks))
            try:
                store = self._score_and_reduce(scoring, pool, work)
            except Damaged as damage:  # What is damaged now shows as such, and is made again.
                say(f"{damage.args[0]} is damaged, so its files are read again")
                scoring.prepare()
                store = self._score_and_reduce(scoring, pool, Path(tempfile.mkdtemp(dir=work)))
            unread = scoring.unread
            self.faults += summary.faults_of(store, unread)
            results.write_counts(self._run_on(store), unread)
            if self.request.images != "none":
                with self._stage("images"):
                    store = self._second_opinion(store, pool)
            with self._stage("shortlist"):
                run = self._run_on(store)
                sifting = sift(run.blocks, run.shortlist_votes, self.catalogue, pool.map)
                changed = changes(run, sifting.shortlist, pool.map)
                disputed = results.write_shortlist(run, sifting, changed, self._labels(run, pool).verdicts())
                injections = Injections.of(run)
                results.write_completeness(table := completeness(run, sifting, injections), injections)
            summary.print_results(run, table, sifting, changed, disputed, self.request.out)
            with self._stage("report"):
                results.write_report(report_on(self._run_on(store), sifting, injections, unread))
                say(f"Report: {self.request.out / 'report.html'}")
            self._end(store, sifting, scoring.plan)
            remember_shortlist(run, sifting.shortlist)
            summary.raise_unless_complete(run, self.faults)
        self.status.state = "complete"

    def _plan(self, folder: Path, work: Path, early: EarlyStart | None = None) -> Scoring:
        request, last = self.request, Plan.read(self.folder)
        # A script that is requeued starts from its top, so the last command need not have been this one.
        if last and was_requeued(last.job) and last.inputs.named == self.planner.named and not self.planner.runs:
            files, inputs = last.files, last.inputs
        else:
            files = folder / f"plan-{os.urandom(4).hex()}.arrow"
            inputs = self.planner.inputs(files, self.status, last, early)
        about = provenance(self.model, request.model, self.scores, request.images, self.config)
        tally = Tally(
            counts=[0] * (self.model.size + 1),
            shortlist_votes=request.min_votes or self.model.size,
            images="none",
            provenance=about | {"inputs": abridged(inputs.named)},
        )
        read = (absolute(each) for each in (*request.catalogues, request.config) if each)
        inputs = replace(inputs, tables=sorted({*inputs.tables, *read}))
        plan = Plan(
            inputs, self.scores, self.needed, self.model.fingerprint, tally, files, os.environ.get("SLURM_JOB_ID")
        )
        scoring = Scoring(plan, self._job(), self.cluster, work, self.planner.merged)
        scoring.prepare(early)
        return scoring

    def _job(self) -> ScoreJob:
        all_panels = self.request.images == "all" or self.model.input == "panels"
        stall_s, size = self.config.stall_seconds, self.request.block_size
        return ScoreJob(self.folder, self.model.fingerprint, self.scores, all_panels, stall_s, size)

    def _begin(self, plan: Plan, results: Results) -> None:
        for problem in self.catalogue.problems if self.catalogue else ():
            say(problem)
        plan.save(self.folder)
        results.clear()
        if self.request.catalogues:
            self.folder.keep_catalogues(self.request.catalogues)

    def _workers(self, scoring: Scoring, blocks: int) -> AbstractContextManager[Pool]:
        chunks = sum(each.record.chunks(CANDIDATES) for each in scoring.holders() if isinstance(each, Store))
        parts = PARTS_AHEAD * any(batch.stream for batch in scoring.batches)
        return pool_on(self.cluster, max(blocks, chunks, parts, 1), self.status)

    def _score_and_reduce(self, scoring: Scoring, pool: Pool, work: Path) -> Store:
        with self._stage("score and vote"):
            scoring.run(pool)
        with self._stage("reduce"):
            reduction = Reduction(scoring.plan, scoring.holders(), work, pool.map, self.descriptions)
            store = reduction.store()
            if self.model.input == "panels":
                pool.map(
                    "images",
                    partial(fetch_panels, rows=None, stall_s=self.config.stall_seconds),
                    chunks_of(store.save()),
                )
            store = reduction.commit(vote(store, self.folder.model(store.record.model), pool.map), self.folder)
        self.status.note_counts(store.record)
        stored = max(sum(self.status.counts) - scoring.scored, 0)
        say(f"Scored {counted(scoring.scored, 'candidate')}; {stored:,} were stored already")
        if store.record.fewest_scores < self.needed:
            say("Candidates whose files are gone lack this model's newer scores, and keep an earlier model's votes")
        return store

    def _second_opinion(self, store: Store, pool: Pool) -> Store:
        """A failure here loses no votes, and the shortlist is still written."""
        everyone, asked, lacking = self.request.images == "all", 0, {}
        for chunk in chunks_of(store):
            probability, wanted = second_opinions(chunk, everyone)
            asked, lacking[chunk.number] = asked + wanted.sum(), int(np.isnan(probability[wanted]).sum())
        job = partial(
            give_second_opinion, everyone=everyone, workload=sum(lacking.values()), stall_s=self.config.stall_seconds
        )
        try:
            counts = sum(
                pool.map("images", job, [each for each in chunks_of(store) if lacking[each.number]]), Counter[str]()
            )
        except JobsFailed as failure:
            self.faults.append(str(failure))
            return store
        summary.tell_of_panels(counts)
        return store.with_tally(images=self.request.images) if asked > counts["lacking"] else store

    def _labels(self, run: Run, pool: Pool) -> RunLabels:
        """The run's labels, with those of the runs that are merged into it. Any that have no candidate are told of."""
        for other in self.planner.runs:
            try:
                merged = carry_labels(run, other.path, pool.map)
            except UsageError as error:
                self.faults.append(f"the labels of {other.path} were not merged: {error}")
                continue
            for remark in merged.remarks:
                say(f"Note: {remark}")
            if merged.added or merged.updated:
                say(f"Added {counted(merged.added, 'label')} from {merged.path}, and updated {merged.updated:,}")
        labels = RunLabels.if_readable(run, pool.map)
        labels.remember_ids()
        if orphans := describe_orphans(labels.orphans()):
            say(f"Note: {orphans}")
        return labels

    def _end(self, store: Store, sifting: Sifting, plan: Plan) -> None:
        sifting.add_to(store).changed(timings=self.timings, complete=not self.faults).save()
        plan.remove(self.folder)
        end_migration(self.folder)

    def _run_on(self, store: Store) -> Run:
        return Run(self.folder.path, store.changed(timings=self.timings), store.record.model, not self.faults)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self.status.stage, began = name, time.monotonic()
        write_json(self.folder.status, self.status)
        yield
        self.timings[name] = round(time.monotonic() - began, 3)
