"""What a laptop, an allocation and a queue of worker jobs have in common."""

import logging
import shlex
import socket
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import psutil
from distributed import Client, SpecCluster
from distributed.scheduler import WorkerState

from psrvote.cores import WORKER_ENVIRONMENT
from psrvote.errors import UsageError
from psrvote.store.folder import RunFolder
from psrvote_jobs import internals
from psrvote_jobs.clusters.config import ClusterConfig
from psrvote_jobs.clusters.key import new_key

LOOPBACK = "127.0.0.1"
CONNECT_SECONDS = 45
"""How long a worker tries to reach the driver."""

PYTHON = shlex.quote(sys.executable)

STRIKES = 3
"""How often workers may be lost with no block finished in between."""

_DASK_SETTINGS = {
    # The driver decides what follows a lost worker. Each holds one task, so that no other is blamed.
    "distributed.scheduler.allowed-failures": 0,
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    # Without the proxy, which would pass requests on to other hosts.
    "distributed.scheduler.http.routes": [
        *(
            f"distributed.http.{name}"
            for name in ("scheduler.prometheus", "scheduler.info", "scheduler.json", "health", "statics")
        ),
        "psrvote_jobs.dashboard",
    ],
    # Workers hold no results, so there is nothing to spill, and one that paused would never go on.
    **{f"distributed.worker.memory.{limit}": False for limit in ("target", "spill", "pause", "terminate")},
    **{f"distributed.{role}.preload": [internals.__name__] for role in ("nanny", "worker")},
    "distributed.worker.use-file-locking": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",  # Fifty ticks a second would each take the GIL from a job.
    "distributed.admin.tick.limit": "1h",
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
}


@dataclass
class Cluster(ABC):
    """A way of getting workers. Each is one process with one thread."""

    config: ClusterConfig
    folder: RunFolder

    limit: int | None = None
    """The most workers that the user wants."""

    smallest_block = 500
    """Blocks shrink to give every worker one, but not below what is worth a worker's start."""

    _dashboard_port = 0

    job_name = ""
    """The name of its jobs, by which the next driver can `cancel_jobs` that are left."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """The most workers that it will have."""

    @abstractmethod
    def describe(self, blocks: int) -> str:
        """What it would start for this many blocks."""

    def check(self) -> None:  # noqa: B027
        """Refuse at once what could never run."""

    def rehearse(self) -> None:
        """For a dry run: print what it would submit, and check it."""
        self.check()

    @abstractmethod
    def start(self, blocks: int, settings: dict[str, Any]) -> AbstractContextManager[SpecCluster]:
        """Start a scheduler, and workers for `blocks`. Nothing of it outlives the context."""

    @abstractmethod
    def tend(self, jobs: int, finished: int) -> str:
        """Keep workers for `jobs` more jobs. Returns what it waits for, or raises if waiting is useless."""

    def on_a_spare_core(self, call: Callable[[], None]) -> None:  # noqa: B027
        """Begin a call that only saves time, if there is a core beside the workers'. It is not waited for."""

    @contextmanager
    def connected(self, blocks: int, dashboard_port: int) -> Iterator[Client]:
        """Start the cluster and give its client. All traffic is under TLS, since even loopback may be shared."""
        self._dashboard_port = dashboard_port
        key, certificate = new_key()
        settings = {
            **_DASK_SETTINGS,
            "distributed.comm.require-encryption": True,
            "distributed.comm.tls.ca-file": certificate,
            **{f"distributed.comm.tls.{role}.key": key for role in ("scheduler", "worker", "client")},
            **{f"distributed.comm.tls.{role}.cert": certificate for role in ("scheduler", "worker", "client")},
        }
        warnings.filterwarnings("ignore", r"Port \d+ is already in use")
        self.folder.logs.mkdir(exist_ok=True)
        with (
            dask.config.set(settings),
            _dask_logging_to(self.folder.logs / "dask.log"),
            self.start(blocks, settings) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            self._scheduler: Any = cluster.scheduler
            internals.add_panels_on_demand(self._scheduler)
            yield client

    def open_dashboard(self, token: str) -> int:
        """Serve its pages under this token, and return their port. Until now, every request was refused."""
        internals.serve_under(self._scheduler, token, self.config.dashboard_open)
        return self._scheduler.http_server.port

    @property
    def workers(self) -> list[WorkerState]:
        """Those that are connected now."""
        return list(self._scheduler.workers.values())

    @property
    def scheduler_options(self) -> dict[str, Any]:
        """Its pages are served from the start, but dask's panels are added only for a browser that asks."""
        return {"dashboard_address": f"{LOOPBACK}:{self._dashboard_port}", "dashboard": False}

    @property
    def worker_options(self) -> list[str]:
        """For the command line of a worker on another node."""
        options = ["--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        if self.config.interface:
            options += ["--interface", self.config.interface]
        return options

    def driver_host(self) -> str:
        """The address at which workers on other nodes reach the driver."""
        addresses = {
            name: link.address
            for name, found in psutil.net_if_addrs().items()
            for link in reversed(found)
            if link.family == socket.AF_INET
        }
        if interface := self.config.driver_interface or self.config.interface:
            if interface not in addresses:
                raise UsageError(
                    f"{socket.gethostname()} has no interface {interface}, only {', '.join(addresses)}; "
                    "set driver_interface in the config"
                )
            return addresses[interface]
        outward = [address for address in addresses.values() if not address.startswith("127.")]
        if len(outward) > 1 and (named := _own_address()) in outward:
            return named
        return next(iter(outward), LOOPBACK)


def _own_address() -> str:
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        return ""


def worker_environment(settings: dict[str, Any]) -> dict[str, str]:
    """The variables that give workers their settings and the key, so that no key file can be left behind."""
    return {**WORKER_ENVIRONMENT, "DASK_INTERNAL_INHERIT_CONFIG": dask.config.serialize(settings)}


def tail_of(log: Path) -> str:
    """The end of a worker's log, to follow a message."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - 32_768))
            text = file.read().decode(errors="replace")
    except OSError:
        return f"it left no log at {log}; can the compute nodes write there?"
    # The frames of a traceback would crowd out its cause.
    lines = [line for line in text.splitlines() if line and not line.startswith(("  ", "Traceback", "The above"))][-15:]
    return f"the end of {log}:\n" + "\n".join(f"  {line}" for line in lines or ["(it is empty)"])


@contextmanager
def _dask_logging_to(path: Path) -> Iterator[None]:
    """Send dask's log to a file. It has tracebacks for losses that the driver deals with and tells in a line."""
    handler = logging.FileHandler(path, delay=True)
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    logging.raiseExceptions = False
    for name in ("distributed", "tornado", "tornado.application", "bokeh", "asyncio"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
    try:
        yield
    finally:
        handler.close()
