"""`psrvote run`, stage by stage. `Driver._stages` is the whole of it."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from psrvote.errors import Damaged, PsrvoteError, UsageError
from psrvote.inputs.files import Fault, absolute
from psrvote.job import TaskFailed
from psrvote.kernels.internals import fall_back_to
from psrvote.labelled.merging import carry_labels
from psrvote.labelled.reviewed import RunLabels, describe_orphans
from psrvote.nets.loading import load_model, shipped_images
from psrvote.run import Run, in_todays_format, open_run
from psrvote.show.report.overview import report_on
from psrvote.sifting.memory import last_groups, remember_groups
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.stage import sift
from psrvote.simulate.injection.completeness import Injections, completeness
from psrvote.store import descriptions
from psrvote.store.candidates import Store
from psrvote.store.committing import commit, finish_commit
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Plan, own_stores
from psrvote.store.record import Tally, write_json
from psrvote.store.reduce import Reduction
from psrvote.store.voting import vote
from psrvote_jobs.clusters import cluster_for
from psrvote_jobs.console import counted, say
from psrvote_jobs.driver import summary
from psrvote_jobs.driver.changes import changes, name_of_last_changes, remember_shortlist
from psrvote_jobs.driver.early import EarlyStart
from psrvote_jobs.driver.history import History
from psrvote_jobs.driver.images import FetchingPanels, SecondOpinion, faint_but_likely, who_is_shown
from psrvote_jobs.driver.lock import driving, refusal
from psrvote_jobs.driver.planning import Planner, scores_for
from psrvote_jobs.driver.pool import Pool, pool_on
from psrvote_jobs.driver.request import Choices, Request
from psrvote_jobs.driver.results import Results
from psrvote_jobs.driver.scoring import PARTS_AHEAD, Scoring
from psrvote_jobs.driver.stopping import stoppable, was_requeued
from psrvote_jobs.status import Status
from psrvote_jobs.workers.rehearsal import rehearse
from psrvote_jobs.workers.score_task import ScoreTask


class Driver:
    def __init__(self, request: Request, dry_run: bool = False) -> None:
        """What can be wrong with a request is found here, before any result is changed."""
        self.request = request
        self.folder = RunFolder.at(request.out)

        self.stored = in_todays_format(self.folder, in_place=not dry_run)
        """The run's folder itself, but for the dry run of one that has yet to be migrated."""

        self.choices = Choices.of(request, self.stored)
        self.model = self.choices.model
        self.scores, self.needed = scores_for(self.model)
        self.cluster = cluster_for(request.config, request.cluster, self.folder, request.workers)
        self.planner = Planner(request.inputs, self.folder, self.model, request.forget_missing)
        self.status = Status()
        self.history = History(self.folder.past_changes)
        self.injections: Injections | None = None
        self.timings: dict[str, float] = {}

        self.faults: list[str] = []
        """Why the run is incomplete."""

    def run(self) -> None:
        """Raises unless the run ends complete."""
        self.cluster.check()
        if self.stored != self.folder:
            raise refusal(self.folder)
        self.folder.create()
        fall_back_to(self.folder.compiled)
        with stoppable(self.folder, self.request.requeue), driving(self.folder) as self.status:
            self._take_over()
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
            early = EarlyStart(
                self._score_task(), work, lambda: workers.enter_context(self._pool(self.cluster.capacity))
            )
            with self._stage("plan"):
                scoring = self._plan(self.folder.private, work, early)
                self._begin(scoring.plan, results, work)
            say(f"{counted(sum(batch.blocks for batch in scoring.batches), 'block')} to score")
            pool = early.pool or workers.enter_context(self._pool(self._most_tasks(scoring)))
            if not all(batch.is_table for batch in scoring.batches):
                pool.rehearsal = partial(rehearse, scoring.work)

            store = self._score_and_reduce(scoring, pool, work)
            self.faults += summary.faults_of(store, scoring.unread)
            results.write_counts(self._run_on(store), scoring.unread)
            if self.choices.images != "none":
                with self._stage("images"):
                    store = self._second_opinion(store, pool)
            with self._stage("shortlist"):
                sifting, changed, verdicts = self._shortlist(self._run_on(store), results, pool)
            with self._stage("report"):
                self._fetch_faint_panels(store, sifting, pool)
                self._report(self._run_on(store), sifting, verdicts, scoring.unread, results)
            self._end(store, sifting, changed, scoring.plan, results)
        self.status.state = "complete"

    def _take_over(self) -> None:
        """From the command before, which may have been killed."""
        folder = self.folder
        self.status.worker_jobs = self.cluster.job_name
        finish_commit(folder)
        self.history.settle(name_of_last_changes(folder))
        with suppress(PsrvoteError):
            if folder.candidates.exists():
                last = open_run(folder.path)
                is_from_a_release = not (folder.last_shortlist.exists() or folder.past_changes.exists())
                if is_from_a_release and last.store.record.sifting:
                    remember_shortlist(last, last.sifting.shortlist)
                if last.model != self.model.fingerprint:
                    say(f"The model is now {self.model.fingerprint}, and was {last.provenance['model']}")
        # Workers load this copy, which no retraining can change under them.
        copy = folder.model(self.model.fingerprint)
        with suppress(UsageError):
            if load_model(copy).fingerprint == self.model.fingerprint:
                return
        shutil.rmtree(copy, ignore_errors=True)
        self.model.save(copy)

    def _plan(self, folder: Path, work: Path, early: EarlyStart | None = None) -> Scoring:
        """Find the inputs, write the plan's files into `folder`, and cut what has to be scored into batches."""
        request, last = self.request, Plan.read(self.stored)
        self.choices.tell_what_is_remembered(request)
        # A script that is requeued starts from its top, so the last command need not have been this one.
        if last and was_requeued(last.job) and last.inputs.named == self.planner.named and not self.planner.runs:
            files, inputs = last.files, last.inputs
        else:
            files = folder / f"plan-{os.urandom(4).hex()}.arrow"
            inputs = self.planner.inputs(self.stored, files, self.status, early)
        read = (absolute(path) for path in (*request.catalogues, request.config) if path)
        tally = Tally(
            counts=[0] * (self.model.size + 1),
            shortlist_votes=self.choices.shortlist_votes,
            images="none",
            provenance=self.choices.provenance(inputs.named, self.scores, self.cluster.config),
        )
        plan = Plan(
            replace(inputs, tables=sorted({*inputs.tables, *read})),
            self.scores,
            self.needed,
            self.model.fingerprint,
            tally,
            files,
            self.folder.changed_files(),
            os.environ.get("SLURM_JOB_ID"),
        )
        scoring = Scoring(plan, self._score_task(), self.cluster, self.stored, self.planner.merged, work)
        scoring.prepare(early)
        return scoring

    def _begin(self, plan: Plan, results: Results, work: Path) -> None:
        """The inputs are sound, so from here on the run is this command's."""
        request, choices = self.request, self.choices
        for problem in choices.catalogue.problems if choices.catalogue else ():
            say(problem)
        plan.save(self.folder)
        results.clear()
        are_new = request.catalogues or request.forget_catalogues
        choices.remembered.save(self.folder, choices.catalogues if are_new else None, work)

    def _score_and_reduce(self, scoring: Scoring, pool: Pool, work: Path, again: bool = False) -> Store:
        try:
            with self._stage("score and vote"):
                scoring.run(pool)
            with self._stage("reduce"):
                store = self._reduce(scoring, pool, Path(tempfile.mkdtemp(dir=work)))
        except Damaged as damage:  # What is damaged now shows as such, and is made again.
            if again:
                raise
            say(f"{damage.args[0]} is damaged, so its files are read again")
            scoring.prepare()
            return self._score_and_reduce(scoring, pool, work, again=True)
        self.status.note_counts(store.record)
        stored = max(sum(self.status.counts) - scoring.scored, 0)
        say(f"Scored {counted(scoring.scored, 'candidate')}; {stored:,} were stored already")
        if store.record.fewest_scores < self.needed:
            say("Candidates whose files are gone lack this model's newer scores, and keep an earlier model's votes")
        return store

    def _reduce(self, scoring: Scoring, pool: Pool, work: Path) -> Store:
        reduction = Reduction(
            scoring.plan, self.folder, scoring.holders(), work, image_nets=shipped_images().fingerprint
        )
        store = reduction.store(pool)
        if self.model.input == "panels":
            pool.finish(FetchingPanels(store, who_is_shown(store, everyone=True), self.cluster.config.stall_seconds))
        store = vote(store, self.folder.model(store.record.model), pool)
        store = commit(store, self.folder, reduction.used_up())
        self.folder.forget_changes(scoring.plan.changed)
        return store

    def _second_opinion(self, store: Store, pool: Pool) -> Store:
        """A failure here loses no votes, and the shortlist is still written."""
        shown = who_is_shown(store, everyone=self.choices.images == "all")
        try:
            pool.finish(panels := FetchingPanels(store, shown, self.cluster.config.stall_seconds))
            pool.finish(opinion := SecondOpinion(store, shown, pool.capacity))
        except TaskFailed as failure:
            self.faults.append(str(failure))
            return store
        lacking = opinion.count_lacking()
        summary.tell_of_panels(panels.fetched, lacking)
        if sum(flags.sum() for flags in shown.values()) == lacking:
            return store
        return store.with_tally(store.record.model, images=self.choices.images)

    def _shortlist(self, run: Run, results: Results, pool: Pool) -> tuple[Sifting, pa.Table, pa.Table]:
        """Returns the sifting, the changes and the reviewers' verdicts."""
        earlier = last_groups(self.folder)
        sifting = sift(run.store, run.model, self.choices.catalogue, pool, self.folder.sifted_chunks, earlier)
        changed, verdicts = changes(run, sifting, earlier, pool), self._labels(run, pool).verdicts()
        disputed = results.write_shortlist(run, sifting, changed, verdicts)
        self.injections = Injections.of(run, pool, sifting)
        table = completeness(run, sifting, self.injections)
        results.write_completeness(table, self.injections)
        summary.print_results(run, table, sifting, changed, earlier, disputed, self.request.out)
        return sifting, changed, verdicts

    def _fetch_faint_panels(self, store: Store, sifting: Sifting, pool: Pool) -> None:
        if self.choices.images == "voted":
            try:
                pool.finish(FetchingPanels(store, faint_but_likely(store, sifting), self.cluster.config.stall_seconds))
            except TaskFailed as failure:
                self.faults.append(str(failure))

    def _labels(self, run: Run, pool: Pool) -> RunLabels:
        """The run's labels, with those of the runs that are merged into it. Any that have no candidate are told of."""
        for other in self.planner.runs:
            try:
                merged = carry_labels(run, other.path, pool)
            except UsageError as error:
                self.faults.append(f"the labels of {other.path} were not merged: {error}")
                continue
            for remark in merged.remarks:
                say(f"Note: {remark}")
            if merged.added or merged.updated:
                say(f"Added {counted(merged.added, 'label')} from {merged.path}, and updated {merged.updated:,}")
        labels = RunLabels.if_readable(run, pool)
        labels.remember_ids()
        if orphans := describe_orphans(labels.orphans()):
            say(f"Note: {orphans}")
        return labels

    def _report(self, run: Run, sifting: Sifting, verdicts: pa.Table, unread: list[Fault], results: Results) -> None:
        results.write_report(report_on(run, sifting, self.injections, unread, verdicts))
        say(f"Report: {self.request.out / 'report.html'}")

    def _end(self, store: Store, sifting: Sifting, changed: pa.Table, plan: Plan, results: Results) -> None:
        changes_name = self.history.propose(changed)
        run = self._run_on(sifting.add_to(store).changed(timings=self.timings, complete=not self.faults).save())
        plan.remove(self.folder)
        remember_shortlist(run, sifting.shortlist, changes_name)
        remember_groups(self.folder, sifting.groups)
        self.history.settle(changes_name)
        results.write_history(self.history)
        descriptions.keep_only(plan.inputs.descriptions, self.folder.descriptions)
        summary.raise_unless_complete(run, self.faults)

    def _score_task(self) -> ScoreTask:
        all_panels = self.choices.images == "all" or self.model.input == "panels"
        stall_s = self.cluster.config.stall_seconds
        return ScoreTask(self.folder, self.model.fingerprint, self.scores, all_panels, stall_s, self.request.block_size)

    def _most_tasks(self, scoring: Scoring) -> int:
        """How many workers any stage could keep busy."""
        blocks = sum(batch.blocks for batch in scoring.batches)
        stores = [*own_stores(self.folder), *self.planner.merged]
        chunks = sum(len(store.numbers()) for store in stores if isinstance(store, Store))
        parts = PARTS_AHEAD if any(batch.stream for batch in scoring.batches) else 1
        return max(blocks, chunks, parts)

    def _pool(self, tasks: int) -> AbstractContextManager[Pool]:
        return pool_on(self.cluster, tasks, self.status)

    def _run_on(self, store: Store) -> Run:
        return Run(self.folder.path, store.changed(timings=self.timings), store.record.model, not self.faults)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        self.status.stage, began = name, time.monotonic()
        write_json(self.folder.status, self.status)
        yield
        self.timings[name] = round(time.monotonic() - began, 3)
