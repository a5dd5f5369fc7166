"""The search for a fold's errors: drift, bend and jerk in time, and sweep across the band. All are in turns.

`find_timing` and `find_sweep` search one panel each. `search_panels` and `search_cleaned` use both on a whole fold.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from psrvote.arrays import Flags, Floats, Reals
from psrvote.candidate import Panel
from psrvote.cube import Cube, turned_rows, turned_sum, weighted_sums
from psrvote.refining import cleaning
from psrvote.refining.grid import STEP, low_basis, scan, search_cube, search_panel, without_undispersed
from psrvote.refining.snr import measure_snr
from psrvote.refining.spectra import HARMONICS, MIN_ROWS, harmonics_in, standard_rows
from psrvote.refining.track import LEAST_GAIN, PLAIN_SNR, SECURE_SNR, WORTH_A_SCAN, LiveRows, Track

DRIFT, BEND, JERK = range(3)
"""The terms of `timing_shapes`."""

_WORTH_A_LOOK_IN_PANEL, _WORTH_A_LOOK_IN_CUBE = 18.0, 25.0
"""The H statistic that noise reaches somewhere in the grid about one time in ten."""

_PULSE_LIKE = 0.7
"""The deepest dip, against its peak, of a profile that is one positive pulse."""

_JERK_SIGMAS, _JERK_ROWS = 4.0, 8
_JERKS = (-1.0, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0)

_LONG_GAP = 8
"""So many times the usual step between two rows."""

_SHORT_SCAN = 1 / 3
"""The share of the observation under which the usual search covers too little drift within a scan."""

_SURE_TURNS = 1 / 6
"""The error at which the nearest whole number of turns is the right one at 3σ."""

_LIT_SNR = 4.2
"""Noise reaches this at some phase in about one row in a thousand."""

_NEGLIGIBLE_SNR = 2.0
"""Bursts that hold less than this together are not worth a second search."""

_KEPT_IN_TIME = 0.85
"""The share of its S/N that the time–phase panel must keep at a new DM."""

_SAME_SIGNAL_TURNS = 0.4
"""A faint pulse that shows at the file's DM is no trace of one that is further off than this."""


@dataclass(slots=True)
class Dispersion:
    """What the search needs to know of the band."""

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

    weights: Panel | None = None
    """Of a cube's cells."""


Search = Callable[[Flags | None], Alignment]
"""A fold's search. It takes the sub-integrations to time the pulse in, or None for all."""


def timing_shapes(spans: Reals) -> Reals:
    """How late each sub-integration is for one turn of drift, of bend and of jerk. None moves the mean phase."""
    times = spans[:, 0] + spans[:, 1] - 1
    return np.array([times / 2, times**2 - 1 / 3, times**3 - 0.6 * times])


@cache
def no_lags(rows: int) -> Reals:
    return np.zeros(rows)


def find_timing(subints: Panel, shapes: Reals, lags: Reals, lit: Flags | None) -> Track | None:
    """The drift, bend and jerk of the time–phase panel, or of its `lit` rows. None if it cannot be searched."""
    rows = LiveRows.of(subints if lit is None else subints * lit[:, None], shapes, lags)
    if rows is None:
        return None
    home = rows.at(np.zeros(3))  # At the file's values.
    track = rows.scanned(rows.fitted(home, terms=2), DRIFT, terms=2)
    statistic, drift, bend = search_panel(home.spectra, home.weights, rows.shapes[DRIFT])
    if (
        statistic > _WORTH_A_LOOK_IN_PANEL
        and abs(drift - track.offsets[DRIFT]) + abs(bend - track.offsets[BEND]) > STEP
    ):
        track = rows.better(track, np.array([drift, bend, 0]), terms=2)
    within = _within_scans(rows.shapes[DRIFT])
    if 0 < np.ptp(within) < _SHORT_SCAN * np.ptp(rows.shapes[DRIFT]):
        return _across_gaps(rows, track, home, within)
    if track.snr < SECURE_SNR or len(track.spectra) < _JERK_ROWS:
        return track
    bent = rows.scanned(track, BEND, terms=2)
    if bent is not track:
        track = rows.scanned(bent, DRIFT, terms=2)
    return _with_jerk(rows, track, home, statistic)


def _within_scans(times: Reals) -> Reals:
    """Each row's time from the middle of its scan, which is a run of rows with no long gap."""
    steps = np.diff(times)
    scans = np.append(0, np.cumsum(steps > _LONG_GAP * np.median(steps)))
    return times - (np.bincount(scans, times) / np.bincount(scans))[scans]


def _across_gaps(rows: LiveRows, track: Track, home: Track, within: Reals) -> Track:
    """The track through short scans that lie far apart. A small slope in each is many turns between them."""
    length = np.ptp(within)
    _, slope = scan(home.spectra, home.weights, within / length)
    guess = rows.at(np.array([slope / length, 0, 0]))
    _, step = scan(guess.spectra, home.weights, rows.shapes[DRIFT])
    track = rows.better(track, np.array([slope / length + step, 0, 0]), terms=2)
    if track.covariance is None:
        return track
    # Unless the scans' own slope counts the turns between them, the period is known only as well as that slope.
    alone = track.covariance[DRIFT, DRIFT] * rows.shapes[DRIFT].var() / within.var()
    if alone > _SURE_TURNS**2:
        track.covariance[DRIFT, DRIFT] = alone
    return track


