"""PRESTO's folds."""

import math
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Reals
from psrvote.candidate import (
    DISPERSION,
    Candidate,
    Frame,
    Spin,
    band_centres,
    check_panel_shape,
    inverse_spin,
    spin_after,
    spin_through,
)
from psrvote.cube import Cube
from psrvote.errors import BadCandidate
from psrvote.formats.ids import id_of
from psrvote.formats.polycos import SUFFIX as POLYCOS
from psrvote.formats.polycos import Polycos
from psrvote.kernels.compiled import kernel
from psrvote.sky import DAY_S, beam_in_path, parse_position

SUFFIXES: tuple[str, ...] = (".pfd",)
MAX_BYTES = 256 << 20
IF_TOO_LARGE = "; fold it again with a smaller -nsub, -npart or -n"

COUNTS_LAYOUT = "12i"
POSITION_LAYOUT = "16s16s"
VALUES_LAYOUT = "9d" + "f4x3d" * 3 + "5d16x"
"""The observation; the topocentric, barycentric and folding values; and the orbit, less its derivatives."""

STATISTICS = 7
"""How many numbers describe each profile of the cube."""

_MAX_COUNT = 100_000
_MAX_TEXT = 4096

_SAME_SPIN = 1e-9
"""Polycos whose frequency at the start differs from the fold's by more than this share are another fold's."""


class Orbit(NamedTuple):
    """One whose delays were taken out of the fold."""

    period_s: float
    eccentricity: float
    axis_light_s: float
    periastron_deg: float
    periastron_mjd: float


