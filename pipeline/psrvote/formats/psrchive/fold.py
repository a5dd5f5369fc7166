"""What PSRFITS and Timer files both hold, and the candidate that it makes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, Candidate, check_panel_shape
from psrvote.cube import Cube
from psrvote.errors import BadCandidate
from psrvote.formats.psrchive import dedispersion
from psrvote.sky import beam_in_path, on_the_sky

MAX_PROFILES = 1 << 21
"""Sub-integrations × channels."""

SHRINK = "shrink it with `pam -p -f FACTOR -e small.ar`"

_FAULTS = {
    dedispersion.ALL_ZAPPED: "empty: every channel is zapped",
    dedispersion.NO_FREQUENCY: "corrupt: a channel in use has no valid frequency",
}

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

    def candidate(self, origin: str, id_: str, listed: dict[str, Any]) -> Candidate:
        """The fold as a candidate. `listed` are those of its fields that a table beside the file knows better."""
        cube, frequencies = self._cube()
        parts = len(self.periods_s)
        ra, dec = on_the_sky(*self.position) if self.position else (None, None)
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
        return dedispersion.delays_in_bins(self.frequencies_mhz, self.periods_s, float(reference), sweep)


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
