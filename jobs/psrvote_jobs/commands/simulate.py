"""`psrvote simulate`."""

from pathlib import Path

import click
from click.core import ParameterSource

from psrvote_jobs import options


@click.command()
@options.out(metavar="DIR", help="A new folder.")
@click.option("--count", type=click.IntRange(1), help="How many unrelated candidates.")
@click.option(
    "--survey",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="In place of --count, a whole survey's fields, beams, days and sources, as in configs/survey.yaml.",
)
@options.seed(default=0, show_default=True, help="Names the survey.")
@click.option(
    "--pulsar-share",
    default=0.2,
    show_default=True,
    type=click.FloatRange(0, 1),
    help="The chance that a candidate is a pulsar.",
)
@click.option("--only-scores", is_flag=True, help="Write scores.csv, ready for training, and no files.")
@click.option("--only-truth", is_flag=True, help="Write a whole survey's truth.csv, and no folds.")
@options.workers
def simulate(
    out: Path,
    count: int | None,
    survey: Path | None,
    seed: int,
    pulsar_share: float,
    only_scores: bool,
    only_truth: bool,
    workers: int | None,
) -> None:
    """Simulate pulsars, noise and interference.

    Writes PHCX and .pfd files of about 250 kB on average, and labels.csv. A whole survey has PHCX files of 4 kB,
    and truth.csv.
    """
    from psrvote import config
    from psrvote.simulate import SurveyPlan, write_detections, write_scores, write_survey

    if survey:
        has_share = click.get_current_context().get_parameter_source("pulsar_share") != ParameterSource.DEFAULT
        if count or only_scores or has_share:
            raise click.UsageError("--survey cannot be combined with --count, --pulsar-share or --only-scores")
        truth = write_detections(out, config.load(survey, SurveyPlan), seed, workers, folds=not only_truth)
        click.echo(
            f"Simulated {len(truth):,} candidates, {truth['label'].to_numpy().sum():,} of them pulsars, in {out}"
        )
        return
    if not count or only_truth:
        raise click.UsageError("--only-truth needs --survey" if only_truth else "give --count or --survey")
    write = write_scores if only_scores else write_survey
    pulsars = write(out, count, seed, pulsar_share, workers)
    click.echo(f"Simulated {count:,} candidates, {pulsars:,} of them pulsars, in {out}")
