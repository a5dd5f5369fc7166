"""From candidates' bytes to rows of scores."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numba.core.errors import NumbaError

from psrvote.arrays import Reals
from psrvote.candidate import Candidate
from psrvote.errors import BadCandidate
from psrvote.formats import parse
from psrvote.images.panels import PANEL_SHAPE, Images, panel_images
from psrvote.inputs.reading import Item
from psrvote.inputs.scored import Rejection, Scored
from psrvote.inputs.source import explain
from psrvote.nets import LARGEST_SCORE, Model
from psrvote.products import LANES
from psrvote.scores import PHYSICAL, get_score_set
from psrvote.scores.facts import FACTS, facts_of

NEAR_MISSES = 1000
"""How many candidates without a vote keep their panels too. A retrained model's new votes fall on them."""

_ROWS_AT_ONCE = LANES  # Enough to spread the cost of a vote, and few enough to stay in the cache.
_BYTES_AT_ONCE = 16 << 20


class Measured(NamedTuple):
    scores: Reals
    facts: tuple[float | None, ...]
    """In the order of `FACTS`."""

    plots: Candidate | Images
    """The compact panels, or the candidate to make them from if they turn out to be wanted."""


Measure = Callable[[str, bytes, str], Measured]


def measure(path: str, data: bytes, scores: str) -> Measured:
    """Parse and score one candidate. Whatever its content does to our code, it is a `BadCandidate`."""
    score_set = get_score_set(scores)
    try:
        candidate = parse(data, path)
        row = score_set.row(candidate)
        facts = facts_of(candidate, row if score_set is PHYSICAL else None)
    except (BadCandidate, OSError, MemoryError, ImportError, NumbaError):
        raise  # All but the first are the machine's faults, and must reject nothing.
    except Exception as error:
        raise BadCandidate(f"crashed: {type(error).__name__}: {error}") from error
    # The file's bytes are let go at once, so that the next file is read into memory that is still cached.
    object.__setattr__(candidate, "native", None)
    return Measured(row, facts, candidate)


def panels_of(measured: Measured) -> Images:
    return panel_images(measured.plots) if isinstance(measured.plots, Candidate) else measured.plots


@dataclass(frozen=True)
class Scorer:
    """Scores candidates, and decides as it goes whose panels to keep, so that no file is opened twice."""

    scores: str

    keep_panels: Model | bool = False
    """For all, for none, or for those that this model votes for or nearly does."""

    measure: Measure = measure

    on_progress: Callable[[int], None] = lambda _: None
    """Told of every few candidates that have been dealt with."""

    def score(self, items: Iterable[Item]) -> Scored:
        rows = _Rows(len(get_score_set(self.scores).columns), self.keep_panels)
        count = size = 0
        for source, path, content in items:
            if isinstance(content, bytes):
                size += len(content)
                try:
                    rows.waiting.append((source, path, self.measure(path, content, self.scores)))
                except BadCandidate as fault:
                    rows.rejected.append(Rejection(source, path, str(fault)))
            elif isinstance(content, BadCandidate):
                rows.rejected.append(Rejection(source, path, str(content)))
            else:
                rows.unread.append(Rejection(source, path, explain(content)))
            count += 1
            if count == _ROWS_AT_ONCE or size > _BYTES_AT_ONCE:
                rows.settle()
                self.on_progress(count)
                count = size = 0
        rows.settle()
        self.on_progress(count)
        return rows.finish()


@dataclass
class _Rows:
    width: int
    keep_panels: Model | bool
    waiting: list[tuple[int, str, Measured]] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    scores: list[Reals] = field(default_factory=list)
    facts: list[Reals] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    unread: list[Rejection] = field(default_factory=list)
    panel_rows: list[int] = field(default_factory=list)
    pixels: bytearray = field(default_factory=bytearray)
    """The kept panels, end to end. They may be most of a worker's memory, so they are never copied."""

    near_misses: list[tuple[float, int]] = field(default_factory=list)
    """A heap of (probability, place among the kept panels)."""

    def settle(self) -> None:
        """Turn the waiting candidates into rows."""
        waiting, self.waiting = self.waiting, []
        scores = np.array([each.scores for _, _, each in waiting]).reshape(-1, self.width)
        if not (sound := (np.abs(scores) < LARGEST_SCORE).all(axis=1)).all():
            for source, path, _ in (waiting[row] for row in np.flatnonzero(~sound)):
                self.rejected.append(Rejection(source, path, "corrupt: its values are too large to score"))
            waiting, scores = [waiting[row] for row in np.flatnonzero(sound)], scores[sound]
        measured = [each for _, _, each in waiting]
        self.scores.append(scores)
        self.facts.append(np.array([each.facts for each in measured], np.float64).reshape(-1, len(FACTS)))
        self._keep_panels(measured, first_row=len(self.paths))
        self.paths += [path for _, path, _ in waiting]
        self.sources += [source for source, _, _ in waiting]

    def _keep_panels(self, measured: list[Measured], first_row: int) -> None:
        if isinstance(self.keep_panels, bool):
            for row, each in enumerate(measured if self.keep_panels else (), first_row):
                self._keep(row, each, len(self.panel_rows))
            return
        votes, misses = self.keep_panels.vote(self.scores[-1]), self.near_misses
        floor = misses[0][0] if len(misses) == NEAR_MISSES else -1
        for index in np.flatnonzero((votes.votes > 0) | (votes.probability > floor)).tolist():
            place, probability = len(self.panel_rows), float(votes.probability[index])
            if not votes.votes[index]:
                if len(misses) == NEAR_MISSES:
                    if probability <= misses[0][0]:
                        continue
                    _, place = heapq.heappop(misses)
                heapq.heappush(misses, (probability, place))
            self._keep(first_row + index, measured[index], place)

    def _keep(self, row: int, measured: Measured, place: int) -> None:
        """At the end, or instead of an earlier candidate."""
        panels = panels_of(measured)
        self.panel_rows[place : place + 1] = [row]
        self.pixels[place * panels.size : (place + 1) * panels.size] = panels.data

    def finish(self) -> Scored:
        return Scored(
            paths=self.paths,
            sources=np.array(self.sources, np.int32),
            scores=np.concatenate(self.scores),
            facts=np.concatenate(self.facts),
            rejections=self.rejected,
            failures=self.unread,
            panel_rows=np.array(self.panel_rows, np.int32),
            panels=np.frombuffer(self.pixels, np.uint8).reshape(-1, *PANEL_SHAPE),
        )
