"""Which known pulsars a run kept and which it turned down: its own measure of completeness."""

import os
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

OUTCOMES = TURNED_DOWN, DOUBTFUL, KEPT = "turned down", "doubtful", "kept"

# Among millions of candidates, noise matches most pulsars at some fraction. It is faint, though.
_FAINTEST_SNR, _CONVINCING_SNR, _BEYOND_NOISE_SNR = 6.5, 8.0, 10.0
_LOOSE_CHANCE = 0.01  # Such as that of a match with a rounded period in a cluster.
_FURTHEST_DEG = 6  # No sidelobe reaches further, and no declination is rounded by more.
_CONVINCING_HARMONICS = pa.array(["1", "1/2", "1/3", "1/4", "2", "3", "4"])


@dataclass(frozen=True)
class KnownPulsar:
    """A row of known_pulsars.csv: a pulsar, and the candidate that shows it best."""

    known_pulsar: str

    outcome: str
    """`kept` in the shortlist; `turned down` in spite of a convincing detection; or `doubtful`."""

    candidates: int
    path: str
    votes: int
    period_s: float
    dm: float | None
    snr: float | None
    harmonic: str
    chance: float

    in_share: bool
    """Whether it counts for the share of known pulsars that the nets recover. Its votes have no say in that."""


def known_pulsars(sifted: pa.Table, shortlist_votes: int) -> list[KnownPulsar]:
    """Every pulsar that a candidate matches; first those turned down, brightest first."""
    matched = sifted.filter(sifted["known_pulsar"].is_valid())
    secure = ~matched["weak_match"].to_numpy()
    fundamental = pc.equal(matched["harmonic"], "1").to_numpy()
    simple = pc.is_in(matched["harmonic"], _CONVINCING_HARMONICS).to_numpy()
    votes, snr = matched["votes"].to_numpy().astype(int), matched["snr"].to_numpy()
    kept = (votes >= shortlist_votes) & (secure | fundamental)
    sound = (fundamental | (secure & simple)) & matched["in_its_beam"].to_numpy()
    is_close = matched["chance"].to_numpy() <= _LOOSE_CHANCE
    brightest = np.fmax(snr, matched["file_snr"].to_numpy())
    needed = np.select([secure & fundamental, is_close], [_FAINTEST_SNR, _CONVINCING_SNR], _BEYOND_NOISE_SNR)
    plain = sound & (brightest >= needed)
    # Away from its pulsar's position, a vote is not enough: some noise gets one, and fits some pulsar in the sky.
    is_far = matched["separation_deg"].to_numpy() > _FURTHEST_DEG
    elsewhere = fundamental & (brightest >= _BEYOND_NOISE_SNR) & ~is_far
    convincing = plain | (((sound & is_close) | elsewhere) & (votes > 0))

    names = matched["known_pulsar"].to_pylist()
    best: dict[str, int] = {}
    for row in np.lexsort((-snr, -votes, ~convincing, ~kept)).tolist():
        best.setdefault(names[row], row)
    in_share = set(matched["known_pulsar"].filter(plain).to_pylist())
    counts, rows = Counter(names), np.array(list(best.values()), np.int64)
    outcomes = np.select([kept, convincing], [KEPT, TURNED_DOWN], DOUBTFUL)
    copied = ["known_pulsar", "votes", "period_s", "dm", "snr", "harmonic", "chance"]
    pulsars = [
        KnownPulsar(
            outcome=str(outcomes[row]),
            candidates=counts[names[row]],
            path=os.fsdecode(matched["path"][row].as_py()),
            in_share=names[row] in in_share,
            **values,
        )
        for row, values in zip(rows, matched.select(copied).take(rows).to_pylist(), strict=True)
    ]
    return sorted(pulsars, key=lambda pulsar: (OUTCOMES.index(pulsar.outcome), -(pulsar.snr or 0)))
