"""How a fold's S/N changes with the trial DM and period, worked out from its two panels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.candidate import DISPERSION

_TRIALS = 81
_MAX_BINS = 256
_MIN_TURNS, _MAX_TURNS = 0.5, 2.0  # The smear across a panel at either end of a curve.


@dataclass(frozen=True)
class Curve:
    trials: Reals

    snr: Reals
    """Scaled to the candidate's S/N at the fold's own value, since a panel's rows have lost their weights."""


def standardised(panel: NDArray[np.number]) -> Reals:
    """Each row with a mean of 0 and a variance of 1. A zapped row is all 0."""
    rows = panel - panel.mean(axis=1, keepdims=True, dtype=np.float64)
    spread = rows.std(axis=1, keepdims=True)
    return np.divide(rows, spread, out=np.zeros_like(rows), where=spread > 0)


def dm_curve(
    subbands: NDArray[np.number], frequencies_mhz: Reals, period_s: float, dm: float, snr: float
) -> Curve | None:
    """Reaches down to zero DM unless that is turns away. None if the panel spans no band."""
    turns_per_dm = DISPERSION * frequencies_mhz**-2.0 / period_s
    sweep = np.ptp(turns_per_dm)
    if not (sweep > 0 and np.isfinite(dm)):
        return None
    offsets = np.linspace(-1, 1, _TRIALS) * np.clip(1.2 * abs(dm), _MIN_TURNS / sweep, _MAX_TURNS / sweep)
    return Curve(dm + offsets, _snr_when_shifted(subbands, np.outer(offsets, turns_per_dm), snr))


def drift_curve(subints: NDArray[np.number], snr: float) -> Curve | None:
    """Against the turns that a change of period adds over the observation. None for one row."""
    if len(subints) < 2:
        return None
    drifts = np.linspace(-1, 1, _TRIALS)
    return Curve(drifts, _snr_when_shifted(subints, np.outer(drifts, np.arange(len(subints)) / len(subints)), snr))


def _snr_when_shifted(panel: NDArray[np.number], delays_turns: Reals, snr: float) -> Reals:
    """The best boxcar's S/N with each row of `delays_turns` taken out of the panel's rows."""
    bins = min(panel.shape[1], _MAX_BINS)
    spectra = np.fft.rfft(standardised(panel))[:, : bins // 2 + 1]
    step = np.exp(2j * np.pi * delays_turns)
    ramp, summed = np.ones_like(step), np.empty((len(step), spectra.shape[1]), complex)
    for harmonic, amplitudes in enumerate(spectra.T):
        summed[:, harmonic] = ramp @ amplitudes
        ramp *= step
    running = np.cumsum(np.tile(np.fft.irfft(summed, bins), 2), axis=1)
    widths = {round(width) for width in np.geomspace(1, bins // 2, 12)}
    heights = [(running[:, w : w + bins] - running[:, :bins]).max(axis=1) / np.sqrt(w * (1 - w / bins)) for w in widths]
    best = np.max(heights, axis=0)
    at_fold = best[len(best) // 2]
    return best * (snr / at_fold) if at_fold > 0 else best
