"""Sifting a whole run."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.images import opinion
from psrvote.scores.facts import FACTS
from psrvote.sifting import plane
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.groups import find_groups
from psrvote.sifting.known import SECURE_CHANCE, Matches, match_known
from psrvote.sifting.outcome import Sifting, best_first
from psrvote.sifting.signals import Signals
from psrvote.sifting.status import NEW, UNCHECKED, days_seen, statuses
from psrvote.sifting.unplaced import match_unplaced
from psrvote.store.chunk import Chunk
from psrvote.store.reduce import Map, here

_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "id": pa.string(),
        "path": pa.large_binary(),
        "votes": pa.int8(),
        "probability": pa.float32(),
        "image_probability": pa.float32(),
        **dict.fromkeys(FACTS, pa.float64()),
        "known_pulsar": pa.string(),
        "harmonic": pa.string(),
        "chance": pa.float64(),
        "weak_match": pa.bool_(),
        "separation_deg": pa.float64(),
        "in_its_beam": pa.bool_(),
    }
)

_OPINIONS = ("votes", "probability", "image_probability")
_WORTH_SENDING = 5000


def sift(chunks: Sequence[Chunk], shortlist_votes: int, catalogue: Catalogue | None = None, map: Map = here) -> Sifting:
    """Match every candidate, and group those with a vote."""
    table, without_position, counts = _gather(map("sift", partial(_sift_chunk, catalogue=catalogue), chunks))
    named = pc.unique(table["known_pulsar"].drop_null()).to_pylist()
    return Sifting(
        table=_with_groups(table, catalogue is not None, map),
        shortlist_votes=shortlist_votes,
        catalogue=catalogue.source if catalogue else None,
        catalogue_problems=catalogue.problems if catalogue else (),
        other_names={name: other for name in named if (other := catalogue.other_names.get(name))} if catalogue else {},
        without_position=without_position,
        plane=counts,
    )


class _SiftedChunk(NamedTuple):
    table: pa.Table
    """The rows with a vote, a match or a disagreement."""

    without_position: int

    cells: NDArray[np.int32]
    """The plane's occupied cells."""

    counts: NDArray[np.int32]


def _sift_chunk(chunk: Chunk, catalogue: Catalogue | None) -> _SiftedChunk:
    facts = chunk.facts()
    opinions = {name: np.asarray(each) for name, each in zip(_OPINIONS, chunk.read(_OPINIONS).columns, strict=True)}
    signals, votes = Signals.from_columns(facts).plausible(), opinions["votes"]
    matches, in_its_beam = _matches(signals, votes > 0, catalogue) if catalogue else (None, None)
    wanted = (votes > 0) | opinion.disagreement(opinions["probability"], opinions["image_probability"])
    wanted[matches.rows if matches else []] = True
    rows = np.flatnonzero(wanted & (votes >= 0))
    names = chunk.read(["id", "path"], rows)
    columns: dict[str, Any] = {
        "row": chunk.span.start + rows,
        "id": names["id"].combine_chunks(),
        "path": names["path"].combine_chunks(),
        **{name: values[rows] for name, values in opinions.items()},
        **{name: np.where(np.isinf(each[rows]), np.nan, each[rows]) for name, each in (facts | vars(signals)).items()},
    }
    if catalogue and matches:
        picks = pa.array(np.searchsorted(matches.rows, rows), mask=~np.isin(rows, matches.rows))
        found = {
            "known_pulsar": pa.array(catalogue.names).take(matches.pulsar),
            "harmonic": _fractions(matches.numerator, matches.denominator),
            "chance": pa.array([float(f"{chance:.2g}") for chance in matches.chance], pa.float64()),
            "weak_match": pa.array((matches.chance > SECURE_CHANCE) | ~matches.is_whole),
            "separation_deg": pa.array(matches.separation_deg, from_pandas=True),
            "in_its_beam": pa.array(in_its_beam),
        }
        columns |= {name: values.take(picks) for name, values in found.items()}
    arrays = [
        pa.array(columns[field.name], from_pandas=True).cast(field.type)
        if field.name in columns
        else pa.nulls(len(rows), field.type)
        for field in _SCHEMA
    ]
    counts = plane.count_on_plane(signals.period_s, signals.dm).ravel()
    cells = np.flatnonzero(counts).astype(np.int32)
    unplaced = int(np.isnan(signals.ra_deg + signals.dec_deg).sum())
    return _SiftedChunk(pa.table(arrays, _SCHEMA), unplaced, cells, counts[cells].astype(np.int32))


