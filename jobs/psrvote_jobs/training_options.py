"""What `psrvote train` and `psrvote evaluate` share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from psrvote.labelled import Examples

labelled = click.argument("labelled", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
scores = click.option(
    "--scores",
    "score_set",
    metavar="SET",
    help="The scores to take from files, or that a table holds: physical (the default for files), lyon8, "
    "htru2 or thornton22. Or panels, for the residual network.",
)
recipe = click.option(
    "--config", "recipe", type=click.Path(path_type=Path), metavar="RECIPE", help="Train new nets by a recipe."
)
start = click.option(
    "--from",
    "start",
    metavar="MODEL|scratch",
    help="The committee to adapt. By default the shipped one for physical scores, and none for others.",
)
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="In place of the recipe's, or of 0.")


def announce(examples: "Examples") -> None:
    """Say what was read."""
    for remark in examples.remarks:
        click.echo(f"Note: {remark}".encode(errors="backslashreplace").decode(), err=True)
    pulsars = int(examples.labels.sum())
    named = {source for source, label in zip(examples.sources, examples.labels, strict=True) if source and label}
    sources = f" ({len(named):,} known sources, each kept on one side of a split)" if named else ""
    click.echo(f"{pulsars:,} pulsars{sources} and {len(examples.labels) - pulsars:,} non-pulsars")
