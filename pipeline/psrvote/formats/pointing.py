"""Where the telescope pointed, by rules that hold for every format."""

import re

Position = tuple[float, float] | tuple[None, None]
"""Right ascension and declination in degrees."""

_MEERKAT_BEAM = re.compile(r".*(?<![a-z])([ci]fbf\d{5})(?!\d)", re.DOTALL)


def on_the_sky(ra: float | None, dec: float | None) -> Position:
    """The position, unless half of it is missing, it is off the sky, or it is the zeros that stand for unknown."""
    if ra is None or dec is None or ra == 0 == dec or not (abs(ra) <= 360 and abs(dec) <= 90):
        return None, None
    return ra, dec


def beam_in_path(path: str) -> str | None:
    """The beam that a path names. MeerKAT's pipelines put it there alone."""
    found = _MEERKAT_BEAM.match(path) if "fbf" in path else None
    return found[1] if found else None
