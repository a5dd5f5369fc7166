"""All that psrvote uses of dask, dask-jobqueue and `ssl` beyond their public interfaces.

pyproject.toml bounds their versions, and tests/test_internals.py fails when any of it changes.
The driver imports this module, and workers preload it.
"""

import asyncio
import hmac
import ssl
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import distributed.nanny
import distributed.node
import distributed.utils
from dask.task_spec import Task
from distributed import Client, Future
from distributed.http.routing import RoutingApplication
from tornado.web import Application, RedirectHandler, RequestHandler

distributed.nanny.WorkerProcess._init_msg_interval = 0.005  # How often it looks whether a worker has started.
distributed.utils._forkserver_preload_set = True  # Ours is. To choose its own, dask would import pandas.


class _NamedTask(Task):
    """Its key tells it from any other. dask would hash all that it holds, a whole catalogue perhaps."""

    __slots__ = ()

    def __dask_tokenize__(self) -> object:
        return self.key


def submit_queued(client: Client, key: tuple[str, int], job: Callable[[], Any]) -> Future:
    """Marked as a producer, a task waits at the scheduler until a worker is free, however few there are."""
    return client.get({key: _NamedTask(key, job, _data_producer=True)}, key, sync=False)


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("Open the whole address that psrvote printed, token included. psrvote status RUN prints it again.")


class _ClosedPages(RoutingApplication):
    """All that a scheduler or a worker serves, but only at /TOKEN/. Workers get no token, and so serve nothing.

    dask's panels ask for more by relative addresses, which carry the token along. A cookie would go to every port.
    """

    token = ""
    is_open = False

    def find_handler(self, request: Any, **options: Any) -> Any:
        given, slash, _ = request.path[1:].partition("/")
        if self.token and slash and hmac.compare_digest(given.encode(), self.token.encode()):
            request.path, request.uri = request.path[1 + len(given) :], request.uri[1 + len(given) :]
            return super().find_handler(request, **options)
        if self.is_open:
            return self.get_handler_delegate(
                request, RedirectHandler, {"url": f"/{self.token}{{0}}", "permanent": False}, [request.path]
            )
        return self.get_handler_delegate(request, _Refusal)


distributed.node.RoutingApplication = _ClosedPages  # type: ignore[misc]


def serve_under(scheduler: Any, token: str, is_open: bool) -> None:
    """If it `is_open`, whoever comes without the token is sent on to it."""
    scheduler.http_application.token, scheduler.http_application.is_open = token, is_open


def add_panels_on_demand(scheduler: Any) -> None:
    """Add dask's dashboard when a page is first asked for that nothing else serves. Bokeh is slow to import."""
    pages = scheduler.http_application

    class Trigger(Application):
        def find_handler(self, *_: Any, **__: Any) -> Any:
            if pages.applications == [self]:
                from distributed.dashboard.scheduler import connect

                connect(pages, scheduler.http_server, scheduler)  # It comes after this one, and so is asked next.

    pages.add_application(Trigger())


def submitting_with(submit: Callable[[str], str]) -> Any:
    """A kind of dask-jobqueue's job that hands the name of its script to `submit`, which returns sbatch's answer."""
    from dask_jobqueue.slurm import SLURMJob

    class Job(SLURMJob):
        job_id_regexp = r"Submitted batch job (?P<job_id>\d+)"

        async def _submit_job(self, script_filename: str) -> str:
            return await asyncio.to_thread(submit, script_filename)

    return Job


def _leaving_no_error(method: Callable[..., Any]) -> Any:
    """Keeps one closed TLS connection from breaking the others.

    Some builds of Python leave a broken pipe in OpenSSL's error queue, which all of a thread's connections share.
    The next of them that has to wait for data then raises that error as its own.
    """

    @wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                # This is the only way to empty the queue from Python: refusing a cipher list does.
                with suppress(ssl.SSLError):
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _leaving_no_error(ssl.SSLSocket.read)
    send = _leaving_no_error(ssl.SSLSocket.send)
    do_handshake = _leaving_no_error(ssl.SSLSocket.do_handshake)


ssl.SSLContext.sslsocket_class = _Socket
