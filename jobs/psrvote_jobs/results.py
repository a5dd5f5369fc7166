"""The stages after the vote: the table, the second opinion and the shortlist."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psrvote.images import opinion
from psrvote.inputs.source import Fault
from psrvote.sifting.stage import Sifting
from psrvote.store import Block, Run
from psrvote.store.export import annotated, candidates_in, no_candidates
from psrvote.store.records import Entry, add_counts, at_least
from psrvote.tables import write_csv, write_rows
from psrvote_jobs.console import say
from psrvote_jobs.image_job import ImageJob
from psrvote_jobs.job import Setting
from psrvote_jobs.panel_job import PanelJob
from psrvote_jobs.pool import Pool

Rows = NDArray[np.intp]


def reduce(pool: Pool, run: Run, unread: Sequence[Fault]) -> list[int]:
    """Add up the blocks' counts, and write the table and the files that are not in it."""
    (counts,) = pool.map(
        "reduce", partial(add_counts, nets=run.nets), [[block.counts for block in run.blocks]]
    )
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
        for _, result in pool.results(
            [ImageJob(setting, entry, everyone, workload, final) for entry in asked]
        ):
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


def write_shortlist(pool: Pool, run: Run, sifting: Sifting | None) -> tuple[int, int]:
    """Write shortlist.csv and disagreements.csv, best first, and return their lengths."""
    blocks = [
        (index, block)
        for index, block in enumerate(run.blocks)
        if any(block.counts[run.shortlist_votes :]) or block.entry.images
    ]
    pick = partial(_pick, min_votes=run.shortlist_votes)
    tables = [no_candidates(run, sifting)]
    for (index, _), (rows, table) in zip(
        blocks, pool.map("reduce", pick, [block for _, block in blocks]), strict=True
    ):
        tables.append(annotated(table, run, sifting, index, rows))
    table = pa.concat_tables(tables).sort_by([("snr", "descending"), ("path", "ascending")])
    votes, probability = np.asarray(table["votes"]), np.asarray(table["probability"])
    image = np.asarray(table["image_probability"]) if run.has_images else np.full_like(probability, np.nan)
    order = np.lexsort((-opinion.rank(probability, image), -votes.astype(np.int16)))
    listed = order[votes[order] >= run.shortlist_votes]
    write_csv(run.path / "shortlist.csv", table.column_names, [table.take(listed)])
    disputed = order[opinion.disagreement(probability, image)[order]]
    if run.has_images:
        write_csv(run.path / "disagreements.csv", table.column_names, [table.take(disputed)])
    return len(listed), len(disputed)


def _pick(block: Block, min_votes: int) -> tuple[Rows, pa.Table]:
    chosen = block.votes() >= min_votes
    if block.entry.images:
        chosen |= opinion.disagreement(block.probability(), block.image_probability())
    rows = np.flatnonzero(chosen)
    return rows, candidates_in(block, rows)
