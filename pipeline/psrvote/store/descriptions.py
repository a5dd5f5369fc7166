"""What lists say of the files that they name, and how it gets into those candidates' rows.

The lists wait on disk in a store of their own, so that a survey's worth of rows is never in memory.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from psrvote.arrays import Integers
from psrvote.columns import in_rows_of, with_columns
from psrvote.inputs.file_tables import keys_of
from psrvote.inputs.files import END
from psrvote.inputs.lists import file_table
from psrvote.store.candidates import Store
from psrvote.store.record import CANDIDATES, Record, ScoreColumns

_CHUNK = 65_536
_KNOWN = {"key": pa.binary(), **dict.fromkeys(("ra_deg", "dec_deg", "mjd"), pa.float64()), "beam": pa.string()}


@dataclass(frozen=True)
class Descriptions:
    store: Store

    extras: dict[str, bool]
    """Whether each holds text."""

    @classmethod
    def of(cls, lists: Sequence[str], folder: Path) -> "Descriptions | None":
        """None unless some list has more than paths. Faults in the lists are found here."""
        if not (tables := [table for table in map(file_table, lists) if table and table.says_more]):
            return None
        extras = dict.fromkeys((name for table in tables for name in table.extras), False)
        schema = pa.schema(
            _KNOWN | dict.fromkeys(extras, pa.string()) | {f"{name}.number": pa.float64() for name in extras}
        )

        def rows() -> Iterator[pa.Table]:
            for table in tables:
                for each in table.descriptions():
                    yield pa.concat_tables([schema.empty_table(), each], promote_options="default")

        store = Store(folder, Record("", ScoreColumns(None, None, ()), "", {})).with_table(
            CANDIDATES, schema, END, _CHUNK
        )
        hashes = [np.empty(0, np.uint64)]
        for number, chunk in enumerate(in_rows_of(_CHUNK, rows())):
            store.write_chunk(CANDIDATES, number, chunk.drop(["key"]))
            hashes.append(_hashes(chunk["key"].to_pylist()))
            extras = {name: text or np.isinf(chunk[f"{name}.number"]).any() for name, text in extras.items()}
        if not len(keys := np.concatenate(hashes)):
            return None
        order = np.argsort(keys, kind="stable")
        np.save(folder / "keys.npy", keys[order])
        np.save(folder / "rows.npy", order)
        return cls(store, {name: bool(text) for name, text in extras.items()})

    def applied(self, candidates: pa.Table) -> pa.Table:
        """An empty cell leaves what was there."""
        rows = self._rows_for(candidates["path"].to_pylist())
        if not (named := rows >= 0).any():
            return candidates
        sources = {name: name for name in list(_KNOWN)[1:]} | {
            name: name if candidates[name].type == pa.string() else f"{name}.number" for name in self.extras
        }
        said = self.store.read(CANDIDATES, sources.values(), rows[named]).take(
            pa.array(np.cumsum(named) - 1, mask=~named)
        )
        columns = {}
        for name, cells in zip(sources, said.columns, strict=True):
            is_empty = pc.equal(cells, "") if cells.type == pa.string() else pc.is_nan(cells)
            columns[name] = pc.if_else(is_empty.fill_null(True), candidates[name], cells)
        return with_columns(candidates, **columns)

    def _rows_for(self, paths: list[bytes]) -> Integers:
        """The last row that speaks of each, or -1."""
        keys, order = (np.load(self.store.path / name, mmap_mode="r") for name in ("keys.npy", "rows.npy"))

        def look_up(wanted: Sequence[bytes]) -> Integers:
            places = np.searchsorted(keys, hashes := _hashes(wanted), "right") - 1
            return np.where(keys[places] == hashes, order[places], -1)

        @lru_cache(1024)
        def row_of_folder(folder: bytes) -> int:
            """-2 in an archive, where the file's own name matters too."""
            above = list(keys_of(folder + b"/-"))[1:]
            return -2 if any(b"//" in key for key in above) else _first(look_up(above))

        rows = look_up(paths)
        for at in np.flatnonzero(rows < 0).tolist():
            rows[at] = row_of_folder(paths[at].rpartition(b"/")[0])
            rows[at] = _first(look_up(list(keys_of(paths[at])))) if rows[at] == -2 else rows[at]
        return rows


def _first(rows: Integers) -> int:
    return next((row for row in rows.tolist() if row >= 0), -1)


def _hashes(keys: Sequence[bytes]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, keys), np.uint64, len(keys))
