"""From files to the bytes of their candidates. Each file is opened once."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from psrvote.errors import BadCandidate
from psrvote.formats import check_size, read_companion
from psrvote.formats.names import companion_of
from psrvote.inputs import archives
from psrvote.inputs.archives import Content, PassedOver
from psrvote.inputs.files import NOT_A_FILE, InputFile, check_unchanged, is_archive_name
from psrvote.inputs.waiting import overlapped

_MAX_COMPANIONS_BYTES = 512 << 20


class Entry(NamedTuple):
    """A candidate file, or a member of an archive."""

    path: str
    content: Content

    file: int = 0
    """The number of its file among those that were read."""

    position: int = 0
    """Its number among that file's entries."""

    companion: bytes | None = None
    """A second file that says more of it, such as PulsarX's .cands."""


def entries_of(
    files: Iterable[tuple[int, InputFile]], wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[Entry]:
    """The entries of some numbered files, in order, and at least one of each. `wanted` chooses among members."""
    beside = lru_cache(maxsize=4)(lambda path, _: read_companion(path))  # A beam's files share one.
    for (number, file), content in overlapped(_read_file, files, lambda numbered: numbered[1].size):
        if content is None:
            for position, (path, content, companion) in enumerate(_members(file, wanted), file.start):
                yield Entry(path, content, number, position, companion)
        else:
            companion = beside(companion_of(file.path), file.companion_mtime_ns) if file.companion_mtime_ns else None
            yield Entry(file.path, content, number, file.start, companion)
        del content  # It may be large, and the next is about to be read.


def _read_file(numbered: tuple[int, InputFile]) -> Content | None:
    """A file's content. None for an archive, which is streamed when its turn comes."""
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


def _members(file: InputFile, wanted: Callable[[str], bool]) -> Iterator[tuple[str, Content, bytes | None]]:
    """The path, content and companion of each of an archive's entries."""
    companions = _companions_in(InputFile(file.path, file.size, file.mtime_ns))
    is_empty = True
    try:
        with open(file.path, "rb", buffering=1 << 18) as opened:
            check_unchanged(file, os.fstat(opened.fileno()))
            for path, content in archives.members(opened, file, wanted, companions.keep):
                yield path, content, companions.of(path, wanted) if isinstance(content, bytes) else None
                is_empty = False
            if is_empty:
                yield file.path, PassedOver(""), None
            check_unchanged(file, os.fstat(opened.fileno()))
    except OSError as error:
        yield file.path, error, None


class _Companions:
    """The companions in one archive. One may lie behind its candidates, and then the archive is searched for all."""

    def __init__(self, archive: InputFile) -> None:
        self._archive, self._searched, self._size = archive, False, 0
        self._by_path: dict[str, bytes] = {}

    def keep(self, path: str, data: bytes) -> None:
        if path not in self._by_path:
            if self._size + len(data) > _MAX_COMPANIONS_BYTES:
                raise OSError(f"oversized: over {_MAX_COMPANIONS_BYTES >> 20} MiB of .cands or .polycos; split it")
            self._by_path[path], self._size = data, self._size + len(data)

    def of(self, member: str, alive: Callable[[str], object]) -> bytes | None:
        if (path := companion_of(member)) and path not in self._by_path and not self._searched:
            with open(self._archive.path, "rb", buffering=1 << 16) as opened:
                for _ in archives.members(opened, self._archive, lambda _: False, self.keep):
                    alive(self._archive.path)
            self._searched = True
        return self._by_path.get(path or "")


_companions_in = lru_cache(maxsize=1)(_Companions)
