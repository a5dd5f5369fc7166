"""One block of a table, for reading."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Floats, Reals
from psrvote.images.panels import VERSION as PANELS_VERSION
from psrvote.images.panels import Images
from psrvote.inputs.source import Fault
from psrvote.scores.facts import FACTS
from psrvote.store import objects
from psrvote.store.bits import are_among
from psrvote.store.objects import Array
from psrvote.store.records import Entry, Kind, Place

Rows = ArrayLike | None
"""Row numbers, or None for every row."""


def panels_origin(scores_checksum: str) -> str:
    """What a receipt for panels must say that they were made from."""
    return f"scores {scores_checksum}, panels version {PANELS_VERSION}"


@dataclass(frozen=True)
class Block:
    """The candidates of one block that are in the table, numbered from 0. It holds no data."""

    scores_folder: Path
    votes_folder: Path
    entry: Entry

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def counts(self) -> list[int]:
        """How many candidates got no vote, one vote, and so on."""
        return self.entry.counts

    def __len__(self) -> int:
        return sum(self.entry.counts)

    def paths(self, rows: Rows = None) -> list[str]:
        return list(map(os.fsdecode, self.raw_paths(rows)))

    def raw_paths(self, rows: Rows = None) -> list[bytes]:
        with objects.opened(self.place("scores"), self.entry.scores) as stored:
            return stored.text("paths", self.stored_rows(rows))

    def sources(self, rows: Rows = None) -> NDArray[np.int32]:
        """The number, in the block's batch, of each candidate's source."""
        return self._read("scores", "sources", rows)

    def scores(self, rows: Rows = None) -> Floats:
        return self._read("scores", "scores", rows)

    def facts(self, rows: Rows = None) -> dict[str, Reals]:
        """Period, DM, S/N, position and the rest of `FACTS`. NaN is absent."""
        stored = np.ascontiguousarray(self._read("scores", "facts", rows).T)
        facts = dict(zip(FACTS, stored, strict=False))
        # Release 0.1.0 did not refine, so its values are the file's.
        earlier = {"file_period_s": facts["period_s"], "file_dm": facts["dm"]}
        return facts | {name: earlier.get(name, np.full(stored.shape[1], np.nan)) for name in FACTS[len(stored) :]}

    def outputs(self, rows: Rows = None) -> Floats:
        """A column for each net."""
        return self._read("votes", "outputs", rows)

    def votes(self, rows: Rows = None) -> NDArray[np.uint8]:
        return self._read("votes", "votes", rows)

    def probability(self, rows: Rows = None) -> Floats:
        return self._read("votes", "probability", rows)

    def image_probability(self, rows: Rows = None) -> Floats:
        """NaN where the image nets were not asked."""
        if self.entry.images is None:
            return np.full(len(self) if rows is None else np.size(rows), np.nan, np.float32)
        return self._read("images", "image_probability", rows)

    def panels(self, rows: Rows = None) -> list[Images | None]:
        """Each candidate's compact panels, where they were kept."""
        wanted = self.stored_rows(np.arange(len(self)) if rows is None else rows)
        assert not isinstance(wanted, slice)
        found: dict[int, Images] = {}
        if receipt := self.place("panels").receipt(panels_origin(self.entry.scores)):
            with objects.opened(self.place("panels"), receipt.checksum) as stored:
                kept = stored.read("rows")
                if len(places := np.flatnonzero(np.isin(kept, wanted))):
                    found = dict(zip(kept[places].tolist(), stored.panels(places), strict=True))
        return [found.get(row) for row in wanted.tolist()]

    def rejected(self) -> list[Fault]:
        if not self.entry.rejections:
            return []
        with objects.opened(self.place("scores"), self.entry.scores) as stored:
            return rejected_in(stored, self.entry.left_out)

    def place(self, kind: Kind) -> Place:
        return Place(self.votes_folder if kind in ("votes", "images") else self.scores_folder, self.name, kind)

    def stored_rows(self, rows: Rows = None) -> Array | slice:
        """Where some rows lie in the stored arrays, which also hold the candidates that are left out."""
        if rows is None:
            return slice(None) if self._kept is None else self._kept
        chosen = np.asarray(rows, np.intp)
        return chosen if self._kept is None else self._kept[chosen]

    @cached_property
    def _kept(self) -> Array | None:
        if self.entry.left_out == "0":
            return None
        with objects.opened(self.place("scores"), self.entry.scores) as stored:
            return np.flatnonzero(~are_among(stored.read("sources"), self.entry.left_out))

    def _read(self, kind: Kind, name: str, rows: Rows) -> Array:
        with objects.opened(self.place(kind), getattr(self.entry, kind)) as stored:
            array = stored.read(name)
        return array[self.stored_rows(rows)]


def rejected_in(scores: objects.Stored, left_out: str) -> list[Fault]:
    kept = ~are_among(scores.read("rejected_sources"), left_out)
    if not kept.any():
        return []
    faults = zip(scores.text("rejected_paths"), scores.text("rejected_reasons"), kept, strict=True)
    return [(os.fsdecode(path), os.fsdecode(reason)) for path, reason, keep in faults if keep]