@dataclass(frozen=True, slots=True)
class Pfd:
    """A fold as it is stored: neither dedispersed between sub-bands nor aligned at the best period."""

    cube: Reals
    """Sub-integrations × sub-bands × phase bins."""

    statistics: Reals
    """For each profile: samples, data mean and variance, bins, profile mean and variance, reduced χ²."""

    trial_dms: Reals
    dm: float
    channels: int
    lowest_channel_mhz: float
    channel_width_mhz: float
    doppler: float
    """The mean of v/c."""

    sample_time_s: float
    topocentric: Spin
    """The best period and its two derivatives; zeros if unknown."""

    barycentric: Spin
    folded_at: Spin
    """The frequency and its two derivatives."""

    barycentred: bool
    """Whether the data were barycentred before they were folded."""

    mjd: float | None
    frame: Frame
    position: tuple[float, float] | None
    telescope: str
    orbit: Orbit | None

    follows_polycos: bool
    """The header then has only their frequency at the start."""

    polycos: Polycos | None

    @classmethod
    def of(cls, data: bytes, polycos: bytes | None = None) -> "Pfd":
        try:
            order, (dms, periods, derivatives, bands, parts, bins, channels) = _counts(data)
            check_panel_shape(parts, bins)
            check_panel_shape(bands, bins)
            (_, name, telescope, _), at = _texts(data, order)
        except struct.error:
            raise BadCandidate(f"truncated: the .pfd header ends after {len(data):,} bytes") from None

        # Only its size tells whether a file has the position, which those from before 2003 lack.
        grids, cells = dms + periods + derivatives, parts * bands
        reals = grids + cells * (bins + STATISTICS)
        start = len(data) - 8 * reals
        values_at = start - struct.calcsize(order + VALUES_LAYOUT)
        position = None
        surplus = values_at - at - struct.calcsize(POSITION_LAYOUT)
        if surplus == 0:
            ra, dec = struct.unpack_from(POSITION_LAYOUT, data, at)
            position = parse_position(_until_nul(ra), _until_nul(dec))
        elif values_at != at or data[at + 2 : at + 3] == b":" or data.startswith(b"Unknown", at):
            cause = "truncated" if surplus < 0 else "corrupt"
            raise BadCandidate(f"{cause}: {len(data):,} bytes, but the header implies {len(data) - surplus:,}")

        values = struct.unpack_from(order + VALUES_LAYOUT, data, values_at)
        if not math.isfinite(sum(values[:9] + values[10:13] + values[14:17] + values[18:21])):
            raise BadCandidate("corrupt: the .pfd header has values that are not finite")
        sample_time, _, _, topocentric_mjd, barycentric_mjd, doppler, lowest, width, dm = values[:9]
        frame = Frame.TOPOCENTRIC
        if values[14] > 0:  # It has a barycentric period.
            frame = Frame.BARYCENTRIC if topocentric_mjd else Frame.BARYCENTRED
        arrays = np.frombuffer(data, order + "f8", reals, start).astype(np.float64, copy=False)
        arrays.flags.writeable = False  # One compiled kernel then serves both byte orders.
        mjd, orbit = topocentric_mjd or barycentric_mjd, None
        if values[21] > 0 and values[23] > 0 and math.isfinite(sum(values[21:])):
            # A fold of events has the seconds since periastron in place of its date.
            orbit = Orbit(*values[21:25], values[25] if lowest > 0 else mjd - values[25] / DAY_S)
        # With polycos prepfold barycentres nothing, so it has either one period or the same one twice.
        has_one_period = values[10] > 0 and values[14] in (0, values[10])
        follows_polycos = name.startswith(b"PSR_") and has_one_period and not orbit and not any(values[19:21])
        return cls(
            cube=arrays[grids : grids + cells * bins].reshape(parts, bands, bins),
            statistics=arrays[grids + cells * bins :].reshape(parts, bands, STATISTICS),
            trial_dms=arrays[:dms],
            dm=dm,
            channels=channels,
            lowest_channel_mhz=lowest,
            channel_width_mhz=width,
            doppler=doppler,
            sample_time_s=sample_time,
            topocentric=values[10:13],
            barycentric=values[14:17],
            folded_at=values[18:21],
            barycentred=values[17] == 1,
            mjd=mjd or None,
            frame=frame,
            position=position,
            telescope=_until_nul(telescope),
            orbit=orbit,
            follows_polycos=follows_polycos,
            polycos=Polycos.parse(polycos) if follows_polycos and polycos else None,
        )

    @property
    def spin(self) -> Spin:
        """The best period and its derivatives: barycentric, unless the fold followed an ephemeris and so has none."""
        return self.barycentric if self.barycentric[0] > 0 else self.topocentric

    def band_shifts(self, dm: float, doppler: float) -> Reals:
        """The bins by which each sub-band lags the highest. PRESTO refers each to its top channel."""
        _, bands, bins = self.cube.shape
        per_band = self.channels // bands
        first = self.lowest_channel_mhz + (per_band - 1) * self.channel_width_mhz
        step = per_band * self.channel_width_mhz
        sweep = self.folded_at[0] * bins * dm * DISPERSION
        return _dispersion_shifts((1 + doppler) * first, (1 + doppler) * step, sweep, bands)

    def part_shifts(self, place: float = 0.0) -> Reals:
        """The bins by which each sub-integration must move to suit the best period, at this share of its length.

        PRESTO moves each as its start should.
        """
        parts, _, bins = self.cube.shape
        return _spin_shifts(self._errors(), self.statistics.item(0) * self.sample_time_s, place, parts, bins)

    def _errors(self) -> Spin:
        """The best frequency and its derivatives, less those of the fold."""
        period, p_dot, p_dot_dot = self.barycentric if self.barycentred else self.topocentric
        f, f_dot, f_dot_dot = self.folded_at
        if period <= 0 or f <= 0:
            raise BadCandidate("corrupt: the .pfd has no period")
        return (
            1 / period - f,
            -p_dot * f * f - f_dot,
            2 * f_dot * f_dot / f - p_dot_dot * f * f - f_dot_dot if p_dot_dot else 0.0,
        )

    @property
    def duration_s(self) -> float:
        return sum(self.statistics[:, 0, 0].tolist()) * self.sample_time_s

    def subint_spans(self) -> Reals | None:
        """None unless the last sub-integration is short, as it is where the data ended early."""
        if not 0 < self.statistics[-1, 0, 0] < self.statistics.item(0) or not 0 < self.duration_s < math.inf:
            return None
        part_s = self.statistics.item(0) * self.sample_time_s
        return np.clip((np.arange(len(self.cube))[:, None] + np.arange(2)) * (part_s / self.duration_s), 0, 1)

    def as_folded(self) -> tuple[Reals, Reals] | None:
        """Some times from the start, and the best frequency at each on the data's own clock. None if that is lost."""
        times = np.linspace(0, self.duration_s, 65)
        folded = spin_after(self.folded_at, times)[0]
        if self.follows_polycos:
            if self.polycos is None or self.mjd is None:
                return None
            with np.errstate(all="ignore"):
                predicted = self.polycos.frequencies_hz(self.mjd + times / DAY_S)
                if not (np.isfinite(predicted).all() and abs(predicted[0] / folded[0] - 1) < _SAME_SPIN):
                    return None
            folded = predicted
        return times, folded + spin_after(self._errors(), times)[0]

    def as_seen(self) -> tuple[Reals, Reals] | None:
        """Some times from the start, and the frequency that the telescope saw at each by the fold's own values."""
        return None if self.barycentred else self.as_folded()

    def profile_variance(self) -> float:
        """The variance that noise alone would give a bin of the summed profile."""
        return float(np.nansum(self.statistics[:, :, 5]))

    def band_centres_mhz(self) -> Reals | None:
        """Each sub-band's frequency. None for a time series, whose header gives only the bottom of its band."""
        if self.channels <= 1 or self.lowest_channel_mhz <= 0 or self.channel_width_mhz <= 0:
            return None
        bands = self.cube.shape[1]
        per_band = self.channels // bands
        first = self.lowest_channel_mhz + (per_band - 1) / 2 * self.channel_width_mhz
        return band_centres(first, per_band * self.channel_width_mhz, bands)


