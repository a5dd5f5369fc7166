"""How the run stands, in a strip above dask's own dashboard. The scheduler serves `routes`, in the driver's process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tornado.web import RedirectHandler, RequestHandler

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
def showing(name: str, status: Status, requeued_by: type[BaseException]) -> Iterator[None]:
    """Show this command's status. A page that is open at the end is given time to learn how things ended."""
    _board.name, _board.status, _board.ending = name, status, None
    try:
        yield
        _board.ending = "complete", ""
    except requeued_by as stop:
        _board.ending = "requeued", f"{stop}. It goes on here if it gets the same node; else psrvote status says where"
        raise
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
        self.write(about | {"share": status.share_done, "progress": status.headway, "votes": at_least(status.counts)})


routes: list[Any] = [(r"/run(\.json)?", _RunPage, {}), ("/", RedirectHandler, {"url": "run", "permanent": False})]
