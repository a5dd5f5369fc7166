"""PulsarX's .cands tables, which list the archives of a folded beam with their optimised values."""

import io
import logging
import re
from functools import lru_cache
from typing import Any, NamedTuple

from psrvote.candidate import LIGHT_M_S
from psrvote.formats.psrchive.fits import fortran_number
from psrvote.sky import DAY_S, parse_position

SUFFIX = ".cands"

_MAX_ROWS = 99_999  # An archive's number has five digits.
_MAX_LINE = 8192

_ARCHIVE_NAME = re.compile(r"(.+)_(\d{5})(?:_[a-z]+)?(?:\.\w+)+", re.DOTALL | re.IGNORECASE)
_SAME_SIGNAL = 0.01
"""Optimising never moves a period by this share, so a row that differs more is from another run."""

# What else a table says, under the names that CandyJar gives it.
_NUMBERS = {
    "s/n": "sn_fft",
    **{f"{name}_old": f"{name}_user" for name in ("f0", "f1", "acc", "dm")},
    **{f"{name}_err": f"{name}_opt_err" for name in ("f0", "f1", "acc", "dm")},
    **{name: name for name in ("maxdm_ymw16", "dist_ymw16")},
}
_TEXTS = {"source_name": "source_name", "filename": "filterbank_path"}
_USED = (*_NUMBERS, "f0_new", "f1_new", "dm_new", "acc_new", "s/n_new", "pepoch")
_HEADINGS = {*_NUMBERS, *_TEXTS, "ra", "dec", "beam", "pepoch", "telescope"}

_log = logging.getLogger(__name__)


class CandsRow(NamedTuple):
    """What the table says of one archive."""

    values: dict[str, Any]
    """Fields of its candidate."""

    epoch_mjd: float | None


def table_of(archive: str) -> str | None:
    """The path of the table that would list an archive: `NAME_nnnnn.ar` is row n of `NAME.cands`."""
    name = _ARCHIVE_NAME.fullmatch(archive)
    return name[1] + SUFFIX if name else None


def listed_values(table: bytes, archive: str, fields: dict[str, Any]) -> dict[str, Any]:
    """What an archive's row knows better than its own `fields`, if there is a row and it is of this signal."""
    name = _ARCHIVE_NAME.fullmatch(archive)
    row = _parsed_once(table, name[1] + SUFFIX).get(int(name[2])) if name else None
    if not row or not abs(row.values["period_s"] - fields["period_s"]) < _SAME_SIGNAL * fields["period_s"]:
        return {}
    epoch = 0.5
    if row.epoch_mjd and fields["mjd"] and "duration_s" in fields:
        epoch = (row.epoch_mjd - fields["mjd"]) * DAY_S / fields["duration_s"]
    if -0.01 <= epoch <= 1.01:
        return row.values | {"epoch": epoch}
    # As in a segmented search. The archive's own periods are this spin, carried into the fold with every digit.
    own = ("period_s", "p_dot") if "p_dot" in fields else ("period_s",)
    return {name: value for name, value in row.values.items() if name not in own}


@lru_cache(maxsize=16)
def _parsed_once(table: bytes, path: str) -> dict[int, CandsRow]:
    if not (rows := parse(table)):
        _log.warning("%s has no rows with f0_new and dm_new; the archives' own values are used", path)
    return rows


def parse(data: bytes) -> dict[int, CandsRow]:
    """The table's sound rows, counted from 1."""
    heading: dict[str, str] = {}
    columns: list[str] = []
    rows, number = {}, 0
    for line in io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace"):
        fields = line[:_MAX_LINE].lstrip("# \t").split()
        if "f0_new" in line.lower():
            columns = list(map(str.lower, fields))
        elif line.startswith("#"):
            if len(fields) > 1 and fields[0].lower() in _HEADINGS:
                heading[fields[0].lower()] = " ".join(fields[1:])
        elif columns and fields:
            number += 1
            if number > _MAX_ROWS:
                break
            if len(fields) == len(columns) and (row := _row_of(heading | dict(zip(columns, fields, strict=True)))):
                rows[number] = row
    return rows


def _row_of(cells: dict[str, str]) -> CandsRow | None:
    numbers = {name: value for name in _USED if (value := fortran_number(cells.get(name, "nan"))) is not None}
    f0 = numbers.get("f0_new", 0)
    if not 1e-8 < f0 < 1e6 or "dm_new" not in numbers:
        return None
    ra, dec = parse_position(cells.get("ra", ""), cells.get("dec", "")) or (None, None)
    acceleration = numbers.get("acc_new")
    if acceleration is None and "f1_new" in numbers:
        acceleration = -numbers["f1_new"] / f0 * LIGHT_M_S
    texts = {ours: cells[theirs] for theirs, ours in _TEXTS.items() if cells.get(theirs, "").strip("-")}
    values = {
        "period_s": 1 / f0,
        "dm": numbers["dm_new"],
        "snr": numbers.get("s/n_new"),
        "p_dot": None if acceleration is None or abs(acceleration) > 1e9 else acceleration / f0 / LIGHT_M_S,
        "ra_deg": ra,
        "dec_deg": dec,
        "beam": cells.get("beam"),
        "telescope": cells.get("telescope", "").strip("-")[:80] or None,
        "extras": {ours: numbers[theirs] for theirs, ours in _NUMBERS.items() if theirs in numbers} | texts,
    }
    return CandsRow({name: value for name, value in values.items() if value is not None}, numbers.get("pepoch"))
