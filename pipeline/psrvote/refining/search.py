"""The search of a whole fold: its timing and its sweep in turn. `align` is the way in."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Floats, Reals
from psrvote.candidate import Panel
from psrvote.cube import turned_rows, turned_sum, weighted_sums
from psrvote.kernels.compiled import kernel
from psrvote.refining.cleaning import final_weights, first_weights
from psrvote.refining.grid import STEP, search_cube
from psrvote.refining.refocusing import refocused
from psrvote.refining.spectra import HARMONICS, MIN_ROWS, PanelSpectra, add_product, power_of, spectra_of
from psrvote.refining.sweep import Dispersion, find_sweep
from psrvote.refining.timing import find_timing
from psrvote.refining.track import (
    DRIFT,
    LEAST_GAIN,
    PLAIN_SNR,
    SECURE_SNR,
    Offsets,
    Track,
    has_moved,
    live_rows,
    turns_along,
    unfitted,
    was_searched,
)

_WORTH_A_LOOK = 25.0
"""The H statistic that noise reaches somewhere in the cube's grid about one time in ten."""

_LIT_SNR = 4.2
"""Noise reaches this at some phase in about one row in a thousand."""

_NEGLIGIBLE_SNR = 2.0
"""Bursts that hold less than this together are not worth a second search."""

_KEPT_IN_TIME = 0.85
"""The share of its S/N that the time–phase panel must keep at a new DM."""

_SAME_SIGNAL_TURNS = 0.4
"""A faint pulse that shows at the file's DM is no trace of one that is further off than this."""


class Unaligned(NamedTuple):
    """A fold at its file's values, with what it takes to move its rows."""

    profiles: Floats
    """The cube, which is empty if there is none."""

    subint_lags: Reals
    subband_lags: Reals
    timing_shapes: Reals
    dispersion: Dispersion
    basis: Floats
    low_basis: Floats


class Alignment(NamedTuple):
    """The tracks that were found, and the panels along them."""

    timing: Track
    sweep: Track
    subints: Panel
    subbands: Panel

    timed: PanelSpectra
    """Those in which the timing was found, as `swept` are for the sweep. They serve again if a panel has not moved."""

    swept: PanelSpectra
    time_focus: float
    band_focus: float


@kernel
def align(fold: Unaligned, variances: Floats, subints: Panel, subbands: Panel) -> tuple[Alignment, Floats]:
    """The fold cleaned and searched, and the weights of its cube's cells."""
    weights, bursts, any_loud, burst_snr = first_weights(fold.profiles, variances)
    if any_loud:
        subints, subbands = weighted_sums(fold.profiles, weights)
    every_row = np.empty(0, np.bool_)
    found = _search(fold, weights, subints, subbands, every_row)
    if burst_snr >= _NEGLIGIBLE_SNR:
        steady = max(found.timing.snr, found.sweep.snr) >= SECURE_SNR
        in_time, in_band = _subint_turns(fold, found.timing.offsets), _subband_turns(fold, found.sweep.offsets[0])
        weights = final_weights(fold.profiles, weights, bursts, in_time, in_band, steady)
        subints, subbands = weighted_sums(fold.profiles, weights)
        found = _search(fold, weights, subints, subbands, every_row)
    # A pulsar that is seldom on is plain across the band alone. It is timed again, in the rows that show it.
    if was_searched(found.timing) and found.timing.snr < PLAIN_SNR < found.sweep.snr - found.timing.snr / 2:
        lit, count = _lit_rows(spectra_of(found.subints, len(subints), fold.basis), found.sweep.mean, fold.basis)
        if 0 < count <= len(lit) / 2:
            found = _search(fold, weights, subints, subbands, lit)
    return found, weights


@kernel
def _search(fold: Unaligned, weights: Floats, subints: Panel, subbands: Panel, lit: Flags) -> Alignment:
    """The pulse is timed in the rows that are `lit`, or in all if that is empty."""
    if fold.profiles.size:
        return _search_cube(fold, weights, subints, subbands, lit)
    return _search_panels(fold, subints, subbands, lit)


@kernel
def _search_panels(fold: Unaligned, subints: Panel, subbands: Panel, lit: Flags) -> Alignment:
    """Each panel is straightened, and refocused as far as the other's error allows."""
    timing, timed = _timing(fold, subints, lit)
    time_focus = band_focus = 1.0
    if has_moved(timing.offsets):
        turns = _subint_turns(fold, timing.offsets)
        subints = turned_rows(subints, turns)
        subbands, band_focus = refocused(subbands, _chosen(turns, lit), timing.width)
    sweep, swept = _sweep(fold, subbands, 0.0, timing)
    if has_moved(sweep.offsets):
        turns = _subband_turns(fold, sweep.offsets[0])
        subbands = turned_rows(subbands, turns)
        subints, time_focus = refocused(subints, turns, sweep.width)
    return Alignment(timing, sweep, subints, subbands, timed, swept, time_focus, band_focus)


