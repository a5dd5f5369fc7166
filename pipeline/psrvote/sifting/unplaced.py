"""Known pulsars by period and DM alone, for candidates whose position is missing or may be degrees off."""

import math

import numpy as np

from psrvote.arrays import Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.coincidence import dm_allowance
from psrvote.sifting.known import Matches, PulsarArrays, SignalArrays, harmonic
from psrvote.sifting.signals import Signals

_COARSE_RAD = math.radians(12)  # LOTAAS's files round the declination to a tenth of a radian.
_NEARBY_PERIODS, _NEARBY_DMS = 0.3, 3
"""The catalogue's density is counted within this share of the period, and this many times the DM's tolerance."""

_CLUSTER_DM_SHARE, _CLUSTER_DM = 0.02, 0.3  # The spread of a cluster's DMs is the sum of these.

_FRACTIONS = ((1, 1, 0.6), (2, 1, 0.2), (1, 2, 0.2))
"""The harmonics that are tried, each with its share of the trials."""

_EXPECTED = 8e-3  # Of a pulsar about which nothing speaks for or against its being the source.
_USUAL_MJY = 2.0


def match_unplaced(signals: Signals, catalogue: Catalogue) -> Matches:
    """Match at the period, its double or its half, where the pulsar is likelier than a chance fit as good."""
    candidates, pulsars = SignalArrays.of(signals), PulsarArrays.of(catalogue)
    order = np.argsort(catalogue.frequency_hz)
    found, chances, angles = np.full((len(signals), 3), -1), np.full(len(signals), np.inf), np.zeros(len(signals))
    brightness = np.clip(np.cbrt(np.nan_to_num(catalogue.flux_mjy) / _USUAL_MJY), 1, 3)
    for fraction in _FRACTIONS:
        wanted = fraction[0] / fraction[1] / candidates.period_s
        limits = np.outer(wanted, np.exp([-_NEARBY_PERIODS, -0.02, 0.02, _NEARBY_PERIODS]))
        edges = np.searchsorted(catalogue.frequency_hz[order], limits)
        _match(candidates, pulsars, brightness, order, edges, fraction, found, chances, angles)
    rows = np.flatnonzero(np.isfinite(chances))
    pulsar, numerator, denominator = found[rows].T
    is_whole = np.zeros(len(rows), bool)
    return Matches(rows, pulsar, numerator, denominator, chances[rows], np.degrees(angles[rows]), is_whole)


@kernel
def _match(
    candidates: SignalArrays,
    pulsars: PulsarArrays,
    brightness: Reals,
    order: Integers,
    edges: Integers,
    fraction: tuple[int, int, float],
    found: Integers,
    chances: Reals,
    angles: Reals,
) -> None:
    """Fill in each row's best pulsar. Of its four `edges` in `order`, the inner may match and the outer are nearby."""
    for row in range(len(found)):
        dm = candidates.dm[row]
        tolerance = dm_allowance(dm) + candidates.dm_error[row]
        for pulsar in order[edges[row, 1] : edges[row, 2]]:
            if not abs(dm - pulsars.dm[pulsar]) <= tolerance:
                continue
            angle = _angle(candidates, row, pulsars, pulsar)
            a, b, offset = harmonic(candidates, row, pulsars, pulsar, 0.0)
            is_in_the_beam = angle <= candidates.beam_radius[row]  # Then it has been judged already.
            if is_in_the_beam or angle > _COARSE_RAD or a != fraction[0] or b != fraction[1]:
                continue
            alike = _alike_in_dm(candidates, row, pulsars, pulsar, order[edges[row, 0] : edges[row, 3]], tolerance)
            chance = alike * offset / _NEARBY_PERIODS / fraction[2]
            expected = _EXPECTED * (candidates.unreduced[row] if a > 1 else 1.0)
            if not math.isnan(angle):
                # A header is more often a little wrong than far wrong, and a bright pulsar is seen from further off.
                expected *= brightness[pulsar] * _COARSE_RAD / 2 / max(angle, _COARSE_RAD / 6)
            if chance < min(chances[row], expected):
                found[row, 0], found[row, 1], found[row, 2] = pulsar, a, b
                chances[row], angles[row] = chance, angle


@kernel
def _alike_in_dm(
    candidates: SignalArrays, row: int, pulsars: PulsarArrays, pulsar: int, nearby: Integers, tolerance: float
) -> float:
    """How many of the pulsars `nearby` in period an unrelated signal would fit in DM as closely as it does this one."""
    dm = candidates.dm[row]
    fit = max(abs(dm - pulsars.dm[pulsar]), candidates.dm_error[row], tolerance / 30)
    wide, narrow = _NEARBY_DMS * tolerance, max(_CLUSTER_DM + _CLUSTER_DM_SHARE * abs(dm), fit)
    in_wide, in_narrow = 1, -1  # The pulsar itself says nothing of a crowd at its DM, such as a cluster.
    for other in nearby:
        apart = abs(dm - pulsars.dm[other])
        if apart <= wide and not _angle(candidates, row, pulsars, other) > _COARSE_RAD:
            in_wide, in_narrow = in_wide + 1, in_narrow + (apart <= narrow)
    # A closer period could have made up for a worse DM, and the logarithm counts those cases.
    return fit * max(in_wide / wide, in_narrow / narrow) * (1 + math.log(tolerance / fit))


@kernel
def _angle(candidates: SignalArrays, row: int, pulsars: PulsarArrays, pulsar: int) -> float:
    """The angle between them in radians; NaN for a candidate with no position."""
    squared = 0.0
    for axis in range(3):
        squared += (candidates.direction[row, axis] - pulsars.direction[pulsar, axis]) ** 2
    return math.sqrt(squared)
