"""`psrvote score`."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from psrvote.errors import PsrvoteError
from psrvote_jobs import options
from psrvote_jobs.starting import importing


@click.command()
@options.inputs()
@options.out(metavar="FILE", help="CSV, or Parquet if it ends so.")
@options.scores(default="physical", show_default=True)
@options.workers
def score(inputs: tuple[str, ...], out: Path, score_set: str, workers: int | None) -> None:
    """Write a table of candidates' scores, on this machine's cores.

    INPUT is a candidate file, a folder, an archive or a list of paths.
    Files that are rejected or cannot be read are named on standard error.
    """
    with importing():
        import pyarrow as pa

        from psrvote.inputs import score_inputs
        from psrvote.inputs.tables import is_parquet_name, write_table
        from psrvote.scores import get_score_set

    columns = get_score_set(score_set).columns
    schema = pa.schema({"path": pa.binary(), **dict.fromkeys(columns, pa.float64())})
    options.check_output(out, inputs)
    counts: Counter[str] = Counter()

    def tables() -> Iterator[pa.Table]:
        for chunk in score_inputs(inputs, score_set, workers):
            counts.update(scored=len(chunk.paths), rejected=len(chunk.rejected), unread=len(chunk.unread))
            for path, reason in chunk.rejected + chunk.unread:
                click.echo(os.fsencode(f"{path}: {reason}"), err=True)
            yield pa.table([list(map(os.fsencode, chunk.paths)), *chunk.scores.T], schema=schema)
        if not counts["scored"]:
            raise PsrvoteError("no candidate could be read")

    write_table(out, schema, tables(), is_parquet_name(out.name))
    click.echo(f"Scored {counts['scored']:,} candidates into {out}; rejected {counts['rejected']:,}", err=True)
    if counts["unread"]:
        raise PsrvoteError(f"the table is incomplete: {counts['unread']:,} inputs could not be read")
