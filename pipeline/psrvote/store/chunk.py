"""Consecutive candidates of a store, as one model sees them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Floats, Integers, Reals
from psrvote.columns import as_array, with_columns
from psrvote.images.panels import PANEL_SHAPE, Images
from psrvote.scores.facts import FACTS
from psrvote.store.candidates import Store
from psrvote.store.record import CANDIDATES
from psrvote.store.variables import PER_MODEL, of_model

Rows = ArrayLike | None
"""Row numbers within the chunk, or None for every row."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive candidates of a run. It holds no data: each method reads its arrays, for all or for some `rows`."""

    store: Store
    number: int

    model: str
    """The fingerprint."""

    @property
    def span(self) -> range:
        """Its rows in the store."""
        return self.store.span(CANDIDATES, self.number)

    def __len__(self) -> int:
        return len(self.span)

    def read(self, names: Iterable[str], rows: Rows = None) -> pa.Table:
        """The second opinion is given only for those whom the model's command asked for it."""
        stored = {name: of_model(name, self.model) if name in PER_MODEL else name for name in names}
        where = slice(self.span.start, self.span.stop) if rows is None else self._in_store(rows)
        table = self.store.read(CANDIDATES, stored.values(), where).rename_columns(list(stored))
        if "image_probability" in stored and (images := self.store.record.tallies[self.model]["images"]) != "all":
            asked = (self.votes(rows) > 0) & (images == "voted")
            return with_columns(table, image_probability=np.where(asked, table["image_probability"], np.float32("nan")))
        return table

    def ids(self, rows: Rows = None) -> list[str]:
        return self.read(["id"], rows)[0].to_pylist()

    def paths(self, rows: Rows = None) -> list[str]:
        return list(map(os.fsdecode, self.read(["path"], rows)[0].to_pylist()))

    def scores(self, rows: Rows = None) -> Floats:
        return self._array("scores", rows)

    def facts(self, rows: Rows = None) -> dict[str, Reals]:
        """Period, DM, S/N, position and the rest of `FACTS`. NaN is absent."""
        return dict(zip(FACTS, map(as_array, self.read(FACTS, rows).columns), strict=True))

    def outputs(self, rows: Rows = None) -> Floats:
        """A column for each net."""
        return self._array("outputs", rows)

    def votes(self, rows: Rows = None) -> NDArray[np.int8]:
        """An earlier model has -1 for the candidates that came after it."""
        return self._array("votes", rows)

    def probability(self, rows: Rows = None) -> Floats:
        return self._array("probability", rows)

    def image_probability(self, rows: Rows = None) -> Floats:
        """NaN where the image nets were not asked."""
        return self._array("image_probability", rows)

    def panels(self, rows: Rows = None) -> list[Images | None]:
        """Each candidate's compact panels, where they were kept."""
        kept = self.store.panels(self._in_store(np.arange(len(self)) if rows is None else rows))
        return [None if each is None else np.frombuffer(each, np.uint8).reshape(PANEL_SHAPE) for each in kept]

    def _array(self, name: str, rows: Rows) -> NDArray[Any]:
        return as_array(self.read([name], rows)[0])

    def _in_store(self, rows: ArrayLike) -> Integers:
        return np.arange(self.span.start, self.span.stop)[np.asarray(rows, np.intp)]


def chunks_of(store: Store, model: str | None = None) -> tuple[Chunk, ...]:
    """As the latest model sees them, unless another is named."""
    return tuple(Chunk(store, number, model or store.record.model) for number in range(store.record.chunks(CANDIDATES)))
