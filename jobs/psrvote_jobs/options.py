"""The arguments and options that several commands share. Each command says what one means for it."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote.store.folder import RunFolder
from psrvote_jobs.clusters import CLUSTERS

PATH = click.Path(path_type=Path)


class ScoreSets(click.Choice):
    """The score sets' names, looked up only when they are needed, since that imports numba."""

    case_sensitive = False

    def __init__(self, *others: str) -> None:
        self._others = others

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        from psrvote.scores import score_sets

        return (*score_sets(), *self._others)


inputs = partial(click.argument, "inputs", metavar="INPUT...", nargs=-1, required=True)
run_folder = click.argument("folder", metavar="RUN", type=PATH)
labelled = click.argument("labelled", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))

out = partial(click.option, "--out", required=True, type=PATH)
model = partial(click.option, "--model", metavar="M")
min_votes = partial(click.option, "--min-votes", type=click.IntRange(1), metavar="N")
scores = partial(click.option, "--scores", "score_set", type=ScoreSets())
seed = partial(click.option, "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N")
workers = click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="The most worker processes.  [default: all that it can have]"
)

cluster_config = click.option("--config", type=PATH, metavar="FILE", help="A cluster config.  [default: this machine]")
cluster = click.option("--cluster", type=click.Choice(CLUSTERS), help="Where workers run, whatever the config says.")
requeue = click.option("--requeue", is_flag=True, help="In a batch job: stop before its time limit, and requeue it.")

# How to train, for `train` and for `evaluate --folds`.
training_scores = scores(
    type=ScoreSets("panels"),
    help="The scores to take from files (physical by default), or that a table holds. Panels are for the image nets.",
)
recipe = click.option("--config", "recipe", type=PATH, metavar="RECIPE", help="Train new nets by a recipe.")
start = click.option(
    "--from",
    "start",
    metavar="MODEL|scratch",
    help="The committee to adapt. By default the shipped one for physical scores, and none for others.",
)
extra_columns = click.option(
    "--extra-column",
    "extra_columns",
    multiple=True,
    metavar="NAME",
    help="Train on this column of a table too. It may be repeated.",
)
training_seed = seed(help="In place of the recipe's, or of 0.")


def check_output(path: Path, inputs: Iterable[str | Path] = (), is_ours: bool = False) -> None:
    """Refuse at once a file that could not be written after all the work, or that must not be."""
    from psrvote.formats.names import is_candidate_name
    from psrvote.inputs.files import is_archive_name
    from psrvote.inputs.tables import holds_annotations

    if path.is_dir():
        raise UsageError(f"{path}: a folder, where a file is to be written")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(f"{path}: psrvote writes no workbooks; a spreadsheet opens a name that ends in .csv")
    if not path.parent.is_dir():
        raise UsageError(f"{path.parent}: no such folder")
    if path.exists() and any(Path(source).exists() and path.samefile(source) for source in inputs):
        raise UsageError(f"{path}: an input, which this would overwrite")
    if is_candidate_name(path.name) or is_archive_name(path.name):
        raise UsageError(
            f"{path}: the name of a candidate file or an archive; choose one that ends in .csv or .parquet"
        )
    if any(RunFolder(folder).owns(path.resolve()) for folder in path.resolve().parents):
        raise UsageError(f"{path}: one of the run's own files; choose another name")
    if not is_ours and holds_annotations(path):
        raise UsageError(f"{path}: some of its columns may be your labels or notes; remove it or choose another name")
