"""The files that a command leaves for people to read. Any that someone has changed since is kept."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import astuple, fields
from pathlib import Path

import pyarrow as pa

from psrvote.columns import as_array, in_rows_of
from psrvote.images import opinion
from psrvote.inputs.files import Fault
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import write_csv, write_rows
from psrvote.run import Run
from psrvote.show.export.groups import GROUP_COLUMNS, groups_table
from psrvote.show.export.table import as_exported, export_schema
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.recovery import KnownPulsar
from psrvote.simulate.injection.completeness import Completeness, Injections, Selection, completeness
from psrvote.simulate.injection.ranks import Held
from psrvote.store.counting import uncounted_entries
from psrvote.store.folder import HISTORY, RESULTS, RunFolder
from psrvote.written import WrittenFiles
from psrvote_jobs.console import say
from psrvote_jobs.driver.changes import CHANGE_COLUMNS
from psrvote_jobs.driver.history import History

_ROWS_AT_ONCE = 16_384


class Results:
    """Each is written in the folder `work`, and then moved into the run."""

    def __init__(self, folder: RunFolder, work: Path) -> None:
        self._folder = folder
        self._work = work
        self._written = WrittenFiles(folder.result_digests, folder.path)

    def clear(self) -> None:
        """Remove an earlier command's results, which must not pass for those of a command that then dies."""
        for name in RESULTS:
            self._written.remove(self._folder.path / name)

    def write_counts(self, run: Run, unread: Sequence[Fault]) -> None:
        """Write the table of votes, and the files that are not in it."""
        rows = [row[:3] for row in completeness(run)]
        write_rows(self._work / "votes.csv", ("min_votes", "candidates", "percent"), rows)
        rejected = uncounted_entries(run.store, Kind.REJECTED, ["path", "reason"])
        write_csv(self._work / "rejected.csv", ("path", "reason"), rejected)
        write_csv(self._work / "copies.csv", ("path", "same_as"), _copies(run))
        if unread:
            write_rows(self._work / "unread.csv", ("path", "reason"), unread)
        self._publish()

    def write_shortlist(self, run: Run, sifting: Sifting, changes: pa.Table, verdicts: pa.Table) -> int:
        """Write the lists of candidates. Returns how many the images and the scores disagree on."""
        schema = export_schema(sifting, run.has_images, run.extras)

        def write(name: str, candidates: pa.Table) -> None:
            pages = in_rows_of(_ROWS_AT_ONCE, [run.with_extras(candidates)])
            write_csv(self._work / name, schema.names, (as_exported(page, schema, verdicts) for page in pages))

        write("shortlist.csv", sifting.shortlist)
        write_csv(
            self._work / "groups.csv", GROUP_COLUMNS, in_rows_of(_ROWS_AT_ONCE, [groups_table(sifting, verdicts)])
        )
        write_csv(self._work / "changes.csv", changes.column_names, [changes])
        are_disputed = opinion.disagreement(sifting.array("probability"), sifting.array("image_probability"))
        disputed = sifting.table.filter(are_disputed)
        if run.has_images:
            write("disagreements.csv", disputed.sort_by([("image_probability", "descending"), ("path", "ascending")]))
        if sifting.catalogue:
            columns = [field.name for field in fields(KnownPulsar)]
            write_rows(self._work / "known_pulsars.csv", columns, map(astuple, sifting.known_pulsars))
        self._publish()
        return len(disputed)

    def write_completeness(self, table: Sequence[Completeness], injections: Injections | None) -> None:
        write_rows(self._work / "completeness.csv", Completeness._fields, table)
        if injections:
            write_rows(self._work / "best.csv", Held._fields, injections.in_best())
            write_csv(self._work / "injections.csv", injections.table.column_names, [injections.table])
            write_rows(self._work / "selection.csv", Selection._fields, injections.selection())
        self._publish()

    def write_history(self, history: History) -> None:
        """No command clears this file. If the run's own record is damaged, it is kept aside with all that it had."""
        for part in history.damaged():
            say(f"{part} is damaged, so {HISTORY} now lacks its rows")
            self._written.disown(self._folder.path / HISTORY)
            part.rename(part.with_suffix(".damaged"))
        with self._written.replacing(self._folder.path / HISTORY) as partial:
            write_csv(partial, ["time", *CHANGE_COLUMNS], history.tables())

    def write_report(self, page: bytes) -> None:
        self._written.write({self._folder.path / "report.html": page})

    def _publish(self) -> None:
        for name in RESULTS:
            if (self._work / name).exists():
                with self._written.replacing(self._folder.path / name) as partial:
                    (self._work / name).rename(partial)


def _copies(run: Run) -> Iterator[pa.Table]:
    """The links to folders that are walked under another path, and then the copies of candidates."""
    if folders := sorted(run.inputs.same_folders):
        yield pa.Table.from_pylist([{"path": os.fsencode(link), "same_as": os.fsencode(to)} for link, to in folders])
    for copies in uncounted_entries(run.store, Kind.CANDIDATE, ["path"]):
        yield pa.table({"path": copies["path"], "same_as": run.read(["path"], as_array(copies["row"]))[0]})
