"""Reading and scoring outside a run: on this machine's cores, with nothing stored."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import chain, islice
from pathlib import Path

from threadpoolctl import threadpool_limits

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate, PsrvoteError
from psrvote.formats import parse
from psrvote.inputs.discovery import Discovery
from psrvote.inputs.reading import Item, contents
from psrvote.inputs.scored import Scored
from psrvote.inputs.scoring import Scorer
from psrvote.inputs.source import Source, is_archive_name
from psrvote.pool import in_processes, usable_cores
from psrvote.scores import PHYSICAL, get_score_set

Inputs = Iterable[str | os.PathLike[str]]
Chosen = dict[str, set[str]]
"""For an archive of which only some members are wanted, their paths."""

_CHUNK = 1024
_WORTH_PROCESSES = 4
"""Chunks. Fewer are scored sooner than other processes could start."""


def score_inputs(inputs: Inputs, scores: str = PHYSICAL.name, workers: int | None = None) -> Iterator[Scored]:
    """Score files, folders, archives, archives' members and lists of paths, in path order, a chunk at a time.

    With `scores="panels"`, every candidate's panels come too. Large inputs are shared among `workers`
    processes (by default one for each core), so a script needs the usual `if __name__ == "__main__"`.
    """
    panels = scores == "panels"
    score = partial(_score, scores=PHYSICAL.name if panels else get_score_set(scores).name, keep_panels=panels)
    discovery, chosen = _discover(inputs)
    chunks = _chunks(discovery, chosen)
    first = list(islice(chunks, _WORTH_PROCESSES))
    workers = workers or usable_cores()
    if workers == 1 or len(first) < _WORTH_PROCESSES:
        with threadpool_limits(1):
            yield from map(score, chain(first, chunks))
    else:
        try:
            yield from in_processes(score, chain(first, chunks), workers)
        except BrokenProcessPool:
            raise PsrvoteError("a scoring process died; `psrvote run` finds a file that does this") from None
    if discovery.unread:
        yield score([(0, path, OSError(reason)) for path, reason in discovery.unread])


def read_candidates(inputs: Inputs) -> Iterator[tuple[str, Candidate | BadCandidate | OSError]]:
    """Each candidate's path, in order, with the candidate or with why there is none."""
    discovery, chosen = _discover(inputs)
    for _, path, content in _chosen_contents(discovery, chosen):
        try:
            yield path, parse(content, path) if isinstance(content, bytes) else content
        except BadCandidate as fault:
            yield path, fault
    yield from ((path, OSError(None, reason, path)) for path, reason in discovery.unread)


def read_candidate(path: str | os.PathLike[str]) -> Candidate:
    """The candidate at a path as a run gives it, which may lead into an archive."""
    if not os.path.lexists(path) and not _archive_above(path):
        raise FileNotFoundError(2, os.strerror(2), os.fspath(path))
    _, candidate = next(read_candidates([path]), (path, BadCandidate("empty: it holds no candidate")))
    if isinstance(candidate, Exception):
        raise candidate
    return candidate


def _discover(inputs: Inputs) -> tuple[Discovery, Chosen]:
    whole: set[str] = set()
    chosen: Chosen = defaultdict(set)
    for path in map(os.path.abspath, inputs):
        if not os.path.lexists(path) and (archive := _archive_above(path)):
            chosen[archive].add(path)
        else:
            whole.add(path)
    return Discovery(sorted({*whole, *chosen})), {path: chosen[path] for path in chosen.keys() - whole}


def _archive_above(path: str | os.PathLike[str]) -> str | None:
    return next((str(up) for up in Path(path).parents if is_archive_name(up.name) and up.is_file()), None)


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
        yield from ((0, path, OSError(None, "not in the archive", path)) for path in sorted(wanted))


def _chunks(sources: Iterable[Source], chosen: Chosen) -> Iterator[list[Source] | list[Item]]:
    """Files are left for the scoring process to read. An archive is streamed here, and shared out."""
    files: list[Source] = []
    for source in sources:
        if files and (len(files) == _CHUNK or is_archive_name(source.path)):
            yield files
            files = []
        if not is_archive_name(source.path):
            files.append(source)
            continue
        members: list[Item] = []
        size = 0
        for item in _chosen_contents([source], chosen):
            members.append(item)
            size += len(item[2]) if isinstance(item[2], bytes) else 0
            if len(members) == _CHUNK or size > 32 << 20:
                yield members
                members, size = [], 0
        if members:
            yield members
    if files:
        yield files


def _score(chunk: list, scores: str, keep_panels: bool) -> Scored:
    return Scorer(scores, keep_panels).score(contents(enumerate(chunk)) if isinstance(chunk[0], Source) else chunk)
