"""`psrvote review`."""

from contextlib import suppress
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote_jobs import options


@click.command()
@options.run_folder
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="Port on loopback.  [default: any free one]")
def review(folder: Path, port: int) -> None:
    """Go through a run's shortlist in a browser, and label it.

    The labels go to RUN/labels.csv, which `psrvote train` reads.
    """
    from psrvote.review.server import ReviewServer
    from psrvote.review.session import ReviewSession
    from psrvote.run import open_run
    from psrvote_jobs.console import tunnel_directions

    session = ReviewSession(run := open_run(folder))
    if not run.complete:
        click.echo(f"The run is incomplete, so this shortlist may be too; `psrvote status {folder}` says why", err=True)
    try:
        server = ReviewServer(session, port)
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
    # No browser is started, since other users could read the token in its command line.
    with server, suppress(KeyboardInterrupt):
        click.echo(f"Open {server.url}")
        click.echo(tunnel_directions(server.server_port))
        click.echo(f"Each label is saved at once in {session.labels.path}. Ctrl-C stops the server.")
        server.serve_forever()
