"""What sifting found in a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.sifting import plane
from psrvote.sifting.crowding import Crowding
from psrvote.sifting.odds import Background
from psrvote.sifting.recovery import DOUBTFUL, KEPT, TURNED_DOWN, KnownPulsar, known_pulsars
from psrvote.sifting.sightings import POINTING
from psrvote.sifting.status import KNOWN, NEW, STATUSES, UNCHECKED
from psrvote.store.candidates import Store
from psrvote.store.record import CROWDING, GROUPS, POINTINGS, SIFTED, SIFTING_TABLES

MATCH_COLUMNS = ("known_pulsar", "harmonic", "chance", "weak_match")
GROUP_COLUMNS = ("group", "group_size", "group_best", "group_harmonic", "many_beams")
_LATER_COLUMNS = ("status", "group_days", "position_fault", "rank")

_ABSENT_TOGETHER = (*MATCH_COLUMNS, "in_its_beam"), ("position_fault",), ("nearest_pulsar",), ("motion",)
_MOST_NAMED = 5

FAIR_LOG_ODDS = math.log(1e-3)
"""Ten times those of a candidate that nobody has looked at. Lone noise stays far below."""

_MERITS = {
    **dict.fromkeys(("votes", "log_odds"), "descending"),
    "rank": "ascending",
    **dict.fromkeys(("probability", "snr"), "descending"),
    **dict.fromkeys(("path", "id"), "ascending"),
}


def best_first(table: pa.Table) -> Integers:
    """The one order of merit, by those that a table has of: votes, the group's rank, probability, S/N and path."""
    keys = [(name, way) for name, way in _MERITS.items() if name in table.column_names]
    merits = table.select([name for name, _ in keys]).combine_chunks()
    return as_array(pc.sort_indices(merits, keys)).view(np.int64)


