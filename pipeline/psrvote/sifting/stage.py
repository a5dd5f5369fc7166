"""Sifting a whole run."""

import builtins
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from psrvote.arrays import Integers
from psrvote.images import opinion
from psrvote.scores.facts import FACTS
from psrvote.sifting import plane
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.census import KnownPulsar
from psrvote.sifting.groups import find_groups
from psrvote.sifting.known import SECURE_CHANCE, match_known
from psrvote.sifting.outcome import KNOWN_PULSARS_FILE, Sifting, save_sifting
from psrvote.sifting.signals import Signals
from psrvote.store import Block, Run
from psrvote.tables import write_rows

_SCHEMA = pa.schema(
    {
        "row": pa.int32(),
        "path": pa.large_binary(),
        "votes": pa.uint8(),
        "probability": pa.float32(),
        "image_probability": pa.float32(),
        **dict.fromkeys(FACTS, pa.float64()),
        "known_pulsar": pa.string(),
        "harmonic": pa.string(),
        "chance": pa.float64(),
        "weak_match": pa.bool_(),
        "separation_deg": pa.float64(),
    }
)
# The shortlist's order. Values and then paths decide, never blocks, which differ with the block size.
_BEST_FIRST = [("votes", "descending"), ("rank", "descending"), ("snr", "descending"), ("path", "ascending")]

_WORTH_SENDING = 5000

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


def sift(run: Run, catalogue: Catalogue | None = None, map: Map = map) -> Sifting:
    """Match every candidate, group those with a vote, and keep the outcome in the run.

    `map` may send its items to workers; it returns their results in order.
    """
    table, without_position, counts = _gather(map(partial(_sift_block, catalogue=catalogue), run.blocks))
    sifting = Sifting(
        table=_with_groups(table, map),
        shortlist_votes=run.shortlist_votes,
        catalogue=catalogue.source if catalogue else None,
        catalogue_problems=catalogue.problems if catalogue else (),
        without_position=without_position,
        plane=counts,
    )
    save_sifting(sifting, run)
    if catalogue:
        columns = [field.name for field in fields(KnownPulsar)]
        write_rows(run.path / KNOWN_PULSARS_FILE, columns, [astuple(each) for each in sifting.known_pulsars])
    return sifting


class _SiftedBlock(NamedTuple):
    table: pa.Table
    """The rows with a vote or a match."""

    without_position: int

    cells: NDArray[np.int32]
    """The plane's occupied cells."""

    counts: NDArray[np.int32]


def _sift_block(block: Block, catalogue: Catalogue | None) -> _SiftedBlock:
    facts = {name: np.where(np.isinf(values), np.nan, values) for name, values in block.facts().items()}
    votes = block.votes()
    signals = Signals.from_columns(facts).plausible()
    matches = match_known(signals, catalogue) if catalogue else None
    rows = np.flatnonzero(votes) if matches is None else np.union1d(np.flatnonzero(votes), matches.rows)
    columns: dict[str, Any] = {
        "row": rows,
        "path": block.raw_paths(rows),
        "votes": votes[rows],
        "probability": block.probability(rows),
        "image_probability": block.image_probability(rows),
        **{name: values[rows] for name, values in (facts | vars(signals)).items()},
    }
    if catalogue and matches:
        picks = pa.array(np.searchsorted(matches.rows, rows), mask=~np.isin(rows, matches.rows))
        found = {
            "known_pulsar": pa.array(catalogue.names).take(matches.pulsar),
            "harmonic": _fractions(matches.numerator, matches.denominator),
            "chance": pa.array([float(f"{chance:.2g}") for chance in matches.chance], pa.float64()),
            "weak_match": pa.array(matches.chance > SECURE_CHANCE),
            "separation_deg": pa.array(matches.separation_deg),
        }
        columns |= {name: values.take(picks) for name, values in found.items()}
    arrays = [
        pa.array(columns[field.name], field.type, from_pandas=True)
        if field.name in columns
        else pa.nulls(len(rows), field.type)
        for field in _SCHEMA
    ]
    counts = plane.count_on_plane(signals.period_s, signals.dm).ravel()
    cells = np.flatnonzero(counts).astype(np.int32)
    unplaced = int(np.isnan(signals.ra_deg + signals.dec_deg).sum())
    return _SiftedBlock(pa.table(arrays, _SCHEMA), unplaced, cells, counts[cells].astype(np.int32))


def _gather(results: Iterable[_SiftedBlock]) -> tuple[pa.Table, int, Integers]:
    tables, without_position, on_plane = [], 0, np.zeros(plane.SHAPE, np.int64)
    for table, unplaced, cells, counts in results:
        tables.append(table)
        without_position += unplaced
        on_plane.flat[cells] += counts
    return _in_order(tables), without_position, on_plane


def _in_order(tables: list[pa.Table]) -> pa.Table:
    """One table, best first. It empties `tables` and moves a column at a time, to hold no second copy."""
    blocks = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table) for table in tables])
    columns = dict(zip(_SCHEMA.names, pa.concat_tables([_SCHEMA.empty_table(), *tables]).columns, strict=True))
    columns["block"] = pa.chunked_array([blocks])
    tables.clear()
    for name in columns:
        columns[name] = columns[name].combine_chunks()
        pa.default_memory_pool().release_unused()
    rank = opinion.rank(columns["probability"], columns["image_probability"])
    order = pc.sort_indices(pa.table(columns | {"rank": rank}), _BEST_FIRST)
    for name in columns:
        columns[name] = columns[name].take(order)
        pa.default_memory_pool().release_unused()
    return pa.table(columns)


def _with_groups(table: pa.Table, map: Map) -> pa.Table:
    votes = np.asarray(table["votes"])
    voted = table.slice(0, np.count_nonzero(votes))
    signals = Signals.from_columns(voted)
    # Loading compiled code here would take longer than a small run's grouping takes on a worker.
    where = map if len(voted) <= _WORTH_SENDING else builtins.map
    (groups,) = where(partial(find_groups, votes=votes[: len(voted)]), [signals])
    # A known pulsar is on the sky, however many sidelobes it fills.
    known = np.bincount(groups.group, ~np.asarray(voted["weak_match"].fill_null(True)))[groups.group] > 0
    columns = {
        "group": pa.array(groups.group),
        "group_size": pa.array(groups.size),
        "group_best": pa.array(groups.best == np.arange(len(voted))),
        "group_harmonic": _fractions(groups.numerator, groups.denominator),
        "many_beams": pa.array(groups.many_beams & ~known),
    }
    for name, values in columns.items():
        table = table.append_column(name, pa.concat_arrays([values, pa.nulls(len(table) - len(voted), values.type)]))
    return table


def _fractions(numerator: Integers, denominator: Integers) -> pa.Array:
    """As text: `1`, `2`, `1/2`, `2/3`."""
    above, below = pa.array(numerator).cast(pa.string()), pa.array(denominator).cast(pa.string())
    return pc.if_else(denominator == 1, above, pc.binary_join_element_wise(above, below, "/"))
