"""Which candidates the review page goes through, and in what order."""

import math
import re
from typing import Annotated, Literal

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel, BeforeValidator, Field

from psrvote.arrays import Flags, Integers
from psrvote.columns import as_array
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.status import INTERFERENCE, KNOWN, PROBABLY_KNOWN, STATUSES

STATUS_CHOICES = {
    "any": STATUSES,
    "not known": tuple(each for each in STATUSES if each != KNOWN),
    "worth a look": tuple(each for each in STATUSES if each not in (KNOWN, INTERFERENCE)),
    "matched": (KNOWN, PROBABLY_KNOWN),
    **{each: (each,) for each in STATUSES},
}

Bound = Annotated[float | None, BeforeValidator(lambda text: None if text == "" else text)]


class Filters(BaseModel, frozen=True):
    """The page's form."""

    min_votes: int = Field(ge=0, le=255)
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
    """`any`, `none`, `disputed` or a verdict."""

    order: Literal["votes", "snr"] = "votes"
    search: str = ""


def queued(sifting: Sifting, filters: Filters, verdicts: dict[int, str]) -> tuple[Integers, int]:
    """Rows of the sifting's table, and how many that match the search are hidden by the other filters."""
    votes, again = sifting.array("votes"), sifting.seen_again()
    # A signal that has been seen twice is worth a look whatever its votes, unless fewer were asked for by name.
    chosen = (votes >= filters.min_votes) | (again & (filters.min_votes == sifting.shortlist_votes))
    chosen &= votes <= filters.max_votes
    if filters.status != "any":
        chosen &= sifting.has_status(*STATUS_CHOICES[filters.status])
    for name, column, unit in ("period_ms", "period_s", 1000), ("dm", "dm", 1), ("snr", "snr", 1):
        low, high = getattr(filters, f"min_{name}"), getattr(filters, f"max_{name}")
        if (low, high) != (None, None):
            values = unit * sifting.array(column)
            chosen &= (values >= (-math.inf if low is None else low)) & (values <= (math.inf if high is None else high))
    labelled = np.zeros(len(chosen), bool)
    labelled[[row for row, verdict in verdicts.items() if filters.verdict in ("none", verdict)]] = True
    if filters.verdict not in ("any", "none"):
        chosen &= labelled

    found = _found(sifting, filters.search)
    hidden = found & ~(chosen & ~(labelled & (filters.verdict == "none")))
    chosen &= found
    if filters.members == "best" and filters.verdict in ("any", "none"):
        chosen = sifting.best_of_each_group(chosen)
    # Only now, or the next member would stand in for each group that has been dealt with.
    rows = np.flatnonzero(chosen & ~labelled if filters.verdict == "none" else chosen)
    first = ~again[rows] if filters.order == "votes" else -sifting.array("snr")[rows]
    return rows[np.argsort(first, kind="stable")], int(hidden.sum()) * bool(filters.search.strip())


def _found(sifting: Sifting, text: str) -> Flags:
    """By path, id, group or either of a pulsar's names, whatever the letter case and with or without PSR."""
    if not (text := text.strip()):
        return np.ones(len(sifting.table), bool)
    name = re.sub(r"^psr[\s_]*|\s", "", re.sub("[−–]", "-", text.lower())) or text
    matched = sifting.table["known_pulsar"]
    by_b_name = [j_name for j_name, b_name in sifting.other_names.items() if name in b_name.lower()]
    found = [
        pc.match_substring(pc.ascii_lower(sifting.table["path"].cast("large_string", safe=False)), _ascii_lower(text)),
        *(pc.match_substring(sifting.table[column], text.lower()) for column in ("id", "group")),
        pc.match_substring(pc.utf8_lower(matched), name),
        np.isin(as_array(matched, ""), by_b_name),
    ]
    return np.any([as_array(each, False) for each in found[:-1]] + found[-1:], axis=0)


def _ascii_lower(text: str) -> str:
    return text.encode().lower().decode()
