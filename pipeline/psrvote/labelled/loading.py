"""From whatever a user gives as labelled candidates to one set of examples."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs import Scored
from psrvote.inputs.files import is_archive_name, is_there
from psrvote.inputs.tables import Table, open_table
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.files import examples_of_files
from psrvote.labelled.labels import Label, without_disputes
from psrvote.labelled.listings import labels_of_folder, labels_of_table
from psrvote.labelled.reviewed import candidates_of, stored_scores
from psrvote.labelled.score_tables import examples_of_table, holds_scores
from psrvote.nets import Model
from psrvote.nets.memory import content_keys
from psrvote.run import open_run, stores_of
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.store.folder import LABELS, RunFolder
from psrvote.store.record import ScoreColumns

Location = str | os.PathLike[str]

_TABLES_IN_A_FOLDER = ("labels.csv", "scores.csv")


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
    names = [os.fspath(each) for each in ([labelled] if isinstance(labelled, str | os.PathLike) else labelled)]
    score_set = model.score_set if model is not None else score_set
    places = [_open(name) for name in names]
    tables = [each for each in places if isinstance(each, Table) and holds_scores(each, score_set, model)]
    parts = [examples_of_table(table, score_set, model, extra_columns) for table in tables]
    if listings := [each for each in places if each not in tables]:
        if extra_columns:
            raise UsageError(
                "--extra-column needs tables that hold the scores too; `psrvote export --scores` writes one"
            )
        if model is not None and model.score_set is None:
            model.check(PHYSICAL.name, None, ())
        like = model or (parts[0] if parts and parts[0].score_set else None)
        score_set = score_set or (like and like.score_set) or PHYSICAL.name
        columns = () if score_set == PANELS else (like or get_score_set(score_set)).columns
        parts.append(_from_files(listings, score_set, columns, scratch))
    examples = _join(parts)
    if not len(examples.labels):
        raise UsageError(f"{some(names)}: no candidate has a label")
    if model is not None and model.score_set not in (None, PANELS):
        current = get_score_set(str(model.score_set))
        model.check(current.name, current.version, current.columns)
    return _note_twins(examples)


def _open(name: str) -> Table | str:
    """A table, or the name of a folder or archive that has none."""
    path = Path(name)
    if RunFolder(path).exists() and not (path / LABELS).exists():
        raise UsageError(f"{name}: a run with no labels yet; give some with `psrvote review {name}`")
    if path.is_dir():
        return next((open_table(path / each) for each in _TABLES_IN_A_FOLDER if (path / each).is_file()), name)
    return name if is_archive_name(name) and path.is_file() else open_table(name)


def _from_files(
    listings: Sequence[Table | str], score_set: str, columns: tuple[str, ...], scratch: Path | None
) -> Examples:
    stored: list[Scored] = []

    def in_run(labels: list[Label], table: Table) -> dict[Label, Label]:
        """Labels that lie in a run take their scores from it, if it has the ones that are wanted."""
        if not (folder := RunFolder.named(Path(table.path).parent)) or not stores_of(folder):
            return {}
        run = open_run(folder.path)
        found = candidates_of(run, labels)
        if score_set != PANELS and run.store.scores.shared_with(
            ScoreColumns(score_set, get_score_set(score_set).version, columns)
        ):
            held = stored_scores(run, [row for _, row in found.values()])
            stored.append(
                Scored(held.table.filter(~np.isnan(held.scores[:, len(columns) - 1 : len(columns)]).all(axis=1)))
            )
        held_ids = {id_ for each in stored for id_ in each.ids}
        for now, _ in found.values():
            if now.id not in held_ids and not is_there(now.path):
                raise UsageError(
                    f"{now.path} is gone, and the run lacks the scores that are wanted; the model that made the run "
                    f"needs no more, so give {folder.model(run.model)} as --from or --model"
                )
        return {label: now for label, (now, _) in found.items()}

    labels, remarks = [], []
    for listing in listings:
        found, said = (
            labels_of_folder(listing)
            if isinstance(listing, str)
            else labels_of_table(listing, partial(in_run, table=listing))
        )
        if not found:
            raise UsageError(f"{getattr(listing, 'path', listing)}: no candidate has a label")
        labels += found
        remarks += said
    labels, said = without_disputes(labels)
    remarks += said
    examples = examples_of_files(labels, [each for each in stored if each.table], score_set, columns, scratch)
    return replace(examples, remarks=(*remarks, *examples.remarks))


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
