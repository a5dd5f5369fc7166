"""Candidate files. A format is a module that fits `Format`: one of ours, or an entry point in `psrvote.formats`."""

import io
import os
from functools import cache
from pathlib import Path
from typing import Any, Protocol, cast

from isal import igzip_lib

from psrvote import compression
from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats import pfd, phcx, psrfits
from psrvote.ids import id_of
from psrvote.plugins import plugins

_MAX_GZIP_MEMBERS = 8192
_STEP = 1 << 16


class Format(Protocol):
    """It may also have `IF_TOO_LARGE`, advice that ends a message, and, if `parse` reads a second file,
    `companion(origin)`, which says where that would be.
    """

    SUFFIXES: tuple[str, ...]
    """File name endings, in lower case. Each may be followed by that of a compression, such as `.gz`."""

    MAX_BYTES: int
    """The largest file accepted, once decompressed."""

    def parse(self, data: bytes, origin: str) -> Candidate: ...


@cache
def formats() -> dict[str, Format]:
    """By the ending of a file's name."""
    every = (*plugins("psrvote.formats"), phcx, pfd, psrfits)
    return {suffix: module for module in every for suffix in module.SUFFIXES}


@cache
def suffixes(with_companion: bool = False) -> tuple[str, ...]:
    """Of candidate files, compressed or not."""
    plain = [suffix for suffix, module in formats().items() if hasattr(module, "companion") or not with_companion]
    return tuple(suffix + ending for ending in ("", *compression.ENDINGS) for suffix in plain)


def is_candidate_name(name: str) -> bool:
    """Whether a file of this name holds a candidate."""
    return name.lower().endswith(suffixes())


def companion_of(path: str) -> Path | None:
    """The other file, present or not, on which a candidate of a format with companions depends."""
    return cast(Any, _format_of(path)).companion(path)


def read(path: str | os.PathLike[str]) -> Candidate:
    """Read one candidate file.

    Raises `BadCandidate` for a fault in its content and `OSError` when it cannot be read.
    """
    origin = os.fspath(path)
    with open(origin, "rb", buffering=0) as file:
        check_size(origin, os.fstat(file.fileno()).st_size)
        return parse(file.read(), origin)


def check_size(name: str, size: int) -> None:
    """Refuse a file that is too large for its format, before it is read."""
    module = _format_of(name)
    if size > module.MAX_BYTES:
        raise _oversized(f"{size:,} bytes", module)


def parse(data: bytes, origin: str) -> Candidate:
    """The candidate in a file's bytes, compressed or not. The ending of `origin` names the format."""
    module = _format_of(origin)
    if data.startswith(compression.MAGICS):
        data = _inflate(data, module) if data.startswith(compression.GZIP) else _decompress(data, module)
    if not data:
        raise BadCandidate("empty: the file holds no data")
    candidate = module.parse(data, origin)
    _check_physical(candidate)
    object.__setattr__(candidate, "id", id_of(data))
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
    stem = name.lower()
    if stem.endswith(compression.ENDINGS):
        stem = stem.rpartition(".")[0]
    try:
        return formats()[stem[stem.rfind(".") :]]
    except KeyError:
        raise BadCandidate(f"unsupported: the name ends in none of {', '.join(formats())}") from None


def _decompress(data: bytes, module: Format) -> bytes:
    file, whole = compression.decompressed(io.BytesIO(data), data), io.BytesIO()
    while whole.write(compression.read_up_to(16 * _STEP, file, BadCandidate)):
        if whole.tell() > module.MAX_BYTES:
            raise _oversized("it inflates too far", module)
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
                raise _oversized("it inflates too far", module)
        at -= len(inflater.unused_data)
        if not data.startswith(compression.GZIP, at):
            return b"".join(pieces)
    raise BadCandidate(f"oversized: more than {_MAX_GZIP_MEMBERS:,} gzip members")


def _oversized(detail: str, module: Format) -> BadCandidate:
    advice = getattr(module, "IF_TOO_LARGE", "")
    return BadCandidate(f"oversized: {detail}; the limit is {module.MAX_BYTES >> 20} MiB{advice}")
