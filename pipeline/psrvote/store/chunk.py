"""Some candidates of a store, as one model sees them."""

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
from psrvote.store.chunk_files import Selection
from psrvote.store.record import CANDIDATES
from psrvote.store.variables import PER_MODEL, of_model

RowNumbers = ArrayLike | None
"""Counted from the chunk's first, or None for every row."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some candidates of a run. It holds no data: each method reads its arrays, for all or for some `rows`."""

    store: Store

    selection: Selection
    """Its rows in the store."""

    model: str
    """The fingerprint."""

    @classmethod
    def numbered(cls, store: Store, number: int, model: str | None = None) -> "Chunk":
        """The rows that are stored together under this number, whether or not they count."""
        return cls(store, store.span(CANDIDATES, number), model or store.record.model)

    def __len__(self) -> int:
        return len(self.in_store())

    def in_store(self, rows: RowNumbers = None) -> Integers:
        """Where these rows are in the store."""
        selection = self.selection
        every = np.arange(selection.start, selection.stop) if isinstance(selection, slice) else selection
        return every if rows is None else every[np.asarray(rows, np.intp)]

    def read(self, names: Iterable[str], rows: RowNumbers = None) -> pa.Table:
        """Some columns. The second opinion is given only for those for whom the model's command asked for it."""
        stored = {name: of_model(name, self.model) if name in PER_MODEL else name for name in names}
        selection = self.selection if rows is None else self.in_store(rows)
        table = self.store.read(CANDIDATES, stored.values(), selection).rename_columns(list(stored))
        images = self.store.record.tallies[self.model]["images"]
        if "image_probability" not in stored or images == "all":
            return table
        was_asked = (self.votes(rows) > 0) & (images == "voted")
        return with_columns(table, image_probability=np.where(was_asked, table["image_probability"], np.float32("nan")))

    def array(self, name: str, rows: RowNumbers = None) -> NDArray[Any]:
        return as_array(self.read([name], rows)[0])

    def ids(self, rows: RowNumbers = None) -> list[str]:
        return self.read(["id"], rows)[0].to_pylist()

    def paths(self, rows: RowNumbers = None) -> list[str]:
        return list(map(os.fsdecode, self.read(["path"], rows)[0].to_pylist()))

    def scores(self, rows: RowNumbers = None) -> Floats:
        return self.array("scores", rows)

    def facts(self, rows: RowNumbers = None) -> dict[str, Reals]:
        """Period, DM, S/N, position and the rest of `FACTS`. NaN is absent."""
        return dict(zip(FACTS, map(as_array, self.read(FACTS, rows).columns), strict=True))

    def outputs(self, rows: RowNumbers = None) -> Floats:
        """A column for each net."""
        return self.array("outputs", rows)

    def votes(self, rows: RowNumbers = None) -> NDArray[np.int8]:
        """An earlier model has -1 for the candidates that came after it."""
        return self.array("votes", rows)

    def panels(self, rows: RowNumbers = None) -> list[Images | None]:
        """Each candidate's compact panels, where they were kept."""
        kept = self.store.panels(self.in_store(rows))
        return [None if pixels is None else np.frombuffer(pixels, np.uint8).reshape(PANEL_SHAPE) for pixels in kept]
