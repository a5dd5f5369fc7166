"""How the run stands, in a strip above dask's own dashboard. The scheduler serves `routes`, in the driver's process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tornado.web import RequestHandler

from psrvote.show.report.pages import render
from psrvote.store.record import at_least
from psrvote_jobs.faults import in_one_line
from psrvote_jobs.status import Status

_ASKS_EVERY_S = 0.5


class _Board:
    name = ""
    status = Status()

    ending: tuple[str, str] | None = None
    """The last state, and why."""

    asked = 0.0


@contextmanager
def showing(name: str, status: Status) -> Iterator[None]:
    """If a page is open at the end, it is given time to learn how things ended."""
    _Board.name, _Board.status, _Board.ending = name, status, None
    try:
        yield
        _Board.ending = "complete", ""
    except BaseException as error:
        _Board.ending = "incomplete", in_one_line(error) or str(error)
        raise
    finally:
        if time.monotonic() - _Board.asked < 10 * _ASKS_EVERY_S:
            time.sleep(3 * _ASKS_EVERY_S)


class _Handler(RequestHandler):
    def initialize(self, **_: Any) -> None:
        pass

    def get(self, as_json: str | None) -> None:
        if not as_json:
            self.write(
                render(Path(__file__).with_name("run.html"), name=_Board.name, asks_every_ms=1000 * _ASKS_EVERY_S)
            )
            return
        status, _Board.asked = _Board.status, time.monotonic()
        state, note = _Board.ending or ("running", status.note)
        about = {"state": state, "note": note, "stage": status.stage, "workers": status.workers}
        counts = {"done": status.candidates_done, "all": status.candidates, "votes": at_least(status.counts)}
        self.write(about | counts | {"progress": status.progress() if status.blocks else ""})


routes: list[Any] = [(r"/run(\.json)?", _Handler, {})]
