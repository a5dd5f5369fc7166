"""Candidate files. A format is a module with `SUFFIXES` and `parse`, named in `FORMATS`."""

import os
from typing import Protocol

from isal import igzip_lib

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats import pfd, phcx


class Format(Protocol):
    SUFFIXES: tuple[str, ...]
    """File name endings, in lower case. Each may be followed by `.gz`."""

    MAX_BYTES: int
    """The largest file accepted, once decompressed."""

    def parse(self, data: bytes, origin: str) -> Candidate: ...


FORMATS: tuple[Format, ...] = (phcx, pfd)

_BY_SUFFIX = {suffix: module for module in FORMATS for suffix in module.SUFFIXES}
SUFFIXES = tuple(suffix + gz for suffix in _BY_SUFFIX for gz in ("", ".gz"))
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_GZIP_MEMBERS = 4096


def is_candidate_name(name: str) -> bool:
    """Whether a file of this name holds a candidate."""
    return name.lower().endswith(SUFFIXES)


def read(path: str | os.PathLike[str]) -> Candidate:
    """Read one candidate file.

    Raises `BadCandidate` for a fault in its content and `OSError` when it cannot be read.
    """
    origin = os.fspath(path)
    with open(origin, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs a tenth of the whole read)
        check_size(origin, os.fstat(file.fileno()).st_size)
        return parse(file.read(), origin)


def check_size(name: str, size: int) -> None:
    """Refuse a file that is too large for its format, before it is read."""
    if size > (limit := _format_of(name).MAX_BYTES):
        raise BadCandidate(f"oversized: {size:,} bytes; the limit is {limit >> 20} MiB")


def parse(data: bytes, origin: str) -> Candidate:
    """The candidate in a file's bytes, gzipped or not. The ending of `origin` names the format."""
    module = _format_of(origin)
    if data.startswith(_GZIP_MAGIC):
        data = _inflate(data, module.MAX_BYTES)
    if not data:
        raise BadCandidate("empty: the file holds no data")
    return module.parse(data, origin)


def _format_of(name: str) -> Format:
    stem = name.lower().removesuffix(".gz")
    try:
        return _BY_SUFFIX[stem[stem.rfind(".") :]]
    except KeyError:
        raise BadCandidate(f"unsupported: the name ends in none of {', '.join(_BY_SUFFIX)}") from None


def _inflate(data: bytes, limit: int) -> bytes:
    """Every gzip member. The sizes in their trailers are not trusted, so a bomb stops at `limit`."""
    members: list[bytes] = []
    room = limit
    while data.startswith(_GZIP_MAGIC):
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        try:
            members.append(inflater.decompress(data, room + 1))
        except igzip_lib.IsalError as error:
            raise BadCandidate(f"corrupt: bad gzip data ({error})") from None
        room -= len(members[-1])
        if room < 0:
            raise BadCandidate(f"oversized: it inflates to more than the limit of {limit >> 20} MiB")
        if len(members) > _MAX_GZIP_MEMBERS:
            raise BadCandidate(f"oversized: more than {_MAX_GZIP_MEMBERS:,} gzip members")
        if not inflater.eof:
            raise BadCandidate("truncated: the gzip stream ends early")
        data = inflater.unused_data
    return b"".join(members)
