"""Tables of scores as inputs: each row is a candidate that needs no scoring."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from psrvote.errors import UsageError
from psrvote.formats import ids
from psrvote.inputs.files import InputFile, absolute, check_unchanged, explain
from psrvote.inputs.scored import ENTRIES, Kind, Scored
from psrvote.inputs.tables import open_table
from psrvote.inputs.tables.columns import path_column
from psrvote.inputs.tables.scores import ScoreTable, open_scores, scores_for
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


def first_paths(path: str) -> list[str]:
    """Those that the first rows of a table name."""
    column = path_column(table := open_table(path))
    return [] if column is None else [absolute(cell, os.path.dirname(path)) for cell in table.head[column] if cell]


def table_rows(number: int, file: InputFile, model: Model, width: int) -> Iterator[Scored]:
    """The wanted rows of a table, with `width` scores each. Those that its set has gained since are NaN."""
    position, mark = 0, 0
    try:
        table = open_scores(_unchanged(file), model)
        for batch, scores, faults, summaries in table.batches():
            _unchanged(file)
            mark = mark or xxh3_64_intdigest(scores[:1].tobytes())
            start, position = position, position + len(scores)
            if position <= file.start:
                continue
            kinds, reasons = np.zeros(len(scores), np.int8), [b""] * len(scores)
            for row, why in faults.items():
                kinds[row], reasons[row] = Kind.REJECTED, os.fsencode(why)
            for row in summaries:
                kinds[row], reasons[row] = Kind.PASSED_OVER, b"rows of totals"
            entries = _name(table, batch, scores, mark, start) | {"kind": kinds, "reason": reasons}
            entries |= {"file": np.full(len(scores), number, np.int32), "position": np.arange(start, position)}
            if width > scores.shape[1]:
                scores = np.pad(scores, ((0, 0), (0, width - scores.shape[1])), constant_values=np.nan)
            yield Scored(
                Scored.of(entries, scores, table.facts(batch), None).table[
                    max(file.start - start, 0) : file.stop - start
                ]
            )
            if position >= file.stop:
                return
        kind, reason = Kind.PASSED_OVER, ""
    except OSError as error:
        kind, reason = Kind.of_error(error), explain(error)
    if (
        kind != Kind.PASSED_OVER or position <= file.start
    ):  # Every file has an entry, so that it is known to have been read.
        last = os.fsencode(file.path), "", kind, os.fsencode(reason), number, max(position, file.start)
        yield Scored.of(
            {name: [each] for name, each in zip(ENTRIES.names, last, strict=True)},
            np.zeros((1, width), np.float32),
            {},
            None,
        )


def _unchanged(file: InputFile) -> str:
    check_unchanged(file, os.stat(file.path))
    return file.path


def _name(table: ScoreTable, batch: Rows, scores: np.ndarray, mark: int, start: int) -> dict[str, pa.Array]:
    """Each row's path and id. One with no path of its own is called `TABLE#LINE`.

    Equal scores are not one candidate, for a table with few digits has them by chance. So the id comes from
    the row's path too or, if that is none or a bare name, from its place in a table that begins as this one does.
    """
    column = table.path_column
    given = [] if column is None else [os.fsencode(each).replace(b"\0", b"") for each in batch.paths(column)]
    places = np.column_stack(
        [(mark + np.arange(start, start + len(scores), dtype="<u8")).view("<f4").reshape(-1, 2), scores]
    )
    contents = places.view(f"V{places.strides[0]}").ravel().tolist()
    lines = pa.array(batch.lines).cast(pa.string()).cast(pa.binary())
    paths = pc.binary_join_element_wise(os.fsencode(table.table.path), lines, b"#")
    if given:
        contents = [path + row[8:] if b"/" in path else row for path, row in zip(given, contents, strict=True)]
        paths = pc.coalesce(pa.array([path or None for path in given], pa.binary()), paths)
    found = pa.array(ids.ids_of(contents), pa.string())
    if table.table.find("votes") is not None and (column := table.table.find("id")) is not None:  # Our own export.
        own = pa.array([each.encode(errors="replace") for each in batch.texts(column)], pa.string())
        found = pc.if_else(pc.match_substring_regex(own, ids.PATTERN), own, found)
    return {"path": paths, "id": found}
