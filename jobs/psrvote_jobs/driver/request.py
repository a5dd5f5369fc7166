"""What a `psrvote run` is to do: its command line, and where that is silent, what the run remembers."""

import platform
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.nets import Model
from psrvote.nets.folder import CARD
from psrvote.nets.loading import load_model
from psrvote.sifting import Catalogue, load_catalogue
from psrvote.store.folder import RunFolder
from psrvote.store.plan import own_stores
from psrvote.store.record import ScoreColumns
from psrvote.store.settings import Remembered
from psrvote_jobs.clusters.config import ClusterConfig
from psrvote_jobs.console import say

_LIBRARIES = ("psrvote", "numpy", "numba", "duckdb", "zarr", "distributed", "dask-jobqueue")
_MOST_FILES = 20


@dataclass(frozen=True)
class Request:
    """The command line. None is an option that was left out."""

    inputs: Sequence[str]
    """With none, the last command's candidates."""

    out: Path
    model: Path | None
    config: Path | None
    cluster: str | None
    workers: int | None
    block_size: int
    catalogues: Sequence[Path]
    forget_catalogues: bool
    images: str | None
    min_votes: int | None
    forget_missing: bool
    requeue: bool


@dataclass(frozen=True)
class Choices:
    """The model, the shortlist, the images and the catalogues of one command."""

    model: Model

    model_folder: Path | None
    """None for the shipped committee."""

    remembered: Remembered
    """For the next command."""

    catalogues: dict[str, Path]
    """By origin."""

    catalogue: Catalogue | None

    @classmethod
    def of(cls, request: Request, folder: RunFolder) -> "Choices":
        before = Remembered.by(folder)
        model_folder = _model_folder(request, before, folder)
        model = load_model(model_folder)
        if (request.min_votes or 0) > model.size:
            raise UsageError(f"--min-votes is {request.min_votes}, but the model has {model.size} nets")
        if not request.min_votes and (before.min_votes or 0) > model.size:
            raise UsageError(
                f"the run's --min-votes is {before.min_votes}, but the model has {model.size} nets; give another"
            )
        remembered = replace(
            before, min_votes=request.min_votes or before.min_votes, images=request.images or before.images
        )
        if request.model:
            remembered = replace(remembered, model=model.fingerprint if model_folder else None)
        if request.forget_catalogues:
            catalogues = {str(path.absolute()): path for path in request.catalogues}
        else:
            catalogues = before.joined_with(request.catalogues, folder)
        catalogue = load_catalogue(*catalogues.values()) if catalogues else None
        return cls(model, model_folder, remembered, catalogues, catalogue)

    @property
    def images(self) -> str:
        return self.remembered.images

    @property
    def shortlist_votes(self) -> int:
        return self.remembered.min_votes or self.model.size

    def tell_what_is_remembered(self, request: Request) -> None:
        kept = []
        if self.remembered.model and not request.model:
            kept.append(f"--model {self.remembered.model}")
        if self.remembered.min_votes and not request.min_votes:
            kept.append(f"--min-votes {self.remembered.min_votes}")
        if self.images != Remembered.images and not request.images:
            kept.append(f"--images {self.images}")
        named = set(request.catalogues)
        kept += [f"--catalogue {Path(origin).name}" for origin, path in self.catalogues.items() if path not in named]
        if kept:
            say(f"As before: {' '.join(kept)}")

    def provenance(self, named: Sequence[str], scores: ScoreColumns, config: ClusterConfig) -> dict[str, str]:
        """What a run records of how it came about."""
        keys = {"cluster", "stall_seconds"} if config.cluster == "local" else None
        versions = [f"{name} {version(name)}" for name in _LIBRARIES]
        return {
            "command": abridged(["psrvote", *sys.argv[1:]]),
            "started": f"{time.strftime('%F %T %z')} on {platform.node()}, in {Path.cwd()}",
            "model": f"{self.model.fingerprint} ({self.model_folder.absolute() if self.model_folder else 'shipped'})",
            "scores": scores.key,
            "images": self.images,
            "config": config.model_dump_json(include=keys),
            "versions": ", ".join([*versions, f"Python {platform.python_version()}"]),
            "inputs": abridged(named),
        }


def _model_folder(request: Request, before: Remembered, folder: RunFolder) -> Path | None:
    """The folder of the model that is to vote. One that the run has used may be named by its fingerprint."""
    if str(request.model) == "shipped" and not Path("shipped", CARD).exists():
        return None
    if request.model:
        used = [copy for copy in folder.model("").glob("*") if copy.name.startswith(str(request.model))]
        return used[0] if len(used) == 1 and not request.model.exists() else request.model
    if before.model:
        if not folder.model(before.model).is_dir():
            raise UsageError(f"the run's copy of its model, {before.model}, is missing; name one with --model")
        return folder.model(before.model)
    # With no files to look at, a run keeps its own if the shipped one needs newer scores.
    if not request.inputs and (stores := own_stores(folder)):
        record, shipped = stores[0].record, load_model()
        if record.scores.score_set == shipped.score_set and record.fewest_scores < len(shipped.columns):
            say(f"The shipped committee needs the files to be scored again, so the run's own, {record.model}, votes")
            return folder.model(record.model)
    return None


def abridged(words: Sequence[str]) -> str:
    """A command line without the thousands of files that a shell's pattern may have named. Every option stays."""
    kept: list[str] = []
    files = 0
    for before, word in pairwise(["", *words]):
        is_option = word.startswith("-") or (before.startswith("-") and "=" not in before)
        if not is_option:
            files += 1
        if is_option or files <= _MOST_FILES:
            kept.append(shlex.quote(word))
        elif files == _MOST_FILES + 1:
            kept.append("...")
    return " ".join(kept)
