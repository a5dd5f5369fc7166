"""Positions and times as astronomers write them."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Reals

DAY_S = 86_400

_SEXAGESIMAL = re.compile(r"\s*([+-]?)(\d+(?:\.\d*)?)(?::(\d+(?:\.\d*)?)(?::\s?(\d+(?:\.\d*)?))?)?\s*")


def parse_position(ra: str, dec: str) -> tuple[float, float] | None:
    """Degrees from `hh:mm:ss` and `dd:mm:ss`, whose later fields may be missing; None if either is not that.

    Zeros are None too, since programs write them for a position that they do not know.
    """
    hours, degrees = _sexagesimal(ra), _sexagesimal(dec)
    if hours is None or degrees is None or hours == 0 == degrees or not (0 <= hours <= 24 and abs(degrees) <= 90):
        return None
    return 15 * hours, degrees


def position_in(ra: str, dec: str) -> tuple[float, float] | None:
    """From two cells as people type them: both in degrees, or in hours and degrees with minutes. None for zeros."""
    cells = [
        re.sub(r"[\s:hdms°'′\"″]+", ":", cell.lower().replace("−", "-").replace(",", ".")).strip(":")
        for cell in (ra, dec)
    ]
    in_hours = ":" in cells[0] or "h" in ra.lower()
    first, second = (_sexagesimal(cell) if ":" in cell or "e" not in cell else _number(cell) for cell in cells)
    if first is None or second is None or not 0 <= first <= (24 if in_hours else 360) or not abs(second) <= 90:
        raise ValueError(f"{ra[:40]!r}, {dec[:40]!r} is no position; write degrees, or hh:mm:ss and dd:mm:ss")
    if ":" in cells[1] and not in_hours and first <= 24:
        raise ValueError(f"is {ra[:40]} in degrees or in hours? Write it as {dec[:40]} is written")
    return (15 * first if in_hours else first, second) if first or second else None


def _number(text: str) -> float | None:
    with suppress(ValueError):
        return float(text)
    return None


def format_position(ra_deg: float, dec_deg: float) -> tuple[str, str]:
    """`hh:mm:ss.ss` and `±dd:mm:ss.s`."""
    return _in_sixtieths(ra_deg % 360 / 15, 2), ("-" if dec_deg < 0 else "+") + _in_sixtieths(abs(dec_deg), 1)


def directions(ra_deg: ArrayLike, dec_deg: ArrayLike) -> Reals:
    """Unit vectors, along a new last axis. The chord between two is their angle in radians, if that is small."""
    ra, dec = np.radians(ra_deg), np.radians(dec_deg)
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec) + 0 * ra], axis=-1)


_CENTRE, _POLE = directions([266.40499, 192.85948], [-28.93617, 27.12825])
_GALACTIC_AXES = np.array([_CENTRE, np.cross(_POLE, _CENTRE), _POLE])


def to_galactic(ra_deg: ArrayLike, dec_deg: ArrayLike) -> tuple[Reals, Reals]:
    """Longitude and latitude in degrees."""
    x, y, z = np.moveaxis(directions(ra_deg, dec_deg) @ _GALACTIC_AXES.T, -1, 0)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def _sexagesimal(text: str) -> float | None:
    if not (match := _SEXAGESIMAL.fullmatch(text)):
        return None
    sign, whole, minutes, seconds = match.groups("0")
    size = float(whole) + float(minutes) / 60 + float(seconds) / 3600
    # The sign comes from the text, since -00:30 has no negative field.
    return -size if sign == "-" else size


def _in_sixtieths(value: float, decimals: int) -> str:
    minutes, seconds = divmod(round(value * 3600, decimals), 60)
    whole, minutes = divmod(int(minutes), 60)
    return f"{whole:02}:{minutes:02}:{seconds:0{3 + decimals}.{decimals}f}"
