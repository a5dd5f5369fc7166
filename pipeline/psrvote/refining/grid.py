"""Trial offsets, each judged by the H statistic of the profile that it gives.

`search_panel` and `search_cube` try every drift, bend and sweep together, on a coarse grid and in eight harmonics.
`scan` tries one offset at a time in 32 harmonics, for pulses that are too narrow for that grid.

For the grid, rows are put in 32 slots, so that one set of tables serves every fold. The slots run outwards from
the middle, first forwards and then backwards. The sum of a mirrored pair needs only a cosine and their difference
only a sine, and both serve a trial and its opposite: a quarter of the work.
"""

import math

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, Reals, aligned_zeros
from psrvote.kernels.compiled import kernel
from psrvote.kernels.products import NARROW_ROWS, multiply_narrow
from psrvote.kernels.room import cleared, padded_rows, padded_zeros
from psrvote.kernels.vectors import WIDTH, largest, load, load_some, maximum, spread, store, total
from psrvote.refining.spectra import HARMONICS, add_product, delay_spectrum, harmonics_in, spare_spectrum

STEP = 0.125
"""In turns. Half a step leaves the eighth harmonic 40 % of its power, and a typical trial 90 % of all."""

_REACH = 8
"""The steps to either side in bend and in sweep. Drift, which costs nothing more, goes to `WIDTH - 1`."""

_PENALTY = 4.0
"""What the H-test (de Jager et al. 1989) asks of each further harmonic."""

_ORDERS = WIDTH // 2
_PLACES = (np.arange(WIDTH) + 0.5) / WIDTH
_RADIANS = 2 * np.pi * STEP * np.arange(1, _ORDERS + 1)


def _waves(angles: NDArray[np.floating]) -> Floats:
    """Cosines and then sines, before the last axis."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=-2).astype(np.float32)


# The phases of each trial drift, bend and sweep, at each slot and harmonic.
_LINES = _waves(np.einsum("h,p,a->hpa", _RADIANS, _PLACES / 2, np.arange(WIDTH)))
_BENDS = _waves(np.einsum("b,h,p->bhp", np.arange(-_REACH, _REACH + 1), _RADIANS, _PLACES**2))
_SWEEPS = _waves(np.einsum("d,p,h->dph", np.arange(_REACH + 1), _PLACES / 2, np.tile(_RADIANS, 2)))
# The harmonics tried at each bend. Where the DM is off too, a bend over a quarter of a turn has half as many, and so
# needs every second step alone. It takes a tight orbit, and such pulsars are fast and have wide pulses.
_BEND_STEPS, _EVERY_HARMONIC = np.arange(-_REACH, _REACH + 1), np.full(2 * _REACH + 1, _ORDERS)
_FEWER_HARMONICS = np.where(abs(_BEND_STEPS) <= 2, _ORDERS, np.outer([_ORDERS // 2, 0], _BEND_STEPS % 2 == 0))
_NEARER_FIRST = (-0.05 * np.arange(WIDTH)).astype(np.float32)  # Few rows cannot tell a trial from its aliases.

_SCAN_STEP = 1 / 32
_SCAN_STEPS, _NEAR_STEPS = 38, 18
"""Past the near steps, no more than 16 harmonics are tried."""

# A scan tries a pulse with each of these numbers of harmonics.
_COUNTS = (3, 8, 16, 32)
_USED = (np.arange(2 * WIDTH) < np.array(_COUNTS)[:, None]).astype(np.float32)
_SCAN_PENALTY = 0.75 * _PENALTY  # Four counts are fewer trials than the H-test makes.


@kernel
def search_panel(spectra: Floats, weights: Floats, times: Reals) -> tuple[float, float, float]:
    """The best trial's H statistic, drift and bend, for rows at these times from −½ to ½."""
    slots = padded_zeros(WIDTH, 2 * WIDTH)
    for row in range(len(spectra)):
        slot = _slot(times[row])
        for h in range(_ORDERS):
            scale = np.sqrt(weights[h] / np.float32(len(spectra)))
            slots[h, slot] += scale * spectra[row, h]
            slots[_ORDERS + h, slot] += scale * spectra[row, HARMONICS + h]
    return _search_plane(slots, _EVERY_HARMONIC)


