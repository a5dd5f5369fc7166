"""Periods at which a survey has shown interference, and at which a tuned committee therefore asks for more."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from psrvote.arrays import Floats, Integers, Reals

COLUMNS = ("log_period", "dm")
"""The scores that tell whether a fold lies at a birdie."""


@dataclass(frozen=True, eq=False)
class Birdies:
    """Narrow ranges of period that do not overlap, each with a range of DM."""

    table: Reals = field(default_factory=lambda: np.empty((0, 5)))
    """A row for each, by period: its least and most `log_period`, its least and most `dm`, and its penalty."""

    def __len__(self) -> int:
        return len(self.table)

    def penalties(self, log_period: Floats, dm: Floats) -> Floats:
        """What each fold loses in log-odds, which is 0 away from the birdies."""
        return np.append(self.table[:, 4], 0).astype(np.float32)[self._holding(log_period, dm)]

    def clear_of(self, log_period: Floats, dm: Floats) -> "Birdies":
        """Those in which none of these folds lies."""
        return Birdies(self.table[~np.isin(np.arange(len(self)), self._holding(log_period, dm))])

    def laid_over(self, older: "Birdies") -> "Birdies":
        """These, and those of the older ones that overlap none of them."""
        low, high = older.table[:, :2].T
        is_clear = np.searchsorted(self.table[:, 1], low) == np.searchsorted(self.table[:, 0], high, "right")
        table = np.concatenate([self.table, older.table[is_clear]])
        return Birdies(table[np.argsort(table[:, 0])])

    def fit(self, columns: Sequence[str]) -> bool:
        """Whether the table is sound, and a committee on these columns can use it."""
        if self.table.shape[1:] != (5,) or not np.isfinite(self.table).all():
            return False
        in_order = bool(np.all(np.diff(self.table[:, :2].ravel()) > 0))
        return in_order and (not len(self) or set(COLUMNS) <= set(columns))

    def _holding(self, log_period: Floats, dm: Floats) -> Integers:
        """The birdie in which each fold lies, or -1."""
        below = np.searchsorted(self.table[:, 0], log_period, "right") - 1
        _, high, low_dm, high_dm, _ = np.vstack([self.table, np.full(5, np.nan)])[below].T
        return np.where((log_period <= high) & (low_dm <= dm) & (dm <= high_dm), below, -1)
