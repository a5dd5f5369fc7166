"""Reading and scoring outside a run: on this machine's cores, with nothing stored."""

import errno
import heapq
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import groupby

from psrvote.candidate import Candidate
from psrvote.cores import on_cores
from psrvote.errors import BadCandidate, NoCandidate, PsrvoteError
from psrvote.formats import parse
from psrvote.inputs.archives import PassedOver
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.files import InputFile, is_archive_name, is_there
from psrvote.inputs.reading import Entry, entries_of
from psrvote.inputs.scored import Scored
from psrvote.inputs.scoring import Scorer
from psrvote.scores import PHYSICAL, get_score_set

Inputs = Iterable[str | os.PathLike[str]]

_CHUNK, _IN_A_JOB = 500, 200
_CHUNK_BYTES = 32 << 20


def score_inputs(inputs: Inputs, scores: str = PHYSICAL.name, workers: int | None = None) -> Iterator[Scored]:
    """Score files, folders, archives, archives' members and lists of paths, in path order, a chunk at a time.

    With `scores="panels"`, every candidate's panels come too. Large inputs are shared among `workers`
    processes, by default one for each core.
    """
    panels = scores == "panels"
    score = partial(_score, scores=PHYSICAL.name if panels else get_score_set(scores).name, keep_panels=panels)
    try:
        yield from on_cores(score, _chunks(inputs), workers)
    except BrokenProcessPool:
        raise PsrvoteError("a scoring process died; `psrvote run` finds a file that does this") from None


def read_candidates(
    inputs: Inputs, alive: Callable[[], None] = lambda: None
) -> Iterator[tuple[str, Candidate | BadCandidate | OSError]]:
    """Each candidate's path, in order, with the candidate or with why there is none.

    `alive` is called at every file and member on the way.
    """
    for found in _found(inputs, alive):
        entries = entries_of([(0, found)]) if isinstance(found, InputFile) else [found]
        for path, content, _, _, companion in entries:
            alive()
            try:
                if isinstance(content, bytes):
                    yield path, parse(content, path, companion)
                elif not isinstance(content, PassedOver):
                    yield path, content
            except NoCandidate:
                pass
            except BadCandidate as fault:
                yield path, fault


def read_candidate(path: str | os.PathLike[str]) -> Candidate:
    """The candidate at a path as a run gives it, which may lead into an archive."""
    if not is_there(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    _, candidate = next(read_candidates([path]), (path, BadCandidate("empty: it holds no candidate")))
    if isinstance(candidate, Exception):
        raise candidate
    return candidate


def _found(inputs: Inputs, alive: Callable[[], None] = lambda: None) -> Iterator[InputFile | Entry]:
    """Candidate files unread, and archives as their members. Unlike a run's, these inputs may name members."""
    whole = Discovery(inputs)
    files = heapq.merge(whole, Discovery(whole.members), key=lambda file: os.fsencode(file.path))
    for path, (file, *twin) in groupby(files, lambda file: file.path):
        if not is_archive_name(path):
            yield file
        elif twin or path not in whole.members:
            yield from entries_of([(0, file)])
        else:
            yield from _chosen_members(file, whole.members[path], alive)
    yield from (Entry(path, error) for path, error in whole.unlisted.items())


def _chosen_members(archive: InputFile, wanted: set[str], alive: Callable[[], None]) -> Iterator[Entry]:
    """The members that are named, and all those of inner archives that are."""
    inner = tuple(f"{path}/" for path in wanted if is_archive_name(path))
    wanted = {path for path in wanted if not is_archive_name(path)}
    for entry in entries_of([(0, archive)], lambda path: path in wanted or path.startswith(inner)):
        alive()
        if entry.path in wanted or entry.path.startswith(inner) or entry.path == archive.path:
            wanted.discard(entry.path)
            yield entry
        if not wanted and not inner:
            break
    yield from (Entry(path, FileNotFoundError(errno.ENOENT, "not in the archive", path)) for path in sorted(wanted))


def _chunks(inputs: Inputs) -> Iterator[list[InputFile | Entry]]:
    """The work of one process at a time: files that it is to read, or members of an archive that is streamed here."""
    for _, alike in groupby(_found(inputs), type):
        chunk, size = [], 0
        for found in alike:
            chunk.append(found)
            size += found.size if isinstance(found, InputFile) else sys.getsizeof(found.content)
            if len(chunk) == _CHUNK or size > _CHUNK_BYTES:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk


def _score(chunk: list, scores: str, keep_panels: bool) -> Scored:
    entries = entries_of(enumerate(chunk)) if isinstance(chunk[0], InputFile) else chunk
    return Scorer(get_score_set(scores), all_panels=keep_panels).score(entries)
