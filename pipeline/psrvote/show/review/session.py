"""What the review page asks of a run: the queue, each candidate's card, and its labels."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psrvote.candidate import Candidate
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import is_the_one, lasting_id
from psrvote.images.panels import Images, panel_images
from psrvote.inputs import read_candidate
from psrvote.inputs.files import archive_above
from psrvote.inputs.plotted import stem_of
from psrvote.labelled.label_file import LabelFile, Row
from psrvote.labelled.opinions import Opinion, verdict_of
from psrvote.run import Run, open_run
from psrvote.scores.facts import TEXTS, extra_column
from psrvote.show.report.cards import Card, briefs, fold_of
from psrvote.show.report.facts import extra_facts, facts
from psrvote.show.report.figure import save_plot
from psrvote.show.review.claims import Claims
from psrvote.show.review.queue import Filters, queued
from psrvote.store.folder import RunFolder
from psrvote.store.record import METADATA, RECORD_GROUP

_MEMBERS_SHOWN = 50
_RANKED_AMONG = 8192
_PNG, _MAX_PNG_BYTES = b"\x89PNG", 32 << 20


class ReviewSession:
    """The page knows candidates by their ids."""

    def __init__(self, run: Run) -> None:
        self.labels = LabelFile(run.path)
        self.claims = Claims(run.path / ".reviewers.json")
        self._changed: list[str] = []  # The ids whose labels have changed, in turn. A page asks for the latest.
        self._undoable: list[tuple[str, str, str, list[Row]]] = []
        self._open(run)

    def queue(self, filters: Filters, author: str = "") -> dict[str, Any]:
        """The ids that pass the filters, in order, and the `labels` so far. A run that has changed is opened anew."""
        if self._stamp != self._stamp_now():
            self._open(open_run(self.run.path))
        self._catch_up()
        verdicts = {self._row_of[id_]: str(verdict_of(said)) for id_, said in self._opinions.items()}
        rows, hidden = queued(self.sifting, filters, verdicts)
        sought = lasting_id(filters.search.strip())
        unvoted = bool(sought and sought not in self._row_of and len(self.run.find("id", pa.array([sought]))))
        found = {"ids": self._ids[rows].tolist(), "hidden": hidden, "unvoted": unvoted, "run": self._stamp}
        return found | self._labels_of(self._opinions, author)

    def news(self, author: str, since: int, shown: str | None = None) -> dict[str, Any]:
        """The labels that have changed, who else is where, and the run's stamp. It renews the author's claim."""
        self._catch_up()
        if shown:
            self.claims.take(author, [shown])
        return self._labels_of(dict.fromkeys(self._changed[since:]), author) | {
            "others": self.claims.others(author),
            "run": self._stamp_now(),
        }

    def hand_out(self, author: str, wanted: Sequence[str], only_fresh: bool) -> str | None:
        """The first of these that no other reviewer has on the screen and, if `only_fresh`, has not labelled."""
        self._catch_up()
        return self.claims.take(author, (id_ for id_ in wanted if not only_fresh or self._is_open_to(author, id_)))

    def briefs(self, ids: Sequence[str]) -> list[Card]:
        return briefs(self.sifting, [self._row_of[id_] for id_ in ids])

    def card(self, id_: str) -> Card:
        card, groups = self._described(id_), self.sifting.group_numbers
        chunk, row = self.run.locate(card["row"])
        scores = chunk.scores()
        own, sample = scores[row[0]], scores[:: 1 + len(scores) // _RANKED_AMONG]
        ranks = (sample < own).mean(axis=0) + (sample == own).mean(axis=0) / 2
        members = self.sifting.leaders_first(np.flatnonzero(groups == (groups[self._row_of[id_]] or -1)))
        return self.briefs([id_])[0] | {
            "facts": facts(card | {"nets": None}) + extra_facts(card),
            "fold": fold_of(card, self._panels(card)),
            "outputs": chunk.outputs(row)[0].tolist(),
            "scores": list(zip(self.run.columns, (f"{value:.4g}" for value in own), ranks.tolist(), strict=True)),
            "members": briefs(self.sifting, members[:_MEMBERS_SHOWN]),
            "opinions": [each._asdict() for each in self._opinions.get(id_, ())],
            "has_own_plot": _own_plot(card) is not None,
        }

    def label(self, id_: str, author: str, verdict: str | None, tier: str = "", comment: str = "") -> int:
        """Returns the number by which it can be undone."""
        path, time = self.briefs([id_])[0]["path"], f"{datetime.now(UTC):%FT%TZ}"
        before = self.labels.set(id_, path, author, Opinion(verdict, author, tier, comment, time) if verdict else None)
        self._note_change(id_, path)
        self._undoable.append((id_, path, author, before))
        return len(self._undoable) - 1

    def undo(self, number: int) -> None:
        id_, path, author, before = self._undoable[number]
        self.labels.restore(id_, path, author, before)
        self._note_change(id_, path)

    def plot(self, id_: str) -> bytes:
        """A PNG from the candidate's own file."""
        card, image = self._described(id_), io.BytesIO()
        save_plot(self._read(card), image, from_run=card)
        return image.getvalue()

    def own_plot(self, id_: str) -> bytes:
        """The PNG that the survey's pipeline made."""
        if not (path := _own_plot(self._described(id_))):
            raise PsrvoteError("the pipeline's plot is no longer there")
        return path.read_bytes()

    def _open(self, run: Run) -> None:
        self.run, self.sifting, self._stamp = run, run.sifting, None
        self._stamp, self._ids = self._stamp_now(), self.sifting.array("id")
        self._row_of = {id_: row for row, id_ in enumerate(self._ids)}
        self._opinions: dict[str, list[Opinion]] = {}
        self._readings = -1
        self._catch_up()  # A file that cannot be read is told of now, not at the first label.

    def _stamp_now(self) -> str | None:
        with suppress(OSError):
            return str((RunFolder(self.run.path).candidates / RECORD_GROUP / METADATA).stat().st_mtime_ns)
        return self._stamp

    def _catch_up(self) -> None:
        """With what other servers and editors have done to the labels."""
        self.labels.refresh()
        if self._readings == self.labels.readings:
            return
        said, column = self.labels.opinions(), self.sifting.table["path"]
        now = {key: opinions for key, opinions in said.items() if key in self._row_of}
        if paths := [key for key in said if key not in now]:
            places = pc.index_in(column, pa.array(map(os.fsencode, paths), column.type)).to_pylist()
            by_path = ((self._ids[row], paths[at]) for row, at in enumerate(places) if at is not None)
            now |= {id_: self.labels.opinions_of(path, id_) for id_, path in by_path}
        if self._readings >= 0:
            self._changed += [
                id_ for id_ in now.keys() | self._opinions.keys() if now.get(id_) != self._opinions.get(id_)
            ]
        self._opinions, self._readings = now, self.labels.readings

    def _note_change(self, id_: str, path: str) -> None:
        self._opinions.pop(id_, None)
        if said := self.labels.opinions_of(path, id_):
            self._opinions[id_] = said
        self._changed.append(id_)

    def _labels_of(self, ids: Sequence[str] | dict[str, Any], author: str) -> dict[str, Any]:
        """For each, its id, its verdict and whether one is this author's."""
        labels = [(id_, verdict_of(self._opinions.get(id_, ())), self._has_labelled(author, id_)) for id_ in ids]
        return {"labels": labels, "since": len(self._changed)}

    def _has_labelled(self, author: str, id_: str) -> bool:
        return any(each.author.casefold() == author.casefold() for each in self._opinions.get(id_, ()))

    def _is_open_to(self, author: str, id_: str) -> bool:
        return id_ not in self._opinions or self._has_labelled(author, id_)

    def _described(self, id_: str) -> Card:
        (brief,) = self.briefs([id_])
        chunk, row = self.run.locate(brief["row"])
        return brief | chunk.read([*TEXTS, *self.run.store.extras], row).to_pylist()[0] | {"nets": self.run.nets}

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
        if not is_the_one((candidate := read_candidate(card["path"])), card["id"], card["file_period_s"]):
            raise PsrvoteError(f"{card['path']} has changed, and is no longer this candidate")
        return candidate


def _own_plot(card: Card) -> Path | None:
    """It lies beside the file, or where CandyJar's table said, from one of the folders above."""
    path = Path(card["path"])
    places = [path.with_name(f"{name}.png") for name in (path.name, path.stem, stem_of(path.name))]
    if isinstance(listed := card.get(extra_column("png_path")), str) and listed.endswith(".png"):
        places += [folder / listed for folder in path.parents[:4]]
    for place in places:
        with suppress(OSError, ValueError):
            if place.is_file() and place.stat().st_size <= _MAX_PNG_BYTES:
                with place.open("rb") as file:
                    if file.read(len(_PNG)) == _PNG:
                        return place
    return None
