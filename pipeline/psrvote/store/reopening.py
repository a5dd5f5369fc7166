"""Reading a run's candidates from their files again: for panels, injections, plots and review."""

import errno
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np

from psrvote.arrays import Integers
from psrvote.candidate import Candidate
from psrvote.errors import Changed
from psrvote.formats.ids import lasting_id
from psrvote.inputs import read_candidates
from psrvote.inputs.files import archive_above, is_there
from psrvote.store.candidates import Store
from psrvote.store.folder import RunFolder
from psrvote.store.record import CANDIDATES

_IN_A_TASK = 200


def reopen(
    store: Store, rows: Integers, alive: Callable[[], None] = lambda: None
) -> Iterator[tuple[int, Candidate | Exception]]:
    """Each row with its candidate as its file has it, or with why that cannot be had. They come in no set order.

    A file that has changed is noted, so that the next run scores it again. `alive` is called at every file.
    """
    waiting = defaultdict(list)
    stored = store.read(CANDIDATES, ["path", "id", "file_period_s", "from_table"], rows).to_pylist()
    for row, values in zip(rows.tolist(), stored, strict=True):
        alive()
        path = os.fsdecode(values["path"])
        if values["from_table"] and not is_there(path):
            yield row, FileNotFoundError(errno.ENOENT, "it is a row of a table", path)
        elif not is_there(path):
            yield row, FileNotFoundError(errno.ENOENT, "it is gone", path)
        else:
            waiting[path].append((row, values))

    for path, found in read_candidates(list(waiting), alive):
        for row, values in waiting.pop(path, ()):
            if isinstance(found, OSError) or (isinstance(found, Candidate) and _is_the_one(found, values)):
                yield row, found
                continue
            if not values["from_table"]:
                RunFolder(store.path.parent).note_changed(archive_above(path) or path)
            yield row, Changed()
    for path, unreached in waiting.items():  # As behind damage to an archive.
        yield from ((row, FileNotFoundError(errno.ENOENT, "it is gone", path)) for row, _ in unreached)


def in_tasks(store: Store, rows: Integers, workers: int) -> list[Integers]:
    """Places in `rows`, cut into tasks that reopen them.

    An archive has to be read from its start, so it is shared among few tasks.
    """
    paths = list(map(os.fsdecode, store.read(CANDIDATES, ["path"], rows)[0].to_pylist()))
    in_path_order = sorted(range(len(paths)), key=paths.__getitem__)
    tasks = []
    for archive, group in groupby(in_path_order, lambda place: archive_above(paths[place])):
        places = np.array(list(group))
        size = max(_IN_A_TASK, math.ceil(len(places) / (2 * workers))) if archive else _IN_A_TASK
        tasks += [places[start : start + size] for start in range(0, len(places), size)]
    return tasks


def _is_the_one(candidate: Candidate, stored: dict) -> bool:
    """Whether a file still holds what was scored. Where the stored id is not from its content, the period must do."""
    if lasting_id(stored["id"]):
        return candidate.id == stored["id"]
    return candidate.period_s == stored["file_period_s"]
