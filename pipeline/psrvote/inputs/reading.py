"""From sources to the bytes of their candidates. Each file is opened once."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from psrvote.errors import BadCandidate
from psrvote.formats import check_size
from psrvote.inputs import archives
from psrvote.inputs.source import NOT_A_FILE, Source, is_archive_name
from psrvote.inputs.waiting import Patience, overlapped

Content = bytes | BadCandidate | OSError
"""A candidate's bytes, the fault that rejects it, or the error that kept it from being read."""

Item = tuple[int, str, Content]
"""The number of a source, the path of one of its candidates, and that candidate's content."""


def contents(sources: Iterable[tuple[int, Source]], timeout_s: float | None = None) -> Iterator[Item]:
    """Every candidate in some numbered sources, in order."""
    patience = Patience()
    for (number, source), content in overlapped(_read_file, sources, lambda each: each[1].size, timeout_s):
        if content is not None:
            yield number, source.path, content
            continue
        for member in patience.stream(partial(_members, source)):
            yield (number, source.path, member) if isinstance(member, OSError) else (number, *member)


def _read_file(numbered: tuple[int, Source]) -> bytes | BadCandidate | None:
    """None for an archive, which is streamed when its turn comes."""
    _, source = numbered
    if source.size == NOT_A_FILE:
        return BadCandidate("unsupported: not a regular file")
    if is_archive_name(source.path):
        return None
    try:
        check_size(source.path, source.size)
    except BadCandidate as fault:
        return fault
    descriptor = os.open(source.path, os.O_RDONLY)
    try:
        data = os.read(descriptor, source.size)
        while len(data) < source.size and (more := os.read(descriptor, source.size - len(data))):
            data += more
        check_unchanged(source, os.fstat(descriptor))
    finally:
        os.close(descriptor)
    if len(data) < source.size:
        raise OSError("the file system gave fewer bytes than the file holds")
    return data


def _members(source: Source) -> Iterator[tuple[str, bytes | BadCandidate]]:
    file: IO[bytes]
    with open(source.path, "rb", buffering=1 << 18) as file:  # noqa: PTH123
        check_unchanged(source, os.fstat(file.fileno()))
        yield from archives.members(file, source)
    check_unchanged(source, os.stat(source.path))  # noqa: PTH116


def check_unchanged(source: Source, now: os.stat_result) -> None:
    """Results are filed under a source's size and time, so they must come from that very content."""
    if now.st_size != source.size or now.st_mtime_ns != source.mtime_ns:
        raise OSError("it changed after it was listed")
