"""`psrvote plot`."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from psrvote.errors import PsrvoteError
from psrvote_jobs import options

_MAX_NAME_BYTES = 250


@click.command()
@options.inputs(metavar="CANDIDATE...")
@options.out(type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="A folder for the plots.")
@click.option(
    "--format", "kind", type=click.Choice(["png", "pdf"], case_sensitive=False), default="png", show_default=True
)
def plot(inputs: tuple[str, ...], out: Path, kind: str) -> None:
    """Draw each candidate's profile, panels, DM curve and parameters.

    CANDIDATE is a candidate file, a folder, an archive, a path inside one, or a list of paths.
    """
    from psrvote.candidate import Candidate
    from psrvote.inputs import read_candidates
    from psrvote.report.plots import Plot, draw_all, unique_stem

    taken: set[str] = set()
    unread: list[str] = []

    def plots() -> Iterator[Plot]:
        for path, candidate in read_candidates(inputs):
            if isinstance(candidate, Candidate):
                name = Path(path).name
                name = unique_stem(path) if name in taken or len(os.fsencode(name)) > _MAX_NAME_BYTES else name
                taken.add(name)
                out.mkdir(parents=True, exist_ok=True)
                yield Plot(candidate, out / f"{name}.{kind}")
            else:
                click.echo(f"Not drawn: {path}: {candidate}", err=True)
                if isinstance(candidate, OSError):
                    unread.append(path)

    drawn = draw_all(plots(), workers=None)
    if not drawn:
        raise PsrvoteError("no candidate could be read")
    click.echo(f"Plots in {out}: {drawn:,}")
    if unread:
        raise PsrvoteError(f"files that could not be read: {len(unread):,}")
