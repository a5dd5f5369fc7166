"""The search of a whole fold, which has a cube or only its two panels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from psrvote.arrays import Flags, Floats, Reals
from psrvote.candidate import Panel
from psrvote.cube import Cube, turned_rows, turned_sum, weighted_sums
from psrvote.refining import cleaning
from psrvote.refining.grid import STEP, low_basis, search_cube
from psrvote.refining.snr import measure_snr
from psrvote.refining.track import (
    DRIFT,
    LEAST_GAIN,
    SECURE_SNR,
    Rows,
    Track,
    find_sweep,
    find_timing,
    lit_rows,
    timing_shapes,
)
from psrvote.spectra import MIN_ROWS

_NEGLIGIBLE_SNR, _PLAIN_SNR = 2.0, 10.0
_WORSE = 0.85

_SAME_SIGNAL_TURNS = 0.4
"""A faint pulse that shows at the file's DM is no trace of one that is further off than this."""

_WORTH_A_LOOK = 25.0
"""An H statistic that noise reaches somewhere in a cube's grid about one time in ten."""


@dataclass(slots=True)
class Dispersion:
    shares: Reals
    """How late each sub-band is for one turn of sweep across the band: from ½ for the lowest to −½."""

    file_sweep: float
    """The turns of sweep that the file's DM took out."""


@dataclass(slots=True)
class Alignment:
    """The tracks that were found, where a panel could be searched, and the panels along them."""

    timing: Track | None
    sweep: Track | None
    subints: Panel
    subbands: Panel

    time_focus: float = 1.0
    band_focus: float = 1.0


_Search = Callable[[Flags | None], Alignment]
"""Takes the sub-integrations to time the pulse in, or None for all."""


def align(subints: Panel, subbands: Panel, cube: Cube | None, dispersion: Dispersion | None) -> Alignment:
    """The fold, cleaned if it has a cube, along the best track."""
    search: _Search = partial(_search_panels, subints, subbands, dispersion)
    if cube is None:
        found = search(None)
    else:
        search, found = _cleaned(cube, dispersion)
    # A pulsar that is seldom on is plain across the band alone. It is timed again, in the rows that show it.
    if found.timing and found.sweep and found.timing.snr < _PLAIN_SNR < found.sweep.snr - found.timing.snr / 2:
        lit = lit_rows(found.subints, found.sweep)
        if 0 < lit.sum() <= len(lit) / 2:
            return search(lit)
    return found


def _search_panels(subints: Panel, subbands: Panel, dispersion: Dispersion | None, lit: Flags | None) -> Alignment:
    """Each panel is straightened by itself, and then brought into focus as far as the other's error allows."""
    timing = _timing(subints, _no_lags(len(subints)), lit)
    time_focus = band_focus = 1.0
    if timing and timing.moved:
        turns = timing.offsets @ timing_shapes(len(subints))
        subints = turned_rows(subints, turns)
        subbands, band_focus = _refocused(subbands, turns if lit is None else turns[lit], timing.width)
    sweep = _sweep(subbands, _no_lags(len(subbands)), dispersion, 0.0, timing)
    if sweep and dispersion and sweep.moved:
        turns = sweep.offsets[0] * dispersion.shares
        subbands = turned_rows(subbands, turns)
        subints, time_focus = _refocused(subints, turns, sweep.width)
    return Alignment(timing, sweep, subints, subbands, time_focus, band_focus)


