"""Known pulsars by period and DM alone, for candidates whose position is missing or may be degrees off."""

import math

import numpy as np

from psrvote.arrays import Integers, Reals
from psrvote.kernels.compiled import kernel
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.coincidence import dm_allowance
from psrvote.sifting.known import Matches, PulsarArrays, SignalArrays, harmonic
from psrvote.sifting.signals import Signals

MAX_CHANCE = 5e-3

_COARSE_RAD = math.radians(12)  # LOTAAS's files round the declination to a tenth of a radian.
_NEARBY_PERIODS, _NEARBY_DMS = 0.3, 3
"""The catalogue's density is counted within this share of the period, and this many times the DM's tolerance."""


def match_unplaced(signals: Signals, catalogue: Catalogue) -> Matches:
    """Match at the fundamental only, and only where few unrelated signals would fit some pulsar as well."""
    order = np.argsort(catalogue.frequency_hz)
    frequencies, wanted = catalogue.frequency_hz[order], 1 / signals.period_s
    edges = np.searchsorted(frequencies, np.outer(wanted, np.exp([-_NEARBY_PERIODS, -0.02, 0.02, _NEARBY_PERIODS])))
    found, chances, angles = np.full(len(signals), -1), np.full(len(signals), MAX_CHANCE), np.zeros(len(signals))
    _match(SignalArrays.of(signals), PulsarArrays.of(catalogue), order, edges, found, chances, angles)
    rows = np.flatnonzero(found >= 0)
    ones, is_whole = np.ones(len(rows), np.int64), np.zeros(len(rows), bool)
    return Matches(rows, found[rows], ones, ones, chances[rows], np.degrees(angles[rows]), is_whole)


@kernel
def _match(
    candidates: SignalArrays,
    pulsars: PulsarArrays,
    order: Integers,
    edges: Integers,
    found: Integers,
    chances: Reals,
    angles: Reals,
) -> None:
    """Fill in each row's best pulsar. Of its four `edges` in `order`, the inner may match and the outer are nearby."""
    for row in range(len(found)):
        dm = candidates.dm[row]
        tolerance = dm_allowance(dm) + candidates.dm_error[row]
        for pulsar in order[edges[row, 1] : edges[row, 2]]:
            if not abs(dm - pulsars.dm[pulsar]) <= tolerance or _angle(candidates, row, pulsars, pulsar) > _COARSE_RAD:
                continue
            a, b, offset = harmonic(candidates, row, pulsars, pulsar, 0.0)
            if a != 1 or b != 1:
                continue
            alike = 1
            for other in order[edges[row, 0] : edges[row, 3]]:
                is_near = not _angle(candidates, row, pulsars, other) > _COARSE_RAD
                alike += is_near and abs(dm - pulsars.dm[other]) <= _NEARBY_DMS * tolerance
            chance = alike * offset / _NEARBY_PERIODS / _NEARBY_DMS
            if chance < chances[row]:
                found[row], chances[row], angles[row] = pulsar, chance, _angle(candidates, row, pulsars, pulsar)


@kernel
def _angle(candidates: SignalArrays, row: int, pulsars: PulsarArrays, pulsar: int) -> float:
    """The angle between them in radians; NaN for a candidate with no position."""
    squared = 0.0
    for axis in range(3):
        squared += (candidates.direction[row, axis] - pulsars.direction[pulsar, axis]) ** 2
    return math.sqrt(squared)
