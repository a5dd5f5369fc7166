"""The review page's server. It listens on loopback and answers only to its token."""

import hmac
import json
import secrets
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel, Field, ValidationError

from psrvote.errors import PsrvoteError
from psrvote.report.pages import render
from psrvote.review.labels import VERDICTS
from psrvote.review.session import Filters, ReviewSession

HOST = "127.0.0.1"

_MAX_REQUEST_BYTES = 64 << 10
_IDLE_S = 120
_JSON, _PNG, _HTML, _TEXT = ("application/json", "image/png", "text/html; charset=utf-8", "text/plain; charset=utf-8")


class _One(BaseModel):
    id: str


class _Many(BaseModel):
    ids: list[str]


class _Label(_One):
    verdict: str | None = Field(pattern=f"^({'|'.join(VERDICTS)})$")


class ReviewServer(ThreadingHTTPServer):
    """Port 0 takes any free one."""

    def __init__(self, session: ReviewSession, port: int = 0) -> None:
        self.session = session
        self.token = secrets.token_urlsafe(24)
        self.page = render(
            Path(__file__).parent / "static" / "review.html",
            name=session.run.path.name,
            nets=session.run.nets,
            min_votes=session.run.shortlist_votes,
            verdicts=VERDICTS,
            labels_path=session.labels.path,
        )
        self._one_at_a_time, self._plotting = threading.Lock(), threading.Lock()
        super().__init__((HOST, port), _Handler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A tab that was closed in mid-request is no fault."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server_port}/?token={self.token}"

    def answer(self, route: str, request: bytes) -> tuple[str, bytes]:
        """The type and the body of the answer to one of the page's requests."""
        if route == "/api/plot":
            with self._plotting:  # Finding a file in a compressed archive must not hold up the labels.
                return _PNG, self.session.plot(_One.model_validate_json(request).id)
        with self._one_at_a_time:
            match route:
                case "/api/queue":
                    return _as_json(self.session.queue(Filters.model_validate_json(request)))
                case "/api/briefs":
                    return _as_json(self.session.briefs(_Many.model_validate_json(request).ids))
                case "/api/card":
                    return _as_json(self.session.card(_One.model_validate_json(request).id))
                case "/api/label":
                    label = _Label.model_validate_json(request)
                    self.session.label(label.id, label.verdict)
                    return _as_json(label.verdict)
                case _:
                    raise LookupError(route)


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


def _as_json(value: object) -> tuple[str, bytes]:
    return _JSON, json.dumps(value, separators=(",", ":")).encode()
