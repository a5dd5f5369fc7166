"""Sifting a whole run, and the file in which the outcome is kept."""

import builtins
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.atomic import write_atomically
from psrvote.images import opinion
from psrvote.scores.facts import FACTS
from psrvote.sifting import plane
from psrvote.sifting.catalogue import Catalogue
from psrvote.sifting.census import KEPT, TURNED_DOWN, KnownPulsar, known_pulsars
from psrvote.sifting.groups import find_groups
from psrvote.sifting.known import SECURE_CHANCE, match_known
from psrvote.sifting.signals import Signals
from psrvote.store import Block, Run
from psrvote.tables import write_rows

FORMAT_VERSION = 1
SIFTING_FILE = "sifting.parquet"
KNOWN_PULSARS_FILE = "known_pulsars.csv"

MATCH_COLUMNS = ("known_pulsar", "harmonic", "chance", "weak_match")
GROUP_COLUMNS = ("group", "group_size", "group_best", "group_harmonic", "many_beams")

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


@dataclass(frozen=True)
class Sifting:
    """What is known of the candidates that have a vote or match a known pulsar."""

    table: pa.Table
    """A row for each, best first. `block` and `row` say where the run keeps it; null stands for absent."""

    shortlist_votes: int

    catalogue: str | None
    """The catalogue's source, or None if there was none."""

    catalogue_problems: Sequence[str]

    without_position: int
    """How many of all the candidates no catalogue can match."""

    plane: Integers
    """All the candidates, counted on the period–DM plane."""

    @cached_property
    def known_pulsars(self) -> list[KnownPulsar]:
        return known_pulsars(self.table, self.shortlist_votes)

    def array(self, name: str, absent: float | None = None) -> NDArray[Any]:
        """A column for numpy. An absent real is NaN."""
        column = self.table[name]
        return np.asarray(column if absent is None else column.fill_null(absent))

    def securely_known(self) -> Flags:
        return ~self.array("weak_match", True)

    def best_of_each_group(self, chosen: Flags) -> Flags:
        """Of the `chosen` rows, the best in each group, and those in none."""
        rows = self.by_merit[chosen[self.by_merit]]
        group = self.array("group", 0)
        first = np.full(group.max(initial=0) + 1, len(rows))
        np.minimum.at(first, group[rows], np.arange(len(rows)))
        best = chosen & (group == 0)
        best[rows[first[first < len(rows)]]] = True
        return best

    @cached_property
    def by_merit(self) -> Integers:
        """The rows in the order that picks a group's best member."""
        return np.lexsort((-self.array("snr", 0), -self.array("votes").astype(np.int16)))

    def columns(self, block: int, rows: Integers) -> dict[str, pa.Array]:
        """The columns that exports add for these rows of a block."""
        keys, order = self._index
        wanted = (np.int64(block) << 32) + rows
        at = np.searchsorted(keys, wanted)
        picks = pa.array(order[at], mask=keys[at] != wanted)
        names = (*MATCH_COLUMNS, *GROUP_COLUMNS) if self.catalogue else GROUP_COLUMNS
        return {name: self.table[name].take(picks).combine_chunks() for name in names}

    @cached_property
    def _index(self) -> tuple[Integers, Integers]:
        """Block and row as one sorted key, with the table's row for each. A last key is past all others."""
        keys = np.append((self.array("block").astype(np.int64) << 32) + self.array("row"), np.iinfo(np.int64).max)
        order = np.argsort(keys)
        return keys[order], order

    def shortlisted_groups(self) -> Flags:
        """The best member of each group in the shortlist."""
        return self.best_of_each_group(self.array("votes") >= max(self.shortlist_votes, 1))

    def summary(self) -> list[str]:
        """Lines to print under the table of votes."""
        groups = self.shortlisted_groups()
        counts = [f"{np.sum(groups & self.array('many_beams', False)):,} seen in many beams"]
        if self.catalogue:
            counts.insert(0, f"{np.sum(groups & self.securely_known()):,} known")
        lines = [f"Groups in the shortlist: {groups.sum():,} ({', '.join(counts)})"]
        if self.catalogue:
            outcomes = Counter(pulsar.outcome for pulsar in self.known_pulsars)
            missed = [pulsar.known_pulsar for pulsar in self.known_pulsars[: min(outcomes[TURNED_DOWN], 5)]]
            names = f" ({', '.join(missed)}{', ...' * (outcomes[TURNED_DOWN] > 5)})" if missed else ""
            lines.append(
                f"Known pulsars: {outcomes[KEPT]:,} kept, {outcomes[TURNED_DOWN]:,} turned down{names}; "
                f"see {KNOWN_PULSARS_FILE}"
            )
            if self.without_position:
                lines.append(f"Candidates with no position, which cannot be matched: {self.without_position:,}")
        return lines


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
    _save(sifting, run)
    if catalogue:
        columns = [field.name for field in fields(KnownPulsar)]
        write_rows(run.path / KNOWN_PULSARS_FILE, columns, [astuple(each) for each in sifting.known_pulsars])
    return sifting


def open_sifting(run: Run) -> Sifting | None:
    """The run's sifting, or None if it is missing, damaged, of another version or made for other votes."""
    try:
        with (run.path / SIFTING_FILE).open("rb") as file:
            table = pq.ParquetFile(file, page_checksum_verification=True).read()
        stored = json.loads(table.schema.metadata[b"psrvote"])
    except (OSError, ValueError):
        return None
    if stored.pop("format_version") != FORMAT_VERSION or stored.pop("token") != run.token:
        return None
    return Sifting(table.combine_chunks(), run.shortlist_votes, plane=np.array(stored.pop("plane")), **stored)


def _save(sifting: Sifting, run: Run) -> None:
    stored = {
        "format_version": FORMAT_VERSION,
        "token": run.token,
        "catalogue": sifting.catalogue,
        "catalogue_problems": sifting.catalogue_problems,
        "without_position": sifting.without_position,
        "plane": sifting.plane.tolist(),
    }
    table = sifting.table.replace_schema_metadata({"psrvote": json.dumps(stored, separators=(",", ":"))})
    with write_atomically(run.path / SIFTING_FILE) as temporary, temporary.open("wb") as file:
        pq.write_table(table, file, compression="lz4", use_dictionary=False, write_page_checksum=True)


class _SiftedBlock(NamedTuple):
    table: pa.Table
    """The rows with a vote or a match."""

    without_position: int

    cells: NDArray[np.int32]
    """The plane's occupied cells."""

    counts: NDArray[np.int32]


def _sift_block(block: Block, catalogue: Catalogue | None) -> _SiftedBlock:
    signals, votes = Signals(**block.facts()).plausible(), block.votes()
    matches = match_known(signals, catalogue) if catalogue else None
    rows = np.flatnonzero(votes) if matches is None else np.union1d(np.flatnonzero(votes), matches.rows)
    columns: dict[str, Any] = {
        "row": rows,
        "path": block.raw_paths(rows),
        "votes": votes[rows],
        "probability": block.probability(rows),
        "image_probability": block.image_probability(rows),
        **{name: getattr(signals, name)[rows] for name in FACTS},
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
    signals = Signals(**{name: np.asarray(voted[name]) for name in FACTS})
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
