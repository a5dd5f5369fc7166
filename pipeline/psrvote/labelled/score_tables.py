"""Examples from a table of scores with a column of labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from psrvote.errors import UsageError
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.verdicts import VerdictReader
from psrvote.nets import Model
from psrvote.scores import get_score_set
from psrvote.tables.cells import PLOT_COLUMNS
from psrvote.tables.columns import (
    columns_held,
    label_column,
    match_columns,
    named_columns,
    own_score_columns,
    path_column,
    score_set_of,
)
from psrvote.tables.scores import ScoreTable, scores_for
from psrvote.tables.table import Table

_FEWEST_SCORES = 8
"""Beside paths that lead to files, fewer numbers than in the smallest score set only describe the files."""


@dataclass(frozen=True)
class Rows:
    """Examples, with what tells the user which is which."""

    examples: Examples
    lines: Sequence[int]
    paths: Sequence[str] | None


def holds_scores(table: Table, score_set: str | None, model: Model | None) -> bool:
    """Whether a table's own numbers are to be used, rather than the files that it names."""
    if table.find(*PLOT_COLUMNS) is not None:
        return False
    if (path := path_column(table)) is None:
        return True
    own = own_score_columns(table, label_column(table))
    if score_set == PANELS or not own:
        return False
    if model is not None and model.score_set is None:
        return True
    wanted = columns_held(table, get_score_set(score_set)) if score_set else None
    if named_columns(table, wanted) if wanted else score_set_of(table):
        return True
    folder = os.path.dirname(table.path)  # noqa: PTH120
    at_hand = any(os.path.lexists(os.path.join(folder, cell)) for cell in table.head[path] if cell)  # noqa: PTH118
    if table.find("votes") is not None:  # A run's export, to which labels were added.
        return False
    if wanted:
        return len(own) == len(wanted)
    return len(own) >= _FEWEST_SCORES or not at_hand


def read_score_table(table: Table, score_set: str | None, model: Model | None) -> Rows:
    """The columns that `model` votes on, or those of `score_set`, or else what the header shows."""
    if score_set == PANELS:
        raise UsageError(f"{table.path}: nets on panels need candidate files, and this table has no paths")
    reader = VerdictReader(table)
    remarks: list[str] = []
    if model is not None:
        chosen, names = scores_for(table, model), model.columns
    else:
        if score_set is None and (score_set := score_set_of(table)):
            remarks.append(f"{table.path}: holds the {score_set} scores")
        if score_set is None:
            columns = own_score_columns(table, reader.label_column)
            names = _own_names(table, columns)
            unused = [name for n, name in enumerate(table.columns) if name and n not in (*columns, reader.label_column)]
            remarks += [f"{table.path}: columns not used as scores: {some(unused, 8)}"] if unused else []
        else:
            names = columns_held(table, get_score_set(score_set))
            columns = match_columns(table, names, f"the set {score_set}", by_place=True)
        chosen = ScoreTable(table, columns)

    path = path_column(table)
    scores, labels = [np.empty((0, len(names)), np.float32)], [np.empty(0, bool)]
    sources: list[str] = []
    lines: list[int] = []
    paths: list[str] = []
    for batch in table.batches():
        for row, length in batch.lengths.items():
            raise UsageError(f"{table.where(batch.lines[row])}: {table.describe_length(length)}")
        verdicts = reader.read(batch)
        values, faults = chosen.read(batch)
        if faulty := faults.keys() & set(verdicts.rows.tolist()):
            row = min(faulty)
            raise UsageError(f"{table.where(batch.lines[row])}: {faults[row].removeprefix('corrupt: ')}")
        scores.append(values[verdicts.rows])
        labels.append(verdicts.labels)
        sources += verdicts.sources
        lines += batch.lines[verdicts.rows].tolist()
        if path is not None:
            paths += map(batch.paths(path).__getitem__, verdicts.rows.tolist())
    examples = Examples(
        np.concatenate(scores), np.concatenate(labels), sources, score_set, names, (*remarks, *reader.remarks())
    )
    return Rows(examples, lines, None if path is None else paths)


def _own_names(table: Table, columns: Sequence[int]) -> tuple[str, ...]:
    if not columns:
        raise UsageError(f"{table.path}: neither columns of scores nor a column of paths")
    names = tuple(table.columns[column] for column in columns)
    if not table.has_header or all(map(str.isdigit, names)):
        return tuple(f"column_{place + 1}" for place in range(len(columns)))
    for name in names:
        table.find(name)  # Refuses a name that is there twice.
    return tuple(name.encode(errors="surrogateescape").decode(errors="replace") for name in names)
