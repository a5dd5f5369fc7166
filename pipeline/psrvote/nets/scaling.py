"""Scores as the nets see them: clipped to the training range, compressed, then standardised."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from psrvote.arrays import Flags, Floats
from psrvote.kernels.compiled import kernel

_QUANTILES = 200  # Of each class.
_NORMAL = np.array([NormalDist().inv_cdf(rank / (4 * _QUANTILES)) for rank in range(1, 4 * _QUANTILES)])
_CENTRES = (0, 0.01, 0.05, 0.125, 0.25, 0.375, 0.625, 0.75, 0.875, 0.95, 0.99, 1)
_OCTAVES = np.arange(-12, 4)  # Of the width, from the interquartile range.
_COST_OF_OCTAVE = 0.001  # In correlation. It stops a column being bent sharply for next to nothing.
_WIDEST_SPAN = 10  # Standard deviations, so that the rare values of a nearly constant column do not shout.
_SMALLEST = 1e-30
_SAFE_TO_SQUARE = np.float32(1e9)
_LABELS_A_COLUMN = 12  # Of the rarer class. With fewer, decorrelation does little.
_LEAST_VARIANCE = 0.05


@dataclass(frozen=True)
class Scaling:
    """x ↦ (asinh((clip(x, low, high) − centre) / width) − mean) / deviation, with values for each column.

    asinh is linear within a width of the centre and logarithmic beyond. Clipping means that the nets never
    extrapolate: a score beyond anything that they trained on counts as the most extreme one that they did.
    """

    low: Floats
    high: Floats
    centre: Floats
    width: Floats
    mean: Floats
    deviation: Floats

    def apply(self, scores: Floats) -> Floats:
        """Rows of scores as the nets take them."""
        if scores.shape[1:] != self.low.shape:
            raise ValueError(f"the scaling takes {len(self.low)} columns, not shape {scores.shape}")
        # NumPy's arcsinh is ten times slower without AVX-512, whereas its logarithm vectorises everywhere.
        scores = np.require(scores, np.float32, ["C", "W"])
        signs, scaled = np.empty_like(scores), np.empty_like(scores)
        _before_logarithm(scores, self.low, self.high, self.centre, self.width, signs, scaled)
        np.log(scaled, out=scaled)
        _after_logarithm(self.mean, self.deviation, signs, scaled)
        return scaled

    @classmethod
    def fit(cls, scores: Floats, labels: Flags) -> "Scaling":
        """Bring each column as near as can be to a normal distribution, with both classes counting alike."""
        by_column = np.array([_fit_column(column, labels) for column in scores.T], np.float32)
        return cls(*by_column.T.copy())


@kernel
def _before_logarithm(
    scores: Floats, low: Floats, high: Floats, centre: Floats, width: Floats, signs: Floats, scaled: Floats
) -> None:
    """Fill in the sign and the logarithm's argument of asinh x = sign x · log(|x| + √(x² + 1))."""
    for row in range(len(scores)):
        for column in range(len(low)):
            x = (min(max(scores[row, column], low[column]), high[column]) - centre[column]) / width[column]
            size = abs(x)
            signs[row, column] = np.float32(1 if x >= 0 else -1)
            scaled[row, column] = size + (np.sqrt(size * size + np.float32(1)) if size < _SAFE_TO_SQUARE else size)


@kernel
def _after_logarithm(mean: Floats, deviation: Floats, signs: Floats, scaled: Floats) -> None:
    for row in range(len(scaled)):
        for column in range(len(mean)):
            scaled[row, column] = (signs[row, column] * scaled[row, column] - mean[column]) / deviation[column]


def decorrelation(scaled: Floats, labels: Flags) -> Floats:
    """A matrix that partly whitens the columns, so that nets can learn from small differences between them.

    With few labels for each column those differences would only be overfitted, and it tends to the identity.
    """
    classes = scaled[labels], scaled[~labels]
    moments = np.mean([rows.T @ rows / len(rows) for rows in classes], axis=0, dtype=float)
    variances, axes = np.linalg.eigh(moments)
    floor = max(_LEAST_VARIANCE, _LABELS_A_COLUMN * len(moments) / min(map(len, classes)))
    return (axes * np.sqrt((1 + floor) / (variances + floor)) @ axes.T).astype(np.float32)


def _fit_column(values: Floats, labels: Flags) -> tuple[float, ...]:
    """One column's value of each field of `Scaling`.

    It is Johnson's S_U fit, by a search, and covers logarithmic, two-sidedly heavy-tailed and linear columns.
    """
    places = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    classes = np.sort(values[labels]), np.sort(values[~labels])
    picks = [ordered[(places * len(ordered)).astype(int)] for ordered in classes]
    quantiles = np.sort(np.concatenate(picks)).astype(float)
    low, high = float(values.min()), float(values.max())
    if high - low < _SMALLEST:
        return low, low, low, 1, 0, 1

    # Equal values share the middle of their ranks.
    ranks = sum(np.searchsorted(quantiles, quantiles, side) for side in ("left", "right"))
    normal = _NORMAL[ranks - 1] - _NORMAL[ranks - 1].mean()
    lower, median, upper = np.quantile(quantiles, [0.25, 0.5, 0.75])
    spread = upper - lower or np.abs(quantiles - median).mean() or high - low
    centres = np.array([median, *np.quantile(quantiles, _CENTRES), low, high, np.clip(0, low, high)])
    widths = np.maximum(spread * 2.0**_OCTAVES, _SMALLEST * max(1, high - low))
    trials = np.arcsinh((quantiles - centres[:, None, None]) / widths[:, None])
    means, deviations = trials.mean(axis=2), trials.std(axis=2)
    correlation = trials @ normal / (len(normal) * deviations * normal.std() + _SMALLEST)
    best = np.unravel_index(np.argmax(correlation - _COST_OF_OCTAVE * np.abs(_OCTAVES)), means.shape)

    centre, width = centres[best[0]], widths[best[1]]
    span = np.arcsinh((high - centre) / width) - np.arcsinh((low - centre) / width)
    return low, high, centre, width, means[best], max(deviations[best], span / _WIDEST_SPAN)
