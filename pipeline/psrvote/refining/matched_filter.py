"""The boxcar that fits a profile best, whatever the colour of its noise."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, largest, load, load_reversed, maximum, on_stack, spread, store, total
from psrvote.refining.spectra import HARMONICS, add_product, delay_spectrum, spare_spectrum

PHASES = 256
_HALF, _QUARTER = PHASES // 2, PHASES // 4
_WIDTHS = np.array([1, 3, 5, 7, 10, 14, 20, 28, 40, 56, 80, 112])  # Of the boxcars, in phases.
# 1 at the phases where each may start. A wide one takes longer steps.
_TRIED = (np.arange(PHASES) % (1 + _WIDTHS[:, None] // 6) == 0).astype(np.float32)
_ORDERS = np.arange(1, HARMONICS + 1)
# The spectrum of each boxcar, centred on phase 0.
_BOXCARS = (np.sin(np.pi * np.outer(_WIDTHS, _ORDERS) / PHASES) / np.sin(np.pi * _ORDERS / PHASES)).astype(np.float32)
# The harmonics' cosines and sines over the first quarter of a turn, one vector of phases at a time.
_ANGLES = 2 * np.pi * (np.arange(_QUARTER).reshape(-1, 1, WIDTH) + 0.5) * _ORDERS[:, None] / PHASES
_WAVES = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=2).astype(np.float32)

spare_profile, _spare_sums = on_stack(PHASES), on_stack(PHASES + _HALF + 1)


class Pulse(NamedTuple):
    """The boxcar that fits a profile best."""

    snr: float
    duty_cycle: float
    dip_snr: float
    """The S/N of the best negative boxcar."""

    spectrum: Floats
    """The boxcar at its fitted height and phase."""


@kernel
def in_phase(spectrum: Floats, weights: Floats, profile: Floats) -> float:
    """Fill in the weighted profile at `PHASES` phases, and return the phase of the first.

    The grid is tied to the fundamental, so that it turns with the pulse.
    """
    origin = -math.atan2(spectrum[HARMONICS], spectrum[0]) / (2 * math.pi)
    spike, turned = spare_spectrum(), spare_spectrum()
    delay_spectrum(origin, spike)
    add_product(turned, spectrum, spike, -1.0)
    for h in range(HARMONICS):
        turned[h] *= weights[h]
        turned[HARMONICS + h] *= weights[h]
    count = HARMONICS if weights[HARMONICS // 2] else HARMONICS // 2  # A fold of few bins lacks the upper half.
    mirrored = spare_spectrum()
    # The cosines and sines of the odd and the even harmonics in one quarter of the turn give all four quarters.
    for vector, k in enumerate(range(0, _QUARTER, WIDTH)):
        odd_cos = odd_sin = even_cos = even_sin = spread(0)
        for h in range(0, count, 2):
            odd_cos += load(_WAVES, (vector, h, 0, 0)) * turned[h]
            odd_sin += load(_WAVES, (vector, h, 1, 0)) * turned[HARMONICS + h]
            even_cos += load(_WAVES, (vector, h + 1, 0, 0)) * turned[h + 1]
            even_sin += load(_WAVES, (vector, h + 1, 1, 0)) * turned[HARMONICS + h + 1]
        store(profile, (k,), (even_cos - even_sin) + (odd_cos - odd_sin))
        store(profile, (_HALF + k,), (even_cos - even_sin) - (odd_cos - odd_sin))
        store(mirrored, (k,), (even_cos + even_sin) + (odd_cos + odd_sin))
        store(mirrored, (_QUARTER + k,), (even_cos + even_sin) - (odd_cos + odd_sin))
    for k in range(0, _QUARTER, WIDTH):
        store(profile, (_QUARTER + k,), load_reversed(mirrored, (_HALF - 1 - k,), WIDTH))
        store(profile, (_HALF + _QUARTER + k,), load_reversed(mirrored, (_QUARTER - 1 - k,), WIDTH))
    return origin + 0.5 / PHASES


@kernel
def find_pulse(mean: Floats, weights: Floats, rows: int) -> Pulse:
    """The best boxcar on the mean of `rows` rows whose harmonics have these inverse variances."""
    profile, sums, running = spare_profile(), _spare_sums(), np.float32(0)
    origin = in_phase(mean, weights, profile)
    for k in range(PHASES):
        running += profile[k]
        sums[k + 1] = running
    for k in range(1, _HALF + 1):
        sums[PHASES + k] = running + sums[k]

    best, dip, best_trial, best_peak, height = 0.0, 0.0, 0, np.float32(0), 0.0
    for trial in range(len(_WIDTHS)):
        energies, peaks, troughs = spread(1e-30 / WIDTH), spread(0), spread(0)
        for h in range(0, HARMONICS, WIDTH):
            energies += load(weights, (h,)) * load(_BOXCARS, (trial, h)) * load(_BOXCARS, (trial, h))
        for start in range(0, PHASES, WIDTH):
            inside = (load(sums, (start + _WIDTHS[trial],)) - load(sums, (start,))) * load(_TRIED, (trial, start))
            peaks, troughs = maximum(peaks, inside), maximum(troughs, inside * -1)
        peak, scale = largest(peaks), math.sqrt(rows / total(energies))
        dip = max(dip, largest(troughs) * scale)
        if peak * scale > best:
            best, best_trial, best_peak, height = peak * scale, trial, peak, float(peak / total(energies))
    best_start = 0
    for start in range(0, PHASES, 1 + _WIDTHS[best_trial] // 6):
        if sums[start + _WIDTHS[best_trial]] - sums[start] >= best_peak:
            best_start = start
            break

    width = _WIDTHS[best_trial]
    spectrum = np.empty(2 * HARMONICS, np.float32)
    delay_spectrum(origin + (best_start + (width - 1) / 2) / PHASES, spectrum)
    for j in range(2 * HARMONICS):
        spectrum[j] *= np.float32(height) * _BOXCARS[best_trial, j & (HARMONICS - 1)]
    return Pulse(best, width / PHASES, dip, spectrum)
