"""The images job: the residual nets' second opinion on a block's stored panels."""

from dataclasses import dataclass, replace

import numpy as np

from psrvote.models import shipped_images
from psrvote.store import objects
from psrvote.store.records import Entry, Receipt
from psrvote_jobs.workers.job import Job, Setting
from psrvote_jobs.workers.panel_job import load_panels, wanted_rows


@dataclass(frozen=True)
class Opinion:
    entry: Entry

    lacking: int
    """How many candidates got none, for want of panels."""


@dataclass(frozen=True)
class ImageJob(Job):
    stage = "images"

    setting: Setting
    entry: Entry
    everyone: bool

    workload: int
    """The candidates that the whole run shows the nets, which decides whether a GPU is worth starting."""

    final: bool = False
    """Whether to make do with the panels that there are. If not, a block that lacks any is left as it is."""

    @property
    def subject(self) -> str:
        return self.entry.name

    def run(self) -> Opinion:
        entry, nets = self.entry, shipped_images()
        place = self.setting.place(entry.name, "images")
        wanted = wanted_rows(self.setting, entry, self.everyone)
        origin = (
            f"scores {entry.scores}, votes {entry.votes}, nets {nets.fingerprint}, "
            f"{'all' if self.everyone else 'voted'}, without {entry.left_out}"
        )
        receipt = place.receipt(origin)
        if receipt and receipt.rows == len(wanted) and objects.is_intact(place, receipt.checksum):
            return Opinion(replace(entry, images=receipt.checksum), 0)
        rows, panels = load_panels(self.setting.place(entry.name, "panels"), entry.scores)
        chosen = np.isin(rows, wanted)
        lacking = len(wanted) - int(chosen.sum())
        if lacking and not (self.final and chosen.any()):
            return Opinion(entry, lacking)
        probability = np.full(entry.rows, np.nan, np.float32)
        if chosen.any():
            probability[rows[chosen]] = nets.for_job(self.workload).outputs(panels[chosen])[:, 0]
        checksum = objects.write(place, {"image_probability": probability})
        place.sign(Receipt(origin, checksum, len(wanted) - lacking))
        return Opinion(replace(entry, images=checksum), lacking)
