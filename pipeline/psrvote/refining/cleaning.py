"""How much each cell of a cube counts.

A loud cell is weighed by its inverse variance, unless the pulsar is what makes it loud. One that is quiet
outside a pulse is a burst: a spike, a scintle or a bright stretch. Only the aligned fold can say which.
"""

import math

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.cube import turned_rows, turned_sum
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


@kernel
def final_weights(
    profiles: Floats, weights: Floats, bursts: Floats, subint_turns: Reals, subband_turns: Reals, steady: bool
) -> Floats:
    """The weights with the pulsar's bursts in full, and the others as loud cells. `steady`: a pulse has been found."""
    parts, bands, bins = profiles.shape
    final = np.empty((parts, bands), np.float32)
    for part in range(parts):
        for band in range(bands):
            final[part, band] = bursts[part, band] > 0
    own = _aligned_subints(profiles, bursts, subint_turns, subband_turns)
    everything = _aligned_subints(profiles, weights, subint_turns, subband_turns)
    in_full = _aligned_subints(profiles, final, subint_turns, subband_turns)

    like_bursts, like_all = _likeness(own, own), _likeness(own, everything)
    confirmed, brightest, its_power = np.empty(parts, np.bool_), 0, -1.0
    for part in range(parts):
        confirmed[part], power = max(like_bursts[part], like_all[part]) > _LIKENESS, 0.0
        for k in range(bins):
            power += in_full[part, k] ** 2
        if power > its_power:
            brightest, its_power = part, power
    # One sub-integration that outshines all the others is a spike, unless there is nothing else to see.
    their_power = 0.0
    for k in range(bins):
        others = 0.0
        for part in range(parts):
            if part != brightest:
                others += everything[part, k] + (in_full[part, k] - own[part, k] if confirmed[part] else 0.0)
        their_power += others * others
    if its_power > _OUTSHINING**2 * their_power:
        confirmed[brightest] = not steady

    for part in range(parts):
        for band in range(bands):
            if not bursts[part, band] > 0:
                final[part, band] = weights[part, band]
            elif not confirmed[part]:
                final[part, band] = bursts[part, band] * bursts[part, band]
    return final


@kernel
def _aligned_subints(profiles: Floats, weights: Floats, subint_turns: Reals, subband_turns: Reals) -> Reals:
    """The time–phase panel that these weights give, with each row about 0."""
    panel = turned_rows(turned_sum(profiles, weights, subband_turns, 1), subint_turns)
    centred, bins = np.empty(panel.shape), panel.shape[1]
    for part in range(len(panel)):
        mean = 0.0
        for k in range(bins):
            mean += panel[part, k] / bins
        for k in range(bins):
            centred[part, k] = panel[part, k] - mean
    return centred


@kernel
def _likeness(rows: Reals, panel: Reals) -> Reals:
    """Each row's correlation with the sum of the panel's other rows."""
    parts, bins = panel.shape
    profile, likeness = np.zeros(bins), np.empty(parts)
    for part in range(parts):
        for k in range(bins):
            profile[k] += panel[part, k]
    for part in range(parts):
        crossed = own = theirs = 0.0
        for k in range(bins):
            value, others = rows[part, k], profile[k] - panel[part, k]
            crossed, own, theirs = crossed + value * others, own + value * value, theirs + others * others
        likeness[part] = crossed / math.sqrt(own * theirs) if own * theirs > 0 else 0.0
    return likeness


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
