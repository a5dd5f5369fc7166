"""From whatever a user gives as labelled candidates to one set of examples."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.tables import Table
from psrvote.labelled.examples import PANELS, Examples, some
from psrvote.labelled.files import examples_of_files
from psrvote.labelled.listings import Listing, open_labels
from psrvote.labelled.score_tables import examples_of_table, holds_scores
from psrvote.nets import Model
from psrvote.nets.memory import content_keys
from psrvote.scores import PHYSICAL, get_score_set

Location = str | os.PathLike[str]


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
    tables = [place for place in places if isinstance(place, Table) and holds_scores(place, score_set, model)]
    parts = [examples_of_table(table, score_set, model, extra_columns) for table in tables]
    if naming_files := [place for place in places if place not in tables]:
        if extra_columns:
            raise UsageError(
                "--extra-column needs tables that hold the scores too; `psrvote export --scores` writes one"
            )
        if model is not None and model.score_set is None:
            model.check(PHYSICAL.name, None, ())
        # Files are scored to match the model or else, if they hold a known set, the tables beside them.
        if model is not None:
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
