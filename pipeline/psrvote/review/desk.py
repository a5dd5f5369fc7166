"""What the review page asks of a run: the queue, each candidate's card, and its label."""

import io
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, Field

from psrvote.arrays import Flags
from psrvote.errors import PsrvoteError
from psrvote.formats import read
from psrvote.images.panels import Images, panel_images
from psrvote.inputs import read_candidate
from psrvote.report.cards import Card, briefs, fold_of
from psrvote.report.facts import facts
from psrvote.review.labels import LabelFile
from psrvote.sifting.outcome import Sifting
from psrvote.store import Run

if TYPE_CHECKING:
    from psrvote.report.figure import Plotter

_MEMBERS_SHOWN = 50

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


class Desk:
    """A candidate's id is its row in the sifting's table. Labels go by path, which outlasts any run."""

    def __init__(self, run: Run, sifting: Sifting) -> None:
        self.run, self.sifting = run, sifting
        self.labels = LabelFile(run.path)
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
            chosen &= self._containing("path", text) | self._containing("known_pulsar", text)

        labelled = np.zeros(len(chosen), bool)
        labelled[[id_ for id_, verdict in verdicts if filters.verdict in ("none", verdict)]] = True
        if filters.verdict not in ("any", "none"):
            chosen &= labelled
        if filters.members == "best":
            chosen = sifting.best_of_each_group(chosen)
        # Only now, or the next member would stand in for each group that has been dealt with.
        if filters.verdict == "none":
            chosen &= ~labelled

        ids = np.flatnonzero(chosen)
        if filters.order == "snr":
            ids = ids[np.argsort(-sifting.array("snr")[ids], kind="stable")]
        return {"ids": ids.tolist(), "verdicts": verdicts}

    def card(self, id_: int) -> Card:
        (card,) = briefs(self.sifting, [id_])
        block = self.run.blocks[card["block"]]
        scores = block.scores()
        own = scores[card["row"]]
        ranks = (scores < own).mean(axis=0) + (scores == own).mean(axis=0) / 2
        merit = self.sifting.by_merit
        members = merit[self.sifting.array("group", 0)[merit] == (card["group"] or -1)]
        return card | {
            "facts": facts(card),
            "fold": fold_of(card, self._panels(card)),
            "outputs": block.outputs([card["row"]])[0].tolist(),
            "scores": list(zip(self.run.columns, (f"{value:.4g}" for value in own), ranks.tolist(), strict=True)),
            "members": briefs(self.sifting, members[:_MEMBERS_SHOWN]),
        }

    def label(self, id_: int, verdict: str | None) -> None:
        self.labels.set(self._path(id_), verdict)

    def plot(self, id_: int) -> bytes:
        """A PNG from the candidate's own file."""
        image = io.BytesIO()
        self._plotter.save(read_candidate(self._path(id_)), image)
        return image.getvalue()

    @cached_property
    def _plotter(self) -> "Plotter":
        from psrvote.report.figure import Plotter

        return Plotter()

    def _path(self, id_: int) -> str:
        return os.fsdecode(self.sifting.table["path"][id_].as_py())

    def _verdicts(self) -> list[tuple[int, str]]:
        verdicts = self.labels.verdicts()
        paths = pa.array([os.fsencode(path) for path in verdicts], pa.large_binary())
        found = np.asarray(pc.index_in(self.sifting.table["path"], paths).fill_null(-1))
        ids, words = np.flatnonzero(found >= 0), list(verdicts.values())
        return [(id_, words[at]) for id_, at in zip(ids.tolist(), found[ids].tolist(), strict=True)]

    def _containing(self, column: str, text: str) -> Flags:
        return np.asarray(pc.match_substring(self.sifting.table[column], text).fill_null(False))

    def _panels(self, card: Card) -> Images | None:
        """From the file, if it is at hand, where the run has none, as for a known pulsar with no vote."""
        (panels,) = self.run.blocks[card["block"]].panels([card["row"]])
        try:
            return panel_images(read(card["path"])) if panels is None else panels
        except (OSError, PsrvoteError):
            return None
