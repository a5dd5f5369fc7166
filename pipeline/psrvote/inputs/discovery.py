"""From what users name to a stream of files in path order, each once.

Order makes the rest cheap: a repeated path is next to its twin, and the stream is compared with what a run
holds in one pass, so memory does not grow with the survey. Paths are bytes here, which sort as Arrow sorts them.
"""

import heapq
import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from psrvote.errors import UsageError
from psrvote.formats import holds_candidate
from psrvote.formats.names import is_never_candidate, may_be_candidate
from psrvote.inputs.files import InputFile, absolute, archive_above, ending_of, files_in, is_there
from psrvote.inputs.lists import listed_paths
from psrvote.inputs.looking import LOOP, PAGE, Listings, explore, in_pages, looks_like_a_file, sure_endings, versions_of
from psrvote.inputs.tables import is_table_name
from psrvote.inputs.waiting import Helper, overlapped, shared

_SORTED_AT_ONCE = 500_000
_LISTED_ALONE = 256

_Stretch = tuple[bytes, pa.Array]
"""Some paths in order, behind one that is no later than the first."""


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

        self.helper: Helper = lambda _: None
        """Who else may list folders and look at files."""

        self._holds_scores = holds_scores
        self._avoid = avoid and os.path.realpath(avoid)
        self._walked_as: dict[str, str] = {}  # By real path: the named folders, and the targets of links.
        self._endings = sure_endings()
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
        wanted = os.fsencode(path).lower().endswith(self._endings)
        if archive := archive_above(path):
            self.members.setdefault(archive, set()).add(path)
        elif wanted and (listed or not os.path.isdir(path)):
            yield path
        elif is_table_name(path) and not os.path.isdir(path) and (not os.path.exists(path) or self._holds_scores(path)):
            self.tables.append(path)
            if os.path.exists(path):
                self.score_tables.append(path)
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

    def _walk(self, folder: bytes, real: str, known: Listings) -> Iterator[_Stretch]:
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


def _list_here(folders: Iterable[bytes]) -> Iterator[Listings]:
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
