"""The images job: the residual nets' second opinion on a chunk of the store."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Floats, Integers
from psrvote.candidate import Candidate
from psrvote.columns import as_array
from psrvote.formats.ids import is_the_one
from psrvote.images.panels import panel_images
from psrvote.inputs import read_candidates
from psrvote.inputs.files import archive_above
from psrvote.nets.loading import shipped_images
from psrvote.store.chunk import Chunk
from psrvote.store.record import CANDIDATES
from psrvote_jobs.workers.watch import Watch, watching


def second_opinions(chunk: Chunk, everyone: bool) -> tuple[Floats, Flags]:
    """Those that are stored, and who is to have one."""
    stored = chunk.store.read_chunk(CANDIDATES, ["image_probability", "from_table"], chunk.number)
    return as_array(stored["image_probability"]).copy(), ~as_array(stored["from_table"]) & (
        everyone | (chunk.votes() > 0)
    )


def give_second_opinion(chunk: Chunk, everyone: bool, workload: int, stall_s: float) -> Counter[str]:
    """`workload` is how many the whole run shows the nets, which decides whether a GPU is worth starting."""
    probability, asked = second_opinions(chunk, everyone)
    rows = np.flatnonzero(asked & np.isnan(probability))
    fetched = fetch_panels(chunk, rows, stall_s)
    if kept := {row: panels for row, panels in zip(rows, chunk.panels(rows), strict=True) if panels is not None}:
        probability[list(kept)] = shipped_images().for_job(workload).outputs(np.array(list(kept.values())))[:, 0]
        chunk.store.check_current()
        chunk.store.write_chunk(CANDIDATES, chunk.number, pa.table({"image_probability": probability}))
    return Counter(fetched=fetched, lacking=len(rows) - len(kept))


def fetch_panels(chunk: Chunk, rows: Integers | None, stall_s: float) -> int:
    """Read from their files the panels that these rows lack. A file that has changed or is gone is passed by."""
    rows = np.arange(len(chunk)) if rows is None else rows
    rows = rows[[each is None for each in chunk.store.panels(chunk.span.start + rows)]]
    if not len(rows):
        return 0
    lacking = chunk.read(["path", "id", "file_period_s"], rows).to_pylist()
    by_path = {os.fsdecode(each["path"]): (row, each) for row, each in zip(rows, lacking, strict=True)}
    panels, fetched = chunk.store.panels(np.array(chunk.span)), 0
    with watching(f"panels of chunk {chunk.number}", stall_s) as watch:
        for path, candidate in read_candidates(_at_hand(by_path, watch), watch.advance):
            if isinstance(candidate, Candidate) and path in by_path:
                row, stored = by_path[path]
                if is_the_one(candidate, stored["id"], stored["file_period_s"]):
                    panels[row], fetched = panel_images(candidate).tobytes(), fetched + 1
    if fetched:
        chunk.store.check_current()
        chunk.store.write_panels(chunk.number, panels)
    return fetched


def _at_hand(paths: Iterable[str], watch: Watch) -> Iterator[str]:
    for path in paths:
        watch.advance()
        if os.path.isfile(path) or archive_above(path):
            yield path