def _refocused(panel: Panel, turns: Reals, width: float) -> tuple[Panel, float]:
    """A panel that was summed over these delays, with the phases of its harmonics restored; and the S/N it has kept.

    Their amplitudes cannot be restored without raising the noise.
    """
    if abs(turns[0]) + abs(turns[len(turns) // 2]) + abs(turns[-1]) < width:
        return panel, 1.0
    orders = np.arange(panel.shape[1] // 2 + 1)
    smear = np.exp(-2j * np.pi * np.outer(orders, turns)).mean(axis=1)
    power = np.sinc(orders[1:] * width) ** 2
    spectra = np.fft.rfft(panel - panel[:, :1]) * np.exp(-1j * np.angle(smear))
    refocused = np.fft.irfft(spectra, panel.shape[1]).astype(np.float32, order="C")
    (_, before, duty_cycle, _), (_, after, _, _) = measure_snr(panel, False), measure_snr(refocused, False)
    # A sharp pulse was never smeared: the file made its panels at different values.
    if before > max(1.1 * after, SECURE_SNR) and duty_cycle < np.ptp(turns) / 2:
        return panel, 1.0
    return refocused, float(np.sqrt(np.average(np.abs(smear[1:]) ** 2, weights=power)))


def _cleaned(cube: Cube, dispersion: Dispersion | None) -> tuple[_Search, Alignment]:
    """The search of a cube with its final weights, and what that finds."""
    weights, bursts, any_loud, burst_snr = cleaning.first_weights(cube.profiles, cube.variances)
    panels = weighted_sums(cube.profiles, weights) if any_loud else (cube.subints, cube.subbands)
    search = _CubeSearch(cube, weights, dispersion, *panels)
    found = search.run(None)
    if burst_snr < _NEGLIGIBLE_SNR:
        return search.run, found
    steady = any(track and track.snr >= SECURE_SNR for track in (found.timing, found.sweep))
    turns = search.subint_turns(found.timing), search.subband_turns(_turns_of(found.sweep))
    weights = cleaning.final_weights(cube, weights, bursts, *turns, steady)
    search = _CubeSearch(cube, weights, dispersion, *weighted_sums(cube.profiles, weights))
    return search.run, search.run(None)


@dataclass(slots=True)
class _CubeSearch:
    cube: Cube
    weights: Floats
    dispersion: Dispersion | None

    subints: Panel
    """With these weights, and at the file's values."""

    subbands: Panel

    def run(self, lit: Flags | None) -> Alignment:
        """A pulsar's phase is one curve in time plus one in frequency, so each can be fitted in turn."""
        turns, subints = 0.0, self.subints
        timing = _timing(subints, self.cube.subint_lags, lit)
        # With both period and DM wrong, neither panel need show anything.
        guess = self._sweep_from_grid() if timing and timing.snr < _PLAIN_SNR else 0.0
        if timing and guess and (timing.snr < SECURE_SNR or abs(guess) <= _SAME_SIGNAL_TURNS):
            rival = _timing(panel := self._subints(guess), self.cube.subint_lags, lit)
            if rival and rival.snr >= max(SECURE_SNR, timing.snr + LEAST_GAIN):
                turns, subints, timing = guess, panel, rival
        for again in (False, True):
            subbands = self._subbands(timing)
            sweep = _sweep(subbands, self.cube.subband_lags, self.dispersion, turns, timing)
            if not (step := _turns_of(sweep) - turns):
                break
            panel = self._subints(turns + step)
            if again or timing is None or abs(step) < min(timing.width / 2, 0.05):
                turns, subints = turns + step, panel
                break
            # A true DM sharpens the pulse in time too. What only the sub-bands share is interference.
            retimed = _timing(panel, self.cube.subint_lags, lit)
            if timing.snr >= SECURE_SNR and not (retimed and retimed.snr > _WORSE * timing.snr):
                sweep = sweep and sweep._replace(offsets=np.array([turns]), best=None, covariance=None, snr=0.0)
                break
            turns, subints, timing = turns + step, panel, retimed
        if timing and timing.moved:
            subints = turned_rows(subints, self.subint_turns(timing))
        if turns:
            subbands = turned_rows(subbands, self.subband_turns(turns))
        return Alignment(timing, sweep, subints, subbands)

    def subint_turns(self, timing: Track | None) -> Reals:
        lags = self.cube.subint_lags
        return lags + timing.offsets @ timing_shapes(len(lags)) if timing and timing.moved else _no_lags(len(lags))

    def subband_turns(self, sweep: float) -> Reals:
        lags = self.cube.subband_lags
        return lags + sweep * self.dispersion.shares if sweep and self.dispersion else _no_lags(len(lags))

    def _subints(self, sweep: float) -> Panel:
        return turned_sum(self.cube.profiles, self.weights, self.subband_turns(sweep), 1)

    def _subbands(self, timing: Track | None) -> Panel:
        if not (timing and timing.moved):
            return self.subbands
        return turned_sum(self.cube.profiles, self.weights, self.subint_turns(timing), 0)

    def _sweep_from_grid(self) -> float:
        parts, bands, bins = self.cube.profiles.shape
        if self.dispersion is None or bands < MIN_ROWS:
            return 0.0
        times, basis = timing_shapes(parts)[DRIFT], low_basis(bins)
        statistic, sweep = search_cube(self.cube.profiles, self.weights, times, self.dispersion.shares, basis)
        undispersed = abs(self.dispersion.file_sweep + sweep) <= STEP / 2
        return sweep if statistic > _WORTH_A_LOOK and not undispersed else 0.0


def _timing(subints: Panel, lags: Reals, lit: Flags | None) -> Track | None:
    rows = Rows.of(subints if lit is None else subints * lit[:, None], timing_shapes(len(subints)), lags)
    return find_timing(rows) if rows else None


def _sweep(
    subbands: Panel, lags: Reals, dispersion: Dispersion | None, start: float, timing: Track | None
) -> Track | None:
    if dispersion is None or (rows := Rows.of(subbands, dispersion.shares[None], lags)) is None:
        return None
    return find_sweep(rows, start, dispersion.file_sweep, timing)


def _turns_of(sweep: Track | None) -> float:
    return sweep.offsets.item() if sweep else 0.0


@cache
def _no_lags(rows: int) -> Reals:
    return np.zeros(rows)
