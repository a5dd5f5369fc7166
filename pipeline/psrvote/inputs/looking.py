"""What finding files asks of the file system. It needs no state, so any process may do it."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import groupby, islice
from typing import NamedTuple

import pyarrow as pa

from psrvote.formats.names import companion_of, may_be_candidate, suffixes
from psrvote.inputs.files import ARCHIVE_SUFFIXES, FILES, MISSING, NOT_A_FILE, UNREACHABLE, VERSION, ending_of
from psrvote.inputs.waiting import overlapped

PAGE = 32_768
LOOP = "links in a loop"

_STATS_AT_ONCE = 64
_WITHOUT_COMPANION = (b".phcx.gz", b".pfd")  # The commonest names, for which asking would slow the walk.


class Listing(NamedTuple):
    parts: list[bytes | pa.Array]
    """In order: the paths of folders, and runs of those of candidates and archives.

    A folder's ends in "/", so that it sorts as its files do.
    """

    links: set[bytes]
    """Those of the folders that are links."""

    others: Counter[str]
    """What is passed over, by ending."""

    @property
    def folders(self) -> list[bytes]:
        return [part for part in self.parts if isinstance(part, bytes)]

    @property
    def size(self) -> int:
        """How many entries the folder has."""
        return self.others.total() + sum(1 if isinstance(part, bytes) else len(part) for part in self.parts)


Listings = dict[bytes, Listing | OSError]


def sure_endings() -> tuple[bytes, ...]:
    return tuple(map(os.fsencode, (*suffixes(), *ARCHIVE_SUFFIXES)))


def explore(folder: bytes, enough: int = 0) -> Listings:
    """A folder's listing, and those of the real folders below it until they hold `enough` entries."""
    listings: Listings = {}
    waiting, endings = [folder], sure_endings()
    while waiting and (enough > 0 or not listings):
        folder = waiting.pop()
        listings[folder] = listing = _list(folder, endings)
        if isinstance(listing, Listing):
            waiting += [inner for inner in reversed(listing.folders) if inner not in listing.links]
            enough -= listing.size
    return listings


def versions_of(paths: pa.Array) -> pa.Table:
    """The files with their `VERSION`. One that cannot be reached is there too, but not a link in a loop."""
    remaining = iter(paths.to_pylist())
    some = iter(lambda: list(islice(remaining, _STATS_AT_ONCE)), [])
    stated = overlapped(partial(_stat, companions=cache(_mtime_if_readable)), some)  # A beam's archives share theirs.
    found = [file for _, files in stated for file in files]
    schema = pa.schema(map(FILES.field, VERSION))
    return pa.table(list(zip(*found, strict=True)), schema) if found else schema.empty_table()


def _list(folder: bytes, endings: tuple[bytes, ...]) -> Listing | OSError:
    listing, paths = Listing([], set(), Counter()), []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                # Asking a link what it is costs a stat, which a candidate's name makes needless.
                is_sure = entry.name.lower().endswith(endings) and not entry.is_dir(follow_symlinks=False)
                if is_sure or (may_be_candidate(os.fsdecode(entry.name)) and _is_file(entry)):
                    paths.append(entry.path)
                elif ending := _why_not_a_folder(entry):
                    listing.others[ending] += 1
                else:
                    paths.append(entry.path + b"/")
                    if entry.is_symlink():
                        listing.links.add(paths[-1])
    except OSError as error:
        return error
    for are_folders, run in groupby(sorted(paths), lambda path: path[-1:] == b"/"):
        parts = list(run)
        listing.parts.extend(parts if are_folders else in_pages(iter(parts)))
    return listing


def in_pages(paths: Iterator[bytes]) -> Iterator[pa.Array]:
    while page := list(islice(paths, PAGE)):
        yield pa.array(page, pa.binary())


def _stat(paths: list[bytes], companions: Callable[[str | None], int]) -> list[tuple[bytes, int, int, int]]:
    found = []
    for path in paths:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno != errno.ELOOP:
                found.append((path, MISSING if error.errno == errno.ENOENT else UNREACHABLE, 0, 0))
            continue
        beside = 0 if path.endswith(_WITHOUT_COMPANION) else companions(companion_of(os.fsdecode(path)))
        found.append((path, status.st_size if stat.S_ISREG(status.st_mode) else NOT_A_FILE, status.st_mtime_ns, beside))
    return found


def _why_not_a_folder(entry: os.DirEntry[bytes]) -> str | None:
    """The ending under which it is passed over. None for a folder, or a dead link that may have led to one."""
    name = os.fsdecode(entry.name)
    if not entry.is_symlink():
        return None if entry.is_dir() and not name.endswith(".zarr") else ending_of(name)
    try:
        return None if stat.S_ISDIR(entry.stat().st_mode) else ending_of(name)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return LOOP
    target = os.fsdecode(os.readlink(entry.path))
    return "dead links" if looks_like_a_file(name) or looks_like_a_file(target) else None


def looks_like_a_file(path: str) -> bool:
    """Whether something that cannot be found was a file, and no folder, to judge by its name."""
    return os.path.basename(path).startswith(".") or ending_of(path).startswith(".")


def _is_file(entry: os.DirEntry[bytes]) -> bool:
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def _mtime_if_readable(path: str | None) -> int:
    return os.stat(path).st_mtime_ns if path and os.path.isfile(path) and os.access(path, os.R_OK) else 0
