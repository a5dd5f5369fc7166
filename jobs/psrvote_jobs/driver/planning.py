"""The plan stage: from what a command names to the files that its table is of."""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from psrvote.atomic import write_atomically
from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats.names import formats
from psrvote.inputs.discovery import Discovery, parents_of
from psrvote.inputs.files import MISSING, absolute, explain, files_in
from psrvote.inputs.score_tables import first_paths, holds_scores
from psrvote.inputs.tables import is_table_name
from psrvote.nets import Model
from psrvote.run import stores_of
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.store.candidates import Store
from psrvote.store.choice import Choice
from psrvote.store.folder import RunFolder
from psrvote.store.pieces import Holder, as_pages, spooled
from psrvote.store.plan import Inputs, Plan, own_holders
from psrvote.store.record import ScoreColumns
from psrvote_jobs.console import Meter, counted, say
from psrvote_jobs.driver.early import EarlyStart
from psrvote_jobs.driver.taking_over import losses
from psrvote_jobs.status import Status, describe_counts


def scores_for(model: Model) -> tuple[ScoreColumns, int]:
    """The scores that a run with this model stores, and how many of them it needs."""
    if model.input == "scores" and model.score_set is None:
        return ScoreColumns(None, None, model.columns), len(model.columns)
    chosen = get_score_set(str(model.score_set)) if model.input == "scores" else PHYSICAL
    if model.input == "scores":
        model.check(chosen.name, chosen.version, chosen.columns)
    needed = len(model.columns) if model.input == "scores" else 1
    return ScoreColumns(chosen.name, chosen.version, chosen.columns), needed


