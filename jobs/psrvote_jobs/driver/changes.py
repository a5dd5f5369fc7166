"""What has entered and left the shortlist since the last command that wrote one, and why."""

import json
import os
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, with_columns
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import lasting_id
from psrvote.job import Workers
from psrvote.run import Run, open_run
from psrvote.store.folder import RunFolder
from psrvote.store.variables import NOT_VOTED

_REASONS = ("no longer among the inputs", "new candidate", "new model", "new --min-votes")
_LISTED = pa.schema({"id": pa.string(), "path": pa.binary(), "votes": pa.int8()})


def remember_shortlist(run: Run, shortlist: pa.Table) -> None:
    listed = shortlist.select(_LISTED.names).cast(_LISTED).replace_schema_metadata({"about": json.dumps(_about(run))})
    with write_atomically(RunFolder(run.path).last_shortlist) as partial, partial.open("wb") as file:
        pq.write_table(listed, file, use_dictionary=False)


def changes(run: Run, shortlist: pa.Table, workers: Workers) -> pa.Table:
    """The rows of changes.csv."""
    before, about = _last_shortlist(run)
    place_before = pc.index_in(shortlist["id"], before["id"].combine_chunks())
    has_left = np.ones(len(before), bool)
    has_left[as_array(place_before.drop_null())] = False
    entered, left = shortlist.select([*_LISTED.names, "row"]).filter(place_before.is_null()), before.filter(has_left)

    # A candidate that has only got another id has neither left nor entered.
    rows_of_left = _rows_in(run, left, workers)
    left = left.filter(still_out := ~np.isin(rows_of_left, entered["row"]))
    entered = entered.filter(~np.isin(entered["row"], rows_of_left))

    least = about["shortlist_votes"]
    votes = np.append(entered["votes"], _votes_of(run, rows_of_left[still_out]))
    earlier = np.append(_earlier_votes(run, entered, about, workers), left["votes"])
    reason = np.select([votes == NOT_VOTED, earlier == NOT_VOTED, (votes >= least) != (earlier >= least)], [0, 1, 2], 3)
    return with_columns(
        pa.concat_tables(table.select(["id", "path"]).cast(_LISTED.remove(2)) for table in (entered, left)),
        change=pa.array(["entered", "left"]).take(np.repeat([0, 1], [len(entered), len(left)])),
        reason=pa.array(_REASONS).take(reason),
        votes=pa.array(votes, mask=votes == NOT_VOTED),
        earlier_votes=pa.array(earlier, mask=earlier == NOT_VOTED),
    )


def _about(run: Run) -> dict[str, Any]:
    return {"model": run.model, "shortlist_votes": run.shortlist_votes}


def _last_shortlist(run: Run) -> tuple[pa.Table, dict[str, Any]]:
    with suppress(FileNotFoundError, pa.ArrowInvalid), RunFolder(run.path).last_shortlist.open("rb") as file:
        listed = pq.ParquetFile(file).read(use_threads=False)
        return listed.replace_schema_metadata(), json.loads(listed.schema.metadata[b"about"])
    return _LISTED.empty_table(), _about(run)


def _earlier_votes(run: Run, entered: pa.Table, about: dict[str, Any], workers: Workers) -> Integers:
    """What the last command's model had given the candidates that have entered."""
    if about["model"] == run.model:
        # One model's votes stay as they were, so a candidate that has enough of them cannot have been there.
        votes = as_array(entered["votes"])
        return np.where(votes < about["shortlist_votes"], votes, NOT_VOTED)
    with suppress(PsrvoteError):
        earlier = open_run(run.path, about["model"])
        is_same_store = earlier.store.path == run.store.path
        return _votes_of(earlier, as_array(entered["row"]) if is_same_store else _rows_in(earlier, entered, workers))
    return np.full(len(entered), NOT_VOTED)


def _rows_in(run: Run, candidates: pa.Table, workers: Workers) -> Integers:
    """Each candidate's row, by its id or else by its path, or -1."""
    ids, paths = candidates["id"].to_pylist(), [os.fsdecode(path) for path in candidates["path"].to_pylist()]
    rows = dict(run.rows_of([id_ for id_ in ids if lasting_id(id_)], workers))
    rows |= dict(run.rows_of([path for id_, path in zip(ids, paths, strict=True) if not lasting_id(id_)], workers))
    return np.array([rows.get(id_, rows.get(path, -1)) for id_, path in zip(ids, paths, strict=True)], np.int64)


def _votes_of(run: Run, rows: Integers) -> Integers:
    votes = np.full(len(rows), NOT_VOTED)
    votes[rows >= 0] = as_array(run.read(["votes"], rows[rows >= 0])[0])
    return votes
