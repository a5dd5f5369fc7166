"""From what users name to a stream of files in path order, each once.

Order makes the rest cheap: a repeated path is next to its twin, and the stream is compared with what a run
holds in one pass, so memory does not grow with the survey. Paths are bytes here, which sort as Arrow sorts them.
`explore` and `versions_of`, which ask the file system, need no state, so that any process may run them.
"""

import errno
import heapq
import os
import pickle
import stat
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain, groupby, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from psrvote.errors import UsageError
from psrvote.formats import holds_candidate
from psrvote.formats.names import companion_of, is_never_candidate, may_be_candidate, suffixes
from psrvote.inputs.files import (
    ARCHIVE_SUFFIXES,
    FILE_SCHEMA,
    MISSING,
    NOT_A_FILE,
    UNREACHABLE,
    VERSION,
    InputFile,
    absolute,
    archive_above,
    ending_of,
    files_in,
    is_there,
)
from psrvote.inputs.lists import listed_paths
from psrvote.inputs.tables import is_table_name
from psrvote.inputs.waiting import Helper, overlapped, shared

_SORTED_AT_ONCE = 500_000
_LISTED_ALONE = 256

_Stretch = tuple[bytes, pa.Array]
"""Some paths in order, behind one that is no later than the first."""

PAGE = 32_768
LOOP = "links in a loop"

_STATS_AT_ONCE = 64
_WITHOUT_COMPANION = (b".phcx.gz", b".pfd")  # The commonest names, for which asking would slow the walk.


class FolderContent(NamedTuple):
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


FolderContents = dict[bytes, FolderContent | OSError]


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

        self.lists: list[str] = []

        self.helper: Helper = lambda _: None
        """Who else may list folders and look at files."""

        self._holds_scores = holds_scores
        self._avoid = avoid and os.path.realpath(avoid)
        self._walked_as: dict[str, str] = {}  # By real path: the named folders, and the targets of links.
        for path in self.inputs:
            if not (may_be_gone or is_there(path)):
                raise UsageError(f"{path}: no such file or folder")
        named = chain.from_iterable(self._files_named_by(path, listed=False) for path in self.inputs)
        self._files = _sorted(map(os.fsencode, named))

    def __iter__(self) -> Iterator[InputFile]:
        return chain.from_iterable(map(files_in, self.pages()))

    def pages(self) -> Iterator[pa.Table]:
        """The files with their `VERSION`. One that cannot be reached is there too, so that reading it says why."""
        named = ((page[0].as_py(), page) for page in in_pages(self._files))
        pages = _merged(heapq.merge(named, *self._walks(), key=itemgetter(0)))
        for paths, files in shared(versions_of, pages, self.helper, lambda some: map(versions_of, some), 1):
            self.passed_over += Counter({LOOP: len(paths) - len(files)})
            yield files

    def _files_named_by(self, path: str, listed: bool) -> Iterator[str]:
        """The files that an input, or an entry of a list, stands for. Folders are put aside for the walk."""
        wanted = os.fsencode(path).lower().endswith(_sure_endings())
        if archive := archive_above(path):
            self.members.setdefault(archive, set()).add(path)
        elif wanted and (listed or not os.path.isdir(path)):
            yield path
        elif is_table_name(path) and not os.path.isdir(path) and (not os.path.exists(path) or self._holds_scores(path)):
            self.tables.append(path)
            yield path
        elif _is_candidate(path, listed):
            yield path
        elif os.path.isdir(path) or not (os.path.exists(path) or (listed and looks_like_a_file(path))):
            self.folders.add(path)
        elif listed:
            self.passed_over[ending_of(path)] += 1
        else:
            self.tables.append(path)
            self.lists.append(path)
            for entry in listed_paths(path):
                yield from self._files_named_by(entry, listed=True)

    def _walks(self) -> Iterator[Iterator[_Stretch]]:
        """A walk for each folder that is named and lies in no other."""
        real = {path: os.path.realpath(path) for path in self.folders}
        # Outer folders first, and real ones before links, so that a new link changes no candidate's path.
        ranked = sorted(real, key=lambda path: (real[path].rstrip("/").count("/"), path != real[path], path))
        roots = [path for path in ranked if not os.path.exists(path) or self._claim(path, real[path])]
        starts = ((os.fsencode(path.rstrip("/") + "/"), real[path]) for path in roots)
        # Each walk begins with its folder's own path, so that none is listed before its turn.
        nothing = pa.array([], pa.binary())
        return (chain([(folder, nothing)], self._walk(folder, target, {})) for folder, target in starts)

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

    def _walk(self, folder: bytes, real: str, known: FolderContents) -> Iterator[_Stretch]:
        """The files under a folder. `known` has the listings that are at hand, of it and of others below it."""
        listing = (known or explore(folder))[folder]
        if isinstance(listing, OSError):
            self.unlisted[os.fsdecode(folder[:-1])] = listing
            return
        self.passed_over += listing.others
        inner: dict[bytes, str] = {}
        for subfolder in listing.folders:
            path, is_link = os.fsdecode(subfolder[:-1]), subfolder in listing.links
            target = os.path.realpath(path) if is_link else os.path.join(real, os.path.basename(path))
            if target in self._walked_as:
                self._note_same(path, self._walked_as[target])
            elif target != self._avoid and (not is_link or self._claim(path, target)):
                inner[subfolder] = target
        unknown = (subfolder for subfolder in inner if subfolder not in known)
        explored = shared(partial(explore, enough=PAGE), unknown, self.helper, _list_here, _LISTED_ALONE)
        for part in listing.parts:
            if not isinstance(part, bytes):
                yield part[0].as_py(), part
            elif part in inner:
                yield from self._walk(part, inner[part], known if part in known else next(explored)[1])


