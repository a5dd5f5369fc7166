"""What the review page asks of a run: the queue, each candidate's card, and its label."""

import io
import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from psrvote.candidate import Candidate
from psrvote.columns import as_array
from psrvote.errors import PsrvoteError
from psrvote.images.panels import Images, panel_images
from psrvote.inputs import read_candidate
from psrvote.inputs.files import archive_above
from psrvote.report.cards import Card, briefs, fold_of
from psrvote.report.facts import extra_facts, facts
from psrvote.review.labels import LabelFile
from psrvote.run import Run

if TYPE_CHECKING:
    from psrvote.report.figure import Plotter

_MEMBERS_SHOWN = 50
_RANKED_AMONG = 8192

Choice = Literal["show", "hide", "only"]


class Filters(BaseModel, frozen=True):
    """The page's form."""

    min_votes: int = Field(ge=0, le=255)

    known: Choice = "show"
    """`hide` leaves weak matches in, and `only` takes them in."""

    many_beams: Choice = "show"
    members: Literal["best", "all"] = "best"

    verdict: str = "any"
    """`any`, `none` or a verdict."""

    order: Literal["votes", "snr"] = "votes"
    search: str = ""


class ReviewSession:
    """The page knows candidates by their ids."""

    def __init__(self, run: Run) -> None:
        self.run, self.sifting = run, run.sifting
        self.labels = LabelFile(run.path)
        self._ids = self.sifting.array("id")
        self._row_of = {id_: row for row, id_ in enumerate(self._ids)}
        self.labels.verdicts()  # A file that cannot be read is told of now, not at the first label.

    def queue(self, filters: Filters) -> dict[str, Any]:
        """The ids that pass the filters, in order, and every verdict so far as an (id, verdict) pair."""
        sifting, verdicts = self.sifting, self._verdicts()
        chosen = sifting.array("votes") >= filters.min_votes
        if filters.known != "show":
            chosen &= ~sifting.securely_known() if filters.known == "hide" else sifting.array("chance") >= 0
        if filters.many_beams != "show":
            chosen &= sifting.array("many_beams", False) == (filters.many_beams == "only")
        if text := filters.search.strip():
            found = (pc.match_substring(sifting.table[name], text) for name in ("path", "known_pulsar", "id", "group"))
            chosen &= np.any([as_array(each, False) for each in found], axis=0)

        labelled = np.zeros(len(chosen), bool)
        labelled[[row for row, verdict in verdicts.items() if filters.verdict in ("none", verdict)]] = True
        if filters.verdict not in ("any", "none"):
            chosen &= labelled
        if filters.members == "best":
            chosen = sifting.best_of_each_group(chosen)
        # Only now, or the next member would stand in for each group that has been dealt with.
        if filters.verdict == "none":
            chosen &= ~labelled

        rows = np.flatnonzero(chosen)
        if filters.order == "snr":
            rows = rows[np.argsort(-sifting.array("snr")[rows], kind="stable")]
        return {"ids": self._ids[rows].tolist(), "verdicts": [(self._ids[row], each) for row, each in verdicts.items()]}

    def briefs(self, ids: Sequence[str]) -> list[Card]:
        return briefs(self.sifting, [self._row_of[id_] for id_ in ids])

    def card(self, id_: str) -> Card:
        (card,), groups = self.briefs([id_]), self.sifting.group_numbers
        chunk, row = self.run.locate(card["row"])
        scores, (extras,) = chunk.scores(), chunk.read(["beam", *self.run.store.extras], row).to_pylist()
        own, sample = scores[row[0]], scores[:: 1 + len(scores) // _RANKED_AMONG]
        ranks = (sample < own).mean(axis=0) + (sample == own).mean(axis=0) / 2
        members = self.sifting.leaders_first(np.flatnonzero(groups == (groups[self._row_of[id_]] or -1)))
        return card | {
            "facts": facts(card | extras) + extra_facts(extras),
            "fold": fold_of(card, self._panels(card)),
            "outputs": chunk.outputs(row)[0].tolist(),
            "scores": list(zip(self.run.columns, (f"{value:.4g}" for value in own), ranks.tolist(), strict=True)),
            "members": briefs(self.sifting, members[:_MEMBERS_SHOWN]),
        }

    def label(self, id_: str, verdict: str | None) -> None:
        self.labels.set(id_, self.briefs([id_])[0]["path"], verdict)

    def plot(self, id_: str) -> bytes:
        """A PNG from the candidate's own file."""
        image = io.BytesIO()
        self._plotter.save(self._read(self.briefs([id_])[0]), image)
        return image.getvalue()

    @cached_property
    def _plotter(self) -> "Plotter":
        from psrvote.report.figure import Plotter

        return Plotter()

    def _verdicts(self) -> dict[int, str]:
        """By row of the sifting's table."""
        verdicts = self.labels.verdicts()
        paths = [key for key in verdicts if key not in self._row_of]
        places = pc.index_in(
            self.sifting.table["path"], pa.array(map(os.fsencode, paths), self.sifting.table["path"].type)
        )
        by_path = {
            row: verdicts[paths[at]] for row, at in enumerate(places.to_pylist() if paths else ()) if at is not None
        }
        return by_path | {self._row_of[key]: verdict for key, verdict in verdicts.items() if key in self._row_of}

    def _panels(self, card: Card) -> Images | None:
        """From the file, if it is at hand, where the run has none, as for a known pulsar with no vote."""
        if (panels := self.run.panels(card["row"])) is not None or archive_above(card["path"]):
            return panels
        try:
            return panel_images(self._read(card))
        except (OSError, PsrvoteError):
            return None

    @staticmethod
    def _read(card: Card) -> Candidate:
        if not (candidate := read_candidate(card["path"])).is_the_one(card["id"], card["file_period_s"]):
            raise PsrvoteError(f"{card['path']} has changed, and is no longer this candidate")
        return candidate
