"""`psrvote templates`."""

from pathlib import Path

import click

from psrvote_jobs import options

_PACKAGE = Path(__file__).parents[1]


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=options.PATH)
def templates(folder: Path) -> None:
    """Copy the sbatch scripts and the configs into DIR/slurm and DIR/configs.

    A file that is already there is left as it is.
    """
    # A wheel carries them inside this package; a checkout keeps them at its top.
    home = _PACKAGE if (_PACKAGE / "slurm").is_dir() else _PACKAGE.parents[1]
    for original in sorted([*home.glob("slurm/*.sbatch"), *home.glob("configs/**/*.yaml")]):
        copy = folder / original.relative_to(home)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(original.read_bytes())
            click.echo(f"Wrote {copy}")
        elif copy.read_bytes() == original.read_bytes():
            click.echo(f"Kept {copy}")
        else:
            click.echo(f"Kept {copy}, which differs from psrvote's")
