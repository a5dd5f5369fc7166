"""What the review page asks of a run: the queue, each candidate's card, and its labels."""

import io
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from psrvote.candidate import Candidate
from psrvote.columns import as_array
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import lasting_id
from psrvote.images.panels import Images, panel_images
from psrvote.inputs.files import archive_above
from psrvote.inputs.plotted import stem_of
from psrvote.labelled.label_file import LabelFile, SavedRow, latest_opinions
from psrvote.labelled.labels import Label
from psrvote.labelled.opinions import Opinion, verdict_of
from psrvote.labelled.reviewed import present_names, rows_of_labels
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
    """A run as the review page sees it. The page knows candidates by their ids."""

    def __init__(self, run: Run) -> None:
        self.labels = LabelFile(run.path)
        self.claims = Claims(run.path / ".reviewers.json")
        self._changed: list[str] = []  # The ids whose labels have changed, in turn. A page asks for the latest.
        self._undoable: list[tuple[str, str, list[SavedRow]]] = []
        self._open(run)
        self.labels.check_writable()  # A fault in the file is told of now, and not at the first label.

    def queue(self, filters: Filters, author: str = "") -> dict[str, Any]:
        """The ids that pass the filters, in order, and the `labels` so far. A run that has changed is opened anew."""
        if self._stamp != self._stamp_now():
            self._open(open_run(self.run.path))
        self._catch_up()
        verdicts = {self._place_of[id_]: str(verdict_of(said)) for id_, said in self._opinions.items()}
        places, hidden = queued(self.sifting, filters, verdicts)
        sought = lasting_id(filters.search.strip())
        unvoted = bool(sought and sought not in self._place_of and list(self.run.rows_of([sought])))
        found = {"ids": self._ids[places].tolist(), "hidden": hidden, "unvoted": unvoted, "run": self._stamp}
        return found | self._labels_of(self._opinions, author)

    def news(self, author: str, since: int, shown: str | None = None) -> dict[str, Any]:
        """The labels that have changed, who else is where, and the run's stamp. It renews the author's claim."""
        self._catch_up()
        if shown:
            self.claims.take(author, [shown])
        labels = self._labels_of(dict.fromkeys(self._changed[since:]), author)
        return labels | {"others": self.claims.others(author), "run": self._stamp_now()}

    def hand_out(self, author: str, wanted: Sequence[str], only_fresh: bool) -> str | None:
        """The first of these that no other reviewer has on the screen and, if `only_fresh`, has not labelled."""
        self._catch_up()
        if only_fresh:
            wanted = [id_ for id_ in wanted if id_ not in self._opinions or self._has_labelled(author, id_)]
        return self.claims.take(author, wanted)

    def briefs(self, ids: Sequence[str]) -> list[Card]:
        return briefs(self.sifting, [self._place_of[id_] for id_ in ids])

    def card(self, id_: str) -> Card:
        """All that the page shows of a candidate."""
        (brief,) = self.briefs([id_])
        described, groups = self._described(brief), self.sifting.group_numbers
        members = self.sifting.leaders_first(np.flatnonzero(groups == (groups[self._place_of[id_]] or -1)))
        return brief | {
            "facts": facts(described | {"nets": None}) + extra_facts(described),
            "fold": fold_of(described, self._panels(brief)),
            "outputs": as_array(self.run.read(["outputs"], [brief["row"]])[0])[0].tolist(),
            "scores": self._ranked_scores(brief["row"]),
            "members": briefs(self.sifting, members[:_MEMBERS_SHOWN]),
            "opinions": [opinion._asdict() for opinion in self._opinions.get(id_, ())],
            "has_own_plot": _own_plot(described) is not None,
        }

    def label(self, id_: str, author: str, verdict: str | None, tier: str = "", comment: str = "") -> int:
        """Save an author's label or, with no verdict, remove it. Returns the number by which this can be undone."""
        self._catch_up()
        path, time = self.briefs([id_])[0]["path"], f"{datetime.now(UTC):%FT%TZ}"
        opinion = Opinion(verdict, author, tier, comment, time) if verdict else None
        self._keys_of[id_].add(lasting_id(id_) or path)
        before = self.labels.set(id_, path, author, opinion, self._keys_of[id_])
        self._note_change(id_)
        self._undoable.append((id_, author, before))
        return len(self._undoable) - 1

    def undo(self, number: int) -> None:
        self._catch_up()
        id_, author, before = self._undoable[number]
        self._keys_of[id_].update(row.label.key for row in before)
        self.labels.restore(self._keys_of[id_], author, before)
        self._note_change(id_)

    def orphans(self) -> list[Label]:
        """The labels that belong to no candidate of the run."""
        return self.labels.labels_of(self._orphans)

    def plot(self, id_: str) -> bytes:
        """A PNG from the candidate's own file."""
        (brief,), image = self.briefs([id_]), io.BytesIO()
        save_plot(self._reopened(brief), image, from_run=self._described(brief))
        return image.getvalue()

    def own_plot(self, id_: str) -> bytes:
        """The PNG that the survey's pipeline made."""
        (brief,) = self.briefs([id_])
        if not (path := _own_plot(self._described(brief))):
            raise PsrvoteError("the pipeline's plot is no longer there")
        return path.read_bytes()

    def _open(self, run: Run) -> None:
        self.run, self.sifting, self._stamp = run, run.sifting, None
        self._stamp, self._ids = self._stamp_now(), self.sifting.array("id")
        self._place_of = {id_: place for place, id_ in enumerate(self._ids)}  # In the sifting's table.
        self._keys_of: dict[str, set[str]] = defaultdict(set)  # By id, the keys that its labels go by.
        self._looked_up: set[str] = set()
        self._orphans: set[str] = set()
        self._opinions: dict[str, list[Opinion]] = {}
        self._readings = -1
        self._catch_up()

    def _stamp_now(self) -> str | None:
        with suppress(OSError):
            return str((RunFolder(self.run.path).candidates / RECORD_GROUP / METADATA).stat().st_mtime_ns)
        return self._stamp

    def _catch_up(self) -> None:
        """Take in what other servers and editors have done to the labels."""
        self.labels.refresh()
        if self._readings == self.labels.readings:
            return
        self._look_up(set(self.labels.keys()) - self._looked_up)
        now = {id_: opinions for id_ in self._keys_of if (opinions := self._saved_opinions(id_))}
        if self._readings >= 0:
            self._changed += [id_ for id_ in now | self._opinions if now.get(id_) != self._opinions.get(id_)]
        self._opinions, self._readings = now, self.labels.readings

    def _look_up(self, keys: set[str]) -> None:
        """Find whose labels these keys are. Most are ids on the page, which spares a search of the whole run."""
        others = keys - self._place_of.keys()
        for id_ in keys - others:
            self._keys_of[id_].add(id_)
        rows = rows_of_labels(self.run, others)
        names = present_names(self.run, [row for matches in rows.values() for row in matches])
        for key, matches in rows.items():
            for _, id_ in (names[row] for row in matches):
                if id_ in self._place_of:
                    self._keys_of[id_].add(key)
        self._orphans |= others - rows.keys()
        self._looked_up |= keys

    def _saved_opinions(self, id_: str) -> list[Opinion]:
        return latest_opinions(self.labels.labels_of(self._keys_of[id_]))

    def _note_change(self, id_: str) -> None:
        self._opinions.pop(id_, None)
        if opinions := self._saved_opinions(id_):
            self._opinions[id_] = opinions
        self._changed.append(id_)

    def _labels_of(self, ids: Iterable[str], author: str) -> dict[str, Any]:
        """For each, its id, its verdict and whether one is this author's."""
        labels = [(id_, verdict_of(self._opinions.get(id_, ())), self._has_labelled(author, id_)) for id_ in ids]
        return {"labels": labels, "since": len(self._changed)}

    def _has_labelled(self, author: str, id_: str) -> bool:
        return any(opinion.is_by(author) for opinion in self._opinions.get(id_, ()))

    def _described(self, brief: Card) -> Card:
        """A brief with the beam, the telescope and the other columns that came with its candidate."""
        (columns,) = self.run.read([*TEXTS, *self.run.extras], [brief["row"]]).to_pylist()
        return brief | columns | {"nets": self.run.nets}

    def _ranked_scores(self, row: int) -> list[tuple[str, str, float]]:
        """Each score's name and value, and its rank from 0 to 1 among the candidates that are stored near it."""
        start = row - row % _RANKED_AMONG
        stop = max(row + 1, min(start + _RANKED_AMONG, sum(self.run.counts)))
        start = max(0, stop - _RANKED_AMONG)
        scores = as_array(self.run.read(["scores"], np.arange(start, stop))[0])
        own = scores[row - start]
        ranks = (scores < own).mean(axis=0) + (scores == own).mean(axis=0) / 2
        return list(zip(self.run.columns, (f"{value:.4g}" for value in own), ranks.tolist(), strict=True))

    def _panels(self, brief: Card) -> Images | None:
        """The run's panels. Where it has none, as for a known pulsar with no vote, those of a file that is at hand."""
        if (panels := self.run.panels(brief["row"])) is not None or archive_above(brief["path"]):
            return panels
        try:
            return panel_images(self._reopened(brief))
        except PsrvoteError:
            return None

    def _reopened(self, brief: Card) -> Candidate:
        _, found = next(iter(self.run.reopen([brief["row"]])))
        if isinstance(found, OSError) and found.errno:
            raise PsrvoteError(f"{brief['path']}: {os.strerror(found.errno)}")
        if isinstance(found, Exception):
            raise PsrvoteError(f"{brief['path']}: {found}")
        return found


def _own_plot(card: Card) -> Path | None:
    """The pipeline's PNG: beside the file, or where CandyJar's table said, from one of the folders above."""
    path = Path(card["path"])
    places = [path.with_name(f"{name}.png") for name in (path.name, path.stem, stem_of(path.name))]
    if isinstance(listed := card.get(extra_column("png_path")), str) and listed.endswith(".png"):
        places += [folder / listed for folder in path.parents[:4]]
    return next(filter(_is_png, places), None)


def _is_png(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= _MAX_PNG_BYTES:
            with path.open("rb") as file:
                return file.read(len(_PNG)) == _PNG
    return False
