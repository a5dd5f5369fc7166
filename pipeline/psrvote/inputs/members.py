"""The members of a tar or a zip file, from the standard library, with damage never taken for the archive's end."""

import bz2
import copy
import errno
import lzma
import os
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import IO, Any, NamedTuple, cast

from psrvote.errors import BadArchive
from psrvote.formats.compression import decompressed, read_up_to

_BLOCK = tarfile.BLOCKSIZE
_BLANK = bytes(_BLOCK)
_MAX_HEADER_BYTES = _PIECE = 1 << 20

# The type is "0", and the name has no prefix.
_PLAIN_HEADER = re.compile(
    rb"(?P<name>.{100}).{24}(?P<size>[0-7]{11})[ \0].{12}(?P<checksum>[0-7]{6})\0 0.{188}\0.{166}", re.DOTALL
)

# A tar archive ends with a mark of zeros, and then with as many more as fill its last record.
_END_MARK = 2 * _BLOCK
_USUAL_RECORDS = [blocks * _BLOCK for blocks in (10, 20, 126, *(2**power for power in range(16)))]
_ROUND_RECORDS = [blocks * _BLOCK for blocks in (40, 50, 100, 200, 250, 400, 500, 800, 1000, 2000, 4000, 5000, 10_000)]
_MAX_PADDING = _END_MARK + max(_USUAL_RECORDS)


class Member(NamedTuple):
    name: str
    size: int

    link: str | None
    """None for a regular file, the target of a link, and empty for anything else."""

    offset: int
    """Where its header lies in a tar archive."""

    open: Callable[[], AbstractContextManager[Any]]


def tar_members(file: IO[bytes], offset: int) -> Iterator[Member]:
    """The members other than folders, from the one at `offset`. Each can be read only until the next is asked for."""
    stream = _TarStream(file, offset)
    tar = _UnlistedTar(fileobj=cast(Any, stream), encoding="utf-8")
    while block := stream.next_header():
        start = stream.tell()
        name, size, link, end = _read_plain_header(block, stream) or _read_header(block, tar, stream)
        if name is not None:
            yield Member(name, size, link, start, partial(nullcontext, _TarData(stream, size)))
        stream.skip_to(end)
    # bz2 and lzma stop without a word at a later stream whose start is damaged. bsdtar may leave a record of zeros.
    if (rest := file.read(tarfile.RECORDSIZE)).strip(b"\0") or len(rest) == tarfile.RECORDSIZE:
        raise BadArchive("corrupt: bad compressed data behind an archive's end")


class _UnlistedTar(tarfile.TarFile):
    """A tar file whose headers are read by `_read_header`.

    `TarFile.next` would keep every header in memory, and take a damaged or missing one for the archive's end.
    """

    def next(self) -> None:
        return None


class _TarStream:
    """The bytes of a tar archive, compressed or not, read once from `offset` on."""

    def __init__(self, file: Any, offset: int) -> None:
        self._file = file if offset else decompressed(file, file.peek(10))
        self._can_seek = self._file is file and file.seekable()
        self._position = file.seek(offset) if offset else 0
        self._last_block = b""
        self._put_back = b""
        self._header_start = 0

        self._archive_start = None if offset else 0
        """`cat` joins archives. A slice does not know where its own began, but all was checked when it was cut."""

    def next_header(self) -> bytes:
        """Pass any blank blocks, and return the block behind them without passing it. It is empty at the end."""
        members_end, ends_blank = self._position, self._last_block == _BLANK
        while (block := self._read(_BLOCK)) and _BLANK.startswith(block):
            if self._position - members_end > _MAX_PADDING:
                raise _zeros_fault(members_end)
        self._header_start, self._put_back = self._position - len(block), block
        if self._header_start == members_end:
            if not block:
                raise BadArchive("truncated: the archive has no end mark" if members_end else "empty: no tar data")
        elif self._archive_start is not None:
            length, zeros = self._header_start - self._archive_start, self._header_start - members_end
            if not _is_padding(zeros, length, ends_blank, is_last=not block):
                raise _zeros_fault(members_end)
            self._archive_start = self._header_start
        return block

    def read(self, count: int) -> bytes:
        """The next part of a member's headers. `tarfile` asks for as much as they claim to need."""
        if count < 0 or self.tell() + count > self._header_start + _MAX_HEADER_BYTES:
            raise BadArchive("corrupt: a tar header of absurd size")
        data, self._put_back = self._put_back or self._read(count), b""
        if len(data) < count:
            raise BadArchive("truncated: the archive ends inside a header")
        return data

    def tell(self) -> int:
        return self._position - len(self._put_back)

    def take(self, count: int) -> bytes:
        """The next part of a member's data."""
        if len(data := self._read(count)) < count:
            raise BadArchive("truncated: the archive ends inside a member")
        return data

    def skip_to(self, position: int) -> None:
        if self._can_seek and position - self._position > _BLOCK:
            self._position = self._file.seek(position - _BLOCK)  # Reading the last block shows that it is there.
        while self._position < position:
            self.take(min(position - self._position, _PIECE))

    def _read(self, count: int) -> bytes:
        data = read_up_to(count, self._file, BadArchive)
        self._position += len(data)
        self._last_block = (self._last_block + data[-_BLOCK:])[-_BLOCK:]
        return data


class _TarData:
    """The next `size` bytes of a stream, as a file of their own."""

    def __init__(self, stream: _TarStream, size: int) -> None:
        self._stream, self._left = stream, size

    def read(self, count: int) -> bytes:
        data = self._stream.take(min(count, self._left))
        self._left -= len(data)
        return data


class _Header(NamedTuple):
    name: str | None
    """None for a folder."""

    size: int
    link: str | None

    end: int
    """Where the next header lies."""


