"""Signals from the ground, all at a DM of zero.

Each kind is drawn either as the cause of a candidate, which a search has then found at the fold's period,
or as a bystander that happens to lie in the same data. `soil` adds what is too loud to be either.
"""

import math
from collections.abc import Callable

import numpy as np

from psrvote.arrays import Floats, Reals
from psrvote.simulate.chance import Chance, Spectra
from psrvote.simulate.fold import Folding, Signal, gaussian


def periodic(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """A broad-band periodic source: mains hum, a radar, a clock."""
    in_band = _broad_band(chance, fold, cause) * _waveform(chance, fold)
    return _at_level(chance, fold, _clock(chance, fold, cause), in_band, (10, 2000) if cause else (3, 400))


def radar(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """A steady train of clean pulses, in all of the band or in a part. Only its DM tells it from a pulsar."""
    bands, repeats = fold.observation.bands, chance.pick({1: 12, 2: 2, 3: 1, 4: 1})
    pulse = gaussian(chance.log_uniform(0.01, 0.2) * fold.orders / repeats) * (fold.orders % repeats == 0)
    spectrum = np.exp(chance.log_uniform(0.02, 0.5) * chance.wobble(bands, bands * chance.log_uniform(0.1, 1)))
    if chance.happens(0.35):
        spectrum *= chance.stretch(bands, chance.log_uniform(0.03, 0.4))
    in_band = fold.dispersed(0) * spectrum[:, None] * pulse * fold.sampling
    return _at_level(chance, fold, _clock(chance, fold, cause, steadiness=40), in_band, (8, 120))


def leakage(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """A faint, steady source in many channels, each at its own phase once it has been dedispersed."""
    bands = fold.observation.bands
    phasors = _random_rows(chance, fold, bands, cause)
    strengths = np.exp(chance.uniform(0, 1.2) * chance.wobble(bands, chance.log_uniform(0.5, bands / 4)))
    in_band = phasors * np.outer(strengths, np.abs(_waveform(chance, fold)))
    return _at_level(chance, fold, _clock(chance, fold, cause, steadiness=12), in_band, (8, 60))


def narrow_band(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """A modulated transmitter in a few channels, which therefore shows at any DM."""
    bands = fold.observation.bands
    occupied = np.zeros((bands, 1))
    for _ in range(chance.pick({1: 6, 2: 2, 3: 1})):
        share = chance.happens(0.5) * chance.uniform(0, 0.2)
        occupied[chance.stretch(bands, share)] += chance.around(1, 0.3) * chance.pick({1: 4, -1: 1})
    in_band = fold.dispersed(0, narrow=chance.happens(0.6)) * _waveform(chance, fold) * occupied
    if chance.happens(0.5):
        in_band *= fold.delayed(chance.random(bands) * chance.log_uniform(0.02, 1))
    return _at_level(chance, fold, _clock(chance, fold, cause), in_band, (4, 500) if cause else (4, 60))


def impulsive(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """Sparks or drop-outs, each in one sub-integration."""
    parts = fold.observation.parts
    count = int(chance.log_uniform(1, 9 if chance.happens(0.7) else 4 * parts))
    widths = chance.log_uniform(0.002, 0.2) * np.exp(chance.normal(0, 0.4, count))
    # A search prefers the periods at which a few sparks happen to line up.
    lined_up = (np.arange(count) < chance.integers(1, 5)) & cause
    phases = np.where(lined_up, chance.random() + widths * chance.normal(0, 0.5, count), chance.random(count))
    heights = np.exp(chance.normal(0, chance.uniform(0.3, 1.3), (count, 1))) * chance.pick({1: 5, -1: 1})
    sparks = heights * fold.delayed(phases) * gaussian(np.outer(widths, fold.orders))
    in_time = np.zeros((parts, len(fold.orders)), complex)
    np.add.at(in_time, chance.integers(parts, size=count), sparks)
    in_band = _broad_band(chance, fold, cause, patchy=0.4) * fold.sampling
    return _at_level(chance, fold, in_time, in_band, (5, 400) if cause else (5, 120))


def red_noise(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """Changes of gain, sky and interference that the whole band shares, strongest at the low harmonics."""
    parts, orders = fold.observation.parts, fold.orders
    knee = chance.happens(0.33) * chance.log_uniform(1, 12)
    colour = np.hypot(orders, knee) ** -chance.uniform(0.25, 1.4)
    if chance.happens(0.4):
        colour *= np.exp(chance.normal(0, 0.35, len(orders)))
    in_time = _flicker(chance, fold, cause) * colour
    if fold.period_s > 0.3 and chance.happens(0.25):
        # A sloping baseline folds into a sawtooth.
        slopes = chance.log_uniform(0.3, 5) * chance.wobble(parts, parts * chance.uniform(0.2, 2))
        in_time += np.outer(slopes, 1j / orders * fold.delayed(chance.random(1)))
    in_band = _broad_band(chance, fold, cause) * fold.sampling
    return _at_level(chance, fold, in_time, in_band, (20, 2000) if cause else (20, 700))


def noisy_channels(chance: Chance, fold: Folding, cause: bool) -> Signal:
    """Sub-bands that flicker with interference of no period."""
    bands = fold.observation.bands
    occupied = chance.stretch(bands, chance.uniform(0, 0.25))
    occupied |= chance.random(bands) < chance.uniform(0, 0.2)
    strengths = occupied * np.exp(chance.normal(0, 0.8, bands))
    sizes = np.outer(strengths, fold.sampling * fold.orders ** -chance.uniform(0, 1.3))
    in_band = sizes * (chance.phasors(*sizes.shape) if chance.happens(0.6) else fold.dispersed(0, narrow=True))
    return _at_level(chance, fold, _flicker(chance, fold, cause), in_band, (20, 500) if cause else (20, 200))


KINDS: dict[str, Callable[[Chance, Folding, bool], Signal]] = {
    kind.__name__: kind for kind in (periodic, radar, leakage, narrow_band, impulsive, red_noise, noisy_channels)
}


def near_mains(chance: Chance) -> float:
    """A period in step with the electricity grid."""
    multiple = chance.pick({1: 10, 2: 3, 3: 2, 4: 1, 5: 1})
    harmonic = chance.pick({1: 8, 2: 5, 3: 3, 4: 2, 5: 1, 6: 2, 8: 1})
    hertz = chance.pick({50: 1, 60: 1}) * (1 + chance.normal() * chance.log_uniform(1e-4, 4e-3))
    return multiple / harmonic / hertz


def mains_harmonic(chance: Chance) -> float:
    """The period of a high harmonic of the grid, as rectifiers make. Searches find these while the grid is steady."""
    hertz = chance.pick({50: 1, 60: 1}) * (1 + chance.normal() * chance.log_uniform(5e-5, 6e-4))
    return 1 / (int(chance.integers(4, 21)) * hertz)


def _at_level(chance: Chance, fold: Folding, in_time: Spectra, in_band: Spectra, snr: tuple[int, int]) -> Signal:
    """The signal, scaled so that a filter matched to every cell would find it at an S/N in this range."""
    parts, bands = fold.observation.parts, fold.observation.bands
    gains = np.ones((parts, bands))
    if chance.happens(0.5):
        # A source's spectrum changes as it, or the telescope, moves.
        across = chance.smoother(bands, bands * chance.log_uniform(0.03, 1))
        along = chance.smoother(parts, parts * chance.log_uniform(0.02, 1))
        field = along @ chance.standard_normal((along.shape[1], across.shape[1])) @ across.T
        gains = np.exp(chance.uniform(0.1, 0.9) * field)
    signal = Signal(in_time, in_band, gains)
    return signal.times(chance.log_uniform(*snr) / math.sqrt(2 * signal.energy() + 1e-30))


def _broad_band(chance: Chance, fold: Folding, cause: bool, patchy: float = 0.15) -> Spectra:
    """Each sub-band's view of a broad-band source."""
    bands = fold.observation.bands
    spectrum = np.exp(chance.log_uniform(0.03, 1) * chance.wobble(bands, bands * chance.log_uniform(0.03, 1)))
    if chance.happens(patchy):
        spectrum *= chance.stretch(bands, chance.uniform(0.1, 0.7)) + chance.log_uniform(0.01, 0.3)
    # Sub-bands that were formed at a low DM, ahead of the fold, leave it unsmeared.
    view = fold.dispersed(0, narrow=chance.happens(0.2))
    if chance.happens(0.55):
        # Dedispersion cannot smear out a source whose channels differ in strength. What leaks through has
        # a random phase in each sub-band, and a search stops at the DM where those happen to agree.
        smeared = 1 - np.abs(view) ** 2
        leak = _random_rows(chance, fold, bands, cause)
        view = view + chance.log_uniform(0.02, 0.6) * np.sqrt(np.maximum(smeared, 0) + 0.01) * leak
    return view * spectrum[:, None]


def _flicker(chance: Chance, fold: Folding, cause: bool) -> Spectra:
    """White noise in each sub-integration, some louder than others."""
    parts = fold.observation.parts
    noise = _random_rows(chance, fold, parts, cause)
    loudness = chance.log_uniform(0.05, 1.3) * chance.wobble(parts, chance.log_uniform(0.5, parts))
    return noise * np.exp(loudness)[:, None]


def _waveform(chance: Chance, fold: Folding) -> Spectra:
    """One turn of a man-made signal, which may repeat several times within the fold."""
    repeats = chance.pick({1: 66, 2: 12, 3: 7, int(chance.integers(4, max(fold.observation.bins // 3, 5))): 15})
    orders = fold.orders / repeats
    match chance.pick({"sinusoid": 22, "jumble": 33, "square": 10, "spikes": 30, "sawtooth": 5}):
        case "sinusoid":
            shape = chance.phasors(len(orders)) * chance.uniform(0, 0.25) / orders**2 + (orders == 1)
        case "jumble":
            shape = chance.phasors(len(orders)) * orders ** -chance.uniform(0.3, 2)
        case "square":
            shape = np.sinc(orders * chance.uniform(0.05, 0.6)) + 0j
        case "sawtooth":
            shape = 1j / orders
        case _:
            count, width = chance.pick({1: 5, 2: 3, 4: 2}), chance.log_uniform(0.005, 0.25)
            spikes = np.exp(-2j * np.pi * np.outer(chance.random(count), orders))
            shape = chance.normal(1, 0.6, count) @ spikes * gaussian(width * orders)
    return shape * (orders % 1 == 0) * fold.sampling * chance.pick({1: 3, -1: 1})


def _clock(chance: Chance, fold: Folding, cause: bool, steadiness: float = 3) -> Spectra:
    """A periodic source's phase and strength in each sub-integration.

    Its frequency wanders. While that is far from the fold's, it smears itself out within a sub-integration.
    """
    parts, t = fold.observation.parts, fold.observation.times
    if cause:
        kind = chance.pick({"steady": steadiness, "wandering": 4, "drifting": 3})
    else:
        kind = chance.pick({"drifting": 1, "passing": 3})
    little, some, far = chance.log_uniform(0.001, 0.03), chance.log_uniform(0.03, 0.5), chance.log_uniform(0.5, 20)
    turns = {"steady": little, "wandering": some, "drifting": far, "passing": far}[kind]
    phases = turns * chance.wobble(parts, parts * chance.log_uniform(0.08, 1))
    if kind == "passing":
        phases += chance.pick({-1: 1, 1: 1}) * chance.log_uniform(1.5, parts + 2) * t
    elif kind == "drifting" and cause:
        # The search locks on to it for a while.
        locked = chance.stretch(parts, chance.log_uniform(0.02, 0.45))
        rates = _rates(phases)
        rates -= rates[locked].mean()
        phases = np.cumsum(np.where(locked, rates * chance.log_uniform(0.03, 1), rates))
    smearing = np.sinc(np.outer(_rates(phases), fold.orders))
    phases += chance.random() + chance.happens(0.3) * chance.normal(0, chance.log_uniform(0.005, 0.3), parts)
    strength = np.exp(chance.log_uniform(0.03, 1.5) * chance.wobble(parts, chance.log_uniform(0.5, parts)))
    if chance.happens(0.3):
        strength *= chance.stretch(parts, chance.log_uniform(0.03, 0.7)) + chance.log_uniform(0.001, 0.2)
    return fold.delayed(phases) * smearing * strength[:, None]


def _rates(phases: Reals) -> Reals:
    return np.gradient(phases) if len(phases) > 1 else np.zeros(1)


def _random_rows(chance: Chance, fold: Folding, rows: int, cause: bool) -> Spectra:
    """Random harmonics for each row. Those of a candidate's cause happen to add up."""
    phasors, luck = chance.phasors(rows, len(fold.orders)), _lucky_harmonics(chance, fold)
    return phasors + luck / math.sqrt(rows) if cause else phasors


def _lucky_harmonics(chance: Chance, fold: Folding) -> Spectra:
    """The excess that made a search stop at this period, in units of the noise that it stands in."""
    summed = chance.pick({1: 2, 2: 2, 4: 3, 8: 3, 16: 2})
    excess = chance.phasors(len(fold.orders))
    if chance.happens(0.3):
        # A search that tries boxcars prefers phases that agree.
        excess = 0.4 * excess + fold.delayed(chance.random(1))[0]
    excess *= fold.orders <= summed
    return excess * math.sqrt(chance.uniform(1, 18) * summed**0.35) / np.linalg.norm(excess)


def soil(chance: Chance, fold: Folding, cube: Floats, only_panels: bool) -> None:
    """Add a loud sub-band, sub-integration, scatter of cells or spike to a cube with noise of unit variance."""
    observation, (parts, bands, bins) = fold.observation, cube.shape
    live, level = cube.any(axis=2, keepdims=True), chance.log_uniform(3, 1000)
    # Nothing would be left of a pulsar in two panels that were both swamped.
    kind = chance.pick({"sub-band": 3, "sub-integration": 3, "spike": 3, "cells": 0 if only_panels else 2})
    if kind == "sub-band":
        cube[:, chance.integers(bands)] += level * chance.standard_normal((parts, bins), np.float32)
    elif kind == "cells":
        loud = chance.random((parts, bands)) < chance.log_uniform(0.003, 0.1)
        cube[loud] += level * chance.standard_normal((loud.sum(), bins), np.float32)
    else:
        spike = 10 * chance.pick({1: 4, -1: 1}) * (np.arange(bins) == chance.integers(bins))
        row = level * np.where(kind == "spike", spike, chance.standard_normal(bins))
        undispersed = np.rint(fold.dm * observation.delays_s / fold.period_s * bins).astype(np.int64)
        cube[chance.integers(parts)] += row[(np.arange(bins) + undispersed[:, None]) % bins]
    cube *= live  # What was zapped stays so.
