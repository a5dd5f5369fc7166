"""The scores that a run already holds of the candidates that were labelled in it."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs import Scored
from psrvote.scores import SCORE_SETS
from psrvote.store import open_run
from psrvote.store.folder import RunFolder
from psrvote.tables import Table
from psrvote.tables.columns import path_column


def stored_scores(labels: Table, score_set: str, columns: Sequence[str]) -> Iterator[Scored]:
    """If the labels lie in a run on these scores, the rows of the candidates that they name."""
    folder, column = RunFolder(Path(labels.path).absolute().parent), path_column(labels)
    if column is None or score_set not in SCORE_SETS or not (folder.exists() and folder.table().exists()):
        return
    run = open_run(folder.path)
    if not run.record.holds(score_set, SCORE_SETS[score_set].version, columns):
        return
    named = {os.fsencode(path) for batch in labels.batches() for path in batch.paths(column)}
    seen: dict[str, bytes] = {}
    for block in run.blocks:
        if not (rows := [row for row, path in enumerate(block.raw_paths()) if path in named]):
            continue
        paths, scores = block.paths(rows), block.scores(rows)
        for path, values in zip(paths, map(np.ndarray.tobytes, scores), strict=True):
            if seen.setdefault(path, values) != values:
                raise UsageError(f"{labels.path}: {path} names several of the run's candidates; give them full paths")
        yield Scored(paths, block.sources(rows), scores, np.column_stack(list(block.facts(rows).values())), [])
