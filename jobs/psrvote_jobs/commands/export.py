"""`psrvote export`."""

from pathlib import Path

import click

from psrvote.errors import PsrvoteError, UsageError
from psrvote_jobs import options


@click.command()
@options.run_folder
@click.option("--out", required=True, type=options.PATH, metavar="FILE", help="The table; for CandyJar, a folder.")
@click.option(
    "--min-votes",
    type=click.IntRange(0),
    metavar="N",
    help="Only candidates with this many votes.  [default: every one]",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "parquet", "candyjar"], case_sensitive=False),
    help="[default: parquet if FILE ends so, otherwise csv]",
)
@click.option("--model", metavar="M", help="An earlier model's votes: its folder, or its fingerprint from `status`.")
def export(folder: Path, out: Path, min_votes: int | None, kind: str | None, model: str | None) -> None:
    """Write a run's candidates with their votes."""
    from psrvote.store import open_run

    run = open_run(folder, model)
    if (min_votes or 0) > run.nets:
        raise UsageError(f"--min-votes is {min_votes}, but the model has {run.nets} nets")
    if kind == "candyjar":
        from psrvote import candyjar

        count = candyjar.export(run, out, min_votes, workers=None)
    else:
        from psrvote.store.export import export

        options.check_output(out)
        export(run, out, min_votes or 0, parquet=kind == "parquet" if kind else options.is_parquet(out))
        count = sum(run.counts[min_votes or 0 :])
    click.echo(f"Wrote {count:,} candidates to {out}", err=True)
    if not run.complete:
        raise PsrvoteError(f"the run is incomplete, and so is this export; `psrvote status {folder}` says why")
