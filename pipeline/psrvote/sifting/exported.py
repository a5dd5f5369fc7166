"""The columns of the shortlist and of exports."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from psrvote.columns import as_array, with_columns
from psrvote.scores.facts import FROM_REFINING
from psrvote.sifting.outcome import Sifting
from psrvote.tables.columns import SCORE_PREFIX

_FIRST = {
    "path": pa.binary(),
    "votes": pa.uint8(),
    "probability": pa.float32(),
    "period_s": pa.float64(),
    "dm": pa.float64(),
    "snr": pa.float32(),
    "image_probability": pa.float32(),
}
_LAST = {
    **dict.fromkeys((*FROM_REFINING, "duty_cycle"), pa.float32()),
    **dict.fromkeys(("file_period_s", "file_dm", "p_dot"), pa.float64()),
    "file_pulses": pa.uint8(),
    "id": pa.string(),
}
"""These follow the columns that sifting adds, whose places scripts may rely on."""

STORED_COLUMNS = (*_FIRST, *_LAST)


def export_schema(sifting: Sifting, has_images: bool, scores: Sequence[str] = ()) -> pa.Schema:
    """The columns that apply to a run, and no others."""
    first = {name: kind for name, kind in _FIRST.items() if has_images or name != "image_probability"}
    columns = first | {name: each.type for name, each in sifting.columns(np.empty(0, np.int64)).items()} | _LAST
    return pa.schema(columns | {SCORE_PREFIX * (name in columns) + name: pa.float32() for name in scores})


def as_exported(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With null for what is absent, and with any `scores` as the schema's last columns."""
    if "scores" in table.column_names:
        scores = np.ascontiguousarray(as_array(table["scores"]).T)
        table = with_columns(table, **dict(zip(schema.names[-len(scores) :], scores, strict=True)))
    columns = (
        pa.array(as_array(each), from_pandas=True) if pa.types.is_floating(each.type) else each
        for each in table.select(schema.names).columns
    )
    return pa.table([each.cast(kind, safe=False) for each, kind in zip(columns, schema.types, strict=True)], schema)
