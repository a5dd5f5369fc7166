"""Candidate files that are compressed, inflated no further than their format's limit."""

import io

from isal import igzip_lib

from psrvote.errors import BadCandidate
from psrvote.formats import compression
from psrvote.formats.names import Format

_MAX_GZIP_MEMBERS = 8192
_STEP = 1 << 16


def inflated(data: bytes, module: Format) -> bytes:
    if not data.startswith(compression.MAGICS):
        return data
    return _inflate(data, module) if data.startswith(compression.GZIP) else _decompress(data, module)


def _decompress(data: bytes, module: Format) -> bytes:
    file, whole = compression.decompressed(io.BytesIO(data), data), io.BytesIO()
    while whole.write(compression.read_up_to(16 * _STEP, file, BadCandidate)):
        if whole.tell() > module.MAX_BYTES:
            raise oversized("it inflates too far", module)
    return whole.getvalue()


def _inflate(data: bytes, module: Format) -> bytes:
    """Every gzip member. The sizes in their trailers are not trusted, so a bomb stops at the limit."""
    pieces: list[bytes] = []
    room, at = module.MAX_BYTES, 0
    for _ in range(_MAX_GZIP_MEMBERS):
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        while not inflater.eof:
            compressed = b""
            # The inflater copies all that follows its member, so later members get a little at a time.
            if inflater.needs_input and not (compressed := data[at : at + _STEP] if at else data):
                raise BadCandidate("truncated: the gzip stream ends early")
            try:
                # It allocates all that it is allowed to give, which for the whole limit takes longer than inflating.
                pieces.append(inflater.decompress(compressed, min(room + 1, 4 * len(data) + 4096)))
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise BadCandidate(f"corrupt: bad gzip data ({error})") from None
            room, at = room - len(pieces[-1]), at + len(compressed)
            if room < 0:
                raise oversized("it inflates too far", module)
        at -= len(inflater.unused_data)
        if not data.startswith(compression.GZIP, at):
            return b"".join(pieces)
    raise BadCandidate(f"oversized: more than {_MAX_GZIP_MEMBERS:,} gzip members")


def oversized(detail: str, module: Format) -> BadCandidate:
    advice = getattr(module, "IF_TOO_LARGE", "")
    return BadCandidate(f"oversized: {detail}; the limit is {module.MAX_BYTES >> 20} MiB{advice}")
