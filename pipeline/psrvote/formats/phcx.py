"""PulsarHunter's XML candidates, in the dialects of both HTRU data sets."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from psrvote.arrays import Bytes, Floats, Integers, Reals
from psrvote.candidate import LIGHT_M_S, MAX_ROWS, Candidate, Frame, check_panel_shape
from psrvote.errors import BadCandidate
from psrvote.formats.ids import id_of
from psrvote.formats.outline import DOCUMENT, FAULTS, attribute_of, code_of, find, next_byte, outline, text_of
from psrvote.kernels.compiled import kernel
from psrvote.sky import beam_in_path, on_the_sky

SUFFIXES: tuple[str, ...] = (".phcx",)
MAX_BYTES = 32 << 20

_ANYWHERE, _HEAD, _FOLD, _SEARCH = range(4)
_PANELS = ("SubIntegrations", "SubBands", "Profile")
_PANEL_COUNT = len(_PANELS)
_OBSERVATION = ("CentreFreq", "BandWidth", "RA", "Dec", "MjdStart", "ObservationLength")
_WANTED = {
    **{name: (_FOLD, name) for name in _PANELS},
    "Telescope": (_ANYWHERE, "Telescope"),
    **{name: (_HEAD, name) for name in _OBSERVATION},
    **{name: (_FOLD, name) for name in ("BaryPeriod", "TopoPeriod", "Dm", "Accn", "Snr", "Width", "DmIndex")},
    "SearchAccn": (_SEARCH, "Accn"),
    "SpectralSnr": (_SEARCH, "SpectralSnr"),
    "FoldPlane": (_FOLD, "DataBlock"),
    "SearchPlane": (_SEARCH, "DataBlock"),
}
"""By our name for it, the part of the document that an element lies in, and its own name."""

_ROW_OF = {name: row for row, name in enumerate(_WANTED)}
_QUERY = np.array([(part, code_of(name)) for part, name in _WANTED.values()])
_PHCF, _HEAD_TAG, _SECTION, _NAME, _N_SUB, _N_BINS = map(code_of, ("phcf", "head", "Section", "name", "nSub", "nBins"))
_PDMP = int.from_bytes(b"pdmp")
_ZERO, _A, _SPACE, _TAB, _RETURN = b"0a \t\r"
_BLANK, _NO_DIGIT = 16, 32

_NOT_PHCX, _NO_FOLD, _NOT_HEX = 1, 2, 3
_FAULTS = FAULTS | {
    _NOT_PHCX: "corrupt: not PHCX, for it has no <phcf> element",
    _NO_FOLD: "unsupported: no optimised fold, which is a <Section> with 'pdmp' in its name",
    _NOT_HEX: "corrupt: a block of data is not pairs of hexadecimal digits",
}


class Phcx:
    """A PHCX document, whose parts are decoded when they are asked for. They go by the names in `_WANTED`."""

    __slots__ = ("_data", "_ends", "_starts")

    def __init__(self, data: bytes, starts: list[int], ends: list[int]) -> None:
        self._data, self._starts, self._ends = data, starts, ends

    def text(self, name: str) -> bytes:
        row = _ROW_OF[name]
        return self._data[self._starts[row] : self._ends[row]].strip()

    def number(self, name: str) -> float | None:
        """An element's value. None if it is missing, blank or NaN."""
        row = _ROW_OF[name]
        try:
            value = float(self._data[self._starts[row] : self._ends[row]])
        except ValueError:
            if self.text(name):
                raise BadCandidate(f"corrupt: <{name}> is not a number") from None
            return None
        return value if math.isfinite(value) else None

    def snr_plane(self, name: str) -> Floats | None:
        """A section's S/N, stretched to bytes, for each trial DM (slowest), period, acceleration and jerk."""
        values, is_sound = _decoded(np.frombuffer(self.text(name), np.uint8))
        if not is_sound:
            raise BadCandidate(_FAULTS[_NOT_HEX])
        return values if len(values) else None

    def trial_dms(self) -> Reals | None:
        """The DMs of the optimised section's S/N plane."""
        try:
            dms = np.fromiter(map(float, self.text("DmIndex").split(maxsplit=MAX_ROWS)), np.float64)
        except ValueError:
            raise BadCandidate(f"corrupt: <DmIndex> is not a list of up to {MAX_ROWS:,} numbers") from None
        return dms if len(dms) else None

    def acceleration_m_s2(self) -> float | None:
        # HTRU1, the dialect with a SpectralSnr, has a meaningless one in its optimised section.
        return self.number("SearchAccn" if self.text("SpectralSnr") else "Accn")

    def as_seen(self) -> tuple[Reals, Reals] | None:
        """Some times from the start, and the frequency that the telescope saw at each by the fold's own values."""
        period, duration = self.number("TopoPeriod") or 0.0, self.number("ObservationLength") or 0.0
        if period <= 0 or duration <= 0:
            return None
        times = np.linspace(0, duration, 17)
        return times, (1 - (self.acceleration_m_s2() or 0) / LIGHT_M_S * (times - duration / 2)) / period


