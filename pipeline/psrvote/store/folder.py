"""Where everything lies in a run's folder."""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from psrvote.atomic import PARTIAL, write_atomically
from psrvote.errors import UsageError
from psrvote.store.record import RECORD_GROUP, SIFTING_TABLES, read_json, write_json

FORMAT = "psrvote-run"
FORMAT_VERSION = 3

LABELS = "labels.csv"
HISTORY = "history.csv"
RESULTS = (
    "votes.csv",
    "completeness.csv",
    "injections.csv",
    "selection.csv",
    "best.csv",
    "shortlist.csv",
    "groups.csv",
    "changes.csv",
    "disagreements.csv",
    "known_pulsars.csv",
    "rejected.csv",
    "unread.csv",
    "copies.csv",
    "report.html",
)
"""What a command makes anew."""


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
    def open(cls, path: str | os.PathLike[str]) -> Self:
        if not (folder := cls.named(path)):
            raise UsageError(f"{path}: {'not a psrvote run' if Path(path).exists() else 'no such run'}")
        return folder

    @classmethod
    def named(cls, path: str | os.PathLike[str]) -> Self | None:
        """The run that a path names, by its folder or by its store."""
        named = Path(path).absolute()
        folder = cls(named.parent if named.name == "candidates.zarr" else named)
        return folder if os.path.isdir(folder.path) and folder.exists() else None

    def exists(self) -> bool:
        """Whether this is a run. One whose run.json is lost is known by what else it holds."""
        return (
            self.version() is not None
            or (self.candidates / RECORD_GROUP).is_dir()
            or (self.private / "models").is_dir()
        )

    def version(self) -> int | None:
        """The format that run.json names, if it is there."""
        mark = read_json(self.path / "run.json", dict) if os.path.isfile(self.path / "run.json") else None
        if not mark or mark.get("format") != FORMAT:
            return None
        if (version := mark.get("format_version")) not in range(1, FORMAT_VERSION + 1):
            raise UsageError(f"{self.path}: run format {version}, but this psrvote reads up to {FORMAT_VERSION}")
        return version

    def owns(self, path: Path) -> bool:
        """Whether this is a run, and a file at this resolved path would be taken for one of its own."""
        first = path.relative_to(self.path).parts[0]
        return (first in (*RESULTS, HISTORY, LABELS, "run.json", "store") or first.endswith(".zarr")) and self.exists()

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / "run.json", {"format": FORMAT, "format_version": FORMAT_VERSION})
        self.blocks.mkdir(parents=True, exist_ok=True)

    def sweep(self) -> None:
        """Remove what killed commands left half done."""
        for work in self.private.glob("work-*"):
            shutil.rmtree(work, ignore_errors=True)
        written_in_place = [self.candidates / name for name in ("image_probability", "panels", *SIFTING_TABLES)]
        partials = list(self.path.glob(f".*{PARTIAL}"))
        for folder in self.private, *written_in_place:
            partials += folder.rglob(f".*{PARTIAL}")
        for partial in partials:
            partial.unlink(missing_ok=True)

    def kept_catalogues(self) -> list[Path]:
        """The run's copies, in the order in which they are read."""
        folder = self.next_catalogues if self.next_catalogues.exists() else self.catalogues
        return sorted(path for path in folder.glob("*") if not path.name.endswith(PARTIAL))

    def stores(self) -> list[Path]:
        """candidates.zarr, and then those that were set aside when a model needed other scores."""
        return [*self.path.glob(self.candidates.name), *sorted(self.path.glob("candidates-*.zarr"))]

    def note_changed(self, path: str) -> None:
        """Have the next command read a file again, though its size and time may be as they were."""
        with suppress(OSError):  # The run may be someone else's.
            self._note_on(path).parent.mkdir(exist_ok=True)
            with write_atomically(self._note_on(path)) as partial:
                partial.write_bytes(os.fsencode(path))

    def changed_files(self) -> list[str]:
        return [os.fsdecode(note.read_bytes()) for note in self.private.glob("changed/[!.]*")]

    def forget_changes(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._note_on(path).unlink(missing_ok=True)

    def _note_on(self, path: str) -> Path:
        return self.private / "changed" / hashlib.sha256(os.fsencode(path)).hexdigest()[:24]

    def new_work_folder(self) -> Path:
        """Each command has its own, so that a dead driver's workers cannot write into the next one's."""
        (work := self.private / f"work-{os.urandom(4).hex()}").mkdir()
        return work

    @property
    def candidates(self) -> Path:
        return self.path / "candidates.zarr"

    @property
    def next_candidates(self) -> Path:
        """The chunks that a command has made, while they are moved into the store."""
        return self.private / "next.zarr"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def private(self) -> Path:
        return self.path / "store"

    @property
    def blocks(self) -> Path:
        return self.private / "blocks"

    @property
    def plan(self) -> Path:
        """It is there from when a command has found its inputs until it has written its results."""
        return self.private / "plan.json"

    @property
    def settings(self) -> Path:
        return self.private / "settings.json"

    @property
    def catalogues(self) -> Path:
        return self.private / "catalogue"

    @property
    def next_catalogues(self) -> Path:
        return self.private / "next-catalogue"

    @property
    def descriptions(self) -> Path:
        """Copies of what the user's tables say of their files."""
        return self.private / "descriptions"

    @property
    def sifted_chunks(self) -> Path:
        return self.private / "sifted"

    @property
    def last_shortlist(self) -> Path:
        return self.private / "shortlist.parquet"

    @property
    def last_groups(self) -> Path:
        return self.private / "groups.parquet"

    @property
    def past_changes(self) -> Path:
        return self.private / "history"

    @property
    def result_digests(self) -> Path:
        return self.private / "results.json"

    @property
    def status(self) -> Path:
        return self.private / "status.json"

    @property
    def injections(self) -> Path:
        """Their true values and their scores, on which every later model votes too."""
        return self.private / "injections.arrow"

    @property
    def label_ids(self) -> Path:
        return self.private / "label-ids.json"

    @property
    def compiled(self) -> Path:
        return self.private / "compiled"

    @property
    def lock(self) -> Path:
        return self.private / "lock"

    def model(self, fingerprint: str) -> Path:
        return self.private / "models" / fingerprint
