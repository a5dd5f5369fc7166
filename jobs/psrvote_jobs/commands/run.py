"""`psrvote run`."""

import os
from typing import Any

import click

from psrvote_jobs import options
from psrvote_jobs.starting import importing


@click.command()
@options.inputs(required=False, metavar="[INPUT]...")
@options.out(metavar="RUN", help="A new folder, or a run to go on with.")
@options.model(type=options.PATH, help="A trained model, or shipped.  [default: as before; at first, shipped]")
@options.cluster_config
@options.cluster
@options.workers
@click.option(
    "--block-size",
    default=35_000,
    show_default=True,
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="The most candidates in a new block.",
)
@click.option(
    "--catalogue",
    "catalogues",
    multiple=True,
    type=options.PATH,
    metavar="FILE",
    help="Known pulsars, besides the run's: psrcat.db, a table, a par file, or a folder or archive with psrcat.db or "
    "par files. It may be repeated.",
)
@click.option("--forget-catalogues", is_flag=True, help="Drop the run's catalogues, but for any that are named now.")
@click.option(
    "--images",
    type=click.Choice(["none", "voted", "all"]),
    help="Who gets the image nets' second opinion.  [default: as before; at first, voted]",
)
@options.min_votes(help="The votes that reach the shortlist.  [default: as before; at first, all]")
@click.option(
    "--forget-missing", is_flag=True, help="Drop the stored candidates whose files have gone from the inputs."
)
@options.requeue
@click.option("--dry-run", is_flag=True, help="Print the plan and the job script, and write nothing.")
def run(dry_run: bool, **request: Any) -> None:
    """Score candidates, let the nets vote, and write the table and the shortlist.

    INPUT is a candidate file, a folder, an archive, a list of paths, a table of scores or another run.
    The same command again does only the missing work. With no INPUT, a run keeps its candidates,
    so that a new --model can vote on them even if the files are gone. A run remembers its --model,
    --min-votes, --images and catalogues until they are given again.
    """
    from psrvote_jobs.clusters.forking import prepare_workers

    # Arrow's own allocator keeps what it has freed, which would be a seventh of the driver's memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if not (dry_run or request["config"] or request["cluster"]):
        prepare_workers()
    with importing():
        from psrvote_jobs.driver.request import Request
        from psrvote_jobs.driver.stages import Driver

    driver = Driver(Request(**request), dry_run)
    try:
        if dry_run:
            driver.dry_run()
        else:
            driver.run()
    except OSError as error:
        error.filename = error.filename or request["out"]  # A failed write does not say where.
        raise
