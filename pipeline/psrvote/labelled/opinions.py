"""One person's opinion of a candidate, and what several come to."""

from collections.abc import Sequence
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.inputs.tables.cells import read_label

FORMAT_VERSION = 2
"""Of labels.csv. Version 1 had no authors, and one row for each candidate."""

VERDICTS = {"pulsar": True, "known": True, "unsure": None, "interference": False, "noise": False}
"""Whether each is a pulsar. Training passes over what is neither."""

DISPUTED = "disputed"


class Opinion(NamedTuple):
    verdict: str

    author: str = ""
    """Empty for a label from before labels had authors."""

    tier: str = ""
    """Of a pulsar: 1 if it is convincing, 2 if it needs another look."""

    comment: str = ""
    time: str = ""


def verdict_of(opinions: Sequence[Opinion]) -> str | None:
    """A dispute is over whether it is a pulsar. Otherwise what is known prevails, and doubt gives way."""
    if len({VERDICTS[each.verdict] for each in opinions} - {None}) > 1:
        return DISPUTED
    said = {each.verdict for each in opinions}
    return next((each for each in ("known", "pulsar", "interference", "noise", "unsure") if each in said), None)


def meaning(label: str, verdict: str, version: str, where: str) -> bool | None:
    """What a row's label and its verdict say together. Either may be empty."""
    if version.removesuffix(".0") not in ("", *map(str, range(1, FORMAT_VERSION + 1))):
        raise UsageError(f"{where}: labels of format version {version}; this psrvote reads up to {FORMAT_VERSION}")
    try:
        meanings = {read_label(cell) for cell in (label, verdict) if cell}
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None
    if len(meanings) > 1:
        raise UsageError(f"{where}: the verdict {verdict!r} contradicts the label {label!r}; change or clear one")
    return next(iter(meanings), None)
