"""Positions and times as astronomers write them."""

import re

DAY_S = 86_400

_SEXAGESIMAL = re.compile(r"\s*([+-]?)(\d+(?:\.\d*)?)(?::(\d+(?:\.\d*)?)(?::\s?(\d+(?:\.\d*)?))?)?\s*")


def parse_position(ra: str, dec: str) -> tuple[float, float] | None:
    """Degrees from `hh:mm:ss` and `dd:mm:ss`, whose later fields may be missing; None if either is not that."""
    hours, degrees = _sexagesimal(ra), _sexagesimal(dec)
    if hours is None or degrees is None or not (0 <= hours <= 24 and abs(degrees) <= 90):
        return None
    return 15 * hours, degrees


def format_position(ra_deg: float, dec_deg: float) -> tuple[str, str]:
    """`hh:mm:ss.ss` and `±dd:mm:ss.s`."""
    return _in_sixtieths(ra_deg % 360 / 15, 2), ("-" if dec_deg < 0 else "+") + _in_sixtieths(abs(dec_deg), 1)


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
