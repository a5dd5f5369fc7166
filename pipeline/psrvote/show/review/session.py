"""What the review page asks of a run: the queue, each candidate's card, its labels, and who has it on the screen."""

import io
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow.compute as pc
from pydantic import BaseModel, BeforeValidator, Field

from psrvote.arrays import Flags, Integers
from psrvote.candidate import Candidate
from psrvote.columns import as_array
from psrvote.errors import PsrvoteError
from psrvote.formats.ids import lasting_id
from psrvote.images.panels import Images, panel_images
from psrvote.inputs.files import archive_above
from psrvote.inputs.plotted import stem_of
from psrvote.labelled.label_file import LabelFile, SavedRow, latest_opinions
from psrvote.labelled.labels import Label, Opinion, verdict_of
from psrvote.labelled.reviewed import rows_of_labels
from psrvote.locking import locked
from psrvote.run import Run, open_run
from psrvote.scores.facts import TEXTS, extra_column
from psrvote.show.report.cards import Values, briefs, extra_facts, facts, fold_of
from psrvote.show.report.plots import save_plot
from psrvote.sifting.outcome import Sifting
from psrvote.sifting.status import INTERFERENCE, KNOWN, PROBABLY_KNOWN, STATUSES
from psrvote.store.folder import RunFolder
from psrvote.store.record import METADATA, RECORD_GROUP, read_json, write_json

_CLAIM_LASTS_S = 30  # A page renews its claim for as long as it is open.
_MEMBERS_SHOWN = 50
_RANKED_AMONG = 8192
_PNG, _MAX_PNG_BYTES = b"\x89PNG", 32 << 20

STATUS_CHOICES = {
    "any": STATUSES,
    "not known": tuple(status for status in STATUSES if status != KNOWN),
    "worth a look": tuple(status for status in STATUSES if status not in (KNOWN, INTERFERENCE)),
    "matched": (KNOWN, PROBABLY_KNOWN),
    **{status: (status,) for status in STATUSES},
}

Bound = Annotated[float | None, BeforeValidator(lambda text: None if text == "" else text)]


class Filters(BaseModel, frozen=True):
    """The page's form."""

    min_votes: int = Field(ge=0, le=255)
    max_votes: int = Field(default=255, ge=0, le=255)
    min_period_ms: Bound = None
    max_period_ms: Bound = None
    min_dm: Bound = None
    max_dm: Bound = None
    min_snr: Bound = None
    max_snr: Bound = None

    status: str = "any"
    """One of `STATUS_CHOICES`."""

    members: Literal["best", "all"] = "best"

    verdict: str = "any"
    """`any`, `none`, `disputed` or a verdict."""

    order: Literal["votes", "snr"] = "votes"
    search: str = ""


def _queued(sifting: Sifting, filters: Filters, verdicts: dict[int, str]) -> tuple[Integers, int]:
    """The queue, as rows of the sifting's table; and how many that match the search are hidden by other filters."""
    chosen, labelled = _within_ranges(sifting, filters), np.zeros(len(sifting.table), bool)
    if filters.verdict == "none":
        labelled[list(verdicts)] = True
    elif filters.verdict != "any":
        chosen &= np.isin(np.arange(len(chosen)), [row for row in verdicts if verdicts[row] == filters.verdict])

    hidden = 0
    if text := filters.search.strip():
        found = _found(sifting, text)
        hidden = int((found & (labelled | ~chosen)).sum())
        chosen &= found
    if filters.members == "best" and filters.verdict in ("any", "none"):
        chosen = sifting.best_of_each_group(chosen)
    # Only now, or the next member would stand in for each group that has been dealt with.
    rows = np.flatnonzero(chosen & ~labelled)
    order = ~sifting.seen_again() if filters.order == "votes" else -sifting.array("snr")
    return rows[np.argsort(order[rows], kind="stable")], hidden


