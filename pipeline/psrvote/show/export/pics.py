"""The tables that scripts around PICS read. The score is the nets' mean output, from 0 to 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.atomic import write_atomically
from psrvote.columns import as_array
from psrvote.inputs.scored import Kind
from psrvote.inputs.tables import write_csv
from psrvote.run import Run
from psrvote.store.record import CANDIDATES
from psrvote.store.variables import of_model


def write_clfresult(run: Run, out: Path, min_votes: int) -> None:
    """As quickclf does: a path, a space and a score on each line, with no header and no newline at the end."""
    with write_atomically(out.resolve()) as partial, partial.open("wb") as file:
        for table in _scores(run, min_votes):
            paths = pc.replace_substring(pc.replace_substring(table["arfile"], "\n", r"\n"), "\r", r"\r").to_pylist()
            file.writelines(b"%s %.6f\n" % each for each in zip(paths, table["psrvote"].to_pylist(), strict=True))
        file.truncate(max(file.tell() - 1, 0))


def write_pics_scores(run: Run, out: Path, min_votes: int) -> None:
    """As TRAPUM's pipeline does: `arfile`, and then a column for each model."""
    write_csv(out, ("arfile", "psrvote"), _scores(run, min_votes))


def _scores(run: Run, min_votes: int) -> Iterator[pa.Table]:
    """A script looks up every file, so copies follow with their originals' scores."""
    for table in run.candidates(["path", "probability"], min_votes):
        yield _named(table["path"], table["probability"])
    for copies in run.uncounted(Kind.CANDIDATE, ["path", "row"]) if run.copies else ():
        names = [of_model(name, run.model) for name in ("votes", "probability")]
        votes, probability = run.store.read(CANDIDATES, names, as_array(copies["row"])).columns
        yield _named(copies["path"], probability).filter(as_array(votes) >= min_votes)


def _named(paths: pa.ChunkedArray, probability: pa.ChunkedArray) -> pa.Table:
    return pa.table({"arfile": paths, "psrvote": np.round(as_array(probability).astype(float), 6)})
