"""From candidates' bytes to rows of scores."""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import NumbaError

from psrvote.arrays import Floats
from psrvote.columns import as_column, with_columns
from psrvote.errors import BadCandidate, NoCandidate
from psrvote.formats import parse
from psrvote.images.opinion import shipped_viewer
from psrvote.images.panels import Images, images_of
from psrvote.inputs.archives import PassedOver
from psrvote.inputs.files import ending_of, explain
from psrvote.inputs.reading import Entry
from psrvote.inputs.scored import Kind, Scored
from psrvote.kernels.products import LANES
from psrvote.nets import Model, Votes, is_sound
from psrvote.refining.values import VALUES
from psrvote.scores import PHYSICAL
from psrvote.scores.examining import NO_SCORES, Straightened, as_refined, examine
from psrvote.scores.facts import FACTS, TEXTS, extra_column
from psrvote.scores.score_set import ScoreSet

NEAR_MISSES, _ROWS_TO_A_NEAR_MISS = 100, 40
"""So many without a vote keep their panels too, and one more for so many rows. A new model's votes fall on them."""

_FIRST_ROOM = 512
_PANEL_BYTES_AT_ONCE = 16 << 20
_LARGEST_EXACT_INTEGER = 2**53

Cell = float | str | None


@dataclass
class Scorer:
    """Scores one block. The nets vote as it goes and so decide whose panels to keep, and no file is opened twice."""

    score_set: ScoreSet

    model: Model | None = None
    """One that reads these scores. Its `outputs` become a column."""

    all_panels: bool = False
    """Otherwise only those are kept that the model votes for, or nearly does."""

    on_progress: Callable[[int], None] = lambda _: None
    """Told of every few candidates that have been dealt with."""

    at_once: int = LANES
    """Enough to spread the cost of a vote, and few enough for their panels to stay in the cache."""

    _places: list[tuple[str, int, int]] = field(default_factory=list, init=False)
    """Each entry's path, file and position."""

    _said: dict[int, tuple[str, Cell, Cell, Mapping[str, Cell] | None]] = field(default_factory=dict, init=False)
    """By row, each candidate's id, `TEXTS` and extras."""

    _faults: dict[int, tuple[Kind, str]] = field(default_factory=dict, init=False)
    _panels: dict[int, bytes] = field(default_factory=dict, init=False)
    _outputs: list[Floats] = field(default_factory=list, init=False)

    _near_misses: list[tuple[float, int]] = field(default_factory=list, init=False)
    """A heap of probability and row."""

    def __post_init__(self) -> None:
        self._values = np.zeros(_FIRST_ROOM, VALUES)
        self._scores = np.zeros((_FIRST_ROOM, len(self.score_set.columns)))

    def score(self, entries: Iterable[Entry]) -> Scored:
        remaining = iter(entries)
        while self._score_some(remaining):
            pass
        return self._as_scored()

    def _score_some(self, entries: Iterator[Entry]) -> bool:
        """Score the next few entries and vote on them. Returns whether there were any."""
        first, size = len(self._places), 0
        if first + self.at_once > len(self._values):
            self._values = np.concatenate([self._values, np.zeros(first + self.at_once, VALUES)])
            self._scores = np.concatenate([self._scores, np.zeros((first + self.at_once, self._scores.shape[1]))])
        waiting: dict[int, Straightened] = {}
        for row, (path, content, file, position, companion) in enumerate(islice(entries, self.at_once), first):
            self._places.append((path, file, position))
            if not isinstance(content, bytes):
                self._note(row, content)
                continue
            try:
                waiting[row] = arrays = self._examine(row, content, path, companion)
                size += arrays.subints.nbytes + arrays.subbands.nbytes
            except (ImportError, NumbaError):  # It would fail with every file.
                raise
            except Exception as error:
                self._note(row, error)
            del content  # It may be large, and the next is about to be read.
            if size > _PANEL_BYTES_AT_ONCE:
                break
        if len(self._places) > first:
            self._vote(waiting, first)
        return len(self._places) > first

    def _examine(self, row: int, data: bytes, path: str, companion: bytes | None) -> Straightened:
        candidate = parse(data, path, companion)
        if self.score_set is PHYSICAL:
            arrays = examine(candidate, self._values, self._scores, row)
        else:
            arrays = examine(candidate, self._values, NO_SCORES, row)
            scored = as_refined(candidate, self._values[row], arrays) if self.score_set.refined else candidate
            self._scores[row] = self.score_set.row(scored)
        extras = {str(name): _cell(value) for name, value in candidate.extras.items()} if candidate.extras else None
        self._said[row] = candidate.id, _cell(candidate.beam), _cell(candidate.telescope), extras
        return arrays

    def _vote(self, waiting: dict[int, Straightened], first: int) -> None:
        """Let the nets vote on the entries from `first` on, and keep the panels that are wanted."""
        scores = self._scores[first : len(self._places)]
        for place in np.flatnonzero(~is_sound(scores).all(axis=1)).tolist():
            self._note(first + place, BadCandidate("corrupt: its values are too large to score"))
            del waiting[first + place]

        @cache
        def panels_of(place: int) -> Images:
            return images_of(waiting[first + place].subints, waiting[first + place].subbands)

        if self.score_set is PHYSICAL:
            shipped_viewer().add_opinions(scores, panels_of)
        wanted = list(waiting) if self.all_panels else []
        if self.model:
            votes = self.model.vote(scores)
            self._outputs.append(votes.outputs)
            wanted = wanted or self._voted_or_nearly(votes, waiting, first)
        for row in wanted:
            self._panels[row] = panels_of(row - first).tobytes()
        self.on_progress(len(waiting))

    def _voted_or_nearly(self, votes: Votes, rows: Iterable[int], first: int) -> list[int]:
        """Those with a vote, and those among the nearest misses so far. One that is displaced loses its panels."""
        counts, probabilities = votes.votes.tolist(), votes.probability.tolist()
        room, misses, wanted = NEAR_MISSES + first // _ROWS_TO_A_NEAR_MISS, self._near_misses, {}
        for row in rows:
            probability = probabilities[row - first]
            if counts[row - first]:
                wanted[row] = True
            elif len(misses) < room:
                wanted[row] = True
                heapq.heappush(misses, (probability, row))
            elif probability > misses[0][0]:
                wanted[row] = True
                _, displaced = heapq.heapreplace(misses, (probability, row))
                wanted.pop(displaced, None)
                self._panels.pop(displaced, None)
        return list(wanted)

    def _note(self, row: int, fault: PassedOver | Exception) -> None:
        """Note why an entry is no candidate."""
        match fault:
            case PassedOver():
                kind, reason = Kind.PASSED_OVER, fault.ending
            case NoCandidate():
                kind, reason = Kind.PASSED_OVER, ending_of(self._places[row][0])
            case BadCandidate():
                kind, reason = Kind.REJECTED, str(fault)
            case OSError():
                kind, reason = Kind.of_error(fault), explain(fault)
            case MemoryError():
                kind, reason = Kind.UNREAD, "out of memory"
            case _:
                kind, reason = Kind.FAILED, f"crashed: {type(fault).__name__}: {fault}"
        self._said.pop(row, None)
        self._faults[row] = kind, reason
        self._values[row], self._scores[row] = 0, 0

    def _as_scored(self) -> Scored:
        rows = range(len(self._places))
        paths, files, positions = zip(*self._places, strict=True) if rows else ((), (), ())
        said = [self._said.get(row, ("", None, None, None)) for row in rows]
        ids, *texts, extras = zip(*said, strict=True) if rows else ((), (), (), ())
        kinds, reasons = np.full(len(rows), Kind.CANDIDATE, np.int8), [b""] * len(rows)
        for row, (kind, reason) in self._faults.items():
            kinds[row], reasons[row] = kind, os.fsencode(reason)
        entries = {"path": list(map(os.fsencode, paths)), "id": ids, "kind": kinds, "reason": reasons}
        facts = {name: self._values[name][: len(rows)].copy() for name in FACTS}
        panels = self._panels and [self._panels.pop(row, None) for row in rows]
        scored = Scored.of(entries | {"file": files, "position": positions}, self._scores[: len(rows)], facts, panels)
        columns = {name: _column(list(cells), is_text=True) for name, cells in zip(TEXTS, texts, strict=True)}
        for heading in dict.fromkeys(heading for cells in extras if cells for heading in cells):
            columns[extra_column(heading)] = _column([cells.get(heading) if cells else None for cells in extras], False)
        if self._outputs:
            columns["outputs"] = as_column(np.concatenate(self._outputs))
        return Scored(with_columns(scored.table, **columns))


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
