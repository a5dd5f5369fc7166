"""A run's candidates as tables. Their order depends on the candidates alone, never on blocks or history."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from psrvote.scores.facts import FROM_REFINING
from psrvote.sifting.outcome import Sifting, open_sifting
from psrvote.store.block import Block
from psrvote.store.folder import RunFolder
from psrvote.store.plan import Plan
from psrvote.store.run import Run
from psrvote.tables import write_table

_LAST = (*FROM_REFINING, "duty_cycle")
"""These follow the columns that sifting adds, whose places scripts may rely on."""

_SCHEMA = pa.schema(
    {
        "path": pa.binary(),
        "votes": pa.uint8(),
        "probability": pa.float32(),
        "period_s": pa.float64(),
        "dm": pa.float64(),
        "snr": pa.float32(),
        "image_probability": pa.float32(),
        **dict.fromkeys(_LAST, pa.float32()),
        **dict.fromkeys(("file_period_s", "file_dm", "p_dot"), pa.float64()),
        "file_pulses": pa.uint8(),
    }
)
_NO_ROWS = np.empty(0, np.intp)


def candidates_in(block: Block, rows: NDArray[np.intp]) -> pa.Table:
    """The columns that every export has."""
    if not len(rows):
        return _SCHEMA.empty_table()
    numbers = {
        "votes": block.votes(rows),
        "probability": block.probability(rows),
        "image_probability": block.image_probability(rows),
        **block.facts(rows),
    }
    arrays = (pa.array(numbers[name], from_pandas=True).cast(kind, safe=False) for name, kind in _fields(_SCHEMA)[1:])
    return pa.table([pa.array(block.raw_paths(rows), pa.binary()), *arrays], schema=_SCHEMA)


def annotated(table: pa.Table, run: Run, sifting: Sifting | None, block: int, rows: NDArray[np.intp]) -> pa.Table:
    """With the columns that apply to this run, and no others."""
    if not run.has_images:
        table = table.drop_columns("image_probability")
    for name, column in (sifting.columns(block, rows) if sifting else {}).items():
        table = table.append_column(name, column)
    return table.select([*(name for name in table.column_names if name not in _LAST), *_LAST])


def no_candidates(run: Run, sifting: Sifting | None) -> pa.Table:
    return annotated(_SCHEMA.empty_table(), run, sifting, 0, _NO_ROWS)


def export(run: Run, out: Path, min_votes: int = 0, parquet: bool = False) -> None:
    """Write the candidates with at least `min_votes` in path order, holding few blocks at a time."""
    sifting = open_sifting(run)
    write_table(out, no_candidates(run, sifting).schema, _in_path_order(run, sifting, min_votes), parquet)


def _in_path_order(run: Run, sifting: Sifting | None, min_votes: int) -> Iterator[pa.Table]:
    """Each block is in order, but files that came later lie in blocks of their own, which are merged in."""
    chosen = [(index, block) for index, block in enumerate(run.blocks) if any(block.counts[min_votes:])]
    chosen.sort(key=lambda each: (each[1].entry.first, each[1].name))
    overlap = len({block.name.partition("-")[0] for _, block in chosen}) > 1
    plan = Plan(RunFolder(run.path).plan)
    held: list[pa.Table] = []
    for position, (index, block) in enumerate(chosen, 1):
        rows = np.flatnonzero(block.votes() >= min_votes)
        table = annotated(candidates_in(block, rows), run, sifting, index, rows)
        if not overlap:
            yield table
            continue
        keys = _sortable(source.key for source in plan.sources(block.entry.batch)).take(block.sources(rows))
        table = pa.concat_tables([*held, table.append_column("key", keys)]).sort_by("key")
        ready = len(table)
        if position < len(chosen):
            following = _sortable([chosen[position][1].entry.first])[0]
            ready = pc.sum(pc.less_equal(table["key"], following)).as_py()
        yield table[:ready].drop_columns("key")
        held = [table[ready:]]


def _sortable(keys: Iterable[str]) -> pa.Array:
    """Bytes that sort as Python sorts the strings."""
    return pa.array([key.encode(errors="surrogatepass") for key in keys], pa.large_binary())


def _fields(schema: pa.Schema) -> list[tuple[str, pa.DataType]]:
    return list(zip(schema.names, schema.types, strict=True))