def recognises(start: bytes) -> bool:
    return b"<phcf" in start[:1024].lower()


def parse(data: bytes, origin: str) -> Candidate:
    fault, places, blocks = _read(data)
    if fault:
        raise BadCandidate(_FAULTS[fault])
    starts, ends, rows, bins = places.tolist()
    document = Phcx(data, starts, ends)
    subints, subbands, profile = map(_panel, _PANELS, blocks, starts, rows, bins)
    if profile is None:
        panel = subbands if subints is None else subints
        if panel is None:
            raise BadCandidate("corrupt: the optimised section has no folded data")
        profile = panel.mean(axis=0, keepdims=True)
    # A fold that was not cut in time, or in frequency, has the profile as that panel's only row.
    subints = profile if subints is None else subints
    subbands = profile if subbands is None else subbands

    period, frame = document.number("BaryPeriod") or 0.0, Frame.BARYCENTRIC
    if period <= 0:
        period, frame = document.number("TopoPeriod") or 0.0, Frame.TOPOCENTRIC
    centre, bandwidth, ra, dec, mjd, duration = map(document.number, _OBSERVATION)
    frequencies = None
    if centre and bandwidth and abs(bandwidth) < 2 * centre:
        step = abs(bandwidth) / len(subbands)
        frequencies = _band_centres(centre - (abs(bandwidth) - step) / 2, step, len(subbands)).copy()
        if bandwidth < 0:
            subbands = subbands[::-1].copy()
    ra, dec = on_the_sky(ra, dec)
    acceleration = document.acceleration_m_s2()

    fields = {
        "subints": subints,
        "subbands": subbands,
        "profile": profile[0].astype(np.float64),
        "period_s": period,
        "dm": document.number("Dm"),
        "frequencies_mhz": frequencies,
        "ra_deg": ra,
        "dec_deg": dec,
        "mjd": mjd or None,
        "duration_s": duration or None,
        "telescope": document.text("Telescope")[:80].decode(errors="replace") or None,
        "origin": origin,
        "native": document,
        "frame": frame,
        "snr": document.number("Snr"),
        "p_dot": None if acceleration is None else acceleration * period / LIGHT_M_S,
        "beam": beam_in_path(origin),
        "id": id_of(data),
    }
    return Candidate.of(fields)


def _panel(name: str, values: Floats, start: int, rows: int, bins: int) -> Floats | None:
    if not start:
        return None
    if rows < 0 or bins < 0:
        raise BadCandidate(f"corrupt: <{name}> does not give its size")
    check_panel_shape(rows, bins)
    if len(values) != rows * bins:
        raise BadCandidate(f"corrupt: <{name}> has {len(values):,} values, not {rows} × {bins}")
    return values.reshape(rows, bins)


@lru_cache(maxsize=16)
def _band_centres(first_mhz: float, step_mhz: float, bands: int) -> Reals:
    return first_mhz + step_mhz * np.arange(bands)


