"""`psrvote train`."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from psrvote.store.folder import LABELS, RunFolder
from psrvote_jobs import options

if TYPE_CHECKING:
    from psrvote.labelled import Examples
    from psrvote.nets import Model
    from psrvote.training.recipe import Recipe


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

    Given a run, it needs no labels: the run's candidates are the non-pulsars, and pulsars are injected into them.
    Otherwise LABELLED is a table of scores with a class column, a table of path and label, CandyJar's or SGAN's
    labels, or folders named pulsars and non-pulsars.
    """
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
    _report(model, trainer.examples, out)
    shutil.rmtree(checkpoint, ignore_errors=True)
    if isinstance(trainer.recipe, Recipe):
        _mention_weighting(model, trainer.recipe)
        if trainer.recipe.sweep is not None:
            _sweep(trainer.examples, trainer.recipe, out)
    click.echo(f"\nSaved the model {model.fingerprint} in {out}")


def _tune(folder: Path, out: Path, start_from: str | None, seed: int) -> bool:
    """Tune a committee to a run, and save it. False if the run cannot be injected into, but has labels to adapt to."""
    from psrvote.nets import Committee
    from psrvote.nets.loading import load_model
    from psrvote.run import open_run
    from psrvote.scores import PHYSICAL
    from psrvote.simulate.injection.trials import NoHosts
    from psrvote.training.survey import SurveySample
    from psrvote.training.tuning import tune

    run, start = open_run(folder), load_model(start_from)
    try:
        if not isinstance(start, Committee) or {start.score_set, run.store.scores.score_set} != {PHYSICAL.name}:
            raise NoHosts("tuning needs a committee on the physical scores, and a run that has them")
        click.echo(f"Injecting pulsars into the folds of {folder}", err=True)
        sample = SurveySample.of(run, start, seed, workers=None)
    except NoHosts as error:
        if not (run.path / LABELS).exists():
            raise
        click.echo(f"Note: {error}; so only its labels are used", err=True)
        return False
    click.echo(f"Tuning the committee {start.fingerprint} on {sample.describe()}")
    tuning = tune(start, sample, seed)
    tuning.committee.save(out)
    click.echo(f"\n{tuning.describe()}\n\nSaved the model {tuning.committee.fingerprint} in {out}")
    return True


def _report(model: "Model", examples: "Examples", out: Path) -> None:
    """Print how the model does on its labels, and write the same tables beside it."""
    from psrvote.evaluation import summaries
    from psrvote.evaluation.judgement import judge
    from psrvote.nets.folder import MEMORY, NETS_REPORT, VOTES_REPORT

    judgement = judge(model, examples)
    tables = {VOTES_REPORT: summaries.labelled_votes(judgement, examples.labels)}
    if tests := model.card.training.get("test"):
        tables[NETS_REPORT] = summaries.of_records("Each network on the recipe's test split", tests)
    elif MEMORY in model.extras:
        tables[NETS_REPORT] = summaries.own_tests(judgement, examples.labels)
    for name, table in tables.items():
        table.write(out / name)
        click.echo(f"\n{table}")


def _mention_weighting(model: "Model", recipe: "Recipe") -> None:
    """Say so if non-pulsars were too few for the recipe's share, and so each counted for more."""
    if (share := recipe.non_pulsar_share) is None:
        return
    pulsars, others = model.card.training["pulsars_per_net"][0], model.card.training["non_pulsars_per_net"][0]
    if (weight := pulsars * share / (1 - share) / others) > 1.01:
        click.echo(
            f"\nToo few non-pulsars for a share of {100 * share:g} %: each net drew {pulsars:,} pulsars "
            f"and {others:,} non-pulsars, and each non-pulsar counted {weight:.2f} times."
        )


def _sweep(examples: "Examples", recipe: "Recipe", out: Path) -> None:
    """Train at each of the recipe's shares of non-pulsars, and write the table and plots of that."""
    from psrvote.evaluation.summaries import of_records
    from psrvote.nets.folder import SWEEP_PLOTS, SWEEP_REPORT
    from psrvote.training.sweep import plot_sweep, sweep

    click.echo()
    points = []
    for point in sweep(examples, recipe):
        click.echo(f"Swept {100 * point.non_pulsar_share:g} % of non-pulsars", err=True)
        points.append(point)
    records = [asdict(point) for point in points]
    of_records("", records).write(out / SWEEP_REPORT)
    plot_sweep(points, recipe.non_pulsar_share, *(out / name for name in SWEEP_PLOTS))
    shown = ("non_pulsar_share", "non_pulsar_weight", "completeness", "non_pulsars_right", "efficiency")
    abridged = [{key: record[key] for key in shown} for record in records]
    click.echo(of_records("The sweep: means over its nets", abridged))
