"""The review page's queue: which candidates pass its filters, and in what order."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel, BeforeValidator, Field

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.errors import UsageError
from psrvote.inputs.catalogues import catalogue_files
from psrvote.labelled.labels import Opinion, verdict_of
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.status import INTERFERENCE, KNOWN, NEW, PROBABLY_KNOWN, STATUSES, UNCHECKED

TIER_2 = "tier 2"

_NICKNAMES = {
    "vela": {"J0835-4510", "B0833-45"},
    "crab": {"J0534+2200", "B0531+21"},
    "geminga": {"J0633+1746"},
    "hulsetaylor": {"J1915+1606", "B1913+16"},
    "double": {"J0737-3039A", "J0737-3039B"},
    "blackwidow": {"J1959+2048", "B1957+20"},
}

STATUS_CHOICES = {
    "any": STATUSES,
    "not known": tuple(status for status in STATUSES if status != KNOWN),
    "not known or interference": tuple(status for status in STATUSES if status not in (KNOWN, INTERFERENCE)),
    "new or unchecked": (NEW, UNCHECKED),
    "matched": (KNOWN, PROBABLY_KNOWN),
    **{status: (status,) for status in STATUSES},
}

_OR_EMPTY = BeforeValidator(lambda text: None if text == "" else text)
Bound = Annotated[float | None, _OR_EMPTY]


class Filters(BaseModel, frozen=True):
    """The page's form."""

    best: Annotated[Annotated[int, Field(ge=1, le=10**9)] | None, _OR_EMPTY] = None
    """Only so many groups, without the known pulsars."""

    min_votes: Annotated[Annotated[int, Field(ge=0, le=255)] | None, _OR_EMPTY] = None
    """With neither this nor `best`, the groups that are worth a look."""

    max_votes: int = Field(default=255, ge=0, le=255)
    min_period_ms: Bound = None
    max_period_ms: Bound = None
    min_dm: Bound = None
    max_dm: Bound = None
    min_snr: Bound = None
    max_snr: Bound = None

    status: str = "any"
    """One of `STATUS_CHOICES`."""

    members: Literal["best", "all"] = "best"

    verdict: str = "any"
    """`any`, `none`, `disputed`, `TIER_2` or a verdict."""

    grown: str = "any"
    """`any`, `latest`, or the time since which a group must have been first seen or have grown."""

    order: Literal["rank", "votes", "snr"] = "rank"
    search: str = ""

    @property
    def is_of_groups(self) -> bool:
        """Whether each entry stands for its group. A queue of labels has the very candidates that were labelled."""
        return self.members == "best" and self.verdict in ("any", "none")


class Queue(NamedTuple):
    rows: Integers
    """Of the sifting's table."""

    hidden: int
    """How many that match the search are hidden by other filters."""

    further: int
    """How many more groups there would be, if those that are not worth a look were let in."""


def queued(
    sifting: Sifting, filters: Filters, opinions: Mapping[int, Sequence[Opinion]], catalogues: Sequence[Path]
) -> Queue:
    chosen, labelled = _within_ranges(sifting, filters), np.zeros(len(sifting.table), bool)
    if filters.verdict == "none":
        labelled[[row for row, said in opinions.items() if verdict_of(said)]] = True
        if filters.is_of_groups:
            labelled = np.isin(sifting.group_numbers, sifting.group_numbers[labelled])
    elif filters.verdict != "any":
        wanted = [row for row, said in opinions.items() if _is_labelled_as(filters.verdict, said)]
        chosen &= np.isin(np.arange(len(chosen)), wanted)

    # A label is found wherever its candidate ranks.
    is_left_to_rank = filters.best is None and filters.min_votes is None and filters.verdict in ("any", "none")
    is_low = ~sifting.worth_a_look[sifting.group_numbers - 1] & is_left_to_rank
    chosen, hidden = chosen & ~labelled, 0
    if text := filters.search.strip():
        found = _found(sifting, text, catalogues)
        hidden = int((found & (is_low | ~chosen)).sum())
        chosen &= found
    further = len(np.unique(sifting.group_numbers[chosen & is_low]))
    chosen &= ~is_low
    rows = np.flatnonzero(sifting.best_of_each_group(chosen) if filters.is_of_groups else chosen)
    if filters.order != "votes":  # The table's own order.
        rows = sifting.leaders_first(rows)
        key = sifting.group_numbers if filters.order == "rank" else -sifting.array("snr")
        rows = rows[np.argsort(key[rows], kind="stable")]
    return Queue(rows, hidden, further)


