"""The groups among some signals that are all in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers, Reals
from psrvote.sifting.crowding import Crowding
from psrvote.sifting.detections import detections_of
from psrvote.sifting.odds import Background, are_shown_false
from psrvote.sifting.sightings import find_sightings
from psrvote.sifting.signals import Signals
from psrvote.sifting.sources import find_sources


@dataclass(frozen=True)
class Groups:
    """One entry for each candidate in each array."""

    group: Integers
    """The groups are numbered from 1 in the order of their best members."""

    size: Integers

    best: Integers
    """The row of the group's best member: most votes, then the fundamental, then highest S/N."""

    numerator: Integers
    """The candidate's period is the best member's times `numerator / denominator`."""

    denominator: Integers

    many_beams: Flags
    """Whether its beams, or its period's other places, show the group to be interference."""

    log_odds: Reals
    """Of the group's being a pulsar."""

    is_shown_false: Flags
    """Whether no pulsar could look so, which is what tuning asks."""


def find_groups(
    signals: Signals, votes: NDArray[np.integer], probability: NDArray[np.floating] | None = None
) -> Groups:
    """Link the detections of each source and weigh them, as a run does. Without `probability`, the votes stand in."""
    if probability is None:
        probability = (np.asarray(votes) + 0.02) / (np.max(votes, initial=10) + 0.04)
    seen, pointings = find_sightings(detections_of(signals.plausible(), votes, probability))
    groups, members, cells = find_sources(seen, None, np.ones(len(seen), bool))
    terms, crowds = Background(Crowding(*np.unique(cells, return_counts=True)), pointings).weigh(groups)
    best = groups["best"]
    number = np.argsort(np.lexsort((best, -np.nan_to_num(signals.snr[best]), -np.asarray(votes, np.int64)[best]))) + 1
    members = members.take(np.argsort(members["row"]))
    own = members["group"]
    return Groups(
        number[own],
        groups["detections"][own].astype(np.int64),
        best[own],
        members["numerator"].copy(),
        members["denominator"].copy(),
        terms.are_interference[own],
        terms.log_odds[own],
        are_shown_false(groups, terms, crowds)[own],
    )
