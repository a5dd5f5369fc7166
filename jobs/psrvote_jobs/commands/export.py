"""`psrvote export`."""

from pathlib import Path

import click

from psrvote.errors import PsrvoteError, UsageError
from psrvote.store.folder import RunFolder
from psrvote_jobs import options


@click.command()
@options.run_folder
@options.out(metavar="FILE", help="The table; for CandyJar, a folder.")
@options.min_votes(type=click.IntRange(0), help="Only candidates with this many votes.  [default: every one]")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "parquet", "candyjar"], case_sensitive=False),
    help="[default: parquet if FILE ends so, otherwise csv]",
)
@options.model(help="An earlier model's votes: its folder, its fingerprint from `status`, or shipped.")
@click.option("--scores", is_flag=True, help="Add a column for each score.")
def export(folder: Path, out: Path, min_votes: int | None, kind: str | None, model: str | None, scores: bool) -> None:
    """Write a run's candidates with their votes."""
    from psrvote.run import open_run

    run = open_run(folder, model)
    if (min_votes or 0) > run.nets:
        raise UsageError(f"--min-votes is {min_votes}, but the model has {run.nets} nets")
    if kind == "candyjar":
        from psrvote.export import candyjar

        count = candyjar.export(run, out, min_votes, workers=None)
    else:
        from psrvote.tables import is_parquet_name, write_table
        from psrvote_jobs.written import exporting

        options.check_output(out, run.store.record.inputs["tables"])
        schema, tables = run.export(min_votes or 0, scores)
        with exporting(out, RunFolder(run.path)):
            write_table(out, schema, tables, parquet=kind == "parquet" if kind else is_parquet_name(out.name))
        count = sum(run.counts[min_votes or 0 :])
    click.echo(f"Wrote {count:,} candidates to {out}", err=True)
    if not run.complete:
        raise PsrvoteError(f"the run is incomplete, and so is this export; `psrvote status {folder}` says why")
