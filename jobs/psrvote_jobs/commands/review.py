"""`psrvote review`."""

from contextlib import suppress
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote_jobs import options
from psrvote_jobs.starting import importing


@click.command()
@options.run_folder
@click.option(
    "--best",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="Begin with the best N groups that are not known pulsars.  [default: all that are worth a look]",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Port on loopback.  [default: the run's usual one, or any that is free]",
)
@click.option(
    "--as",
    "author",
    metavar="NAME",
    help="Whose labels these are.  [default: the name last typed on the page, or your login name]",
)
@click.option(
    "--merge",
    "merged",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="LABELS",
    help="Add these labels, of any kind that `train` reads, and do not open the page. It may be repeated.",
)
def review(folder: Path, best: int | None, port: int, author: str | None, merged: tuple[Path, ...]) -> None:
    """Go through a run's groups in a browser, best first, and label them.

    The labels go to RUN/labels.csv, which `psrvote train` reads.
    """
    with importing():
        from psrvote.labelled.reviewed import describe_orphans
        from psrvote.run import open_run
        from psrvote.show.review.server import ReviewServer
        from psrvote.show.review.session import ReviewSession
        from psrvote_jobs.console import tunnel_directions

    if merged:
        _merge(folder, merged, author)
        return
    session = ReviewSession(open_run(folder))
    if orphans := describe_orphans(session.orphans()):
        click.echo(f"Note: {orphans}", err=True)
    if not session.run.complete:
        click.echo(f"The run is incomplete, so this shortlist may be too; `psrvote status {folder}` says why", err=True)
    try:
        server = ReviewServer(session, port, author, best)
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
    # No browser is started, since other users could read the token in its command line.
    with server, suppress(KeyboardInterrupt):
        click.echo(f"Open {server.url}")
        click.echo(tunnel_directions(server.server_port))
        click.echo(f"Each label is saved at once in {session.labels.path}. Ctrl-C stops the server.")
        server.serve_forever()


def _merge(folder: Path, places: tuple[Path, ...], author: str | None) -> None:
    from psrvote.labelled.labels import DISPUTED
    from psrvote.labelled.merging import merge_labels
    from psrvote.labelled.reviewed import RunLabels, describe_orphans, name_some
    from psrvote.run import open_run
    from psrvote_jobs.console import counted

    run = open_run(folder)
    for place in places:
        merged = merge_labels(run, place, author)
        for remark in merged.remarks:
            click.echo(f"Note: {remark}", err=True)
        click.echo(f"Added {counted(merged.added, 'label')} from {merged.path}, and updated {merged.updated:,}")
        if merged.orphans:
            strangers = counted(len({label.key or label.origin for label in merged.orphans}), "candidate")
            click.echo(f"Left out the labels of {strangers} that this run does not have: {name_some(merged.orphans)}")
    labels = RunLabels.of(run)
    if orphans := describe_orphans(labels.orphans()):
        click.echo(f"Note: {orphans}", err=True)
    click.echo(f"Disputed: {list(labels.verdict_by_row().values()).count(DISPUTED):,}")
