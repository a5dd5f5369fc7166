"""From whatever a user gives as labelled candidates to one set of examples. Tables of scores are read here."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.tables import Table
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
from psrvote.labelled.examples import PANELS, Examples, examples_of_files
from psrvote.labelled.labels import Label, LabelReader, some
from psrvote.labelled.listings import Listing, open_labels
from psrvote.nets import Model
from psrvote.nets.memory import content_keys
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.store.folder import RunFolder

Location = str | os.PathLike[str]

_FEWEST_SCORES = 8
"""Beside paths that lead to files, fewer numbers than in the smallest score set only describe the files."""


def load_examples(
    labelled: Location | Sequence[Location],
    score_set: str | None = None,
    *,
    model: Model | None = None,
    scratch: Path | None = None,
    extra_columns: Sequence[str] = (),
) -> Examples:
    """Read score tables, tables of paths and labels, and folders, scoring any files that they name.

    The scores are those that `model` votes on, or `score_set`, which may be "panels". With neither, a table
    gives what it holds and files give the physical scores. Panels wait on disk, in the folder `scratch`.
    `extra_columns` names columns of a table to train on beside a set's.
    """
    if isinstance(labelled, str | os.PathLike):
        labelled = [labelled]
    if model is not None:
        score_set = model.score_set
    names = [os.fspath(place) for place in labelled]
    places = list(map(open_labels, names))
    tables = [place for place in places if isinstance(place, Table) and _holds_scores(place, score_set, model)]
    parts = [_examples_of_table(table, score_set, model, extra_columns) for table in tables]
    if naming_files := [place for place in places if place not in tables]:
        if extra_columns:
            raise UsageError(
                "--extra-column needs tables that hold the scores too; `psrvote export --scores` writes one"
            )
        # Files are scored to match the model or else, if they hold a known set, the tables beside them.
        if model is not None:
            if score_set is None:
                model.check(PHYSICAL.name, None, ())
            score_set, columns = score_set or PHYSICAL.name, model.columns
        elif parts and parts[0].score_set:
            score_set, columns = parts[0].score_set, parts[0].columns
        else:
            score_set = score_set or PHYSICAL.name
            columns = () if score_set == PANELS else get_score_set(score_set).columns
        listings = list(map(Listing.read, naming_files))
        parts.append(examples_of_files(listings, score_set, () if score_set == PANELS else columns, scratch))
    examples = _join(parts)
    if not len(examples.labels):
        raise UsageError(f"{some(names)}: no candidate has a label")
    if model is not None and model.score_set not in (None, PANELS):
        current = get_score_set(str(model.score_set))
        model.check(current.name, current.version, current.columns)
    return _note_twins(examples)


def _join(parts: Sequence[Examples]) -> Examples:
    first = parts[0]
    if len(parts) == 1:
        return first
    if any((part.score_set, part.columns) != (first.score_set, first.columns) for part in parts):
        raise UsageError("the labelled candidates do not all have the same columns of scores")
    return replace(
        first,
        inputs=np.concatenate([part.inputs for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        sources=[source for part in parts for source in part.sources],
        origins=[origin for part in parts for origin in part.origins],
        remarks=tuple(remark for part in parts for remark in part.remarks),
    )


def _note_twins(examples: Examples) -> Examples:
    """Remark on equal rows with both labels. They stay, since a table with few digits has them by chance."""
    keys = content_keys(examples.inputs)
    both = np.intersect1d(keys[examples.labels], keys[~examples.labels])
    if not len(both):
        return examples
    twins = keys == keys[np.isin(keys, both)][0]
    yes, no = (examples.origins[int(np.argmax(twins & members))] for members in (examples.labels, ~examples.labels))
    more = f"; {len(both) - 1:,} more such cases" if len(both) > 1 else ""
    remark = f"conflicting labels, both kept: a pulsar ({yes}) and a non-pulsar ({no}) are identical{more}"
    return replace(examples, remarks=(*examples.remarks, remark))


def _holds_scores(table: Table, score_set: str | None, model: Model | None) -> bool:
    """Whether a table's own numbers are to be used, rather than the files that it names."""
    lies_in_a_run = RunFolder.named(os.path.dirname(table.path)) is not None
    if lies_in_a_run and table.find("id") is not None and not score_set_of(table):
        return False
    from_review = table.find("verdict") is not None and table.find("format_version") is not None
    if from_review or table.find(*PLOT_COLUMNS) is not None:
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
    if table.find("votes") is not None:  # A run's export, to which labels were added.
        return False
    if wanted:
        return len(own) == len(wanted)
    folder = os.path.dirname(table.path)
    at_hand = any(os.path.lexists(os.path.join(folder, cell)) for cell in table.head[path] if cell)
    return len(own) >= _FEWEST_SCORES or not at_hand


