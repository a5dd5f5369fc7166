"""From whatever a user gives as labelled candidates to one set of examples."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.source import is_archive_name
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.files import measure_entries
from psrvote.labelled.listings import entries_of_folder, entries_of_table
from psrvote.labelled.reviewed import stored_scores
from psrvote.labelled.score_tables import Rows, holds_scores, read_score_table
from psrvote.nets import Model
from psrvote.nets.memory import content_keys
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.store.folder import LABELS, RunFolder
from psrvote.tables import Table, open_table

Location = str | os.PathLike[str]

_TABLES_IN_A_FOLDER = ("labels.csv", "scores.csv")


def load_examples(
    labelled: Location | Sequence[Location],
    score_set: str | None = None,
    *,
    model: Model | None = None,
    scratch: Path | None = None,
) -> Examples:
    """Read score tables, tables of paths and labels, and folders, scoring any files that they name.

    The scores are those that `model` votes on, or `score_set`, which may be "panels". With neither, a table
    gives what it holds and files give the physical scores. Panels wait on disk, in the folder `scratch`.
    """
    names = [os.fspath(each) for each in ([labelled] if isinstance(labelled, str | os.PathLike) else labelled)]
    score_set = model.score_set if model is not None else score_set
    places = [_open(name) for name in names]
    tables = [each for each in places if isinstance(each, Table) and holds_scores(each, score_set, model)]
    parts = [_from_table(table, score_set, model) for table in tables]
    if listings := [each for each in places if each not in tables]:
        if model is not None and model.score_set is None:
            model.check(PHYSICAL.name, None, ())
        like = model or (parts[0][0] if parts and parts[0][0].score_set else None)
        score_set = score_set or (like and like.score_set) or PHYSICAL.name
        columns = () if score_set == PANELS else (like or get_score_set(score_set)).columns
        parts.append(_from_files(listings, score_set, columns, scratch))
    examples = _join([part for part, _ in parts])
    if not len(examples.labels):
        raise UsageError(f"{some(names)}: no candidate has a label")
    if model is not None and model.score_set not in (None, PANELS):
        current = get_score_set(str(model.score_set))
        model.check(current.name, current.version, current.columns)

    def describe(row: int) -> str:
        for part, name_of in parts:
            if row < len(part.labels):
                return name_of(row)
            row -= len(part.labels)
        raise IndexError(row)

    return _note_twins(examples, describe)


def _open(name: str) -> Table | str:
    """A table, or the name of a folder or archive that has none."""
    path = Path(name)
    if RunFolder(path).exists() and not (path / LABELS).exists():
        raise UsageError(f"{name}: a run with no labels yet; give some with `psrvote review {name}`")
    if path.is_dir():
        return next((open_table(path / each) for each in _TABLES_IN_A_FOLDER if (path / each).is_file()), name)
    return name if is_archive_name(name) and path.is_file() else open_table(name)


def _from_table(table: Table, score_set: str | None, model: Model | None) -> tuple[Examples, Callable[[int], str]]:
    rows = read_score_table(table, score_set, model)
    _check_paths(table, rows)
    return rows.examples, lambda row: table.where(rows.lines[row])


def _from_files(
    listings: Sequence[Table | str], score_set: str, columns: tuple[str, ...], scratch: Path | None
) -> tuple[Examples, Callable[[int], str]]:
    tables = [each for each in listings if isinstance(each, Table)]
    stored = [each for table in tables for each in stored_scores(table, score_set, columns)]
    known = {path for each in stored for path in each.paths}
    entries, remarks = [], []
    for listing in listings:
        found, said = entries_of_folder(listing) if isinstance(listing, str) else entries_of_table(listing, known)
        if not found:
            raise UsageError(f"{getattr(listing, 'path', listing)}: no candidate has a label")
        entries += found
        remarks += said
    examples, paths = measure_entries(entries, stored, score_set, columns, scratch)
    return replace(examples, remarks=(*remarks, *examples.remarks)), paths.__getitem__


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
        remarks=tuple(remark for part in parts for remark in part.remarks),
    )


def _check_paths(table: Table, rows: Rows) -> None:
    first_row: dict[str, int] = {}
    labels = rows.examples.labels
    for row, path in enumerate(rows.paths or ()):
        # A base name alone may belong to several beams' candidates.
        if "/" in path and labels[first := first_row.setdefault(path, row)] != labels[row]:
            raise UsageError(f"conflicting labels for {path}: {table.where(rows.lines[first])} and {rows.lines[row]}")


def _note_twins(examples: Examples, describe: Callable[[int], str]) -> Examples:
    """Remark on equal rows with both labels. They stay, since a table with few digits has them by chance."""
    keys = content_keys(examples.inputs)
    both = np.intersect1d(keys[examples.labels], keys[~examples.labels])
    if not len(both):
        return examples
    twins = keys == keys[np.isin(keys, both)][0]
    yes, no = (describe(int(np.argmax(twins & members))) for members in (examples.labels, ~examples.labels))
    more = f"; {len(both) - 1:,} more such cases" if len(both) > 1 else ""
    remark = f"conflicting labels, both kept: a pulsar ({yes}) and a non-pulsar ({no}) are identical{more}"
    return replace(examples, remarks=(*examples.remarks, remark))
