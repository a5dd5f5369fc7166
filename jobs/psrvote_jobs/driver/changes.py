"""What has entered and left the shortlist since the last command that wrote one, whose status has changed, and why."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_128

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, with_columns
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import lasting_id
from psrvote.job import Workers
from psrvote.run import Run, open_run
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.status import INTERFERENCE, NEW, UNCHECKED
from psrvote.store.folder import RunFolder
from psrvote.store.variables import NOT_VOTED

_REASONS = ("no longer among the inputs", "new candidate", "new model", "new --min-votes")
_LISTED = pa.schema({"id": pa.string(), "path": pa.binary(), "votes": pa.int8()})

_ROW = pa.schema(
    {
        **{"id": pa.string(), "path": pa.binary(), "change": pa.string(), "reason": pa.string()},
        **dict.fromkeys(("votes", "earlier_votes"), pa.int8()),
        **dict.fromkeys(("group", "status", "earlier_status"), pa.string()),
        "rank": pa.int32(),
    }
)
CHANGE_COLUMNS = _ROW.names
ENTERED, LEFT, STATUS = "entered", "left", "status"


def remember_shortlist(run: Run, shortlist: pa.Table, changes_name: str | None = None) -> None:
    """`changes_name` is that under which the history has the changes that led to it."""
    about = json.dumps(_about(run) | {"changes": changes_name})
    listed = shortlist.select(_LISTED.names).cast(_LISTED).replace_schema_metadata({"about": about})
    with write_atomically(RunFolder(run.path).last_shortlist) as partial, partial.open("wb") as file:
        pq.write_table(listed, file, use_dictionary=False)


def name_of_last_changes(folder: RunFolder) -> str | None:
    return _last_shortlist(folder)[1].get("changes")


def changes(run: Run, sifting: Sifting, earlier_groups: pa.Table | None, workers: Workers) -> pa.Table:
    """The rows of changes.csv."""
    before, about = _last_shortlist(RunFolder(run.path))
    about = _about(run) | about
    kinds = [_of_the_shortlist(run, sifting.shortlist, before, about, workers)]
    if earlier_groups is not None:
        kinds.append(_of_statuses(run, sifting, earlier_groups, about))
    rows = pa.concat_tables(kinds, promote_options="default")
    member = pc.index_in(rows["id"], sifting.table["id"].combine_chunks())
    rows = with_columns(rows, **{name: sifting.table[name].take(member) for name in ("group", "status", "rank")})
    return pa.concat_tables([_ROW.empty_table(), rows], promote_options="permissive").cast(_ROW)


def _of_statuses(run: Run, sifting: Sifting, earlier: pa.Table, about: dict[str, Any]) -> pa.Table:
    """A row for each earlier group whose status is now another, even if it has become part of a larger group."""
    ids = sifting.table["id"].combine_chunks()
    member = pc.coalesce(pc.index_in(earlier["id"], ids), pc.index_in(earlier["group"], ids))
    has_changed = pc.not_equal(sifting.table["status"].take(member), earlier["status"])
    rows = sifting.table.select([*_LISTED.names, "status", "rank", "group_size"]).take(member.filter(has_changed))
    earlier = earlier.filter(has_changed)

    now, then = as_array(rows["status"]), as_array(earlier["status"])
    is_crowding = np.isin(now, [NEW, UNCHECKED]) & (then == INTERFERENCE)
    is_crowding |= np.isin(then, [NEW, UNCHECKED]) & (now == INTERFERENCE)
    causes = {
        "new catalogue": ~is_crowding & (about["catalogues"] != _about(run)["catalogues"]),
        "new detections": as_array(rows["group_size"]) > as_array(earlier["detections"]),
        "new model": np.full(len(rows), about["model"] != run.model),
    }
    return with_columns(
        rows.select(_LISTED.names).cast(_LISTED),
        change=pa.repeat(STATUS, len(rows)),
        reason=pa.array(np.select(list(causes.values()), list(causes), "other candidates"), pa.string()),
        earlier_status=earlier["status"],
    ).take(pc.sort_indices(rows["rank"]))


def _of_the_shortlist(
    run: Run, shortlist: pa.Table, before: pa.Table, about: dict[str, Any], workers: Workers
) -> pa.Table:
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
        change=pa.array([ENTERED, LEFT]).take(np.repeat([0, 1], [len(entered), len(left)])),
        reason=pa.array(_REASONS).take(reason),
        votes=pa.array(votes, pa.int8(), mask=votes == NOT_VOTED),
        earlier_votes=pa.array(earlier, pa.int8(), mask=earlier == NOT_VOTED),
    )


def _about(run: Run) -> dict[str, Any]:
    catalogues = xxh3_128()
    for copy in RunFolder(run.path).kept_catalogues():  # Each is a file, or a folder of par files.
        for path in filter(Path.is_file, [copy, *sorted(copy.rglob("*"))]):
            catalogues.update(path.read_bytes())
    return {"model": run.model, "shortlist_votes": run.shortlist_votes, "catalogues": catalogues.hexdigest()}


def _last_shortlist(folder: RunFolder) -> tuple[pa.Table, dict[str, Any]]:
    with suppress(FileNotFoundError, pa.ArrowInvalid), folder.last_shortlist.open("rb") as file:
        listed = pq.ParquetFile(file).read(use_threads=False)
        return listed.replace_schema_metadata(), json.loads(listed.schema.metadata[b"about"])
    return _LISTED.empty_table(), {}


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
