"""The tables that scripts around PICS read. The score is the nets' mean output, from 0 to 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.columns import as_array
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import write_csv
from psrvote.run import Run
from psrvote.store.counting import uncounted_entries


def write_clfresult(run: Run, out: Path, min_votes: int) -> None:
    """Write as quickclf does: a path, a space and a score on each line, with no header and no newline at the end."""
    with out.open("wb") as file:
        separator = b""
        for table in filter(len, _scores(run, min_votes)):
            paths = pc.replace_substring(pc.replace_substring(table["arfile"], "\n", r"\n"), "\r", r"\r").to_pylist()
            lines = (b"%s %.6f" % cells for cells in zip(paths, table["psrvote"].to_pylist(), strict=True))
            file.write(separator + b"\n".join(lines))
            separator = b"\n"


def write_pics_scores(run: Run, out: Path, min_votes: int) -> None:
    """Write as TRAPUM's pipeline does: `arfile`, and then a column for each model."""
    write_csv(out, ("arfile", "psrvote"), _scores(run, min_votes))


def _scores(run: Run, min_votes: int) -> Iterator[pa.Table]:
    """The candidates' paths and scores, and then those of their copies, since a script looks up every file."""
    for table in run.candidates(["path", "probability"], min_votes):
        yield _named(table["path"], table["probability"])
    for copies in uncounted_entries(run.store, Kind.CANDIDATE, ["path"]):
        votes, probability = run.read(["votes", "probability"], as_array(copies["row"])).columns
        yield _named(copies["path"], probability).filter(as_array(votes) >= min_votes)


def _named(paths: pa.ChunkedArray, probability: pa.ChunkedArray) -> pa.Table:
    return pa.table({"arfile": paths, "psrvote": np.round(as_array(probability).astype(float), 6)})
