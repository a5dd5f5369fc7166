"""Reading and scoring outside a run: on this machine's cores, with nothing stored."""

import errno
import heapq
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from psrvote.candidate import Candidate
from psrvote.cores import on_cores
from psrvote.errors import BadCandidate, PsrvoteError
from psrvote.formats import parse
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.reading import Item, contents
from psrvote.inputs.scored import Scored
from psrvote.inputs.scoring import Scorer
from psrvote.inputs.source import Fault, Source, archive_above, is_archive_name
from psrvote.scores import PHYSICAL, get_score_set

Inputs = Iterable[str | os.PathLike[str]]
Piece = TypeVar("Piece")
Chosen = dict[str, set[str]]
"""For an archive of which only some members are wanted, their paths."""

_CHUNK = 500
_CHUNK_BYTES = 32 << 20


def score_inputs(inputs: Inputs, scores: str = PHYSICAL.name, workers: int | None = None) -> Iterator[Scored]:
    """Score files, folders, archives, archives' members and lists of paths, in path order, a chunk at a time.

    With `scores="panels"`, every candidate's panels come too. Large inputs are shared among `workers`
    processes, by default one for each core.
    """
    panels = scores == "panels"
    score = partial(_score, scores=PHYSICAL.name if panels else get_score_set(scores).name, keep_panels=panels)
    found = _Found(inputs)
    try:
        yield from on_cores(score, _chunks(found, found.chosen), workers)
    except BrokenProcessPool:
        raise PsrvoteError("a scoring process died; `psrvote run` finds a file that does this") from None
    if found.unread:
        yield score([(0, path, OSError(reason)) for path, reason in found.unread])


def read_candidates(inputs: Inputs) -> Iterator[tuple[str, Candidate | BadCandidate | OSError]]:
    """Each candidate's path, in order, with the candidate or with why there is none."""
    found = _Found(inputs)
    for _, path, content in _chosen_contents(found, found.chosen):
        try:
            yield path, parse(content, path) if isinstance(content, bytes) else content
        except BadCandidate as fault:
            yield path, fault
    yield from ((path, OSError(reason)) for path, reason in found.unread)


def read_candidate(path: str | os.PathLike[str]) -> Candidate:
    """The candidate at a path as a run gives it, which may lead into an archive."""
    if not os.path.lexists(path) and not archive_above(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    _, candidate = next(read_candidates([path]), (path, BadCandidate("empty: it holds no candidate")))
    if isinstance(candidate, Exception):
        raise candidate
    return candidate


class _Found:
    """The sources among some inputs, in path order. Unlike a run's, these may name members of archives."""

    def __init__(self, inputs: Inputs) -> None:
        self._whole = Discovery(inputs)
        self.chosen: Chosen = self._whole.members
        self._in_part = Discovery(self.chosen)

    def __iter__(self) -> Iterator[Source]:
        whole = ((each.path, False, each) for each in self._whole)
        in_part = ((each.path, True, each) for each in self._in_part)
        for path, same in groupby(heapq.merge(whole, in_part), itemgetter(0)):
            _, only_in_part, source = next(same)
            if not only_in_part:
                self.chosen.pop(path, None)
            yield source

    @property
    def unread(self) -> list[Fault]:
        return self._whole.unread + self._in_part.unread


def _chosen_contents(sources: Iterable[Source], chosen: Chosen) -> Iterator[Item]:
    for source in sources:
        if (wanted := chosen.get(source.path)) is None:
            yield from contents([(0, source)])
            continue
        for item in contents([(0, source)]):
            if item[1] in wanted or item[1] == source.path:
                wanted.discard(item[1])
                yield item
            if not wanted:
                break
        yield from ((0, path, FileNotFoundError(errno.ENOENT, "not in the archive", path)) for path in sorted(wanted))


def _chunks(sources: Iterable[Source], chosen: Chosen) -> Iterator[list[Source] | list[Item]]:
    """Files are left for the scoring process to read. An archive is streamed here, and shared out."""
    for are_archives, run in groupby(sources, lambda source: is_archive_name(source.path)):
        if are_archives:
            yield from _chunked(_chosen_contents(run, chosen), lambda item: sys.getsizeof(item[2]))
        else:
            yield from _chunked(run, lambda source: source.size)


def _chunked(items: Iterable[Piece], size_of: Callable[[Piece], int]) -> Iterator[list[Piece]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if len(chunk) == _CHUNK or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _score(chunk: list, scores: str, keep_panels: bool) -> Scored:
    return Scorer(scores, keep_panels).score(contents(enumerate(chunk)) if isinstance(chunk[0], Source) else chunk)
