"""What PSRFITS and Timer files both hold, and the candidate that it makes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, Candidate, check_panel_shape
from psrvote.cube import Cube
from psrvote.errors import BadCandidate
from psrvote.formats.psrchive import dedispersion
from psrvote.formats.psrchive.cells import ALL_ZAPPED, NO_FREQUENCY, calibrate, delays_in_bins, sub_band_centres
from psrvote.formats.psrchive.constant import with_better_constant

MAX_PROFILES = 1 << 21
"""Sub-integrations × channels."""

SHRINK = "shrink it with `pam -p -f FACTOR -e small.ar`"

_FAULTS = {
    ALL_ZAPPED: "empty: every channel is zapped",
    NO_FREQUENCY: "corrupt: a channel in use has no valid frequency",
}


def check_shape(parts: int, channels: int, bins: int) -> None:
    check_panel_shape(1, bins)
    if not parts or not channels:
        raise BadCandidate("empty: the archive has no profiles")
    if parts * channels > MAX_PROFILES:
        raise BadCandidate(f"oversized: {parts * channels:,} profiles; the limit is {MAX_PROFILES:,}; {SHRINK}")


@dataclass(slots=True, eq=False)
class Fold:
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

    span_s: float
    """From the middle of the first sub-integration to that of the last."""

    reference_mhz: float | None
    """The frequency whose pulse stays where it is."""

    dm: float | None
    is_dedispersed: bool
    position: tuple[float, float] | None
    mjd: float | None
    duration_s: float
    telescope: str
    beam: str = ""

    by_pulsarx: bool = False
    """It puts the dispersion back in whole bins from the highest channel, which can be undone exactly."""

    @property
    def period_s(self) -> float:
        return self.periods_s.item(len(self.periods_s) // 2)

    def candidate(self, origin: str, listed: dict[str, Any]) -> Candidate:
        """`listed` are fields of the candidate that a table beside the file knows better."""
        cube, frequencies = self._cube()
        parts, (ra, dec) = len(self.periods_s), self.position or (None, None)
        values: dict[str, Any] = {
            "period_s": self.period_s,
            "dm": self.dm,
            "ra_deg": ra,
            "dec_deg": dec,
            "mjd": self.mjd,
            "duration_s": self.duration_s if 0 < self.duration_s < math.inf else None,
            "telescope": self.telescope.strip("*") or None,
            "p_dot": (self.periods_s.item(-1) - self.periods_s.item(0)) / self.span_s if self.span_s > 0 else None,
            "epoch": (parts // 2 + 0.5) / parts,
            "beam": self.beam or None,
        } | listed
        candidate = _Folded(
            cube.subints,
            cube.subbands,
            cube.profile,
            frequencies_mhz=frequencies,
            origin=origin,
            native=self,
            cube=cube,
            **values,
        )
        object.__delattr__(candidate, "profile")
        return candidate

    def profile(self, cube: Cube) -> Reals:
        """The weighted mean as PSRCHIVE gives it, with channels turned by fractions of a bin."""
        with np.errstate(all="ignore"):
            samples, gains, centres, _ = self._calibrated()
            baselines = (self.offsets + self.scales * samples[..., 0].astype(float)).sum(axis=1)
            live = (self._weights() > 0) & np.isfinite(self.weights * baselines)
            baseline = np.average(baselines[live], weights=self.weights[live].astype(float))
            if self.by_pulsarx or not np.isfinite(gains).all():
                return baseline + cube.profile
            return baseline + dedispersion.exact_profile(samples, gains, self._delays(centres))

    def _cube(self) -> tuple[Cube, Reals | None]:
        samples, gains, centres, fault = self._calibrated()
        if fault:
            raise BadCandidate(_FAULTS[fault])
        order = centres.argsort(kind="stable")  # A band may rise, fall or have been joined out of order.
        delays, frequencies = self._delays(centres), sub_band_centres(centres, order)
        profiles, variances, lags = dedispersion.dedispersed(dedispersion.loadable(samples), gains, delays, order)
        cube = Cube.of(profiles, variances, np.zeros(len(lags)) if self.by_pulsarx else lags)
        cube = with_better_constant(cube, delays, order) if self.by_pulsarx else cube
        return cube, frequencies if frequencies.item(0) > 0 else None

    def _weights(self) -> Floats:
        if self.samples.dtype.kind == "f":
            return self.weights * np.isfinite(self.samples).all(axis=(1, 3))
        return self.weights

    def _calibrated(self) -> tuple[NDArray[Any], Floats, Reals, int]:
        return self.samples, *calibrate(self.scales, self.offsets, self._weights(), self.frequencies_mhz)

    def _delays(self, centres: Reals) -> Reals:
        reference = centres.max() if self.by_pulsarx else self.reference_mhz or centres.mean()
        sweep = 0.0 if self.is_dedispersed else DISPERSION * (self.dm or 0.0) * self.samples.shape[3]
        return delays_in_bins(self.frequencies_mhz, self.periods_s, float(reference), sweep)


class _Folded(Candidate):
    """Its profile is worked out when it is first asked for. That takes longer than all that a run does with it."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Reals:
        if name != "profile" or not isinstance(self.native, Fold) or not self.cube:
            raise AttributeError(name)
        object.__setattr__(self, name, self.native.profile(self.cube))
        return self.profile
