"""What has entered and left the shortlist since the last command that wrote one, and why."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from psrvote.atomic import write_atomically
from psrvote.errors import PsrvoteError
from psrvote.ids import is_provisional
from psrvote.run import Run, open_run
from psrvote.store.folder import RunFolder
from psrvote.store.reduce import Map

_LISTED = pa.schema({"id": pa.string(), "path": pa.binary(), "votes": pa.int8()})
_CHANGES = pa.schema(
    {
        "id": pa.string(),
        "path": pa.binary(),
        "change": pa.string(),
        "reason": pa.string(),
        "votes": pa.int8(),
        "earlier_votes": pa.int8(),
    }
)


def remember_shortlist(run: Run, shortlist: pa.Table) -> None:
    about = json.dumps({"model": run.model, "shortlist_votes": run.shortlist_votes})
    with write_atomically(_memo(run)) as partial, partial.open("wb") as file:
        pq.write_table(shortlist.select(_LISTED.names).cast(_LISTED).replace_schema_metadata({"about": about}), file)


def changes(run: Run, shortlist: pa.Table, map: Map) -> pa.Table:
    now = shortlist.select(_LISTED.names).cast(_LISTED)
    before = _LISTED.empty_table()
    about: dict[str, Any] = {"model": run.model, "shortlist_votes": run.shortlist_votes}
    with suppress(FileNotFoundError, pa.ArrowInvalid), _memo(run).open("rb") as file:
        before = pq.ParquetFile(file).read()
        about = json.loads(before.schema.metadata[b"about"])
    # Scoring its file again gives a candidate of release 0.1.0 its real id.
    key = "path" if any(is_provisional(each) for each in before["id"].to_pylist()) else "id"
    entered = now.filter(pc.invert(pc.is_in(now[key], before[key].combine_chunks())))
    left = before.filter(pc.invert(pc.is_in(before[key], now[key].combine_chunks())))

    def votes_in(other: Run | None, candidates: pa.Table) -> list[int | None]:
        found = other.find(key, candidates[key].combine_chunks(), map) if other else _LISTED.empty_table()
        return found["votes"].take(pc.index_in(candidates[key], found[key].combine_chunks())).to_pylist()

    def row(change: str, candidate: dict[str, Any], votes: int | None, earlier: int | None) -> dict[str, Any]:
        if votes is None or earlier is None:
            reason = "no longer among the inputs" if votes is None else "new candidate"
        else:
            reason = (
                "new model"
                if (votes >= about["shortlist_votes"]) != (earlier >= about["shortlist_votes"])
                else "new --min-votes"
            )
        return candidate | {"change": change, "reason": reason, "votes": votes, "earlier_votes": earlier}

    if about["model"] == run.model:  # Its votes are as they were, so it cannot tell which candidates are new.
        earlier = [votes if votes < about["shortlist_votes"] else None for votes in entered["votes"].to_pylist()]
    else:
        earlier = votes_in(_as_seen_by(run, about["model"]), entered)
    rows = [
        row("entered", each, each["votes"], votes) for each, votes in zip(entered.to_pylist(), earlier, strict=True)
    ]
    rows += [
        row("left", each, votes, each["votes"])
        for each, votes in zip(left.to_pylist(), votes_in(run, left), strict=True)
    ]
    return pa.Table.from_pylist(rows, _CHANGES)


def _as_seen_by(run: Run, model: str) -> Run | None:
    with suppress(PsrvoteError):
        return open_run(run.path, model)
    return None


def _memo(run: Run) -> Path:
    return RunFolder(run.path).private / "shortlist.parquet"
