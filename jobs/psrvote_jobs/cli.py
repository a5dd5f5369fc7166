"""The `psrvote` command."""

import pkgutil
from importlib import import_module
from typing import Any

import click

from psrvote_jobs import commands
from psrvote_jobs.faults import allow_open_files, in_one_line


class Commands(click.Group):
    """The commands of `psrvote_jobs.commands`, with faults that users can mend told in one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
            raise
        except click.UsageError as error:
            message, status = error.format_message(), error.exit_code
        except Exception as error:
            if not (line := in_one_line(error)):
                raise
            message, status = line, getattr(error, "exit_status", 1)
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="psrvote")
def main() -> None:
    """Ten neural nets vote on a survey's pulsar candidates."""
    allow_open_files()
