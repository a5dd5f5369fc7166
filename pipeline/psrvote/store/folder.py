"""Where everything lies in a run's folder."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from psrvote.atomic import PARTIAL, write_atomically
from psrvote.errors import UsageError
from psrvote.store.files import read_record, write_record

FORMAT = "psrvote-run"
FORMAT_VERSION = 1

LABELS = "labels.csv"
RESULTS = (
    "votes.csv",
    "shortlist.csv",
    "rejected.csv",
    "unread.csv",
    "disagreements.csv",
    "known_pulsars.csv",
    "sifting.parquet",
    "report.html",
)
"""What a command makes anew. Nothing else in the folder is ever removed, least of all a reviewer's labels."""


def scores_key(score_set: str | None, version: int | None, columns: Sequence[str]) -> str:
    """Names the folder of these scores, so that different ones are never mixed. None is a table's own columns."""
    digest = hashlib.sha256(repr(tuple(columns)).encode()).hexdigest()[:8]
    return f"{score_set}-{version}-{digest}" if score_set else f"table-{digest}"


@dataclass(frozen=True)
class _Mark:
    format: str
    format_version: int


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "RunFolder":
        """A run, or a place where one may be made. Anything else is refused."""
        folder = cls(Path(path).absolute())
        if not folder.exists() and folder.path.exists():
            if not folder.path.is_dir():
                raise UsageError(f"{path}: already there, and not a folder")
            if any(not entry.name.endswith(PARTIAL) for entry in folder.path.iterdir()) and not folder.exists():
                raise UsageError(f"{path}: not empty, and not a psrvote run; choose another folder")
        return folder

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "RunFolder":
        if not (folder := cls(Path(path).absolute())).exists():
            raise UsageError(f"{path}: {'not a psrvote run' if folder.path.exists() else 'no such run'}")
        return folder

    def exists(self) -> bool:
        mark = read_record(self.path / "run.json", _Mark)
        if mark is None or mark.format != FORMAT:
            return False
        if mark.format_version != FORMAT_VERSION:
            raise UsageError(f"{self.path}: run format {mark.format_version}, but this psrvote reads {FORMAT_VERSION}")
        return True

    def owns(self, name: str) -> bool:
        """Whether this is a run, and a file of this name in it would be taken for one of its own."""
        return name in (*RESULTS, LABELS, "run.json") and self.exists()

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.exists():
            write_record(self.path / "run.json", _Mark(FORMAT, FORMAT_VERSION))
        self.plan.mkdir(parents=True, exist_ok=True)

    def sweep(self) -> None:
        """Remove the half-written files of killed writers."""
        for partial in self.store.rglob(f".*{PARTIAL}"):
            partial.unlink(missing_ok=True)

    def keep_catalogue(self, original: Path) -> None:
        """Later commands name known pulsars from this copy, unless they are given another."""
        if original.is_file():
            earlier, copy = self.kept_catalogue(), self.store / "catalogue" / original.name
            copy.parent.mkdir(exist_ok=True)
            with write_atomically(copy) as partial:
                shutil.copyfile(original, partial)
            if earlier and earlier != copy:
                earlier.unlink()

    def kept_catalogue(self) -> Path | None:
        return next((path for path in self.store.glob("catalogue/*") if not path.name.endswith(PARTIAL)), None)

    @property
    def store(self) -> Path:
        return self.path / "store"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def plan(self) -> Path:
        return self.store / "plan"

    @property
    def selection(self) -> Path:
        return self.store / "selection.json"

    @property
    def status(self) -> Path:
        return self.store / "status.json"

    @property
    def compiled(self) -> Path:
        return self.store / "compiled"

    @property
    def lock(self) -> Path:
        return self.store / "lock"

    def table(self, model: str | None = None) -> Path:
        """The record of the latest command's table, or of the last that a model finished."""
        return (self.votes(model) if model else self.store) / "table.json"

    def models_with_tables(self) -> list[str]:
        return sorted(path.parent.name for path in self.store.glob("votes/*/table.json"))

    def model(self, fingerprint: str) -> Path:
        return self.store / "models" / fingerprint

    def scores(self, key: str) -> Path:
        return self.store / "scores" / key

    def votes(self, fingerprint: str) -> Path:
        return self.store / "votes" / fingerprint