def _within_ranges(sifting: Sifting, filters: Filters) -> Flags:
    """Which candidates have the votes, status, period, DM and S/N that are asked for."""
    votes = sifting.array("votes")
    chosen = votes >= filters.min_votes
    # A signal that has been seen twice is worth a look whatever its votes, unless fewer were asked for by name.
    if filters.min_votes == sifting.shortlist_votes:
        chosen |= sifting.seen_again()
    chosen &= votes <= filters.max_votes
    if filters.status != "any":
        chosen &= sifting.has_status(*STATUS_CHOICES[filters.status])
    for column, unit, low, high in (
        ("period_s", 1000, filters.min_period_ms, filters.max_period_ms),
        ("dm", 1, filters.min_dm, filters.max_dm),
        ("snr", 1, filters.min_snr, filters.max_snr),
    ):
        if low is not None:
            chosen &= unit * sifting.array(column) >= low
        if high is not None:
            chosen &= unit * sifting.array(column) <= high
    return chosen


def _found(sifting: Sifting, text: str) -> Flags:
    """Which candidates have this text in their path, id, group or either of their pulsar's names.

    Letter case does not matter, and nor does PSR before a name.
    """
    table = sifting.table
    name = re.sub(r"^psr[\s_]*|\s", "", re.sub("[−–]", "-", text.lower())) or text
    by_b_name = [j_name for j_name, b_name in sifting.other_names.items() if name in b_name.lower()]
    found = np.isin(as_array(table["known_pulsar"], ""), by_b_name)
    for column, sought in (
        (pc.ascii_lower(table["path"].cast("large_string", safe=False)), text.encode().lower().decode()),
        (table["id"], text.lower()),
        (table["group"], text.lower()),
        (pc.utf8_lower(table["known_pulsar"]), name),
    ):
        found |= as_array(pc.match_substring(column, sought), False)
    return found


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
        self._undoable: list[tuple[str, str, list[SavedRow]]] = []
        self._open(run)
        self.labels.check_writable()  # A fault in the file is told of now, and not at the first label.

    def queue(self, filters: Filters, author: str = "") -> dict[str, Any]:
        """The ids that pass the filters, in order, and the `labels` so far. A run that has changed is opened anew."""
        if self._stamp != self._stamp_now():
            self._open(open_run(self.run.path))
        self._catch_up()
        verdicts = {self._place_of[id_]: str(verdict_of(said)) for id_, said in self._opinions.items()}
        places, hidden = _queued(self.sifting, filters, verdicts)
        sought = lasting_id(filters.search.strip())
        unvoted = bool(sought and sought not in self._place_of and list(self.run.rows_of([sought])))
        found = {"ids": self._ids[places].tolist(), "hidden": hidden, "unvoted": unvoted, "run": self._stamp}
        return found | self._labels_of(self._opinions, author)

    def news(self, author: str, since: int, shown: str | None = None) -> dict[str, Any]:
        """The labels that have changed, who else is where, and the run's stamp. It renews the author's claim."""
        self._catch_up()
        if shown:
            self._claims.take(author, [shown])
        labels = self._labels_of(dict.fromkeys(self._changed[since:]), author)
        return labels | {"others": self._claims.others(author), "run": self._stamp_now()}

    def hand_out(self, author: str, wanted: Sequence[str], only_fresh: bool) -> str | None:
        """The first of these that no other reviewer has on the screen and, if `only_fresh`, has not labelled."""
        self._catch_up()
        if only_fresh:
            wanted = [id_ for id_ in wanted if id_ not in self._opinions or self._has_labelled(author, id_)]
        return self._claims.take(author, wanted)

    def briefs(self, ids: Sequence[str]) -> list[Values]:
        return briefs(self.sifting, [self._place_of[id_] for id_ in ids])

    def card(self, id_: str) -> Values:
        """All that the page shows of a candidate."""
        (brief,) = self.briefs([id_])
        described, groups = self._described(id_), self.sifting.group_numbers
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
        path, now = self.briefs([id_])[0]["path"], f"{datetime.now(UTC):%FT%TZ}"
        opinion = Opinion(verdict, author, tier, comment, now) if verdict else None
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
        id_of = dict(zip(self.sifting.array("row").tolist(), self._ids, strict=True)) if rows else {}
        for key, matches in rows.items():
            for row in id_of.keys() & matches:
                self._keys_of[id_of[row]].add(key)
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
