"""What sifting found in a run, and the file in which that is kept."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.atomic import write_atomically
from psrvote.sifting.census import KEPT, TURNED_DOWN, KnownPulsar, known_pulsars
from psrvote.store import Run

FORMAT_VERSION = 1
SIFTING_FILE = "sifting.parquet"
KNOWN_PULSARS_FILE = "known_pulsars.csv"

MATCH_COLUMNS = ("known_pulsar", "harmonic", "chance", "weak_match")
GROUP_COLUMNS = ("group", "group_size", "group_best", "group_harmonic", "many_beams")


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
        votes, best = self.array("votes").astype(np.int16), self.array("group_best", False)
        return np.lexsort((-self.array("snr", 0), ~best, -votes))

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


def save_sifting(sifting: Sifting, run: Run) -> None:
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
