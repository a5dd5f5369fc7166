"""All candidates counted on the period–DM plane, which chunks can do apart and add up."""

import numpy as np

from psrvote.arrays import Integers, Reals

SHAPE = (80, 240)
"""Rows of DM and columns of period."""

LOG_PERIOD_RANGE = (-4.0, 2.0)
DM_HEIGHT_RANGE = (-0.5, 8.5)


def dm_height(dm: Reals) -> Reals:
    """A DM's height on the plane: linear near zero, where interference lies, and logarithmic above."""
    return np.arcsinh(dm / 2)


def count_on_plane(period_s: Reals, dm: Reals) -> Integers:
    """How many candidates lie in each cell. Those off the plane count at its edge."""
    known = (period_s > 0) & np.isfinite(dm)
    row = _cell(dm_height(dm[known]), DM_HEIGHT_RANGE, SHAPE[0])
    column = _cell(np.log10(period_s[known]), LOG_PERIOD_RANGE, SHAPE[1])
    return np.bincount(row * SHAPE[1] + column, minlength=SHAPE[0] * SHAPE[1]).reshape(SHAPE)


def _cell(values: Reals, limits: tuple[float, float], cells: int) -> Integers:
    low, high = limits
    return np.clip((values - low) / (high - low) * cells, 0, cells - 1).astype(np.int64)
