"""What PSRFITS and Timer files both hold, and the candidate that it makes."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from psrvote.arrays import Integers, Reals
from psrvote.candidate import Candidate, inverse_spin, spin_through
from psrvote.cube import NOT_NUMBERS, Cube, filled
from psrvote.errors import BadCandidate
from psrvote.formats.psrchive.dedispersion import (
    calibrate,
    channel_centres,
    choose_constant,
    dedispersed,
    delays_in_bins,
    exact_profile,
    group_size,
    sub_band_centres,
    subband_lags,
)
from psrvote.formats.psrchive.layout import (
    ABSENT,
    AUXILIARY_DMS,
    FREQUENCIES,
    KIND,
    LENGTHS,
    PERIODS,
    Layout,
    Shape,
    values_of,
)
from psrvote.formats.psrchive.timing import settle_times, spans_of, stated_times
from psrvote.kernels.compiled import kernel
from psrvote.kernels.loops import rising_order, zeros
from psrvote.sky import DAY_S, on_the_sky

_NO_PERIOD, _ALL_ZAPPED, _NO_FREQUENCY, _NOT_NUMBERS = range(1, 5)
_FAULTS = {
    _ALL_ZAPPED: "empty: every channel is zapped",
    _NO_FREQUENCY: "corrupt: a channel in use has no valid frequency",
    _NOT_NUMBERS: NOT_NUMBERS,
}

_NOT_YET = np.empty(0)
"""In place of periods or a profile that have still to be worked out."""


class Observation(NamedTuple):
    """What a header says of all the candidates of a beam."""

    reference_mhz: float
    """The frequency whose pulse stays where it is, or 0 for the band's middle."""

    position: tuple[float, float] | None
    mjd: float | None
    telescope: str
    beam: str

    date: tuple[float, float] = (0.0, 0.0)
    """`mjd` as a day and a fraction, where rows have dates."""

    band_mhz: tuple[float, float] = (0.0, 0.0)
    """Its centre and its width, where channels have no frequencies."""

    by_pulsarx: bool = False
    """It puts the dispersion back in whole bins from the highest channel, which can be undone exactly."""


class StoredFold(NamedTuple):
    """A fold as its file has it, with what it takes to calibrate and dedisperse it."""

    data: bytes
    layout: Layout
    by_pulsarx: bool

    rows: Integers
    """The file's rows from the earliest on, which is the order of all that follows."""

    periods_s: Reals
    """Topocentric."""

    times_s: Reals
    """From the start of the first to the middle of each."""

    gains: Reals
    delays: Reals
    baseline: float

    def as_seen(self) -> tuple[Reals, Reals]:
        """Some times from the start, and the frequency that the telescope saw at each by the fold's own values."""
        return self.times_s, 1 / self.periods_s

    @np.errstate(all="ignore")
    def profile(self, cube: Cube) -> Reals:
        """The weighted mean as PSRCHIVE gives it, with channels turned by fractions of a bin."""
        if self.by_pulsarx or not np.isfinite(self.gains).all():
            return cube.profile
        return self.baseline + exact_profile(self.layout.samples(self.data), self.rows, self.gains, self.delays)


def fields_of(
    data: bytes,
    layout: Layout,
    observation: Observation,
    dm: float | None,
    is_dedispersed: bool,
    other_periods: Callable[[bytes, Observation], Reals],
) -> dict[str, Any]:
    """The fields of an archive's candidate. `other_periods` is asked if the rows' own are missing or damaged."""
    reference, position, mjd, telescope, beam, date, band, by_pulsarx = observation
    given = data, *layout, date, band, reference, 0.0 if is_dedispersed else dm or 0.0, by_pulsarx
    fault, found = _read(*given, _NOT_YET)
    if fault == _NO_PERIOD:
        fault, found = _read(*given, other_periods(data, observation))
    if fault:
        raise BadCandidate(_FAULTS[fault])
    cube_fields, stored, frequencies, spans, (start_s, duration_s, middle_s, period_s, p_dot, p_dot_dot) = found
    cube, fold = Cube(*cube_fields), StoredFold(data, layout, by_pulsarx, *stored)
    ra, dec = on_the_sky(*position) if position else (None, None)
    fields = {
        "subints": cube.subints,
        "subbands": cube.subbands,
        "period_s": period_s,
        "dm": dm,
        "frequencies_mhz": frequencies if frequencies.item(0) > 0 else None,
        "ra_deg": ra,
        "dec_deg": dec,
        "mjd": mjd and mjd + start_s / DAY_S,
        "telescope": telescope.strip("*") or None,
        "beam": beam or None,
        "native": fold,
        "cube": cube,
    }
    if 0 < duration_s < math.inf:
        fields.update(duration_s=duration_s, epoch=middle_s / duration_s, subint_spans=spans)
        if layout.shape[0] > 1:
            fields.update(p_dot=p_dot, p_dot_dot=p_dot_dot)
    return fields