def low_basis(bins: int) -> Floats:
    """The grid's harmonics of a spike in each bin: the real parts, and then the imaginary."""
    count = min(harmonics_in(bins), _ORDERS)
    basis = aligned_zeros(bins * WIDTH, np.float32).reshape(bins, 2, _ORDERS)
    basis[:, :, :count] = _waves(-2 * np.pi / bins * np.outer(np.arange(bins), np.arange(1, count + 1)))
    return basis.reshape(bins, WIDTH)


@kernel
def search_cube(profiles: Floats, weights: Floats, times: Reals, delays: Reals, basis: Floats) -> tuple[float, float]:
    """The best trial's H statistic and sweep. `delays` are the sub-bands' shares of a sweep, from −½ to ½."""
    cells = _in_slots(profiles, weights, times, delays, basis)
    sums = padded_rows((_REACH + 1) * 4 * WIDTH, WIDTH).reshape(_REACH + 1, 2, 2 * WIDTH, WIDTH)
    for slot in range(2 * WIDTH):
        for pair in range(WIDTH):
            ahead, behind = load(cells, (slot, pair, 0)), load(cells, (slot, WIDTH + pair, 0))
            store(cells, (slot, pair, 0), ahead + behind)
            store(cells, (slot, WIDTH + pair, 0), ahead - behind)
        for step in range(_REACH + 1):
            even = odd = spread(0)
            for pair in range(WIDTH):
                even += load(cells, (slot, pair, 0)) * load(_SWEEPS, (step, pair, 0, 0))
                odd += load(cells, (slot, WIDTH + pair, 0)) * load(_SWEEPS, (step, pair, 1, 0))
            store(sums, (step, 0, slot, 0), even)
            store(sums, (step, 1, slot, 0), odd)

    best, best_sweep = -np.inf, 0.0
    by_harmonic, slots = padded_rows(2 * WIDTH, 2 * WIDTH).reshape(2, WIDTH, 2 * WIDTH), padded_rows(WIDTH, 2 * WIDTH)
    for step in range(_REACH + 1):
        for slot in range(2 * WIDTH):
            for lane in range(WIDTH):
                by_harmonic[0, lane, slot] = sums[step, 0, slot, lane]
                by_harmonic[1, lane, slot] = sums[step, 1, slot, lane]
        for sign in range(1, -2 if step else 0, -2):  # Either way, unless the step is 0.
            for h in range(_ORDERS):
                for first in (0, WIDTH):
                    real, imaginary = (h, first), (_ORDERS + h, first)
                    store(slots, real, load(by_harmonic[0], real) - load(by_harmonic[1], imaginary) * sign)
                    store(slots, imaginary, load(by_harmonic[0], imaginary) + load(by_harmonic[1], real) * sign)
            _whiten(slots)
            statistic = _search_plane(slots, _FEWER_HARMONICS[step % 2])[0]
            if statistic > best:
                best, best_sweep = statistic, sign * step * STEP
    return best, best_sweep


