"""The tar format, read in one pass.

`tarfile` takes a damaged or missing header for the end of the archive, which would lose the candidates
behind it without a word, and it spends on a header a good part of what scoring spends on a file.
"""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from psrvote.errors import BadArchive
from psrvote.formats.compression import decompressed, read_up_to
from psrvote.kernels.compiled import kernel

_BLOCK = 512
_MAX_NAME_BYTES = 1 << 20
_MAX_PADDING = (1 << 20) + 2 * _BLOCK  # Of `tar -b 2048`.
_PIECE = 1 << 20
_REGULAR, _FOLDER = b"0\x007", ord("5")
_LONG_NAME, _LONG_LINK, _PAX, _PAX_GLOBAL = b"LKxg"
_SPACE, _ZERO = b" 0"
_BLANK = bytes(_BLOCK)


class Header(NamedTuple):
    name: bytes
    size: int

    link: bytes | None
    """Its target, if it is anything but a regular file."""

    start: int
    """Where the member's first header block lies."""


class Stream:
    """The bytes of an archive in a buffered file, compressed or not."""

    def __init__(self, file: Any, start: int = 0) -> None:
        self._file = file if start else decompressed(file, file.peek(10))
        self.seekable = self._file is file and file.seekable()
        self.position = file.seek(start) if start else 0

    def read(self, count: int) -> bytes:
        """As many bytes as there are, up to `count`."""
        data = read_up_to(count, self._file, BadArchive)
        self.position += len(data)
        return data

    def skip_to(self, position: int) -> None:
        if self.seekable and position - self.position > _BLOCK:
            self.position = self._file.seek(position - 1)  # Reading the last byte shows that it is there.
        while self.position < position:
            _take(min(position - self.position, _PIECE), self)


class Part(io.RawIOBase):
    """The next `size` bytes of a stream, as a file of their own."""

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def read(self, count: int = -1) -> bytes:
        data = _take(self._left if count < 0 else min(count, self._left), self._stream)
        self._left -= len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def headers(stream: Stream) -> Iterator[Header]:
    """Of each member but the folders. The stream is then at its data, which the caller may read or leave."""
    start, blank = stream.position, 0
    extended: dict[bytes, bytes] = {}
    while block := stream.read(_BLOCK):
        if _BLANK.startswith(block):
            # Blank blocks close an archive, but `cat` may have put another behind it.
            start, blank = stream.position, blank + len(block)
            continue
        if blank > _MAX_PADDING:
            raise BadArchive(f"corrupt: {blank:,} zeros lie where members should")
        size, kind, blank = _checked_size(block), block[156], 0
        if kind in (_LONG_NAME, _LONG_LINK, _PAX, _PAX_GLOBAL):
            if size > _MAX_NAME_BYTES:
                raise BadArchive("corrupt: a tar header of absurd size")
            extended |= _extension(kind, _take(size + -size % _BLOCK, stream)[:size])
            continue
        size = _decimal(extended[b"size"]) if b"size" in extended else size
        prefix = _text(block[345:500]) if block[257:263] == b"ustar\0" else b""
        name = _text(extended.get(b"path") or prefix + b"/" + block[:100])
        link = None if kind in _REGULAR else _text(extended.get(b"linkpath") or block[157:257])
        end = stream.position + size + -size % _BLOCK
        if kind != _FOLDER:
            yield Header(name, size, link, start)
        stream.skip_to(end)
        start, extended = end, {}
    if blank > _MAX_PADDING:
        raise BadArchive(f"truncated: the archive ends in {blank:,} zeros, as an unfinished copy does")
    if not blank:
        raise BadArchive("truncated: the archive has no end mark" if start else "empty: no tar data")


def _take(count: int, stream: Any) -> bytes:
    if len(data := read_up_to(count, stream, BadArchive)) < count:
        raise BadArchive("truncated: the archive ends inside a member")
    return data


def _checked_size(block: bytes) -> int:
    if len(block) < _BLOCK:
        raise BadArchive("truncated: the archive ends inside a header")
    if (size := _size_in(block)) < 0:
        raise BadArchive("corrupt: not a tar header, or one that fails its checksum")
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
            raise BadArchive("corrupt: a bad extended tar header")
        records[key] = value
        at += length
    return records


def _decimal(digits: bytes) -> int:
    if not digits.isdigit() or len(digits) > 15:
        raise BadArchive("corrupt: a bad extended tar header")
    return int(digits)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]
