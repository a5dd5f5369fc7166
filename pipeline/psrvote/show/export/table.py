"""A run's candidates as a table: the columns of the shortlist and of exports."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array, as_unicode, with_columns
from psrvote.inputs.tables.cells import RESULT_COLUMNS, plain_name
from psrvote.inputs.tables.columns import SCORE_PREFIX
from psrvote.labelled.reviewed import RunLabels
from psrvote.run import Run
from psrvote.scores.facts import FROM_REFINING, extra_heading
from psrvote.sifting.galaxy import GALACTIC_COLUMNS, along_sight_lines
from psrvote.sifting.outcome import Sifting

if TYPE_CHECKING:
    import pandas as pd

_FIRST = {
    "path": pa.binary(),
    "votes": pa.uint8(),
    "probability": pa.float32(),
    "period_s": pa.float64(),
    "dm": pa.float64(),
    "snr": pa.float32(),
    "image_probability": pa.float32(),
}
_SECOND = {
    **dict.fromkeys((*FROM_REFINING, "duty_cycle"), pa.float32()),
    **dict.fromkeys(("file_period_s", "file_dm", "p_dot", "file_p_dot"), pa.float64()),
    "file_pulses": pa.uint8(),
    "id": pa.string(),
    **dict.fromkeys(("ra_deg", "dec_deg", "mjd"), pa.float64()),
    "beam": pa.string(),
}
"""These follow the columns that sifting adds, whose places scripts may rely on."""

_LAST = _SECOND | {
    **dict.fromkeys(GALACTIC_COLUMNS, pa.float32()),
    "status": pa.string(),
    "group_days": pa.int32(),
    "verdict": pa.string(),
    "position_fault": pa.string(),
    "rank": pa.int32(),
}
"""With those that the store does not hold."""

_STORED_AS = b"stored"


def as_data_frame(run: Run, min_votes: int, scores: bool, best: int | None) -> "pd.DataFrame":
    """An export as one table for pandas."""
    schema, tables = exported(run, min_votes, scores, best)
    table = pa.concat_tables([schema.empty_table(), *tables])
    return with_columns(table, path=as_unicode(table["path"])).to_pandas()


def exported(
    run: Run, min_votes: int = 0, scores: bool = False, best: int | None = None
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The columns, and what `Run.candidates` gives, a block at a time."""
    schema = export_schema(run.sifting, run.has_images, run.extras, run.columns if scores else ())
    names = [*_FIRST, *_SECOND, *run.extras]
    if scores:
        names.append("scores")
    tables = run.candidates(names, min_votes, best)
    reviewed = RunLabels.if_readable(run).verdicts()
    return schema, (as_exported(table, schema, reviewed) for table in tables)


def export_schema(sifting: Sifting, has_images: bool, extras: dict[str, bool], scores: Sequence[str] = ()) -> pa.Schema:
    """The columns that apply to a run, and no others. An extra one's metadata has the name that it is stored under."""
    columns = {name: kind for name, kind in _FIRST.items() if has_images or name != "image_probability"}
    sifted = sifting.columns(np.empty(0, np.int64))
    columns |= {name: column.type for name, column in sifted.items() if name not in _LAST} | _LAST
    last = {SCORE_PREFIX + name if name in columns else name: pa.float32() for name in scores}
    taken, theirs = {*RESULT_COLUMNS, *map(plain_name, last)}, []
    for stored, is_text in extras.items():
        heading = str(extra_heading(stored))
        while plain_name(heading) in taken:
            heading = f"listed_{heading}"
        taken.add(plain_name(heading))
        theirs.append(pa.field(heading, pa.string() if is_text else pa.float64(), metadata={_STORED_AS: stored}))
    return pa.schema([*columns.items(), *theirs, *last.items()])


def as_exported(table: pa.Table, schema: pa.Schema, verdicts: pa.Table) -> pa.Table:
    """Stored rows in the schema's columns, with null for what is absent and any `scores` spread over the last.

    `verdicts` has `row` and `verdict`.
    """
    verdict = verdicts["verdict"].take(pc.index_in(table["row"], verdicts["row"].combine_chunks()))
    table = with_columns(table, verdict=verdict, **along_sight_lines(table["ra_deg"], table["dec_deg"], table["dm"]))
    if "scores" in table.column_names:
        scores = np.ascontiguousarray(as_array(table["scores"]).T)
        table = with_columns(table, **dict(zip(schema.names[-len(scores) :], scores, strict=True)))
    columns = []
    for field in schema:
        name = field.metadata[_STORED_AS].decode() if field.metadata else field.name
        columns.append(_with_nulls(table[name]).cast(field.type, safe=False))
    return pa.table(columns, schema)


def _with_nulls(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Null in the place of NaN and of empty text."""
    if column.null_count == len(column):
        return column
    if pa.types.is_floating(column.type):
        return pa.array(as_array(column), from_pandas=True)
    if column.type == pa.string() and pc.min(pc.binary_length(column)).as_py() == 0:
        return pc.if_else(pc.equal(column, ""), None, column)
    return column
