"""From candidates' bytes to rows of scores."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar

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
from psrvote.refining import Refined, refine
from psrvote.scores import get_score_set
from psrvote.scores.facts import FACTS, facts_of
from psrvote.scores.score_set import ScoreSet

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

NEAR_MISSES = 1000
"""How many candidates without a vote keep their panels too. A retrained model's new votes fall on them."""

_ROWS_AT_ONCE = LANES  # Enough to spread the cost of a vote, and few enough to stay in the cache.
_BYTES_AT_ONCE = 16 << 20


class Measured(NamedTuple):
    scores: Reals
    facts: tuple[float | None, ...]
    """In the order of `FACTS`."""

    plots: Refined | Images
    """The compact panels, or the candidate to make them from if they turn out to be wanted."""


Prepared = Candidate | Measured
Prepare = Callable[[str, bytes, str], Prepared]


def _blaming_content(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Whatever a file's content does to our code, it is a `BadCandidate`."""

    @wraps(step)
    def guarded(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        try:
            return step(*arguments, **named)
        except (BadCandidate, OSError, MemoryError, ImportError, NumbaError):
            raise  # All but the first are the machine's faults, and must reject nothing.
        except Exception as error:
            raise BadCandidate(f"crashed: {type(error).__name__}: {error}") from error

    return guarded


@_blaming_content
def prepare(path: str, data: bytes, scores: str) -> Prepared:
    """Do all that needs a file's bytes or its cube, so that the next is read into memory that is still cached.

    The rest is quicker when many follow each other.
    """
    candidate = parse(data, path)
    if not get_score_set(scores).refined:
        return measure(candidate, scores)
    object.__setattr__(candidate, "native", None)
    return candidate if candidate.cube is None else refine(candidate)


@_blaming_content
def measure(prepared: Prepared, scores: str) -> Measured:
    if isinstance(prepared, Measured):
        return prepared
    chosen, refined = get_score_set(scores), refine(prepared)
    return Measured(chosen.row(refined if chosen.refined else prepared), facts_of(refined), refined)


def panels_of(prepared: Prepared) -> Images:
    plots = prepared.plots if isinstance(prepared, Measured) else prepared
    return panel_images(plots) if isinstance(plots, Candidate) else plots


@dataclass(frozen=True)
class Scorer:
    """Scores candidates, and decides as it goes whose panels to keep, so that no file is opened twice."""

    scores: str

    keep_panels: Model | bool = False
    """For all, for none, or for those that this model votes for or nearly does."""

    prepare: Prepare = prepare

    on_progress: Callable[[int], None] = lambda _: None
    """Told of every few candidates that have been dealt with."""

    def score(self, items: Iterable[Item]) -> Scored:
        rows = _Rows(get_score_set(self.scores), self.keep_panels)
        count = size = 0
        for source, path, content in items:
            if isinstance(content, bytes):
                size += len(content)
                try:
                    rows.waiting.append((source, path, self.prepare(path, content, self.scores)))
                except BadCandidate as fault:
                    rows.waiting.append((source, path, str(fault)))
            elif isinstance(content, BadCandidate):
                rows.waiting.append((source, path, str(content)))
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
    score_set: ScoreSet
    keep_panels: Model | bool
    waiting: list[tuple[int, str, Prepared | str]] = field(default_factory=list)
    """A reason stands for a rejected file, which waits its turn so that rejections keep the files' order."""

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
        outcomes = [self._outcome(each) for _, _, each in self.waiting]
        scores = np.array([each.scores for each in outcomes if isinstance(each, Measured)])
        scores = scores.reshape(-1, len(self.score_set.columns))
        sound = (np.abs(scores) < LARGEST_SCORE).all(axis=1)
        measured, is_sound, first_row = [], iter(sound.tolist()), len(self.paths)
        for (source, path, _), outcome in zip(self.waiting, outcomes, strict=True):
            if isinstance(outcome, str):
                self.rejected.append(Rejection(source, path, outcome))
            elif not next(is_sound):
                self.rejected.append(Rejection(source, path, "corrupt: its values are too large to score"))
            else:
                measured.append(outcome)
                self.paths.append(path)
                self.sources.append(source)
        self.waiting = []
        self.scores.append(scores[sound])
        self.facts.append(np.array([each.facts for each in measured], np.float64).reshape(-1, len(FACTS)))
        self._keep_panels(measured, first_row)

    def _outcome(self, prepared: Prepared | str) -> Measured | str:
        try:
            return prepared if isinstance(prepared, str) else measure(prepared, self.score_set.name)
        except BadCandidate as fault:
            return str(fault)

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