def _examples_of_table(table: Table, score_set: str | None, model: Model | None, extra: Sequence[str]) -> Examples:
    """The labelled rows, with the columns that `model` votes on or else those that `_chosen_columns` gives."""
    if score_set == PANELS:
        raise UsageError(f"{table.path}: nets on panels need candidate files, and this table has no paths")
    reader, remarks = LabelReader(table), list[str]()
    if model is not None:
        chosen, names = scores_for(table, model), model.columns
    else:
        score_set, columns = _chosen_columns(table, reader.label_column, score_set, extra, remarks)
        chosen = ScoreTable(table, columns)
        names = columns_held(table, get_score_set(score_set)) if score_set else _own_names(table, columns)

    scores, labels, undecided = [np.empty((0, len(names)), np.float32)], list[Label](), list[Label]()
    for batch, values, faults, totals in chosen.batches():
        for row in batch.lengths.keys() - totals:
            raise UsageError(f"{table.where(batch.lines[row])}: {table.describe_length(batch.lengths[row])}")
        rows, read = np.delete(np.arange(len(values)), totals).tolist(), reader.read(batch.without(totals))
        decided = {}
        for row, label in zip(rows, read, strict=True):
            if label.is_pulsar is None:
                undecided.append(label)
            else:
                decided[row] = label
        for row in sorted(faults.keys() & decided.keys()):
            raise UsageError(f"{table.where(batch.lines[row])}: {faults[row].removeprefix('corrupt: ')}")
        scores.append(values[list(decided)])
        labels += decided.values()
        remarks += [f"{table.where(batch.lines[row])}: left out a row of totals" for row in totals]
    remarks += reader.remarks(undecided)
    _check_conflicts(labels)
    are_pulsars = np.array([label.is_pulsar for label in labels], bool)
    sources, origins = [label.source for label in labels], [label.origin for label in labels]
    return Examples(np.concatenate(scores), are_pulsars, sources, score_set, names, origins, tuple(remarks))


def _chosen_columns(
    table: Table, label: int, score_set: str | None, extra: Sequence[str], remarks: list[str]
) -> tuple[str | None, list[int]]:
    """The columns of `score_set` and `extra`, or else what the header shows; and their set, if they are one."""
    if score_set is None and (score_set := score_set_of(table)):
        remarks.append(f"{table.path}: holds the {score_set} scores")
    columns = own = own_score_columns(table, label)
    if score_set is not None:
        names = columns_held(table, get_score_set(score_set))
        columns = match_columns(table, names, f"the set {score_set}", by_place=True)
    if extra:
        added = match_columns(table, extra, "--extra-column", by_place=False)
        columns, score_set = list(dict.fromkeys([*columns, *added])), None
    others = own if score_set else [column for column in range(len(table.columns)) if column != label]
    if unused := [table.columns[column] for column in others if table.columns[column] and column not in columns]:
        remarks.append(f"{table.path}: columns not used as scores, unless --extra-column names them: {some(unused, 8)}")
    return score_set, columns


def _check_conflicts(labels: Sequence[Label]) -> None:
    first_of: dict[str, Label] = {}
    for label in labels:
        # A base name alone may belong to several beams' candidates.
        if "/" in label.path and (first := first_of.setdefault(label.path, label)).is_pulsar != label.is_pulsar:
            raise UsageError(f"conflicting labels for {label.path}: {first.origin} and {label.line}")


def _own_names(table: Table, columns: Sequence[int]) -> tuple[str, ...]:
    if not columns:
        raise UsageError(f"{table.path}: neither columns of scores nor a column of paths")
    names = tuple(table.columns[column] for column in columns)
    if not table.has_header or all(map(str.isdigit, names)):
        return tuple(f"column_{place + 1}" for place in range(len(columns)))
    for name in names:
        table.find(name)  # Refuses a name that is there twice.
    return tuple(name.encode(errors="surrogateescape").decode(errors="replace") for name in names)
