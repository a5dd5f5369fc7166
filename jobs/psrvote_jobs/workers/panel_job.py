"""The panel job: fetching the panels that were not kept when their candidates were scored."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from psrvote.errors import BadCandidate
from psrvote.images.panels import PANEL_SHAPE, Images
from psrvote.inputs.scoring import panels_of
from psrvote.inputs.source import Source
from psrvote.store import Damaged, objects
from psrvote.store.block import panels_origin
from psrvote.store.objects import Array
from psrvote.store.plan import is_table
from psrvote.store.records import Entry, Place, Receipt
from psrvote_jobs.workers.job import Job, Setting
from psrvote_jobs.workers.watch import Watch, watching


def store_panels(place: Place, scores: str, rows: Array, panels: Images) -> None:
    checksum = objects.write(place, {"rows": rows.astype(np.int32), "panels": panels})
    place.sign(Receipt(panels_origin(scores), checksum, len(rows)))


def load_panels(place: Place, scores: str) -> tuple[Array, Images]:
    """The rows that have panels, and these panels. Damaged ones count as never kept."""
    if receipt := place.receipt(panels_origin(scores)):
        with suppress(Damaged), objects.opened(place, receipt.checksum) as stored:
            return stored.read("rows"), stored.read("panels")
    return np.empty(0, np.int32), np.empty((0, *PANEL_SHAPE), np.uint8)


def wanted_rows(setting: Setting, entry: Entry, everyone: bool) -> Array:
    """The stored rows that should get a second opinion."""
    block = setting.block(entry)
    return np.asarray(block.stored_rows(np.arange(len(block)) if everyone else np.flatnonzero(block.votes())))


@dataclass(frozen=True)
class PanelJob(Job):
    """It takes all of a batch's blocks at once, so that an archive is streamed once."""

    stage = "panels"

    setting: Setting
    entries: Sequence[Entry]
    everyone: bool

    @property
    def subject(self) -> str:
        return self.entries[0].batch

    def run(self) -> None:
        sources = dict(enumerate(self.setting.plan.sources(self.subject)))
        wanted = {each.name: (each.scores, wanted_rows(self.setting, each, self.everyone)) for each in self.entries}
        with watching(f"panels of {self.subject}", self.setting.stall_s, careful=self.failures > 0) as watch:
            fetch_panels(self.setting, sources, wanted, watch)


def fetch_panels(
    setting: Setting, sources: Mapping[int, Source], wanted: Mapping[str, tuple[str, Array]], watch: Watch
) -> None:
    """Add to each named block, whose scores have the given checksum, the panels of the given rows.

    A file that has changed or cannot be read is passed by.
    """
    needed: dict[str, tuple[str, int]] = {}
    numbers: set[int] = set()
    for name, (scores, rows) in wanted.items():
        if len(rows := np.setdiff1d(rows, load_panels(setting.place(name, "panels"), scores)[0])):
            with objects.opened(setting.place(name, "scores"), scores) as stored:
                paths = stored.text("paths", rows)
                numbers.update(stored.read("sources")[rows].tolist())
            needed.update((os.fsdecode(path), (name, row)) for path, row in zip(paths, rows.tolist(), strict=True))
        watch.advance(0)
    files = [(each, sources[each]) for each in sorted(numbers & sources.keys()) if not is_table(sources[each])]
    found = ((*needed[path], path, data) for _, path, data in watch.contents(files) if path in needed)
    for name, items in groupby(found, lambda item: item[0]):
        place, scores = setting.place(name, "panels"), wanted[name][0]
        kept, panels = load_panels(place, scores)
        by_row = dict(zip(kept.tolist(), panels, strict=True))
        for _, row, path, data in items:
            if isinstance(data, bytes) and setting.score_set:
                with suppress(BadCandidate):
                    by_row[row] = panels_of(watch.prepare(path, data, setting.score_set))
        if len(by_row) > len(kept):
            watch.rest()
            rows = np.array(sorted(by_row))
            store_panels(place, scores, rows, np.array([by_row[row] for row in rows.tolist()]))
