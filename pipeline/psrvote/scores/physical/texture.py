"""What the eye, and the image nets, see in a panel besides its pulse: broad shading, streaks and grain."""

import math
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Floats
from psrvote.kernels.compiled import kernel
from psrvote.refining.matched_filter import Pulse
from psrvote.refining.spectra import HARMONICS, inner, power_of
from psrvote.scores.physical.rows import white_level

_BROAD, _BROADEST = 8, 4


class TextureScores(NamedTuple):
    broad_power: float
    broad_residual: float
    streaks: float
    fundamental_noise: float
    grain: float
    tilt: float


@kernel
def texture_scores(
    rows: Floats, mean: Floats, weights: Floats, count: int, pulse: Pulse, template: Floats
) -> TextureScores:
    power = residual = streaks = 0.0
    for h in range(min(count, _BROAD)):
        beside = (mean[h] - pulse.spectrum[h]) ** 2 + (mean[HARMONICS + h] - pulse.spectrum[HARMONICS + h]) ** 2
        power += len(rows) * weights[h] * power_of(mean, h) - 2
        residual += len(rows) * weights[h] * beside - 2
    for h in range(min(count, _BROADEST)):
        for j in (h, HARMONICS + h):
            for row in range(1, len(rows)):
                streaks += weights[h] * (rows[row, j] - mean[j]) * (rows[row - 1, j] - mean[j])
    size = math.sqrt(inner(template, template, weights)) + 1e-20
    total = tilt = 0.0
    for row in range(len(rows)):
        strength = inner(rows[row], template, weights) / size
        total, tilt = total + strength, tilt + strength * ((2 * row + 1) / len(rows) - 1)
    level = white_level(weights, count)
    return TextureScores(
        broad_power=power,
        broad_residual=residual,
        streaks=streaks / math.sqrt(len(rows) - 1),
        fundamental_noise=math.log(level / np.float64(weights[0])),
        grain=math.log(white_level(weights, (count + 1) // 2) / level),
        tilt=tilt / max(total, 3 * math.sqrt(len(rows))),
    )
