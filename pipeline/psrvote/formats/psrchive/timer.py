"""Timer archives, which dspsr writes unless told otherwise. The layout is that of PSRCHIVE's timer.h and mini.h."""

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np

from psrvote.errors import BadCandidate
from psrvote.formats.psrchive.fold import StoredFold, check_shape
from psrvote.sky import DAY_S


def _layout(size: int, **fields: tuple[int, Any]) -> np.dtype[Any]:
    """The type of a record of `size` bytes, from each field's offset and type."""
    offsets, kinds = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": list(offsets), "formats": list(kinds), "itemsize": size})


_HEADER = _layout(
    1024,
    day_fraction=(104, ">f8"),
    day=(112, ">i4"),
    ra=(160, ">f8"),
    dec=(168, ">f8"),
    period=(184, ">f8"),
    dm=(192, ">f4"),
    bins=(208, ">i4"),
    parts=(232, ">i4"),
    channels=(248, ">i4"),
    telescope=(264, "S16"),
    predictor_bytes=(296, ">u4"),
    ephemeris_bytes=(300, ">u4"),
    centre_mhz=(336, ">f8"),
    correlator_mode=(364, ">i4"),
    polarisations=(396, ">i4"),
    beam=(508, ">i4"),
    corrections=(624, ">i4"),
    kind=(632, ">i4"),
    has_bandpass=(684, ">i4"),
    backend_bytes=(828, ">u4"),
)
_SUBINT_HEADER_BYTES, _PROFILE_HEADER_BYTES = 128, 24
_DEDISPERSED, _STOKES, _PULSAR = 0x10, 6, 0
_TEXT = re.compile(rb"[ -~]*")


def recognises(start: bytes) -> bool:
    """Whether this is a header with sensible sizes and a date. The format has no signature."""
    if len(start) < _HEADER.itemsize:
        return start.startswith(b" " + bytes(31) + b" ")
    header = _header(start)
    sizes = header["bins"], header["parts"] + 1, header["channels"]
    return header["polarisations"] in (1, 2, 4) and min(sizes) > 0 and max(sizes) < 1 << 24 and 0 <= header["day"] < 1e5


def read_fold(data: bytes) -> StoredFold:
    if len(data) < _HEADER.itemsize:
        raise BadCandidate(f"truncated: the Timer header ends after {len(data):,} bytes")
    header = _header(data)
    if header["kind"] != _PULSAR:
        raise BadCandidate("unsupported: a calibrator, not a candidate")
    if not header["has_bandpass"]:
        raise BadCandidate("unsupported: a Timer archive of the 1990s' layout; rewrite it with `pam -a PSRFITS -e sf`")
    parts, polarisations, channels, bins = (header[name] for name in ("parts", "polarisations", "channels", "bins"))
    check_shape(parts, channels, bins)
    start = _HEADER.itemsize + header["backend_bytes"] + header["predictor_bytes"] + header["ephemeris_bytes"]
    before_profiles = _SUBINT_HEADER_BYTES + 4 * channels + 8 * channels * polarisations  # Weights and the bandpass.
    size = before_profiles + polarisations * channels * (_PROFILE_HEADER_BYTES + 2 * bins)
    if (end := start + parts * size) > len(data):
        raise BadCandidate(f"truncated: {len(data):,} bytes, but the Timer header implies {end:,}")
    subints = np.frombuffer(data, _subint_layout(size, before_profiles, polarisations, channels, bins), parts, start)
    profiles = subints["profiles"][:, : 1 if header["correlator_mode"] == _STOKES else 2]
    if profiles["bins"].item(0) != bins or profiles["bins"].item(-1) != bins:
        raise BadCandidate("corrupt: the Timer archive's profiles are not where its header implies")
    periods = subints["period"].astype(np.float64)
    if not 0 < periods.min() <= periods.max() < math.inf:
        periods[:] = header["period"]
    mjd = header["day"] + header["day_fraction"]
    return StoredFold(
        samples=profiles["samples"],
        scales=np.reciprocal(profiles["steps"].astype(np.float32)),
        offsets=profiles["offset"].astype(np.float32),
        weights=profiles["weight"][:, 0].astype(np.float32),
        frequencies_mhz=profiles["frequency"][:, 0].astype(np.float64),
        periods_s=periods,
        times_s=((subints["day"] - float(header["day"])) + (subints["day_fraction"] - header["day_fraction"])) * DAY_S,
        lengths_s=subints["duration"].astype(np.float64),
        reference_mhz=header["centre_mhz"],
        dm=header["dm"] if math.isfinite(header["dm"]) else None,
        is_dedispersed=bool(header["corrections"] & _DEDISPERSED),
        position=_position(header),
        mjd=mjd if 0 < mjd < math.inf else None,
        telescope=_TEXT.match(header["telescope"])[0].decode().strip(),  # type: ignore[index]
        beam=str(header["beam"]) if header["beam"] > 0 else "",
    )


def _header(data: bytes) -> dict[str, Any]:
    return dict(zip(_HEADER.names or (), np.frombuffer(data, _HEADER, 1).item(), strict=True))


@lru_cache(maxsize=16)
def _subint_layout(size: int, before_profiles: int, polarisations: int, channels: int, bins: int) -> np.dtype[Any]:
    profile = _layout(
        _PROFILE_HEADER_BYTES + 2 * bins,
        frequency=(0, ">f4"),
        bins=(4, ">i4"),
        weight=(12, ">f4"),
        steps=(16, ">f4"),  # In a unit of intensity.
        offset=(20, ">f4"),
        samples=(_PROFILE_HEADER_BYTES, (">u2", bins)),
    )
    return _layout(
        size,
        day=(12, ">i4"),
        day_fraction=(16, ">f8"),
        period=(32, ">f8"),
        duration=(72, ">f8"),
        profiles=(before_profiles, (profile, (polarisations, channels))),
    )


def _position(header: dict[str, Any]) -> tuple[float, float] | None:
    ra, dec = math.degrees(header["ra"]), math.degrees(header["dec"])
    return (ra % 360, dec) if abs(ra) <= 360 and abs(dec) <= 90 else None
