"""`psrvote review`."""

from contextlib import suppress
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote.store.folder import LABELS
from psrvote_jobs import options


@click.command()
@options.run_folder
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Port on loopback.  [default: any free one]"
)
@click.option("--as", "author", metavar="NAME", help="Whose labels these are.  [default: your login name]")
@click.option(
    "--merge",
    "merged",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="LABELS",
    help="Add the labels of another labels.csv or run, and do not open the page. It may be repeated.",
)
def review(folder: Path, port: int, author: str | None, merged: tuple[Path, ...]) -> None:
    """Go through a run's shortlist in a browser, and label it.

    The labels go to RUN/labels.csv, which `psrvote train` reads.
    """
    from psrvote.labelled.label_file import LabelFile
    from psrvote.labelled.opinions import DISPUTED
    from psrvote.labelled.reviewed import verdicts
    from psrvote.run import open_run
    from psrvote.show.review.server import ReviewServer
    from psrvote.show.review.session import ReviewSession
    from psrvote_jobs.console import counted, tunnel_directions

    run = open_run(folder)
    for other in merged:
        theirs = LabelFile(other) if other.is_dir() else LabelFile(other.parent, other.name)
        ours, file = dict(run.rows_of(labelled := theirs.opinions())), theirs.path.resolve()
        count = LabelFile(run.path).merge(
            theirs, author or (file.parent.name if file.name == LABELS else file.stem), ours
        )
        click.echo(f"Added {counted(count, 'label')} from {theirs.path}")
        if strangers := len(labelled) - len(ours):
            click.echo(f"Left out the labels of {counted(strangers, 'candidate')} that this run does not have")
    if merged:
        click.echo(f"Disputed: {verdicts(run)['verdict'].to_pylist().count(DISPUTED):,}")
        return
    session = ReviewSession(run)
    if not run.complete:
        click.echo(f"The run is incomplete, so this shortlist may be too; `psrvote status {folder}` says why", err=True)
    try:
        server = ReviewServer(session, port, author)
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
    # No browser is started, since other users could read the token in its command line.
    with server, suppress(KeyboardInterrupt):
        click.echo(f"Open {server.url}")
        click.echo(tunnel_directions(server.server_port))
        click.echo(f"Each label is saved at once in {session.labels.path}. Ctrl-C stops the server.")
        server.serve_forever()
