"""A real fold as the background of a simulated signal. docs/reference/simulator.md has the method."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy

from psrvote.arrays import Floats, Integers, Reals
from psrvote.candidate import Candidate
from psrvote.cube import Cube, weighted_sums
from psrvote.refining.cleaning import first_weights
from psrvote.refining.spectra import MIN_ROWS
from psrvote.scores.examining import refine
from psrvote.simulate.chance import Chance, Spectra
from psrvote.simulate.fold import Folding, Observation, Signal, channel_width_mhz, to_cube
from psrvote.simulate.scene import stretched_to_bytes
from psrvote.simulate.search import turned

# Stand-ins for what a file does not say. The injected candidate does not say it either.
_USUAL_MHZ, _USUAL_SHARE_OF_BAND, _USUAL_DURATION_S = 1400.0, 0.25, 600.0

_LOUDEST_GAIN = 1.5
"""Times the typical one. A sub-band that is louder still owes it to interference, and the sky is no brighter there."""

_BRIGHT_SNR, _LEAST_OF_ESTIMATE = 30.0, 0.9
"""A signal's S/N is measured on a copy this bright, and taken as no less than this share of a boxcar's estimate."""

Shape = list[Floats]
"""A signal in bins, to go with a background's `cells` and then with its `other_panel`, if it has one."""


def observation_of(host: Candidate, channels: int | None, sample_time_s: float) -> Observation:
    """The observation that a real candidate came from, as far as its file tells."""
    bands, frequencies = len(host.subbands), host.frequencies_mhz
    centre, width = _USUAL_MHZ, 0.0
    if frequencies is not None:
        centre = float(frequencies[0] + frequencies[-1]) / 2
        width = float(frequencies[-1] - frequencies[0]) * bands / max(bands - 1, 1)
    width = min(width or _USUAL_SHARE_OF_BAND * centre, 1.9 * centre)
    return Observation(
        centre_mhz=centre,
        bandwidth_mhz=width,
        channels=channels or max(math.ceil(width / channel_width_mhz(centre)), bands),
        duration_s=max(host.duration_s or _USUAL_DURATION_S, 20),
        sample_time_s=sample_time_s,
        parts=len(host.subints),
        bands=bands,
        bins=host.subints.shape[1],
        subint_times=tuple(host.spans.sum(axis=1) - 1),
    )


