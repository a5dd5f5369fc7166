"""How the run stands, in a strip above dask's own dashboard. The scheduler serves `routes`, in the driver's process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tornado.web import RequestHandler

from psrvote.show.report.pages import render
from psrvote.store.record import at_least
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.status import Status

_ASKS_EVERY_S = 0.5


@dataclass
class _Board:
    """What the page is told."""

    name: str = ""
    status: Status = field(default_factory=Status)

    ending: tuple[str, str] | None = None
    """The last state, and why."""

    asked: float = 0.0
    """When a page last asked."""


_board = _Board()


@contextmanager
def showing(name: str, status: Status) -> Iterator[None]:
    """Show this run's status. A page that is open at the end is given time to learn how things ended."""
    _board.name, _board.status, _board.ending = name, status, None
    try:
        yield
        _board.ending = "complete", ""
    except BaseException as error:
        _board.ending = "incomplete", in_one_line(error) or str(error)
        raise
    finally:
        if time.monotonic() - _board.asked < 10 * _ASKS_EVERY_S:
            time.sleep(3 * _ASKS_EVERY_S)


class _RunPage(RequestHandler):
    def initialize(self, **_: Any) -> None:
        """Take what dask gives every handler. None of it is needed."""

    def get(self, as_json: str | None) -> None:
        if not as_json:
            template = Path(__file__).with_name("run.html")
            self.write(render(template, name=_board.name, asks_every_ms=1000 * _ASKS_EVERY_S))
            return
        _board.asked = time.monotonic()
        status = _board.status
        state, note = _board.ending or ("running", status.note)
        about = {"state": state, "note": note, "stage": status.stage, "workers": status.workers}
        counts = {"done": status.candidates_done, "all": status.candidates, "votes": at_least(status.counts)}
        self.write(about | counts | {"progress": status.progress() if status.blocks else ""})


routes: list[Any] = [(r"/run(\.json)?", _RunPage, {})]
