"""The stages after the vote: the table, the second opinion and the shortlist."""

import itertools
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psrvote.export.table import annotated, candidates_in, no_candidates
from psrvote.images import opinion
from psrvote.inputs.source import Fault
from psrvote.sifting.outcome import Sifting
from psrvote.store import Block, Run
from psrvote.store.folder import RESULTS, RunFolder
from psrvote.store.records import Entry, add_counts, at_least
from psrvote.tables import holds_annotations, write_csv, write_rows
from psrvote_jobs.console import say
from psrvote_jobs.driver.pool import Pool
from psrvote_jobs.workers.image_job import ImageJob
from psrvote_jobs.workers.job import Setting
from psrvote_jobs.workers.panel_job import PanelJob


def clear(folder: RunFolder) -> None:
    """An earlier command's results must not pass for those of a command that then dies."""
    for path in (folder.path / name for name in RESULTS):
        if path.name in ("shortlist.csv", "disagreements.csv") and holds_annotations(path):
            names = (path.with_stem(f"{path.stem}-annotated-{number}") for number in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            say(f"{path.name} has columns of yours, and is kept as {kept.name}")
        path.unlink(missing_ok=True)


def reduce(pool: Pool, run: Run, unread: Sequence[Fault]) -> list[int]:
    """Add up the blocks' counts, and write the table and the files that are not in it."""
    (counts,) = pool.map("reduce", partial(add_counts, nets=run.nets), [[block.counts for block in run.blocks]])
    rows = [(votes, candidates, round(percent, 4)) for votes, candidates, percent in at_least(counts)]
    write_rows(run.path / "votes.csv", ("min_votes", "candidates", "percent"), rows)
    _write_faults(run.path / "rejected.csv", run.rejected())
    if unread:
        _write_faults(run.path / "unread.csv", iter(unread))
    return counts


def _write_faults(path: Path, faults: Iterator[Fault]) -> None:
    tables = [
        pa.table([list(map(os.fsencode, each)) for each in zip(*chunk, strict=True)], ["path", "reason"])
        for chunk in iter(lambda: list(islice(faults, 10_000)), [])
    ]
    write_csv(path, ("path", "reason"), [pa.concat_tables(tables).sort_by("path")] if tables else [])


def second_opinion(pool: Pool, setting: Setting, entries: Sequence[Entry], everyone: bool) -> list[Entry]:
    """The entries with their image probabilities. Only files whose panels were not kept are read."""
    workload = sum(sum(entry.counts[not everyone :]) for entry in entries)
    done = {entry.name: entry for entry in entries}
    asked = [entry for entry in entries if any(entry.counts[not everyone :]) and entry.from_files]
    for final in (False, True):
        lacking = {}
        for _, result in pool.results([ImageJob(setting, entry, everyone, workload, final) for entry in asked]):
            done[result.entry.name] = result.entry
            lacking[result.entry.name] = result.lacking
        if not (asked := [entry for entry in asked if lacking.get(entry.name)]):
            break
        count = sum(lacking.values())
        if final:
            say(f"{count:,} candidates get no image probability, since their files could not be read")
        else:
            say(f"Reading {count:,} candidates whose panels were not kept; --images none spares this")
            batches = (list(group) for _, group in groupby(asked, lambda entry: entry.batch))
            list(pool.results([PanelJob(setting, batch, everyone) for batch in batches]))
    return list(done.values())


def write_shortlist(pool: Pool, run: Run, sifting: Sifting, everyone: bool) -> tuple[int, int]:
    """Write shortlist.csv and disagreements.csv, best first, and return their lengths."""
    schema = no_candidates(run, sifting).schema
    ranked, votes = sifting.table.select(schema.names), sifting.array("votes")
    listed = ranked.filter(votes >= run.shortlist_votes).cast(schema, safe=False)
    write_csv(run.path / "shortlist.csv", schema.names, [listed])
    if not run.has_images:
        return len(listed), 0
    gaps = opinion.disagreement(sifting.array("probability"), sifting.array("image_probability"))
    parts = [ranked.filter(gaps & (votes > 0)).cast(schema, safe=False)]
    if everyone:  # Sifting holds those with a vote, and here the images have judged the others too.
        for index, (rows, table) in enumerate(pool.map("reduce", _disputed_without_a_vote, run.blocks)):
            parts.append(annotated(table, run, sifting, index, rows))
    disputed = pa.concat_tables(parts).sort_by([("image_probability", "descending"), ("path", "ascending")])
    write_csv(run.path / "disagreements.csv", schema.names, [disputed])
    return len(listed), len(disputed)


def _disputed_without_a_vote(block: Block) -> tuple[NDArray[np.intp], pa.Table]:
    disputed = opinion.disagreement(block.probability(), block.image_probability())
    rows = np.flatnonzero(disputed & (block.votes() == 0))
    return rows, candidates_in(block, rows)
