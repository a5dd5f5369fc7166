"""The plan stage: from what a command names to the files that its table is of."""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from psrvote.atomic import write_atomically
from psrvote.errors import Damaged, PsrvoteError, UsageError
from psrvote.formats.names import formats
from psrvote.inputs.discovery import Discovery, parents_of
from psrvote.inputs.files import MISSING, Fault, absolute, archive_above, explain, files_in, is_gone
from psrvote.inputs.score_tables import holds_scores
from psrvote.inputs.tables import is_table_name
from psrvote.nets import Model
from psrvote.run import in_todays_format
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.store.block import Block
from psrvote.store.candidates import Store
from psrvote.store.choosing import Choice
from psrvote.store.descriptions import ByCommand, copy_descriptions, describe, superseded
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Holder, Plan, own_stores
from psrvote.store.record import CANDIDATES, Inputs, ScoreColumns
from psrvote.store.spool import spooled
from psrvote.store.variables import are_counted
from psrvote_jobs.console import Meter, counted, say
from psrvote_jobs.driver.early import EarlyStart
from psrvote_jobs.status import Status, describe_counts


def scores_for(model: Model) -> tuple[ScoreColumns, int]:
    """The scores that a run with this model stores, and how many of them it needs."""
    if model.input == "panels":
        return ScoreColumns(PHYSICAL.name, PHYSICAL.version, PHYSICAL.columns), 1
    if model.score_set is None:
        return ScoreColumns(None, None, model.columns), len(model.columns)
    chosen = get_score_set(model.score_set)
    model.check(chosen.name, chosen.version, chosen.columns)
    return ScoreColumns(chosen.name, chosen.version, chosen.columns), len(model.columns)