@dataclass(frozen=True)
class Sifting:
    """The groups that are listed, and their members.

    Listed are the best groups, and any with a member that has a vote, matches a known pulsar or is liked by the images.
    """

    table: pa.Table
    """A row for each member, by votes and then by `rank`. `row` is its place in the store; null stands for absent.

    A row with a `known_pulsar` has the catalogue's `pulsar_ra_deg`, `pulsar_dec_deg` and `pulsar_position_error_deg`.
    If the match shows `ra_deg` and `dec_deg` to be wrong, `position_fault` says how.
    """

    groups: pa.Table
    """A row for each group, in order of `rank`, with the columns of groups.csv but for `verdict`."""

    background: Background
    shortlist_votes: int

    catalogue: str | None
    """The catalogue's source, or None if there was none."""

    catalogue_problems: Sequence[str]

    other_names: dict[str, str]
    """The B names of the pulsars that are matched."""

    without_position: int
    """How many of all the candidates no catalogue can match."""

    plane: Integers
    """All the candidates, counted on the period–DM plane."""

    @classmethod
    def stored_in(cls, store: Store) -> "Sifting":
        """The sifting of a store's latest model."""
        about, stored = dict(store.record.sifting or {}), {name: _read(store, name) for name in SIFTING_TABLES}
        pointings = np.zeros(len(stored[POINTINGS]), POINTING)
        for name in stored[POINTINGS].column_names:
            pointings[name] = stored[POINTINGS][name]
        background = Background(Crowding(*map(as_array, stored[CROWDING].columns)), pointings)
        counts, (cells, filled) = np.zeros(plane.SHAPE, np.int64), about.pop("plane")
        counts.flat[np.array(cells, np.intp)] = filled
        return cls(stored[SIFTED], stored[GROUPS], background, plane=counts, **about)

    def add_to(self, store: Store) -> Store:
        """The store with this as its latest model's sifting, which counts once the store is saved."""
        crowding, pointings = self.background.crowding, self.background.pointings
        tables = {
            SIFTED: self.table,
            GROUPS: self.groups,
            CROWDING: pa.table({"cell": crowding.cells, "places": crowding.counts}),
            POINTINGS: pa.table({name: pointings[name].copy() for name in POINTING.names or ()}),
        }
        for name, table in tables.items():
            store = store.write_table(name, table.schema, [table])
        about = {
            name: getattr(self, name)
            for name in ("shortlist_votes", "catalogue", "catalogue_problems", "other_names", "without_position")
        }
        cells = np.flatnonzero(self.plane)
        return store.changed(sifting=about | {"plane": [cells.tolist(), self.plane.flat[cells].tolist()]})

    @cached_property
    def known_pulsars(self) -> list[KnownPulsar]:
        return known_pulsars(self.table, self.shortlist_votes)

    @property
    def shortlist(self) -> pa.Table:
        return self.table[: np.count_nonzero(self.array("votes") >= self.shortlist_votes)]

    def array(self, name: str, absent: float | str | None = None) -> NDArray[Any]:
        """A column for numpy. An absent real is NaN."""
        return as_array(self.table[name], absent)

    def securely_known(self) -> Flags:
        return ~self.array("weak_match", True)

    def has_status(self, *statuses: str) -> Flags:
        return as_array(pc.is_in(self.table["status"], pa.array(statuses, pa.string())))

    @cached_property
    def worth_a_look(self) -> Flags:
        """The groups with a member in the shortlist, and those with fair odds whatever their votes."""
        chosen = as_array(self.groups["log_odds"]) >= FAIR_LOG_ODDS
        chosen[self.group_numbers[: len(self.shortlist)] - 1] = True
        return chosen

    def groups_with_status(self, *statuses: str) -> Flags:
        return as_array(pc.is_in(self.groups["status"], pa.array(statuses, pa.string())))

    @cached_property
    def times_of_growth(self) -> list[str]:
        """Those of the commands in which some group was first seen or last grew, latest first."""
        return sorted(self.groups["last_grown"].unique().to_pylist(), reverse=True)

    def grown_since(self, time: str | None = None) -> Flags:
        """The groups first seen or grown at that time or later. By default, in the latest command that had any."""
        return as_array(pc.greater_equal(self.groups["last_grown"], time or max(self.times_of_growth, default="")))

    def news(self) -> Flags:
        """Of the latest such groups, those that are worth a look and are not known pulsars."""
        return self.grown_since() & self.worth_a_look & ~self.groups_with_status(KNOWN)

    @cached_property
    def group_numbers(self) -> Integers:
        """Each member's group's rank."""
        return self.array("rank").astype(np.int64)

    def best_groups(self, count: int) -> Integers:
        """The ranks of the best so many groups that are not known pulsars."""
        return np.flatnonzero(as_array(pc.not_equal(self.groups["status"], KNOWN)))[:count] + 1

    def in_best_groups(self, count: int) -> Flags:
        """Their members."""
        return np.isin(self.group_numbers, self.best_groups(count))

    def best_of_each_group(self, chosen: Flags) -> Flags:
        """Of the `chosen` rows, the best in each group."""
        rows, group = self.leaders_first(np.flatnonzero(chosen)), self.group_numbers
        best = np.zeros_like(chosen)
        best[rows[np.unique(group[rows], return_index=True)[1]]] = True
        return best

    def leaders_first(self, rows: Integers) -> Integers:
        """A group is led by its fundamental, even if a harmonic ranks higher."""
        return rows[np.argsort(~self.array("group_best", False)[rows], kind="stable")]

    def columns(self, rows: Integers) -> dict[str, pa.Array]:
        """The columns that exports add for these rows of the store."""
        stored, order = self._by_row
        at = np.searchsorted(stored, rows)
        picks = pa.array(order[at], mask=stored[at] != rows)
        names = (*(MATCH_COLUMNS if self.catalogue else ()), *GROUP_COLUMNS, *_LATER_COLUMNS)
        return {name: self.table[name].take(picks).combine_chunks() for name in names}

    @cached_property
    def _by_row(self) -> tuple[Integers, Integers]:
        """The rows of the store in order, with the table's row for each. A last one is past all others."""
        rows = np.append(self.array("row"), np.iinfo(np.int64).max)
        order = np.argsort(rows)
        return rows[order], order

    def group_counts(self) -> dict[str, int]:
        """Of those worth a look, by status. Known pulsars have a count of their own."""
        others = [status for status in STATUSES if status != KNOWN]
        return {status: int(np.sum(self.worth_a_look & self.groups_with_status(status))) for status in others}

    def known_by_outcome(self, clearly_seen: bool) -> dict[str, list[str]]:
        """The names in known_pulsars.csv. Only those that are clearly seen count in the table of votes."""
        names: dict[str, list[str]] = {KEPT: [], TURNED_DOWN: []} | ({} if clearly_seen else {DOUBTFUL: []})
        for pulsar in self.known_pulsars:
            if pulsar.in_share == clearly_seen:
                names.setdefault(pulsar.outcome, []).append(pulsar.known_pulsar)
        return names

    def summary(self) -> list[str]:
        """Lines to print under the table of votes."""
        counts = self.group_counts()
        shown = ", ".join(
            f"{count:,} {status}" for status, count in counts.items() if count or (status == NEW and self.catalogue)
        )
        besides = ", besides known pulsars" if self.catalogue else ""
        lines = [
            f"Groups worth a look{besides}: {sum(counts.values()):,}{f' ({shown})' if shown else ''}; see groups.csv"
        ]
        is_short = as_array(self.groups["votes"]) < self.shortlist_votes
        if short := np.sum(self.worth_a_look & is_short & ~self.groups_with_status(KNOWN)):
            lines.append(f"  {short:,} of them short of the shortlist, but with odds of 1 in 1,000 or better")
        if counts[UNCHECKED] and not self.catalogue:
            lines.append("Nothing can be called new without a --catalogue of known pulsars")
        if self.catalogue:
            lines.append(f"Known pulsars: {len(self.known_pulsars):,}; see known_pulsars.csv")
            for clearly_seen, words in (True, "clearly seen, as in the table"), (False, "faint or uncertain"):
                names = self.known_by_outcome(clearly_seen)
                if total := sum(map(len, names.values())):
                    lines.append(f"  {total:,} {words}: {', '.join(map(_counted_outcome, names, names.values()))}")
            if misplaced := pc.count(self.table["position_fault"]).as_py():
                lines.append(f"Candidates whose known pulsar shows their position to be wrong: {misplaced:,}")
            if self.without_position:
                lines.append(f"Candidates with no position, which cannot be called new: {self.without_position:,}")
        return lines


def _counted_outcome(outcome: str, names: list[str]) -> str:
    """As in "2 turned down (J1, J2)"."""
    if outcome != TURNED_DOWN or not names:
        return f"{len(names):,} {outcome}"
    return f"{len(names):,} {outcome} ({', '.join(names[:_MOST_NAMED])}{', ...' if names[_MOST_NAMED:] else ''})"


def _read(store: Store, name: str) -> pa.Table:
    """A table of the store, with null for what is absent."""
    table = store.read(name, store.columns(name))
    together = [names for names in _ABSENT_TOGETHER if names[0] in table.column_names]
    absent = {name: pc.equal(table[names[0]], "") for names in together for name in names}
    for place, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if name in absent or pa.types.is_floating(column.type):
            column = pc.if_else(absent[name] if name in absent else pc.is_nan(column), None, column)
        table = table.set_column(place, name, column.combine_chunks())
    return table
