"""How a run is doing. The driver writes it every few seconds, which also shows that the driver lives."""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from psrvote.errors import Damaged
from psrvote.store import migration
from psrvote.store.folder import RunFolder
from psrvote.store.record import METADATA, Record, format_table, read_json

BEAT_S = 2.0
SILENCE_S = 30.0
"""A driver that has been silent for this long is taken to be dead."""

_MOST_KINDS = 20

State = Literal["running", "complete", "incomplete", "requeued"]


class InjectedRun(RunFolder):
    """An injection that is killed leaves the run itself complete."""

    @property
    def status(self) -> Path:
        return self.private / "injection-status.json"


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
    """How to reach its port. Its address is in `address_file`, since others may be able to read this."""

    worker_jobs: str = ""
    """The name of its SLURM jobs, so that the next driver can cancel any that outlived it."""

    share_done: float = 0.0
    headway: str = ""
    """How far the workers' present job has come: from 0 to 1, and in words."""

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

    def note_counts(self, record: Record) -> None:
        self.counts = record.tally["counts"]
        self.rejections = record.rejections
        self.unread = record.unread

    def progress(self) -> str:
        parts = [f"{self.blocks_done:,} of {self.blocks:,} blocks done"]
        if self.blocks_done < self.blocks:
            parts.append(f"{self.candidates_done:,} of about {self.candidates:,} candidates")
        if self.rate:
            parts.append(f"{self.rate:,.0f} candidates a second")
            if self.state == "running" and self.blocks_done < self.blocks:
                parts.append(f"{duration(max(self.candidates - self.candidates_done, 0) / self.rate)} left")
        return ", ".join(parts)


def address_file(folder: RunFolder, command: str) -> Path:
    return folder.logs / f"dashboard-{command}.txt"


def address_in(file: Path) -> str:
    """Nothing for a user who may not read it."""
    with suppress(OSError):
        return file.read_text().strip()
    return ""


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def describe_counts(title: str, counts: Mapping[str, int]) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.items()]
    if len(parts) > _MOST_KINDS:
        parts[_MOST_KINDS:] = ["..."]
    total = f"{title}: {sum(counts.values()):,}"
    return f"{total} ({', '.join(parts)})" if parts else total


def describe(folder: RunFolder) -> tuple[str, bool]:
    """The text of `psrvote status`, and whether the run is complete or on its way."""
    status = read_json(folder.status, Status) or Status(state="complete")  # The store will bear that out, or not.
    if status.state == "running" and not status.driver_lives():
        status.state, status.note = "incomplete", f"its driver died in the {status.stage} stage"
    if status.state != "running" and migration.is_old(folder):
        from psrvote.run import in_todays_format

        folder = in_todays_format(folder)
    records = {}
    for store in folder.stores():
        with suppress(Damaged):
            records[store] = Record.read(store)
    latest, plan = records.get(folder.candidates), read_json(folder.plan, dict)
    if status.state == "complete" and (fault := _fault_of(folder.candidates, latest)):
        status.state, status.note = "incomplete", fault
    if latest and not plan:
        status.note_counts(latest)

    tallies = {model: tally for record in reversed(records.values()) for model, tally in record.tallies.items()}
    present = None
    if plan:
        present = plan["tally"]
        tallies.pop(plan["model"], None)
    elif latest:
        present = tallies.pop(latest.model)
    lines = _progress_lines(status, latest, _dashboard_lines(folder, "run", status)) + _injection_lines(folder)
    if present:
        lines += ["", *(f"{key}: {value}" for key, value in present["provenance"].items())]
    for earlier in tallies.values():
        lines += ["", f"Earlier model {earlier['provenance']['model']}:", format_table(earlier["counts"])]
    return "\n".join(lines), status.state != "incomplete"


def _dashboard_lines(folder: RunFolder, command: str, status: Status) -> list[str]:
    address = address_in(address_file(folder, command))
    return [f"Dashboard: {address}", status.dashboard] if address and status.dashboard else []


def _injection_lines(folder: RunFolder) -> list[str]:
    """How the latest `psrvote inject` stands, unless it is complete."""
    status = read_json(InjectedRun(folder.path).status, Status)
    if not status or status.state == "complete":
        return []
    if status.driver_lives():
        return ["", f"Injection: running: {status.headway or 'starting'}", *_dashboard_lines(folder, "inject", status)]
    if status.state == "running":
        status.state, status.note = "incomplete", "its driver died"
    return ["", ": ".join(filter(None, ("Injection", status.state, status.note)))]


def _progress_lines(status: Status, latest: Record | None, dashboard: list[str]) -> list[str]:
    lines = [f"State: {status.state}: {status.note}" if status.note else f"State: {status.state}"]
    if status.state == "running":
        lines.append(f"Stage: {status.stage}, driven from {status.host}; workers: {status.workers:,}")
        lines += dashboard
    elif status.state == "incomplete":
        lines.append("The same command again does the missing work.")
    if status.blocks:
        lines.append(f"Progress: {status.progress()}")
    lines.append(describe_counts("Rejected", status.rejections))
    if status.unread:
        lines.append(f"Could not be read: {status.unread:,}")
    if latest:
        lines += [describe_counts("Passed over", latest.passed_over), f"Copies, which count once: {latest.copies:,}"]
    if status.counts:
        title = "Votes:" if status.state == "complete" else "Votes so far (partial):"
        lines += ["", title, format_table(status.counts)]
    return lines


def _fault_of(store: Path, record: Record | None) -> str:
    """What is wrong with a store, as far as it shows without reading the chunks."""
    if record is None:
        return "it has no sound candidates.zarr"
    lost = sum(not os.path.exists(path) or not os.path.getsize(path) for _, _, _, path in record.chunk_files(store))
    lost += sum(not read_json(path, dict) for path in {store / METADATA, *store.rglob(METADATA)})
    if lost:
        return f"{lost:,} of the files of {store.name} are missing or empty"
    return "" if record.complete else "its latest command did not count everything"
