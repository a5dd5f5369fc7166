"""From candidates' bytes to rows of scores."""

import heapq
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import NumbaError

from psrvote.arrays import Reals
from psrvote.candidate import Candidate
from psrvote.columns import with_columns
from psrvote.errors import BadCandidate, NoCandidate
from psrvote.formats import parse
from psrvote.images.panels import panel_images
from psrvote.inputs.archives import PassedOver
from psrvote.inputs.files import ending_of, explain
from psrvote.inputs.reading import Entry
from psrvote.inputs.scored import SCORED_SCHEMA, Kind, Scored
from psrvote.kernels.products import LANES
from psrvote.nets import LARGEST_SCORE, Model
from psrvote.refining import Refined, refine
from psrvote.scores.facts import FACTS, TEXTS, extra_column, facts_of
from psrvote.scores.score_set import ScoreSet

NEAR_MISSES, _ROWS_TO_A_NEAR_MISS = 100, 40
"""So many without a vote keep their panels too, and one more for so many rows. A new model's votes fall on them."""

_BYTES_AT_ONCE = 16 << 20
_LARGEST_EXACT_INTEGER = 2**53

Cell = float | str | None
_Read = tuple[Refined, Reals | None]
"""A refined candidate, with its scores if they are taken from the file's own fold."""


@dataclass
class Scorer:
    """Scores one block, and decides as it goes whose panels to keep, so that no file is opened twice."""

    score_set: ScoreSet

    keep_panels: Model | bool = False
    """For all, for none, or for those that this model votes for or nearly does."""

    on_progress: Callable[[int], None] = lambda _: None
    """Told of every few candidates that have been dealt with."""

    at_once: int = LANES
    """Enough to spread the cost of a vote, and few enough to stay in the cache."""

    _entries: list[list[Any]] = field(default_factory=list, init=False)
    _scores: list[Reals] = field(default_factory=list, init=False)
    _facts: list[Reals] = field(default_factory=list, init=False)
    _panels: dict[int, bytes] = field(default_factory=dict, init=False)

    _said: dict[int, dict[str, Cell]] = field(default_factory=dict, init=False)
    """By row, each candidate's `TEXTS` and its extras, under the names of their columns."""

    _near_misses: list[tuple[float, int]] = field(default_factory=list, init=False)
    """A heap of probability and row."""

    def score(self, entries: Iterable[Entry]) -> Scored:
        waiting: list[_Read | None] = []
        size = 0
        for path, content, file, position, companion in entries:
            self._entries.append([os.fsencode(path), "", Kind.CANDIDATE, b"", file, position])
            if isinstance(content, bytes):
                size += len(content)
                waiting.append(self._attempt(-1, self._read, content, path, companion))
            else:
                waiting.append(None)
                self._note(-1, content)
            del content  # It may be large, and the next is about to be read.
            if len(waiting) == self.at_once or size > _BYTES_AT_ONCE:
                self._measure(waiting)
                waiting, size = [], 0
        self._measure(waiting)
        columns = {name: [entry[place] for entry in self._entries] for place, name in enumerate(SCORED_SCHEMA.names)}
        facts = dict(zip(FACTS, np.concatenate(self._facts).T.copy(), strict=True))
        panels = self._panels and [self._panels.pop(row, None) for row in range(len(self._entries))]
        scored = Scored.of(columns, np.concatenate(self._scores), facts, panels)
        return Scored(with_columns(scored.table, **self._said_columns())) if self._said else scored

    def _said_columns(self) -> dict[str, pa.Array]:
        rows = [self._said.get(row, {}) for row in range(len(self._entries))]
        names = dict.fromkeys(name for said in rows for name in said)
        return {name: _column([said.get(name) for said in rows], is_text=name in TEXTS) for name in names}

    def _read(self, data: bytes, path: str, companion: bytes | None) -> _Read:
        """Do all that needs a file's bytes or its cube, so that the next is read into memory that is still cached.

        The rest is quicker when many follow each other.
        """
        candidate = parse(data, path, companion)
        scores = None if self.score_set.refined else self.score_set.row(candidate)
        return refine(candidate), scores

    def _finish(self, row: int, read: _Read, scores: Reals, facts: Reals) -> Refined:
        """Fill in a candidate's `scores` and `facts`, and note what else it says."""
        refined, own_scores = read
        if own_scores is None:
            own_scores = self.score_set.row(refined)
        self._said[row] = _said_of(refined)
        facts[:] = facts_of(refined)
        scores[:] = own_scores
        return refined

    def _measure(self, waiting: list[_Read | None]) -> None:
        """Finish the latest entries."""
        first = len(self._entries) - len(waiting)
        scores, facts = np.zeros((len(waiting), len(self.score_set.columns))), np.zeros((len(waiting), len(FACTS)))
        refined = {}
        for place, read in enumerate(waiting):
            row = first + place
            if read and (done := self._attempt(row, self._finish, row, read, scores[place], facts[place])):
                refined[place] = done
        for place in np.flatnonzero(~(np.abs(scores) < LARGEST_SCORE).all(axis=1)).tolist():
            self._note(first + place, BadCandidate("corrupt: its values are too large to score"))
            scores[place] = 0
            del refined[place]
        for place, candidate in refined.items():
            self._entries[first + place][1] = candidate.id
        self._scores.append(scores)
        self._facts.append(facts)
        if self.keep_panels:
            self._keep_panels(refined, scores, first)
        self.on_progress(len(refined))

    def _keep_panels(self, refined: dict[int, Candidate], scores: Reals, first: int) -> None:
        votes = self.keep_panels.vote(scores) if isinstance(self.keep_panels, Model) else None
        counts, probabilities = (votes.votes.tolist(), votes.probability.tolist()) if votes else ([], [])
        room = NEAR_MISSES + first // _ROWS_TO_A_NEAR_MISS
        for place, candidate in refined.items():
            if votes and not counts[place] and not self._admit_near_miss(probabilities[place], first + place, room):
                continue
            if (panels := self._attempt(first + place, panel_images, candidate)) is not None:
                self._panels[first + place] = panels.tobytes()

    def _admit_near_miss(self, probability: float, row: int, room: int) -> bool:
        """Whether a candidate is among the `room` nearest misses so far. The one that it displaces loses its panels."""
        if len(self._near_misses) < room:
            heapq.heappush(self._near_misses, (probability, row))
        elif probability > self._near_misses[0][0]:
            _, displaced = heapq.heapreplace(self._near_misses, (probability, row))
            self._panels.pop(displaced, None)
        else:
            return False
        return True

    def _attempt(self, row: int, step: Callable[..., Any], *arguments: Any) -> Any:
        """What a step returns, or None if it fails. That costs no other file, unless it would fail with all."""
        try:
            return step(*arguments)
        except (ImportError, NumbaError):
            raise
        except Exception as error:
            return self._note(row, error)

    def _note(self, row: int, fault: PassedOver | Exception) -> None:
        """Note why an entry is no candidate."""
        match fault:
            case PassedOver():
                kind, reason = Kind.PASSED_OVER, fault.ending
            case NoCandidate():
                kind, reason = Kind.PASSED_OVER, ending_of(os.fsdecode(self._entries[row][0]))
            case BadCandidate():
                kind, reason = Kind.REJECTED, str(fault)
            case OSError():
                kind, reason = Kind.of_error(fault), explain(fault)
            case MemoryError():
                kind, reason = Kind.UNREAD, "out of memory"
            case _:
                kind, reason = Kind.FAILED, f"crashed: {type(fault).__name__}: {fault}"
        self._said.pop(row, None)
        self._entries[row][1:4] = "", kind, os.fsencode(reason)


