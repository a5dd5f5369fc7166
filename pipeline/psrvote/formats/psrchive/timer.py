"""Timer archives, which dspsr writes unless told otherwise. The layout is that of PSRCHIVE's timer.h and mini.h."""

import math
import re
import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from psrvote.arrays import Reals
from psrvote.errors import BadCandidate
from psrvote.formats.psrchive import layout
from psrvote.formats.psrchive.fold import Observation, fields_of
from psrvote.formats.psrchive.layout import DOUBLE, INTEGER, SINGLE, UNSIGNED_SHORT, Layout, Place, check_shape


def _record(*fields: tuple[int, str]) -> struct.Struct:
    """What unpacks the fields at these offsets, which rise."""
    text = ">"
    for offset, kind in fields:
        text += f"{offset - struct.calcsize(text)}x{kind}"
    return struct.Struct(text)


class _Sizes(NamedTuple):
    """The part of the header that says how the rest of the file is laid out."""

    bins: int
    parts: int
    channels: int
    predictor_bytes: int
    ephemeris_bytes: int
    correlator_mode: int
    polarisations: int
    kind: int
    has_bandpass: int
    backend_bytes: int


_SIZES = _record(*zip((208, 232, 248, 296, 300, 364, 396, 632, 684, 828), "iiiIIiiiiI", strict=True))
_OBSERVATION = _record((104, "d"), (112, "i"), (160, "d"), (168, "d"), (264, "16s"), (336, "d"), (508, "i"))
"""The arguments of `_observation`."""

_DAY, _PERIOD, _DM_AND_CORRECTIONS = _record((112, "i")), _record((184, "d")), _record((192, "f"), (624, "i"))

_HEADER_BYTES, _SUBINT_HEADER_BYTES, _PROFILE_HEADER_BYTES = 1024, 128, 24
_DEDISPERSED, _STOKES, _PULSAR = 0x10, 6, 0
_TEXT = re.compile(rb"[ -~]*")


def recognises(start: bytes) -> bool:
    """Whether this is a header with sensible sizes and a date. The format has no signature."""
    if len(start) < _HEADER_BYTES:
        return start.startswith(b" " + bytes(31) + b" ")
    return _are_sensible(_SIZES.unpack_from(start)) and 0 <= _DAY.unpack_from(start)[0] < 1e5


def read_fields(data: bytes) -> dict[str, Any]:
    if not recognises(data):
        raise BadCandidate("unsupported: neither a FITS file nor a Timer archive")
    if len(data) < _HEADER_BYTES:
        raise BadCandidate(f"truncated: the Timer header ends after {len(data):,} bytes")
    places, first_count, last_count = _layout_of(_SIZES.unpack_from(data), len(data))
    if not data[first_count] == data[last_count] == places.shape[3].to_bytes(4):
        raise BadCandidate("corrupt: the Timer archive's profiles are not where its header implies")
    dm, corrections = _DM_AND_CORRECTIONS.unpack_from(data)
    observation, is_dedispersed = _observation(*_OBSERVATION.unpack_from(data)), bool(corrections & _DEDISPERSED)
    return fields_of(data, places, observation, dm if math.isfinite(dm) else None, is_dedispersed, _header_periods)


@lru_cache(maxsize=32)
def _are_sensible(stated: tuple[int, ...]) -> bool:
    sizes = _Sizes._make(stated)
    counts = sizes.bins, sizes.parts + 1, sizes.channels
    return sizes.polarisations in (1, 2, 4) and min(counts) > 0 and max(counts) < 1 << 24


@lru_cache(maxsize=32)
def _layout_of(stated: tuple[int, ...], file_bytes: int) -> tuple[Layout, slice, slice]:
    """The layout, and where the first and the last profile that are used repeat the number of bins."""
    sizes = _Sizes._make(stated)
    if sizes.kind != _PULSAR:
        raise BadCandidate("unsupported: a calibrator, not a candidate")
    if not sizes.has_bandpass:
        raise BadCandidate("unsupported: a Timer archive of the 1990s' layout; rewrite it with `pam -a PSRFITS -e sf`")
    parts, polarisations, channels, bins = sizes.parts, sizes.polarisations, sizes.channels, sizes.bins
    check_shape(parts, channels, bins)
    start = _HEADER_BYTES + sizes.backend_bytes + sizes.predictor_bytes + sizes.ephemeris_bytes
    before_profiles = _SUBINT_HEADER_BYTES + 4 * channels + 8 * channels * polarisations  # Weights and the bandpass.
    profile_bytes = _PROFILE_HEADER_BYTES + 2 * bins
    subint_bytes = before_profiles + polarisations * channels * profile_bytes
    if (end := start + parts * subint_bytes) > file_bytes:
        raise BadCandidate(f"truncated: {file_bytes:,} bytes, but the Timer header implies {end:,}")
    first, steps = start + before_profiles, (subint_bytes, channels * profile_bytes, profile_bytes)
    places: dict[int, Place | None] = {
        layout.DAYS: Place(INTEGER, start + 12, subint_bytes),
        layout.DAY_FRACTIONS: Place(DOUBLE, start + 16, subint_bytes),
        layout.PERIODS: Place(DOUBLE, start + 32, subint_bytes),
        layout.LENGTHS: Place(DOUBLE, start + 72, subint_bytes),
        layout.FREQUENCIES: Place(SINGLE, first, *steps),
        layout.WEIGHTS: Place(SINGLE, first + 12, *steps),
        layout.STEPS: Place(SINGLE, first + 16, *steps),
        layout.OFFSETS: Place(SINGLE, first + 20, *steps),
        layout.SAMPLES: Place(UNSIGNED_SHORT, first + _PROFILE_HEADER_BYTES, *steps),
    }
    wanted = 1 if sizes.correlator_mode == _STOKES else min(polarisations, 2)
    last = first + (parts - 1) * subint_bytes + (wanted * channels - 1) * profile_bytes
    return Layout.of((parts, wanted, channels, bins), places), slice(first + 4, first + 8), slice(last + 4, last + 8)


@lru_cache(maxsize=256)
def _observation(
    day_fraction: float, day: int, ra: float, dec: float, telescope: bytes, centre_mhz: float, beam: int
) -> Observation:
    ra_deg, dec_deg, mjd = math.degrees(ra), math.degrees(dec), day + day_fraction
    return Observation(
        reference_mhz=centre_mhz,
        position=(ra_deg % 360, dec_deg) if abs(ra_deg) <= 360 and abs(dec_deg) <= 90 else None,
        mjd=mjd if 0 < mjd < math.inf else None,
        telescope=_TEXT.match(telescope)[0].decode().strip(),  # type: ignore[index]
        beam=str(beam) if beam > 0 else "",
        date=(float(day), day_fraction),
    )


def _header_periods(data: bytes, _: Observation) -> Reals:
    return np.full(_Sizes._make(_SIZES.unpack_from(data)).parts, _PERIOD.unpack_from(data)[0])
