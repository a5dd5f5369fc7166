"""From files to the bytes of their candidates. Each file is opened once."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from psrvote.errors import BadCandidate
from psrvote.formats import check_size
from psrvote.inputs import archives
from psrvote.inputs.archives import Content, PassedOver
from psrvote.inputs.files import NOT_A_FILE, InputFile, check_unchanged, is_archive_name
from psrvote.inputs.waiting import overlapped


class Entry(NamedTuple):
    """A candidate file, or a member of an archive."""

    path: str
    content: Content

    file: int = 0
    """The number of its file among those that were read."""

    position: int = 0
    """Its number among that file's entries."""


def entries_of(
    files: Iterable[tuple[int, InputFile]], wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[Entry]:
    """At least one for each of some numbered files, in order. `wanted` chooses among an archive's members."""
    for (number, file), content in overlapped(_read_file, files, lambda each: each[1].size):
        found = [(file.path, content)] if content is not None else _members(file, wanted)
        del content  # It may be large, and the next is about to be read.
        for position, (path, content) in enumerate(found, file.start):
            yield Entry(path, content, number, position)
        del found, content


def _read_file(numbered: tuple[int, InputFile]) -> Content | None:
    """None for an archive, which is streamed when its turn comes."""
    _, file = numbered
    if file.size == NOT_A_FILE:
        return BadCandidate("unsupported: not a regular file")
    if is_archive_name(file.path):
        return None
    try:
        if file.size < 0:
            check_unchanged(file, os.stat(file.path))
        check_size(file.path, file.size)
        descriptor = os.open(file.path, os.O_RDONLY)
        try:
            data = os.read(descriptor, file.size)
            while len(data) < file.size and (more := os.read(descriptor, file.size - len(data))):
                data += more
            check_unchanged(file, os.fstat(descriptor))
        finally:
            os.close(descriptor)
    except (BadCandidate, OSError) as fault:
        return fault
    return data if len(data) == file.size else OSError("the file system gave fewer bytes than the file holds")


def _members(file: InputFile, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Content]]:
    try:
        with open(file.path, "rb", buffering=1 << 18) as opened:
            check_unchanged(file, os.fstat(opened.fileno()))
            members = archives.members(opened, file, wanted)
            yield next(members, (file.path, PassedOver("")))
            yield from members
            check_unchanged(file, os.fstat(opened.fileno()))
    except OSError as error:
        yield file.path, error
