"""Cleaning and refining, for every format, as kernels. `psrvote.scores.examining` calls them.

Start at `search.py`; docs/reference/refining.md has the method.
"""

from psrvote.refining.refined import Refined

__all__ = ["Refined"]
