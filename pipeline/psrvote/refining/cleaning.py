"""How much each cell of a cube counts.

A loud cell is weighed by its inverse variance, unless the pulsar is what makes it loud. One that is quiet
outside a pulse is a burst: a spike, a scintle or a bright stretch. Only the aligned fold can say which.
"""

import math

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.cube import Cube, turned_rows, turned_sum
from psrvote.kernels.compiled import kernel
from psrvote.kernels.vectors import WIDTH, below, load_some, spread, total

_LOUD, _LIMIT = 2.5, 1.5
"""Times the typical cell's variance: what counts as loud, and where the weight of such a cell starts to fall."""

_SAMPLE = 101
_GOLDEN = (math.sqrt(5) - 1) / 2
_LIKENESS = 0.6
"""The correlation at which a burst is taken for the pulse that the other sub-integrations show."""

_OUTSHINING = 3.0
"""How many times all the other sub-integrations together one must be, to count as a spike."""


@kernel
def first_weights(profiles: Floats, variances: Floats) -> tuple[Floats, Floats, bool, float]:
    """The weights to search with; the bursts' part of them; whether any cell is loud; and the S/N in the bursts.

    A burst is only scaled down to the limit, so that a pulsar with nothing but bursts can still be aligned.
    """
    parts, bands, bins = profiles.shape
    typical = _typical(variances.reshape(-1))
    weights, bursts = np.ones((parts, bands), np.float32), np.zeros((parts, bands), np.float32)
    any_loud, burst_snr = False, 0.0
    for part in range(parts):
        for band in range(bands):
            variance = variances[part, band]
            if not variance:
                weights[part, band] = 0
            elif variance > _LOUD * typical:
                weights[part, band], any_loud = _LIMIT * typical / variance, True
                if _is_burst(profiles[part, band], variance, typical):
                    weights[part, band] = bursts[part, band] = np.sqrt(weights[part, band])
                    burst_snr += math.sqrt((variance / typical - 1) * bins / variances.size)
    return weights, bursts, any_loud, burst_snr


def final_weights(
    cube: Cube, weights: Floats, bursts: Floats, subint_turns: Reals, subband_turns: Reals, steady: bool
) -> Floats:
    """The weights with the pulsar's bursts in full, and the others as loud cells. `steady`: a pulse has been found."""
    is_burst = bursts > 0

    def subints(cell_weights: Floats) -> Reals:
        panel = turned_rows(turned_sum(cube.profiles, cell_weights, subband_turns, 1), subint_turns)
        return panel - panel.mean(axis=1, keepdims=True, dtype=np.float64)

    own, everything, in_full = subints(bursts), subints(weights), subints(is_burst.astype(np.float32))
    confirmed = np.maximum(_likeness(own, own), _likeness(own, everything)) > _LIKENESS
    # One sub-integration that outshines all the others is a spike, unless there is nothing else to see.
    brightest = np.argmax(np.linalg.norm(in_full, axis=1))
    others = everything + confirmed[:, None] * (in_full - own)
    if np.linalg.norm(in_full[brightest]) > _OUTSHINING * np.linalg.norm(others.sum(axis=0) - others[brightest]):
        confirmed[brightest] = not steady
    burst_weights = np.where(confirmed[:, None], np.float32(1), bursts**2)
    return np.where(is_burst, burst_weights, weights)


def _likeness(rows: Reals, panel: Reals) -> Reals:
    """Each row's correlation with the sum of the panel's other rows."""
    others = panel.sum(axis=0) - panel
    sizes = np.linalg.norm(rows, axis=1) * np.linalg.norm(others, axis=1)
    return (rows * others).sum(axis=1) / np.where(sizes > 0, sizes, 1)


@kernel
def _typical(variances: Floats) -> float:
    """The median of a sample of the live cells, which the golden ratio spreads over rows and columns alike."""
    live, count = np.empty(len(variances), np.float32), 0
    for variance in variances:
        live[count] = variance
        count += variance > 0
    size = min(count, _SAMPLE)
    sample = np.empty(size, np.float32)
    for k in range(size):
        sample[k] = live[k if size == count else int(k * _GOLDEN % 1 * count)]
    # The largest value that has fewer than half of them below it. Counting is faster than sorting.
    median = np.float32(0)
    for value in sample:
        lower = spread(0)
        for k in range(0, size, WIDTH):
            lower += below(load_some(sample, (k,), size - k, value), 0)
        median = max(median, value) if 2 * total(lower) < size else median
    return float(median)


@kernel
def _is_burst(profile: Floats, variance: float, typical: float) -> bool:
    """Whether the bins that lie near the profile's floor or under it are as quiet as a typical cell's."""
    bins = len(profile)
    ceiling = noise = count = np.float32(1e30)
    # The mean, then the mean of the bins under it, and then the variance of those not far above that.
    for stage in range(3):
        sums = squares = counts = spread(0)
        for k in range(0, bins, WIDTH):
            values = load_some(profile, (k,), bins - k, 0)
            under = below(load_some(profile, (k,), bins - k, ceiling), 0)
            sums, squares, counts = sums + values * under, squares + values * values * under, counts + under
        count = total(counts)
        noise = total(squares) / count - (total(sums) / count) ** 2
        ceiling = total(sums) / count + np.float32(3 * math.sqrt(typical) if stage else 0)
    return bool(noise < 1.5 * typical + 0.02 * variance and 2 * count > bins)
