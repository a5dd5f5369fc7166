"""Scores that mean the same for every format, telescope and bin count."""

from psrvote.candidate import Candidate
from psrvote.scores.score_set import Scores, ScoreSet


def _fill(candidate: Candidate, row: Scores) -> None:
    profile = candidate.profile - candidate.profile.mean()
    row[:] = profile.max() / (profile.std() or 1), candidate.period_s


PHYSICAL = ScoreSet("physical", 1, ("snr", "log_period"), _fill)
