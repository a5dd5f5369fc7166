"""Compressed files and archives, known by their first bytes."""

import bz2
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

from isal import igzip, igzip_lib

from psrvote.errors import BadCandidate

ENDINGS = (".gz", ".bz2", ".xz", ".zst")

_GZIP = b"\x1f\x8b"
# Zstandard may begin with a frame that is to be skipped, as pzstd's output does.
_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh.1AY&SY)|(?P<xz>\xfd7zXZ\0)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_DECODING_ERRORS: tuple[Any, ...] = (EOFError, OSError, igzip_lib.IsalError, zlib.error, lzma.LZMAError)
_MAX_GZIP_MEMBERS = 8192
_STEP = 1 << 16


class Reader(io.RawIOBase):
    """A file made of a function that reads. Closing it closes nothing else."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def is_compressed(start: bytes) -> bool:
    return _SIGNATURE.match(start) is not None


def decompressed(file: IO[bytes], start: bytes) -> IO[bytes]:
    """The content of a file whose first ten bytes are `start`; the file itself if it is not compressed."""
    signature = _SIGNATURE.match(start)
    match signature and signature.lastgroup:
        case "gzip":
            return cast(IO[bytes], igzip.open(file))
        case "bzip2":
            return cast(IO[bytes], bz2.open(file))
        case "xz":
            return cast(IO[bytes], lzma.open(file))
        case "zstd":
            import pyarrow as pa

            # Arrow closes the file that it is given, and this one is the caller's.
            return cast(IO[bytes], pa.input_stream(Reader(file.read), compression="zstd", buffer_size=_STEP))
    return file


def read_up_to(count: int, file: IO[bytes], fault: type[Exception]) -> bytes:
    """Read at most `count` bytes. Damaged content raises `fault`, whereas a fault of the disk stays an `OSError`."""
    try:
        return file.read(count)
    except fault:
        raise
    except _DECODING_ERRORS as error:
        if getattr(error, "errno", None):
            raise
        if isinstance(error, EOFError) or str(error).startswith("Truncated"):  # The latter is how Arrow says it.
            raise fault("truncated: the compressed stream ends early") from None
        raise fault(f"corrupt: bad compressed data ({error})") from None


def inflated(data: bytes, limit: int) -> bytes | None:
    """The content of a candidate file, compressed or not. None if it inflates to more than `limit` bytes."""
    if not is_compressed(data):
        return data
    pieces, size = [], 0
    for piece in _gzip_pieces(data, limit) if data.startswith(_GZIP) else _other_pieces(data):
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            return None
    return b"".join(pieces)


def _other_pieces(data: bytes) -> Iterator[bytes]:
    file = decompressed(io.BytesIO(data), data)
    while piece := read_up_to(16 * _STEP, file, BadCandidate):
        yield piece


def _gzip_pieces(data: bytes, limit: int) -> Iterator[bytes]:
    """The content of every gzip member, without the cost of a file object. Most small files give one piece."""
    # The inflater allocates all that it is allowed to give, which for the whole limit takes longer than inflating.
    piece_size = min(limit + 1, 4 * len(data) + 4096)
    at = 0
    for _ in range(_MAX_GZIP_MEMBERS):
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        while not inflater.eof:
            compressed = b""
            if inflater.needs_input:
                # The inflater copies all that follows its member, so later members get a little at a time.
                compressed = data[at : at + _STEP] if at else data
                if not compressed:
                    raise BadCandidate("truncated: the gzip stream ends early")
            try:
                yield inflater.decompress(compressed, piece_size)
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise BadCandidate(f"corrupt: bad gzip data ({error})") from None
            at += len(compressed)
        at -= len(inflater.unused_data)
        if not data.startswith(_GZIP, at):
            return
    raise BadCandidate(f"oversized: more than {_MAX_GZIP_MEMBERS:,} gzip members")
