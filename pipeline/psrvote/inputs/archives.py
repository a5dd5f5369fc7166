"""Tar and zip archives, and those inside them, read in place."""

import errno
import io
import math
import os
import posixpath
import stat
import tempfile
import zipfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np

from psrvote.errors import BadArchive, BadCandidate
from psrvote.formats import MAX_COMPANION_BYTES, check_size
from psrvote.formats.compression import read_up_to
from psrvote.formats.names import companion_suffixes, may_be_candidate
from psrvote.inputs import tar
from psrvote.inputs.files import END, InputFile, ending_of, is_archive_name

MAX_DEPTH = 4
"""How many archives may lie one inside the other."""

MAX_INNER_ZIP_BYTES = 16 << 30
"""A zip file is read from its end, so one that lies in another archive is first copied to a temporary file."""

MAX_SLICE = 500
_FEWEST_SLICES = 64
_PIECE = 1 << 20


class PassedOver(NamedTuple):
    """An entry that is no candidate, such as a plot."""

    ending: str


Content = bytes | BadCandidate | PassedOver | OSError
"""A candidate's bytes, the fault that rejects it, or the error that kept it, or what follows, from being read."""


Keep = Callable[[str, bytes], None]


class _Member(NamedTuple):
    name: str
    size: int

    link: str | None
    """Its target, if it is anything but a regular file."""

    offset: int
    open: Callable[[], AbstractContextManager[Any]]


def members(
    opened: IO[bytes], file: InputFile, wanted: Callable[[str], bool] = lambda _: True, keep: Keep = lambda *_: None
) -> Iterator[tuple[str, Content]]:
    """The path and content of each of an archive's entries from `file.start` to `file.stop`.

    `wanted` hears of every member on the way, and those that it declines are passed over unread.
    `keep` is given each member that may be the companion of others.
    """
    ahead = 0 if file.offset else file.start
    entries = _entries(opened, file.path, lambda path: wanted(path) and ahead <= 0, keep, 1, file.offset)
    for path, content in islice(entries, ahead + file.stop - file.start):
        # An error that ends the archive early must be told, though it comes before the start.
        if ahead <= 0 or (path == file.path and isinstance(content, OSError)):
            yield path, content
        ahead -= 1


def slices(file: InputFile, most: int) -> list[tuple[InputFile, int]] | None:
    """An archive in slices of at most `most` entries, each with its count of candidates. Only headers are read.

    None if it has to be streamed whole: it is compressed, damaged, holds archives or repeats a name.
    """
    offsets, names, candidates = array("q"), array("q"), bytearray()
    try:
        with open(file.path, "rb", buffering=2048) as opened:
            if not _is_zip(file.path) and not tar.Stream(opened).seekable:
                return None
            for member in _listed(opened, file.path, 0):
                if is_archive_name(member.name):
                    return None
                offsets.append(member.offset)
                names.append(hash(member.name))
                candidates.append(may_be_candidate(member.name))
    except OSError:
        return None
    if len(names) <= file.start or len(np.unique(names)) < len(names):
        return None
    # Each slice of a zip file has to read its whole directory.
    length = min(most, END if _is_zip(file.path) else MAX_SLICE, math.ceil(len(names) / _FEWEST_SLICES))
    starts = range(file.start, min(file.stop, len(names)), length)
    return [
        (file._replace(start=start, stop=stop, offset=offsets[start]), sum(candidates[start:stop]))
        for start, stop in zip(starts, [*starts[1:], file.stop], strict=True)
    ]


