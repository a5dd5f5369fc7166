"""Trial offsets, each judged by the H statistic of the profile that it gives.

`search_panel` and `search_cube` try every drift, bend and sweep together, on a coarse grid and in eight harmonics.
`scan` tries one offset at a time in 32 harmonics, for pulses that are too narrow for that grid.

For the grid, rows are put in 32 slots, so that one set of tables serves every fold. The slots run outwards from
the middle, first forwards and then backwards. The sum of a mirrored pair needs only a cosine and their difference
only a sine, and both serve a trial and its opposite: a quarter of the work. A slot is one vector, which holds the
real parts of the eight harmonics and then their imaginary parts.
"""

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Floats, Integers, Reals, aligned_zeros
from psrvote.kernels.compiled import kernel
from psrvote.kernels.products import NARROW_ROWS, multiply_narrow
from psrvote.kernels.room import cleared, padded_rows, padded_zeros, spacious
from psrvote.kernels.vectors import (
    WIDTH,
    Vector,
    largest,
    load,
    load_some,
    maximum,
    root,
    spliced,
    spread,
    store,
    swapped,
    total,
)
from psrvote.refining.spectra import HARMONICS, add_product, delay_spectrum, harmonics_in, spare_spectrum

Complex = tuple[Vector, Vector]
"""Real parts and imaginary parts."""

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
_BENDS = _waves(np.einsum("b,p,h->bph", np.arange(_REACH + 1), _PLACES**2, np.tile(_RADIANS, 2)))
_SWEEPS = _waves(np.einsum("d,p,h->dph", np.arange(_REACH + 1), _PLACES / 2, np.tile(_RADIANS, 2)))
_SIGNS = np.repeat(np.array([-1, 1], np.float32), _ORDERS)
# The harmonics tried at each bend. Where the DM is off too, a bend over a quarter of a turn has half as many, and so
# needs every second step alone. It takes a tight orbit, and such pulsars are fast and have wide pulses.
_BEND_STEPS, _EVERY_HARMONIC = np.arange(_REACH + 1), np.full(_REACH + 1, _ORDERS)
_FEWER_HARMONICS = np.where(_BEND_STEPS <= 2, _ORDERS, np.outer([_ORDERS // 2, 0], _BEND_STEPS % 2 == 0))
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
    slots = padded_zeros(2 * WIDTH, WIDTH)
    scales = root(_joined(load(weights, (0,)), load(weights, (0,))) / len(spectra))
    for row in range(len(spectra)):
        slot = _slot(times[row])
        harmonics = _joined(load(spectra, (row, 0)), load(spectra, (row, HARMONICS)))
        store(slots, (slot, 0), load(slots, (slot, 0)) + harmonics * scales)
    _pair_up(slots)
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
    for slot in range(2 * WIDTH):
        _pair_up(cells[slot])
    best, best_sweep = -np.inf, 0.0
    planes = spacious((2, 2 * WIDTH, WIDTH))  # For a step, and for its opposite.
    for step in range(_REACH + 1):
        for slot in range(2 * WIDTH):
            even = odd = spread(0)
            for pair in range(WIDTH):
                even += load(cells, (slot, pair, 0)) * load(_SWEEPS, (step, pair, 0, 0))
                odd += load(cells, (slot, WIDTH + pair, 0)) * load(_SWEEPS, (step, pair, 1, 0))
            store(planes, (0, slot, 0), even + _times_i(odd))
            store(planes, (1, slot, 0), even - _times_i(odd))
        for side in range(2 if step else 1):
            _whiten(planes[side])
            _pair_up(planes[side])
            statistic = _search_plane(planes[side], _FEWER_HARMONICS[step % 2])[0]
            if statistic > best:
                best, best_sweep = statistic, step * (1 - 2 * side) * STEP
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
    squares = spread(1e-29)
    for slot in range(2 * WIDTH):
        squares += load(slots, (slot, 0)) * load(slots, (slot, 0))
    scales = root(spread(2) / (squares + swapped(squares)))
    for slot in range(2 * WIDTH):
        store(slots, (slot, 0), load(slots, (slot, 0)) * scales)


@kernel
def _pair_up(slots: Floats) -> None:
    """Put the sums of the mirrored pairs in place of the slots ahead, and their differences in place of the rest."""
    for pair in range(WIDTH):
        ahead, behind = load(slots, (pair, 0)), load(slots, (WIDTH + pair, 0))
        store(slots, (pair, 0), ahead + behind)
        store(slots, (WIDTH + pair, 0), ahead - behind)


@kernel
def _joined(real: Vector, imaginary: Vector) -> Vector:
    """A slot, from the first halves of these."""
    return spliced(real, _ORDERS, swapped(imaginary))


@kernel
def _times_i(slot: Vector) -> Vector:
    return swapped(slot) * load(_SIGNS, (0,))


@kernel
def _search_plane(pairs: Floats, counts: Integers) -> tuple[float, float, float]:
    """The best trial's H statistic, drift and bend. `counts` are the harmonics to try at each step of bend.

    The slots' sum has noise of unit variance in each part of each harmonic.
    """
    bent, peaks = spacious((2, 2 * WIDTH, WIDTH)), spacious((2, WIDTH))
    best, best_bend = -np.inf, 0
    for step, count in enumerate(counts):
        if not count:
            continue
        for pair in range(WIDTH):
            cosine, sine = load(_BENDS, (step, pair, 0, 0)), load(_BENDS, (step, pair, 1, 0))
            for row in (pair, WIDTH + pair):
                even, odd = load(pairs, (row, 0)) * cosine, _times_i(load(pairs, (row, 0))) * sine
                store(bent, (0, row, 0), even - odd)
                store(bent, (1, row, 0), even + odd)
        for side in range(2 if step else 1):
            later, earlier = _search_drifts(bent, side, count, _PENALTY - 0.1 * step)
            peak = largest(maximum(later, earlier))
            if peak > best:
                best, best_bend = peak, step * (2 * side - 1)
                store(peaks, (0, 0), later)
                store(peaks, (1, 0), earlier)
    drift = 0
    for lane in range(WIDTH):
        for side in range(2):
            if peaks[side, lane] == best:
                drift = lane * (1 - 2 * side)
    return best, drift * STEP, best_bend * STEP


@kernel
def _search_drifts(bent: Floats, side: int, count: int, start: float) -> tuple[Vector, Vector]:
    """The H statistic, counted from `start`, of each drift and of its opposite. Each drift has a lane."""
    later = earlier = load(_NEARER_FIRST, (0,)) + start
    best_later = best_earlier = spread(-np.inf)
    for h in range(count):
        even_real = even_imaginary = odd_real = odd_imaginary = spread(0)
        for pair in range(WIDTH):
            cosine, sine = load(_LINES, (h, pair, 0, 0)), load(_LINES, (h, pair, 1, 0))
            even_real += cosine * bent[side, pair, h]
            even_imaginary += cosine * bent[side, pair, _ORDERS + h]
            odd_real += sine * bent[side, WIDTH + pair, h]
            odd_imaginary += sine * bent[side, WIDTH + pair, _ORDERS + h]
        later += _power(even_real - odd_imaginary, even_imaginary + odd_real) - _PENALTY
        earlier += _power(even_real + odd_imaginary, even_imaginary - odd_real) - _PENALTY
        best_later, best_earlier = maximum(best_later, later), maximum(best_earlier, earlier)
    return best_later, best_earlier


@kernel
def _power(real: Vector, imaginary: Vector) -> Vector:
    return real * real + imaginary * imaginary


@kernel
def scan(spectra: Floats, weights: Floats, shape: Reals) -> tuple[float, float]:
    """The best multiple of `shape` to move the rows by, and what it adds to their H statistic."""
    powers = _scan_powers(spectra, weights, shape)
    best, best_step, unmoved = -np.inf, 0, 0.0
    for step in range(_SCAN_STEPS + 1):
        is_near = step <= _NEAR_STEPS
        for side in range(2):
            low, high = load(powers, (0, step, side, 0)), load(powers, (1, step, side, 0)) if is_near else spread(0)
            statistic = -np.inf
            for trial in range(len(_COUNTS) if is_near else len(_COUNTS) - 1):
                power = total(low * load(_USED, (trial, 0)) + high * load(_USED, (trial, WIDTH)))
                statistic = max(statistic, power - _SCAN_PENALTY * _COUNTS[trial] - 0.02 * step)
            if step == 0:
                unmoved = statistic
            if statistic > best:
                best, best_step = statistic, step * (1 - 2 * side)
    return best - unmoved, best_step * _SCAN_STEP


@kernel
def _scan_powers(spectra: Floats, weights: Floats, shape: Reals) -> Floats:
    """The weighted power of the rows' sum in the first and the second vector of harmonics, at each step and side."""
    rows, delay, powers = len(spectra), spare_spectrum(), spacious((2, _SCAN_STEPS + 2, 2, WIDTH))
    strides, phasors = spacious((2, rows, 2, WIDTH)), spacious((2, rows, 2, WIDTH))
    for row in range(rows):
        delay_spectrum(-_SCAN_STEP * shape[row], delay)
        for half in range(2):
            for part in range(2):
                store(strides, (half, row, part, 0), load(delay, (part * HARMONICS + half * WIDTH,)))
                store(phasors, (half, row, part, 0), spread(1 - part))
    for half in range(2):
        h, nothing = half * WIDTH, (spread(0), spread(0), spread(0), spread(0))
        # Two steps at a time, since storing the phasors takes longer than turning them.
        for step in range(0, (_NEAR_STEPS if half else _SCAN_STEPS) + 1, 2):
            sums = next_sums = nothing
            for row in range(rows):
                value = load(spectra, (row, h)), load(spectra, (row, HARMONICS + h))
                stride = load(strides, (half, row, 0, 0)), load(strides, (half, row, 1, 0))
                phasor = load(phasors, (half, row, 0, 0)), load(phasors, (half, row, 1, 0))
                sums, phasor = _with_products(sums, value, phasor), _turned(phasor, stride)
                next_sums, phasor = _with_products(next_sums, value, phasor), _turned(phasor, stride)
                store(phasors, (half, row, 0, 0), phasor[0])
                store(phasors, (half, row, 1, 0), phasor[1])
            weight = load(weights, (h,)) * (1 / rows)
            for at, (real_cos, real_sin, imaginary_cos, imaginary_sin) in enumerate((sums, next_sums), step):
                store(powers, (half, at, 0, 0), _power(real_cos - imaginary_sin, imaginary_cos + real_sin) * weight)
                store(powers, (half, at, 1, 0), _power(real_cos + imaginary_sin, imaginary_cos - real_sin) * weight)
    return powers


@kernel
def _with_products(sums: tuple[Vector, ...], value: Complex, phasor: Complex) -> tuple[Vector, ...]:
    """The four products of their parts are summed apart, since the opposite step differs only in the sines' sign."""
    (real, imaginary), (cos, sin) = value, phasor
    return sums[0] + real * cos, sums[1] + real * sin, sums[2] + imaginary * cos, sums[3] + imaginary * sin


@kernel
def _turned(phasor: Complex, stride: Complex) -> Complex:
    return phasor[0] * stride[0] - phasor[1] * stride[1], phasor[0] * stride[1] + phasor[1] * stride[0]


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