@kernel
def _in_slots(profiles: Floats, weights: Floats, times: Reals, delays: Reals, basis: Floats) -> Floats:
    """The harmonics in each slot of time and of frequency. Profiles that share both are added up first."""
    parts, bands, bins = profiles.shape
    # Sub-bands are in order, so those of one slot follow each other, as do sub-integrations.
    slots, places, used = np.empty(bands, np.int64), np.empty(bands, np.int64), 0
    for band in range(bands):
        if not used or _slot(delays[band]) != slots[used - 1]:
            slots[used], used = _slot(delays[band]), used + 1
        places[band] = used - 1
    cells = padded_zeros(4 * WIDTH * WIDTH, WIDTH).reshape(2 * WIDTH, 2 * WIDTH, WIDTH)
    room = -(-used // NARROW_ROWS) * NARROW_ROWS
    sums, spectra, whole = padded_zeros(room, bins), padded_rows(room, WIDTH), bins - bins % WIDTH
    for part in range(parts):
        for band in range(bands):
            place, weight = places[band], weights[part, band]
            for k in range(0, whole, WIDTH):
                store(sums, (place, k), load(sums, (place, k)) + load(profiles, (part, band, k)) * weight)
            if whole < bins:
                rest = load_some(profiles, (part, band, whole), bins - whole, 0)
                store(sums, (place, whole), load(sums, (place, whole)) + rest * weight)
        slot = _slot(times[part])
        if part + 1 == parts or _slot(times[part + 1]) != slot:
            multiply_narrow(sums[:, :bins], basis, spectra)
            cleared(sums)
            for place in range(used):
                at = (slot, slots[place], 0)
                store(cells, at, load(cells, at) + load(spectra, (place, 0)))
    return cells


@kernel
def _slot(place: float) -> int:
    return min(int(abs(place) * 2 * WIDTH), WIDTH - 1) + (WIDTH if place < 0 else 0)


@kernel
def _whiten(slots: Floats) -> None:
    """Take each harmonic's own power for its noise. Undispersed interference thus gains nothing at zero DM."""
    for h in range(_ORDERS):
        squares = spread(1e-30)
        for row in (h, _ORDERS + h):
            for first in (0, WIDTH):
                squares += load(slots, (row, first)) * load(slots, (row, first))
        scale = math.sqrt(2 / total(squares))
        for row in (h, _ORDERS + h):
            for first in (0, WIDTH):
                store(slots, (row, first), load(slots, (row, first)) * scale)


@kernel
def _search_plane(slots: Floats, counts: Integers) -> tuple[float, float, float]:
    """The best trial's H statistic, drift and bend. `counts` are the harmonics to try at each bend.

    Each drift has a lane. The slots' sum has noise of unit variance in each part of each harmonic.
    """
    bent = padded_rows(_ORDERS * 4, WIDTH).reshape(_ORDERS, 4, WIDTH)
    peaks = padded_rows(len(_BENDS) * 2, WIDTH).reshape(len(_BENDS), 2, WIDTH)
    best, best_bend = -np.inf, 0
    for bend, count in enumerate(counts):
        if not count:
            continue
        for h in range(count):
            cosine, sine = load(_BENDS, (bend, h, 0, 0)), load(_BENDS, (bend, h, 1, 0))
            for half in range(2):
                real = load(slots, (h, 0)) + load(slots, (h, WIDTH)) * (1 - 2 * half)
                imaginary = load(slots, (_ORDERS + h, 0)) + load(slots, (_ORDERS + h, WIDTH)) * (1 - 2 * half)
                store(bent, (h, 2 * half, 0), real * cosine - imaginary * sine)
                store(bent, (h, 2 * half + 1, 0), real * sine + imaginary * cosine)
        later = earlier = load(_NEARER_FIRST, (0,)) + (_PENALTY - 0.1 * abs(bend - _REACH))
        best_later = best_earlier = spread(-np.inf)
        for h in range(count):
            even_real = even_imaginary = odd_real = odd_imaginary = spread(0)
            for pair in range(WIDTH):
                cosine, sine = load(_LINES, (h, pair, 0, 0)), load(_LINES, (h, pair, 1, 0))
                even_real += cosine * bent[h, 0, pair]
                even_imaginary += cosine * bent[h, 1, pair]
                odd_real += sine * bent[h, 2, pair]
                odd_imaginary += sine * bent[h, 3, pair]
            real, imaginary = even_real - odd_imaginary, even_imaginary + odd_real
            later += real * real + imaginary * imaginary - _PENALTY
            real, imaginary = even_real + odd_imaginary, even_imaginary - odd_real
            earlier += real * real + imaginary * imaginary - _PENALTY
            best_later, best_earlier = maximum(best_later, later), maximum(best_earlier, earlier)
        store(peaks, (bend, 0, 0), best_later)
        store(peaks, (bend, 1, 0), best_earlier)
        peak = largest(maximum(best_later, best_earlier))
        if peak > best:
            best, best_bend = peak, bend
    drift = 0
    for lane in range(WIDTH):
        for side in range(2):
            if peaks[best_bend, side, lane] == best:
                drift = lane * (1 - 2 * side)
    return best, drift * STEP, (best_bend - _REACH) * STEP


@kernel
def scan(spectra: Floats, weights: Floats, shape: Reals) -> tuple[float, float]:
    """The best multiple of `shape` to move the rows by, and what it adds to their H statistic."""
    rows = len(spectra)
    steps, phasors = padded_rows(rows, 2 * HARMONICS), padded_rows(rows, 2 * HARMONICS)
    for row in range(rows):
        delay_spectrum(-_SCAN_STEP * shape[row], steps[row])
        for h in range(0, 2 * WIDTH, WIDTH):
            store(phasors, (row, h), spread(1))
            store(phasors, (row, HARMONICS + h), spread(0))
    powers = padded_rows(2, 2 * WIDTH)
    best, best_step, unmoved = -np.inf, 0, 0.0
    for step in range(_SCAN_STEPS + 1):
        near = step <= _NEAR_STEPS
        for h in range(0, 2 * WIDTH if near else WIDTH, WIDTH):
            # A step and its opposite differ in the sign of the sines alone.
            real_cos = real_sin = imaginary_cos = imaginary_sin = spread(0)
            for row in range(rows):
                real, imaginary = load(spectra, (row, h)), load(spectra, (row, HARMONICS + h))
                cos, sin = load(phasors, (row, h)), load(phasors, (row, HARMONICS + h))
                real_cos, real_sin = real_cos + real * cos, real_sin + real * sin
                imaginary_cos, imaginary_sin = imaginary_cos + imaginary * cos, imaginary_sin + imaginary * sin
                step_cos, step_sin = load(steps, (row, h)), load(steps, (row, HARMONICS + h))
                store(phasors, (row, h), cos * step_cos - sin * step_sin)
                store(phasors, (row, HARMONICS + h), cos * step_sin + sin * step_cos)
            for side in range(2):
                real, imaginary = real_cos - imaginary_sin * (1 - 2 * side), imaginary_cos + real_sin * (1 - 2 * side)
                store(powers, (side, h), (real * real + imaginary * imaginary) * load(weights, (h,)) * (1 / rows))
        for side in range(2):
            statistic = -np.inf
            for trial in range(len(_COUNTS) if near else len(_COUNTS) - 1):
                low = load(powers, (side, 0)) * load(_USED, (trial, 0))
                power = total(low + load(powers, (side, WIDTH)) * load(_USED, (trial, WIDTH)))
                statistic = max(statistic, power - _SCAN_PENALTY * _COUNTS[trial] - 0.02 * step)
            if step == 0:
                unmoved = statistic
            if statistic > best:
                best, best_step = statistic, step * (1 - 2 * side)
    return best - unmoved, best_step * _SCAN_STEP


@kernel
def without_undispersed(spectra: Floats, shares: Reals, sweep: float) -> Floats:
    """Sub-bands less what they have in common at zero DM. Each has had its share of `sweep` taken out."""
    tracks, common = padded_rows(len(spectra), 2 * HARMONICS), spare_spectrum()
    for band in range(len(spectra)):
        delay_spectrum(-sweep * shares[band], tracks[band])
        add_product(common, spectra[band], tracks[band], -1.0)
    for j in range(2 * HARMONICS):
        common[j] /= -np.float32(len(spectra))
    rest = padded_rows(len(spectra), 2 * HARMONICS)
    for band in range(len(spectra)):
        for j in range(0, 2 * HARMONICS, WIDTH):
            store(rest, (band, j), load(spectra, (band, j)))
        add_product(rest[band], common, tracks[band], 1.0)
    return rest
