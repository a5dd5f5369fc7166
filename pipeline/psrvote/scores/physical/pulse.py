"""The shape of the profile that the matched filter finds."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats
from psrvote.kernels.compiled import kernel
from psrvote.refining.matched_filter import PHASES, Pulse, in_phase
from psrvote.refining.spectra import HARMONICS, inner, power_of


class ShapeScores(NamedTuple):
    dip: float
    boxcar_share: float
    top_harmonic_share: float
    top_harmonic: float
    mean_harmonic: float
    skewness: float


@kernel
def template_of(mean: Floats, weights: Floats, rows: int, pulse: Pulse) -> Floats:
    """The boxcar, plus what else in the profile stands above the noise: an interpulse, a tail, a comb."""
    template, rest = np.zeros(2 * HARMONICS, np.float32), np.empty(2 * HARMONICS, np.float32)
    for j in range(2 * HARMONICS):
        rest[j] = mean[j] - pulse.spectrum[j]
    for h in range(HARMONICS):
        if weights[h]:
            # Noise exceeds this power in one harmonic in fifty.
            trust = max(1 - 8 / (rows * weights[h] * power_of(rest, h) + 1e-9), 0.0)
            for j in (h, HARMONICS + h):
                template[j] = pulse.spectrum[j] + trust * rest[j]
    return template


@kernel
def shape_scores(mean: Floats, weights: Floats, rows: int, pulse: Pulse) -> ShapeScores:
    """How far the profile is one positive pulse, and not a sinusoid, a dip or a jumble."""
    template = template_of(mean, weights, rows, pulse)
    total = inner(template, template, weights) + 1e-20
    top, top_order, moment = 0.0, 1, total * 1e-9
    for h in range(HARMONICS):
        power = weights[h] * power_of(template, h)
        moment += power * (h + 1)
        if power > 1.0001 * top:  # Rounding must not decide between equals.
            top, top_order = power, h + 1
    profile, _ = in_phase(template, weights)
    squares, cubes = 1e-30, 0.0
    for k in range(PHASES):
        value = np.float64(profile[k])
        squares += value * value / PHASES
        cubes += value * value * value / PHASES
    return ShapeScores(
        dip=(pulse.dip_snr + 1) / (pulse.snr + 1),
        boxcar_share=pulse.snr**2 / (rows * total),
        top_harmonic_share=top / total,
        top_harmonic=math.log2(top_order),
        mean_harmonic=math.log2(moment / total),
        skewness=cubes / squares**1.5,
    )
