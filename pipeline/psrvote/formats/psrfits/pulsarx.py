"""PulsarX's .cands tables, which list the archives of a folded beam with their optimised values."""

import logging
import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from psrvote.formats.psrfits.fits import fortran_number
from psrvote.sky import parse_position

MAX_BYTES = 16 << 20

_ARCHIVE_NAME = re.compile(r"(.+)_(\d{5})\.\w+(?:\.(?:gz|bz2|xz|zst))?", re.DOTALL | re.IGNORECASE)
_SAME_SIGNAL = 0.01
"""Optimising never moves a period by this share, so a row that differs more is from another run."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Listing:
    """What the table says of one archive."""

    period_s: float
    dm: float
    position: tuple[float, float] | None
    snr: float | None


def table_and_row(archive: str) -> tuple[Path, int] | None:
    """The archive `NAME_nnnnn.ar` would be row n of `NAME.cands`."""
    return (Path(name[1] + ".cands"), int(name[2])) if (name := _ARCHIVE_NAME.fullmatch(archive)) else None


def listing_for(archive: str, folded_period_s: float) -> Listing | None:
    """An archive's row, if there is one and it is of this signal."""
    if (place := table_and_row(archive)) is None or not os.path.isfile(place[0]):
        return None
    table, row = place
    status = table.stat()
    listing = _read(table, status.st_size, status.st_mtime_ns, status.st_mode).get(row)
    return listing if listing and abs(listing.period_s / folded_period_s - 1) < _SAME_SIGNAL else None


@lru_cache(maxsize=16)
def _read(table: Path, size: int, modified: int, mode: int) -> dict[int, Listing]:
    """A beam's hundreds of archives share one table, so it is read again only when it has changed."""
    try:
        listings = parse(table.read_bytes()) if size <= MAX_BYTES else {}
    except OSError as error:
        _log.warning("%s cannot be read (%s); the archives' own values are used", table, error.strerror)
        return {}
    if not listings:
        _log.warning("%s has no rows with f0_new and dm_new; the archives' own values are used", table)
    return listings


def parse(data: bytes) -> dict[int, Listing]:
    """The table's sound rows, counted from 1."""
    keys: dict[str, str] = {}
    columns: list[str] = []
    listings, number = {}, 0
    for line in data.decode("utf-8-sig", errors="replace").lower().splitlines():
        fields = line.lstrip("# \t").split()
        if "f0_new" in fields:
            columns = fields
        elif line.startswith("#") and len(fields) == 2:
            keys[fields[0]] = fields[1]
        elif columns and fields and not line.startswith("#"):
            number += 1
            row = dict(zip(columns, fields, strict=True)) if len(fields) == len(columns) else {}
            f0, dm, snr = (fortran_number(row.get(name, "")) for name in ("f0_new", "dm_new", "s/n_new"))
            if f0 and dm is not None:
                listings[number] = Listing(1 / f0, dm, parse_position(keys.get("ra", ""), keys.get("dec", "")), snr)
    return listings
