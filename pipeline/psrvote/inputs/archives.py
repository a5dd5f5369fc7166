"""Tar and zip archives, and those inside them, read in place."""

import io
import math
import tempfile
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import IO, NamedTuple

import numpy as np

from psrvote.errors import BadArchive, BadCandidate
from psrvote.formats import MAX_COMPANION_BYTES, check_size
from psrvote.formats.compression import Reader, is_compressed, read_up_to
from psrvote.formats.names import COMPANION_SUFFIXES, may_be_candidate
from psrvote.inputs.files import InputFile, ending_of, is_archive_name
from psrvote.inputs.members import Member, tar_members, zip_members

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

Wanted = Callable[[str], bool]
Keep = Callable[[str, bytes], None]


def members(
    opened: IO[bytes], file: InputFile, wanted: Wanted = lambda _: True, keep: Keep = lambda *_: None
) -> Iterator[tuple[str, Content]]:
    """The path and content of each of an archive's entries from `file.start` to `file.stop`.

    `wanted` hears of every member on the way, and those that it declines are passed over unread.
    `keep` is given each member that may be the companion of others.
    """
    to_skip = 0 if file.offset else file.start
    entries = _entries(opened, file.path, lambda path: wanted(path) and to_skip <= 0, keep, 1, file.offset)
    for path, content in islice(entries, to_skip + file.stop - file.start):
        # An error that ends the archive early must be told, though it comes before the start.
        if to_skip <= 0 or (path == file.path and isinstance(content, OSError)):
            yield path, content
        to_skip -= 1


def slices(file: InputFile, most: int) -> list[tuple[InputFile, int]] | None:
    """An archive in slices of at most `most` entries, each with its count of candidates. Only headers are read.

    None if it has to be streamed whole: it is compressed, damaged, holds archives or repeats a name.
    """
    offsets, names, candidates = array("q"), array("q"), bytearray()
    try:
        with open(file.path, "rb", buffering=2048) as opened:
            if is_compressed(opened.read(10)):
                return None
            opened.seek(0)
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
    length = min(most, math.ceil(len(names) / _FEWEST_SLICES))
    if not _is_zip(file.path):  # Each slice of a zip file has to read its whole directory, so those stay long.
        length = min(length, MAX_SLICE)
    starts = range(file.start, min(file.stop, len(names)), length)
    return [
        (file._replace(start=start, stop=stop, offset=offsets[start]), sum(candidates[start:stop]))
        for start, stop in zip(starts, [*starts[1:], file.stop], strict=True)
    ]


def _entries(
    opened: IO[bytes], archive: str, wanted: Wanted, keep: Keep, depth: int, offset: int = 0
) -> Iterator[tuple[str, Content]]:
    """The path and content of each member. Damage is a last entry, under the archive's own path."""
    seen: Counter[str] = Counter()
    name = "its start"
    try:
        for member in _listed(opened, archive, offset):
            name = member.name
            path = f"{archive}/{name}"
            if not may_be_candidate(name) and not is_archive_name(name):
                wanted(archive)
                if _is_companion(member) and isinstance(data := _content(member, archive), bytes):
                    keep(path, data)
                yield path, PassedOver(ending_of(name))
                continue
            seen[name] += 1
            if seen[name] > 1:  # `tar -r` leaves several members of one name.
                path = f"{archive}/~{seen[name]}/{name}"
            if member.link == name:  # How GNU tar stores a file that was named twice.
                yield path, PassedOver("")
            elif member.link:
                yield path, BadCandidate(f"unsupported: a link to {member.link}; pack with tar -h --hard-dereference")
            elif member.link is not None:
                yield path, BadCandidate("unsupported: no file, or one that was packed with tar --sparse")
            elif is_archive_name(name):
                yield from _inner_entries(member, path, wanted, keep, depth + 1)
            else:
                yield path, _content(member, archive) if wanted(path) else PassedOver("")
    except BadArchive as fault:
        yield archive, BadArchive(f"{fault}; nothing past {name} could be read")


def _is_companion(member: Member) -> bool:
    return member.name.endswith(COMPANION_SUFFIXES) and member.size <= MAX_COMPANION_BYTES and member.link is None


def _content(member: Member, archive: str) -> bytes | BadCandidate:
    try:
        check_size(member.name, member.size)
        with member.open() as file:
            return read_up_to(member.size + 1, file, BadArchive)  # Reaching its end has its checksum checked.
    except BadCandidate as fault:
        return fault
    except BadArchive as fault:
        if _is_zip(archive):  # Its members stand alone, so just this one is lost.
            return BadCandidate(str(fault))
        raise


def _inner_entries(member: Member, path: str, wanted: Wanted, keep: Keep, depth: int) -> Iterator[tuple[str, Content]]:
    """The entries of a member that is an archive itself."""
    try:
        if depth > MAX_DEPTH:
            raise BadArchive(f"oversized: more than {MAX_DEPTH} archives lie one inside the other")
        if _is_zip(path) and member.size > MAX_INNER_ZIP_BYTES:
            raise BadArchive(f"oversized: a zip file of over {MAX_INNER_ZIP_BYTES >> 30} GiB inside an archive")
        with member.open() as inner:
            read = partial(read_up_to, file=inner, fault=BadArchive)
            if _is_zip(path):
                with tempfile.SpooledTemporaryFile(64 << 20) as copy:
                    copy.writelines(iter(partial(read, _PIECE), b""))
                    yield from _entries(copy, path, wanted, keep, depth)
            else:
                yield from _entries(io.BufferedReader(Reader(read)), path, wanted, keep, depth)
    except BadArchive as fault:
        yield path, fault


def _listed(opened: IO[bytes], archive: str, offset: int) -> Iterator[Member]:
    return zip_members(opened) if _is_zip(archive) else tar_members(opened, offset)


def _is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")
