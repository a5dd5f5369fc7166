"""PRESTO's folds."""

import math
import struct
from functools import lru_cache
from typing import Any, NamedTuple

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
from psrvote.cube import NOT_NUMBERS, Cube, align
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

_COUNTS_BYTES, _POSITION_BYTES = map(struct.calcsize, (COUNTS_LAYOUT, POSITION_LAYOUT))
_VALUES = {order: struct.Struct(order + VALUES_LAYOUT) for order in "<>"}
_LENGTH = {order: struct.Struct(order + "i") for order in "<>"}
_REAL = {order: np.dtype(order + "f8") for order in "<>"}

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


class _Layout(NamedTuple):
    """What a header's counts say."""

    order: str
    """Of the bytes: the one that makes the counts plausible."""

    shape: tuple[int, int, int]
    """Sub-integrations, sub-bands and phase bins."""

    channels: int
    dms: int

    grids: int
    """How many trial DMs, periods and derivatives come before the cube."""

    reals: int
    """How many numbers the file ends with: those, the cube and its statistics."""


class Pfd(NamedTuple):
    """A fold as it is stored: neither dedispersed between sub-bands nor aligned at the best period."""

    layout: _Layout
    reals: Reals
    dm: float

    band: tuple[int, float, float]
    """The channels in a sub-band, and in MHz the lowest channel's frequency and the width of one."""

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
            order, _, _, _, _, count = layout = _checked_layout(data[:_COUNTS_BYTES])
            (_, name, telescope, _), at = _texts(data, order)
        except struct.error:
            raise BadCandidate(f"truncated: the .pfd header ends after {len(data):,} bytes") from None

        # Only its size tells whether a file has the position, which those from before 2003 lack.
        start = len(data) - 8 * count
        values_at = start - _VALUES[order].size
        position = None
        surplus = values_at - at - _POSITION_BYTES
        if surplus == 0:
            position = _position(data[at:values_at])
        elif values_at != at or data[at + 2 : at + 3] == b":" or data.startswith(b"Unknown", at):
            cause = "truncated" if surplus < 0 else "corrupt"
            raise BadCandidate(f"{cause}: {len(data):,} bytes, but the header implies {len(data) - surplus:,}")

        values = _VALUES[order].unpack_from(data, values_at)
        observation, topocentric, barycentric, folded_at = values[:9], values[10:13], values[14:17], values[18:21]
        if not math.isfinite(sum(observation + topocentric + barycentric + folded_at)):
            raise BadCandidate("corrupt: the .pfd header has values that are not finite")
        sample_time, _, _, topocentric_mjd, barycentric_mjd, doppler, lowest, width, dm = observation
        frame = Frame.TOPOCENTRIC
        if barycentric[0] > 0:
            frame = Frame.BARYCENTRIC if topocentric_mjd else Frame.BARYCENTRED
        reals = np.frombuffer(data, _REAL[order], count, start)
        if not reals.dtype.isnative:
            reals = np.frombuffer(reals.astype(np.float64).tobytes())  # Read-only too, so one kernel serves both.
        mjd, orbit = topocentric_mjd or barycentric_mjd, None
        if values[21] > 0 and values[23] > 0 and math.isfinite(sum(values[21:])):
            # A fold of events has the seconds since periastron in place of its date.
            orbit = Orbit._make([*values[21:25], values[25] if lowest > 0 else mjd - values[25] / DAY_S])
        # With polycos prepfold barycentres nothing, so it has either one period or the same one twice.
        has_one_period = topocentric[0] > 0 and barycentric[0] in (0, topocentric[0])
        follows_polycos = name.startswith(b"PSR_") and has_one_period and not orbit and not any(folded_at[1:])
        return cls(
            layout,
            reals,
            dm,
            (layout.channels // layout.shape[1], lowest, width),
            doppler,
            sample_time,
            topocentric,
            barycentric,
            folded_at,
            values[17] == 1,
            mjd or None,
            frame,
            position,
            _until_nul(telescope),
            orbit,
            follows_polycos,
            Polycos.parse(polycos) if follows_polycos and polycos else None,
        )

    @property
    def trial_dms(self) -> Reals:
        return self.reals[: self.layout.dms]

    @property
    def cube(self) -> Reals:
        """Sub-integrations × sub-bands × phase bins."""
        return self.reals[self.layout.grids :][: math.prod(self.layout.shape)].reshape(self.layout.shape)

    @property
    def statistics(self) -> Reals:
        """For each profile: samples, data mean and variance, bins, profile mean and variance, reduced χ²."""
        parts, bands, _ = self.layout.shape
        return self.reals[-parts * bands * STATISTICS :].reshape(parts, bands, STATISTICS)

    @property
    def spin(self) -> Spin:
        """The best period and its derivatives: barycentric, unless the fold followed an ephemeris and so has none."""
        return self.barycentric if self.barycentric[0] > 0 else self.topocentric

    def band_shifts(self, dm: float, doppler: float) -> Reals:
        """The bins by which each sub-band lags the highest."""
        return _band_shifts(self.layout.shape, self.band, self.folded_at[0] * dm, doppler)

    def errors(self) -> Spin:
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

    def as_folded(self) -> tuple[Reals, Reals] | None:
        """Some times from the start, and the best frequency at each on the data's own clock. None if that is lost."""
        times = np.linspace(0, self.statistics[:, 0, 0].sum() * self.sample_time_s, 65)
        folded = spin_after(self.folded_at, times)[0]
        if self.follows_polycos:
            if self.polycos is None or self.mjd is None:
                return None
            with np.errstate(all="ignore"):
                predicted = self.polycos.frequencies_hz(self.mjd + times / DAY_S)
                if not (np.isfinite(predicted).all() and abs(predicted[0] / folded[0] - 1) < _SAME_SPIN):
                    return None
            folded = predicted
        return times, folded + spin_after(self.errors(), times)[0]

    def as_seen(self) -> tuple[Reals, Reals] | None:
        """Some times from the start, and the frequency that the telescope saw at each by the fold's own values."""
        return None if self.barycentred else self.as_folded()

    def profile_variance(self) -> float:
        """The variance that noise alone would give a bin of the summed profile."""
        return float(np.nansum(self.statistics[:, :, 5]))

    @property
    def has_band(self) -> bool:
        """False for a time series, whose header gives only the bottom of its band."""
        return self.layout.channels > 1 and self.band[1] > 0 and self.band[2] > 0


def recognises(start: bytes) -> bool:
    try:
        layout = _layout(start)
        return min(layout.shape) > 0 and any(_texts(start, layout.order)[0])
    except (BadCandidate, struct.error):
        return False


def polycos_of(path: str) -> str | None:
    """The path of the polycos that prepfold would have left beside a fold. It names such folds for their pulsar."""
    name = path[path.rfind("/") + 1 :]
    return path[: path.rfind(".pfd")] + ".pfd" + POLYCOS if "_PSR_" in name and ".pfd" in name else None


def parse(data: bytes, origin: str, polycos: bytes | None = None) -> Candidate:
    fold = Pfd.of(data, polycos)
    _, shape, _, _, grids, _ = fold.layout
    has_band, (per_band, lowest_mhz, _) = fold.has_band, fold.band
    if shape[1] > 1 and not (has_band and per_band):
        raise BadCandidate("corrupt: the .pfd has sub-bands but no valid frequencies for them")
    cube_fields, is_sound, frequencies, duration, spans = _read(
        fold.reals,
        grids,
        shape,
        fold.band,
        fold.folded_at[0] * fold.dm,
        fold.doppler,
        fold.errors(),
        fold.sample_time_s,
    )
    if not is_sound:
        raise BadCandidate(NOT_NUMBERS)
    cube = Cube(*cube_fields)
    (period, p_dot, p_dot_dot), epoch, is_lost = fold.spin, 0.0, False
    if fold.follows_polycos:
        if followed := fold.as_folded():
            (period, p_dot, p_dot_dot), epoch = inverse_spin(spin_through(*followed, len(followed[0]) // 2)), 0.5
        else:
            is_lost = True
    ra, dec = fold.position or (None, None)
    fields = {
        "subints": cube.subints,
        "subbands": cube.subbands,
        "profile": cube.profile,
        "period_s": period,
        # Folds of photon events have no radio frequency, and a DM of 0 that stands for none.
        "dm": fold.dm if fold.dm or lowest_mhz > 0 else None,
        "frequencies_mhz": frequencies if has_band else None,
        "ra_deg": ra,
        "dec_deg": dec,
        "mjd": fold.mjd,
        "duration_s": duration if 0 < duration < math.inf else None,
        "telescope": fold.telescope or None,
        "origin": origin,
        "native": fold,
        "cube": cube,
        "p_dot": None if is_lost else p_dot,
        "p_dot_dot": None if is_lost else p_dot_dot,
        "epoch": epoch,
        "subint_spans": spans,
        "lost_ephemeris": is_lost,
        "frame": fold.frame,
        "beam": beam_in_path(origin),
        "id": id_of(data),
    }
    return Candidate.of(fields)


def _layout(header: bytes) -> _Layout:
    for order in "<>":
        dms, periods, derivatives, bands, parts, bins, channels = counts = struct.unpack_from(
            order + COUNTS_LAYOUT, header
        )[:7]
        if min(counts) >= 0 and max(counts[:5]) <= _MAX_COUNT:
            grids = dms + periods + derivatives
            return _Layout(
                order, (parts, bands, bins), channels, dms, grids, grids + parts * bands * (bins + STATISTICS)
            )
    raise BadCandidate("corrupt: not a .pfd, for its header has absurd sizes in either byte order")


@lru_cache(maxsize=256)
def _checked_layout(counts: bytes) -> _Layout:
    layout = _layout(counts)
    parts, bands, bins = layout.shape
    check_panel_shape(parts, bins)
    check_panel_shape(bands, bins)
    return layout


def _texts(data: bytes, order: str) -> tuple[list[bytes], int]:
    """The header's four strings, and where they end."""
    texts, at, length_at = [], _COUNTS_BYTES, _LENGTH[order].unpack_from
    for _ in range(4):
        (length,) = length_at(data, at)
        if not 0 <= length <= _MAX_TEXT:
            raise BadCandidate(f"corrupt: the .pfd header has a text of {length:,} bytes")
        at += 4 + length
        texts.append(data[at - length : at])
    return texts, at


@lru_cache(maxsize=256)
def _position(texts: bytes) -> tuple[float, float] | None:
    return parse_position(*map(_until_nul, struct.unpack(POSITION_LAYOUT, texts)))


def _until_nul(text: bytes) -> str:
    return text.partition(b"\0")[0].decode(errors="replace").strip()


@kernel
def _read(
    reals: Reals,
    grids: int,
    shape: tuple[int, int, int],
    band: tuple[int, float, float],
    dm_hz: float,
    doppler: float,
    errors: Spin,
    sample_time_s: float,
) -> tuple[Any, ...]:
    """The cube's fields, whether any of it is numbers, the sub-bands' frequencies, the duration and the rows' spans.

    There are no spans unless the last row is short, as it is where the data ended early.
    """
    parts, bands, bins = shape
    statistics, step = grids + parts * bands * bins, bands * STATISTICS
    part_s, samples = reals[statistics] * sample_time_s, 0.0
    starts, middles = np.empty(parts), np.empty(parts)
    for part in range(parts):
        # PRESTO moves each row as its start should. It keeps that in single precision, which settles ties.
        start_s = np.float64(np.float32(part * part_s))
        starts[part], middles[part] = bins * _turns(errors, start_s), bins * _turns(errors, start_s + part_s / 2)
        samples += reals[statistics + part * step]
    stored = reals[grids:statistics].reshape(parts, bands, bins)
    cube, is_sound = align(stored, starts, _band_shifts(shape, band, dm_hz, doppler))
    subint_lags = cube[2]
    for part in range(parts):
        subint_lags[part] -= (middles[part] - starts[part]) / bins
    per_band, lowest_mhz, width_mhz = band
    frequencies = band_centres(lowest_mhz + (per_band - 1) / 2 * width_mhz, per_band * width_mhz, bands)
    duration_s = samples * sample_time_s
    if not (0 < reals[statistics + (parts - 1) * step] < reals[statistics] and 0 < duration_s < np.inf):
        return cube, is_sound, frequencies, duration_s, None
    spans = np.empty((parts, 2))
    for part in range(parts):
        for edge in range(2):
            spans[part, edge] = min(max((part + edge) * (part_s / duration_s), 0.0), 1.0)
    return cube, is_sound, frequencies, duration_s, spans


@kernel
def _turns(spin: Spin, seconds: float) -> float:
    return seconds * (spin[0] + seconds * (spin[1] / 2 + seconds * spin[2] / 6))


@kernel
def _band_shifts(shape: tuple[int, int, int], band: tuple[int, float, float], dm_hz: float, doppler: float) -> Reals:
    """`dm_hz` is the DM times the folding frequency. PRESTO refers each sub-band to its top channel."""
    (_, bands, bins), (per_band, lowest_mhz, width_mhz) = shape, band
    first, step = (1 + doppler) * (lowest_mhz + (per_band - 1) * width_mhz), (1 + doppler) * per_band * width_mhz
    shifts, top = np.empty(bands), first + (bands - 1) * step
    for row in range(bands):
        frequency = first + row * step
        shifts[row] = dm_hz * bins * DISPERSION * (1 / (frequency * frequency) - 1 / (top * top))
    return shifts
