"""When two periods and two DMs agree, and how often they would by chance."""

import math

import numpy as np

from psrvote.kernels.compiled import kernel

MAX_ORDER = 512
"""The largest product of a harmonic's numerator and denominator."""

SIGMAS = 3
"""A tolerance is this many standard errors. A fit to better than one of them is luck, and earns nothing."""

_PEAK_DENSITY = 0.4
"""The share of pulsars in one e-fold of period, where they are thickest: log-normal with σ = 1."""

FRACTIONS = np.array(
    sorted(
        ((a, b) for a in range(1, MAX_ORDER + 1) for b in range(1, MAX_ORDER // a + 1) if math.gcd(a, b) == 1),
        key=math.prod,
    )
)
"""Every ratio of periods that counts as a harmonic, simplest first."""

FRACTIONS_UP_TO = np.searchsorted(FRACTIONS.prod(axis=1), np.arange(MAX_ORDER + 1), side="right")
"""How many fractions have at most a given order."""

_COST = FRACTIONS_UP_TO * (1 + np.log(FRACTIONS_UP_TO.clip(1)))
FRACTION_TRIALS = _COST * np.sum(1 / _COST[FRACTIONS.prod(axis=1)])
"""By order, the trials that a fit stands for. Over all fractions, their inverses sum to 1."""


@kernel
def simplest_fraction(low: float, high: float) -> tuple[int, int]:
    """The fraction in `low…high` with the smallest terms, or (0, 0) if its order is above `MAX_ORDER`."""
    a, b, a_before, b_before = 1, 0, 0, 1
    while 0 < low <= MAX_ORDER and a * b <= MAX_ORDER:
        whole = math.ceil(low)
        if whole <= high:
            a, b = whole * a + a_before, whole * b + b_before
            return (a, b) if a * b <= MAX_ORDER else (0, 0)
        # Both ends share this term of their continued fractions.
        whole -= 1
        a, b, a_before, b_before = whole * a + a_before, whole * b + b_before, a, b
        low, high = 1 / (high - whole), 1 / (low - whole)
    return 0, 0


@kernel
def dm_allowance(dm: float) -> float:
    """What scattering, a profile that changes with frequency and a coarse grid of trials add to a DM."""
    return 1 + 0.04 * abs(dm)


@kernel
def dm_share(dm: float, tolerance: float) -> float:
    """The share of unrelated signals within `tolerance` of `dm`: at most half lie in one e-fold of DM."""
    return tolerance / dm if dm > tolerance else 1.0


@kernel
def period_share(offset: float) -> float:
    """The share of unrelated signals whose period is within the fraction `offset` of a given one."""
    return 2 * offset * _PEAK_DENSITY