@kernel
def _read(document: bytes) -> tuple[int, Integers, Any]:
    """A fault or 0; the starts, ends, rows and bins of `_WANTED`; and the values of `_PANELS`."""
    data, places = np.frombuffer(document, np.uint8), np.empty((4, len(_QUERY)), np.int64)
    fault = _locate(data, places)
    if fault:
        return fault, places, None
    subints, subints_sound = _decoded(data[places[0, 0] : places[1, 0]])
    subbands, subbands_sound = _decoded(data[places[0, 1] : places[1, 1]])
    profile, profile_sound = _decoded(data[places[0, 2] : places[1, 2]])
    return 0 if subints_sound and subbands_sound and profile_sound else _NOT_HEX, places, (subints, subbands, profile)


@kernel
def _decoded(text: Bytes) -> tuple[Floats, bool]:
    """The values of a block of hexadecimal digits, and whether it is one. A line may end between a pair's two."""
    marks, seen = np.empty(len(text), np.uint8), np.uint8(0)
    for at in range(len(text)):
        marks[at] = _digit(text[at])
        seen = np.uint8(seen | marks[at])
    digits, count, start = np.empty(len(text), np.uint8), 0, 0
    while start < len(text):
        end = next_byte(marks, _BLANK, start)
        for step in range(end - start):
            digits[np.uint64(count + step)] = marks[np.uint64(start + step)]
        count, start = count + end - start, end + 1
    values = np.empty(count // 2, np.float32)
    for pair in range(len(values)):
        values[pair] = np.uint8(16 * digits[2 * pair] + digits[2 * pair + 1])
    return values, bool(seen < _NO_DIGIT and count % 2 == 0)


@kernel
def _digit(character: int) -> np.uint8:
    """A hexadecimal digit's value, `_BLANK` or `_NO_DIGIT`. It is all in bytes and has no branch, so it vectorises."""
    numeral, letter = np.uint8(character - _ZERO), np.uint8((character | 32) - _A)
    is_blank = (character == _SPACE) | (np.uint8(character - _TAB) <= _RETURN - _TAB)
    value = np.uint8(_BLANK) if is_blank else np.uint8(_NO_DIGIT)
    value = np.uint8(letter + 10) if letter < 6 else value
    return numeral if numeral < 10 else value


@kernel
def _locate(data: Bytes, places: Integers) -> int:
    """Note where the text of each of `_WANTED` starts and ends, and a panel's rows and bins. Returns a fault, or 0."""
    spans, count = outline(data)
    if count < 0:
        return count
    if not find(spans, _PHCF, DOCUMENT, 0):
        return _NOT_PHCX
    fold = search = 0
    section = find(spans, _SECTION, DOCUMENT, 0)
    while section:
        if _says_pdmp(attribute_of(data, spans, section, _NAME)):
            fold = section
        elif not search:
            search = section
        section = find(spans, _SECTION, DOCUMENT, section)
    parts = DOCUMENT, find(spans, _HEAD_TAG, DOCUMENT, 0), fold, search
    for row in range(len(_QUERY)):
        part, name = _QUERY[row, 0], _QUERY[row, 1]
        element = find(spans, name, parts[part], 0) if parts[part] or part == _ANYWHERE else 0
        places[0, row], places[1, row] = text_of(spans, element) if element else (0, 0)
        is_panel = element > 0 and row < _PANEL_COUNT
        places[2, row] = _count(attribute_of(data, spans, element, _N_SUB), 1) if is_panel else 0
        places[3, row] = _count(attribute_of(data, spans, element, _N_BINS), -1) if is_panel else 0
    return 0 if fold else _NO_FOLD


@kernel
def _says_pdmp(text: Bytes) -> bool:
    last_four = 0
    for character in text:
        last_four = (last_four << 8 | character | 32) & 0xFFFF_FFFF
        if last_four == _PDMP:
            return True
    return False


@kernel
def _count(text: Bytes, if_blank: int) -> int:
    """A whole number of up to 15 digits, or -1."""
    value = digits = 0
    for character in text:
        if 0 <= character - _ZERO < 10 and digits < 15:
            value, digits = 10 * value + character - _ZERO, digits + 1
        elif character > _SPACE:
            return -1
    return value if digits else if_blank
