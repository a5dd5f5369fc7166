"""Tables of scores as inputs: each row is a candidate that needs no scoring."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from psrvote.arrays import Floats
from psrvote.errors import PsrvoteError, UsageError
from psrvote.formats import ids
from psrvote.inputs.files import InputFile, check_unchanged, explain
from psrvote.inputs.scored import SCORED_SCHEMA, Kind, Scored
from psrvote.inputs.tables import is_parquet_name, open_table
from psrvote.inputs.tables.columns import columns_held, named_columns, path_column
from psrvote.inputs.tables.scores import ScoreTable, scores_for
from psrvote.inputs.tables.table import Rows
from psrvote.nets import Model


def holds_scores(path: str, model: Model) -> bool:
    """Whether a table has the model's scores. If not, it must name candidate files."""
    table = open_table(path)
    try:
        if model.input != "scores":
            raise UsageError(f"{path}: the model reads panels, and a table of scores has none")
        scores_for(table, model)
    except UsageError:
        if path_column(table) is None and len(table.columns) > 1:
            raise
        return False
    return True


def table_rows(number: int, file: InputFile, model: Model, width: int) -> Iterator[Scored]:
    """The wanted rows of a table, with `width` scores each. Those that its set has gained since are NaN."""
    position = 0
    kind, reason = Kind.PASSED_OVER, ""
    try:
        check_unchanged(file, os.stat(file.path))
        table = scores_for(open_table(file.path), model)
        if table.score_set and (held := named_columns(table.table, columns_held(table.table, table.score_set))):
            table = replace(table, columns=held)  # With those that the set has gained since the model was trained.
        position = max(row for row in table.table.entry_points() if row <= file.start)
        mark = _mark_of(table)
        for batch, scores, faults, summaries in table.batches(position):
            check_unchanged(file, os.stat(file.path))
            start, position = position, position + len(scores)
            if position <= file.start:
                continue
            entries = _paths_and_ids(table, batch, scores, mark, start) | _kinds(len(scores), faults, summaries)
            entries |= {"file": np.full(len(scores), number, np.int32), "position": np.arange(start, position)}
            if width > scores.shape[1]:
                scores = np.pad(scores, ((0, 0), (0, width - scores.shape[1])), constant_values=np.nan)
            rows = Scored.of(entries, scores, table.facts(batch), None).table
            yield Scored(rows[max(file.start - start, 0) : file.stop - start])
            if position >= file.stop:
                return
        if position > file.start:
            return
    except OSError as error:
        kind, reason = Kind.of_error(error), explain(error)
    # A last entry tells of the error, or shows that a table with no further rows has been read.
    last = os.fsencode(file.path), "", kind, os.fsencode(reason), number, max(position, file.start)
    entries = {name: [value] for name, value in zip(SCORED_SCHEMA.names, last, strict=True)}
    yield Scored.of(entries, np.zeros((1, width), np.float32), {}, None)


def slices(file: InputFile, most: int) -> list[tuple[InputFile, int]] | None:
    """A large Parquet table in parts of at least `most` rows, each with about its length. None if it has but one."""
    with suppress(PsrvoteError, OSError):  # It is for scoring to say what is wrong with it.
        starts = [file.start]
        for row in open_table(file.path).entry_points() if is_parquet_name(file.path) else ():
            if starts[-1] + most <= row < file.stop:
                starts.append(row)
        if len(starts) > 1:
            lengths = np.diff(starts).tolist()
            parts = (file._replace(start=start, stop=stop) for start, stop in pairwise([*starts, file.stop]))
            return list(zip(parts, [*lengths, lengths[-1]], strict=True))
    return None


def _mark_of(table: ScoreTable) -> int:
    """A number that tells tables apart by their first row."""
    first = next(table.table.batches(), None)
    return xxh3_64_intdigest(table.read(first)[0][:1].tobytes()) if first else 0


def _kinds(count: int, faults: dict[int, str], summaries: list[int]) -> dict[str, Any]:
    """Each row's `kind` and `reason`."""
    kinds = np.full(count, Kind.CANDIDATE, np.int8)
    if not faults and not summaries:
        return {"kind": kinds, "reason": pa.repeat(pa.scalar(b""), count)}
    reasons = [b""] * count
    for row, why in faults.items():
        kinds[row], reasons[row] = Kind.REJECTED, os.fsencode(why)
    for row in summaries:
        kinds[row], reasons[row] = Kind.PASSED_OVER, b"rows of totals"
    return {"kind": kinds, "reason": reasons}


def _paths_and_ids(table: ScoreTable, batch: Rows, scores: Floats, mark: int, start: int) -> dict[str, Any]:
    """Each row's path and id. One with no path of its own is called `TABLE#LINE`.

    Equal scores are not one candidate, for a table with few digits has them by chance. So the id comes from
    the row's path too or, if that is none or a bare name, from its place in a table that begins as this one does.
    """
    places = mark + np.arange(start, start + len(scores), dtype="<u8")
    placed = np.column_stack([places.view("<f4").reshape(-1, 2), scores])
    contents = placed.view(f"V{placed.strides[0]}").ravel().tolist()
    lines = pa.array(batch.lines).cast(pa.string()).cast(pa.binary())
    paths = pc.binary_join_element_wise(os.fsencode(table.table.path), lines, b"#")
    if table.path_column is not None:
        given = [os.fsencode(path).replace(b"\0", b"") for path in batch.paths(table.path_column)]
        contents = [path + row[8:] if b"/" in path else row for path, row in zip(given, contents, strict=True)]
        paths = pc.coalesce(pa.array([path or None for path in given], pa.binary()), paths)
    found = ids.ids_of(contents)
    id_column = table.table.find("id")
    if id_column is not None and table.table.find("votes") is not None:  # Our own export.
        own = pa.array([cell.encode(errors="replace") for cell in batch.texts(id_column)], pa.string())
        found = pc.if_else(pc.match_substring_regex(own, ids.PATTERN), own, found)
    return {"path": paths, "id": found}
