"""A model on disk: a folder with `model.json` and safetensors files. Nothing in it is ever executed."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field

from psrvote import config
from psrvote.errors import UsageError

FORMAT = "psrvote-model"
FORMAT_VERSION = 1
CARD = "model.json"
WEIGHTS = "weights.safetensors"
MEMORY = "trained_on.safetensors"
REHEARSAL = "rehearsal.safetensors"

# What `psrvote train` writes beside a model.
NETS_REPORT = "nets.csv"
VOTES_REPORT = "labelled_votes.csv"
SWEEP_REPORT = "sweep.csv"
SWEEP_PLOTS = ("sweep_classes.png", "sweep_completeness.png")

MAX_NETS = 64

Arrays = Mapping[str, NDArray[Any]]


class Card(config.Settings):
    """The content of `model.json`."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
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


def read_card(folder: Path) -> Card:
    path = folder / CARD
    if not path.is_file():
        raise UsageError(f"{folder}: not a model, which is a folder with a {CARD}")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise UsageError(f"{path}: not a psrvote model")
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise UsageError(f"{path}: model format {version}, but this psrvote reads format {FORMAT_VERSION}")
    return config.validate(content, Card, str(path))


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        return safetensors.numpy.load(path.read_bytes())
    except FileNotFoundError:
        raise UsageError(f"{path.parent}: the model's {path.name} is missing") from None
    except (safetensors.SafetensorError, KeyError) as error:
        raise UsageError(f"{path}: damaged ({error})") from None


class Extras(Mapping[str, Arrays]):
    """A model's safetensors files other than its weights, by name. Each is read when it is asked for."""

    def __init__(self, folder: Path) -> None:
        self._paths = {path.name: path for path in folder.absolute().glob("*.safetensors")}
        self._paths.pop(WEIGHTS, None)

    def __getitem__(self, name: str) -> Arrays:
        return read_arrays(self._paths[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def check_destination(folder: Path) -> None:
    """Refuse to write a model anywhere but in a new folder, an empty one or an earlier model's."""
    if not folder.exists() or (folder.is_dir() and all(each.match(".staging-*") for each in folder.iterdir())):
        return
    try:
        read_card(folder)
    except UsageError:
        raise UsageError(f"{folder}: already there, and not a model; choose another place") from None


def write_model(folder: str | os.PathLike[str], card: Card, files: Mapping[str, Arrays]) -> None:
    """Write the card and a safetensors file for each entry of `files`, replacing an earlier model's."""
    folder = Path(folder)
    check_destination(folder)
    # Staged first, so that a full disk leaves the earlier model whole.
    staging = folder / f".staging-{uuid.uuid4().hex}"
    staging.mkdir(parents=True)
    try:
        for name, arrays in files.items():
            contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
            (staging / name).write_bytes(safetensors.numpy.save(contiguous))
        (staging / CARD).write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")
        # The card goes first and comes last, so that it never stands beside another model's weights.
        for name in (CARD, WEIGHTS, MEMORY, REHEARSAL, NETS_REPORT, VOTES_REPORT, SWEEP_REPORT, *SWEEP_PLOTS):
            (folder / name).unlink(missing_ok=True)
        for name in (*files, CARD):
            (staging / name).replace(folder / name)
    finally:
        shutil.rmtree(staging)


def fingerprint(card: Card, weights: Arrays) -> str:
    """A hash of the weights and of what the card says about their input."""
    digest = hashlib.sha256(card.model_dump_json(exclude={"recipe", "training"}).encode())
    for name, array in sorted(weights.items()):
        digest.update(f"{name}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]
