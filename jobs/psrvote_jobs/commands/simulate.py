"""`psrvote simulate`."""

from pathlib import Path

import click

from psrvote_jobs import options


@click.command()
@options.out(metavar="DIR", help="A new folder.")
@click.option("--count", required=True, type=click.IntRange(1), help="How many candidates.")
@options.seed(default=0, show_default=True, help="Names the survey.")
@click.option(
    "--pulsar-share",
    default=0.2,
    show_default=True,
    type=click.FloatRange(0, 1),
    help="The chance that a candidate is a pulsar.",
)
@click.option("--only-scores", is_flag=True, help="Write scores.csv, ready for training, and no files.")
@options.workers
def simulate(out: Path, count: int, seed: int, pulsar_share: float, only_scores: bool, workers: int | None) -> None:
    """Simulate pulsars, noise and interference.

    Writes PHCX and .pfd files of about 250 kB on average, and labels.csv.
    """
    from psrvote.simulate import write_scores, write_survey

    write = write_scores if only_scores else write_survey
    pulsars = write(out, count, seed, pulsar_share, workers)
    click.echo(f"Simulated {count:,} candidates, {pulsars:,} of them pulsars, in {out}")
