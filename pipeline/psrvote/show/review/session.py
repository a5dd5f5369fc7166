"""What the review page asks of a run: the queue, each candidate's card, its labels, and who has it on the screen."""

import io
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from psrvote.candidate import Candidate
from psrvote.columns import as_array
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import lasting_id
from psrvote.images.panels import Images, panel_images
from psrvote.inputs.files import archive_above
from psrvote.inputs.plotted import stem_of
from psrvote.labelled.label_file import LabelFile, SavedRow, latest_opinions
from psrvote.labelled.labels import VERDICTS, Label, Opinion, verdict_of
from psrvote.labelled.reviewed import present_names, rows_of_labels
from psrvote.locking import locked
from psrvote.run import Run, open_run
from psrvote.scores.facts import TEXTS, extra_column
from psrvote.show.report.cards import Values, briefs, extra_facts, facts, fold_of
from psrvote.show.report.evidence import evidence_of
from psrvote.show.report.plots import save_plot
from psrvote.show.review.queue import Filters, queued
from psrvote.simulate.injection.completeness import Injections
from psrvote.store.folder import RunFolder
from psrvote.store.record import METADATA, RECORD_GROUP, read_json, write_json

ONE_LINE = r"^[^\x00-\x1f]*$"

_CLAIM_LASTS_S = 30  # A page renews its claim for as long as it is open.
_MEMBERS_SHOWN = 50
_HOPELESS_SNR, _BINS_SHOWN = 6, 4
_RANKED_AMONG = 8192
_PNG, _MAX_PNG_BYTES = b"\x89PNG", 32 << 20


class Edit(BaseModel, frozen=True):
    """One change to an author's row: of its comment if it gives one, and else of its verdict."""

    id: str
    author: str = Field(pattern=ONE_LINE)

    verdict: str = Field(default="", pattern=f"^(|{'|'.join(VERDICTS)})$")
    """Empty to remove the label."""

    tier: str = Field(default="", pattern=ONE_LINE)
    comment: str | None = Field(default=None, pattern=r"^[^\x00]*$")

    replaces: str = ""
    """The comment that was on the screen."""

    key: str = Field(default_factory=secrets.token_hex)
    """A page sends an edit until it hears that it is saved. By this, it is made only once."""

    undoes: str | None = None
    """The key of the edit that this one reverses. If this server made that, the rows get back their very bytes."""


@dataclass(frozen=True)
class _Claims:
    """Which candidate each reviewer has on the screen, so that two are not handed the same one.

    They are in a file, since each reviewer may have a server of their own. Review works without it too.
    """

    path: Path

    def others(self, author: str) -> dict[str, str]:
        """By id, who else has it."""
        return {id_: name for name, (id_, _) in self._live().items() if name != author}

    def take(self, author: str, wanted: Sequence[str]) -> str | None:
        """Claim for this author the first of these ids that nobody else has, and return it."""
        with suppress(OSError), locked(self.path.with_name(f".{self.path.name}.lock")):
            claims = self._live()
            taken = {id_ for name, (id_, _) in claims.items() if name != author}
            if free := next((id_ for id_ in wanted if id_ not in taken), None):
                write_json(self.path, claims | {author: (free, time.time())})
            return free
        return next(iter(wanted), None)

    def _live(self) -> dict[str, tuple[str, float]]:
        """By author, the id and the time of each claim that has not run out."""
        with suppress(OSError):
            claims = read_json(self.path, dict) or {}
            return {name: claim for name, claim in claims.items() if abs(time.time() - claim[1]) < _CLAIM_LASTS_S}
        return {}


