"""The arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path

import click

from psrvote.errors import UsageError
from psrvote.store.folder import RESULTS

PATH = click.Path(path_type=Path)

run_folder = click.argument("folder", metavar="RUN", type=PATH)
workers = click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="The most worker processes.  [default: all that it can have]"
)


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def check_output(path: Path, inputs: Iterable[str] = ()) -> None:
    """Refuse at once a file that could not be written after all the work."""
    if path.is_dir():
        raise UsageError(f"{path}: a folder; --out names a file")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise UsageError(f"{path}: psrvote writes CSV and Parquet; a spreadsheet opens a name that ends in .csv")
    if not path.parent.is_dir():
        raise UsageError(f"{path.parent}: no such folder")
    if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
        raise UsageError(f"{path}: an input, which --out would overwrite")
    if (path.resolve().parent / "run.json").exists() and path.name in (*RESULTS, "labels.csv", "run.json"):
        raise UsageError(f"{path}: one of the run's own files; choose another name")
