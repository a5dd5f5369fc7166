"""The files that a command leaves for people to read. Any that someone has changed since is kept."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, fields
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.atomic import write_atomically
from psrvote.columns import as_array, in_rows_of
from psrvote.images import opinion
from psrvote.inputs.files import Fault
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import write_csv, write_rows
from psrvote.run import Run
from psrvote.show.export.table import as_exported, export_schema
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.recovery import KnownPulsar
from psrvote.simulate.injection.completeness import Completeness, Injections, completeness
from psrvote.store.folder import RESULTS, RunFolder
from psrvote.store.record import CANDIDATES
from psrvote.written import WrittenFiles


class Results:
    def __init__(self, folder: RunFolder, work: Path) -> None:
        self._folder, self._work = folder, work
        self._written = WrittenFiles(folder.private / "results.json", folder.path)

    def clear(self) -> None:
        """An earlier command's results must not pass for those of a command that then dies."""
        for name in RESULTS:
            self._written.remove(self._folder.path / name)

    def write_counts(self, run: Run, unread: Sequence[Fault]) -> None:
        """The table, and the files that are not in it."""
        rows = [row[:3] for row in completeness(run)]
        write_rows(self._work / "votes.csv", ("min_votes", "candidates", "percent"), rows)
        rejected = run.uncounted(Kind.REJECTED, ["path", "reason"]) if run.rejections else ()
        write_csv(self._work / "rejected.csv", ("path", "reason"), rejected)
        write_csv(self._work / "copies.csv", ("path", "same_as"), _copies(run))
        if unread:
            write_rows(self._work / "unread.csv", ("path", "reason"), unread)
        self._publish()

    def write_shortlist(self, run: Run, sifting: Sifting, changes: pa.Table, verdicts: pa.Table) -> int:
        """Returns how many candidates the images and the scores disagree on."""
        schema, table = export_schema(sifting, run.has_images, run.store.extras), sifting.table
        write_csv(
            self._work / "shortlist.csv",
            schema.names,
            (as_exported(each, schema, verdicts) for each in in_rows_of(16_384, [run.with_extras(sifting.shortlist)])),
        )
        write_csv(self._work / "changes.csv", changes.column_names, [changes])
        disputed = table.filter(opinion.disagreement(sifting.array("probability"), sifting.array("image_probability")))
        if run.has_images:
            liked_first = disputed.sort_by([("image_probability", "descending"), ("row", "ascending")])
            write_csv(
                self._work / "disagreements.csv",
                schema.names,
                [as_exported(run.with_extras(liked_first), schema, verdicts)],
            )
        if sifting.catalogue:
            columns = [each.name for each in fields(KnownPulsar)]
            write_rows(self._work / "known_pulsars.csv", columns, map(astuple, sifting.known_pulsars))
        self._publish()
        return len(disputed)

    def write_completeness(self, table: Sequence[Completeness], injections: Injections | None) -> None:
        write_rows(self._work / "completeness.csv", Completeness._fields, table)
        if injections:
            write_csv(self._work / "injections.csv", injections.table.column_names, [injections.table])
        self._publish()

    def write_report(self, page: bytes) -> None:
        with write_atomically(self._work / "report.html") as partial:
            partial.write_bytes(page)
        self._publish()

    def _publish(self) -> None:
        """Move what has been written into the run, once its digest is on record."""
        for name in RESULTS:
            if (self._work / name).exists():
                with self._written.replacing(self._folder.path / name) as partial:
                    (self._work / name).rename(partial)


def _copies(run: Run) -> Iterable[pa.Table]:
    def files() -> Iterator[pa.Table]:
        for entries in run.uncounted(Kind.CANDIDATE, ["path", "row"]) if run.copies else ():
            originals = run.store.read(CANDIDATES, ["path"], as_array(entries["row"]))
            yield pa.table({"path": entries["path"], "same_as": originals["path"]})

    folders = np.array(
        [list(map(os.fsencode, pair)) for pair in sorted(run.store.record.inputs["same_folders"])], object
    )
    return chain([pa.table(list(folders.T), ["path", "same_as"])] if len(folders) else [], files())
