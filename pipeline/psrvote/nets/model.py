"""What every model has in common, whether it reads scores or panels."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Floats
from psrvote.errors import UsageError
from psrvote.nets.folder import WEIGHTS, Arrays, Card, write_model

YES_ABOVE = 0.5


@dataclass(frozen=True)
class Votes:
    """A model's verdict on some candidates."""

    outputs: Floats
    """A row for each candidate and a column for each net, from 0 to 1. A net says yes above 0.5."""

    votes: NDArray[np.uint8]
    """How many nets said yes."""

    probability: Floats
    """The nets' mean output, for ranking."""

    @classmethod
    def count(cls, outputs: Floats) -> "Votes":
        """The verdict of nets that gave these outputs."""
        votes = np.zeros(len(outputs), np.uint8)
        total = np.zeros(len(outputs), np.float32)
        # Net by net: numpy's own sums choose their order by the array's shape.
        for net in outputs.T:
            votes += net > YES_ABOVE
            total += net
        return cls(outputs, votes, total / np.float32(outputs.shape[1]))


class Model(ABC):
    """Nets that vote."""

    card: Card

    extras: Mapping[str, Arrays]
    """The model's other files, by name. Voting needs none of them."""

    @property
    def input(self) -> str:
        """What the nets read: "scores" or "panels"."""
        return self.card.input

    @property
    def score_set(self) -> str | None:
        """The name of the score set, or None for a table's own columns."""
        return self.card.score_set

    @property
    def score_version(self) -> int | None:
        return self.card.score_version

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the scores that it reads."""
        return self.card.columns

    @property
    def size(self) -> int:
        """The number of nets."""
        return self.card.nets

    @property
    @abstractmethod
    def weights(self) -> Arrays:
        """The arrays of its weights file, by name."""

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that decides the outputs."""
        digest = hashlib.sha256(self.card.model_dump_json(exclude={"recipe", "training"}).encode())
        for name, array in sorted(self.weights.items()):
            digest.update(f"{name}{array.shape}".encode() + array.tobytes())
        return digest.hexdigest()[:16]

    @abstractmethod
    def outputs(self, inputs: ArrayLike) -> Floats:
        """Each net's output for each candidate. It does not depend on how candidates are batched."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a new or empty folder, or over an earlier model."""
        write_model(Path(folder), self.card, {WEIGHTS: self.weights, **self.extras})

    def vote(self, inputs: ArrayLike) -> Votes:
        """The nets' verdict, from a row of scores for each candidate or, for the image nets, from its panels."""
        return Votes.count(self.outputs(inputs))

    def check(self, score_set: str | None, version: int | None, columns: Sequence[str]) -> None:
        """Refuse scores that the model was not trained on. `score_set` is None for a table's own columns.

        A set may have grown since.
        """
        if score_set != self.score_set:
            message = f"the model was trained on {_describe(self.score_set)}, not on {_describe(score_set)}"
            if self.score_set is None:
                message += "; if its table held a known set, train with --scores"
            raise UsageError(message)
        if version != self.score_version:
            raise UsageError(
                f"the model was trained on version {self.score_version} of the {score_set} scores, "
                f"and these are version {version}; train it again"
            )
        if tuple(columns[: len(self.columns)] if score_set else columns) != self.columns:
            odd = sorted(set(columns) ^ set(self.columns))
            detail = f"they differ in {', '.join(odd[:5])}" if odd else "their order differs"
            raise UsageError(f"the model was trained on other columns than these: {detail}")


def _describe(score_set: str | None) -> str:
    return f"the {score_set} scores" if score_set else "a table's own columns"
