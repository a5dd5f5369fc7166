"""The vote job: from a block's stored scores, or panels, to its votes. It opens no candidate file."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from psrvote.nets import Votes
from psrvote.store import Damaged, objects
from psrvote.store.bits import are_among, with_added
from psrvote.store.block import rejected_in
from psrvote.store.objects import Array, Stored
from psrvote.store.plan import Batch
from psrvote.store.records import Entry, Place, Receipt
from psrvote.tables import is_table_name
from psrvote_jobs.workers.job import Job, Setting
from psrvote_jobs.workers.panel_job import load_panels


@dataclass(frozen=True)
class VoteJob(Job):
    """It checks every byte that it relies on, and raises `Damaged` if the block must be scored again."""

    stage = "vote"
    priority = 1  # Ahead of other blocks' scoring, so that the table grows from the start.

    setting: Setting
    batch: Batch
    block: str
    scores: Receipt

    @property
    def subject(self) -> str:
        return self.block

    def run(self) -> Entry:
        left_out = with_added(self.batch.left_out, self.scores.missing)
        place = self.setting.place(self.block, "votes")
        with objects.opened(self.setting.place(self.block, "scores"), self.scores.checksum) as stored:
            kept = slice(None) if left_out == "0" else ~are_among(stored.read("sources"), left_out)
            checksum, votes = self._stored(place, left_out) or self._vote(place, left_out, stored, kept)
            causes = Counter(reason.partition(":")[0] for _, reason in rejected_in(stored, left_out))
            stored.verify()
        counts = np.bincount(votes[kept], minlength=self.setting.model.size + 1).tolist()
        return Entry(
            name=self.block,
            rows=self.scores.rows,
            scores=self.scores.checksum,
            votes=checksum,
            counts=counts,
            rejections=dict(causes),
            left_out=left_out,
            batch=self.batch.name,
            first=self.batch.first,
            from_files=not is_table_name(self.batch.first.partition("\0")[0]),
        )

    def _stored(self, place: Place, left_out: str) -> tuple[str, Array] | None:
        if receipt := place.receipt(self._origin(left_out)):
            with suppress(Damaged), objects.opened(place, receipt.checksum) as stored:
                votes = stored.read("votes")
                stored.verify()
                return receipt.checksum, votes
        return None

    def _vote(self, place: Place, left_out: str, stored: Stored, kept: Array | slice) -> tuple[str, Array]:
        model = self.setting.model
        votes = model.vote(stored.read("scores")) if model.input == "scores" else self._vote_on_panels(kept)
        checksum = objects.write(place, vars(votes))
        place.sign(Receipt(self._origin(left_out), checksum, self.scores.rows))
        return checksum, votes.votes

    def _vote_on_panels(self, kept: Array | slice) -> Votes:
        wanted = np.arange(self.scores.rows)[kept]
        rows, panels = load_panels(self.setting.place(self.block, "panels"), self.scores.checksum)
        if lacking := len(np.setdiff1d(wanted, rows)):
            raise Damaged(f"{lacking:,} of its candidates' files could not be read for their panels")
        outputs = np.full((self.scores.rows, self.setting.model.size), np.nan, np.float32)
        outputs[rows] = self.setting.model.outputs(panels)
        return Votes.count(outputs)

    def _origin(self, left_out: str) -> str:
        origin = f"scores {self.scores.checksum}, model {self.setting.fingerprint}"
        # Sources that are left out may have no panels, and so no votes.
        return origin if self.setting.model.input == "scores" else f"{origin}, without {left_out}"
