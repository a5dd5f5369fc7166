"""From an old run's blocks to a new run, by the reduce of every other command."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from psrvote.arrays import Integers
from psrvote.columns import as_array, conformed, with_columns
from psrvote.job import HERE
from psrvote.store import ledger
from psrvote.store.block import Block
from psrvote.store.candidates import Store
from psrvote.store.committing import commit
from psrvote.store.database import database
from psrvote.store.folder import RunFolder
from psrvote.store.marks import HEADER_MARKS, Marks
from psrvote.store.migration import format_1, format_2
from psrvote.store.migration.old_run import OldCommand
from psrvote.store.plan import PLANNED_SCHEMA, Plan
from psrvote.store.reduce import Reduction
from psrvote.store.settings import Remembered
from psrvote.store.spool import spool
from psrvote.store.variables import ENTRY_SCHEMA, State
from psrvote.store.voting import vote

_FILES = f"""
    SELECT {ledger.VERSION}, min(state) AS state, max(score_count) AS score_count
    FROM files GROUP BY {ledger.VERSION} ORDER BY {ledger.VERSION}
"""

_SHARED = "SELECT {0} FROM entries WHERE stand_in GROUP BY {0} HAVING count(DISTINCT scores_mark) > 1"


def rebuild(
    folder: RunFolder, version: int, new: RunFolder, sift: Callable[[Store], Store], note_results: bool = False
) -> tuple[list[Path], bool]:
    """Make the run `new` of an old one. Returns the paths that it replaces, and whether it has all of theirs."""
    new.create()
    old = (format_1 if version == 1 else format_2).read_run(folder, new)
    if note_results and version == 1:
        format_1.note_results(folder, new)
    is_whole = not old.is_damaged
    for command in old.commands:
        work = new.new_work_folder()
        blocks = [block for block in old.blocks if block.scores.key == command.scores.key]
        plan = _plan(command, blocks, work / "files.arrow")
        reduction = Reduction(plan, new, _unambiguous(blocks, work), work)
        model = folder.model(command.model)
        store = vote(reduction.store(HERE, command.tallies), model if model.is_dir() else None, HERE)
        has_all = sum(store.record.tally["counts"]) + store.record.copies >= command.candidates
        complete = command.complete and has_all and not store.record.unread
        is_whole &= has_all
        commit(sift(store).changed(timings=command.timings, complete=complete), new, [])
        shutil.rmtree(work)
    stored = {command.scores.key for command in old.commands}
    for block in old.blocks:
        if block.scores.key in stored:
            block.path.unlink()
    if old.unfinished:
        _plan(old.unfinished, [], new.private / "plan-migrated.arrow").save(new)
    if latest := old.unfinished or next(reversed(old.commands), None):
        _remembered(latest).save(new, None, new.path)
    return old.replaced, is_whole


def _plan(command: OldCommand, blocks: Sequence[Block], path: Path) -> Plan:
    """The command's files, and as left out whatever else the blocks have."""
    with database(path.parent) as db:
        pieces = (page for block in blocks for page in block.pieces())
        spare = (with_columns(page, state=np.maximum(page["state"], State.LEFT_OUT)) for page in pieces)
        db.load("files", PLANNED_SCHEMA, (page for pages in (command.files, spare) for page in pages))
        spool(path, (conformed(page, PLANNED_SCHEMA) for page in db.pages(_FILES)), PLANNED_SCHEMA)
    return Plan(command.inputs, command.scores, 1, command.model, command.tallies[command.model], path)


def _remembered(command: OldCommand) -> Remembered:
    """Earlier releases remembered nothing, so the last command's settings are taken."""
    tally = command.tallies[command.model]
    remembered = Remembered.of_table(command.model, tally)
    # A run's own model also voted unasked, where the shipped one needed newer scores.
    was_chosen = re.search(r"--model[ =](?!shipped( |$))", tally["provenance"].get("command", ""))
    return remembered if was_chosen else replace(remembered, model=None)


@dataclass(frozen=True)
class _BlockWithoutSharedHeaders(Block):
    shared: dict[str, Marks]

    def entries(self, numbers: Integers) -> pa.Table:
        entries = super().entries(numbers)
        for name, shared in self.shared.items():
            is_shared = np.isin(entries[name], shared) & as_array(entries["stand_in"])
            entries = with_columns(entries, **{name: as_array(entries[name]) * ~is_shared})
        return entries


def _unambiguous(blocks: Sequence[Block], work: Path) -> list[Block]:
    """The blocks without the marks that several candidates share.

    A candidate with no id is later known by its header or, where beams have one header, by that and its name.
    """
    schema = pa.schema(map(ENTRY_SCHEMA.field, ("stand_in", "scores_mark", *HEADER_MARKS)))
    with database(work) as db:
        db.load("entries", schema, (block.every_entry() for block in blocks))
        shared = {name: as_array(db.table(_SHARED.format(name))[0]) for name in HEADER_MARKS}
    return [_BlockWithoutSharedHeaders(**vars(block), shared=shared) for block in blocks]
