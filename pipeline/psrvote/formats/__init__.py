"""Reading one candidate file."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate, NoCandidate
from psrvote.formats import compression, pfd, psrchive
from psrvote.formats.ids import id_of
from psrvote.formats.names import (
    BUILT_IN,
    Format,
    companion_of,
    every_format,
    format_by_name,
    formats,
    promised_format,
)
from psrvote.formats.names import is_candidate_name as is_candidate_name
from psrvote.sky import beam_in_path, on_the_sky

MAX_COMPANION_BYTES = 16 << 20

_TELLING_BYTES = 1 << 14

_log = logging.getLogger(__name__)


def read(path: str | os.PathLike[str]) -> Candidate:
    """Read one candidate file, whatever it is called.

    Raises `BadCandidate` for a fault in its content and `OSError` when it cannot be read.
    """
    origin = os.fspath(path)
    with open(origin, "rb", buffering=0) as file:
        check_size(origin, os.fstat(file.fileno()).st_size)
        return parse(file.read(), origin, read_companion(companion_of(origin)))


def read_companion(path: str | None) -> bytes | None:
    """The bytes of the file that says more of a candidate. None unless it is there, and can be read."""
    if path is None or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return _read_once(path, status.st_size, status.st_mtime_ns, status.st_mode)


@lru_cache(maxsize=16)
def _read_once(path: str, size: int, modified: int, mode: int) -> bytes | None:
    """Read a companion, which a beam's hundreds of files share, again only when it has changed."""
    try:
        return Path(path).read_bytes() if size <= MAX_COMPANION_BYTES else None
    except OSError as error:
        _log.warning("%s cannot be read (%s); the candidates' own values are used", path, error.strerror)
        return None


def holds_candidate(path: str) -> bool:
    """Whether a file's first bytes are those of a candidate."""
    with suppress(OSError, BadCandidate), open(path, "rb") as file:
        content = compression.decompressed(file, file.peek(10))
        return _format_by_content(compression.read_up_to(_TELLING_BYTES, content, BadCandidate)) is not None
    return False


def check_size(name: str, size: int) -> None:
    """Refuse a file that is too large for its format, before it is read."""
    module = format_by_name(name) or psrchive
    if size > module.MAX_BYTES:
        raise _oversized(f"{size:,} bytes", module)


def parse(data: bytes, origin: str, companion: bytes | None = None) -> Candidate:
    """The candidate in a file's bytes, compressed or not. Its content prevails over its name."""
    promised = promised_format(origin)
    limiting = promised or format_by_name(origin) or psrchive
    content = compression.inflated(data, limiting.MAX_BYTES)
    if content is None:
        raise _oversized("it inflates too far", limiting)
    if promised:
        try:
            return _parse_as(promised, content, origin, companion)
        except BadCandidate:
            if _format_by_content(content) in (None, promised):
                raise
    if by_content := _format_by_content(content):
        return _parse_as(by_content, content, origin, companion)
    raise NoCandidate(f"unsupported: in none of the formats {', '.join(formats())}, nor riptide's")


def _format_by_content(data: bytes) -> Format | None:
    for module in reversed(every_format()):
        if hasattr(module, "recognises") and module.recognises(data):
            return module
    return None


def _parse_as(module: Format, data: bytes, origin: str, companion: bytes | None) -> Candidate:
    if not data:
        raise BadCandidate("empty: the file holds no data")
    if len(data) > module.MAX_BYTES:  # Its name may have promised a format with a higher limit.
        raise _oversized(f"{len(data):,} bytes", module)
    if module is psrchive or module is pfd:
        candidate = module.parse(data, origin, companion)
    else:
        candidate = module.parse(data, origin)
    _check_physical(candidate)
    return candidate if module in BUILT_IN else _completed(candidate, data, origin)


def _completed(candidate: Candidate, data: bytes, origin: str) -> Candidate:
    """A plug-in's candidate with what our own formats see to themselves: its id, its position and its beam."""
    ra, dec = on_the_sky(candidate.ra_deg, candidate.dec_deg)
    beam = candidate.beam if candidate.extras else beam_in_path(origin) or candidate.beam
    return replace(candidate, id=id_of(data), ra_deg=ra, dec_deg=dec, beam=beam)


def _oversized(detail: str, module: Format) -> BadCandidate:
    advice = getattr(module, "IF_TOO_LARGE", "")
    return BadCandidate(f"oversized: {detail}; the limit is {module.MAX_BYTES >> 20} MiB{advice}")


def _check_physical(candidate: Candidate) -> None:
    """Refuse values so far from any real search's that they can only be damage."""
    if not 1e-6 <= candidate.period_s <= 1e8:
        raise BadCandidate(f"corrupt: the period is {candidate.period_s:g} s")
    if abs(candidate.dm or 0) > 1e6:
        raise BadCandidate(f"corrupt: the DM is {candidate.dm:g}")
    band = candidate.frequencies_mhz
    if band is not None and not 0.1 <= band.item(0) <= band.item(-1) <= 1e7:
        raise BadCandidate(f"corrupt: the band runs from {band[0]:g} to {band[-1]:g} MHz")
