"""Examples from a table of scores with a column of labels."""

import os
from collections.abc import Sequence

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.tables.cells import PLOT_COLUMNS
from psrvote.inputs.tables.columns import (
    columns_held,
    label_column,
    match_columns,
    named_columns,
    own_score_columns,
    path_column,
    score_set_of,
)
from psrvote.inputs.tables.scores import ScoreTable, scores_for
from psrvote.inputs.tables.table import Table
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.labels import Label, LabelReader
from psrvote.nets import Model
from psrvote.scores import get_score_set
from psrvote.store.folder import RunFolder

_FEWEST_SCORES = 8
"""Beside paths that lead to files, fewer numbers than in the smallest score set only describe the files."""


def holds_scores(table: Table, score_set: str | None, model: Model | None) -> bool:
    """Whether a table's own numbers are to be used, rather than the files that it names."""
    by_id = table.find("id") is not None and RunFolder.named(os.path.dirname(table.path)) and not score_set_of(table)
    if by_id or table.find(*PLOT_COLUMNS) is not None or None not in map(table.find, ("verdict", "format_version")):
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
    folder = os.path.dirname(table.path)
    at_hand = any(os.path.lexists(os.path.join(folder, cell)) for cell in table.head[path] if cell)
    if table.find("votes") is not None:  # A run's export, to which labels were added.
        return False
    if wanted:
        return len(own) == len(wanted)
    return len(own) >= _FEWEST_SCORES or not at_hand


def examples_of_table(table: Table, score_set: str | None, model: Model | None, extra: Sequence[str]) -> Examples:
    """The columns that `model` votes on, or those of `score_set` and `extra`, or else what the header shows."""
    if score_set == PANELS:
        raise UsageError(f"{table.path}: nets on panels need candidate files, and this table has no paths")
    reader = LabelReader(table, path_column(table))
    remarks: list[str] = []
    if model is not None:
        chosen, names = scores_for(table, model), model.columns
    else:
        if score_set is None and (score_set := score_set_of(table)):
            remarks.append(f"{table.path}: holds the {score_set} scores")
        columns = own = own_score_columns(table, reader.column)
        if score_set is not None:
            names = columns_held(table, get_score_set(score_set))
            columns = match_columns(table, names, f"the set {score_set}", by_place=True)
        if extra:
            added = match_columns(table, extra, "--extra-column", by_place=False)
            columns, score_set = list(dict.fromkeys([*columns, *added])), None
        names = names if score_set else _own_names(table, columns)
        others = own if score_set else [n for n in range(len(table.columns)) if n != reader.column]
        if unused := [table.columns[n] for n in others if table.columns[n] and n not in columns]:
            remarks.append(
                f"{table.path}: columns not used as scores, unless --extra-column names them: {some(unused, 8)}"
            )
        chosen = ScoreTable(table, columns)

    scores, labels = [np.empty((0, len(names)), np.float32)], list[Label]()
    for batch, values, faults, summaries in chosen.batches():
        for row in batch.lengths.keys() - summaries:
            raise UsageError(f"{table.where(batch.lines[row])}: {table.describe_length(batch.lengths[row])}")
        kept = np.delete(np.arange(len(values)), summaries)
        found = {kept[row]: label for row, label in reader.read(batch.without(summaries))}
        for row in sorted(faults.keys() & found.keys()):
            raise UsageError(f"{table.where(batch.lines[row])}: {faults[row].removeprefix('corrupt: ')}")
        scores.append(values[list(found)])
        labels += found.values()
        remarks += [f"{table.where(batch.lines[row])}: left out a row of totals" for row in summaries]
    first_of: dict[str, Label] = {}
    for label in labels:
        # A base name alone may belong to several beams' candidates.
        if "/" in label.path and (first := first_of.setdefault(label.path, label)).is_pulsar != label.is_pulsar:
            raise UsageError(f"conflicting labels for {label.path}: {first.origin} and {label.origin.split()[-1]}")
    are_pulsars, sources = np.array([each.is_pulsar for each in labels], bool), [each.source for each in labels]
    origins = [each.origin for each in labels]
    return Examples(
        np.concatenate(scores), are_pulsars, sources, score_set, names, origins, (*remarks, *reader.remarks())
    )


def _own_names(table: Table, columns: Sequence[int]) -> tuple[str, ...]:
    if not columns:
        raise UsageError(f"{table.path}: neither columns of scores nor a column of paths")
    names = tuple(table.columns[column] for column in columns)
    if not table.has_header or all(map(str.isdigit, names)):
        return tuple(f"column_{place + 1}" for place in range(len(columns)))
    for name in names:
        table.find(name)  # Refuses a name that is there twice.
    return tuple(name.encode(errors="surrogateescape").decode(errors="replace") for name in names)
