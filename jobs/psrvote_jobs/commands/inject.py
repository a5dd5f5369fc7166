"""`psrvote inject`."""

from pathlib import Path

import click

from psrvote_jobs import options
from psrvote_jobs.starting import importing


@click.command()
@options.run_folder
@click.option(
    "--count",
    default=10_000,
    show_default=True,
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="How many pulsars.",
)
@click.option("--population", type=options.PATH, metavar="FILE", help="Their S/N, period, DM and the rest, as YAML.")
@options.seed(default=0, show_default=True, help="Another gives other pulsars in other folds.")
@options.cluster_config
@options.cluster
@options.workers
@options.requeue
def inject(
    folder: Path,
    count: int,
    population: Path | None,
    seed: int,
    config: Path | None,
    cluster: str | None,
    workers: int | None,
    requeue: bool,
) -> None:
    """Measure the vote on this survey, by adding simulated pulsars to copies of its own folds.

    It writes injections.csv and selection.csv, and adds to completeness.csv and the report.
    No candidate file is changed, nor is the table of votes. The same command again does only the missing work.
    """
    with importing():
        from psrvote.config import load
        from psrvote.simulate.injection.trials import Injector, Population
        from psrvote_jobs.clusters import cluster_for
        from psrvote_jobs.driver.injecting import Injection
        from psrvote_jobs.status import InjectedRun

    run = InjectedRun.open(folder)
    injector = Injector(load(population, Population) if population else Population(), seed)
    Injection(run, injector, count, cluster_for(config, cluster, run, workers)).run(requeue)
