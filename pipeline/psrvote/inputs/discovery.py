"""From what users name to a stream of files in path order, each once.

Order makes the rest cheap: a repeated path is next to its twin, and the stream is compared with what a run
holds in one pass, so memory does not grow with the survey. Paths are bytes here, which sort as Arrow sorts them.
"""

import errno
import heapq
import os
import pickle
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from psrvote.errors import UsageError
from psrvote.formats import holds_candidate
from psrvote.formats.names import companion_of, is_never_candidate, may_be_candidate, suffixes
from psrvote.inputs.files import (
    ARCHIVE_SUFFIXES,
    FILES,
    MISSING,
    NOT_A_FILE,
    UNREACHABLE,
    VERSION,
    InputFile,
    absolute,
    archive_above,
    ending_of,
    files_in,
)
from psrvote.inputs.lists import listed_paths
from psrvote.inputs.waiting import overlapped
from psrvote.tables import is_table_name

_SORTED_AT_ONCE = 500_000
_STATS_AT_ONCE = 64
_PAGE = 32_768
_WITHOUT_COMPANION = (b".phcx.gz", b".pfd")  # The commonest names, for which asking would slow the walk.
_LOOP = "links in a loop"


class _Listing(NamedTuple):
    names: list[bytes]
    """Candidates, archives and folders. A folder's name ends in "/", so that it sorts as its files do."""

    links: set[bytes]
    """Those of the folders that are links."""

    others: Counter[str]


class Discovery:
    """The files among some inputs, to be gone through once. What it notes on the way is final at the end."""

    def __init__(
        self,
        inputs: Iterable[str | os.PathLike[str]],
        holds_scores: Callable[[str], bool] = lambda _: False,
        avoid: Path | None = None,
        may_be_gone: bool = False,
    ) -> None:
        """`holds_scores` tells a table of scores from a table of paths. The folder `avoid` is not entered."""
        self.inputs = list(map(absolute, inputs))

        self.passed_over: Counter[str] = Counter()
        """By ending."""

        self.unlisted: dict[str, OSError] = {}
        """What is, or may have been, a folder and could not be listed."""

        self.same_folders: dict[str, str] = {}
        """Links to folders that are walked under another path, and that path."""

        self.members: dict[str, set[str]] = {}
        """By archive, the paths that lead into it. They are not among the files."""

        self.folders: set[str] = set()
        """Those that are named, whether or not they are there."""

        self.tables: list[str] = []
        """The lists and tables."""

        self.score_tables: list[str] = []
        self.lists: list[str] = []

        self._holds_scores = holds_scores
        self._avoid = avoid and os.path.realpath(avoid)
        self._walked_as: dict[str, str] = {}  # By real path: the named folders, and the targets of links.
        self._endings = tuple(map(os.fsencode, (*suffixes(), *ARCHIVE_SUFFIXES)))
        for path in self.inputs:
            if not (may_be_gone or os.path.lexists(path) or archive_above(path)):
                raise UsageError(f"{path}: no such file or folder")
        named = chain.from_iterable(self._files_named_by(path, listed=False) for path in self.inputs)
        self._files = _sorted(map(os.fsencode, named))

    def __iter__(self) -> Iterator[InputFile]:
        return chain.from_iterable(map(files_in, self.pages()))

    def pages(self) -> Iterator[pa.Table]:
        """The files with their `VERSION`. One that cannot be reached is there too, so that reading it says why."""
        unique = (path for path, _ in groupby(heapq.merge(self._files, self._walk_named())))
        stated = overlapped(self._stat, iter(lambda: list(islice(unique, _STATS_AT_ONCE)), []))
        found = chain.from_iterable(files for _, files in stated)
        while page := list(islice(found, _PAGE)):
            yield pa.table(list(zip(*page, strict=True)), pa.schema(map(FILES.field, VERSION)))

    def _files_named_by(self, path: str, listed: bool) -> Iterator[str]:
        """Folders are put aside for the walk."""
        wanted = os.fsencode(path).lower().endswith(self._endings)
        if archive := archive_above(path):
            self.members.setdefault(archive, set()).add(path)
        elif wanted and (listed or not os.path.isdir(path)):
            yield path
        elif is_table_name(path) and not os.path.isdir(path) and (not os.path.exists(path) or self._holds_scores(path)):
            self.tables.append(path)
            self.score_tables += [path] * os.path.exists(path)
            yield path
        elif _is_candidate(path, listed):
            yield path
        elif os.path.isdir(path) or not (os.path.exists(path) or (listed and _is_file_name(path))):
            self.folders.add(path)
        elif listed:
            self.passed_over[ending_of(path)] += 1
        else:
            self.tables.append(path)
            self.lists.append(path)
            for entry in listed_paths(path):
                yield from self._files_named_by(entry, listed=True)

    def _walk_named(self) -> Iterator[bytes]:
        real = {path: os.path.realpath(path) for path in self.folders}
        # Outer folders first, and real ones before links, so that a new link changes no candidate's path.
        ranked = sorted(real, key=lambda path: (real[path].rstrip("/").count("/"), path != real[path], path))
        roots = [path for path in ranked if not os.path.exists(path) or self._claim(path, real[path])]
        starts = ((os.fsencode(path.rstrip("/") + "/"), real[path]) for path in roots)
        # Each walk begins with its folder's own path, so that none is listed before its turn.
        walks = (chain([folder], self._walk(folder, target)) for folder, target in starts)
        return (path for path in heapq.merge(*walks) if path[-1:] != b"/")

    def _claim(self, path: str, real: str) -> bool:
        """Whether a folder is to be walked under this path, being in none that is walked already."""
        for outer in (real, *parents_of(real)):
            if outer in self._walked_as:
                self._note_same(path, os.path.normpath(f"{self._walked_as[outer]}/{os.path.relpath(real, outer)}"))
                return False
        self._walked_as[real] = path
        return True

    def _note_same(self, path: str, other: str) -> None:
        if path != other:
            self.same_folders[path] = other

    def _walk(self, folder: bytes, real: str, listing: _Listing | OSError | None = None) -> Iterator[bytes]:
        if isinstance(listing := listing or self._list(folder), OSError):
            self.unlisted[os.fsdecode(folder[:-1])] = listing
            return
        self.passed_over += listing.others
        inner: dict[bytes, str] = {}
        for name in (name for name in listing.names if name[-1:] == b"/"):
            path, is_link = os.fsdecode(folder + name[:-1]), name in listing.links
            target = os.path.realpath(path) if is_link else os.path.join(real, os.fsdecode(name[:-1]))
            if target in self._walked_as:
                self._note_same(path, self._walked_as[target])
            elif target != self._avoid and (not is_link or self._claim(path, target)):
                inner[folder + name] = target
        listings = overlapped(self._list, inner)
        for name in listing.names:
            if name[-1:] != b"/":
                yield folder + name
            elif folder + name in inner:
                yield from self._walk(folder + name, inner[folder + name], next(listings)[1])

    def _list(self, folder: bytes) -> _Listing | OSError:
        listing = _Listing([], set(), Counter())
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    name = entry.name
                    # Asking a link what it is costs a stat, which a candidate's name makes needless.
                    is_sure = name.lower().endswith(self._endings) and not entry.is_dir(follow_symlinks=False)
                    if is_sure or (may_be_candidate(os.fsdecode(name)) and _is_file(entry)):
                        listing.names.append(name)
                    elif ending := _why_not_a_folder(entry):
                        listing.others[ending] += 1
                    else:
                        listing.names.append(name + b"/")
                        listing.links.update([name + b"/"] * entry.is_symlink())
        except OSError as error:
            return error
        listing.names.sort()
        return listing

    def _stat(self, paths: list[bytes]) -> list[tuple[bytes, int, int, int]]:
        found = []
        companions = cache(_mtime_if_readable)  # A beam's archives share theirs.
        for path in paths:
            try:
                status = os.stat(path)
            except OSError as error:
                if error.errno == errno.ELOOP:
                    self.passed_over[_LOOP] += 1
                else:
                    found.append((path, MISSING if error.errno == errno.ENOENT else UNREACHABLE, 0, 0))
                continue
            beside = 0 if path.endswith(_WITHOUT_COMPANION) else companions(companion_of(os.fsdecode(path)))
            size = status.st_size if stat.S_ISREG(status.st_mode) else NOT_A_FILE
            found.append((path, size, status.st_mtime_ns, beside))
        return found


