"""Reading one candidate file."""

import logging
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate, NoCandidate
from psrvote.formats import compression, psrchive
from psrvote.formats.ids import id_of
from psrvote.formats.inflating import inflated, oversized
from psrvote.formats.names import Format, companion_of, every_format, format_by_name, formats, is_candidate_name

MAX_COMPANION_BYTES = 16 << 20

_TELLING_BYTES = 1 << 14
_BEAM = re.compile(r".*(?<![a-z])([ci]fbf\d{5})(?!\d)", re.DOTALL)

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
    """None unless it is there, and can be read."""
    if path is None or not os.path.isfile(path):
        return None
    status = os.stat(path)
    return _read_once(path, status.st_size, status.st_mtime_ns, status.st_mode)


@lru_cache(maxsize=16)
def _read_once(path: str, size: int, modified: int, mode: int) -> bytes | None:
    """A beam's hundreds of files share one companion, so it is read again only when it has changed."""
    try:
        return Path(path).read_bytes() if size <= MAX_COMPANION_BYTES else None
    except OSError as error:
        _log.warning("%s cannot be read (%s); the candidates' own values are used", path, error.strerror)
        return None


def holds_candidate(path: str) -> bool:
    """By a file's first bytes."""
    with suppress(OSError, BadCandidate), open(path, "rb") as file:
        content = compression.decompressed(file, file.peek(10))
        return _format_by_content(compression.read_up_to(_TELLING_BYTES, content, BadCandidate)) is not None
    return False


def check_size(name: str, size: int) -> None:
    """Refuse a file that is too large for its format, before it is read."""
    if size > (module := format_by_name(name) or psrchive).MAX_BYTES:
        raise oversized(f"{size:,} bytes", module)


def parse(data: bytes, origin: str, companion: bytes | None = None) -> Candidate:
    """The candidate in a file's bytes, compressed or not. Its content prevails over its name."""
    by_name = format_by_name(origin)
    data = inflated(data, by_name or psrchive)
    if not is_candidate_name(origin):
        if not (module := _format_by_content(data)):
            raise NoCandidate(f"unsupported: in none of the formats {', '.join(formats())}, nor riptide's")
        return _parse_as(module, data, origin, companion)
    assert by_name
    try:
        return _parse_as(by_name, data, origin, companion)
    except BadCandidate:
        if (module := _format_by_content(data)) in (None, by_name):
            raise
    return _parse_as(cast(Format, module), data, origin, companion)


def _format_by_content(data: bytes) -> Format | None:
    knowing = (module for module in reversed(every_format()) if hasattr(module, "recognises"))
    return next((module for module in knowing if cast(Any, module).recognises(data)), None)


def _parse_as(module: Format, data: bytes, origin: str, companion: bytes | None) -> Candidate:
    if not data:
        raise BadCandidate("empty: the file holds no data")
    if companion and hasattr(module, "companion"):
        candidate = cast(Any, module).parse(data, origin, companion)
    else:
        candidate = module.parse(data, origin)
    _check_physical(candidate)
    object.__setattr__(candidate, "id", id_of(data))
    if "fbf" in origin and not candidate.extras and (beam := _BEAM.match(origin)):
        object.__setattr__(candidate, "beam", beam[1])  # MeerKAT's pipelines put it in the name alone.
    return candidate


def _check_physical(candidate: Candidate) -> None:
    """Refuse values so far from any real search's that they can only be damage."""
    if not 1e-6 <= candidate.period_s <= 1e8:
        raise BadCandidate(f"corrupt: the period is {candidate.period_s:g} s")
    if abs(candidate.dm or 0) > 1e6:
        raise BadCandidate(f"corrupt: the DM is {candidate.dm:g}")
    if (band := candidate.frequencies_mhz) is not None and not 0.1 <= band.item(0) <= band.item(-1) <= 1e7:
        raise BadCandidate(f"corrupt: the band runs from {band[0]:g} to {band[-1]:g} MHz")
