"""Tables of scores, read as a stream of blocks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from psrvote.arrays import Floats, Integers, Reals
from psrvote.nets import LARGEST_SCORE, Model
from psrvote.scores import SCORE_SETS, ScoreSet
from psrvote.scores.facts import FACTS
from psrvote.tables import open_table
from psrvote.tables.cells import is_number
from psrvote.tables.columns import columns_held, match_columns, named_columns, path_column
from psrvote.tables.table import Batch, Table


@dataclass(frozen=True)
class ScoreBlock:
    """Consecutive rows of a score table."""

    scores: Floats

    lines: Integers
    """Where each row is in its file, counting from 1."""

    paths: list[str] | None
    """As the table gives them, if it does. A cell may be empty."""

    facts: dict[str, Reals]
    """Those of `FACTS` that the table has. NaN is absent."""

    faults: dict[int, str]
    """Why a row cannot be voted on, by its place in the block, as "cause: detail". Its scores are 0."""


@dataclass(frozen=True)
class ScoreTable:
    table: Table

    columns: Sequence[int]
    """Where each score is."""

    score_set: ScoreSet | None = None

    def blocks(self, rows: int) -> Iterator[ScoreBlock]:
        """Blocks of `rows` rows, and a shorter one at the end."""
        path = path_column(self.table)
        named = {name: column for name in FACTS if (column := self.table.find(name)) is not None}
        held: list[ScoreBlock] = []
        room = rows
        for batch in self.table.batches():
            scores, faults = self.read(batch)
            paths = None if path is None else batch.paths(path)
            values = self._facts(batch, named)
            start = 0
            while start < len(scores):
                part = slice(start, min(start + room, len(scores)))
                held.append(
                    ScoreBlock(
                        scores[part],
                        batch.lines[part],
                        None if paths is None else paths[part],
                        {name: column[part] for name, column in values.items()},
                        {row - start: faults[row] for row in range(start, part.stop) if row in faults},
                    )
                )
                room, start = room - (part.stop - start), part.stop
                if not room:
                    yield _join(held)
                    held, room = [], rows
        if held:
            yield _join(held)

    def read(self, batch: Batch) -> tuple[Floats, dict[int, str]]:
        """A batch's scores, and what is wrong with each row that has a fault."""
        scores = np.empty((len(self.columns), len(batch.lines)), np.float32)
        with np.errstate(over="ignore"):
            for values, column in zip(scores, self.columns, strict=True):
                values[:] = self.table.numbers(batch, column)
        faults = {row: f"corrupt: {self.table.describe_length(cells)}" for row, cells in batch.lengths.items()}
        unsound = ~(np.abs(scores) < LARGEST_SCORE)
        for place in np.flatnonzero(unsound.any(axis=1)).tolist():
            name, cells = self.table.columns[self.columns[place]], batch.texts(self.columns[place])
            for row in np.flatnonzero(unsound[place]).tolist():
                faults.setdefault(row, f"corrupt: {name} {_describe(cells[row], scores[place, row])}")
        scores[:, list(faults)] = 0
        return np.ascontiguousarray(scores.T), faults

    def _facts(self, batch: Batch, named: dict[str, int]) -> dict[str, Reals]:
        """A column of its own prevails over what the set's scores imply."""
        facts = {name: self.table.numbers(batch, column) for name, column in named.items()}
        if self.score_set is None:
            return facts
        places = dict(zip(self.score_set.columns, self.columns, strict=False))
        with np.errstate(over="ignore"):
            implied = self.score_set.facts(lambda name: self.table.numbers(batch, places[name]), places)
        return facts | {name: each for name, each in implied.items() if name not in named or name in places}


def open_scores(path: str | os.PathLike[str], model: Model) -> ScoreTable:
    """The columns of a table that `model` votes on, and any that their set has gained since it was trained."""
    chosen = scores_for(open_table(path), model)
    held = chosen.score_set and named_columns(chosen.table, columns_held(chosen.table, chosen.score_set))
    return replace(chosen, columns=held) if held else chosen


def scores_for(table: Table, model: Model) -> ScoreTable:
    # A published set goes by many headers. A table's own columns are known by their names, if they had any.
    by_place = model.score_set is not None or model.columns[:1] == ("column_1",)
    return ScoreTable(
        table, match_columns(table, model.columns, "the model", by_place), SCORE_SETS.get(model.score_set or "")
    )


def _describe(cell: str, value: float) -> str:
    if cell in ("", "?"):
        return "is missing"
    if not np.isnan(value):
        return f"is {cell[:40]}, and a score's size must be below {LARGEST_SCORE:g}"
    if is_number(cell) and ("," in cell or "." in cell):
        return f"is {cell[:40]!r}; use one decimal mark throughout, and no thousands separator"
    return f"is {cell[:40]!r}, which is not a number"


def _join(parts: Sequence[ScoreBlock]) -> ScoreBlock:
    starts = np.cumsum([0, *(len(part.lines) for part in parts)]).tolist()
    return ScoreBlock(
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.lines for part in parts]),
        None if parts[0].paths is None else [path for part in parts for path in part.paths or ()],
        {name: np.concatenate([part.facts[name] for part in parts]) for name in parts[0].facts},
        {start + row: why for part, start in zip(parts, starts, strict=False) for row, why in part.faults.items()},
    )
