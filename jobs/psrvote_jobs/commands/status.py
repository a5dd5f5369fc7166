"""`psrvote status`."""

from pathlib import Path

import click

from psrvote_jobs import options


@click.command()
@options.run_folder
def status(folder: Path) -> None:
    """Show how far a run has come, and its table so far.

    The exit status is 1 if the run has stopped and is incomplete.
    """
    from psrvote.store.folder import RunFolder
    from psrvote_jobs.status import describe

    text, well = describe(RunFolder.open(folder))
    click.echo(text.encode(errors="surrogateescape"))
    click.get_current_context().exit(0 if well else 1)
