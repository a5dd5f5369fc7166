"""Tables of scores as inputs: each row is a candidate that needs no scoring."""

import os
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.reading import check_unchanged
from psrvote.inputs.scored import Rejection, Scored
from psrvote.inputs.source import Source
from psrvote.nets import Model
from psrvote.scores.facts import FACTS
from psrvote.tables import open_table
from psrvote.tables.columns import path_column
from psrvote.tables.scores import open_scores, scores_for


def holds_scores(path: str, model: Model) -> bool:
    """Whether a table has the model's scores. If not, it must name candidate files."""
    table = open_table(path)
    try:
        if model.input != "scores":
            raise UsageError(f"{path}: the model reads panels, and a table of scores has none")
        scores_for(table, model)
    except UsageError:
        if path_column(table) is None and len(table.columns) > 1:
            raise
        return False
    return True


def table_blocks(number: int, source: Source, model: Model, rows: int) -> Iterator[Scored]:
    """A table's rows, `rows` at a time. One that has no path of its own is called `TABLE#LINE`."""
    check_unchanged(source, os.stat(source.path))  # noqa: PTH116
    for block in open_scores(source.path, model).blocks(rows):
        check_unchanged(source, os.stat(source.path))  # noqa: PTH116
        given = block.paths or [""] * len(block.lines)
        paths = [
            path.replace("\0", "") or f"{source.path}#{line}"
            for path, line in zip(given, block.lines.tolist(), strict=True)
        ]
        rejections = [Rejection(number, paths[row], why) for row, why in sorted(block.faults.items())]
        facts = np.full((len(paths), len(FACTS)), np.nan)
        for name, values in block.facts.items():
            facts[:, FACTS.index(name)] = values
        scores = block.scores
        if rejections:
            sound = ~np.isin(np.arange(len(paths)), list(block.faults))
            paths, scores, facts = list(compress(paths, sound)), scores[sound], facts[sound]
        yield Scored(paths, np.full(len(paths), number, np.int32), scores, facts, rejections)


def joined(parts: Sequence[Scored], columns: int) -> Scored:
    """Several tables' rows as one block. A score that the set has gained since a table was written is NaN."""
    scores, row = np.full((sum(len(part.paths) for part in parts), columns), np.nan, np.float32), 0
    for part in parts:
        scores[row : row + len(part.paths), : part.scores.shape[1]] = part.scores
        row += len(part.paths)
    return Scored(
        [path for part in parts for path in part.paths],
        np.concatenate([np.empty(0, np.int32), *(part.sources for part in parts)]),
        scores,
        np.concatenate([np.empty((0, len(FACTS))), *(part.facts for part in parts)]),
        [rejection for part in parts for rejection in part.rejections],
    )
