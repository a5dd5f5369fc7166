"""The catalogued pulsar that lies nearest to each candidate, whether or not they match."""

import math

import numpy as np

from psrvote.arrays import Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.signals import Signals
from psrvote.sky import directions


def nearest_known(signals: Signals, catalogue: Catalogue) -> tuple[Integers, Reals]:
    """For each signal, its nearest pulsar's index and separation in degrees; -1 and NaN if it has no position.

    Among several inside its beam, as in a cluster, that is the closest in period.
    """
    found, chords = np.full(len(signals), -1), np.full(len(signals), np.nan)
    there, period_s = directions(catalogue.ra_deg, catalogue.dec_deg), np.array(signals.period_s, np.float64)
    here, radii = (np.asarray(values, np.float64) for values in (signals.directions(), signals.beam_radius()))
    _find(here, radii, period_s, there, catalogue.frequency_hz, found, chords)
    return found, np.degrees(2 * np.arcsin(np.minimum(chords / 2, 1)))


@kernel
def _find(
    here: Reals, radii: Reals, period_s: Reals, there: Reals, frequency_hz: Reals, found: Integers, chords: Reals
) -> None:
    """The catalogue runs from south to north, so walk both ways from a signal until no pulsar can be nearer."""
    for row in range(len(found)):
        x, y, z, beam = here[row, 0], here[row, 1], here[row, 2], radii[row] ** 2
        if math.isnan(z):
            continue
        start, end = 0, len(there)
        while start < end:
            middle = (start + end) // 2
            start, end = (middle + 1, end) if there[middle, 2] < z else (start, middle)
        reach, least_ratio = np.inf, np.inf  # Every distance is squared.
        for step in (1, -1):
            pulsar = start if step == 1 else start - 1
            while 0 <= pulsar < len(there) and (there[pulsar, 2] - z) ** 2 <= reach:
                squared = (there[pulsar, 0] - x) ** 2 + (there[pulsar, 1] - y) ** 2 + (there[pulsar, 2] - z) ** 2
                if squared <= reach:
                    ratio = period_s[row] * frequency_hz[pulsar]
                    ratio = max(ratio, 1 / ratio) if ratio > 0 else squared
                    if reach > beam or ratio < least_ratio:
                        found[row], chords[row], least_ratio = pulsar, math.sqrt(squared), ratio
                    reach = max(squared, beam)
                pulsar += step
