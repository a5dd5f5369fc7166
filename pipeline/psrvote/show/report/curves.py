"""How a fold's S/N changes with the trial DM, period and derivative and with time, worked out from its two panels."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Reals
from psrvote.candidate import DISPERSION, even_spans
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, largest, load, maximum, spread, store

_TRIALS, _PLANE_TRIALS = 81, 25
_TIME_STEPS = 480
_FEWEST_BINS, _MOST_BINS = 64, 256
_MIN_TURNS, _MAX_TURNS = 0.5, 2.0  # The smear across a panel at either end of a curve.


@dataclass(frozen=True)
class Curve:
    trials: Reals

    snr: Reals
    """Scaled to the candidate's S/N at the fold's own value, since a panel's rows have lost their weights."""


def standardised(panel: NDArray[np.number]) -> Floats:
    """The panel with each row at a mean of 0 and a variance of 1. A zapped row is all 0."""
    rows = panel - panel.mean(axis=1, keepdims=True, dtype=np.float64)
    sigmas = np.sqrt(np.einsum("rk,rk->r", rows, rows) / rows.shape[1])[:, None]
    return (rows / np.where(sigmas > 0, sigmas, np.inf)).astype(np.float32)


def dm_curve(
    subbands: NDArray[np.number], frequencies_mhz: Reals, period_s: float, dm: float, snr: float
) -> Curve | None:
    """The S/N against DM, down to zero unless that is turns away. None if the panel spans no band."""
    turns_per_dm = DISPERSION * frequencies_mhz**-2.0 / period_s
    sweep = np.ptp(turns_per_dm)
    if not (sweep > 0 and np.isfinite(dm)):
        return None
    offsets = np.linspace(-1, 1, _TRIALS) * np.clip(1.2 * abs(dm), _MIN_TURNS / sweep, _MAX_TURNS / sweep)
    return Curve(dm + offsets, _snr_when_shifted(subbands, np.outer(offsets, turns_per_dm), snr))


def spin_plane(subints: NDArray[np.number], spans: Reals, snr: float) -> Reals | None:
    """The S/N with a row for each bend and a column for each drift, from −1 to 1 turn. None for under three rows."""
    if (parts := len(subints)) < 3:
        return None
    times, turns = spans.sum(axis=1) - 1, np.linspace(-1, 1, _PLANE_TRIALS)
    delays = turns[:, None, None] * times**2 + turns[:, None] * times / 2
    return _snr_when_shifted(subints, delays.reshape(-1, parts), snr).reshape(_PLANE_TRIALS, -1)


def growth_curve(subints: NDArray[np.number], spans: Reals, duty_cycle: float, snr: float) -> Curve | None:
    """The S/N so far, against the share of the observation. A steady pulsar's follows the square root."""
    rows, bins = standardised(subints), subints.shape[1]
    if len(rows) < 2:
        return None
    width = max(round(duty_cycle * bins), 1)
    sums = np.cumsum(np.hstack([rows, rows[:, :width]]), axis=1)
    boxcars = sums[:, width:] - sums[:, :-width]
    so_far = np.cumsum(boxcars[:, boxcars.sum(axis=0).argmax()]) / np.sqrt(np.cumsum(rows.any(axis=1)).clip(1))
    grown = np.append(0, so_far) * (snr / so_far[-1] if so_far[-1] > 0 else 1)
    return Curve(spans.ravel(), np.repeat(grown, 2)[1:-1])  # It stays level across a gap.


def along_time(rows: NDArray[np.floating], spans: Reals, blank: float) -> NDArray[np.floating]:
    """The rows, repeated so that each takes its own share of the observation, with `blank` in the gaps."""
    if np.allclose(spans, even_spans(len(rows)), atol=0.1 / len(rows)):
        return rows
    times = (np.arange(_TIME_STEPS) + 0.5) / _TIME_STEPS
    row = np.searchsorted(spans[:, 0], times).clip(1) - 1
    # Rows' times are rounded to a pulse, which leaves slivers between them.
    ends_scan = np.append(spans[1:, 0], 1) - spans[:, 1] > np.median(np.ptp(spans, axis=1)) / 4
    in_gap = ends_scan[row] & (times > spans[row, 1])
    return np.where(in_gap[:, None], blank, rows[row])


def _snr_when_shifted(panel: NDArray[np.number], delays_turns: Reals, snr: float) -> Reals:
    """The best boxcar's S/N with each row of `delays_turns` taken out of the panel's rows."""
    bins = min(max(-(-panel.shape[1] // WIDTH) * WIDTH, _FEWEST_BINS), _MOST_BINS)
    rows = standardised(panel)
    if bins != rows.shape[1]:
        rows = np.fft.irfft(np.fft.rfft(rows), bins).astype(np.float32)
    best = _best_boxcars(np.tile(rows, 2), delays_turns)
    at_fold = best[len(best) // 2]
    return best * (snr / at_fold) if at_fold > 0 else best


@kernel
def _best_boxcars(twice: Floats, delays_turns: Reals) -> Reals:
    """Each trial's highest boxcar. `twice` has two turns of each row, in a whole number of vectors each."""
    bins = twice.shape[1] // 2
    best, profile, shifts = np.zeros(len(delays_turns)), np.empty(2 * bins, np.float32), np.empty(len(twice), np.int64)
    for trial in range(len(best)):
        for row in range(len(twice)):
            turns = delays_turns[trial, row]
            shifts[row] = min(max((turns - np.floor(turns)) * bins + 0.5, 0), bins)
        for k in range(0, bins, WIDTH):
            sums = spread(0)
            for row in range(len(twice)):
                sums += load(twice, (row, k + shifts[row]))
            store(profile, (k,), sums)
        width = 1
        while 2 * width <= bins:
            peaks = spread(0)
            for k in range(0, bins, WIDTH):
                peaks = maximum(peaks, load(profile, (k,)))
                store(profile, (bins + k,), load(profile, (k,)))
            best[trial] = max(best[trial], largest(peaks) / math.sqrt(width * (1 - width / bins)))
            for k in range(0, bins, WIDTH):
                store(profile, (k,), load(profile, (k,)) + load(profile, (k + width,)))
            width *= 2
    return best
