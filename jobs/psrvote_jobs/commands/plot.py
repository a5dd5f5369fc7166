"""`psrvote plot`."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click

from psrvote.errors import PsrvoteError
from psrvote_jobs import options
from psrvote_jobs.starting import importing

_MAX_NAME_BYTES = 250
_LOOKED_UP_AT_ONCE = 64


@click.command()
@options.inputs(metavar="CANDIDATE...")
@options.out(type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="A folder for the plots.")
@click.option(
    "--format", "kind", type=click.Choice(["png", "pdf"], case_sensitive=False), default="png", show_default=True
)
@click.option(
    "--run", "folder", type=options.PATH, metavar="RUN", help="Show this run's votes, status and known pulsars."
)
def plot(inputs: tuple[str, ...], out: Path, kind: str, folder: Path | None) -> None:
    """Draw each candidate's profile, panels, DM curve and parameters.

    CANDIDATE is a candidate file, a folder, an archive, a path inside one, or a list of paths.
    """
    with importing():
        from psrvote.candidate import Candidate
        from psrvote.inputs import read_candidates
        from psrvote.run import open_run
        from psrvote.show.report.cards import looking_up_in
        from psrvote.show.report.plots import Plot, draw_all, unique_stem

    look_up = looking_up_in(open_run(folder)) if folder else None
    taken: set[str] = set()
    unread: list[str] = []

    def plots() -> Iterator[Plot]:
        for path, candidate in read_candidates(inputs):
            if not isinstance(candidate, Candidate):
                click.echo(f"Not drawn: {path}: {candidate}", err=True)
                if isinstance(candidate, OSError):
                    unread.append(path)
                continue
            name = Path(path).name
            if name in taken or len(os.fsencode(name)) > _MAX_NAME_BYTES:
                name = unique_stem(path)
            taken.add(name)
            out.mkdir(parents=True, exist_ok=True)
            yield candidate, out / f"{name}.{kind}", kind, None

    def with_what_the_run_says(waiting: Iterator[Plot]) -> Iterator[Plot]:
        while look_up and (some := list(islice(waiting, _LOOKED_UP_AT_ONCE))):
            for plot, values in zip(some, look_up([plot[0].id for plot in some]), strict=True):
                yield *plot[:3], values
        yield from waiting

    drawn = draw_all(with_what_the_run_says(plots()))
    if not drawn:
        raise PsrvoteError("no candidate could be read")
    click.echo(f"Plots in {out}: {drawn:,}")
    if unread:
        raise PsrvoteError(f"files that could not be read: {len(unread):,}")