@kernel
def _search_cube(fold: Unaligned, weights: Floats, subints: Panel, at_files_values: Panel, lit: Flags) -> Alignment:
    """Fit the timing and the sweep in turn, since a pulsar's phase is one curve in time plus one in frequency."""
    turns, subints, timing, timed = _first_timing(fold, weights, subints, lit)
    is_last_round = False
    while True:
        subbands = at_files_values
        if has_moved(timing.offsets):
            subbands = turned_sum(fold.profiles, weights, _subint_turns(fold, timing.offsets), 0)
        sweep, swept = _sweep(fold, subbands, turns, timing)
        step = sweep.offsets[0] - turns
        if not step:
            break
        panel = turned_sum(fold.profiles, weights, _subband_turns(fold, turns + step), 1)
        if is_last_round or not was_searched(timing) or abs(step) < min(timing.width / 2, 0.05):
            turns, subints = turns + step, panel
            break
        # A true DM sharpens the pulse in time too. What only the sub-bands share is interference.
        retimed, spectra = _timing(fold, panel, lit)
        if timing.snr >= SECURE_SNR and not retimed.snr > _KEPT_IN_TIME * timing.snr:
            kept = (turns, 0.0, 0.0)
            sweep = Track(kept, sweep.spectra, sweep.mean, sweep.weights, 0.0, sweep.width, sweep.dip, unfitted(kept))
            break
        turns, subints, timing, timed, is_last_round = turns + step, panel, retimed, spectra, True
    if has_moved(timing.offsets):
        subints = turned_rows(subints, _subint_turns(fold, timing.offsets))
    if turns:
        subbands = turned_rows(subbands, _subband_turns(fold, turns))
    return Alignment(timing, sweep, subints, subbands, timed, swept, 1.0, 1.0)


@kernel
def _first_timing(
    fold: Unaligned, weights: Floats, subints: Panel, lit: Flags
) -> tuple[float, Panel, Track, PanelSpectra]:
    """The sweep to start from, the time–phase panel at that sweep, and what `_timing` gives for it."""
    timing, timed = _timing(fold, subints, lit)
    # With both period and DM wrong, neither panel need show anything.
    guess = _sweep_from_grid(fold, weights) if was_searched(timing) and timing.snr < PLAIN_SNR else 0.0
    if guess and (timing.snr < SECURE_SNR or abs(guess) <= _SAME_SIGNAL_TURNS):
        panel = turned_sum(fold.profiles, weights, _subband_turns(fold, guess), 1)
        rival, spectra = _timing(fold, panel, lit)
        if rival.snr >= max(SECURE_SNR, timing.snr + LEAST_GAIN):
            return guess, panel, rival, spectra
    return 0.0, subints, timing, timed


@kernel
def _sweep_from_grid(fold: Unaligned, weights: Floats) -> float:
    """The sweep of the best trial of period and DM together, or 0 if it could be noise or interference."""
    shapes, dm_per_turn, file_sweep = fold.dispersion
    if not dm_per_turn or fold.profiles.shape[1] < MIN_ROWS:
        return 0.0
    statistic, sweep = search_cube(fold.profiles, weights, fold.timing_shapes[DRIFT], shapes[0], fold.low_basis)
    return sweep if statistic > _WORTH_A_LOOK and abs(file_sweep + sweep) > STEP / 2 else 0.0


@kernel
def _timing(fold: Unaligned, subints: Panel, lit: Flags) -> tuple[Track, PanelSpectra]:
    source = spectra_of(_only_lit(subints, lit) if len(lit) else subints, len(subints), fold.basis)
    return find_timing(live_rows(source, fold.timing_shapes, fold.subint_lags)), source


@kernel
def _sweep(fold: Unaligned, subbands: Panel, start: float, timing: Track) -> tuple[Track, PanelSpectra]:
    source = spectra_of(subbands, len(subbands), fold.basis)
    rows = live_rows(source, fold.dispersion.shapes, fold.subband_lags)
    return find_sweep(rows, fold.dispersion, start, timing), source


@kernel
def _subint_turns(fold: Unaligned, offsets: Offsets) -> Reals:
    """How far to move each sub-integration. At the file's values they stay where its format has put them."""
    lags = fold.subint_lags
    return turns_along(fold.timing_shapes, offsets, lags) if has_moved(offsets) else np.zeros(len(lags))


@kernel
def _subband_turns(fold: Unaligned, sweep: float) -> Reals:
    lags = fold.subband_lags
    return turns_along(fold.dispersion.shapes, (sweep, 0.0, 0.0), lags) if sweep else np.zeros(len(lags))


@kernel
def _lit_rows(subints: PanelSpectra, pulse: Floats, basis: Floats) -> tuple[Flags, int]:
    """Which sub-integrations plainly show this pulse at some phase, and how many those are."""
    size = 0.0
    for h in range(HARMONICS):
        size += power_of(pulse, h)
    bins, lit, count = subints.panel.shape[1], np.zeros(len(subints.panel), np.bool_), 0
    for row in range(len(subints.spectra)):
        product, likeness = np.zeros(2 * HARMONICS, np.float32), -np.inf
        add_product(product, subints.spectra[row], pulse, -1.0)
        for k in range(basis.shape[1]):  # Each bin of the first half turn, with its mirror image.
            even = odd = 0.0
            for h in range(HARMONICS):
                even, odd = even + product[h] * basis[0, k, h], odd + product[HARMONICS + h] * basis[1, k, h]
            likeness = max(likeness, (even + abs(odd)) * (2 if 2 * (k + 1) == bins else 1))
        if likeness * bins / math.sqrt(2 * size) > _LIT_SNR:
            lit[int(subints.places[row])], count = True, count + 1
    return lit, count


@kernel
def _only_lit(subints: Panel, lit: Flags) -> Panel:
    panel = np.empty_like(subints)
    for row in range(len(panel)):
        for k in range(panel.shape[1]):
            panel[row, k] = subints[row, k] if lit[row] else 0
    return panel


@kernel
def _chosen(turns: Reals, lit: Flags) -> Reals:
    chosen, count = np.empty(len(turns)), 0
    for row in range(len(turns)):
        chosen[count] = turns[row]
        count += not len(lit) or lit[row]
    return chosen[:count]