def _with_jerk(rows: LiveRows, track: Track, home: Track, statistic: float) -> Track:
    """The track with a jerk too, if the rows call for one.

    A little jerk shows in the fit. More leaves part of the pulse off the track, and must beat the grid's `statistic`.
    """
    best, covariance, _ = rows.fit(track, terms=3)
    if best[JERK] ** 2 > _JERK_SIGMAS**2 * covariance[JERK, JERK]:
        track = rows.fitted(rows.at(best), terms=3)
    if not rows.stray(track):
        return track
    with_jerk, *offsets = max(
        (*search_panel(rows.at(np.array([0, 0, jerk])).spectra, home.weights, rows.shapes[DRIFT]), jerk)
        for jerk in _JERKS
    )
    if with_jerk < statistic + WORTH_A_SCAN:
        return track
    jerked = rows.better(track, np.array(offsets), terms=3)
    return jerked if jerked.snr > track.snr + 2 * LEAST_GAIN else track


def find_sweep(
    subbands: Panel, lags: Reals, dispersion: Dispersion | None, start: float, timing: Track | None
) -> Track | None:
    """The turns by which the lowest sub-band still lags the highest. None if the panel cannot be searched."""
    if dispersion is None:
        return None
    rows = LiveRows.of(subbands, dispersion.shares[None], lags)
    if rows is None:
        return None
    home = rows.at(np.array([start]))
    track = rows.fitted(home, terms=1)
    if _is_drawn_to_zero(track, start, dispersion, timing):
        track = home
    dispersed = without_undispersed(track.spectra, rows.shapes[0], dispersion.file_sweep + track.offsets.item())
    rival = rows.scanned(track, 0, terms=1, spectra=dispersed)
    if rival is track and rows.stray(track):  # A pulsar near zero DM has gone with the interference.
        rival = rows.scanned(track, 0, terms=1)
    return track if rival is track or _is_drawn_to_zero(rival, start, dispersion, timing) else rival


def _is_drawn_to_zero(sweep: Track, start: float, dispersion: Dispersion, timing: Track | None) -> bool:
    """Whether the sweep has left a pulsar for interference, which is strongest at zero DM or near it."""
    if sweep.covariance is None:
        return False
    moved, left = abs(sweep.offsets.item() - start), abs(dispersion.file_sweep + sweep.offsets.item())
    in_time = timing.width if timing and timing.snr >= SECURE_SNR else math.inf
    if moved < min(sweep.width, in_time) / 2:
        return False
    # A pulse that was sharp in time at the old DM was not so far from its own.
    if sweep.dip > _PULSE_LIKE or moved > 3 * in_time:
        return left < max(moved if in_time == math.inf else moved / 5, sweep.width / 6)
    return left < max(3 * math.sqrt(sweep.covariance.item()), sweep.width / 6)


def lit_rows(subints: Panel, sweep: Track) -> Flags:
    """Which sub-integrations plainly show the pulse of the frequency–phase panel, at any phase."""
    rows, numbers = standard_rows(subints, len(subints))
    bins, count = subints.shape[1], harmonics_in(subints.shape[1])
    pulse = np.append(0, sweep.mean[:count] + 1j * sweep.mean[HARMONICS : HARMONICS + count])
    likeness = np.fft.irfft(np.fft.rfft(rows)[:, : count + 1] * pulse.conj(), bins).max(axis=1)
    snr = likeness * bins / math.sqrt(2) / np.linalg.norm(pulse)
    return np.isin(np.arange(len(subints)), numbers[snr > _LIT_SNR])


def search_panels(
    subints: Panel, subbands: Panel, shapes: Reals, dispersion: Dispersion | None, lit: Flags | None
) -> Alignment:
    """Search a fold that has no cube. Each panel is straightened, and refocused as far as the other's error allows."""
    timing = find_timing(subints, shapes, no_lags(len(subints)), lit)
    time_focus = band_focus = 1.0
    if timing and timing.moved:
        turns = timing.offsets @ shapes
        subints = turned_rows(subints, turns)
        subbands, band_focus = _refocused(subbands, turns if lit is None else turns[lit], timing.width)
    sweep = find_sweep(subbands, no_lags(len(subbands)), dispersion, 0.0, timing)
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
    _, before, duty_cycle, _ = measure_snr(panel, False)
    _, after, _, _ = measure_snr(refocused, False)
    # A sharp pulse was never smeared: the file made its panels at different values.
    if before > max(1.1 * after, SECURE_SNR) and duty_cycle < np.ptp(turns) / 2:
        return panel, 1.0
    return refocused, float(np.sqrt(np.average(np.abs(smear[1:]) ** 2, weights=power)))