def parents_of(path: str) -> Iterator[str]:
    """From the nearest up to the root."""
    while path not in ("/", ""):
        yield (path := os.path.dirname(path))


def _why_not_a_folder(entry: os.DirEntry[bytes]) -> str | None:
    """The ending under which it is passed over. None for a folder, or a dead link that may have led to one."""
    name = os.fsdecode(entry.name)
    if not entry.is_symlink():
        return None if entry.is_dir() and not name.endswith(".zarr") else ending_of(name)
    try:
        return None if stat.S_ISDIR(entry.stat().st_mode) else ending_of(name)
    except OSError as error:
        if error.errno == errno.ELOOP:
            return _LOOP
    return "dead links" if _is_file_name(name) or _is_file_name(os.fsdecode(os.readlink(entry.path))) else None


def _is_file_name(path: str) -> bool:
    return os.path.basename(path).startswith(".") or ending_of(path).startswith(".")


def _is_file(entry: os.DirEntry[bytes]) -> bool:
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def _is_candidate(path: str, listed: bool) -> bool:
    """Of a file that is named and has no sure ending. A list that `find` made names every plot too."""
    if may_be_candidate(path):
        return os.path.isfile(path) or (listed and not os.path.exists(path) and not path.endswith(".json"))
    return not (listed and is_never_candidate(path)) and os.path.isfile(path) and holds_candidate(path)


def _mtime_if_readable(path: str | None) -> int:
    return os.stat(path).st_mtime_ns if path and os.path.isfile(path) and os.access(path, os.R_OK) else 0


def _sorted(paths: Iterator[bytes]) -> Iterator[bytes]:
    """Sorts in runs, which wait on disk when there are several."""
    runs: list[Iterable[bytes]] = []
    while len(run := sorted(islice(paths, _SORTED_AT_ONCE))) == _SORTED_AT_ONCE:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (closed when it has been read)
        for start in range(0, len(run) + 4096, 4096):
            pickle.dump(run[start : start + 4096], file)
        runs.append(_read_back(file))
    return heapq.merge(*runs, run)


def _read_back(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while paths := pickle.load(file):
            yield from paths
