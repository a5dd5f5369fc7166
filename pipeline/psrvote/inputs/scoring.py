"""From candidates' bytes to rows of scores."""

import heapq
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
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
from psrvote.inputs.scored import ENTRIES, Kind, Scored
from psrvote.kernels.products import LANES
from psrvote.nets import LARGEST_SCORE, Model
from psrvote.refining import refine
from psrvote.scores.facts import FACTS, TEXTS, extra_column, facts_of
from psrvote.scores.score_set import ScoreSet

NEAR_MISSES, _ROWS_TO_A_NEAR_MISS = 100, 40
"""So many without a vote keep their panels too, and one more for so many rows. A new model's votes fall on them."""

_BYTES_AT_ONCE = 16 << 20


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

    _said: dict[int, tuple[str | None, str | None, Mapping[str, float | str] | None]] = field(
        default_factory=dict, init=False
    )
    """By row, each candidate's `TEXTS` and its extras."""

    _near_misses: list[tuple[float, int]] = field(default_factory=list, init=False)
    """A heap of probability and row."""

    def score(self, entries: Iterable[Entry]) -> Scored:
        waiting: list[tuple[Candidate, Reals | None] | None] = []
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
        columns = {name: [entry[place] for entry in self._entries] for place, name in enumerate(ENTRIES.names)}
        facts = dict(zip(FACTS, np.concatenate(self._facts).T.copy(), strict=True))
        panels = self._panels and [self._panels.pop(row, None) for row in range(len(self._entries))]
        scored = Scored.of(columns, np.concatenate(self._scores), facts, panels)
        return Scored(with_columns(scored.table, **self._said_columns())) if self._said else scored

    def _said_columns(self) -> dict[str, pa.Array]:
        *texts, extras = zip(*(self._said.get(row, (None,) * 3) for row in range(len(self._entries))), strict=True)
        columns = {name: pa.array(cells, pa.string()) for name, cells in zip(TEXTS, texts, strict=True)}
        names = dict.fromkeys(chain.from_iterable(filter(None, extras)))
        return columns | {extra_column(name): pa.array([each and each.get(name) for each in extras]) for name in names}

    def _read(self, data: bytes, path: str, companion: bytes | None) -> tuple[Candidate, Reals | None]:
        """Do all that needs a file's bytes or its cube, so that the next is read into memory that is still cached.

        The rest is quicker when many follow each other.
        """
        candidate = parse(data, path, companion)
        scores = None if self.score_set.refined else self.score_set.row(candidate)
        object.__setattr__(candidate, "native", None)
        return candidate if candidate.cube is None else refine(candidate), scores

    def _finish(self, candidate: Candidate, scores: Reals | None) -> tuple[Candidate, Reals, tuple[float | None, ...]]:
        refined = refine(candidate)
        return refined, self.score_set.row(refined) if scores is None else scores, facts_of(refined)

    def _measure(self, waiting: list[tuple[Candidate, Reals | None] | None]) -> None:
        first = len(self._entries) - len(waiting)
        scores, facts = np.zeros((len(waiting), len(self.score_set.columns))), np.zeros((len(waiting), len(FACTS)))
        refined = {}
        for place, read in enumerate(waiting):
            if read and (done := self._attempt(first + place, self._finish, *read)):
                refined[place], scores[place], facts[place] = done
        for place in np.flatnonzero(~(np.abs(scores) < LARGEST_SCORE).all(axis=1)).tolist():
            self._note(first + place, BadCandidate("corrupt: its values are too large to score"))
            scores[place] = 0
            del refined[place]
        for place, candidate in refined.items():
            self._entries[first + place][1] = candidate.id
            self._said[first + place] = candidate.beam, candidate.telescope, candidate.extras or None
        self._scores.append(scores)
        self._facts.append(facts)
        if self.keep_panels:
            self._keep_panels(refined, scores, first)
        self.on_progress(len(refined))

    def _keep_panels(self, refined: dict[int, Candidate], scores: Reals, first: int) -> None:
        votes = self.keep_panels.vote(scores) if isinstance(self.keep_panels, Model) else None
        counts, probabilities = (votes.votes.tolist(), votes.probability.tolist()) if votes else ([], [])
        for place, candidate in refined.items():
            if votes and not counts[place]:
                miss, misses = (probabilities[place], first + place), self._near_misses
                if len(misses) < NEAR_MISSES + first // _ROWS_TO_A_NEAR_MISS:
                    heapq.heappush(misses, miss)
                elif miss[0] > misses[0][0]:
                    self._panels.pop(heapq.heapreplace(misses, miss)[1], None)
                else:
                    continue
            if (panels := self._attempt(first + place, panel_images, candidate)) is not None:
                self._panels[first + place] = panels.tobytes()

    def _attempt(self, row: int, step: Callable[..., Any], *arguments: Any) -> Any:
        """What goes wrong with one file costs no other, unless it would go wrong with all."""
        try:
            return step(*arguments)
        except (ImportError, NumbaError):
            raise
        except Exception as error:
            return self._note(row, error)

    def _note(self, row: int, fault: PassedOver | Exception) -> None:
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
        self._entries[row][1:4] = "", kind, os.fsencode(reason)
