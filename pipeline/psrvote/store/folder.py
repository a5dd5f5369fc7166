"""Where everything lies in a run's folder."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from psrvote.atomic import PARTIAL
from psrvote.errors import UsageError
from psrvote.store.record import read_json, write_json

FORMAT = "psrvote-run"
FORMAT_VERSION = 2

LABELS = "labels.csv"
RESULTS = (
    *(
        "votes.csv",
        "completeness.csv",
        "injections.csv",
        "shortlist.csv",
        "changes.csv",
        "disagreements.csv",
        "known_pulsars.csv",
    ),
    *("rejected.csv", "unread.csv", "copies.csv", "report.html"),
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
        return self.version() is not None

    def version(self) -> int | None:
        """None if this is no run. One whose run.json is lost is known by what else it holds."""
        mark = (read_json(path, dict) if os.path.isfile(path := self.path / "run.json") else None) or {}
        if mark.get("format") == FORMAT:
            if (version := mark.get("format_version")) not in range(1, FORMAT_VERSION + 1):
                raise UsageError(f"{self.path}: run format {version}, but this psrvote reads up to {FORMAT_VERSION}")
            return version
        if self.blocks.is_dir() or (self.candidates / "record").is_dir():
            return FORMAT_VERSION
        return 1 if (self.private / "plan").is_dir() else None

    def owns(self, path: Path) -> bool:
        """Whether this is a run, and a file at this resolved path would be taken for one of its own."""
        first = path.relative_to(self.path).parts[0]
        return (first in (*RESULTS, LABELS, "run.json", "store") or first.endswith(".zarr")) and self.exists()

    def create(self, version: int | None = None) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        version = version or self.version() or FORMAT_VERSION
        write_json(self.path / "run.json", {"format": FORMAT, "format_version": version})
        self.blocks.mkdir(parents=True, exist_ok=True)

    def sweep(self) -> None:
        """Remove what killed commands left half done."""
        self.stores()
        for work in self.private.glob("work-*"):
            shutil.rmtree(work, ignore_errors=True)
        for folder, pattern in (self.path, ""), (self.private, "**/"), (self.candidates, "image_probability/"):
            for partial in folder.glob(f"{pattern}.*{PARTIAL}"):
                partial.unlink(missing_ok=True)

    def keep_catalogues(self, originals: Sequence[Path]) -> None:
        """Later commands name known pulsars from these copies, unless they are given others."""
        (staging := self.new_work_folder() / "catalogue").mkdir()
        for number, original in enumerate(originals):
            copy = staging / (f"{number + 1:03}-" * (len(originals) > 1) + original.resolve().name)
            for file in original.glob("*.[pP][aA][rR]") if original.is_dir() else ():
                copy.mkdir(exist_ok=True)
                shutil.copyfile(file, copy / file.name)
            if original.is_file():
                shutil.copyfile(original, copy)
        with suppress(FileNotFoundError):
            (self.private / "catalogue").rename(staging.with_name("earlier"))
        staging.rename(self.private / "catalogue")
        shutil.rmtree(staging.parent)

    def kept_catalogues(self) -> list[Path]:
        return sorted(path for path in self.private.glob("catalogue/*") if not path.name.endswith(PARTIAL))

    def stores(self) -> list[Path]:
        """candidates.zarr, and then those that were set aside when a model needed other scores."""
        if self.next_candidates.exists() and not self.candidates.exists():
            with suppress(OSError):  # A command was killed between two renamings, or is between them now.
                self.next_candidates.rename(self.candidates)
        return [*self.path.glob(self.candidates.name), *sorted(self.path.glob("candidates-*.zarr"))]

    def new_work_folder(self) -> Path:
        """Each command has its own, so that a dead driver's workers cannot write into the next one's."""
        (work := self.private / f"work-{os.urandom(4).hex()}").mkdir()
        return work

    @property
    def candidates(self) -> Path:
        return self.path / "candidates.zarr"

    @property
    def next_candidates(self) -> Path:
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
