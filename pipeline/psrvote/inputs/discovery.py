"""From what users name to a stream of sources in path order, each once.

Order makes the rest cheap: a repeated path is next to its twin, and the stream is compared with a run's
plan in one pass, so memory does not grow with the survey.
"""

import heapq
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.formats import companion_of, is_candidate_name
from psrvote.inputs.lists import lines_of, listed_paths
from psrvote.inputs.source import NOT_A_FILE, Fault, Source, archive_above, explain, is_archive_name
from psrvote.inputs.spool import Spool
from psrvote.inputs.waiting import Patience, overlapped
from psrvote.tables import is_table_name, open_table

MAX_NAMED_FAULTS = 10_000
_SORTED_AT_ONCE = 500_000
_STATS_AT_ONCE = 32
_SIDE_FILES = (".bestprof", ".cands", ".csv", ".inf", ".log", ".pdf", ".png", ".ps", ".txt")


class _Listing(NamedTuple):
    identity: tuple[int, int]
    names: list[str]
    """Candidates, archives and folders. A folder's name ends in "/", so that it sorts as its files do."""

    others: int


class Discovery:
    """The sources among some inputs, to be iterated once. The counts are final at the end."""

    def __init__(
        self,
        inputs: Iterable[str | os.PathLike[str]],
        holds_scores: Callable[[str], bool] = lambda _: False,
        avoid: Path | None = None,
    ) -> None:
        """`holds_scores` tells a table of scores from a table of paths. The folder `avoid` is not entered."""
        self.inputs = [os.path.abspath(each) for each in inputs]  # noqa: PTH100 (links stay unresolved)
        self.passed_over = 0
        self.unread: list[Fault] = []
        self.unread_count = 0
        self.members: dict[str, set[str]] = {}
        """By archive, the paths that lead into it. They are not among the sources."""

        self._holds_scores = holds_scores
        self._avoid = avoid
        self._folders: list[str] = []
        self._patience = Patience()
        for path in self.inputs:
            if not os.path.lexists(path) and not archive_above(path):
                raise UsageError(f"{path}: no such file or folder")
        self._files = _sorted(chain.from_iterable(map(self._files_named_by, self.inputs)))

    def __iter__(self) -> Iterator[Source]:
        avoided = frozenset([_identity(self._avoid)] if self._avoid and self._avoid.is_dir() else [])
        paths = heapq.merge(self._files, self._walk("", list(_outermost(self._folders)), avoided))
        unique = (path for path, _ in groupby(paths))
        for _, found in overlapped(self._stat, iter(lambda: list(islice(unique, _STATS_AT_ONCE)), [])):
            assert not isinstance(found, OSError)
            for source in found:
                if isinstance(source, Source):
                    yield source
                else:
                    self._note(*source)

    def _files_named_by(self, path: str) -> Iterator[str]:
        """The files that one input names. Folders are put aside for the walk."""
        if self._is_member(path):
            return
        if os.path.isdir(path):  # noqa: PTH112
            self._folders.append(path.rstrip("/") + "/")
        elif _is_wanted(path) or (is_table_name(path) and self._holds_scores(path)):
            yield path
        else:
            for entry in listed_paths(path, _path_column(path) if is_table_name(path) else lines_of(path)):
                if self._is_member(entry):
                    continue
                if _is_wanted(entry) or not os.path.lexists(entry):
                    yield entry
                elif os.path.isdir(entry):  # noqa: PTH112
                    self._folders.append(entry.rstrip("/") + "/")
                elif is_table_name(entry) and self._holds_scores(entry):
                    yield entry
                else:
                    self.passed_over += 1

    def _is_member(self, path: str) -> bool:
        if archive := archive_above(path):
            self.members.setdefault(archive, set()).add(path)
        return archive is not None

    def _walk(self, folder: str, names: list[str], above: frozenset[tuple[int, int]]) -> Iterator[str]:
        """Links to folders are followed, except back to one of the folders `above`."""
        listings = overlapped(_list, (folder + name for name in names if name[-1] == "/"))
        for name in names:
            if name[-1] != "/":
                yield folder + name
                continue
            inner, listing = next(listings)
            if isinstance(listing, OSError):
                self._note(inner.rstrip("/"), explain(listing))
            elif listing.identity not in above:
                self.passed_over += listing.others
                yield from self._walk(inner, listing.names, above | {listing.identity})

    def _stat(self, paths: list[str]) -> list[Source | Fault]:
        found: list[Source | Fault] = []
        companions = cache(_mtime_if_any)  # A beam's archives share theirs.
        for path in paths:
            status = self._patience.call(os.stat, path)
            beside = self._patience.call(companions, companion) if (companion := companion_of(path)) else 0
            if isinstance(status, OSError):
                found.append((path, explain(status)))
            elif isinstance(beside, OSError):
                found.append((path, f"{companion}: {explain(beside)}"))
            else:
                size = status.st_size if stat.S_ISREG(status.st_mode) else NOT_A_FILE
                found.append(Source(path, size, status.st_mtime_ns, 0, 0, beside))
        return found

    def _note(self, path: str, reason: str) -> None:
        self.unread_count += 1
        if len(self.unread) < MAX_NAMED_FAULTS:
            self.unread.append((path, reason))


def _is_wanted(name: str) -> bool:
    return is_candidate_name(name) or is_archive_name(name)


def _mtime_if_any(path: Path) -> int:
    return path.stat().st_mtime_ns if path.is_file() else 0


def _identity(folder: str | Path) -> tuple[int, int]:
    status = os.stat(folder)  # noqa: PTH116
    return status.st_dev, status.st_ino


def _list(folder: str) -> _Listing:
    names, others = [], 0
    with os.scandir(folder) as entries:
        for entry in entries:
            name = entry.name
            # Asking a link what it is costs a stat, which a candidate's name makes needless.
            if _is_wanted(name) and not entry.is_dir(follow_symlinks=False):
                names.append(name)
            elif entry.is_dir() or (entry.is_symlink() and _may_be_a_lost_folder(entry)):
                names.append(name + "/")
            else:
                others += 1
    names.sort()
    return _Listing(_identity(folder), names, others)


def _may_be_a_lost_folder(link: os.DirEntry[str]) -> bool:
    """Listing it then fails, and leaves the run incomplete. Beams' folders often have dots in their names."""
    is_side_file = link.name.startswith(".") or link.name.lower().endswith(_SIDE_FILES)
    return not is_side_file and not os.path.exists(link)  # noqa: PTH110


def _outermost(folders: list[str]) -> Iterator[str]:
    outer = None
    for folder in sorted(folders):
        if outer is None or not folder.startswith(outer):
            yield (outer := folder)


def _sorted(paths: Iterator[str]) -> Iterator[str]:
    """Sorts in runs, which wait on disk when there are several."""
    runs: list[Iterable[str]] = []
    while len(run := sorted(islice(paths, _SORTED_AT_ONCE))) == _SORTED_AT_ONCE:
        runs.append(Spool(run))
    return heapq.merge(*runs, run)


def _path_column(path: str) -> Iterator[str]:
    table = open_table(path)
    if not table.has_header and len(table.columns) == 1:
        return lines_of(path)
    if "path" not in map(str.lower, table.columns):
        raise UsageError(f"{path}: a table that stands for candidate files needs a column named path")
    return (row["path"] for _, row in table.rows() if row["path"])
