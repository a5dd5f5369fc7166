"""`psrvote export`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from psrvote.errors import PsrvoteError, UsageError
from psrvote.store.folder import RunFolder
from psrvote_jobs import options
from psrvote_jobs.starting import importing

if TYPE_CHECKING:
    from psrvote.run import Run

_BY_NAME = {"clfresult.txt": "clfresult", "pics_scores.txt": "pics-scores"}


@click.command()
@options.run_folder
@options.out(metavar="FILE", help="The table; for candyjar and par, a folder.")
@options.min_votes(
    type=click.IntRange(0),
    help="Only candidates with this many votes; in pics-scores, the others score 0.  "
    "[default: every one; for par, the shortlist]",
)
@click.option(
    "--best",
    type=click.IntRange(1),
    metavar="N",
    help="Only the members of the best N groups that are not known pulsars, with a vote or without.",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "parquet", *_BY_NAME.values(), "candyjar", "par"], case_sensitive=False),
    help="[default: by FILE's name, such as all.parquet or clfresult.txt, and otherwise csv]",
)
@options.model(help="An earlier model's votes: its folder, its fingerprint from `status`, or shipped.")
@click.option("--scores", is_flag=True, help="Add a column for each score.")
@click.option(
    "--columns",
    metavar="NAME,...",
    help="For pics-scores, the columns that your script reads. Each holds the score.  [default: psrvote]",
)
@click.option(
    "--add-to",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="TABLE",
    help="Write this table, such as a survey's candidates.csv, with our columns added. FILE may be TABLE.",
)
@options.cluster_config
@options.cluster
@options.workers
def export(
    folder: Path,
    out: Path,
    min_votes: int | None,
    best: int | None,
    kind: str | None,
    model: str | None,
    scores: bool,
    columns: str | None,
    add_to: Path | None,
    config: Path | None,
    cluster: str | None,
    workers: int | None,
) -> None:
    """Write a run's candidates with their votes.

    --config, --cluster and --workers say where the plots for CandyJar are drawn.
    """
    with importing():
        from psrvote.inputs.tables import is_parquet_name
        from psrvote.run import open_run

    run = open_run(folder, model)
    if (min_votes or 0) > run.nets:
        raise UsageError(f"--min-votes is {min_votes}, but the model has {run.nets} nets")
    if add_to and (kind or scores or min_votes or best):
        raise UsageError(
            "--add-to keeps every row of its table, and takes no --format, --scores, --best or --min-votes"
        )
    kind = kind or _BY_NAME.get(out.name, "parquet" if is_parquet_name(out.name) else "csv")
    if columns is not None and (add_to or kind != "pics-scores"):
        raise UsageError("--columns is only for --format pics-scores")
    if add_to:
        told = _add_columns(run, add_to, out)
    elif kind == "candyjar":
        told = f"Wrote {_write_candyjar(run, out, min_votes, best, config, cluster, workers):,} candidates to {out}"
    elif kind == "par":
        from psrvote.show.export import ephemerides

        written, lacking = ephemerides.export(run, out, min_votes, best)
        told = f"Wrote {written:,} par files and {ephemerides.COMMANDS} to {out}"
        for reason, groups in lacking.items():
            told += f"\n{groups:,} groups got only the commands: {reason}"
    else:
        told = f"Wrote {_write_table(run, out, kind, min_votes or 0, best, scores, columns)} to {out}"
    click.echo(told, err=True)
    if not run.complete:
        raise PsrvoteError(f"the run is incomplete, and so is this export; `psrvote status {folder}` says why")


def _write_table(
    run: "Run", out: Path, kind: str, min_votes: int, best: int | None, scores: bool, columns: str | None
) -> str:
    """Returns what it wrote, in words."""
    from psrvote.inputs.tables import write_table
    from psrvote.show.export import pics
    from psrvote.show.export.table import exported

    with _replacing(run, out) as new:
        if kind == "pics-scores":
            return f"the scores of {pics.write_scores(run, new, min_votes, columns, best):,} files"
        if kind == "clfresult":
            return f"the scores of {pics.write_clfresult(run, new, min_votes, best):,} files"
        write_table(new, *exported(run, min_votes, scores, best), parquet=kind == "parquet")
    if best is None:
        return f"{sum(run.counts[min_votes:]):,} candidates"
    chosen = run.sifting.in_best_groups(best) & (run.sifting.array("votes") >= min_votes)
    return f"{chosen.sum():,} candidates of {len(set(run.sifting.group_numbers[chosen])):,} groups"


@contextmanager
def _replacing(run: "Run", out: Path) -> Iterator[Path]:
    """Gives the path to write a table to. A file at `out` that may hold someone's work is refused or kept aside."""
    from psrvote.written import WrittenFiles, written_in

    private, target = RunFolder(run.path).private, out.resolve()
    written = WrittenFiles(private / "exports.json") if os.access(private, os.W_OK) else written_in(target.parent)
    options.check_output(out, run.inputs.tables, written.is_as_written(target))
    if out.exists() and not out.is_file():  # A pipe or a device.
        yield out
    else:
        with written.replacing(target) as new:
            yield new


def _write_candyjar(
    run: "Run",
    out: Path,
    min_votes: int | None,
    best: int | None,
    config: Path | None,
    kind: str | None,
    workers: int | None,
) -> int:
    from psrvote.job import Workers
    from psrvote.show.export import candyjar
    from psrvote.show.report.plots import polite_workers

    if not (config or kind):
        return candyjar.export(run, out, min_votes, Workers(workers or polite_workers()), best)

    from psrvote_jobs.clusters import cluster_for
    from psrvote_jobs.driver.pool import PoolOnDemand
    from psrvote_jobs.status import Status

    cluster = cluster_for(config, kind, RunFolder(run.path), workers)
    cluster.check()
    with PoolOnDemand(cluster, Status(stage="plot"), "export") as pool:
        return candyjar.export(run, out, min_votes, pool, best)


def _add_columns(run: "Run", table: Path, out: Path) -> str:
    from psrvote.atomic import write_atomically
    from psrvote.show.export.adding import add_columns

    in_place = out.exists() and out.samefile(table)
    with write_atomically(out.resolve()) if in_place else _replacing(run, out) as new:
        found, rows = add_columns(run, table, new)
    if rows and not found:
        raise PsrvoteError(f"{table} names none of the run's candidates, so the new columns of {out} are empty")
    return f"Wrote {out}, with votes in {found:,} of its {rows:,} rows"
