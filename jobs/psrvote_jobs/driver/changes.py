"""What has entered and left the shortlist since the last command that wrote one, and why."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from psrvote.arrays import Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, with_columns
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import PROVISIONAL
from psrvote.run import Run, open_run
from psrvote.store.folder import RunFolder
from psrvote.store.reduce import Map
from psrvote.store.variables import NOT_VOTED

_REASONS = ("no longer among the inputs", "new candidate", "new model", "new --min-votes")
_LISTED = pa.schema({"id": pa.string(), "path": pa.binary(), "votes": pa.int8()})


def remember_shortlist(run: Run, shortlist: pa.Table) -> None:
    about = json.dumps({"model": run.model, "shortlist_votes": run.shortlist_votes})
    with write_atomically(_memo(run)) as partial, partial.open("wb") as file:
        pq.write_table(shortlist.select(_LISTED.names).cast(_LISTED).replace_schema_metadata({"about": about}), file)


def changes(run: Run, shortlist: pa.Table, map: Map) -> pa.Table:
    now = shortlist.select(_LISTED.names).cast(_LISTED)
    before = _LISTED.empty_table()
    about: dict[str, Any] = {"model": run.model, "shortlist_votes": run.shortlist_votes}
    with suppress(FileNotFoundError, pa.ArrowInvalid), _memo(run).open("rb") as file:
        before = pq.ParquetFile(file).read(use_threads=False)
        about = json.loads(before.schema.metadata[b"about"])
    # Scoring its file again gives a candidate of release 0.1.0 its real id.
    key = "path" if pc.any(pc.starts_with(before["id"], PROVISIONAL)).as_py() else "id"
    entered = now.filter(pc.invert(pc.is_in(now[key], before[key].combine_chunks())))
    left = before.filter(pc.invert(pc.is_in(before[key], now[key].combine_chunks())))

    def votes_in(other: Run | None, candidates: pa.Table) -> Integers:
        found = other.find(key, candidates[key].combine_chunks(), map) if other else _LISTED.empty_table()
        return as_array(found["votes"].take(pc.index_in(candidates[key], found[key].combine_chunks())), NOT_VOTED)

    least, new = about["shortlist_votes"], as_array(entered["votes"])
    # One model's votes stay as they were, so a candidate that has enough of them cannot have been there.
    old = (
        np.where(new < least, new, NOT_VOTED)
        if about["model"] == run.model
        else votes_in(_as_seen_by(run, about["model"]), entered)
    )
    votes, earlier = np.append(new, votes_in(run, left)), np.append(old, left["votes"])
    reason = np.select([votes == NOT_VOTED, earlier == NOT_VOTED, (votes >= least) != (earlier >= least)], [0, 1, 2], 3)
    return with_columns(
        pa.concat_tables([entered, left]).drop(["votes"]),
        change=pa.array(["entered", "left"]).take(np.repeat([0, 1], [len(entered), len(left)])),
        reason=pa.array(_REASONS).take(reason),
        votes=pa.array(votes, mask=votes == NOT_VOTED),
        earlier_votes=pa.array(earlier, mask=earlier == NOT_VOTED),
    )


def _as_seen_by(run: Run, model: str) -> Run | None:
    with suppress(PsrvoteError):
        return open_run(run.path, model)
    return None


def _memo(run: Run) -> Path:
    return RunFolder(run.path).private / "shortlist.parquet"
