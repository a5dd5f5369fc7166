"""One person's opinion of a candidate, and what several come to."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from psrvote.inputs.tables.cells import is_number, plain_name, read_label

FORMAT_VERSION = 2
"""Of labels.csv. Version 1 had no authors, and one row for each candidate."""

VERDICTS = {"pulsar": True, "known": True, "unsure": None, "interference": False, "noise": False}
"""Whether each is a pulsar. Training passes over what is neither."""

DISPUTED = "disputed"

_AND = " | "

# The spellings that say more than yes or no. Those ending in _psr and _cand are CandyJar's.
_VERDICT_OF_WORD = {
    **dict.fromkeys(("known", "known_pulsar", "known_psr", "nb_psr"), "known"),
    **dict.fromkeys(("unsure", "maybe", "unknown", "?", "t2_cand"), "unsure"),
    "noise": "noise",
}
_VERDICT_OF_LABEL = {True: "pulsar", False: "interference", None: ""}


class Opinion(NamedTuple):
    verdict: str
    """One of `VERDICTS`, or empty in a row that has none."""

    author: str = ""
    """Empty for a label from before labels had authors."""

    tier: str = ""
    """Of a pulsar: 1 if it is convincing, 2 if it needs another look."""

    comment: str = ""
    time: str = ""

    def is_by(self, author: str) -> bool:
        return comparable(self.author) == comparable(author)


@lru_cache
def comparable(text: str) -> str:
    """A name or a note, whatever its letter case and however a system or a spreadsheet spells its accents or number."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return f"{float(text.replace(',', '.')):.15g}" if is_number(text) else text


def verdict_in(cell: str) -> str:
    """The verdict that a label stands for, however it is spelt. Raises `ValueError` if it is no label."""
    return _VERDICT_OF_WORD.get(plain_name(cell)) or _VERDICT_OF_LABEL[read_label(cell)]


def verdict_of(opinions: Iterable[Opinion]) -> str | None:
    """What several people's opinions come to.

    A dispute is over whether it is a pulsar. Otherwise what is known prevails, and doubt gives way.
    """
    said = {opinion.verdict for opinion in opinions}
    if {True, False} <= {VERDICTS.get(verdict) for verdict in said}:
        return DISPUTED
    return next((word for word in ("known", "pulsar", "interference", "noise", "unsure") if word in said), None)


def both_texts(first: str, second: str) -> str:
    """One cell that says all that these two say."""
    for whole, part in (first, second), (second, first):
        if not part or comparable(part) in map(comparable, whole.split(_AND)):
            return whole
        # Words may have been added to a comment. A number is no part of another.
        if not is_number(part) and re.search(rf"(?<!\w){re.escape(comparable(part))}(?!\w)", comparable(whole)):
            return whole
    return first + _AND + second
