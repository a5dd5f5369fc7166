"""The search of a fold that has a cube."""

from dataclasses import dataclass

import numpy as np

from psrvote.arrays import Flags, Floats, Reals
from psrvote.candidate import Panel
from psrvote.cube import Cube, turned_rows, turned_sum, weighted_sums
from psrvote.refining import cleaning
from psrvote.refining.grid import STEP, low_basis, search_cube
from psrvote.refining.spectra import MIN_ROWS
from psrvote.refining.terms import DRIFT, Alignment, Dispersion, Search, find_sweep, find_timing, no_lags, timing_shapes
from psrvote.refining.track import LEAST_GAIN, PLAIN_SNR, SECURE_SNR, Track

_NEGLIGIBLE_SNR = 2.0
"""Bursts that hold less than this together are not worth a second search."""

_WORSE = 0.85

_SAME_SIGNAL_TURNS = 0.4
"""A faint pulse that shows at the file's DM is no trace of one that is further off than this."""

_WORTH_A_LOOK = 25.0
"""An H statistic that noise reaches somewhere in a cube's grid about one time in ten."""


def search_cleaned(cube: Cube, dispersion: Dispersion | None) -> tuple[Search, Alignment]:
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
        timing = find_timing(subints, self.cube.subint_lags, lit)
        # With both period and DM wrong, neither panel need show anything.
        guess = self._sweep_from_grid() if timing and timing.snr < PLAIN_SNR else 0.0
        if timing and guess and (timing.snr < SECURE_SNR or abs(guess) <= _SAME_SIGNAL_TURNS):
            rival = find_timing(panel := self._subints(guess), self.cube.subint_lags, lit)
            if rival and rival.snr >= max(SECURE_SNR, timing.snr + LEAST_GAIN):
                turns, subints, timing = guess, panel, rival
        for again in (False, True):
            subbands = self._subbands(timing)
            sweep = find_sweep(subbands, self.cube.subband_lags, self.dispersion, turns, timing)
            if not (step := _turns_of(sweep) - turns):
                break
            panel = self._subints(turns + step)
            if again or timing is None or abs(step) < min(timing.width / 2, 0.05):
                turns, subints = turns + step, panel
                break
            # A true DM sharpens the pulse in time too. What only the sub-bands share is interference.
            retimed = find_timing(panel, self.cube.subint_lags, lit)
            if timing.snr >= SECURE_SNR and not (retimed and retimed.snr > _WORSE * timing.snr):
                sweep = sweep and sweep._replace(offsets=np.array([turns]), best=None, covariance=None, snr=0.0)
                break
            turns, subints, timing = turns + step, panel, retimed
        if timing and timing.moved:
            subints = turned_rows(subints, self.subint_turns(timing))
        if turns:
            subbands = turned_rows(subbands, self.subband_turns(turns))
        return Alignment(timing, sweep, subints, subbands, weights=self.weights)

    def subint_turns(self, timing: Track | None) -> Reals:
        lags = self.cube.subint_lags
        return lags + timing.offsets @ timing_shapes(len(lags)) if timing and timing.moved else no_lags(len(lags))

    def subband_turns(self, sweep: float) -> Reals:
        lags = self.cube.subband_lags
        return lags + sweep * self.dispersion.shares if sweep and self.dispersion else no_lags(len(lags))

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


def _turns_of(sweep: Track | None) -> float:
    return sweep.offsets.item() if sweep else 0.0
