"""The images stage: panels for those that lack them, and then the residual nets' second opinion."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Floats, Integers
from psrvote.candidate import Candidate
from psrvote.images.panels import panel_images
from psrvote.job import Job
from psrvote.nets.loading import shipped_images
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.status import INTERFERENCE, KNOWN
from psrvote.store.candidates import Store
from psrvote.store.chunk import Chunk
from psrvote.store.record import CANDIDATES
from psrvote.store.reopening import reopen
from psrvote_jobs.workers.watch import watching

_SMALLEST_TASK = 1024
_MOST_FAINT = 5000

ChunkRows = tuple[int, Integers]
"""The number of a chunk, and some rows counted from its first."""


def who_is_shown(store: Store, everyone: bool) -> dict[int, Flags]:
    """By chunk, the folds that count and, unless it is to be `everyone`, have a vote. Chunks with none are left out."""
    shown = {}
    for number in store.numbers():
        read: Callable[[str], Flags] = Chunk.numbered(store, number).array
        if (is_fold := ~read("from_table")).any():
            shown[number] = is_fold & (read("counted") if everyone else read("votes") > 0)
    return shown


def faint_but_likely(store: Store, sifting: Sifting) -> dict[int, Flags]:
    """The same for the folds with no vote in the best groups, which people will want to see too."""
    likely = sifting.worth_a_look & ~sifting.groups_with_status(KNOWN, INTERFERENCE)
    places = np.flatnonzero(likely[sifting.group_numbers - 1] & (sifting.array("votes") == 0))
    rows, shown = sifting.array("row")[places[:_MOST_FAINT]], {}
    for number in np.unique(rows // store.chunk_size(CANDIDATES)).tolist():
        chunk = Chunk.numbered(store, number)
        shown[number] = np.isin(chunk.in_store(), rows) & ~chunk.array("from_table")
    return shown


class FetchingPanels(Job):
    """Reads files for the panels that were not kept, or have been lost. A file that cannot be read is passed by."""

    name = "images"

    def __init__(self, store: Store, shown: dict[int, Flags], stall_s: float) -> None:
        self.work = partial(_fetch_panels, store, stall_s)
        self.fetched = 0
        self._lacking = {}
        for number, wanted in shown.items():
            is_gone = Chunk.numbered(store, number).array("gone")
            if len(rows := np.flatnonzero(wanted & ~is_gone & ~store.has_panels(number))):
                self._lacking[number] = rows

    def undone(self) -> list[ChunkRows]:
        return list(self._lacking.items())

    def succeeded(self, task: ChunkRows, fetched: int) -> None:
        super().succeeded(task, fetched)
        del self._lacking[task[0]]
        self.fetched += fetched


class SecondOpinion(Job):
    """Gives `image_probability` to those that have panels and lack it. The driver stores each task's as it comes."""

    name = "images"

    def __init__(self, store: Store, shown: dict[int, Flags], workers: int) -> None:
        self._store = store
        self._shown = shown
        lacking = self._lacking()
        # How many the whole run shows the nets decides whether a GPU is worth starting.
        workload = sum(map(len, lacking.values()))
        self.work = partial(_image_probability, store, workload)
        size = max(workload // (2 * workers), _SMALLEST_TASK)
        self._tasks = {
            (number, int(rows[start])): rows[start : start + size]
            for number, rows in lacking.items()
            for start in range(0, len(rows), size)
        }

    def undone(self) -> list[ChunkRows]:
        return [(number, rows) for (number, _), rows in self._tasks.items()]

    def succeeded(self, task: ChunkRows, given: Floats) -> None:
        super().succeeded(task, given)
        number, rows = task
        del self._tasks[number, rows[0]]
        if not np.isnan(given).all():
            probability = self._stored(number).copy()
            probability[rows] = given
            self._store.write_chunk(CANDIDATES, number, pa.table({"image_probability": probability}))

    def count_lacking(self) -> int:
        return sum(map(len, self._lacking().values()))

    def _lacking(self) -> dict[int, Integers]:
        return {
            number: np.flatnonzero(wanted & np.isnan(self._stored(number))) for number, wanted in self._shown.items()
        }

    def _stored(self, number: int) -> Floats:
        return self._store.array(CANDIDATES, "image_probability", self._store.span(CANDIDATES, number))


def _fetch_panels(store: Store, stall_s: float, task: ChunkRows) -> int:
    number, rows = task
    every = Chunk.numbered(store, number).in_store()
    fetched = {}
    with watching(f"panels of chunk {number}", stall_s) as watch:
        for row, candidate in reopen(store, every[rows], watch.advance):
            if isinstance(candidate, Candidate):
                fetched[row] = panel_images(candidate).tobytes()
    if fetched:
        if not store.staging:  # A dead driver's worker may get here late.
            store.check_unrevised()
        store.write_panels(number, map(fetched.get, every.tolist(), store.panels(every)))
    return len(fetched)


def _image_probability(store: Store, workload: int, task: ChunkRows) -> Floats:
    """NaN for those without panels."""
    number, rows = task
    probability = np.full(len(rows), np.nan, np.float32)
    kept = {
        place: images for place, images in enumerate(Chunk.numbered(store, number).panels(rows)) if images is not None
    }
    if kept:
        probability[list(kept)] = shipped_images().for_job(workload).outputs(np.array(list(kept.values())))[:, 0]
    return probability
