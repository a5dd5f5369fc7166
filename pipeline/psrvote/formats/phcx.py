"""PulsarHunter's XML candidates, in the dialects of both HTRU data sets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import MAX_ROWS, Candidate, check_panel_shape
from psrvote.errors import BadCandidate
from psrvote.formats.cube import band_centres
from psrvote.formats.hexadecimal import Bytes, decode_hex
from psrvote.formats.outline import Element, Outline

SUFFIXES: tuple[str, ...] = (".phcx",)
MAX_BYTES = 32 << 20
IF_TOO_LARGE = ""

_PANELS = ("SubIntegrations", "SubBands", "Profile")
_BEST_VALUES = ("BaryPeriod", "TopoPeriod", "Dm")
_OBSERVATION = ("CentreFreq", "BandWidth", "RA", "Dec", "MjdStart", "ObservationLength")


@dataclass(frozen=True, slots=True)
class Phcx:
    """A PHCX document, whose parts are decoded when they are asked for."""

    outline: Outline

    head: int
    """The number of an element, as the others are. 0 if there is none."""

    optimised: int
    """The section with the optimised fold."""

    search: int
    """The section with the search's detection."""

    telescope: str | None

    @classmethod
    def of(cls, data: bytes) -> "Phcx":
        outline = Outline(data)
        root, head, telescope, section = outline.find(("phcf", "head", "Telescope", "Section"))
        if not root[0]:
            raise BadCandidate("corrupt: not PHCX, for it has no <phcf> element")
        optimised = search = 0
        while number := section[0]:
            if b"pdmp" in outline.attribute(section, "name").lower():
                optimised = number
            else:
                search = search or number
            (section,) = outline.find(("Section",), after=number)
        if not optimised:
            raise BadCandidate("unsupported: no optimised fold, which is a <Section> with 'pdmp' in its name")
        name = outline.text(telescope).strip()[:80].decode(errors="replace")
        return cls(outline, head[0], optimised, search, name or None)

    def numbers(self, names: tuple[str, ...], within: int) -> list[float | None]:
        """Some elements' values, with None for one that is missing, blank or NaN."""
        if not within:
            return [None] * len(names)
        values: list[float | None] = []
        for text in map(self.outline.text, self.outline.find(names, within)):
            try:
                value = float(text.strip() or "nan")
            except ValueError:
                raise BadCandidate(f"corrupt: <{names[len(values)]}> is not a number") from None
            values.append(value if math.isfinite(value) else None)
        return values

    def snr_plane(self, section: int) -> Bytes | None:
        """A section's S/N, stretched to bytes, for each trial DM (slowest), period, acceleration and jerk."""
        return plane if section and len(plane := decode_hex(self._text("DataBlock", section))) else None

    def trial_dms(self) -> Reals | None:
        """The DMs of the optimised section's S/N plane."""
        try:
            dms = np.fromiter(map(float, self._text("DmIndex", self.optimised).split(maxsplit=MAX_ROWS)), np.float64)
        except ValueError:
            raise BadCandidate(f"corrupt: <DmIndex> is not a list of up to {MAX_ROWS:,} numbers") from None
        return dms if len(dms) else None

    def panels(self) -> Iterator[Bytes | None]:
        """The optimised fold's sub-integrations, sub-bands and profile, each as rows of bytes."""
        return map(self._rows, _PANELS, self.outline.find(_PANELS, self.optimised))

    def _rows(self, name: str, element: Element) -> Bytes | None:
        if not element[0]:
            return None
        attribute = self.outline.attribute
        try:
            rows, bins = int(attribute(element, "nSub") or 1), int(attribute(element, "nBins"))
        except ValueError:
            raise BadCandidate(f"corrupt: <{name}> does not give its size") from None
        check_panel_shape(rows, bins)
        values = decode_hex(self.outline.text(element))
        if len(values) != rows * bins:
            raise BadCandidate(f"corrupt: <{name}> has {len(values):,} values, not {rows} × {bins}")
        return values.reshape(rows, bins)

    def _text(self, name: str, within: int) -> bytes:
        return self.outline.text(self.outline.find((name,), within)[0])


def parse(data: bytes, origin: str) -> Candidate:
    document = Phcx.of(data)
    subints, subbands, profile = document.panels()
    if profile is None:
        if (panel := subbands if subints is None else subints) is None:
            raise BadCandidate("corrupt: the optimised section has no folded data")
        profile = panel.mean(axis=0, keepdims=True)
    # A fold that was not cut in time, or in frequency, has the profile as that panel's only row.
    subints = profile if subints is None else subints
    subbands = profile if subbands is None else subbands

    barycentric, topocentric, dm = document.numbers(_BEST_VALUES, document.optimised)
    centre, bandwidth, ra, dec, mjd, duration = document.numbers(_OBSERVATION, document.head)
    frequencies = None
    if centre and bandwidth and abs(bandwidth) < 2 * centre:
        step = abs(bandwidth) / len(subbands)
        frequencies = band_centres(centre - (abs(bandwidth) - step) / 2, step, len(subbands))
        if bandwidth < 0:
            subbands = subbands[::-1]
    if ra is None or dec is None or abs(ra) > 360 or abs(dec) > 90:
        ra = dec = None

    return Candidate(
        subints=subints.astype(np.float32),
        subbands=subbands.astype(np.float32, order="C"),
        profile=profile[0].astype(np.float64),
        period_s=barycentric if barycentric and barycentric > 0 else topocentric or 0.0,
        dm=dm,
        frequencies_mhz=frequencies,
        ra_deg=ra,
        dec_deg=dec,
        mjd=mjd or None,
        duration_s=duration or None,
        telescope=document.telescope,
        origin=origin,
        native=document,
    )
