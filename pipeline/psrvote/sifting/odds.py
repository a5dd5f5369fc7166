"""A group's log odds of being a pulsar, as a sum of terms."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.crowding import Crowding, Crowds
from psrvote.sifting.detections import Records, are_undispersed, probability_of, sigmas_from_zero
from psrvote.sifting.sightings import DOUBTFUL, PLAIN, POINTING
from psrvote.sky import DAY_S

PRIOR = math.log(1e-4)
"""Before anyone has looked at it, one candidate in 10,000 is a pulsar."""

_PLAIN_SNR = 9.0  # Above it, what the nets turn down is a real signal of some other kind.
_MOST_DM_EVIDENCE = 8.0  # Interference too may favour one DM.

AGAINST = math.log(1 / 20)
"""The survey speaks against a group whose terms come to less."""


class Terms(NamedTuple):
    """One entry for each group in each array."""

    fold: Reals
    repeats: Reals
    beams: Reals
    neighbours: Reals
    crowding: Reals
    pointing: Reals

    @property
    def log_odds(self) -> Reals:
        return np.sum(self, axis=0)

    @property
    def are_interference(self) -> Flags:
        """Whether the survey speaks against a group, and it is more likely false than not."""
        return (self.crowding + np.minimum(self.beams, 0) < AGAINST) & (self.log_odds < 0)


@dataclass(frozen=True)
class Background:
    """What a whole survey's candidates show chance and interference to do. By default, nothing is known."""

    crowding: Crowding = field(default_factory=lambda: Crowding(np.zeros(0, np.int64), np.zeros(0, np.int32)))

    pointings: Records = field(default_factory=lambda: np.zeros(0, POINTING))
    """Of `POINTING`, in order of time."""

    def weigh(self, groups: Records) -> tuple[Terms, Crowds]:
        """The terms of some records of `GROUP`."""
        fold = groups["fold"].astype(np.float64)
        crowds = self.crowding.at(groups, groups["is_counted"], groups["is_heard"])
        terms = Terms(
            fold=PRIOR + fold,
            repeats=_repeats(groups, crowds.log_odds),
            beams=groups["beams_odds"].astype(np.float64),
            neighbours=groups["neighbour_odds"].astype(np.float64),
            crowding=crowds.log_odds,
            pointing=self._above_its_pointing(groups),
        )
        return terms, crowds

    def _above_its_pointing(self, groups: Records) -> Reals:
        """Minus the log of how many more doubtful folds its pointing has than is usual. A plain one is above that."""
        if not len(pointings := self.pointings):
            return np.zeros(len(groups))
        usual = (pointings["doubtful"].sum() + 1) / (pointings["sightings"].sum() + 2)
        at = (np.searchsorted(pointings["mjd"], groups["mjd"] + 1 / DAY_S) - 1).clip(0)
        fold = groups["fold"]
        is_among = groups["is_counted"] & (fold < PLAIN) & (groups["pulsar"] < 0)
        doubtful = (pointings["doubtful"][at] - (is_among & (fold > DOUBTFUL))).clip(0)
        share = (doubtful + 3) / ((pointings["sightings"][at] - is_among).clip(0) + 3 / usual)
        # A quiet pointing earns nothing, or a candidate would lose by having no date.
        noisier = np.log(np.maximum(share / usual, 1))
        return np.where(np.isnan(groups["mjd"]), 0, -noisier * probability_of((2 * PLAIN - fold) / 2))


def are_shown_false(groups: Records, terms: Terms, crowds: Crowds) -> Flags:
    """Which are interference in a way that no pulsar could seem to be, so that nets may be taught by them."""
    is_undispersed = are_undispersed(groups["dm"], groups["dm_sigma"]) & np.isfinite(groups["dm"])
    is_crowded = (terms.crowding < terms.beams) & (crowds.places > 1)
    return terms.are_interference & np.where(is_crowded, ~crowds.may_be_itself, is_undispersed)


def _repeats(groups: Records, crowding: Reals) -> Reals:
    """Repeats rule out noise, but interference comes back too. Only their DMs, and the fold, speak against that."""
    rows: Integers = np.flatnonzero(groups["repeats"])
    term, groups, crowding = np.zeros(len(groups)), groups.take(rows), crowding[rows]
    against_noise = np.maximum(groups["repeats_evidence"] + groups["repeats"] * crowding, 0)
    dm_evidence = (groups["dm_evidence"] * np.exp(crowding)).clip(0, _MOST_DM_EVIDENCE)
    against_interference = dm_evidence * probability_of(2 * sigmas_from_zero(groups["dm"], groups["dm_sigma"]) - 4)

    # The chance that the best fold, if it is no pulsar, is steady interference. The nets turn down a faint one
    # because it may be noise, which says nothing of that.
    is_plain = probability_of((groups["snr"] - _PLAIN_SNR) / 0.7)
    returning = 1 - (1 - groups["returning"]) * np.exp(crowding)
    if_faint = np.log(returning) + np.minimum(groups["fold"], 0)
    steady = is_plain * np.log(np.maximum(returning, 0.5)) + (1 - is_plain) * if_faint
    term[rows] = -np.logaddexp(np.log1p(-np.exp(steady).clip(max=0.999)) - against_noise, steady - against_interference)
    return term.clip(0)
