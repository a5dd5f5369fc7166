"""Positions, beams and times as astronomers write them."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from psrvote.arrays import Reals

DAY_S = 86_400

_SEXAGESIMAL = re.compile(r"\s*([+-]?)(\d+(?:\.\d*)?)(?::(\d+(?:\.\d*)?)(?::\s?(\d+(?:\.\d*)?))?)?\s*")
_MEERKAT_BEAM = re.compile(r".*(?<![a-z])([ci]fbf\d{5})(?!\d)", re.DOTALL)


@lru_cache(maxsize=256)  # A beam's candidates all have the same.
def parse_position(ra: str, dec: str) -> tuple[float, float] | None:
    """Degrees from `hh:mm:ss` and `dd:mm:ss`, whose later fields may be missing; None if either is not that.

    Zeros are None too, since programs write them for a position that they do not know.
    """
    hours, degrees = _sexagesimal(ra), _sexagesimal(dec)
    if hours is None or degrees is None or hours == degrees == 0:
        return None
    if not (0 <= hours <= 24 and abs(degrees) <= 90):
        return None
    return 15 * hours, degrees


def position_in(ra: str, dec: str) -> tuple[float, float] | None:
    """Degrees from two cells as people type them: both in degrees, or in hours and degrees with minutes.

    Zeros are None. What is no position, or could be read in two ways, is a `ValueError`.
    """
    ra_text, dec_text = _with_colons(ra), _with_colons(dec)
    in_hours = ":" in ra_text or "h" in ra.lower()
    ra_value, dec_value = _angle(ra_text), _angle(dec_text)
    full_circle = 24 if in_hours else 360
    if ra_value is None or dec_value is None or not (0 <= ra_value <= full_circle and abs(dec_value) <= 90):
        raise ValueError(f"{ra[:40]!r}, {dec[:40]!r} is no position; write degrees, or hh:mm:ss and dd:mm:ss")
    if ":" in dec_text and not in_hours and ra_value <= 24:
        raise ValueError(f"is {ra[:40]} in degrees or in hours? Write it as {dec[:40]} is written")
    if ra_value == dec_value == 0:
        return None
    return 15 * ra_value if in_hours else ra_value, dec_value


def on_the_sky(ra: float | None, dec: float | None) -> tuple[float, float] | tuple[None, None]:
    """The position, unless half of it is missing, it is off the sky, or it is the zeros that stand for unknown."""
    if ra is None or dec is None or ra == 0 == dec or not (abs(ra) <= 360 and abs(dec) <= 90):
        return None, None
    return ra, dec


def beam_in_path(path: str) -> str | None:
    """The beam that a path names. MeerKAT's pipelines put it there alone."""
    found = _MEERKAT_BEAM.match(path) if "fbf" in path else None
    return found[1] if found else None


def _with_colons(cell: str) -> str:
    """An angle such as `−12°30′5,5″` or `12h 30m`, spelt with a plain minus, colons and a decimal point."""
    plain = cell.lower().replace("−", "-").replace(",", ".")
    return re.sub(r"[\s:hdms°'′\"″]+", ":", plain).strip(":")


def _angle(text: str) -> float | None:
    """The value of a sexagesimal angle, or of a number with an exponent. None if it is neither."""
    if "e" in text:
        with suppress(ValueError):
            return float(text)
    return _sexagesimal(text)


def format_position(ra_deg: float, dec_deg: float) -> tuple[str, str]:
    """`hh:mm:ss.ss` and `±dd:mm:ss.s`."""
    sign = "-" if dec_deg < 0 else "+"
    return _in_sixtieths(ra_deg % 360 / 15, 2), sign + _in_sixtieths(abs(dec_deg), 1)


def directions(ra_deg: ArrayLike, dec_deg: ArrayLike) -> Reals:
    """Unit vectors, along a new last axis. The chord between two is their angle in radians, if that is small."""
    ra, dec = np.radians(ra_deg), np.radians(dec_deg)
    z = np.sin(dec) + 0 * ra  # So that it has the shape of the other two, and their NaNs.
    return np.stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), z], axis=-1)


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
