"""Tables of scores, read a batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Floats, Reals
from psrvote.inputs.tables.cells import SUMMARY, is_number
from psrvote.inputs.tables.columns import match_columns, path_column
from psrvote.inputs.tables.table import SPREADSHEET_ROWS, Rows, Table
from psrvote.nets import LARGEST_SCORE, Model, is_sound
from psrvote.scores import ScoreSet, score_sets
from psrvote.scores.facts import FACTS

_LAST_ROWS = 12
_FEWEST_TO_SUM = 4
"""Rows, and columns that vary. With fewer, a candidate could be the sum or the mean of the others by chance."""


@dataclass(frozen=True)
class ScoreTable:
    table: Table

    columns: Sequence[int]
    """Where each score is."""

    score_set: ScoreSet | None = None

    @cached_property
    def path_column(self) -> int | None:
        return path_column(self.table)

    def batches(self, entry_point: int = 0) -> Iterator[tuple[Rows, Floats, dict[int, str], list[int]]]:
        """Each batch with its scores, what is wrong with each row that has a fault, and the rows that sum up others."""
        batches = self.table.batches(entry_point)
        total, count, rows, following = np.zeros(len(self.columns)), 0, 0, next(batches, None)
        while batch := following:
            following = next(batches, None)
            scores, faults = self.read(batch)
            summaries = self._headed_as_summaries(batch)
            rows += len(scores)
            if not entry_point and rows <= SPREADSHEET_ROWS:
                total += scores.sum(axis=0, dtype=float) - scores[summaries].sum(axis=0, dtype=float)
                count += len(scores) - len({*summaries, *faults})
                if following is None:
                    last = [row for row in range(len(scores))[-_LAST_ROWS:] if row not in {*summaries, *faults}]
                    summaries += [last[place] for place in _summing_up(scores[last], total, count)]
            yield batch, scores, faults, summaries

    def _headed_as_summaries(self, batch: Rows) -> list[int]:
        rows: set[int] = set()
        for column in {0, self.path_column or 0}:
            cells = batch.columns[column]
            if not pa.types.is_primitive(cells.type):
                is_heading = pc.match_substring_regex(cells.cast(pa.binary()), f"^({SUMMARY})$").fill_null(False)
                rows.update(np.flatnonzero(is_heading).tolist())
        return sorted(rows)

    def read(self, batch: Rows) -> tuple[Floats, dict[int, str]]:
        """A batch's scores, and what is wrong with each row that has a fault."""
        scores = np.empty((len(self.columns), len(batch.lines)), np.float32)
        with np.errstate(over="ignore"):
            for values, column in zip(scores, self.columns, strict=True):
                cells = batch.columns[column]
                values[:] = cells if pa.types.is_floating(cells.type) else self.table.numbers(batch, column)
        faults = {row: f"corrupt: {self.table.describe_length(cells)}" for row, cells in batch.lengths.items()}
        unsound = ~is_sound(scores)
        for place in np.flatnonzero(unsound.any(axis=1)).tolist():
            name, cells = self.table.columns[self.columns[place]], batch.texts(self.columns[place])
            for row in np.flatnonzero(unsound[place]).tolist():
                faults.setdefault(row, f"corrupt: {name} {_describe(cells[row], scores[place, row])}")
        scores[:, list(faults)] = 0
        return np.ascontiguousarray(scores.T), faults

    def facts(self, batch: Rows) -> dict[str, Reals]:
        """Those of `FACTS` that the table has. A column of its own prevails over what the set's scores imply."""
        named = {name: column for name in FACTS if (column := self.table.find(name)) is not None}
        facts = {name: self.table.numbers(batch, column) for name, column in named.items()}
        if {"ra_deg", "dec_deg"} <= facts.keys():
            unknown = (facts["ra_deg"] == 0) & (facts["dec_deg"] == 0)
            facts |= {name: np.where(unknown, np.nan, facts[name]) for name in ("ra_deg", "dec_deg")}
        if self.score_set is None:
            return facts
        places = dict(zip(self.score_set.columns, self.columns, strict=False))
        with np.errstate(over="ignore"):
            implied = self.score_set.facts(lambda name: self.table.numbers(batch, places[name]), places)
        for name, values in implied.items():
            if named.get(name) in (None, places.get(name)):
                facts[name] = values
        return facts


def scores_for(table: Table, model: Model) -> ScoreTable:
    """The columns of a table that `model` votes on."""
    # A published set goes by many headers. A table's own columns are known by their names, if they had any.
    by_place = model.score_set is not None or model.columns[:1] == ("column_1",)
    return ScoreTable(
        table, match_columns(table, model.columns, "the model", by_place), score_sets().get(model.score_set or "")
    )


def _describe(cell: str, value: float) -> str:
    if cell in ("", "?"):
        return "is missing"
    if not np.isnan(value):
        return f"is {cell[:40]}, and a score's size must be below {LARGEST_SCORE:g}"
    if is_number(cell) and ("," in cell or "." in cell):
        return f"is {cell[:40]!r}; use one decimal mark throughout, and no thousands separator"
    return f"is {cell[:40]!r}, which is not a number"


def _summing_up(last: Floats, total: Reals, count: int) -> list[int]:
    """Which of a table's last rows are the sum or the mean of those above, whatever they are called.

    `total` and `count` are of all its rows.
    """
    for start in range(_FEWEST_TO_SUM, len(last)):
        above, spread = total - last[start:].sum(axis=0, dtype=float), np.ptp(last[:start], axis=0)
        # A spreadsheet saves what it shows, which may be two decimals.
        sums, means = (
            np.isclose(last[start:], expected, 1e-4, 0.0051).all(axis=1)
            for expected in (above, above / (count - len(last) + start))
        )
        if (sums | means)[0] and np.count_nonzero(spread > 0.1) >= _FEWEST_TO_SUM:
            return (start + np.flatnonzero(sums | means)).tolist()
    return []
