"""A run's stored injections as its model sees them, and the published table."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.arrays import Flags, Integers
from psrvote.atomic import write_atomically
from psrvote.columns import as_array, with_columns
from psrvote.evaluation.metrics import wilson
from psrvote.job import HERE, Workers
from psrvote.nets.loading import load_model
from psrvote.run import Run
from psrvote.scores import PHYSICAL
from psrvote.sifting.outcome import Sifting
from psrvote.simulate.injection.ranks import BEST, SNR_EDGES, Held, with_ranks
from psrvote.store.folder import RunFolder
from psrvote.store.spool import spool, spooled

SCOPE = "Injections measure the vote on a pulsar that was folded, and not the search that has to find it first."

AXES = {"snr": "S/N", "period_s": "Period (s)", "dm": "DM (pc cm⁻³)", "duty_cycle": "Duty cycle"}

# The same round bins for every survey. Those of S/N are finest where the curve rises, and one is centred on 10.
_EDGES = [float(f"{step}e{decade}") for decade in range(-4, 5) for step in (1, 2, 5)]
_SNR_EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 14, 18, 22, 30, 50, 100, 200, 500, 1000]

_DRAWN = b"drawn"

_log = logging.getLogger(__name__)


class Selection(NamedTuple):
    """A row of selection.csv: of the injections with a true value from `low` up to `high`, those with enough votes."""

    quantity: str
    low: float
    high: float
    min_votes: int
    injected: int
    kept: int
    percent: float
    percent_low: float
    percent_high: float


@dataclass(frozen=True)
class Injections:
    table: pa.Table
    """The columns of injections.csv."""

    nets: int

    drawn: dict[str, Any]
    """Their `population`, their `seed` and how many `candidates` the run had. Release 0.2.0 kept none of these."""

    left_out: int
    """How many more were made in folds that the run no longer has."""

    @staticmethod
    def keep(run: Run, table: pa.Table, drawn: dict[str, Any]) -> None:
        """Make these the run's injections."""
        with write_atomically(RunFolder(run.path).injections) as partial:
            spool(partial, [table], table.schema.with_metadata({_DRAWN: json.dumps(drawn)}))

    @classmethod
    def of(cls, run: Run, workers: Workers = HERE, sifting: Sifting | None = None) -> "Injections | None":
        """Those in folds that a run still has. None if there are none, or if its model cannot read their scores."""
        folder = RunFolder(run.path)
        if not folder.injections.exists() or not folder.model(run.model).is_dir():
            return None
        model, made = load_model(folder.model(run.model)), pa.concat_tables(spooled(folder.injections))
        if model.score_set != PHYSICAL.name or made["scores"].type.list_size < len(model.columns):
            return None
        hosts = dict(run.rows_of(pc.unique(made["host_id"]).to_pylist(), workers))
        table = made.filter(pc.is_in(made["host_id"], pa.array(list(hosts), pa.string())))
        if left_out := len(made) - len(table):
            _log.warning(
                f"{left_out:,} of {len(made):,} injections are left out, since the run no longer has their folds; "
                "`psrvote inject` makes new ones"
            )
        if not len(table):
            return None
        votes = model.vote(as_array(table["scores"]))
        table = with_columns(table.drop(["scores"]), votes=votes.votes, probability=votes.probability)
        rows = np.array([hosts[id_] for id_ in table["host_id"].to_pylist()])
        table = with_ranks(table, rows, run, sifting or run.sifting)
        return cls(table, model.size, json.loads((made.schema.metadata or {}).get(_DRAWN, "{}")), left_out)

    @property
    def votes(self) -> Integers:
        return as_array(self.table["votes"])

    def selection(self) -> list[Selection]:
        """The completeness curves. A bin with no injection has no rows."""
        rows = []
        for quantity in AXES:
            values = as_array(self.table[f"true_{quantity}"]).round(9)  # Drawing in the logarithm blurs a fixed value.
            inner = [
                edge for edge in (_SNR_EDGES if quantity == "snr" else _EDGES) if values.min() < edge < values.max()
            ]
            edges = [_two_digits(values.min(), ROUND_FLOOR), *inner, _two_digits(values.max(), ROUND_CEILING)]
            bins = np.searchsorted(inner, values, side="right")
            for number in np.unique(bins):
                votes, (low, high) = self.votes[bins == number], edges[number : number + 2]
                for least in range(self.nets, 0, -1):
                    rows.append(Selection(quantity, low, high, least, len(votes), *share_kept(votes, least)))
        return rows

    def in_best(self, counts: Iterable[int] = BEST) -> list[Held]:
        """The share that the best so many groups hold, in each bin of S/N that has injections."""
        snr, rank = as_array(self.table["true_snr"]).round(9), as_array(self.table["rank"])
        least, most = _two_digits(snr.min(), ROUND_FLOOR), _two_digits(snr.max(), ROUND_CEILING)
        rows = []
        for best, (low, high) in product(counts, pairwise(SNR_EDGES)):
            if len(ranks := rank[(snr >= low) & (snr < high)]):
                rows.append(Held(best, max(low, least), min(high, most), len(ranks), *_share(ranks <= best)))
        return rows


def share_kept(votes: Integers, least: int) -> tuple[int, float, float, float]:
    """`_share` of those with at least so many votes."""
    return _share(votes >= least)


def _share(is_kept: Flags) -> tuple[int, float, float, float]:
    """How many are kept; and their percentage, with the ends of its 95 % interval."""
    kept, count = int(is_kept.sum()), len(is_kept)
    percent, low, high = (round(100 * float(share or 0), 2) for share in wilson(kept / count, count))
    return kept, percent, low, high


def _two_digits(value: float, rounding: str) -> float:
    return float(Context(2, rounding).create_decimal(str(value)))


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