def _entries(
    opened: IO[bytes], archive: str, wanted: Callable[[str], bool], keep: Keep, depth: int, offset: int = 0
) -> Iterator[tuple[str, Content]]:
    """Damage is a last entry, under the archive's own path."""
    seen: Counter[str] = Counter()
    last = "its start"
    try:
        for member in _listed(opened, archive, offset):
            last = name = member.name
            if not may_be_candidate(name) and not is_archive_name(name):
                wanted(archive)
                is_companion = name.endswith(companion_suffixes()) and member.size <= MAX_COMPANION_BYTES
                if (
                    is_companion
                    and member.link is None
                    and isinstance(data := _content(member, _is_zip(archive)), bytes)
                ):
                    keep(f"{archive}/{name}", data)
                yield f"{archive}/{name}", PassedOver(ending_of(name))
                continue
            seen[name] += 1  # `tar -r` leaves several members of one name.
            path = f"{archive}/{name}" if seen[name] == 1 else f"{archive}/~{seen[name]}/{name}"
            if member.link == name:  # How GNU tar stores a file that was named twice.
                yield path, PassedOver("")
            elif member.link is not None:
                kind = f"a link to {member.link}; pack with tar -h --hard-dereference" if member.link else "no file"
                yield path, BadCandidate(f"unsupported: {kind}")
            elif is_archive_name(name):
                yield from _inner_entries(member, path, wanted, keep, depth + 1)
            else:
                yield path, _content(member, _is_zip(archive)) if wanted(path) else PassedOver("")
    except BadArchive as fault:
        yield archive, BadArchive(f"{fault}; nothing past {last} could be read")


def _content(member: _Member, zipped: bool) -> bytes | BadCandidate:
    try:
        check_size(member.name, member.size)
        with member.open() as file:
            return read_up_to(member.size, file, BadArchive)
    except BadCandidate as fault:
        return fault
    except BadArchive as fault:
        if zipped:  # Its members stand alone, so just this one is lost.
            return BadCandidate(str(fault))
        raise


def _inner_entries(
    member: _Member, path: str, wanted: Callable[[str], bool], keep: Keep, depth: int
) -> Iterator[tuple[str, Content]]:
    try:
        if depth > MAX_DEPTH:
            raise BadArchive(f"oversized: more than {MAX_DEPTH} archives lie one inside the other")
        if _is_zip(path) and member.size > MAX_INNER_ZIP_BYTES:
            raise BadArchive(f"oversized: a zip file of over {MAX_INNER_ZIP_BYTES >> 30} GiB inside an archive")
        with member.open() as inner:
            if not _is_zip(path):
                yield from _entries(io.BufferedReader(tar.Part(inner, member.size)), path, wanted, keep, depth)
                return
            with tempfile.SpooledTemporaryFile(64 << 20) as copy:
                copy.writelines(iter(partial(read_up_to, _PIECE, inner, BadArchive), b""))
                yield from _entries(copy, path, wanted, keep, depth)
    except BadArchive as fault:
        yield path, fault


def _listed(opened: IO[bytes], archive: str, offset: int) -> Iterator[_Member]:
    """The members other than folders. In a tar archive, each can be opened only until the next is asked for."""
    if not _is_zip(archive):
        stream = tar.Stream(opened, offset)
        for header in tar.headers(stream):
            link = None if header.link is None else _plain(header.link)
            part = partial(lambda size: closing(tar.Part(stream, size)), header.size)
            yield _Member(_plain(header.name), header.size, link, header.start, part)
        return
    with _zip_faults():
        directory = zipfile.ZipFile(opened)
    for info in directory.infolist():
        if not info.filename.endswith("/"):
            link = "another file" if stat.S_ISLNK(info.external_attr >> 16) else None
            yield _Member(_plain(info.filename), info.file_size, link, 0, partial(_unzipped, directory, info))


@contextmanager
def _unzipped(directory: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    with _zip_faults(), directory.open(info) as file:
        yield file


@contextmanager
def _zip_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # A password, or a method of compression that Python lacks.
        raise BadArchive(f"unsupported: {'encrypted' if 'password' in str(error) else error}") from None
    except (zipfile.BadZipFile, ValueError, OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # That is a seek to a damaged offset.
            raise
        raise BadArchive(f"corrupt: a damaged or truncated zip file ({error})") from None


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def _plain(name: str | bytes) -> str:
    return posixpath.normpath("/" + os.fsdecode(name)).lstrip("/")