def _list_here(folders: Iterable[bytes]) -> Iterator[FolderContents]:
    return (listings for _, listings in overlapped(explore, folders))


def _merged(stretches: Iterable[_Stretch]) -> Iterator[pa.Array]:
    """Pages of paths in order, each path once, from stretches that may overlap."""
    held, count = [], 0
    for (_, paths), (following, _) in pairwise(chain(stretches, [(b"", pa.nulls(0))])):
        held.append(paths)
        count += len(paths)
        if count >= PAGE or not following:
            paths = pc.unique(pa.concat_arrays(held)).sort()
            is_due = pc.less(paths, following) if following else paths.is_valid()
            held, count = [paths.filter(pc.invert(is_due))], 0
            if len(due := paths.filter(is_due)):
                yield due


def parents_of(path: str) -> Iterator[str]:
    """The folders above a path, from the nearest up to the root."""
    while path not in ("/", ""):
        path = os.path.dirname(path)
        yield path


def _is_candidate(path: str, listed: bool) -> bool:
    """Whether to read a file that is named and has no sure ending. A list that `find` made names every plot too."""
    if may_be_candidate(path):
        return os.path.isfile(path) or (listed and not os.path.exists(path) and not path.endswith(".json"))
    return not (listed and is_never_candidate(path)) and os.path.isfile(path) and holds_candidate(path)


def _sorted(paths: Iterator[bytes]) -> Iterator[bytes]:
    """The paths in order. They are sorted in runs, which wait on disk when there are several."""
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


@cache
def _sure_endings() -> tuple[bytes, ...]:
    return tuple(map(os.fsencode, (*suffixes(), *ARCHIVE_SUFFIXES)))


def explore(folder: bytes, enough: int = 0) -> FolderContents:
    """A folder's listing, and those of the real folders below it until they hold `enough` entries."""
    listings: FolderContents = {}
    waiting = [folder]
    while waiting and (enough > 0 or not listings):
        folder = waiting.pop()
        listings[folder] = listing = _list(folder)
        if isinstance(listing, FolderContent):
            waiting += [inner for inner in reversed(listing.folders) if inner not in listing.links]
            enough -= listing.size
    return listings


def versions_of(paths: pa.Array) -> pa.Table:
    """The files with their `VERSION`. One that cannot be reached is there too, but not a link in a loop."""
    remaining = iter(paths.to_pylist())
    some = iter(lambda: list(islice(remaining, _STATS_AT_ONCE)), [])
    stated = overlapped(partial(_stat, companions=cache(_mtime_if_readable)), some)  # A beam's archives share theirs.
    found = [file for _, files in stated for file in files]
    schema = pa.schema(map(FILE_SCHEMA.field, VERSION))
    return pa.table(list(zip(*found, strict=True)), schema) if found else schema.empty_table()


def _list(folder: bytes) -> FolderContent | OSError:
    listing, paths, endings = FolderContent([], set(), Counter()), [], _sure_endings()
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
        is_alone = path.endswith(_WITHOUT_COMPANION) and b"_PSR_" not in path
        beside = 0 if is_alone else companions(companion_of(os.fsdecode(path)))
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
