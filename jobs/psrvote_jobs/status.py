"""How a run is doing. The driver writes it every few seconds, which also shows that the driver lives."""

import os
import socket
import time
from dataclasses import dataclass, field
from typing import Literal

from psrvote.store.files import read_record
from psrvote.store.folder import RunFolder
from psrvote.store.records import Table, format_table

BEAT_S = 2.0
SILENCE_S = 30.0
"""A driver that has been silent for this long is taken to be dead."""

State = Literal["running", "complete", "incomplete", "requeued"]


@dataclass
class Status:
    state: State = "running"
    stage: str = "plan"

    note: str = ""
    """What it is waiting for, or why it stopped."""

    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    beat: float = field(default_factory=time.time)
    dashboard: str = ""

    worker_jobs: str = ""
    """The name of its SLURM jobs, so that the next driver can cancel any that outlived it."""

    workers: int = 0
    blocks: int = 0
    blocks_done: int = 0

    candidates: int = 0
    """An estimate until every table and compressed archive has been read."""

    candidates_done: int = 0

    rate: float = 0.0
    """Candidates a second."""

    counts: list[int] = field(default_factory=list)
    rejections: dict[str, int] = field(default_factory=dict)
    unread: int = 0

    idle_lives: int = 0
    """How many times in a row the driver has been requeued with nothing more done."""

    def driver_lives(self) -> bool:
        if self.state != "running" or time.time() - self.beat > SILENCE_S:
            return False
        if self.host == socket.gethostname():
            try:
                os.kill(self.pid, 0)
            except ProcessLookupError:
                return False
            except PermissionError:
                pass
        return True

    def progress(self) -> str:
        parts = [f"{self.blocks_done:,} of {self.blocks:,} blocks done"]
        if self.blocks_done < self.blocks:
            parts.append(f"{self.candidates_done:,} of about {self.candidates:,} candidates")
        if self.rate:
            parts.append(f"{self.rate:,.0f} candidates a second")
            if self.state == "running" and self.blocks_done < self.blocks:
                parts.append(f"{duration(max(self.candidates - self.candidates_done, 0) / self.rate)} left")
        return ", ".join(parts)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def describe_rejections(rejections: dict[str, int]) -> str:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in rejections.items())
    return f"Rejected: {sum(rejections.values()):,}" + (f" ({causes})" if causes else "")


def describe(folder: RunFolder) -> tuple[str, bool]:
    """The text of `psrvote status`, and whether the run is complete or on its way."""
    status = read_record(folder.status, Status) or Status(state="incomplete", note="it has not begun")
    table = Table.read(folder.table())
    if status.state == "running" and not status.driver_lives():
        status.state, status.note = "incomplete", f"its driver died in the {status.stage} stage"
    if status.state == "complete" and (lost := _lost_blocks(folder, table)):
        status.state, status.note = "incomplete", f"{lost:,} of its blocks are gone from the store"
        status.blocks_done -= lost
    lines = [f"State: {status.state}" + (f": {status.note}" if status.note else "")]
    if status.state == "running":
        lines.append(f"Stage: {status.stage}, with {status.workers:,} workers, driven from {status.host}")
        lines += status.dashboard.splitlines()
    elif status.state == "incomplete":
        lines.append("The same command again does the missing work.")
    lines += [f"Progress: {status.progress()}", describe_rejections(status.rejections)]
    if status.unread:
        lines.append(f"Could not be read: {status.unread:,}")
    if status.counts:
        final = status.state == "complete"
        lines += ["", "Votes:" if final else "Votes so far (partial):", format_table(status.counts)]
    if table:
        lines += ["", *(f"{key}: {value}" for key, value in table.provenance.items())]
    for model in folder.models_with_tables():
        if (not table or model != table.model) and (earlier := Table.read(folder.table(model))):
            lines += ["", f"Earlier model {earlier.provenance['model']}:", format_table(earlier.counts)]
    return "\n".join(lines), status.state != "incomplete"


def _lost_blocks(folder: RunFolder, table: Table | None) -> int:
    if table is None:
        return 0
    present = {
        path.name for each in (folder.scores(table.scores), folder.votes(table.model)) for path in each.glob("*.zip")
    }
    return sum(
        not {f"{entry.name}.scores.zarr.zip", f"{entry.name}.votes.zarr.zip"} <= present for entry in table.entries
    )
