"""Candidate files. A format is a module with `SUFFIXES` and `parse`, named in `FORMATS`."""

import os
from pathlib import Path
from typing import Any, Protocol, cast

from isal import igzip_lib

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats import pfd, phcx, psrfits


class Format(Protocol):
    """A format whose `parse` may read a second file also has `companion(origin)`, which says where that would be."""

    SUFFIXES: tuple[str, ...]
    """File name endings, in lower case. Each may be followed by `.gz`."""

    MAX_BYTES: int
    """The largest file accepted, once decompressed."""

    IF_TOO_LARGE: str
    """What to do about a larger one, if anything, as the end of the message."""

    def parse(self, data: bytes, origin: str) -> Candidate: ...


FORMATS: tuple[Format, ...] = (phcx, pfd, psrfits)

_BY_SUFFIX = {suffix: module for module in FORMATS for suffix in module.SUFFIXES}
SUFFIXES = tuple(suffix + gz for suffix in _BY_SUFFIX for gz in ("", ".gz"))
SUFFIXES_IN_WORDS = ", ".join(_BY_SUFFIX)
_WITH_COMPANIONS = tuple(each for each in SUFFIXES if hasattr(_BY_SUFFIX[each.removesuffix(".gz")], "companion"))
_GZIP_MAGIC = b"\x1f\x8b"
_MAX_GZIP_MEMBERS = 8192
_GZIP_STEP = 1 << 16


def is_candidate_name(name: str) -> bool:
    """Whether a file of this name holds a candidate."""
    return name.lower().endswith(SUFFIXES)


def companion_of(path: str) -> Path | None:
    """The other file, present or not, on which the candidate at this path depends."""
    return cast(Any, _format_of(path)).companion(path) if path.lower().endswith(_WITH_COMPANIONS) else None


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
    module = _format_of(name)
    if size > module.MAX_BYTES:
        raise _oversized(f"{size:,} bytes", module)


def parse(data: bytes, origin: str) -> Candidate:
    """The candidate in a file's bytes, gzipped or not. The ending of `origin` names the format."""
    module = _format_of(origin)
    if data.startswith(_GZIP_MAGIC):
        data = _inflate(data, module)
    if not data:
        raise BadCandidate("empty: the file holds no data")
    candidate = module.parse(data, origin)
    _check_physical(candidate)
    return candidate


def _check_physical(candidate: Candidate) -> None:
    """Refuse values so far from any real search's that they can only be damage."""
    if not 1e-6 <= candidate.period_s <= 1e8:
        raise BadCandidate(f"corrupt: the period is {candidate.period_s:g} s")
    if abs(candidate.dm or 0) > 1e6:
        raise BadCandidate(f"corrupt: the DM is {candidate.dm:g}")
    if (band := candidate.frequencies_mhz) is not None and not 0.1 <= band.item(0) <= band.item(-1) <= 1e7:
        raise BadCandidate(f"corrupt: the band runs from {band[0]:g} to {band[-1]:g} MHz")


def _format_of(name: str) -> Format:
    stem = name.lower().removesuffix(".gz")
    try:
        return _BY_SUFFIX[stem[stem.rfind(".") :]]
    except KeyError:
        raise BadCandidate(f"unsupported: the name ends in none of {SUFFIXES_IN_WORDS}") from None


def _inflate(data: bytes, module: Format) -> bytes:
    """Every gzip member. The sizes in their trailers are not trusted, so a bomb stops at the limit."""
    pieces: list[bytes] = []
    room, at = module.MAX_BYTES, 0
    for _ in range(_MAX_GZIP_MEMBERS):
        inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
        while not inflater.eof:
            compressed = b""
            # The inflater copies all that follows its member, so later members get a little at a time.
            if inflater.needs_input and not (compressed := data[at : at + _GZIP_STEP] if at else data):
                raise BadCandidate("truncated: the gzip stream ends early")
            try:
                # It allocates all that it is allowed to give, which for the whole limit takes longer than inflating.
                pieces.append(inflater.decompress(compressed, min(room + 1, 4 * len(data) + 4096)))
            except igzip_lib.IsalError as error:  # type: ignore[misc]
                raise BadCandidate(f"corrupt: bad gzip data ({error})") from None
            room, at = room - len(pieces[-1]), at + len(compressed)
            if room < 0:
                raise _oversized("it inflates too far", module)
        at -= len(inflater.unused_data)
        if not data.startswith(_GZIP_MAGIC, at):
            return b"".join(pieces)
    raise BadCandidate(f"oversized: more than {_MAX_GZIP_MEMBERS:,} gzip members")


def _oversized(detail: str, module: Format) -> BadCandidate:
    return BadCandidate(f"oversized: {detail}; the limit is {module.MAX_BYTES >> 20} MiB{module.IF_TOO_LARGE}")