@kernel
def _read(
    content: bytes,
    shape: Shape,
    places: Integers,
    date: tuple[float, float],
    band_mhz: tuple[float, float],
    reference_mhz: float,
    dm: float,
    by_pulsarx: bool,
    other_periods: Reals,
) -> tuple[int, Any]:
    """A fault, or else 0 and all the numbers that `fields_of` needs."""
    data, (parts, _, channels, bins) = np.frombuffer(content, np.uint8), shape
    stated = stated_times(data, places, parts, date)
    rows = rising_order(stated)
    periods = values_of(data, places, PERIODS, rows, 1, 1, 0.0)
    lengths = values_of(data, places, LENGTHS, rows, 1, 1, 0.0)
    times, spins = np.empty(parts), np.empty(parts)
    for part in range(parts):
        if len(other_periods):
            periods[part] = other_periods[rows[part]]
        elif not 0 < periods[part] < np.inf:
            return _NO_PERIOD, None
        times[part], spins[part] = stated[rows[part]], 1 / periods[part]
    middle = parts // 2
    start_s = settle_times(times, lengths, periods[middle])
    duration_s = times[-1] + lengths[-1] / 2
    _, p_dot, p_dot_dot = inverse_spin(spin_through(times, spins, middle))
    spans = spans_of(times, lengths, duration_s, group_size(parts))

    gains, weights, offset = calibrate(data, places, shape, rows)
    frequencies = values_of(data, places, FREQUENCIES, rows, 1, channels, 0.0).reshape(parts, channels)
    for part in range(parts if places[FREQUENCIES, KIND] == ABSENT else 0):
        for channel in range(channels):
            frequencies[part, channel] = band_mhz[0] + band_mhz[1] * ((channel + 0.5) / channels - 0.5)
    centres, live, unplaced = channel_centres(frequencies, weights)
    if not live or (unplaced and channels > 1):
        return _NO_FREQUENCY if live else _ALL_ZAPPED, None
    order = rising_order(centres)  # A band may rise, fall or have been joined out of order.
    if by_pulsarx:
        reference_mhz = centres[order[-1]]
    elif reference_mhz == 0:
        for centre in centres:
            reference_mhz += centre / channels
    more_dms = values_of(data, places, AUXILIARY_DMS, rows, 1, 1, 0.0)
    delays = delays_in_bins(frequencies, periods, reference_mhz, dm, more_dms, bins)

    filling, baseline, sound = dedispersed(data, places, bins, rows, order, gains, delays)
    if not sound:
        return _NOT_NUMBERS, None
    if by_pulsarx:
        choose_constant(filling, delays, order)
    bands = sub_band_centres(centres, order)
    lags = zeros(len(bands)) if by_pulsarx else subband_lags(delays, order, bins)
    cube = filled(filling, zeros(len(spans)), lags, offset + baseline)
    timing = start_s, duration_s, times[middle], periods[middle], p_dot, p_dot_dot
    return 0, (cube, (rows, periods, times, gains, delays, offset + baseline), bands, spans, timing)


class ArchiveCandidate(Candidate):
    """A candidate whose profile is worked out when it is asked for. That takes longer than all that a run does."""

    _profile = _NOT_YET

    def __post_init__(self) -> None:
        self._check(self.subints.shape[1] if self._profile is _NOT_YET else len(self._profile))

    @property
    def profile(self) -> Reals:
        return self._profile if len(self._profile) else self._exact_profile

    @profile.setter
    def profile(self, given: Reals) -> None:
        """For the constructor alone: the field is as frozen as any other."""
        self._profile = given

    @cached_property
    def _exact_profile(self) -> Reals:
        return cast(StoredFold, self.native).profile(cast(Cube, self.cube))
