"""Tables that name candidate files, by a column of paths or, as CandyJar's candidates.csv does, by their plots."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.errors import UsageError
from psrvote.formats.names import may_be_candidate
from psrvote.inputs.files import absolute, archive_above, is_archive_name
from psrvote.inputs.plotted import Plotted, stem_of
from psrvote.inputs.tables.cells import PATH_COLUMNS, PLOT_COLUMNS, RESULT_COLUMNS, is_summary, plain_name
from psrvote.inputs.tables.columns import is_export
from psrvote.inputs.tables.table import Rows, Table
from psrvote.scores.facts import extra_column
from psrvote.sky import position_in

MAX_EXTRA_COLUMNS = 200

ADDED_MARK = "psrvote"
"""In the name of each column that we have added to a survey's table."""

_HEADINGS = {
    "ra_deg": ("ra", "ra_deg", "raj", "rajd"),
    "dec_deg": ("dec", "dec_deg", "decj", "decjd"),
    "mjd": ("mjd", "mjd_start"),
    "beam": ("beam", "beam_name"),
}
_NOTHING = r"(?i)^\s*(|nan|none|null|n/?a|#n/a|\?|\*|-+)\s*$"
_NAMES_IN_DIGITS = r"^\s*(0\d|\d{16})"

_log = logging.getLogger(__name__)


class Named(NamedTuple):
    """What a row stands for."""

    input: str
    """A file, a folder or an archive."""

    key: bytes
    """Which candidates its other cells are about: those at or below a path, or with one stem in an archive."""


def naming_column(table: Table) -> int:
    for names in PATH_COLUMNS, PLOT_COLUMNS:
        if (column := table.find(*names)) is not None:
            return column
    raise UsageError(f"{table.path}: a table that stands for candidate files needs a column named path")


