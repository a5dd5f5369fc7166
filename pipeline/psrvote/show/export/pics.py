"""The tables that PICS leaves, for the scripts that read them. The score is the nets' mean output."""

import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array, with_columns
from psrvote.errors import UsageError
from psrvote.inputs.files import is_archive_name
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import is_table_name, write_csv
from psrvote.inputs.tables.cells import PATH_COLUMNS, plain_name
from psrvote.run import Run
from psrvote.store.counting import present_entries
from psrvote.store.database import database
from psrvote.store.record import FILES
from psrvote.store.variables import State

_SCHEMA = pa.schema({"path": pa.binary(), "score": pa.float64(), "counted": pa.bool_()})


def write_scores(run: Run, out: Path, min_votes: int, columns: str | None, best: int | None = None) -> int:
    """Write as TRAPUM's pipeline does, and return the number of rows. `columns` are names with commas between.

    Its script joins the rows to the .cands by position. So every file has one, in name order, and one with no score
    or too few votes, or outside the `best` groups, gets 0.
    """
    path_column, *score_columns = header = _header(columns)
    written = 0

    def tables(pages: Iterator[pa.Table]) -> Iterator[pa.Table]:
        nonlocal written
        for page in pages:
            written += len(page)
            yield pa.table({path_column: page["path"], **dict.fromkeys(score_columns, page["score"].fill_null(0))})

    with closing(_files(run, out, min_votes, best)) as pages:
        write_csv(out, header, tables(pages))
    return written


def write_clfresult(run: Run, out: Path, min_votes: int, best: int | None = None) -> int:
    """Write as quickclf does, and return the number of lines: a path, a space and a score, with no last newline.

    Its viewer opens each file that is named, so only candidates and their copies are there.
    """
    written = 0
    with closing(_files(run, out, min_votes, best)) as pages, out.open("wb") as file:
        for page in filter(len, map(pa.Table.drop_null, pages)):
            paths = pc.replace_substring(pc.replace_substring(page["path"], "\n", r"\n"), "\r", r"\r").to_pylist()
            lines = (b"%s %.6f" % cells for cells in zip(paths, page["score"].to_pylist(), strict=True))
            file.write((b"\n" if written else b"") + b"\n".join(lines))
            written += len(page)
    return written


def _header(columns: str | None) -> list[str]:
    """The first column is `arfile`, unless the first name is another for a path."""
    names = ["psrvote"] if columns is None else [name.strip() for name in columns.split(",")]
    if plain_name(names[0]) not in PATH_COLUMNS:
        names.insert(0, "arfile")
    if len(set(names)) < max(len(names), 2) or not all(names):
        raise UsageError(f"--columns is {columns!r}; give each column of scores a name of its own, with commas between")
    return names


def _files(run: Run, out: Path, min_votes: int, best: int | None) -> Generator[pa.Table, None, None]:
    """Each file's `path` and its `score` or null, in name order. An archive's members come in any, so DuckDB sorts."""
    is_pipe = out.exists() and not out.is_file()
    with database(Path(tempfile.gettempdir()) if is_pipe else out.parent) as db:
        db.load("files", _SCHEMA, chain(_read_files(run, min_votes, best), _unread_files(run)))
        run.store.check_unrevised()
        last = b""
        for page in db.pages("FROM files ORDER BY path, counted DESC, score"):
            # A file is there a second time, uncounted, if a table of scores has a row for it too.
            before = pa.chunked_array([[last], *page["path"][:-1].chunks], pa.binary())
            last = page["path"][-1].as_py()
            yield page.filter(pc.or_(page["counted"], pc.not_equal(page["path"], before)))


def _read_files(run: Run, min_votes: int, best: int | None) -> Iterator[pa.Table]:
    """Candidates, copies and rejected files. Of those that are gone, only candidates: the rest may just have moved."""
    chosen = None if best is None else run.rows_of_the_best(best)
    for page in present_entries(run.store, ["path", "kind"]):
        is_there = as_array(page["counted"]) | ~as_array(page["gone"])
        page = page.filter(is_there & (as_array(page["kind"]) != Kind.PASSED_OVER))
        row, score = as_array(page["row"]), np.full(len(page), np.nan)
        votes, probability = map(as_array, run.read(["votes", "probability"], row[row >= 0]).columns)
        score[row >= 0] = np.where(votes >= min_votes, probability.astype(float).round(6), np.nan)
        if chosen is not None:
            score[~np.isin(row, chosen)] = np.nan
        yield with_columns(page, score=pa.array(score, from_pandas=True))


def _unread_files(run: Run) -> Iterator[pa.Table]:
    """The files that have given no entry. What an archive or a table among them holds is not known."""
    for pieces in run.store.pages(FILES, ["path", "entries", "state"]) if not run.complete else ():
        unread = pieces.filter((as_array(pieces["entries"]) == 0) & (as_array(pieces["state"]) == State.PRESENT))
        names = map(os.fsdecode, unread["path"].to_pylist())
        paths = [os.fsencode(name) for name in names if not is_archive_name(name) and not is_table_name(name)]
        yield pa.table([paths, [None] * len(paths), [False] * len(paths)], _SCHEMA)
