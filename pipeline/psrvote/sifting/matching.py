"""Every way in which a candidate can match a known pulsar, as one call."""

from dataclasses import replace

import numpy as np

from psrvote.arrays import Flags, Integers
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.known import SECURE_CHANCE, Matches, match_known
from psrvote.sifting.signals import Signals
from psrvote.sifting.unplaced import match_unplaced
from psrvote.sky import directions

_DOUBT_OF_A_HEADER = 10
"""A match elsewhere replaces one in the beam only if its chance is so many times less."""

# Programs lose the sign of -00:30 with that of its zero, and a few lose every sign.
_LOST_SIGN_AT_EQUATOR, _LOST_SIGN_ANYWHERE = 0.05, 1e-3


def match_all(signals: Signals, has_vote: Flags, catalogue: Catalogue) -> tuple[Matches, Flags]:
    """The matches with known pulsars, and whether each was found at its pulsar's position.

    A candidate with a vote that matches no pulsar well there is also tried as if its position were wrong.
    """
    placed = match_known(signals, catalogue)
    is_settled = (placed.numerator == placed.denominator) | (placed.chance <= SECURE_CHANCE)
    rest = np.setdiff1d(np.flatnonzero(has_vote), placed.rows[is_settled])
    elsewhere = (match(signals[rest], catalogue) for match in (_match_mirrored, match_unplaced))
    tries = [placed, *(replace(matches, rows=rest[matches.rows]) for matches in elsewhere)]
    joined = Matches(**{name: np.concatenate([getattr(matches, name) for matches in tries]) for name in vars(placed)})

    in_its_beam = np.arange(len(joined.rows)) < len(placed.rows)
    # The beam's own match also stands where another way finds the same pulsar.
    pairs = joined.rows * len(catalogue) + joined.pulsar
    is_repeat = np.isin(pairs, pairs[in_its_beam]) & ~in_its_beam
    order = np.lexsort((joined.chance * np.where(in_its_beam, 1, _DOUBT_OF_A_HEADER), is_repeat, joined.rows))
    best = order[np.unique(joined.rows[order], return_index=True)[1]]
    return _some(joined, best), in_its_beam[best]


def _match_mirrored(signals: Signals, catalogue: Catalogue) -> Matches:
    """The matches, at any harmonic, of northern candidates that are taken to have lost their minus sign."""
    matches = match_known(replace(signals, dec_deg=np.where(signals.dec_deg > 0, -signals.dec_deg, np.nan)), catalogue)
    matched = signals[matches.rows]
    expected = _LOST_SIGN_AT_EQUATOR / (1 + matched.dec_deg**2) + _LOST_SIGN_ANYWHERE
    there = directions(catalogue.ra_deg[matches.pulsar], catalogue.dec_deg[matches.pulsar])
    separation_deg = np.degrees(2 * np.arcsin(np.linalg.norm(matched.directions() - there, axis=-1) / 2))
    weak = replace(matches, separation_deg=separation_deg, is_whole=np.zeros(len(matched), bool))
    return _some(weak, matches.is_whole & (matches.chance <= expected))


def _some(matches: Matches, which: Flags | Integers) -> Matches:
    return Matches(**{name: values[which] for name, values in vars(matches).items()})