def recognises(start: bytes) -> bool:
    try:
        order, counts = _counts(start)
        return min(counts[3:6]) > 0 and any(_texts(start, order)[0])
    except (BadCandidate, struct.error):
        return False


def polycos_of(path: str) -> str | None:
    """The path of the polycos that prepfold would have left beside a fold. It names such folds for their pulsar."""
    name = path[path.rfind("/") + 1 :]
    return path[: path.rfind(".pfd")] + ".pfd" + POLYCOS if "_PSR_" in name and ".pfd" in name else None


def parse(data: bytes, origin: str, polycos: bytes | None = None) -> Candidate:
    fold = Pfd.of(data, polycos)
    frequencies = fold.band_centres_mhz()
    if fold.cube.shape[1] > 1 and (frequencies is None or fold.channels < fold.cube.shape[1]):
        raise BadCandidate("corrupt: the .pfd has sub-bands but no valid frequencies for them")
    shifts = fold.part_shifts()
    cube = Cube.aligned(fold.cube, shifts, fold.band_shifts(fold.dm, fold.doppler), fold.part_shifts(0.5) - shifts)
    (period, p_dot, p_dot_dot), epoch, is_lost = fold.spin, 0.0, False
    if fold.follows_polycos:
        if followed := fold.as_folded():
            (period, p_dot, p_dot_dot), epoch = inverse_spin(spin_through(*followed, len(followed[0]) // 2)), 0.5
        else:
            is_lost = True
    ra, dec = fold.position or (None, None)
    duration = fold.duration_s
    return Candidate(
        subints=cube.subints,
        subbands=cube.subbands,
        profile=cube.profile,
        period_s=period,
        # Folds of photon events have no radio frequency, and a DM of 0 that stands for none.
        dm=fold.dm if fold.dm or fold.lowest_channel_mhz > 0 else None,
        frequencies_mhz=frequencies,
        ra_deg=ra,
        dec_deg=dec,
        mjd=fold.mjd,
        duration_s=duration if 0 < duration < math.inf else None,
        telescope=fold.telescope or None,
        origin=origin,
        native=fold,
        cube=cube,
        p_dot=None if is_lost else p_dot,
        p_dot_dot=None if is_lost else p_dot_dot,
        epoch=epoch,
        subint_spans=fold.subint_spans(),
        lost_ephemeris=is_lost,
        frame=fold.frame,
        beam=beam_in_path(origin),
        id=id_of(data),
    )


def _counts(data: bytes) -> tuple[str, tuple[int, ...]]:
    """The byte order, which is the one that makes the sizes plausible, and the sizes."""
    for order in "<>":
        counts = struct.unpack_from(order + COUNTS_LAYOUT, data)
        if min(counts[:7]) >= 0 and max(counts[:5]) <= _MAX_COUNT:
            return order, counts[:7]
    raise BadCandidate("corrupt: not a .pfd, for its header has absurd sizes in either byte order")


def _texts(data: bytes, order: str) -> tuple[list[bytes], int]:
    """The header's four strings, and where they end."""
    texts = []
    at = struct.calcsize(COUNTS_LAYOUT)
    for _ in range(4):
        (length,) = struct.unpack_from(order + "i", data, at)
        if not 0 <= length <= _MAX_TEXT:
            raise BadCandidate(f"corrupt: the .pfd header has a text of {length:,} bytes")
        texts.append(data[at + 4 : at + 4 + length])
        at += 4 + length
    return texts, at


def _until_nul(text: bytes) -> str:
    return text.partition(b"\0")[0].decode(errors="replace").strip()


@kernel
def _dispersion_shifts(first_mhz: float, step_mhz: float, sweep: float, bands: int) -> Reals:
    shifts = np.empty(bands)
    top = first_mhz + (bands - 1) * step_mhz
    for band in range(bands):
        frequency = first_mhz + band * step_mhz
        shifts[band] = sweep * (1 / (frequency * frequency) - 1 / (top * top))
    return shifts


@kernel
def _spin_shifts(errors: Spin, part_s: float, place: float, parts: int, bins: int) -> Reals:
    shifts = np.empty(parts)
    for part in range(parts):
        # PRESTO keeps these times in single precision, which settles ties at half a bin.
        t = np.float64(np.float32(part * part_s)) + place * part_s
        shifts[part] = bins * t * (errors[0] + t * (errors[1] / 2 + t * errors[2] / 6))
    return shifts
