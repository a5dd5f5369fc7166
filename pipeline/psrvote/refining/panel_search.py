"""The search of a fold that has only its two panels."""

import numpy as np

from psrvote.arrays import Flags, Reals
from psrvote.candidate import Panel
from psrvote.cube import turned_rows
from psrvote.refining.snr import measure_snr
from psrvote.refining.terms import Alignment, Dispersion, find_sweep, find_timing, no_lags, timing_shapes
from psrvote.refining.track import SECURE_SNR


def search_panels(subints: Panel, subbands: Panel, dispersion: Dispersion | None, lit: Flags | None) -> Alignment:
    """Each panel is straightened by itself, and then brought into focus as far as the other's error allows."""
    timing = find_timing(subints, no_lags(len(subints)), lit)
    time_focus = band_focus = 1.0
    if timing and timing.moved:
        turns = timing.offsets @ timing_shapes(len(subints))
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
    (_, before, duty_cycle, _), (_, after, _, _) = measure_snr(panel, False), measure_snr(refocused, False)
    # A sharp pulse was never smeared: the file made its panels at different values.
    if before > max(1.1 * after, SECURE_SNR) and duty_cycle < np.ptp(turns) / 2:
        return panel, 1.0
    return refocused, float(np.sqrt(np.average(np.abs(smear[1:]) ** 2, weights=power)))
