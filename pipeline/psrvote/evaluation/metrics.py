"""How well votes match labels, with 95 % intervals."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from psrvote.arrays import Flags

SURVEY_RATIO = 10_000.0
"""Non-pulsars for each pulsar in a survey, unless told otherwise."""

_Z = 1.959964


class Rate(NamedTuple):
    """A figure and its interval. All three are None where there is nothing to measure it on."""

    value: float | None
    low: float | None
    high: float | None


_UNKNOWN = Rate(None, None, None)


@dataclass(frozen=True)
class Cut:
    """The confusion matrix of one threshold, and the rates that follow from it."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int

    recall: Rate
    """Completeness: the share of pulsars that pass."""

    precision: Rate
    """The share of pulsars among the candidates that pass."""

    f1: Rate
    false_positive_rate: Rate

    survey_precision: Rate
    """The precision that these two rates would give at the survey's class ratio."""


@dataclass(frozen=True)
class Figures:
    """All that is measured of one set of votes."""

    pulsars: int
    non_pulsars: int

    by_votes: tuple[Cut, ...]
    """Entry n passes the candidates with at least n votes."""

    average_precision: Rate
    roc_area: float | None
    survey_ratio: float

    completeness: float
    """The wanted recall."""

    votes_for_completeness: int | None
    """The highest vote threshold that meets it."""

    probability_for_completeness: float | None
    """The highest `probability` that meets it, passing the candidates that have at least as much."""

    at_that_probability: Cut | None

    def without_survey_rates(self) -> "Figures":
        """The same figures, less those that need the non-pulsars to be a fair sample of the survey's."""
        cut = partial(replace, false_positive_rate=_UNKNOWN, survey_precision=_UNKNOWN)
        chosen = self.at_that_probability and cut(self.at_that_probability)
        return replace(self, by_votes=tuple(map(cut, self.by_votes)), at_that_probability=chosen)


def measure(
    labels: Flags,
    votes: NDArray[np.integer],
    probability: NDArray[np.floating],
    nets: int,
    *,
    groups: NDArray[np.integer] | None = None,
    survey_ratio: float = SURVEY_RATIO,
    completeness: float = 0.95,
) -> Figures:
    """All figures. Rows that share a number in `groups` count as one observation in the intervals' widths."""
    pulsars, others = int(labels.sum()), int((~labels).sum())
    worth = (_independent_share(groups, labels), _independent_share(groups, ~labels))

    def cut(passed: Flags) -> Cut:
        found, alarms = int((passed & labels).sum()), int((passed & ~labels).sum())
        return _cut(found, pulsars - found, alarms, others - alarms, worth, survey_ratio)

    by_votes = tuple(cut(votes >= least) for least in range(nets + 1))
    least_votes = least_probability = None
    if pulsars:
        needed = max(1, math.ceil(completeness * pulsars - 1e-9))
        least_votes = int(np.sort(votes[labels])[-needed])
        least_probability = float(np.sort(probability[labels])[-needed])
    both = bool(pulsars and others)
    # Average precision is a mean over pulsars of values from 0 to 1, so it varies much as a proportion does.
    precision = wilson(average_precision(labels, probability), pulsars * worth[0]) if both else _UNKNOWN
    return Figures(
        pulsars=pulsars,
        non_pulsars=others,
        by_votes=by_votes,
        average_precision=precision,
        roc_area=roc_area(labels, probability) if both else None,
        survey_ratio=survey_ratio,
        completeness=completeness,
        votes_for_completeness=least_votes,
        probability_for_completeness=least_probability,
        at_that_probability=None if least_probability is None else cut(probability >= least_probability),
    )


def average_precision(labels: ArrayLike, probability: ArrayLike) -> float:
    """The mean, over the pulsars, of the precision among the candidates that rank at least as high."""
    pulsars, others = _by_class(labels, probability)
    found = len(pulsars) - np.searchsorted(pulsars, pulsars)
    alarms = len(others) - np.searchsorted(others, pulsars)
    return float(np.mean(found / (found + alarms)))


def roc_area(labels: ArrayLike, probability: ArrayLike) -> float:
    """The chance that a pulsar ranks above a non-pulsar, with ties counting half."""
    pulsars, others = _by_class(labels, probability)
    below = np.searchsorted(others, pulsars, "left") + np.searchsorted(others, pulsars, "right")
    return float(below.mean() / (2 * len(others)))


def _by_class(labels: ArrayLike, probability: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The pulsars' probabilities and the others', each in rising order."""
    is_pulsar, values = np.asarray(labels, bool), np.asarray(probability)
    return np.sort(values[is_pulsar]), np.sort(values[~is_pulsar])


def _independent_share(groups: NDArray[np.integer] | None, members: Flags) -> float:
    """Kish's effective sample size over the real one, as if a source's detections all fared alike."""
    if groups is None or not members.any():
        return 1
    _, sizes = np.unique(groups[members], return_counts=True)
    return float(sizes.sum() / np.square(sizes).sum())


def _cut(found: int, missed: int, alarms: int, quiet: int, worth: tuple[float, float], ratio: float) -> Cut:
    """The rates of a confusion matrix. `worth` is the `_independent_share` of the pulsars, and of the others."""

    def share(part: int, rest: int, independent: float) -> Rate:
        return wilson(part / (part + rest), (part + rest) * independent) if part + rest else _UNKNOWN

    recall, false_rate = share(found, missed, worth[0]), share(alarms, quiet, worth[1])
    precision = f1 = survey = _UNKNOWN
    if found + missed and alarms + quiet:
        precision = share(found, alarms, min(worth))
        # F1 is a rising function of a plain proportion, TP / (TP + FN + FP), and so are its limits.
        f1 = Rate(*map(_f1, share(found, missed + alarms, min(worth))))
        survey = Rate(
            _survey_precision(recall.value, false_rate.value, ratio),
            _survey_precision(recall.low, false_rate.high, ratio),
            _survey_precision(recall.high, false_rate.low, ratio),
        )
    return Cut(found, missed, alarms, quiet, recall, precision, f1, false_rate, survey)


def _f1(share: float | None) -> float | None:
    return None if share is None else 2 * share / (1 + share)


def _survey_precision(recall: float | None, false_rate: float | None, ratio: float) -> float | None:
    if recall is None or false_rate is None or recall == false_rate == 0:
        return None
    return recall / (recall + ratio * false_rate)


def wilson(share: float, count: float) -> Rate:
    """Wilson's score interval, which stays sound for few counts and for shares of 0 and 1."""
    pull = _Z**2 / count
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    return Rate(share, centre - reach if share > 0 else 0.0, centre + reach if share < 1 else 1.0)
