"""A run's stored injections as its model sees them, and the published table."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array, with_columns
from psrvote.evaluation.metrics import Rate, wilson
from psrvote.nets.loading import load_model
from psrvote.run import Run
from psrvote.scores import PHYSICAL
from psrvote.sifting.outcome import Sifting
from psrvote.store.folder import RunFolder
from psrvote.store.spool import spooled

SCOPE = "Injections measure the vote on a pulsar that was folded, and not the search that has to find it first."

AXES = {"true_snr": "S/N", "true_period_s": "Period (s)", "true_dm": "DM (pc cm⁻³)", "true_duty_cycle": "Duty cycle"}

_MOST_BINS, _LEAST_IN_A_BIN = 12, 40


class Bin(NamedTuple):
    middle: float

    kept: list[Rate]
    """Entry n is the share with at least n votes."""


@dataclass(frozen=True)
class Injections:
    table: pa.Table
    """The columns of injections.csv."""

    nets: int

    @classmethod
    def of(cls, run: Run) -> "Injections | None":
        """A run's injections. None if it has none, or if its model reads something else than their scores."""
        folder = RunFolder(run.path)
        if not folder.injections.exists() or not folder.model(run.model).is_dir():
            return None
        model, table = load_model(folder.model(run.model)), pa.concat_tables(spooled(folder.injections))
        if model.score_set != PHYSICAL.name or table["scores"].type.list_size < len(model.columns):
            return None
        votes = model.vote(as_array(table["scores"]))
        return cls(with_columns(table.drop(["scores"]), votes=votes.votes, probability=votes.probability), model.size)

    @property
    def votes(self) -> Integers:
        return as_array(self.table["votes"])

    def against(self, name: str) -> list[Bin]:
        """Completeness in bins of a true value, each with about as many injections as the next."""
        values = as_array(self.table[name])
        edges = np.quantile(values, np.linspace(0, 1, np.clip(len(values) // _LEAST_IN_A_BIN, 1, _MOST_BINS) + 1))
        bins = np.searchsorted(np.unique(edges[1:-1]), values)
        curve = []
        for number in np.unique(bins):
            votes = self.votes[bins == number]
            kept = [wilson(float(np.mean(votes >= least)), len(votes)) for least in range(self.nets + 1)]
            curve.append(Bin(float(np.median(values[bins == number])), kept))
        return curve


class Completeness(NamedTuple):
    """A row of completeness.csv. What has not been measured is None."""

    min_votes: int
    candidates: int
    percent: float
    known_pulsars: int | None
    known_percent: float | None
    injected_percent: float | None


def completeness(run: Run, sifting: Sifting | None = None, injections: Injections | None = None) -> list[Completeness]:
    known = np.array([pulsar.votes for pulsar in (sifting.known_pulsars if sifting else ()) if pulsar.in_share])
    return [
        Completeness(
            least,
            candidates,
            float(f"{percent:.4f}" if percent >= 0.01 else f"{percent:.3g}"),
            int(np.sum(known >= least)) if sifting and sifting.catalogue else None,
            _percent(known >= least),
            _percent(injections.votes >= least) if injections else None,
        )
        for least, candidates, percent in run.table()
    ]


def _percent(kept: Flags) -> float | None:
    return round(100 * float(kept.mean()), 2) if len(kept) else None