class FileTable:
    def __init__(self, table: Table, base_of: Callable[[list[str]], str]) -> None:
        """`base_of` tells from the first paths where relative ones start."""
        self.table, self._column = table, naming_column(table)
        self._plotted = None if table.find(*PATH_COLUMNS) is not None else Plotted(Path(table.path).parent)
        first = [cell for cell in table.head[self._column] if cell and not is_summary(cell)]
        self._base = str(self._plotted.folder) if self._plotted else base_of(first)
        self._known = {name: at for name, headings in _HEADINGS.items() if (at := table.find(*headings)) is not None}
        if ("ra_deg" in self._known) != ("dec_deg" in self._known):
            raise UsageError(f"{table.path}: a position needs both ra and dec")
        is_ours = is_export(table)
        self.extras: dict[str, int] = {}
        for column, (heading, name) in enumerate(zip(table.columns, map(plain_name, table.columns), strict=True)):
            taken = column in self._known.values() or (column == self._column and not self._plotted)
            if name and not taken and ADDED_MARK not in name and not (is_ours and name in RESULT_COLUMNS):
                self.extras.setdefault(extra_column(heading), table.find(heading) or column)
        if len(self.extras) > MAX_EXTRA_COLUMNS:
            raise UsageError(f"{table.path}: {len(self.extras):,} further columns; the limit is {MAX_EXTRA_COLUMNS}")

    @property
    def says_more(self) -> bool:
        return bool(self.extras or self._known)

    def inputs(self) -> Iterator[str]:
        for batch in self.table.batches():
            yield from (named.input for named in self._named(batch).values())
            yield from (self._salvaged(batch, row) for row in self._overlong(batch))

    def descriptions(self) -> Iterator[pa.Table]:
        """`key`, any of `ra_deg`, `dec_deg`, `mjd` and `beam`, and each extra column as text and as `NAME.number`.

        An extra cell that is text and no number is infinite there.
        """
        for batch in self.table.batches():
            named = self._named(batch)
            batch = batch.without(set(range(len(batch.lines))) - named.keys())
            cells = {name: batch.texts(column) for name, column in self._known.items()}
            ras, decs, dates, beams = (cells.get(name, [""] * len(named)) for name in _HEADINGS)
            places = np.array([*map(self._where_and_when, batch.lines.tolist(), ras, decs, dates)]).reshape(-1, 3)
            known = dict(zip(_HEADINGS, [*places.T.copy(), _as_texts(list(map(_beam_name, beams)))], strict=True))
            columns = {"key": pa.array([key for _, key in named.values()], pa.binary())}
            columns |= {name: known[name] for name in self._known}
            for name, column in self.extras.items():
                texts, numbers = _as_texts(batch.texts(column)), self.table.numbers(batch, column)
                is_text = np.isnan(numbers) & ~np.asarray(pc.match_substring_regex(texts, _NOTHING))
                is_text |= np.asarray(pc.match_substring_regex(texts, _NAMES_IN_DIGITS))
                columns |= {name: texts, f"{name}.number": np.where(is_text, np.inf, numbers)}
            yield pa.table(columns)

    def _named(self, batch: Rows) -> dict[int, Named]:
        cells, overlong = batch.texts(self._column), self._overlong(batch)
        tarball = self.table.find("candidate_tarball_path") if self._plotted else None
        tarballs = [""] * len(cells) if tarball is None else batch.texts(tarball)
        return {
            row: self._name(cell, tarballs[row], batch.lines[row])
            for row, cell in enumerate(cells)
            if cell and not is_summary(cell) and row not in overlong
        }

    def _overlong(self, batch: Rows) -> set[int]:
        return {row for row, length in batch.lengths.items() if length > len(self.table.columns)}

    def _name(self, cell: str, tarball: str, line: int) -> Named:
        if not self._plotted:
            return Named(path := absolute(os.path.expanduser(cell), self._base), os.fsencode(path))
        found = [path for path in self._plotted.files_of(cell) if not is_archive_name(path)]
        if len(found) > 1:
            raise UsageError(f"{self.table.where(line)}: {cell} could show {found[0]} or {found[1]}")
        if not found and is_archive_name(tarball):
            archive = absolute(tarball, self._base)
            return Named(archive, os.fsencode(f"{archive}//{stem_of(cell)}"))
        fold = tarball if may_be_candidate(tarball) else cell.removesuffix(".png")
        path = found[0] if found else absolute(fold if may_be_candidate(fold) else f"{fold}.ar", self._base)
        return Named(archive_above(path) or path, os.fsencode(path))

    def _salvaged(self, batch: Rows, row: int) -> str:
        """Pipelines that append to a table at once garble rows. The plot's name still shows whose it was."""
        line, plots = int(batch.lines[row]), set()
        fault = f"{self.table.where(line)}: {self.table.describe_length(batch.lengths[row])}"
        if self._plotted:
            with open(self.table.path, errors="surrogateescape") as file:
                plots = {cell.strip() for cell in next(islice(file, line - 1, None), "").split(",") if ".png" in cell}
        if len(plots) != 1:
            raise UsageError(fault)
        _log.warning("%s; its candidate is read, but not its other cells", fault)
        return self._name(plots.pop(), "", line).input

    def _where_and_when(self, line: int, ra: str, dec: str, date: str) -> tuple[float, float, float]:
        try:
            return _parsed(ra, dec, date)
        except ValueError as error:
            raise UsageError(f"{self.table.where(line)}: {error}") from None


@lru_cache(maxsize=1024)
def _parsed(ra: str, dec: str, date: str) -> tuple[float, float, float]:
    position = None if _is_nothing(ra) and _is_nothing(dec) else position_in(ra, dec)
    if _is_nothing(date):
        date = "0"
    if not re.fullmatch(r"(\d{5}|0)([.,]\d*)?|\d[.,]\d*[eE]\+?0?4", date):
        raise ValueError(f"{date[:40]!r} is no MJD; write it as 59500.25")
    return *(position or (math.nan, math.nan)), float(date.replace(",", ".")) or math.nan


def _beam_name(cell: str) -> str:
    """pandas writes 7 as 7.0 in a column with an empty cell."""
    return "" if _is_nothing(cell) else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _is_nothing(cell: str) -> bool:
    return re.match(_NOTHING, cell) is not None


def _as_texts(cells: list[str]) -> pa.Array:
    return pa.array([os.fsencode(cell).decode(errors="replace") for cell in cells], pa.string())