class Planner:
    """What can be wrong with the inputs alone is found when it is made."""

    def __init__(self, named: Sequence[str], folder: RunFolder, model: Model, forget_missing: bool) -> None:
        self.named = list(map(absolute, named))
        runs = {path: run for path in self.named if (run := RunFolder.named(path))}

        self.runs = [run for run in runs.values() if os.path.realpath(run.path) != os.path.realpath(folder.path)]
        """The other runs among the inputs."""

        self.merged: list[Holder] = []
        """Their stores."""

        self._keeps_own = not named or len(self.runs) < len(runs)
        self._others = [path for path in self.named if path not in runs]
        self._model = model
        self._forget_missing = forget_missing
        self._discovery = Discovery(self._others, partial(holds_scores, model=model), folder.path, folder.exists())
        for archive, members in self._discovery.members.items():
            raise UsageError(f"{min(members)}: a run takes whole archives, not their members; name {archive}")
        if not named and not folder.exists():
            raise UsageError("name at least one INPUT: a candidate file, a folder, an archive, a list or a table")

    def inputs(self, stored: RunFolder, files: Path, status: Status, early: EarlyStart | None = None) -> Inputs:
        """Spool the plan's files into `files`, and copy what tables say of them beside it.

        `stored` has what the run holds so far.
        """
        own = next((store for store in own_stores(stored) if store.path == stored.candidates), None)
        last = Plan.read(stored)  # That of a command which did not end.
        earlier = own.record.inputs if own else Inputs()
        if last:
            earlier = last.inputs
        merged = {run: self._store_to_merge(run) for run in self.runs}
        of_runs = [store.pieces() for store in merged.values()]
        if self._keeps_own and last:
            of_runs.append(spooled(last.files))
        elif self._keeps_own and own and own.has_ledger:
            of_runs.append(own.pieces())
        elif self._keeps_own:
            raise UsageError(f"{stored.path} does not know its candidates; name the inputs")

        scores, needed = scores_for(self._model)
        choice = Choice(self._discovery, self._forget_missing, needed, not set(earlier.named).isdisjoint(self.named))
        if early and not merged:  # What is new to this run may be stored in those.
            choice.on_new, self._discovery.helper = early.take, early.help
        holders: list[Holder] = [block for block in Block.all_in(stored.blocks) if block.scores.shared_with(scores)]
        with write_atomically(files) as partial_files:
            choice.write(partial_files, self._watched(status), chain(*of_runs), [own, *holders] if own else holders)
            self._check(spooled(partial_files))
            unlisted = self._unlisted(choice)
        self._tell(choice.counts)

        theirs = [store.record.inputs for store in merged.values()]
        kept = [*theirs, earlier] if self._keeps_own else theirs
        unlisted += [(str(run.path), "its latest command has not ended") for run in self.runs if run.plan.exists()]
        lost = dict(chain(earlier.lost, *(inputs.lost for inputs in theirs), _losses(stored, own)))
        return Inputs(
            named=self.named or earlier.named,
            tables=sorted(set(chain(self._discovery.tables, earlier.tables, *(inputs.tables for inputs in theirs)))),
            descriptions=self._descriptions(earlier, merged.values(), files.parent / stored.descriptions.name),
            unlisted=[*unlisted, *self._not_looked_at(inputs.unlisted for inputs in kept)],
            same_folders=[
                *self._discovery.same_folders.items(),
                *self._not_looked_at(inputs.same_folders for inputs in kept),
            ],
            passed_over=self._passed_over(earlier, theirs),
            lost=[] if self._forget_missing else list(lost.items()),
        )

    def _store_to_merge(self, run: RunFolder) -> Store:
        stored = in_todays_format(run)
        stores = list(map(Store.open, stored.stores()))
        if not stored.candidates.exists() or not stores[0].has_ledger:
            raise UsageError(f"{run.path} has no sound candidates.zarr to merge; repeat its command first")
        stores[0].check_unrevised()
        self.merged += stores
        return stores[0]

    def _descriptions(self, earlier: Inputs, merged: Iterable[Store], folder: Path) -> ByCommand:
        """What tables have said: to this run before, to the runs that it takes in, and now."""
        descriptions = earlier.descriptions
        for store in merged:
            theirs = store.record.inputs.descriptions
            copy_descriptions(theirs, RunFolder(store.path.parent).descriptions, folder)
            descriptions = superseded(descriptions, store.record.inputs.tables, theirs)
        tables = list(dict.fromkeys(self._discovery.lists))
        return superseded(descriptions, tables, [list(filter(None, (describe(table, folder) for table in tables)))])

    def _passed_over(self, earlier: Inputs, merged: list[Inputs]) -> dict[str, int]:
        counts = sum((Counter(inputs.passed_over) for inputs in merged), self._discovery.passed_over)
        if not self._keeps_own:
            return dict(counts)
        if set(self._others) <= set(earlier.named):  # The last command counted these too.
            return dict(counts | Counter(earlier.passed_over))
        return dict(counts + Counter(earlier.passed_over))

    def _not_looked_at(self, notes: Iterable[list[tuple[str, str]]]) -> list[tuple[str, str]]:
        """Earlier commands' notes on paths, but for those that this one has looked at again."""
        again = {*self._discovery.folders, *(str(run.path) for run in self.runs)}
        return [
            (path, note) for path, note in dict(chain(*notes)).items() if again.isdisjoint([path, *parents_of(path)])
        ]

    def _watched(self, status: Status) -> Iterator[pa.Table]:
        meter, count = Meter(status), 0
        for page in self._discovery.pages():
            count += len(page)
            meter.show(0, 0, f"{count:,} files found")
            yield page
        meter.close()

    def _check(self, planned: Iterator[pa.Table]) -> None:
        """Refuse a named file that is missing and not remembered, and files where the model takes only tables."""
        named, tables_only = set(self.named), self._model.input == "scores" and self._model.score_set is None
        for page in planned:
            page = page.filter(are_counted(page["state"]))
            for file in files_in(page if tables_only else page.filter(pc.equal(page["size"], MISSING))):
                if file.size == MISSING and file.path in named and not os.path.lexists(file.path):
                    raise UsageError(f"{file.path}: no such file or folder")
                if tables_only and file.size >= 0 and not is_table_name(file.path):
                    raise UsageError(
                        f"{file.path}: the model was trained on a table's own columns, so it cannot vote on files; "
                        "if the table held a known set, train with --scores"
                    )

    def _unlisted(self, choice: Choice) -> list[Fault]:
        """The folders that could not be listed. One that is gone is no fault if the run remembers what it held."""
        unlisted = {
            path: error
            for path, error in self._discovery.unlisted.items()
            if error.errno != errno.ENOENT or path not in choice.remembered_folders
        }
        for path in unlisted.keys() & set(self.named):
            if not os.path.lexists(path):
                raise UsageError(f"{path}: no such file or folder")
        if not unlisted and not any(choice.counts[name] for name in ("found", "gone", "forgotten")):
            raise PsrvoteError(
                f"nothing to read: the inputs hold no candidate file ({', '.join(formats())}) and no archive. "
                + describe_counts("Passed over", self._discovery.passed_over)
            )
        return [(path, explain(error)) for path, error in sorted(unlisted.items())]

    def _tell(self, counts: Counter[str]) -> None:
        if not self.named:
            say("Going on with the last command's candidates, without looking for changes")
            return
        news = f": {counts['new']:,} new, {counts['changed']:,} changed" if counts["new"] != counts["found"] else ""
        say(f"Found {counted(counts['found'], 'file')}{news}")
        if counts["gone"]:
            say(f"The candidates of {counted(counts['gone'], 'missing file')} stay; --forget-missing would drop them")
        if counts["forgotten"]:
            say(f"Forgetting {counted(counts['forgotten'], 'missing file')}")
        if counts["left_out"]:
            say(f"The table leaves out {counted(counts['left_out'], 'file')} of earlier commands, not named now")


def _losses(folder: RunFolder, store: Store | None) -> list[Fault]:
    """A store that has lost its ledger is made again from the files, which mends nothing for those that are gone."""
    if not folder.candidates.exists() or (store and store.has_ledger):
        return []
    lost = "an unknown number of"
    with suppress(Damaged):
        if store:
            lost = str(_count_gone(store))
    if lost == "0":
        return []
    why = f"damaged, with {lost} candidates whose files are gone; restore it, or accept that with --forget-missing"
    return [(str(folder.candidates), why)]


def _count_gone(store: Store) -> int:
    a_table_is_gone, count = any(map(is_gone, store.record.inputs.tables)), 0
    for page in store.pages(CANDIDATES, ["path", "from_table", "counted"]):
        for row in page.filter(page["counted"]).to_pylist():
            path = os.fsdecode(row["path"])
            count += a_table_is_gone if row["from_table"] else is_gone(path) and not archive_above(path)
    return count
