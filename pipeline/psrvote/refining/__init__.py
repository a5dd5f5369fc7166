"""Cleaning and refining, for every format. Start at `refined.py`; docs/reference/refining.md has the method."""

from psrvote.refining.refined import Refined, as_it_is, refine

__all__ = ["Refined", "as_it_is", "refine"]