def _said_of(candidate: Candidate) -> dict[str, Cell]:
    """A candidate's texts and extras, by the names of their columns."""
    said = {name: _cell(getattr(candidate, name)) for name in TEXTS}
    for heading, value in (candidate.extras or {}).items():
        said[_extra_column(str(heading))] = _cell(value)
    return said


_extra_column = lru_cache(maxsize=1024)(extra_column)


def _cell(value: object) -> Cell:
    """Whatever a plug-in gives, as a number or as text that can be stored."""
    if value is None or isinstance(value, float) or (isinstance(value, str) and value.isascii()):
        return value
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.generic | np.ndarray) and value.size == 1:
        return _cell(value.item())
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # An integer that a float would round is a name, such as a database's key.
    if isinstance(value, int) and abs(value) <= _LARGEST_EXACT_INTEGER:
        return float(value)
    return str(value).encode(errors="replace").decode()


def _column(cells: list[Cell], is_text: bool) -> pa.Array:
    """The cells as float64 or, if any is text, as strings."""
    if not is_text and not any(isinstance(cell, str) for cell in cells):
        return pa.array(cells, pa.float64())
    if not any(isinstance(cell, float) for cell in cells):
        return pa.array(cells, pa.string())
    # Numbers among texts are spelt as Arrow spells them, like those of a block that has no text.
    texts = pa.array([cell if isinstance(cell, str) else None for cell in cells], pa.string())
    numbers = pa.array([None if isinstance(cell, str) else cell for cell in cells], pa.float64())
    return pc.coalesce(texts, pc.if_else(pc.is_nan(numbers), None, numbers).cast(pa.string()))