@dataclass(frozen=True)
class Background:
    """The host's data as they would look folded at another period and DM.

    Its own signal, be it interference, lucky noise or a pulsar, then comes at a new phase in each sub-integration.
    """

    host: Candidate
    fold: Folding

    cells: Floats
    """The cube or, without one, the panel that S/N is measured in, as a cube of one sub-band."""

    gains: Reals
    """How strongly the sky shows in each cell of the fold; 0 where it is zapped."""

    other_panel: Floats | None
    """Without a cube, the panel that `cells` is not."""

    @classmethod
    def of(cls, host: Candidate, fold: Folding, chance: Chance) -> "Background":
        """The host's data, scrambled and dedispersed at the DM of `fold`."""
        observation = fold.observation
        sweep = (fold.dm / fold.period_s - (host.dm or 0) / host.period_s) * observation.delays_s
        redispersed = np.rint(sweep % 1 * observation.bins).astype(np.int64)
        if host.cube:
            cells = _scrambled(host.cube.profiles, redispersed, chance)
            levels = np.sqrt(np.median(host.cube.variances, axis=0))
            typical = np.median(levels[levels > 0]) if levels.any() else 1
            gains = np.where(levels > 0, np.minimum(levels, _LOUDEST_GAIN * typical), typical)
            return cls(host, fold, cells, np.where(host.cube.variances > 0, gains, 0), None)
        subints, subbands = _levelled(host.subints), _levelled(host.subbands)
        unzapped = np.outer(subints.any(axis=1), subbands.any(axis=1)).astype(float)
        lead, other = (subints, subbands) if _leads_in_time(host) else (subbands, subints)
        cells = _scrambled(lead[:, None], np.zeros(1, np.int64), chance)
        # The other panel is a sum over what has been scrambled, so it loses the host's signal and gets the new noise.
        own = _profile(other) / (np.linalg.norm(_profile(other)) or 1)
        other = other - np.outer(other @ own, own)
        if _leads_in_time(host):
            other = turned(other[None], redispersed[None])[0]
        used = other.any(axis=1) | (len(other) < MIN_ROWS)
        other[used] += (_profile(cells[:, 0]) - _profile(other)) / math.sqrt(int(used.sum()) or 1)
        return cls(host, fold, cells, unzapped, other)

    def shape_of(self, signal: Signal) -> Shape:
        """The signal in bins, as smooth as the folding program left the noise. A panel's unit is its rows' noise."""
        signal = signal.times(self.gains)
        if self.other_panel is None:
            return [self._in_bins(signal)]
        parts, bands = (int(np.count_nonzero(self.gains.any(axis=axis))) or 1 for axis in (1, 0))
        subints = signal.in_time * (signal.gains @ signal.in_band) / math.sqrt(bands)
        subbands = signal.in_band * (signal.gains.T @ signal.in_time) / math.sqrt(parts)
        flat = np.ones((1, subints.shape[1]))
        panels = [self._in_bins(Signal(rows, flat, np.ones((len(rows), 1)))) for rows in (subints, subbands)]
        return panels if _leads_in_time(self.host) else panels[::-1]

    def snr_of(self, shape: Shape) -> float:
        """The S/N that refining would give the signal in this background, on average."""
        estimate = max(self._boxcar_snr(shape[0]), 1e-12)
        bright = refine(self.with_signal(shape, _BRIGHT_SNR / estimate, self.fold))
        # Where refining loses even that, the pulsar must not be made brighter for it.
        return estimate * max(bright.snr / _BRIGHT_SNR, _LEAST_OF_ESTIMATE)

    def with_signal(self, shape: Shape, gain: float, fold: Folding) -> Candidate:
        """The background with the signal added, as a reader would give it from a file with `fold`'s period and DM."""
        host, cube = self.host, None
        cells = self.cells + np.float32(gain) * shape[0]
        if self.other_panel is None:
            cube = _as_cube(cells)
            subints, subbands = cube.subints, cube.subbands
        else:
            lead = stretched_to_bytes(cells[:, 0])
            other = stretched_to_bytes(self.other_panel + np.float32(gain) * shape[1][:, 0])
            subints, subbands = (lead, other) if _leads_in_time(host) else (other, lead)
        profile = subints.sum(axis=0, dtype=np.float64)
        dm = None if host.dm is None else fold.dm
        return Candidate(
            subints,
            subbands,
            profile,
            fold.period_s,
            dm,
            host.frequencies_mhz,
            duration_s=host.duration_s,
            cube=cube,
            subint_spans=host.subint_spans,
        )

    def _in_bins(self, signal: Signal) -> Floats:
        silence = np.zeros((*signal.gains.shape, self.cells.shape[2] // 2 + 1), np.complex64)
        return to_cube(self.fold, silence, [signal], self._response)

    def _boxcar_snr(self, cells: Floats) -> float:
        """The S/N of the best boxcar in the plain profile, once loud cells have been weighed down."""
        profile, bins = weighted_sums(cells, self._weights)[0].sum(axis=0), cells.shape[2]
        boxcars = _boxcars(bins)
        heights = scipy.fft.irfft(boxcars * scipy.fft.rfft(profile), bins).max(axis=1)
        variances = 2 * np.abs(boxcars) ** 2 @ self._power.sum(axis=0) / bins**2
        return float(np.max(heights / np.sqrt(variances + 1e-300)))

    @cached_property
    def _weights(self) -> Floats:
        return first_weights(self.cells, _as_cube(self.cells).variances)[0]

    @cached_property
    def _power(self) -> Reals:
        """The power spectrum of each weighted row that has a phase of its own. The profile's noise has their sum."""
        if len(self.cells) < MIN_ROWS:
            rows = (self.cells * self._weights[:, :, None]).reshape(-1, self.cells.shape[2])
        else:
            rows = weighted_sums(self.cells, self._weights)[0]
        return np.abs(scipy.fft.rfft(rows.astype(float))) ** 2

    @cached_property
    def _response(self) -> Reals:
        """What the folding program has left of each harmonic.

        It shows in the fall of the noise's power beyond a quarter of the harmonics, where red noise has mostly ended.
        """
        live = self._power[self._power[:, 1:].any(axis=1), 1:]
        count = live.shape[1]
        if len(live) < MIN_ROWS or count < 8:
            return np.ones(count)
        typical = np.log(np.median(live / live.sum(axis=1, keepdims=True), axis=0) + 1e-12)
        squares = np.arange(1, count + 1) ** 2.0
        slope = np.polyfit(squares[count // 4 :], typical[count // 4 :], 1)[0]
        return np.exp(min(slope, 0) * squares / 2)


@lru_cache(maxsize=16)
def _boxcars(bins: int) -> Spectra:
    """The spectra of boxcars of many widths, less their means."""
    widths = np.unique(np.geomspace(1, bins // 2, 24).astype(int))
    return scipy.fft.rfft(np.arange(bins) < widths[:, None]) * (np.arange(bins // 2 + 1) > 0)


def _as_cube(cells: Floats) -> Cube:
    parts, bands, _ = cells.shape
    return Cube.aligned(cells, np.zeros(parts), np.zeros(bands))


def _leads_in_time(host: Candidate) -> bool:
    """Whether S/N is measured in the time–phase panel, and not in the frequency–phase one."""
    return len(host.subints) >= min(MIN_ROWS, len(host.subbands))


def _scrambled(cells: Floats, band_shifts: Integers, chance: Chance) -> Floats:
    """The cells with each sub-integration turned at random: or each cell if those are few, or else each harmonic."""
    parts, bands, bins = cells.shape
    if parts * bands < MIN_ROWS:
        spectra = scipy.fft.rfft(cells)
        return scipy.fft.irfft(spectra * np.exp(2j * np.pi * chance.random(spectra.shape)), bins).astype(np.float32)
    return turned(cells, chance.integers(bins, size=(parts, 1 if parts >= MIN_ROWS else bands)) + band_shifts)


def _levelled(panel: Floats) -> Floats:
    """The rows, each about 0 and with the same white noise. A format may have given each a gain of its own."""
    rows = panel - panel.mean(axis=1, keepdims=True, dtype=np.float64)
    steps = np.abs(np.diff(rows, axis=1)).mean(axis=1, keepdims=True)
    return (rows / np.where(steps > 0, steps, np.inf)).astype(np.float32)


def _profile(panel: Floats) -> Floats:
    """The sum of the live rows, in units of its noise."""
    return panel.sum(axis=0) / np.float32(math.sqrt(int(panel.any(axis=1).sum()) or 1))
