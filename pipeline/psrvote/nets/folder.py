"""A model on disk: a folder with `model.json`, its card, and safetensors files. Nothing in it is ever executed.

No file system that we run on can swap several files at once, so a model is replaced in three steps:

1. The new model is written whole into a hidden folder inside the old one's.
2. The old card is removed. From this instant, readers take the model in the hidden folder.
3. The new files are copied into place, the card last, and the hidden folder is removed.

A card thus always stands beside its own files. What a killed writer left undone, the next one does first.
"""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field

from psrvote import config
from psrvote.atomic import sync_folder, write_atomically
from psrvote.errors import UsageError
from psrvote.locking import locked

FORMAT = "psrvote-model"
FORMAT_VERSION = 2
"""Only an adapted or a tuned committee needs this one. Others say 1, so that earlier releases read them."""

CARD = "model.json"
WEIGHTS = "weights.safetensors"
MEMORY = "trained_on.safetensors"
REHEARSAL = "rehearsal.safetensors"

# What `psrvote train` writes beside a model.
NETS_REPORT = "nets.csv"
VOTES_REPORT = "labelled_votes.csv"
SWEEP_REPORT = "sweep.csv"
SWEEP_PLOTS = ("sweep_classes.png", "sweep_completeness.png")
REPORTS = (NETS_REPORT, VOTES_REPORT, SWEEP_REPORT, *SWEEP_PLOTS)

MAX_NETS = 64

_EXTRAS = (MEMORY, REHEARSAL)
_FILES = (WEIGHTS, *_EXTRAS, CARD)  # In the order of writing.
_STAGING, _LOCK = ".staging-model", ".staging-lock"
_READ_ATTEMPTS = 10

Arrays = Mapping[str, NDArray[Any]]


class Card(config.Settings):
    """The content of `model.json`."""

    format: str = FORMAT
    format_version: int = 1
    input: Literal["scores", "panels"] = "scores"
    nets: int = Field(ge=1, le=MAX_NETS)
    score_set: str | None = None
    score_version: int | None = None
    columns: tuple[str, ...] = ()

    scaling: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    """The fields of `Scaling`, each with a value for every column."""

    recipe: dict[str, Any] = Field(default_factory=dict)

    training: dict[str, Any] = Field(default_factory=dict)
    """Counts and versions, for the record. It holds no path."""


class NoModel(UsageError):
    """A folder holds no model at all."""


@dataclass(frozen=True)
class ModelFiles(Mapping[str, Arrays]):
    """A model's safetensors files by name, as they were when it was loaded. Each is parsed when it is asked for."""

    folder: Path
    contents: dict[str, bytes]

    def __getitem__(self, name: str) -> Arrays:
        content = self.contents[name]
        try:
            return safetensors.numpy.load(content)
        except (safetensors.SafetensorError, KeyError) as error:
            raise UsageError(f"{self.folder / name}: damaged ({error})") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)


def read_model(folder: Path) -> tuple[Card, Arrays, ModelFiles]:
    """The card, the weights and the other files of one model, even if it is being replaced."""
    contents = _read_whole(folder)
    card = _parse_card(contents.pop(CARD), folder / CARD)
    if WEIGHTS not in contents:
        raise UsageError(f"{folder}: the model's {WEIGHTS} is missing")
    extras = {name: contents[name] for name in _EXTRAS if name in contents}
    return card, ModelFiles(folder, contents)[WEIGHTS], ModelFiles(folder, extras)


def _read_whole(folder: Path) -> dict[str, bytes]:
    """The content of each file. They belong together if the same card stood there before and after the reading."""
    for _ in range(_READ_ATTEMPTS):
        for source in (folder, folder / _STAGING):
            try:
                # Listing a folder also makes NFS forget what it has cached of the names in it.
                if not any(entry.name == CARD and entry.is_file() for entry in source.iterdir()):
                    continue
                before = _identity(source / CARD)
                contents = {name: (source / name).read_bytes() for name in _FILES if (source / name).is_file()}
                if _identity(source / CARD) == before:
                    return contents
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE):
                    raise
    raise NoModel(f"{folder}: not a model, which is a folder with a {CARD}")


def _identity(path: Path) -> tuple[int, int, bytes]:
    """What tells a file from its replacement. It is opened, since NFS may answer a plain `stat` from its cache."""
    with path.open("rb") as file:
        status = os.fstat(file.fileno())
        return status.st_ino, status.st_mtime_ns, file.read()


def _parse_card(text: bytes, path: Path) -> Card:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise UsageError(f"{path}: not a psrvote model")
    if (version := content.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise UsageError(f"{path}: model format {version}, but this psrvote reads formats up to {FORMAT_VERSION}")
    return config.validate(content, Card, str(path))


def check_destination(folder: Path) -> None:
    """Refuse to write a model anywhere but in a new folder, an empty one or an earlier model's."""
    if not folder.exists() or (folder.is_dir() and all(path.match(".staging-*") for path in folder.iterdir())):
        return
    try:
        _parse_card(_read_whole(folder)[CARD], folder / CARD)
    except UsageError:
        raise UsageError(f"{folder}: already there, and not a model; choose another place") from None


def write_model(folder: Path, card: Card, files: Mapping[str, Arrays]) -> None:
    """Write the card and the safetensors files. An earlier model and its reports go, and any other files stay."""
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / _STAGING
    with locked(folder / _LOCK):
        _finish_replacing(folder)
        try:
            staging.mkdir(exist_ok=True)
            for name, arrays in files.items():
                contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
                _write(staging / name, safetensors.numpy.save(contiguous))
            _write(staging / CARD, f"{card.model_dump_json(indent=1)}\n".encode())
            sync_folder(folder)
            for name in (*REPORTS, CARD):
                (folder / name).unlink(missing_ok=True)
        finally:
            _finish_replacing(folder)


def _finish_replacing(folder: Path) -> None:
    """Copy the staged model into place if it has become the folder's model, and in any case clear it away."""
    staging = folder / _STAGING
    if (staging / CARD).exists() and not (folder / CARD).exists():
        for name in _FILES:
            sync_folder(folder)  # So that the steps keep their order through a power cut.
            if (staging / name).exists():
                _write(staging / "copy", (staging / name).read_bytes())
                (staging / "copy").replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
        sync_folder(folder)
    for name in reversed(_FILES):
        (staging / name).unlink(missing_ok=True)
    shutil.rmtree(staging, ignore_errors=True)  # NFS keeps a file for as long as a reader has it open.


def _write(path: Path, content: bytes) -> None:
    with write_atomically(path) as partial:
        partial.write_bytes(content)
    sync_folder(path.parent)
