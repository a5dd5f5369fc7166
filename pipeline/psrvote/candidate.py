"""The one type that every reader yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from psrvote.cube import Cube
from psrvote.errors import BadCandidate
from psrvote.kernels.compiled import kernel

Panel = NDArray[np.float32]

Spin = tuple[float, float, float]
"""A period or a frequency, and its first two derivatives."""

DISPERSION = 1 / 0.000241
"""Delay in seconds at 1 MHz for a DM of 1 pc cm⁻³, by the convention of pulsar software."""

LIGHT_M_S = 299_792_458.0

MIN_BINS = 4
MAX_BINS = 16_384
MAX_ROWS = 16_384
MAX_PANEL_CELLS = 4_194_304


class Frame(IntEnum):
    """Whose clock a candidate's period and start are on. The numbers are stored."""

    TOPOCENTRIC = 0

    BARYCENTRIC = 1
    """The period is; the start is the telescope's."""

    BARYCENTRED = 2
    """Both are, since the data were."""


class _CubeField:
    """The field `Candidate.cube`, which gives its cube only to a candidate whose panels are that cube's sums.

    `dataclasses.replace` hands the cube on to a copy with other panels, and refining would then ignore those.
    """

    def __set__(self, candidate: "Candidate", cube: Cube | None) -> None:
        vars(candidate)["cube"] = cube

    def __get__(self, candidate: "Candidate | None", _: type) -> Cube | None:
        if candidate is None:  # The dataclass asks for the default.
            return None
        cube = vars(candidate).get("cube")
        return cube if cube and cube.subints is candidate.subints and cube.subbands is candidate.subbands else None


@dataclass(frozen=True, eq=False)
class Candidate:
    """A folded signal, aligned at its period and dedispersed at its DM.

    Each row of a panel has a gain and an offset of its own, because some formats stretch rows one by one.
    A zapped row is constant. What a file does not say is None.
    """

    subints: Panel = field(repr=False)
    """Time–phase panel: a row for each sub-integration, earliest first."""

    subbands: Panel = field(repr=False)
    """Frequency–phase panel: a row for each sub-band, lowest first. A time series has one."""

    profile: NDArray[np.float64] = field(repr=False)
    """The integrated profile, in the file's own units."""

    period_s: float
    """Barycentric where the file has it, topocentric otherwise: see `frame`."""

    dm: float | None = None
    """Dispersion measure in pc cm⁻³."""

    frequencies_mhz: NDArray[np.float64] | None = field(default=None, repr=False)
    """The centre of each sub-band."""

    ra_deg: float | None = None
    """J2000 right ascension of the beam."""

    dec_deg: float | None = None
    """J2000 declination of the beam."""

    mjd: float | None = None
    """Start of the observation."""

    duration_s: float | None = None
    """Length of the observation."""

    telescope: str | None = None
    """As the file spells it."""

    origin: str = ""
    """The path that it was read from."""

    native: object = field(default=None, repr=False)
    """The format's own view of the file, for the score sets that are defined on one format's contents."""

    cube: Cube | None = _CubeField()  # type: ignore[assignment]
    """What the panels are sums of, if the file has it. A copy of a candidate that is given other panels has none."""

    snr: float | None = None
    """As the folding program measured it."""

    p_dot: float | None = None
    """The period's derivative. In a binary, the orbit causes nearly all of it."""

    p_dot_dot: float | None = None
    """Its second derivative, in s⁻¹."""

    epoch: float = 0.5
    """When the period and its derivatives hold, from 0 at the observation's start to 1 at its end."""

    subint_spans: NDArray[np.float64] | None = field(default=None, kw_only=True, repr=False)
    """When each sub-integration starts and ends, on the scale of `epoch`. None if they share the time evenly."""

    lost_ephemeris: bool = field(default=False, kw_only=True)
    """It was folded with an ephemeris that is not at hand, so its period is known at `epoch` alone."""

    frame: Frame = field(default=Frame.TOPOCENTRIC, kw_only=True)
    """Whose clock the period and the start are on."""

    beam: str | None = field(default=None, kw_only=True)
    """Its name or number, in a survey with several."""

    extras: Mapping[str, float | str] | None = field(default=None, kw_only=True, repr=False)
    """What else the search said of it, such as `sn_fft`. A run keeps each as a column."""

    id: str = field(default="", kw_only=True)
    """From its file's content, whatever the file's name or compression."""

    def __post_init__(self) -> None:
        self._check(len(self.profile))

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """The candidate with these fields, in a third of the time that a frozen class's constructor takes."""
        candidate = cls.__new__(cls)
        vars(candidate).update(fields)
        candidate.__post_init__()
        return candidate

    def _check(self, profile_bins: int) -> None:
        """Refuse parts that do not fit together. Compiled code relies on this."""
        bands = _checked_bands(self.subints.shape, self.subbands.shape, profile_bins)
        if self.frequencies_mhz is not None and len(self.frequencies_mhz) != bands:
            raise BadCandidate("corrupt: the sub-bands and their frequencies differ in number")
        if not 0 < self.period_s < np.inf:
            raise BadCandidate(f"corrupt: the period is {self.period_s}")

    @property
    def spans(self) -> NDArray[np.float64]:
        """`subint_spans`, or even ones if there are none. A copy that was given other rows has none."""
        given, rows = self.subint_spans, len(self.subints)
        return given if given is not None and given.shape == (rows, 2) else even_spans(rows)

    @property
    def acceleration_m_s2(self) -> float | None:
        """The acceleration along the line of sight and away from us, if that is what changes the period."""
        return None if self.p_dot is None else LIGHT_M_S * self.p_dot / self.period_s