@dataclass
class Planner:
    """What can be wrong with the inputs alone is found when it is made."""

    named: Sequence[str]
    folder: RunFolder
    model: Model
    forget_missing: bool

    merged: list[Holder] = field(default_factory=list, init=False)
    """The stores of the other runs among the inputs."""

    def __post_init__(self) -> None:
        self.named = list(map(absolute, self.named))
        runs = {path: run for path in self.named if (run := RunFolder.named(path))}
        self._keeps_own = not self.named or any(
            os.path.realpath(run.path) == os.path.realpath(self.folder.path) for run in runs.values()
        )
        self.runs = [run for run in runs.values() if os.path.realpath(run.path) != os.path.realpath(self.folder.path)]
        self._others = [path for path in self.named if path not in runs]
        self._discovery = Discovery(
            self._others, partial(holds_scores, model=self.model), self.folder.path, self.folder.exists()
        )
        for archive, members in self._discovery.members.items():
            raise UsageError(f"{min(members)}: a run takes whole archives, not their members; name {archive}")
        for table in self._discovery.score_tables:
            for path in first_paths(table):
                if self._discovery.folders & set(parents_of(path)) and os.path.exists(path):
                    raise UsageError(f"{table} has the scores of files in a named folder, which would count twice")
        if not self.named and not self.folder.exists():
            raise UsageError("name at least one INPUT: a candidate file, a folder, an archive, a list or a table")

    def inputs(self, files: Path, status: Status, last: Plan | None, early: EarlyStart | None = None) -> Inputs:
        """Spool the wanted files into `files`. `last` is the plan of a command that did not end."""
        holders, discovery = own_holders(self.folder), self._discovery
        own = (
            holders[0]
            if holders and holders[0].path == self.folder.candidates and isinstance(holders[0], Store)
            else None
        )
        earlier = last.inputs if last else Inputs(**own.record.inputs) if own else None
        stores = self._merged_stores()
        asked, merged = [store.pages() for store in stores], [Inputs(**store.record.inputs) for store in stores]
        if self._keeps_own:
            if not earlier or (own and not last and not any(own.pages())):
                raise UsageError(f"{self.folder.path} does not know its candidates; name the inputs")
            asked.append(as_pages(last.wanted()) if last else own.pages())  # type: ignore[union-attr]
        earlier = earlier or Inputs()
        usual = not set(earlier.named).isdisjoint(self.named)
        choice = Choice(discovery, self.forget_missing, scores_for(self.model)[1], usual)
        if early and not stores:  # What is new to this run may be stored in those.
            choice.on_new, discovery.helper = early.take, early.help
        with write_atomically(files) as partial_files:
            choice.write(partial_files, self._watched(status), asked, holders)
            self._check(spooled(partial_files))
            unlisted = self._unlisted(choice)
        self._tell(choice.counts)

        kept = [*merged, *[earlier] * self._keeps_own]
        passed_over = sum((Counter(each.passed_over) for each in merged), discovery.passed_over)
        if self._keeps_own:
            before = Counter(earlier.passed_over)
            counted_before = set(self._others) <= set(earlier.named)
            passed_over = passed_over | before if counted_before else passed_over + before
        lost = [fault for each in (earlier, *merged) for fault in each.lost] + losses(self.folder, own)
        return Inputs(
            named=list(self.named) or earlier.named,
            tables=sorted({*discovery.tables, *(table for each in (earlier, *merged) for table in each.tables)}),
            lists=[*filter(os.path.isfile, earlier.lists if last and self._keeps_own else ()), *discovery.lists],
            unlisted=[*unlisted, *self._unfinished, *self._not_looked_at(each.unlisted for each in kept)],
            same_folders=[*discovery.same_folders.items(), *self._not_looked_at(each.same_folders for each in kept)],
            passed_over=dict(passed_over),
            lost=[] if self.forget_missing else list(dict(lost).items()),
        )

    def _not_looked_at(self, notes: Iterable[list[tuple[str, str]]]) -> list[tuple[str, str]]:
        """Earlier commands' notes on paths, but for those that this one has looked at again."""
        again = {*self._discovery.folders, *(str(run.path) for run in self.runs)}
        return [each for each in dict(chain(*notes)).items() if again.isdisjoint([each[0], *parents_of(each[0])])]

    def _merged_stores(self) -> list[Store]:
        """The present one of each run."""
        stores, self._unfinished = [], []
        for run in self.runs:
            found = stores_of(run)
            if not found or found[0].path.name != run.candidates.name or not any(found[0].pages()):
                raise UsageError(f"{run.path} has no sound candidates.zarr to merge; repeat its command first")
            if run.plan.exists():
                self._unfinished.append((str(run.path), "its latest command has not ended"))
            stores.append(found[0])
            self.merged += found
        return stores

    def _watched(self, status: Status) -> Iterator[pa.Table]:
        meter, count = Meter(status), 0
        for page in self._discovery.pages():
            meter.show(0, 0, f"{(count := count + len(page)):,} files found")
            yield page
        meter.close()

    def _check(self, wanted: Iterator[pa.Table]) -> None:
        """A named file may be missing only if the run remembers it."""
        named, tables_only = set(self.named), self.model.input == "scores" and self.model.score_set is None
        for page in wanted:
            for file in files_in(page if tables_only else page.filter(pc.equal(page["size"], MISSING))):
                if file.size == MISSING and file.path in named and not os.path.lexists(file.path):
                    raise UsageError(f"{file.path}: no such file or folder")
                if tables_only and file.size >= 0 and not is_table_name(file.path):
                    raise UsageError(
                        f"{file.path}: the model was trained on a table's own columns, so it cannot vote on files; "
                        "if the table held a known set, train with --scores"
                    )

    def _unlisted(self, choice: Choice) -> list[tuple[str, str]]:
        """A folder that is gone is no fault if the run remembers what it held."""
        discovery = self._discovery
        unlisted = {
            path: error
            for path, error in discovery.unlisted.items()
            if error.errno != errno.ENOENT or path not in choice.remembered
        }
        for path in unlisted.keys() & set(self.named):
            if not os.path.lexists(path):
                raise UsageError(f"{path}: no such file or folder")
        if not unlisted and not any(choice.counts[each] for each in ("found", "gone", "forgotten")):
            raise PsrvoteError(
                f"nothing to read: the inputs hold no candidate file ({', '.join(formats())}) and no archive. "
                + describe_counts("Passed over", discovery.passed_over)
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