def _matches(signals: Signals, has_vote: Flags, catalogue: Catalogue) -> tuple[Matches, Flags]:
    """With whether each was found at its pulsar's position."""
    placed = match_known(signals, catalogue)
    rest = np.setdiff1d(np.flatnonzero(has_vote), placed.rows)
    unplaced = match_unplaced(signals[rest], catalogue)
    parts = astuple(placed), astuple(replace(unplaced, rows=rest[unplaced.rows]))
    order = np.argsort(np.append(parts[0][0], parts[1][0]))
    return Matches(*(np.append(*each)[order] for each in zip(*parts, strict=True))), order < len(placed.rows)


def _gather(results: Iterable[_SiftedChunk]) -> tuple[pa.Table, int, Integers]:
    tables, without_position, on_plane = [], 0, np.zeros(plane.SHAPE, np.int64)
    for table, unplaced, cells, counts in results:
        tables.append(table)
        without_position += unplaced
        on_plane.flat[cells] += counts
    return _in_order(tables), without_position, on_plane


def _in_order(tables: list[pa.Table]) -> pa.Table:
    """One table, best first. It empties `tables` and moves a column at a time, to hold no second copy."""
    columns = dict(zip(_SCHEMA.names, pa.concat_tables([_SCHEMA.empty_table(), *tables]).columns, strict=True))
    tables.clear()
    for name in columns:
        columns[name] = columns[name].combine_chunks()
        pa.default_memory_pool().release_unused()
    return _reordered(columns, best_first(pa.table(columns)))


def _reordered(columns: dict[str, Any], order: Integers) -> pa.Table:
    for name in columns:
        columns[name] = columns[name].take(order)
        pa.default_memory_pool().release_unused()
    return pa.table(columns)


def _with_groups(table: pa.Table, has_catalogue: bool, map: Map) -> pa.Table:
    votes = np.asarray(table["votes"])
    voted = table.slice(0, np.count_nonzero(votes))
    signals = Signals.from_columns(voted)
    # Loading compiled code here would take longer than a small run's grouping takes on a worker.
    where = map if len(voted) <= _WORTH_SENDING else here
    (groups,) = where("sift", partial(find_groups, votes=votes[: len(voted)]), [signals])
    # A known pulsar is on the sky, however many sidelobes it fills.
    secure, weak = (as_array(table["weak_match"], not each) == each for each in (False, True))
    many_beams = groups.many_beams & (np.bincount(groups.group, secure[: len(voted)])[groups.group] == 0)
    days = days_seen(groups.group, signals.mjd, groups.numerator == groups.denominator)
    # Named after its earliest detection, a group keeps its name when later observations join it.
    earliest_first = np.lexsort((-np.nan_to_num(signals.snr), signals.mjd))
    founders = earliest_first[np.unique(groups.group[earliest_first], return_index=True)[1]]
    columns = {
        "group": voted["id"].take(founders[groups.group - 1]).combine_chunks(),
        "group_size": pa.array(groups.size),
        "group_best": pa.array(groups.best == np.arange(len(voted))),
        "group_harmonic": _fractions(groups.numerator, groups.denominator),
        "many_beams": pa.array(many_beams),
        "group_days": pa.array(days.astype(np.int32)),
    }
    for name, values in columns.items():
        table = table.append_column(name, pa.concat_arrays([values, pa.nulls(len(table) - len(voted), values.type)]))
    alone = np.arange(len(table) - len(voted))
    checked = np.isfinite(as_array(table["ra_deg"]) + as_array(table["period_s"])) & has_catalogue
    status = statuses(
        np.append(groups.group + len(alone), alone), secure, weak, np.append(many_beams, alone < 0), checked
    )
    table = table.append_column("status", pc.if_else((votes > 0) | secure | weak, status, None))
    # Among equal votes, what may be new and has been seen twice goes first.
    again = np.append(days > 1, alone < 0) & as_array(pc.is_in(status, pa.array([NEW, UNCHECKED])))
    return (
        _reordered(dict(zip(table.column_names, table.columns, strict=True)), np.lexsort((~again, -votes)))
        if again.any()
        else table
    )


def _fractions(numerator: Integers, denominator: Integers) -> pa.Array:
    """As text: `1`, `2`, `1/2`, `2/3`."""
    above, below = pa.array(numerator).cast(pa.string()), pa.array(denominator).cast(pa.string())
    return pc.if_else(denominator == 1, above, pc.binary_join_element_wise(above, below, "/"))