def _read_plain_header(block: bytes, stream: _TarStream) -> _Header | None:
    """The header of a regular file with a short name, if that is what comes. `tarfile` takes five times as long."""
    if not (fields := _PLAIN_HEADER.fullmatch(block)):
        return None
    # The checksum is the sum of the bytes, with blanks for its own. Adler's has 1 more than that in its lower half.
    if zlib.adler32(block[:148] + b" " * 8 + block[156:]) & 0xFFFF != int(fields["checksum"], 8) + 1:
        return None
    stream.read(_BLOCK)
    name, size = os.fsdecode(fields["name"].partition(b"\0")[0]), int(fields["size"], 8)
    return _Header(_plain(name), size, None, stream.tell() + size + -size % _BLOCK)


def _read_header(block: bytes, tar: tarfile.TarFile, stream: _TarStream) -> _Header:
    """Any header that starts with `block`, with its long name and other extensions."""
    try:
        info = tarfile.TarInfo.fromtarfile(tar)
    except (tarfile.HeaderError, ValueError, OverflowError, RecursionError):
        raise BadArchive("corrupt: not a tar header, or one that fails its checksum") from None
    if info.size < 0 or not stream.tell() <= tar.offset < 1 << 43:  # Past 8 TiB, a seek may fail as a disk does.
        raise BadArchive("corrupt: a tar header of absurd size")
    tar.pax_headers = {}  # Global ones would pile up, and a slice would not have seen them.
    name = info.name
    if block.startswith(tarfile.GNU_MAGIC, 257) and block[345]:
        # `tarfile` takes the access time in an incremental archive for the name of a folder.
        name = name.removeprefix(block[345:356].decode("latin-1") + "/")
    link = None if info.isreg() and not info.issparse() else _tar_path(info.linkname)
    return _Header(None if info.isdir() else _tar_path(name), info.size, link, tar.offset)


def _is_padding(zeros: int, length: int, ends_blank: bool, is_last: bool) -> bool:
    """Whether tar itself can have put so many `zeros` at the end of an archive of `length` bytes.

    An archive does not say how long its records are, and any could be taken for a single record, so only the sizes
    that people choose count. Many an archive is a round number of blocks long by chance, so such a record is not
    believed if the zeros seem to begin inside the last member (`ends_blank`).
    """
    if zeros == length:  # An archive of nothing.
        return length in (_END_MARK, tarfile.RECORDSIZE)
    if zeros <= _END_MARK or (is_last and zeros < _END_MARK + tarfile.RECORDSIZE):
        return True
    records = _USUAL_RECORDS if ends_blank else _USUAL_RECORDS + _ROUND_RECORDS
    return any(length % record == 0 and zeros < _END_MARK + record for record in records)


def _zeros_fault(position: int) -> BadArchive:
    return BadArchive(
        f"truncated: from byte {position:,} there are more zeros than tar pads with, as an unfinished copy has "
        "(if it is sound, pack it again without -b)"
    )


def _tar_path(name: str) -> str:
    """A name in a header as the file system would give it, whatever the locale."""
    return _plain(os.fsdecode(name.encode(errors="surrogateescape")).partition("\0")[0])


def zip_members(file: IO[bytes]) -> Iterator[Member]:
    """The members other than folders."""
    with _zip_faults():
        archive = zipfile.ZipFile(file)
        file.seek(0)
        # With its own directory lost, `zipfile` takes that of a zip file inside it; after `cat`, the last one's.
        if file.read(4) == b"PK\3\4" and not any(info.header_offset == 0 for info in archive.infolist()):
            raise zipfile.BadZipFile("its directory lacks its first member")
    for info in archive.infolist():
        if not info.filename.endswith("/"):
            link = "another file" if stat.S_ISLNK(info.external_attr >> 16) else None
            yield Member(_plain(info.filename), info.file_size, link, 0, partial(_unzipped, archive, info))


@contextmanager
def _unzipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[Any]:
    """A member's content. Of bzip2 and LZMA, `zipfile` would inflate all that it reads, and 4 kB can give 5 GB."""
    with _zip_faults():
        if info.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            with archive.open(info) as file:
                yield file
            return
        packed = _as_stored(info, info.compress_size)
        del packed.CRC  # It is that of the content.
        with archive.open(packed) as file:
            content = bz2.BZ2File(file) if info.compress_type == zipfile.ZIP_BZIP2 else _unpacked_lzma(file, info)
            # This ends the content at its stated size, and checks its checksum.
            yield zipfile.ZipExtFile(cast(Any, content), "r", _as_stored(info, info.file_size))


def _as_stored(info: zipfile.ZipInfo, size: int) -> zipfile.ZipInfo:
    stored = copy.copy(info)
    stored.compress_type, stored.compress_size, stored.file_size = zipfile.ZIP_STORED, size, size
    return stored


def _unpacked_lzma(file: IO[bytes], info: zipfile.ZipInfo) -> lzma.LZMAFile:
    """The content behind the header that zip gives LZMA. It needs no dictionary larger than itself."""
    bits, dictionary = struct.unpack("<4xBI", read_up_to(9, file, BadArchive))
    settings = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45, "dict_size": min(dictionary, info.file_size)}
    return lzma.LZMAFile(file, format=lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **settings}])


@contextmanager
def _zip_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # A password, or a method of compression that Python lacks.
        raise BadArchive(f"unsupported: {'encrypted' if 'password' in str(error) else error}") from None
    except (zipfile.BadZipFile, lzma.LZMAError, struct.error, ValueError, OverflowError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # That is a seek to a damaged offset.
            raise
        raise BadArchive(f"corrupt: a damaged or truncated zip file ({error})") from None


def _plain(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")
