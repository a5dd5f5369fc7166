"""The scores that a run already holds of the candidates that were labelled in it."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.inputs import Scored
from psrvote.scores import SCORE_SETS
from psrvote.sifting.outcome import open_sifting
from psrvote.store import open_run
from psrvote.store.folder import RunFolder, scores_key
from psrvote.tables import Table
from psrvote.tables.columns import path_column


def stored_scores(labels: Table, score_set: str) -> Iterator[Scored]:
    """If the labels lie in a run on these scores, the rows of those that its review page can show."""
    folder, column = RunFolder(Path(labels.path).absolute().parent), path_column(labels)
    if column is None or score_set not in SCORE_SETS or not (folder.exists() and folder.table().exists()):
        return
    run, chosen = open_run(folder.path), SCORE_SETS[score_set]
    if run.record.scores != scores_key(chosen.name, chosen.version, chosen.columns):
        return
    if (sifting := open_sifting(run)) is None:
        return
    named = [os.fsencode(path) for batch in labels.batches() for path in batch.paths(column)]
    found = np.asarray(pc.is_in(sifting.table["path"], pa.array(named, pa.large_binary())))
    blocks, rows = sifting.array("block")[found], sifting.array("row")[found]
    for index in np.unique(blocks):
        block, wanted = run.blocks[index], np.sort(rows[blocks == index])
        facts = np.column_stack(list(block.facts(wanted).values()))
        yield Scored(block.paths(wanted), block.sources(wanted), block.scores(wanted), facts, [])
