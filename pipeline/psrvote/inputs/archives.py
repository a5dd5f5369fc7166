"""Tar archives, read in place and in one pass.

`tarfile` takes a damaged or missing header for the end of the archive, which would lose the candidates
behind it without a word, and it spends on a header a good part of what scoring spends on a file.
"""

import bz2
import lzma
import math
import os
import posixpath
import zlib
from array import array
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any, NamedTuple, cast

import numpy as np
from isal import igzip, igzip_lib, isal_zlib

from psrvote.compiled import kernel
from psrvote.errors import BadCandidate
from psrvote.formats import check_size, is_candidate_name
from psrvote.inputs.source import Source, is_archive_name

MAX_SLICE = 250
_FEWEST_SLICES = 64
_BLOCK = 512
_MAX_NAME_BYTES = 1 << 20
_MAX_PADDING = (1 << 20) + 2 * _BLOCK  # Of `tar -b 2048`.
_PIECE = 1 << 20
_DECODING_ERRORS: tuple[Any, ...] = (OSError, igzip_lib.IsalError, zlib.error, lzma.LZMAError)
_REGULAR, _HARD_LINK, _SYMLINK, _FOLDER = b"0\x007", ord("1"), ord("2"), ord("5")
_LONG_NAME, _LONG_LINK, _PAX, _PAX_GLOBAL = b"LKxg"
_SPACE, _ZERO = b" 0"
_BLANK = bytes(_BLOCK)


class _Header(NamedTuple):
    name: str
    link: str
    kind: int
    size: int
    mtime: bytes
    start: int
    """Where the member's first header block lies."""


class _Stream:
    """The bytes of an archive, with a fault in its content told apart from a fault of the disk."""

    def __init__(self, file: IO[bytes], start: int = 0) -> None:
        self._file = file if start else _decompressed(file)
        self.plain = self._file is file
        self.position = file.seek(start) if start else 0

    def read(self, count: int) -> bytes:
        """As many bytes as there are, up to `count`."""
        try:
            data = self._file.read(count)
        except EOFError:
            raise BadCandidate("truncated: the compressed stream ends early") from None
        except _DECODING_ERRORS as error:
            if getattr(error, "errno", None):
                raise
            raise BadCandidate(f"corrupt: bad compressed data ({error})") from None
        self.position += len(data)
        return data

    def take(self, count: int) -> bytes:
        if len(data := self.read(count)) < count:
            raise BadCandidate("truncated: the archive ends inside a member")
        return data

    def skip_to(self, position: int) -> None:
        if self.plain and position - self.position > _BLOCK:
            self.position = self._file.seek(position - 1)  # Reading the last byte shows that it is there.
        while self.position < position:
            self.take(min(position - self.position, _PIECE))


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    start = file.read(10)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], igzip.open(file))
    if start.startswith(b"BZh") and start.endswith(b"1AY&SY"):
        return cast(IO[bytes], bz2.open(file))
    if start.startswith(b"\xfd7zXZ\x00"):
        return cast(IO[bytes], lzma.open(file))
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        import pyarrow as pa

        return cast(IO[bytes], pa.input_stream(file, compression="zstd", buffer_size=_PIECE))
    return file


def members(file: IO[bytes], source: Source) -> Iterator[tuple[str, bytes | BadCandidate]]:
    """The path and bytes of each candidate in an archive. Damage is a last item, under its own path."""
    stream = _Stream(file, source.start)
    versions: dict[str, set[tuple[int, bytes, int]]] = {}
    last = "its start"
    try:
        for header in _headers(stream, source.stop):
            last = name = header.name
            if header.kind == _FOLDER or not (is_candidate_name(name) or is_archive_name(name)):
                continue
            if name in versions and header.link == name:  # How GNU tar stores a file that was named twice.
                continue
            content = _refusal(header) or stream.take(header.size)
            # `tar -r` leaves several members of one name. A copy counts once; a new version gets a name.
            # Two beams' folds may agree in name, size and second, so the bytes decide. A slice repeats no name.
            compared = content if isinstance(content, bytes) and not (source.start or source.stop) else b""
            stamp = header.size, header.mtime, isal_zlib.crc32(compared)
            if stamp not in (stamps := versions.setdefault(name, set())):
                stamps.add(stamp)
                yield f"{source.path}/{name}" if len(stamps) == 1 else f"{source.path}/~{len(stamps)}/{name}", content
    except BadCandidate as fault:
        yield source.path, BadCandidate(f"{fault}; nothing past {last} could be read")


def _refusal(header: _Header) -> BadCandidate | None:
    if is_archive_name(header.name):
        return BadCandidate("unsupported: an archive inside an archive; unpack the outer one")
    if header.kind in (_HARD_LINK, _SYMLINK):
        return BadCandidate(f"unsupported: a link to {header.link}; pack with tar -h --hard-dereference")
    if header.kind not in _REGULAR:
        return BadCandidate("unsupported: not a regular file")
    try:
        check_size(header.name, header.size)
    except BadCandidate as fault:
        return fault
    return None


