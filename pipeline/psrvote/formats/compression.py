"""Compressed files and archives, known by their first bytes."""

import bz2
import lzma
import zlib
from typing import IO, Any, cast

from isal import igzip, igzip_lib

ENDINGS = (".gz", ".bz2", ".xz", ".zst")
GZIP, _BZIP2, _XZ, _ZSTANDARD = MAGICS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ\x00", b"\x28\xb5\x2f\xfd")

_DECODING_ERRORS: tuple[Any, ...] = (OSError, igzip_lib.IsalError, zlib.error, lzma.LZMAError)


def decompressed(file: IO[bytes], start: bytes) -> IO[bytes]:
    """The content of a file whose first ten bytes are `start`; the file itself if it is not compressed."""
    if start.startswith(GZIP):
        return cast(IO[bytes], igzip.open(file))
    if start.startswith(_BZIP2) and start.startswith(b"1AY&SY", 4):
        return cast(IO[bytes], bz2.open(file))
    if start.startswith(_XZ):
        return cast(IO[bytes], lzma.open(file))
    if start.startswith(_ZSTANDARD):
        import pyarrow as pa

        return cast(IO[bytes], pa.input_stream(file, compression="zstd", buffer_size=1 << 20))
    return file


def read_up_to(count: int, file: IO[bytes], fault: type[Exception]) -> bytes:
    """Damaged content raises `fault`, whereas a fault of the disk stays an `OSError`."""
    try:
        return file.read(count)
    except fault:
        raise
    except EOFError:
        raise fault("truncated: the compressed stream ends early") from None
    except _DECODING_ERRORS as error:
        if getattr(error, "errno", None):
            raise
        raise fault(f"corrupt: bad compressed data ({error})") from None