class ReviewSession:
    """A run as the review page sees it. The page knows candidates by their ids."""

    def __init__(self, run: Run) -> None:
        self.labels = LabelFile(run.path)
        self._claims = _Claims(run.path / ".reviewers.json")
        self._changed: list[str] = []  # The ids whose labels have changed, in turn. A page asks for the latest.
        self._rows_before: dict[str | None, list[SavedRow] | None] = {}  # By the key of each edit that was made.
        self._open(run)
        self.labels.check_writable()  # A fault in the file is told of now, and not at the first label.

    def queue(self, filters: Filters) -> dict[str, Any]:
        """The ids that pass the filters, in order, and the `labels` so far. A run that has changed is opened anew."""
        if self._stamp != self._stamp_now():
            self._open(open_run(self.run.path))
        self._catch_up()
        opinions = {self._place_of[id_]: said for id_, said in self._opinions.items() if id_ in self._place_of}
        places, hidden, further = queued(self.sifting, filters, opinions, RunFolder(self.run.path).kept_catalogues())
        sought = lasting_id(filters.search.strip())
        unvoted = bool(sought and sought not in self._place_of and list(self.run.rows_of([sought])))
        return self._labels_of(self._opinions) | {
            "ids": self._ids[places].tolist(),
            "ranks": self.sifting.group_numbers[places].tolist() if filters.is_of_groups else [],
            "hidden": hidden,
            "further": further,
            "unvoted": unvoted,
            "run": self._stamp,
        }

    def news(self, author: str, since: int, shown: str | None = None) -> dict[str, Any]:
        """The labels that have changed, who else is where, and the run's stamp. It renews the author's claim."""
        self._catch_up()
        if shown:
            self._claims.take(author, [shown])
        labels = self._labels_of(dict.fromkeys(self._changed[since:]))
        return labels | {"others": self._claims.others(author), "run": self._stamp_now()}

    def hand_out(self, author: str, wanted: Sequence[str], only_fresh: bool) -> dict[str, Any]:
        """The first `id` that no other reviewer has on the screen and, if `only_fresh`, has not labelled."""
        self._catch_up()
        if only_fresh:
            wanted = [id_ for id_ in wanted if not self._is_done_by_others(id_, author)]
        return {"id": self._claims.take(author, wanted), "others": self._claims.others(author)}

    def briefs(self, ids: Sequence[str]) -> list[Values]:
        return briefs(self.sifting, [self._place_of[id_] for id_ in ids])

    def card(self, id_: str) -> Values:
        """All that the page shows of a candidate, but for its labels."""
        (brief,) = self.briefs([id_])
        described, groups = self._described(id_), self.sifting.group_numbers
        members = self.sifting.leaders_first(np.flatnonzero(groups == (groups[self._place_of[id_]] or -1)))
        return brief | {
            "facts": facts(described | {"nets": None}) + extra_facts(described),
            "fold": fold_of(described, self._panels(brief)),
            "outputs": as_array(self.run.read(["outputs"], [brief["row"]])[0])[0].tolist(),
            "scores": self._ranked_scores(brief["row"]),
            "evidence": evidence_of(self.run, self.sifting, brief["rank"]),
            "members": briefs(self.sifting, members[:_MEMBERS_SHOWN]),
            "has_own_plot": _own_plot(described) is not None,
        }

    def save(self, edit: Edit) -> bool:
        """Put an edit on disk, unless it is there already. False if the run has no such candidate."""
        if edit.key in self._rows_before:
            return True
        self._catch_up()
        if (path := self._path_of(edit.id)) is None:
            return False
        keys, said_before = self._keys_of[edit.id], self._gist(edit.id)
        keys.add(lasting_id(edit.id) or path)
        said = Opinion(edit.verdict, edit.author, edit.tier, edit.comment or "", f"{datetime.now(UTC):%FT%TZ}")
        before = None
        if (rows := self._rows_before.get(edit.undoes)) is not None:
            keys.update(row.label.key for row in rows)
            self.labels.restore(keys, edit.author, rows)
        elif edit.comment is not None:
            before = self.labels.set_comment(Label(path, lasting_id(edit.id), said), edit.replaces, keys)
        else:
            before = self.labels.set(edit.id, path, edit.author, said if edit.verdict else None, keys)
        self._note_change(edit.id)
        # An edit that changes nothing may have been saved by an earlier server, and then these rows would undo nothing.
        self._rows_before[edit.key] = before if self._gist(edit.id) != said_before else None
        return True

    def orphans(self) -> list[Label]:
        """The labels that belong to no candidate of the run."""
        return self.labels.labels_of(self._orphans)

    def plot(self, id_: str) -> bytes:
        """A PNG from the candidate's own file."""
        described, image = self._described(id_), io.BytesIO()
        save_plot(self._reopened(described), image, "png", described)
        return image.getvalue()

    def own_plot(self, id_: str) -> bytes:
        """The PNG that the survey's pipeline made."""
        if not (path := _own_plot(self._described(id_))):
            raise PsrvoteError("the pipeline's plot is no longer there")
        return path.read_bytes()

    def _open(self, run: Run) -> None:
        self.run, self.sifting, self._stamp = run, run.sifting, None
        self._stamp, self._ids = self._stamp_now(), self.sifting.array("id")
        self._place_of = {id_: place for place, id_ in enumerate(self._ids)}  # In the sifting's table.
        self._is_judged = np.zeros(len(self._ids), bool)
        self._not_known = self.sifting.best_groups(len(self.sifting.groups))
        self._injections = Injections.of(run)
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
        self._is_judged[:] = False
        self._note_if_judged(now)

    def _note_if_judged(self, ids: Iterable[str]) -> None:
        for id_ in self._place_of.keys() & ids:
            self._is_judged[self._place_of[id_]] = any(said.verdict for said in self._opinions.get(id_, ()))

    def _look_up(self, keys: set[str]) -> None:
        """Find whose labels these keys are. Most are ids on the page, which spares a search of the whole run."""
        others = keys - self._place_of.keys()
        for id_ in keys - others:
            self._keys_of[id_].add(id_)
        rows = rows_of_labels(self.run, others)
        id_of = dict(zip(self.sifting.array("row").tolist(), self._ids, strict=True)) if rows else {}
        for key, matches in rows.items():
            for row in id_of.keys() & matches:
                self._keys_of[id_of[row]].add(key)
        self._orphans |= others - rows.keys()
        self._looked_up |= keys

    def _path_of(self, id_: str) -> str | None:
        """A label may have waited in a browser while its candidate lost its votes, and so left the page."""
        if id_ in self._place_of:
            return self.briefs([id_])[0]["path"]
        names = present_names(self.run, rows_of_labels(self.run, [lasting_id(id_)]))
        return names[id_][0] if id_ in names else None

    def _saved_opinions(self, id_: str) -> list[Opinion]:
        """Each author's verdict, and then the comments that have none."""
        labels = self.labels.labels_of(self._keys_of[id_])
        remarks = [label.opinion for label in labels if label.opinion.comment and not label.opinion.verdict]
        return latest_opinions(labels) + remarks[::-1]

    def _gist(self, id_: str) -> list[tuple[str, ...]]:
        return [(said.verdict, said.tier, said.comment) for said in self._opinions.get(id_, ())]

    def _note_change(self, id_: str) -> None:
        self._opinions.pop(id_, None)
        if opinions := self._saved_opinions(id_):
            self._opinions[id_] = opinions
        self._changed.append(id_)
        self._note_if_judged([id_])

    def _labels_of(self, ids: Iterable[str]) -> dict[str, Any]:
        """For each, its id, its verdict and the opinions; what their groups now go by; and how far the team is."""
        ids = list(ids)
        said = ((id_, self._opinions.get(id_, [])) for id_ in ids)
        labels = [(id_, verdict_of(opinions), opinions) for id_, opinions in said]
        places = [self._place_of[id_] for id_ in ids if id_ in self._place_of]
        return {
            "labels": labels,
            "since": len(self._changed),
            "judged": self._judged(places),
            "reached": self._reached(),
        }

    def _judged(self, places: Sequence[int]) -> list[tuple[int, str | None]]:
        """For the groups of these candidates, the rank and the member whose label the group has, as in groups.csv."""
        ranks = self.sifting.group_numbers
        judged: dict[int, str | None] = dict.fromkeys(ranks[list(places)].tolist())
        speaks = self.sifting.best_of_each_group(self._is_judged & np.isin(ranks, list(judged)))
        return list((judged | dict(zip(ranks[speaks].tolist(), self._ids[speaks], strict=True))).items())

    def _reached(self) -> dict[str, Any]:
        """How many of the best `groups` all have a label, known pulsars aside; and the injections `held` by them."""
        is_judged = np.zeros(len(self.sifting.groups) + 1, bool)
        is_judged[self.sifting.group_numbers[self._is_judged]] = True
        groups = int(np.append(is_judged[self._not_known], False).argmin())
        bins = self._injections.in_best([groups]) if self._injections and groups else []
        bins = [held for held in bins if held.high > _HOPELESS_SNR][:_BINS_SHOWN] or bins
        return {"groups": groups, "held": [(f"{held.low:g} to {held.high:g}", held.share) for held in bins]}

    def _is_done_by_others(self, id_: str, author: str) -> bool:
        verdicts = [opinion for opinion in self._opinions.get(id_, ()) if opinion.verdict]
        return bool(verdicts) and not any(opinion.is_by(author) for opinion in verdicts)

    def _described(self, id_: str) -> Values:
        """A brief with the beam, the telescope and the other columns that came with its candidate."""
        (brief,) = self.briefs([id_])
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

    def _panels(self, brief: Values) -> Images | None:
        """The run's panels. Where it has none, as for a known pulsar with no vote, those of a file that is at hand."""
        if (panels := self.run.panels(brief["row"])) is not None or archive_above(brief["path"]):
            return panels
        try:
            return panel_images(self._reopened(brief))
        except PsrvoteError:
            return None

    def _reopened(self, brief: Values) -> Candidate:
        _, found = next(iter(self.run.reopen([brief["row"]])))
        if isinstance(found, OSError) and found.errno:
            raise PsrvoteError(f"{brief['path']}: {os.strerror(found.errno)}")
        if isinstance(found, Exception):
            raise PsrvoteError(f"{brief['path']}: {found}")
        return found


def _own_plot(card: Values) -> Path | None:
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
