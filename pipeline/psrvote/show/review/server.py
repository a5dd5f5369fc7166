"""The review page's server. It listens on loopback and answers only to its token."""

import hmac
import json
import os
import secrets
import sys
import threading
import zlib
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import psutil
from pydantic import BaseModel, Field, ValidationError

from psrvote.errors import PsrvoteError
from psrvote.labelled.labels import VERDICTS
from psrvote.show.report.pages import render
from psrvote.show.review.queue import STATUS_CHOICES, TIER_2, Filters
from psrvote.show.review.session import ONE_LINE, Edit, ReviewSession

HOST = "127.0.0.1"

_PORTS = range(20_000, 30_000)  # Below those that systems give to outgoing connections.
_MAX_REQUEST_BYTES = 4 << 20
_TIMES_OFFERED = 30
_IDLE_S = 120
_JSON, _PNG, _HTML, _TEXT = ("application/json", "image/png", "text/html; charset=utf-8", "text/plain; charset=utf-8")


class _Request(BaseModel):
    """What any request may say. Each uses some of it."""

    author: str = Field(default="", pattern=ONE_LINE)
    id: str | None = None
    ids: list[str] = []
    only_fresh: bool = True
    since: int = Field(default=0, ge=0)
    edits: list[Edit] = []


class ReviewServer(ThreadingHTTPServer):
    """Serves the page, and answers its requests from a session."""

    def __init__(
        self, session: ReviewSession, port: int = 0, author: str | None = None, best: int | None = None
    ) -> None:
        """Listen on `port`. If that is 0, on this run's usual one, or else on any that is free.

        `author` is the name that the page opens with. Without it, that is the last one typed there, or the login's.
        `best` is the number of groups that it opens with.
        """
        self.session = session
        self.author = author
        self.best = best
        self.token = secrets.token_urlsafe(24)
        self._one_at_a_time = threading.Lock()
        try:
            super().__init__((HOST, port or _usual_port(session.run.path)), _Handler)
        except OSError:
            if port:
                raise
            super().__init__((HOST, 0), _Handler)

    @property
    def page(self) -> bytes:
        run = self.session.run
        return render(
            Path(__file__).parent / "static" / "review.html",
            scripts=("state.js", "server.js", "moving.js", "labelling.js", "view.js"),
            name=run.path.name,
            nets=run.nets,
            best=self.best or "",
            times=self.session.sifting.times_of_growth[:_TIMES_OFFERED],
            verdicts=VERDICTS,
            tier_2=TIER_2,
            statuses=STATUS_CHOICES,
            given_author=self.author or "",
            login=psutil.Process().username(),
            labels_path=run.path.resolve() / self.session.labels.path.name,
        )

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print the traceback, unless a tab was merely closed in mid-request."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_port}/?token={self.token}"

    def answer(self, route: str, request: bytes) -> tuple[str, bytes]:
        """The type and the body of the answer to one of the page's requests."""
        session, asked = self.session, _Request.model_validate_json(request)
        # Finding a file in a compressed archive must not hold up the labels.
        if route == "/api/plot":
            return _PNG, session.plot(str(asked.id))
        if route == "/api/own-plot":
            return _PNG, session.own_plot(str(asked.id))
        with self._one_at_a_time:
            answer = self._act(route.removeprefix("/api/"), asked, request)
            return _JSON, json.dumps(answer, separators=(",", ":")).encode()

    def _act(self, route: str, asked: _Request, request: bytes) -> object:
        session = self.session
        match route:
            case "queue":
                return session.queue(Filters.model_validate_json(request))
            case "briefs":
                return session.briefs(asked.ids)
            case "card":
                return session.card(str(asked.id))
            case "hand-out":
                return session.hand_out(asked.author, asked.ids, asked.only_fresh)
            case "exchange":
                refused = [edit.key for edit in asked.edits if not session.save(edit)]
                return session.news(asked.author, asked.since, asked.id) | {"refused": refused}
        raise LookupError(route)


def _usual_port(run_folder: Path) -> int:
    """The same at each start, so that a tunnel still leads here, and the browser still has what was not saved."""
    return _PORTS[zlib.crc32(os.fsencode(f"{os.getuid()} {run_folder.resolve()}")) % len(_PORTS)]


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    protocol_version = "HTTP/1.1"  # Through an ssh tunnel, a new connection costs a round trip.
    disable_nagle_algorithm = True
    timeout = _IDLE_S

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        if not self._is_token(parse_qs(address.query).get("token", [""])[0]):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that psrvote review printed, token included.")
        elif address.path != "/":
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
        else:
            self._send(HTTPStatus.OK, _HTML, self.server.page)

    def do_POST(self) -> None:
        # The token travels in a header. A cookie would also go to other users' ports on this host.
        if not self._is_token(self.headers.get("X-Token", "")):
            return self._refuse(HTTPStatus.FORBIDDEN, "Open the new address that psrvote review printed.")
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MAX_REQUEST_BYTES):
            return self._refuse(HTTPStatus.BAD_REQUEST, f"A request has at most {_MAX_REQUEST_BYTES:,} bytes.")
        request = self.rfile.read(int(length))
        try:
            answer = self.server.answer(self.path, request)
        except (ValidationError, LookupError, OverflowError):
            return self._refuse(HTTPStatus.BAD_REQUEST, "There is no such request, filter or candidate.")
        except (PsrvoteError, OSError) as error:
            return self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))
        return self._send(HTTPStatus.OK, *answer)

    def log_message(self, format: str, *args: object) -> None:
        """Nothing is logged, since an address holds the token."""

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self.server.token.encode())

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self.close_connection = True
        self._send(status, _TEXT, reason.encode(errors="replace"))

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.send_header("Connection", "close" if self.close_connection else "keep-alive")
        self.end_headers()
        self.wfile.write(body)
