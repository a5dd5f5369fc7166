"""`psrvote train`."""

import shutil
from functools import partial
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote.store.folder import LABELS, RunFolder
from psrvote_jobs import options
from psrvote_jobs.starting import importing


@click.command()
@options.labelled
@options.out(metavar="MODEL", help="A folder.")
@options.training_scores
@options.recipe
@options.start
@options.training_seed
@options.extra_columns
def train(
    labelled: tuple[Path, ...],
    out: Path,
    score_set: str | None,
    recipe: Path | None,
    start: str | None,
    seed: int | None,
    extra_columns: tuple[str, ...],
) -> None:
    """Tune the committee to a run, or train or adapt one with your labels.

    Given a run, it learns only from what is shown: the run's labels, and periods that fill unrelated pointings.
    Otherwise LABELLED is a table of scores with a class column, a table of path and label, CandyJar's or SGAN's
    labels, or folders named pulsars and non-pulsars. Neither tuning nor adapting takes any fold's last vote.
    """
    with importing():
        from psrvote.nets.folder import check_destination
        from psrvote.training.recipe import Recipe
        from psrvote.training.trainer import Trainer
        from psrvote_jobs.console import announce

    check_destination(out)
    parent = out.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    wants_new_nets = score_set or recipe or extra_columns or start == "scratch"
    is_one_run = len(labelled) == 1 and RunFolder.named(labelled[0])
    if is_one_run and not wants_new_nets and _tune(labelled[0], out, start, seed or 0):
        return
    trainer = Trainer.plan(labelled, score_set, recipe, start, seed, extra_columns, scratch=parent)
    announce(trainer.examples)
    click.echo(f"Training {trainer.describe()}")
    checkpoint = parent / f".{out.resolve().name}.checkpoints"
    model = trainer.fit(checkpoint=checkpoint)
    model.save(out)
    for paragraph in trainer.report(model, out):
        click.echo(f"\n{paragraph}")
    shutil.rmtree(checkpoint, ignore_errors=True)
    if isinstance(trainer.recipe, Recipe) and trainer.recipe.sweep:
        from psrvote.training.sweep import sweep  # Only this imports matplotlib.

        click.echo()
        click.echo(sweep(trainer.examples, trainer.recipe, out, partial(click.echo, err=True)))
    click.echo(f"\nSaved the model {model.fingerprint} in {out}")


def _tune(folder: Path, out: Path, start_from: str | None, seed: int) -> bool:
    """Tune a committee to a run, and save it. False if it cannot vote on the run's scores, but there are labels."""
    from psrvote.nets import Committee
    from psrvote.nets.loading import load_model
    from psrvote.run import open_run
    from psrvote.training.tuning import tune

    run, start = open_run(folder), load_model(start_from)
    try:
        if not isinstance(start, Committee):
            raise UsageError("only a committee on scores can be tuned, and this model reads panels")
        start.check(run.store.scores.score_set, run.store.scores.version, run.columns)
    except UsageError as error:
        if not (run.path / LABELS).exists():
            raise
        click.echo(f"Note: {error}; so only the run's labels are used", err=True)
        return False
    click.echo(f"Tuning the committee {start.fingerprint} to the {sum(run.counts):,} candidates of {folder}")
    tuning = tune(start, run, seed)
    tuning.committee.save(out)
    for paragraph in tuning.describe():
        click.echo(f"\n{paragraph}")
    click.echo(f"\nSaved the model {tuning.committee.fingerprint} in {out}")
    return True