def _is_labelled_as(verdict: str, opinions: Sequence[Opinion]) -> bool:
    if verdict == TIER_2:
        return verdict_of(opinions) == "pulsar" and any(opinion.tier == "2" for opinion in opinions)
    return verdict_of(opinions) == verdict


def _within_ranges(sifting: Sifting, filters: Filters) -> Flags:
    """Which candidates have the rank, age, votes, status, period, DM and S/N that are asked for."""
    votes = sifting.array("votes")
    chosen = (votes >= (filters.min_votes or 0)) & (votes <= filters.max_votes)
    if filters.best:
        chosen &= sifting.in_best_groups(filters.best)
    if filters.grown != "any":
        chosen &= sifting.grown_since(None if filters.grown == "latest" else filters.grown)[sifting.group_numbers - 1]
    if filters.status != "any":
        chosen &= sifting.has_status(*STATUS_CHOICES[filters.status])
    for column, unit, low, high in (
        ("period_s", 1000, filters.min_period_ms, filters.max_period_ms),
        ("dm", 1, filters.min_dm, filters.max_dm),
        ("snr", 1, filters.min_snr, filters.max_snr),
    ):
        if low is not None:
            chosen &= unit * sifting.array(column) >= low
        if high is not None:
            chosen &= unit * sifting.array(column) <= high
    return chosen


def _found(sifting: Sifting, text: str, catalogues: Sequence[Path]) -> Flags:
    """Which candidates have this text in their path, id, group or any of their pulsar's names.

    Letter case does not matter, and nor does PSR before a name.
    """
    table = sifting.table
    name = re.sub(r"^psr[\s_]*|\s", "", re.sub("[−–]", "-", text.lower())) or text
    by_b_name = [j_name for j_name, b_name in sifting.other_names.items() if name in b_name.lower()]
    found = np.isin(as_array(table["known_pulsar"], ""), [*by_b_name, *_nicknamed(text, catalogues)])
    for column, sought in (
        (pc.ascii_lower(table["path"].cast("large_string", safe=False)), text.encode().lower().decode()),
        (table["id"], text.lower()),
        (table["group"], text.lower()),
        (pc.utf8_lower(table["known_pulsar"]), name),
    ):
        found |= as_array(pc.match_substring(column, sought), False)
    return found


def _nicknamed(text: str, catalogues: Sequence[Path]) -> set[str]:
    """The pulsars that people mean by a word such as Vela, or by the cluster or remnant that a catalogue gives them."""
    word = _bare(re.sub(r"(?i)^the |^psr |pulsar$", "", text))
    names = set(_NICKNAMES.get(word, ()))
    for path in catalogues:
        with suppress(UsageError):
            for file in catalogue_files(path):
                # psrcat.db ends each record with a line that begins with @, and a table has one on each line.
                for record in file.text.split("\n@" if "\n@" in file.text else "\n"):
                    homes = re.findall(r"(?:GC|SNR|EXGAL):([\w.+-]+)(?:\((\w+)\))?", record)
                    if word and any(word in map(_bare, home) for home in homes):
                        names.update(re.findall(r"\b[JB]\d{4}[+-]\d+[A-Za-z]*", record))
    return names


def _bare(name: str) -> str:
    """One spelling for "Terzan 5" and "Ter5"."""
    return re.sub(r"[\W_]", "", name.lower()).replace("terzan", "ter")