def search_cleaned(cube: Cube, shapes: Reals, dispersion: Dispersion | None) -> tuple[Search, Alignment]:
    """The search of a cube with its final weights, and what that finds."""
    weights, bursts, any_loud, burst_snr = cleaning.first_weights(cube.profiles, cube.variances)
    panels = weighted_sums(cube.profiles, weights) if any_loud else (cube.subints, cube.subbands)
    search = _CubeSearch(cube, weights, shapes, dispersion, *panels)
    found = search.run(None)
    if burst_snr < _NEGLIGIBLE_SNR:
        return search.run, found
    steady = any(track and track.snr >= SECURE_SNR for track in (found.timing, found.sweep))
    turns = search.subint_turns(found.timing), search.subband_turns(_turns_of(found.sweep))
    weights = cleaning.final_weights(cube, weights, bursts, *turns, steady)
    search = _CubeSearch(cube, weights, shapes, dispersion, *weighted_sums(cube.profiles, weights))
    return search.run, search.run(None)


@dataclass(slots=True)
class _CubeSearch:
    """The search of a cube whose cells have these weights."""

    cube: Cube
    weights: Floats
    shapes: Reals
    dispersion: Dispersion | None

    subints: Panel
    """With these weights, and at the file's values."""

    subbands: Panel

    def run(self, lit: Flags | None) -> Alignment:
        """Fit the timing and the sweep in turn, since a pulsar's phase is one curve in time plus one in frequency."""
        turns, subints, timing = self._first_timing(lit)
        for is_last_round in (False, True):
            subbands = self._subbands(timing)
            sweep = find_sweep(subbands, self.cube.subband_lags, self.dispersion, turns, timing)
            step = _turns_of(sweep) - turns
            if not step:
                break
            panel = self._subints(turns + step)
            if is_last_round or timing is None or abs(step) < min(timing.width / 2, 0.05):
                turns, subints = turns + step, panel
                break
            # A true DM sharpens the pulse in time too. What only the sub-bands share is interference.
            retimed = find_timing(panel, self.shapes, self.cube.subint_lags, lit)
            if timing.snr >= SECURE_SNR and not (retimed and retimed.snr > _KEPT_IN_TIME * timing.snr):
                if sweep:
                    sweep = sweep._replace(offsets=np.array([turns]), best=None, covariance=None, snr=0.0)
                break
            turns, subints, timing = turns + step, panel, retimed
        if timing and timing.moved:
            subints = turned_rows(subints, self.subint_turns(timing))
        if turns:
            subbands = turned_rows(subbands, self.subband_turns(turns))
        return Alignment(timing, sweep, subints, subbands, weights=self.weights)

    def _first_timing(self, lit: Flags | None) -> tuple[float, Panel, Track | None]:
        """The sweep to start from, the time–phase panel at that sweep, and its timing."""
        timing = find_timing(self.subints, self.shapes, self.cube.subint_lags, lit)
        # With both period and DM wrong, neither panel need show anything.
        guess = self._sweep_from_grid() if timing and timing.snr < PLAIN_SNR else 0.0
        if timing and guess and (timing.snr < SECURE_SNR or abs(guess) <= _SAME_SIGNAL_TURNS):
            panel = self._subints(guess)
            rival = find_timing(panel, self.shapes, self.cube.subint_lags, lit)
            if rival and rival.snr >= max(SECURE_SNR, timing.snr + LEAST_GAIN):
                return guess, panel, rival
        return 0.0, self.subints, timing

    def subint_turns(self, timing: Track | None) -> Reals:
        """How far to move each sub-integration. At the file's values they stay where its format has put them."""
        lags = self.cube.subint_lags
        if timing and timing.moved:
            return lags + timing.offsets @ self.shapes
        return no_lags(len(lags))

    def subband_turns(self, sweep: float) -> Reals:
        lags = self.cube.subband_lags
        if sweep and self.dispersion:
            return lags + sweep * self.dispersion.shares
        return no_lags(len(lags))

    def _subints(self, sweep: float) -> Panel:
        return turned_sum(self.cube.profiles, self.weights, self.subband_turns(sweep), 1)

    def _subbands(self, timing: Track | None) -> Panel:
        if timing and timing.moved:
            return turned_sum(self.cube.profiles, self.weights, self.subint_turns(timing), 0)
        return self.subbands

    def _sweep_from_grid(self) -> float:
        """The sweep of the best trial of period and DM together, or 0 if it could be noise or interference."""
        _, bands, bins = self.cube.profiles.shape
        if self.dispersion is None or bands < MIN_ROWS:
            return 0.0
        times, basis = self.shapes[DRIFT], low_basis(bins)
        statistic, sweep = search_cube(self.cube.profiles, self.weights, times, self.dispersion.shares, basis)
        undispersed = abs(self.dispersion.file_sweep + sweep) <= STEP / 2
        return sweep if statistic > _WORTH_A_LOOK_IN_CUBE and not undispersed else 0.0


def _turns_of(sweep: Track | None) -> float:
    return sweep.offsets.item() if sweep else 0.0
