"""The plan stage: from inputs to the batches that cover them."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats import SUFFIXES_IN_WORDS
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.score_tables import holds_scores
from psrvote.inputs.source import Source
from psrvote.inputs.spool import Spool
from psrvote.nets import Model
from psrvote.store.comparison import Comparison
from psrvote.store.plan import Batch, Selection, Weighed, cut, estimate, is_table, weigh
from psrvote_jobs.clusters.base import Cluster
from psrvote_jobs.console import Meter, counted, say
from psrvote_jobs.status import Status
from psrvote_jobs.workers.job import Setting

_ROUNDS_WORTH_EVENING = 4
_QUICK_BLOCK = 5000  # A worker that waits for another to finish one of these waits a second.
_PIECES = 4


def discover(inputs: Sequence[str], setting: Setting, model: Model) -> Discovery:
    discovery = Discovery(inputs, partial(holds_scores, model=model), avoid=setting.folder.path)
    for archive, members in discovery.members.items():
        raise UsageError(f"{min(members)}: a run takes whole archives, not their members; name {archive}")
    return discovery


def plan(
    discovery: Discovery, setting: Setting, cluster: Cluster, block_size: int, status: Status, store: bool = True
) -> Selection:
    """Select what the stored plan has of the inputs, and add batches for the rest."""
    comparison = Comparison(setting.plan, setting.scores)
    unplanned = comparison.unplanned(_watched(discovery, setting, status))
    fresh = Spool(unplanned, setting.folder.store if store else None, in_memory=200_000)
    found = comparison.new + comparison.changed + comparison.unchanged
    if not found and not discovery.unread:
        raise PsrvoteError(
            f"nothing to read: the inputs hold no candidate file ({SUFFIXES_IN_WORDS}) "
            f"and no archive; {discovery.passed_over:,} other files were passed over"
        )
    candidates = comparison.new_candidates
    weighed: Iterable[Weighed]
    if comparison.new + comparison.changed > _ROUNDS_WORTH_EVENING * cluster.capacity:
        weighed = weigh(fresh, block_size, slice_above=block_size)
    else:  # So few sources keep every worker busy only if archives are shared.
        weighed = list(weigh(fresh, block_size, slice_above=0))
        candidates = sum(count for _, count in weighed)
    runs = cut(weighed, even_size(candidates, block_size, cluster))
    batches = comparison.batches() + setting.plan.add(runs, block_size, store)
    line = f"Found {counted(found, 'file')}"
    if found != comparison.new:
        line += f": {comparison.new:,} new, {comparison.changed:,} changed or unread"
    say(line + (f"; passed over {discovery.passed_over:,} of other kinds" if discovery.passed_over else ""))
    if comparison.left_out:
        say(f"The table leaves out {counted(comparison.left_out, 'file')} of earlier commands, not among these inputs")
    return Selection(
        discovery.inputs, batches, discovery.unread, discovery.unread_count, os.environ.get("SLURM_JOB_ID")
    )


def even_size(candidates: int, block_size: int, cluster: Cluster) -> int:
    """With few blocks, a size that gives every worker the same number of them."""
    rounds = math.ceil(candidates / (block_size * cluster.capacity))
    if not 0 < rounds <= _ROUNDS_WORTH_EVENING or (rounds > 1 and block_size < _QUICK_BLOCK):
        return block_size
    return min(block_size, max(math.ceil(candidates / (rounds * cluster.capacity)), cluster.smallest_block))


def split(setting: Setting, selection: Selection, batch: Batch) -> tuple[Selection, list[Batch]]:
    """Put smaller batches in the place of one that outlasts its workers."""
    sources = [(source, estimate(source)) for _, source in setting.plan.selected_sources(batch)]
    size = math.ceil(sum(count for _, count in sources) / _PIECES)
    pieces = setting.plan.add(cut(sources, size), block_size=size)
    return replace(selection, batches=[each for each in selection.batches if each != batch] + pieces), pieces


def _watched(discovery: Discovery, setting: Setting, status: Status) -> Iterator[Source]:
    meter = Meter(status)
    for number, source in enumerate(discovery):
        if setting.score_set is None and not is_table(source):
            raise UsageError(
                f"{source.path}: the model was trained on a table's own columns, so it cannot vote on files; "
                "if the table held a known set, train with --scores"
            )
        if number % 1024 == 0:
            meter.show(0, 0, f"{number:,} files found")
        yield source
    meter.close()
