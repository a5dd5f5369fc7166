"""Scores that mean the same for every format, telescope and bin count. Start at `scoring.py`.

They come from the two panels, the frequencies, the period and the DM. None depends on the pulse's phase,
or on any row's gain or offset. docs/reference/scores.md has the formulae.
"""

from psrvote.scores.physical.scoring import COLUMNS, PHYSICAL

__all__ = ["COLUMNS", "PHYSICAL"]