def slices(source: Source, most: int) -> list[tuple[Source, int]] | None:
    """A plain archive in slices of at most `most` candidates, each with its count. Only headers are read.

    None if it has to be streamed whole: it is compressed, damaged, unreadable or repeats a name.
    """
    starts, names = array("q"), array("q")
    try:
        with open(source.path, "rb", buffering=_BLOCK * 4) as file:  # noqa: PTH123
            if not (stream := _Stream(file)).plain:
                return None
            for header in _headers(stream):
                if is_candidate_name(header.name) or is_archive_name(header.name):
                    starts.append(header.start)
                    names.append(hash(header.name))
    except (BadCandidate, OSError):
        return None
    if not names or len(np.unique(names)) < len(names):
        return None
    length = min(most, MAX_SLICE, math.ceil(len(names) / _FEWEST_SLICES))
    return [
        (source._replace(start=start, stop=stop), min(length, len(names) - index * length))
        for index, (start, stop) in enumerate(pairwise([0, *starts[length::length], 0]))
    ]


def _headers(stream: _Stream, stop: int = 0) -> Iterator[_Header]:
    """Each member's header. The stream is then at its data, which the caller may read or leave."""
    start, blank = stream.position, 0
    extended: dict[bytes, bytes] = {}
    while not stop or stream.position < stop:
        block = stream.read(_BLOCK)
        if _BLANK.startswith(block):
            if not block:
                break
            # Blank blocks close an archive, but `cat` may have put another behind it.
            start, blank = stream.position, blank + len(block)
            continue
        size, blank = _checked_size(block), 0
        kind = block[156]
        if kind in (_LONG_NAME, _LONG_LINK, _PAX, _PAX_GLOBAL):
            if size > _MAX_NAME_BYTES:
                raise BadCandidate("corrupt: a tar header of absurd size")
            extended |= _extension(kind, stream.take(size + -size % _BLOCK)[:size])
            continue
        size = _decimal(extended[b"size"]) if b"size" in extended else size
        prefix = _text(block[345:500]) if block[257:263] == b"ustar\0" else b""
        name = _name(extended.get(b"path") or prefix + b"/" + _text(block[:100]))
        link = _name(extended.get(b"linkpath") or _text(block[157:257])) if block[157] else ""
        end = stream.position + size + -size % _BLOCK
        yield _Header(name, link, kind, size, extended.get(b"mtime") or block[136:148], start)
        stream.skip_to(end)
        start, extended = end, {}
    if blank > _MAX_PADDING and not stop:
        raise BadCandidate(f"truncated: the archive ends in {blank:,} zeros, as an unfinished copy does")
    if not blank and not stop:
        raise BadCandidate("truncated: the archive has no end mark" if start else "empty: no tar data")


def _checked_size(block: bytes) -> int:
    if len(block) < _BLOCK:
        raise BadCandidate("truncated: the archive ends inside a header")
    if (size := _size_in(block)) < 0:
        raise BadCandidate("corrupt: not a tar header, or one that fails its checksum")
    return size


@kernel
def _size_in(header: bytes) -> int:
    """Negative unless the header's checksum holds."""
    total = size = 0
    for at in range(_BLOCK):
        total += _SPACE if 148 <= at < 156 else header[at]
    if total != _octal(header, 148, 156):
        return -1
    if header[124] != 0x80:  # With this bit, GNU tar marks a size from 8 GiB, which it writes in binary.
        return _octal(header, 124, 136)
    for at in range(130, 136):
        size = size << 8 | header[at]
    return size


@kernel
def _octal(header: bytes, start: int, end: int) -> int:
    value = 0
    for at in range(start, end):
        if 0 <= header[at] - _ZERO < 8:
            value = 8 * value + header[at] - _ZERO
        elif header[at] not in (0, _SPACE):
            return -1
    return value


def _extension(kind: int, data: bytes) -> dict[bytes, bytes]:
    """What an extended header says of the next member, under pax's keys."""
    if kind != _PAX:
        return {} if kind == _PAX_GLOBAL else {b"path" if kind == _LONG_NAME else b"linkpath": _text(data)}
    records, at = {}, 0
    while at < len(data):
        length = _decimal(data[at : at + 20].partition(b" ")[0])
        key, equals, value = data[at : at + length - 1].partition(b" ")[2].partition(b"=")
        if not equals or not length:
            raise BadCandidate("corrupt: a bad extended tar header")
        records[key] = value
        at += length
    return records


def _decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 15:
        raise BadCandidate("corrupt: a bad extended tar header")
    return int(digits)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _name(raw: bytes) -> str:
    return posixpath.normpath("/" + os.fsdecode(_text(raw))).lstrip("/")