@lru_cache(maxsize=256)
def _checked_bands(subints: tuple[int, ...], subbands: tuple[int, ...], profile_bins: int) -> int:
    """The number of sub-bands, if panels of these shapes suit each other and the profile."""
    if len(subints) != 2 or len(subbands) != 2:
        raise BadCandidate("corrupt: a panel must have rows of phase bins")
    check_panel_shape(*subints)
    check_panel_shape(*subbands)
    if not subints[1] == subbands[1] == profile_bins:
        raise BadCandidate("corrupt: the panels and the profile differ in their number of phase bins")
    return subbands[0]


@cache
def even_spans(rows: int) -> NDArray[np.float64]:
    return (np.arange(rows)[:, None] + np.arange(2)) / rows


@kernel
def inverse_spin(spin: Spin) -> Spin:
    """The frequency and its derivatives from the period's, or the reverse. As in PRESTO, a second of 0 stays 0."""
    value, first, second = spin
    slope, curve = -first / value**2, (2 * first**2 / value - second) / value**2 if second else 0.0
    return (1 / value, slope, curve) if np.isfinite(slope + curve) else (1 / value, 0.0, 0.0)


@register_jitable
def spin_after(frequencies: Spin, seconds: Any) -> tuple[Any, Any, float]:
    """The frequency and its derivatives so much later: at one time, or at an array of them."""
    f0, f1, f2 = frequencies
    return f0 + seconds * (f1 + seconds * f2 / 2), f1 + seconds * f2, f2


@kernel
def spin_through(times_s: NDArray[np.float64], frequencies_hz: NDArray[np.float64], at: int) -> Spin:
    """The frequency and its derivatives at one of these times, by the parabola through it that fits the others best."""
    t2 = t3 = t4 = ft = ft2 = 0.0
    for row in range(len(times_s)):
        t, change = times_s[row] - times_s[at], frequencies_hz[row] - frequencies_hz[at]
        t2, t3, t4, ft, ft2 = t2 + t * t, t3 + t * t * t, t4 + t * t * t * t, ft + change * t, ft2 + change * t * t
    curvature = (t2 * ft2 - t3 * ft) / (t2 * t4 - t3 * t3) if len(times_s) > 2 else 0.0
    slope = (ft - curvature * t3) / t2
    return frequencies_hz[at], slope, 2 * curvature


@kernel
def band_centres(first_mhz: float, step_mhz: float, bands: int) -> NDArray[np.float64]:
    centres = np.empty(bands)
    for band in range(bands):
        centres[band] = first_mhz + band * step_mhz
    return centres


def check_panel_shape(rows: int, bins: int) -> None:
    """Refuse a shape that is empty or past the limits. Readers call it before they allocate."""
    if rows > 0 and 0 < bins < MIN_BINS:
        raise BadCandidate(f"unsupported: a fold of {bins} phase bins; a pulse cannot be told in fewer than {MIN_BINS}")
    if rows < 1 or bins < 1:
        raise BadCandidate(f"corrupt: a panel of {rows} rows and {bins} phase bins")
    if rows > MAX_ROWS or bins > MAX_BINS or rows * bins > MAX_PANEL_CELLS:
        raise BadCandidate(
            f"oversized: a panel of {rows:,} rows and {bins:,} phase bins; the limits are "
            f"{MAX_ROWS:,} rows, {MAX_BINS:,} bins and {MAX_PANEL_CELLS:,} cells"
        )
