"""A fold at N times the true period, which shows N pulses."""

import math

import numpy as np

from psrvote.arrays import Floats
from psrvote.candidate import MIN_BINS, Panel
from psrvote.kernels.compiled import kernel
from psrvote.refining.spectra import harmonics_in, power_of

FAINTEST_OF_SEVERAL = 3.0
"""The S/N of one pulse from which it is worth asking whether there are more like it."""

_MOST_PULSES = 32

_INTERPULSE = 0.15
"""The harmonics off a comb must surely have under this share of what one pulse would give them."""

_LEAK_OF_TWO, _LEAK_OF_MORE = 0.005, 0.1
"""The power that may lie between the teeth of a bright comb. Aliasing puts it there, and a pair has none."""


@kernel
def count_pulses(mean: Floats, weights: Floats, rows: int, width: float, harmonics: int) -> int:
    """The number of like and evenly spaced pulses in a profile. Where there is doubt, it is 1.

    A fold at N times the true period shows N pulses, and so has power in a comb of every Nth harmonic alone.
    """
    excess, variance = np.empty(harmonics), np.empty(harmonics)
    for h in range(harmonics):
        noise, reach = 2 / (rows * weights[h]), 1 / (1 + (1.5 * width * (h + 1)) ** 4)
        excess[h], variance[h] = reach * (power_of(mean, h) - noise), (reach * noise) ** 2
    for pulses in range(min(harmonics, _MOST_PULSES), 1, -1):
        on = off = on_variance = off_variance = 0.0
        for h in range(harmonics):
            off, off_variance = off + excess[h], off_variance + variance[h]
        for h in range(pulses - 1, harmonics, pulses):
            on, on_variance = on + excess[h], on_variance + variance[h]
        off, doubt = off - on, math.sqrt(max(off_variance - on_variance, 0.0))
        leak = _LEAK_OF_TWO if pulses == 2 else _LEAK_OF_MORE
        clear = on > 10 * math.sqrt(on_variance) and off + 2 * doubt < _INTERPULSE * min(pulses - 1, 3) * on
        if clear and off < leak * on + 3 * doubt:
            return pulses
    return 1


def at_fundamental(panel: Panel, pulses: int) -> Panel:
    """The panel folded again, at its period over `pulses`."""
    bins = panel.shape[1]
    fewer = max(round(bins / pulses), 2 * (harmonics_in(bins) // pulses) + 1, MIN_BINS)
    spectra = np.fft.rfft(panel - panel[:, :1])
    return np.fft.irfft(spectra[:, ::pulses], fewer).astype(np.float32, order="C")
