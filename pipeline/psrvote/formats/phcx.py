"""PulsarHunter's XML candidates, in the dialects of both HTRU data sets."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.candidate import MAX_ROWS, Candidate, check_panel_shape
from psrvote.compiled import kernel
from psrvote.errors import BadCandidate
from psrvote.formats.cube import band_centres
from psrvote.formats.outline import Outline

SUFFIXES: tuple[str, ...] = (".phcx",)
MAX_BYTES = 32 << 20
IF_TOO_LARGE = ""

_WHITESPACE, _NOT_HEX = 16, 32
_DIGITS = np.full(256, _NOT_HEX, np.uint8)
_DIGITS[list(b" \t\r\n")] = _WHITESPACE
_DIGITS[list(b"0123456789ABCDEF")] = _DIGITS[list(b"0123456789abcdef")] = range(16)


@dataclass(frozen=True, slots=True)
class Phcx:
    """A PHCX document, whose parts are decoded when they are asked for."""

    outline: Outline
    optimised: int
    """The section with the optimised fold."""

    search: int | None
    """The section with the search's detection."""

    @classmethod
    def of(cls, data: bytes) -> "Phcx":
        outline = Outline(data)
        if outline.find("phcf") is None:
            raise BadCandidate("corrupt: not PHCX, for it has no <phcf> element")
        optimised = search = None
        section: int | None = 0
        while section := outline.find("Section", after=section or 0):
            if b"pdmp" in outline.attributes(section).get(b"name", b"").lower():
                optimised = section
            else:
                search = search or section
        if optimised is None:
            raise BadCandidate("unsupported: no optimised fold, which is a <Section> with 'pdmp' in its name")
        return cls(outline, optimised, search)

    def number(self, name: str, within: int | None) -> float | None:
        """An element's value, or None if it is missing, blank or NaN."""
        if within is None or (element := self.outline.find(name, within)) is None:
            return None
        text = self.outline.text(element)
        try:
            value = float(text)
        except ValueError:
            if text.strip():
                raise BadCandidate(f"corrupt: <{name}> is not a number") from None
            return None
        return value if math.isfinite(value) else None

    def hex_bytes(self, element: int) -> NDArray[np.uint8]:
        """The bytes of a hexadecimal block."""
        start, end = self.outline.span(element)
        decoded = np.empty((end - start) // 2, np.uint8)
        count = _decode_hex(self.outline.data, start, end, decoded)
        if count < 0:
            raise BadCandidate("corrupt: a block of data is not pairs of hexadecimal digits")
        return decoded[:count]

    def snr_plane(self, section: int | None) -> NDArray[np.uint8] | None:
        """A section's S/N, stretched to bytes, for each trial DM (slowest), period, acceleration and jerk."""
        if section is None or (element := self.outline.find("DataBlock", section)) is None:
            return None
        plane = self.hex_bytes(element)
        return plane if len(plane) else None

    def trial_dms(self) -> Reals | None:
        """The DMs of the optimised section's S/N plane."""
        if (element := self.outline.find("DmIndex", self.optimised)) is None:
            return None
        try:
            dms = np.fromiter(map(float, self.outline.text(element).split(maxsplit=MAX_ROWS)), np.float64)
        except ValueError:
            raise BadCandidate(f"corrupt: <DmIndex> is not a list of up to {MAX_ROWS:,} numbers") from None
        return dms if len(dms) else None

    def rows(self, name: str) -> NDArray[np.uint8] | None:
        """The optimised fold's `Profile`, `SubBands` or `SubIntegrations`, as rows of bytes."""
        if (element := self.outline.find(name, self.optimised)) is None:
            return None
        attributes = self.outline.attributes(element)
        try:
            rows, bins = int(attributes.get(b"nSub", 1)), int(attributes[b"nBins"])
        except (KeyError, ValueError):
            raise BadCandidate(f"corrupt: <{name}> does not give its size") from None
        check_panel_shape(rows, bins)
        values = self.hex_bytes(element)
        if len(values) != rows * bins:
            raise BadCandidate(f"corrupt: <{name}> has {len(values):,} values, not {rows} × {bins}")
        return values.reshape(rows, bins)


def parse(data: bytes, origin: str) -> Candidate:
    document = Phcx.of(data)
    outline, number, fold = document.outline, document.number, document.optimised
    subints, subbands, profile = map(document.rows, ("SubIntegrations", "SubBands", "Profile"))
    if profile is None:
        if (panel := subbands if subints is None else subints) is None:
            raise BadCandidate("corrupt: the optimised section has no folded data")
        profile = panel.mean(axis=0, keepdims=True)
    # A fold that was not cut in time, or in frequency, has the profile as that panel's only row.
    subints = profile if subints is None else subints
    subbands = profile if subbands is None else subbands

    period = number("BaryPeriod", fold) or 0.0
    if period <= 0:
        period = number("TopoPeriod", fold) or 0.0

    head = outline.find("head")
    centre, bandwidth = number("CentreFreq", head), number("BandWidth", head)
    frequencies = None
    if centre and bandwidth and abs(bandwidth) < 2 * centre:
        step = abs(bandwidth) / len(subbands)
        frequencies = band_centres(centre - (abs(bandwidth) - step) / 2, step, len(subbands))
        if bandwidth < 0:
            subbands = subbands[::-1]
    ra, dec = number("RA", head), number("Dec", head)
    if ra is None or dec is None or abs(ra) > 360 or abs(dec) > 90:
        ra = dec = None
    telescope = outline.find("Telescope")

    return Candidate(
        subints=subints.astype(np.float32),
        subbands=subbands.astype(np.float32, order="C"),
        profile=profile[0].astype(np.float64),
        period_s=period,
        dm=number("Dm", fold),
        frequencies_mhz=frequencies,
        ra_deg=ra,
        dec_deg=dec,
        mjd=number("MjdStart", head) or None,
        duration_s=number("ObservationLength", head) or None,
        telescope=outline.text(telescope).strip()[:80].decode(errors="replace") if telescope else None,
        origin=origin,
        native=document,
    )


@kernel
def _decode_hex(data: bytes, start: int, end: int, decoded: NDArray[np.uint8]) -> int:
    """Fill `decoded`, passing over whitespace. Returns the number of bytes, or -1 for anything else."""
    text = np.frombuffer(data, np.uint8)[start:end]
    count = at = 0
    while at < len(text):
        high = _DIGITS[text[np.uint64(at)]]
        at += 1
        if high == _WHITESPACE:
            continue
        low = _WHITESPACE
        while low == _WHITESPACE and at < len(text):
            low = _DIGITS[text[np.uint64(at)]]
            at += 1
        if (high | low) > 15:
            return -1
        decoded[np.uint64(count)] = high << 4 | low
        count += 1
    return count
