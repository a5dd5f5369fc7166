"""What earlier commands have stored of a plan. The counts that a command shows as it goes begin with this."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.errors import Damaged
from psrvote.inputs.scored import Kind
from psrvote.nets import Votes
from psrvote.store.block import Block
from psrvote.store.candidates import Store
from psrvote.store.plan import Holder, Plan
from psrvote.store.record import CANDIDATES, ENTRIES
from psrvote.store.variables import NOT_VOTED, of_model

SPAN_SCHEMA = pa.schema(dict.fromkeys(("holder", "first", "entries"), pa.int64()))


@dataclass
class Stored:
    """Copies count each time, as they do until the table is made."""

    counts: Integers
    """How many candidates have no vote from the plan's model, one vote, and so on."""

    rejections: Counter[str] = field(default_factory=Counter)

    in_blocks: int = 0
    """How many of the candidates were scored by a command that did not end."""

    @classmethod
    def of(cls, plan: Plan, holders: Mapping[int, Holder], spans: Iterable[pa.Table]) -> "Stored":
        """`spans` say which entries of which holder the plan takes."""
        stored = cls(np.zeros(len(plan.tally["counts"]), np.int64))
        for number, taken in _taken(spans, holders).items():
            if isinstance(holder := holders[number], Block):
                stored.in_blocks += stored._add(holder, taken, *_in_block(holder, plan.model))
            else:
                with suppress(Damaged):  # Reducing will mend it.
                    stored._add(holder, taken, *_in_store(holder, plan.model))
        return stored

    def _add(self, holder: Holder, taken: Flags, kinds: NDArray[np.int8], votes: NDArray[np.int8]) -> int:
        kinds, votes = kinds[: len(taken)], votes[: len(taken)]
        self.counts += [np.count_nonzero(taken & (votes == count)) for count in range(len(self.counts))]
        if len(rejected := np.flatnonzero(taken & (kinds == Kind.REJECTED))):
            reasons = holder.entries(rejected)["reason"].to_pylist()
            self.rejections.update(reason.partition(b":")[0].decode(errors="replace") for reason in reasons)
        return int(np.count_nonzero(taken & (kinds == Kind.CANDIDATE)))


def _taken(spans: Iterable[pa.Table], holders: Mapping[int, Holder]) -> dict[int, Flags]:
    """For each holder, a flag for each entry up to the last that is taken."""
    steps: dict[int, NDArray[np.int8]] = defaultdict(lambda: np.zeros(0, np.int8))
    for page in spans:
        numbers, first, entries = map(as_array, page.select(SPAN_SCHEMA.names).columns)
        for number in holders.keys() & np.unique(numbers).tolist():
            starts = first[own := (numbers == number) & (entries > 0)]
            stops = starts + entries[own]
            steps[number] = np.pad(steps[number], (0, max(stops.max(initial=0) + 1 - len(steps[number]), 0)))
            steps[number][starts] += 1
            steps[number][stops] -= 1
    return {number: np.cumsum(step[:-1], dtype=np.int8) > 0 for number, step in steps.items()}


def _in_block(block: Block, model: str) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """Each entry's kind, and its votes."""
    opinions = block.opinions()
    kinds, votes = as_array(opinions["kind"]), np.full(len(opinions), NOT_VOTED, np.int8)
    if (name := of_model("outputs", model)) in opinions.column_names:
        votes[kinds == Kind.CANDIDATE] = Votes.count(as_array(opinions[name])[kinds == Kind.CANDIDATE]).votes
    return kinds, votes


def _in_store(store: Store, model: str) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
    """The same."""
    by_row = np.full(store.length(CANDIDATES) + 1, NOT_VOTED, np.int8)  # The last is for entries whose row is -1.
    if model in store.record.tallies:
        by_row[:-1] = store.array(CANDIDATES, of_model("votes", model))
    votes = [by_row[as_array(page["row"])] for page in store.pages(ENTRIES, ["row"])]
    return store.array(ENTRIES, "kind"), np.concatenate([by_row[:0], *votes])
