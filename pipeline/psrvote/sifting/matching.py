"""Every way in which a candidate can match a known pulsar, as one call."""

from dataclasses import replace

import numpy as np

from psrvote.arrays import Flags
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.known import Matches, match_known
from psrvote.sifting.signals import Signals
from psrvote.sifting.unplaced import match_unplaced


def match_all(signals: Signals, has_vote: Flags, catalogue: Catalogue) -> tuple[Matches, Flags]:
    """The matches with known pulsars, and whether each was found at its pulsar's position."""
    placed = match_known(signals, catalogue)
    rest = np.setdiff1d(np.flatnonzero(has_vote), placed.rows)
    unplaced = match_unplaced(signals[rest], catalogue)
    unplaced = replace(unplaced, rows=rest[unplaced.rows])
    order = np.argsort(np.append(placed.rows, unplaced.rows))
    joined = {name: np.append(values, getattr(unplaced, name))[order] for name, values in vars(placed).items()}
    return Matches(**joined), order < len(placed.rows)
