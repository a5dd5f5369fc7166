"""What PSRFITS and Timer files both hold, and the candidate that it makes."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, Candidate, check_panel_shape, inverse_spin, spin_through
from psrvote.cube import Cube
from psrvote.errors import BadCandidate
from psrvote.formats.psrchive import dedispersion
from psrvote.sky import DAY_S, beam_in_path, on_the_sky

MAX_PROFILES = 1 << 21
"""Sub-integrations × channels."""

SHRINK = "shrink it with `pam -p -f FACTOR -e small.ar`"

_FAULTS = {
    dedispersion.ALL_ZAPPED: "empty: every channel is zapped",
    dedispersion.NO_FREQUENCY: "corrupt: a channel in use has no valid frequency",
}

_BY_SUBINT = (
    *("samples", "scales", "offsets", "weights", "frequencies_mhz"),
    *("periods_s", "times_s", "lengths_s", "auxiliary_dms"),
)
_SLACK_S = 0.01

_NOT_YET = np.empty(0)
"""In place of a profile that has still to be worked out."""


def check_shape(parts: int, channels: int, bins: int) -> None:
    check_panel_shape(1, bins)
    if not parts or not channels:
        raise BadCandidate("empty: the archive has no profiles")
    if parts * channels > MAX_PROFILES:
        raise BadCandidate(f"oversized: {parts * channels:,} profiles; the limit is {MAX_PROFILES:,}; {SHRINK}")


@dataclass(slots=True, eq=False)
class StoredFold:
    """A fold as its file has it: neither calibrated nor dedispersed."""

    samples: NDArray[Any]
    """Sub-integrations × the one or two polarisations that add up to Stokes I × channels × bins, as stored."""

    scales: Floats
    """For each profile, as `offsets` are."""

    offsets: Floats

    weights: Floats
    """Sub-integrations × channels, as `frequencies_mhz` are. Adding weighted channels gives each row its own."""

    frequencies_mhz: Reals

    periods_s: Reals
    """Topocentric, for each sub-integration."""

    times_s: Reals
    """From `mjd` to the middle of each."""

    lengths_s: Reals

    reference_mhz: float | None
    """The frequency whose pulse stays where it is."""

    dm: float | None
    is_dedispersed: bool
    position: tuple[float, float] | None
    mjd: float | None
    telescope: str
    beam: str = ""

    auxiliary_dms: Reals | None = None
    """Each sub-integration's further DM, such as the ionosphere's. Its delays count from infinite frequency."""

    by_pulsarx: bool = False
    """It puts the dispersion back in whole bins from the highest channel, which can be undone exactly."""

    duration_s: float = field(init=False)
    """From the start of the first sub-integration to the end of the last, with any gaps. It is 0 if unknown."""

    def __post_init__(self) -> None:
        """Put the sub-integrations in the order of time, and start the observation with the first."""
        if not (self.lengths_s >= 0).all():
            self.lengths_s = np.zeros(len(self.lengths_s))
        if (np.diff(self.times_s) < 0).any():
            order = np.argsort(self.times_s, kind="stable")
            for name in _BY_SUBINT:
                if (values := getattr(self, name)) is not None:
                    setattr(self, name, values[order])
        # A row's stated time is rounded to that of a pulse, so their lengths place rows that follow each other better.
        end_to_end, rounding_s = np.cumsum(self.lengths_s) - self.lengths_s / 2, self.period_s + _SLACK_S
        late = self.times_s - end_to_end
        start_s = late.item(0) if rounding_s < abs(late.item(0)) < math.inf and self.times_s.any() else 0.0
        has_gaps = rounding_s < np.ptp(late) < math.inf and np.ptp(self.times_s) > 0
        self.times_s = self.times_s - start_s if has_gaps else end_to_end
        self.mjd = self.mjd and self.mjd + start_s / DAY_S
        self.duration_s = self.times_s.item(-1) + self.lengths_s.item(-1) / 2

    def as_seen(self) -> tuple[Reals, Reals]:
        """Some times from the start, and the frequency that the telescope saw at each by the fold's own values."""
        return self.times_s, 1 / self.periods_s

    @property
    def period_s(self) -> float:
        return self.periods_s.item(len(self.periods_s) // 2)

    def candidate(self, origin: str, id_: str, listed: dict[str, Any]) -> Candidate:
        """The fold as a candidate. `listed` are those of its fields that a table beside the file knows better."""
        cube, frequencies = self._cube()
        ra, dec = on_the_sky(*self.position) if self.position else (None, None)
        values: dict[str, Any] = {
            "period_s": self.period_s,
            "dm": self.dm,
            "ra_deg": ra,
            "dec_deg": dec,
            "mjd": self.mjd,
            "telescope": self.telescope.strip("*") or None,
            "beam": self.beam or None,
            **self._timing(),
        } | listed
        if not values.get("extras"):
            values["beam"] = beam_in_path(origin) or values["beam"]
        return _LazyCandidate(
            cube.subints,
            cube.subbands,
            _NOT_YET,
            frequencies_mhz=frequencies,
            origin=origin,
            native=self,
            cube=cube,
            id=id_,
            **values,
        )

    def _timing(self) -> dict[str, Any]:
        """The candidate's fields that say when it was observed, and how its period changed."""
        if not 0 < self.duration_s < math.inf:
            return {}
        middle, size = len(self.times_s) // 2, dedispersion.group_size(len(self.times_s))
        starts, ends = self.times_s - self.lengths_s / 2, self.times_s + self.lengths_s / 2
        last_of_each = np.minimum(np.arange(size, len(ends) + size, size), len(ends)) - 1
        timing = {
            "duration_s": self.duration_s,
            "epoch": self.times_s.item(middle) / self.duration_s,
            "subint_spans": np.stack([starts[::size], ends[last_of_each]], axis=1).clip(0, self.duration_s)
            / self.duration_s,
        }
        if len(self.times_s) > 1:
            _, timing["p_dot"], timing["p_dot_dot"] = inverse_spin(spin_through(*self.as_seen(), middle))
        return timing

    def profile(self, cube: Cube) -> Reals:
        """The weighted mean as PSRCHIVE gives it, with channels turned by fractions of a bin."""
        with np.errstate(all="ignore"):
            samples = self.samples
            gains, centres, _ = self._calibrated()
            baselines = (self.offsets + self.scales * samples[..., 0].astype(float)).sum(axis=1)
            live = (self._weights() > 0) & np.isfinite(self.weights * baselines)
            baseline = np.average(baselines[live], weights=self.weights[live].astype(float))
            if self.by_pulsarx or not np.isfinite(gains).all():
                return baseline + cube.profile
            return baseline + dedispersion.exact_profile(samples, gains, self._delays(centres))

    def _cube(self) -> tuple[Cube, Reals | None]:
        """The dedispersed cube, and its sub-bands' frequencies if they are known."""
        gains, centres, fault = self._calibrated()
        if fault:
            raise BadCandidate(_FAULTS[fault])
        order = centres.argsort(kind="stable")  # A band may rise, fall or have been joined out of order.
        delays, frequencies = self._delays(centres), dedispersion.sub_band_centres(centres, order)
        profiles, variances, lags = dedispersion.dedispersed(dedispersion.loadable(self.samples), gains, delays, order)
        if self.by_pulsarx:
            cube = dedispersion.with_better_constant(Cube.of(profiles, variances, np.zeros(len(lags))), delays, order)
        else:
            cube = Cube.of(profiles, variances, lags)
        return cube, frequencies if frequencies.item(0) > 0 else None

    def _weights(self) -> Floats:
        if self.samples.dtype.kind == "f":
            return self.weights * np.isfinite(self.samples).all(axis=(1, 3))
        return self.weights

    def _calibrated(self) -> tuple[Floats, Reals, int]:
        return dedispersion.calibrate(self.scales, self.offsets, self._weights(), self.frequencies_mhz)

    def _delays(self, centres: Reals) -> Reals:
        reference = centres.max() if self.by_pulsarx else self.reference_mhz or centres.mean()
        sweep = 0.0 if self.is_dedispersed else DISPERSION * (self.dm or 0.0) * self.samples.shape[3]
        delays = dedispersion.delays_in_bins(self.frequencies_mhz, self.periods_s, float(reference), sweep)
        if self.auxiliary_dms is not None and self.auxiliary_dms.any():
            sweep = DISPERSION * self.samples.shape[3]
            delays += dedispersion.delays_in_bins(
                self.frequencies_mhz, self.periods_s / self.auxiliary_dms, np.inf, sweep
            )
        return delays


class _LazyCandidate(Candidate):
    """A candidate whose profile is worked out when it is asked for. That takes longer than all that a run does."""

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
