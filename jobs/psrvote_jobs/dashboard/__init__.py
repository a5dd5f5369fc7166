"""How the run stands, in a strip above dask's own dashboard. The scheduler serves `routes`, in the driver's process."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import RedirectHandler, RequestHandler

from psrvote.show.report.pages import render
from psrvote.store.record import at_least
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.status import Status

_NEWS_EVERY_S = 0.25
_PATIENCE_S = 10  # At the end, with a page whose tunnel has stalled.


@dataclass
class _Board:
    """What the page is told."""

    name: str = ""
    status: Status = field(default_factory=Status)

    ending: tuple[str, str] | None = None
    """The last state, and why."""

    listeners: int = 0
    """How many pages have yet to be sent the ending."""

    def news(self) -> dict[str, Any]:
        status = self.status
        state, note = self.ending or ("running", status.note)
        about = {"state": state, "note": note, "stage": status.stage, "workers": status.workers}
        return about | {"share": status.share_done, "progress": status.headway, "votes": at_least(status.counts)}


_board = _Board()


@contextmanager
def showing(name: str, status: Status, requeued_by: type[BaseException]) -> Iterator[None]:
    """Show this command's status. The context ends once every open page has been sent how things ended."""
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
        give_up = time.monotonic() + _PATIENCE_S
        while _board.listeners and time.monotonic() < give_up:
            time.sleep(0.02)


class _Handler(RequestHandler):
    def initialize(self, **_: Any) -> None:
        """Take what dask gives every handler. None of it is needed."""


class _RunPage(_Handler):
    def get(self) -> None:
        self.write(render(Path(__file__).with_name("run.html"), name=_board.name))


class _News(_Handler):
    """Server-sent events. A page that had to ask would miss the ending whenever its tab was busy or hidden."""

    async def get(self) -> None:
        self.set_header("Content-Type", "text/event-stream")
        _board.listeners += 1
        try:
            with suppress(StreamClosedError):
                while await self._tell() == "running":
                    await asyncio.sleep(_NEWS_EVERY_S)
        finally:
            _board.listeners -= 1

    async def _tell(self) -> str:
        """Send the news, and return the state that was in it."""
        news = _board.news()
        self.write(f"data: {json.dumps(news)}\n\n")
        await self.flush()
        return news["state"]


routes: list[Any] = [
    ("/run", _RunPage, {}),
    ("/news", _News, {}),
    ("/", RedirectHandler, {"url": "run", "permanent": False}),
]
