"""`psrvote evaluate`."""

import json
import math
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote_jobs import options
from psrvote_jobs.starting import importing


@click.command()
@options.labelled
@options.model(help="A model's folder, or images for the shipped image nets.  [default: the shipped committee]")
@click.option(
    "--folds", type=click.IntRange(2, 1000), metavar="N", help="Instead, cross-validate what `train` would do."
)
@options.training_scores
@options.recipe
@options.start
@options.training_seed
@options.extra_columns
@options.min_votes(help="For the headline figures.  [default: half of the nets]")
@click.option(
    "--completeness",
    default=0.95,
    show_default=True,
    type=click.FloatRange(0, 1, min_open=True),
    metavar="SHARE",
    help="Find the threshold that keeps this share of the pulsars.",
)
@click.option(
    "--survey-ratio",
    default=10_000.0,
    show_default=True,
    type=click.FloatRange(0, 10**12, min_open=True),
    metavar="R",
    help="Non-pulsars for each pulsar in the survey.",
)
@click.option("--include-trained", is_flag=True, help="Let nets judge candidates that they trained on. This flatters.")
@click.option("--json", "json_file", type=options.PATH, metavar="FILE", help="Write the figures here too.")
def evaluate(
    labelled: tuple[Path, ...],
    model: str | None,
    folds: int | None,
    score_set: str | None,
    recipe: Path | None,
    start: str | None,
    seed: int | None,
    extra_columns: tuple[str, ...],
    min_votes: int | None,
    completeness: float,
    survey_ratio: float,
    include_trained: bool,
    json_file: Path | None,
) -> None:
    """Measure a model, or a way of training, against labels.

    LABELLED is as for `train`. A candidate is judged only by nets that never trained on it.
    """
    if folds and (model or include_trained):
        raise UsageError("--folds trains its own nets, so it goes with neither --model nor --include-trained")
    if not folds and (recipe or start or extra_columns or seed is not None):
        raise UsageError("--config, --from, --extra-column and --seed say how to train, so they need --folds")
    if math.isnan(completeness + survey_ratio):
        raise UsageError("--completeness and --survey-ratio must be numbers")
    if json_file is not None:
        options.check_output(json_file, labelled)

    with importing():
        from psrvote.evaluation.judgement import cross_validate, forgets, judge
        from psrvote.evaluation.metrics import measure
        from psrvote.evaluation.summaries import describe_figures, figures_as_json
        from psrvote.inputs.tables.columns import OtherColumns
        from psrvote.labelled import load_examples
        from psrvote.labelled.reviewed import is_reviewed
        from psrvote.nets.folder import MEMORY
        from psrvote.nets.loading import NAMED, load_model
        from psrvote.nets.memory import group_rows
        from psrvote_jobs.console import announce

    if folds:
        from psrvote.training.sampling import assign_folds  # Only training imports torch.
        from psrvote.training.trainer import Trainer

        trainer = Trainer.plan(labelled, score_set, recipe, start, seed, extra_columns)
        examples = trainer.examples
        nets = trainer.start.size if trainer.start else trainer.recipe.nets
        method = f"{folds} stratified folds, each judged by {trainer.describe()}"
    else:
        chosen = load_model(model)
        if score_set not in (None, chosen.score_set):
            chosen.check(score_set, None, ())
        try:
            examples, nets = load_examples(labelled, model=chosen), chosen.size
        except OtherColumns as error:
            raise UsageError(f"{error}; choose another --model, or cross-validate with --folds 5") from None
        method = f"The {'model' if model else 'shipped committee'} {chosen.fingerprint}"
    min_votes = min_votes or (nets + 1) // 2
    if min_votes > nets:
        raise UsageError(f"--min-votes {min_votes} is more than the {nets} nets can give")
    announce(examples)
    click.echo(method)

    groups = group_rows(examples.inputs, examples.sources)
    if folds:
        fold_of = assign_folds(examples.labels, groups, folds, trainer.recipe.seed)
        judgement = cross_validate(trainer.fit, examples, fold_of, trainer.start)
    else:
        judgement = judge(chosen, examples, include_trained)
    if not (judged := judgement.judged).any():
        raise UsageError("every net trained on all of these candidates; use --folds 5, or other labels")
    caveats = ["nets judge candidates that they trained on, which flatters them"] if include_trained else []
    earlier = trainer.start if folds else chosen
    is_shipped = (model or start) in (None, *NAMED)
    if earlier and not is_shipped and forgets(earlier):
        rows = "the rows that it first trained on" if MEMORY in earlier.extras else "its training rows"
        caveats.append(f"the model does not remember {rows}; if they are among these, they flatter it")
    caveats += judgement.caveats()
    if reviewed := any(map(is_reviewed, labelled)):
        caveats.append(
            "reviewed candidates come from the top of a run's list, so no false-positive rate follows from them, and "
            "completeness is only among those that were looked at; `psrvote inject` measures it"
        )
    for caveat in caveats:
        click.echo(f"Note: {caveat}", err=True)

    figures = measure(
        examples.labels[judged],
        judgement.votes[judged],
        judgement.probability[judged],
        nets,
        groups=groups[judged],
        survey_ratio=survey_ratio,
        completeness=completeness,
    )
    if reviewed:
        figures = figures.without_survey_rates()
    if json_file is not None:
        content = {"method": method, "notes": [*examples.remarks, *caveats], **figures_as_json(figures, min_votes)}
        json_file.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")
    click.echo("\n" + "\n\n".join(describe_figures(figures, min_votes)))
