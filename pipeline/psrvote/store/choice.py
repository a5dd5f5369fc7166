"""Which files count: those that are found, those of the runs that are named, and those that stay though gone."""

import errno
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from psrvote.arrays import Flags
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, with_columns
from psrvote.inputs.discovery import Discovery, parents_of
from psrvote.inputs.files import MISSING, NOT_A_FILE, UNREACHABLE, files_in, is_gone
from psrvote.store.candidates import Page
from psrvote.store.pieces import FORGOTTEN, Comparison, Holder, as_pages, compare, spool, spooled
from psrvote.store.plan import WANTED

_FOUND, _ASKED = -1, -2
_CHOSEN = WANTED.append(pa.field("new", pa.bool_()))


class _Place(NamedTuple):
    """What is known of a folder that holds stored files."""

    walked: bool
    """Under this very path, so that a file which was not found there is gone."""

    named: bool
    """Under any spelling of its path."""

    hidden: bool
    """It could not be listed, and may still hold its files."""


@dataclass
class Choice:
    discovery: Discovery
    forget_missing: bool

    needed: int = 1
    """How many scores a candidate must have for the model to vote on it."""

    usual: bool = False
    """Whether the last command named some of these inputs. A list or a shell pattern omits what has gone to tape."""

    on_new: Callable[[pa.Table], None] = lambda _: None
    """Hears of the files that the run has never had, as they are found."""

    counts: Counter[str] = field(default_factory=Counter, init=False)

    remembered: set[str] = field(default_factory=set, init=False)
    """Those of the named folders under which stored files are gone."""

    def __post_init__(self) -> None:
        self._place = lru_cache(1024)(self._place)  # type: ignore[method-assign]

    def write(
        self, path: Path, found: Iterable[pa.Table], asked: Iterable[Iterator[Page]], holders: Sequence[Holder]
    ) -> None:
        """Spool the wanted files. `asked` are those of the runs that are named."""
        streams = [(_FOUND, as_pages(found)), *((_ASKED, pages) for pages in asked)]
        spool(path, map(self._choose, compare([*streams, *enumerate(each.pages() for each in holders)])), _CHOSEN)
        if self.counts["gone without ids"] and self.counts["new"]:
            self._forget_moved(path)

    def _choose(self, rows: Comparison) -> pa.Table:
        size, found = rows["size"], rows["holder"] == _FOUND
        present = found & (size >= NOT_A_FILE)
        asked = (rows["holder"] == _ASKED) & ~rows.in_path(present)
        stored = (rows["holder"] >= 0) & ((rows["stop"] > 0) | rows["gone"])

        unseen = stored & ~rows.in_path(present | asked)
        newest = np.zeros(rows.path[-1] + 1, np.int64)
        np.maximum.at(newest, rows.path[unseen], rows["scored_ns"][unseen])
        unseen = rows.first_of_version(unseen & (rows["scored_ns"] == newest[rows.path]))
        walked, named, hidden = self._places(rows, unseen)
        stays = unseen & (walked | rows.in_path(found))
        stays |= _are_gone(rows, unseen & ~stays & (named | ((rows["holder"] == 0) & self.usual)))

        # A named run's files are looked at only where the outcome depends on them.
        lacking = rows.in_version(rows["scores"] > 0) & ~rows.in_version(rows["scores"] >= self.needed)
        missing = stays | _are_gone(rows, rows.first_of_version(asked & (lacking | self.forget_missing)))
        forgotten = missing & ~hidden & ~rows.in_path(found & (size == UNREACHABLE)) & self.forget_missing
        remembered = rows.in_path(stored & (size != FORGOTTEN))
        gone = (missing | rows["gone"]) & ~rows.in_version(present) & ~forgotten & (size != FORGOTTEN)
        provisional = rows.in_version(rows["provisional"]) & ~rows.in_version(present)

        kept = rows.first_of_version(asked | stays | (found & ~((size == MISSING) & rows.in_path(stored))))
        self.counts.update(
            {"gone without ids": rows.count_paths(kept & gone & provisional)},
            new=rows.count_paths((present | asked) & ~remembered),
            changed=rows.count_paths(present & remembered & ~rows.in_version(stored)),
            found=rows.count_paths(found | asked),
            gone=rows.count_paths(missing & gone),
            forgotten=rows.count_paths(forgotten & (size != FORGOTTEN)),
            left_out=rows.count_paths(unseen & ~stays & (size != FORGOTTEN)),
        )
        table = with_columns(
            rows.table,
            size=np.where(forgotten, FORGOTTEN, size),
            provisional=provisional,
            gone=gone,
            new=present & ~remembered,
        )
        self.on_new(table.filter(kept & present & ~remembered))
        return table.select(_CHOSEN.names).filter(kept)

    def _places(self, rows: Comparison, unseen: Flags) -> Flags:
        places = np.zeros((len(unseen), len(_Place._fields)), bool)
        if unseen.any():
            paths = rows.table["path"].filter(unseen).to_pylist()
            places[unseen] = [self._place(path.rpartition(b"/")[0]) for path in paths]
        return places.T

    def _place(self, folder: bytes) -> _Place:
        path, discovery = os.fsdecode(folder) or "/", self.discovery
        above, real = {path, *parents_of(path)}, os.path.realpath(path)
        self.remembered.update(unlisted := discovery.unlisted.keys() & above)
        return _Place(
            walked=bool(discovery.folders & above) and not discovery.same_folders.keys() & above,
            named=bool(discovery.folders & above or self._real_folders & {real, *parents_of(real)}),
            hidden=any(discovery.unlisted[each].errno != errno.ENOENT for each in unlisted),
        )

    @cached_property
    def _real_folders(self) -> set[str]:
        return set(map(os.path.realpath, self.discovery.folders))

    def _forget_moved(self, path: Path) -> None:
        """Release 0.1.0 kept no ids, so a file that has moved since is known by its name, size and time."""
        new = np.sort(np.concatenate([_marks(page.filter(page["new"])) for page in spooled(path)]))

        def pages() -> Iterator[pa.Table]:
            for page in spooled(path):
                moved = as_array(page["gone"]) & as_array(page["provisional"])
                marks = _marks(page.filter(moved))
                moved[moved] = np.searchsorted(new, marks, "right") > np.searchsorted(new, marks)
                self.counts["gone"] -= int(moved.sum())
                yield with_columns(
                    page, size=np.where(moved, FORGOTTEN, page["size"]), gone=as_array(page["gone"]) & ~moved
                )

        with write_atomically(path) as partial:
            spool(partial, pages(), _CHOSEN)


def _are_gone(rows: Comparison, doubted: Flags) -> Flags:
    gone = doubted.copy()
    gone[doubted] = list(map(is_gone, rows.table["path"].filter(doubted).to_pylist()))
    return gone


def _marks(files: pa.Table) -> NDArray[np.uint64]:
    marks = (os.fsencode(f"{os.path.basename(file.path)} {file.size} {file.mtime_ns}") for file in files_in(files))
    return np.fromiter(map(xxh3_64_intdigest, marks), np.uint64)
