"""What the commands say. Progress is a bar on a terminal, and plain lines in a log."""

import os
import socket
import sys
import time
from typing import TYPE_CHECKING

import psutil
from tqdm import tqdm

from psrvote_jobs.status import Status

if TYPE_CHECKING:
    from psrvote.labelled import Examples

_BAR_S, _FIRST_LINE_S, _LATEST_LINE_S = 0.1, 2.0, 60.0


def say(message: str) -> None:
    """Print a line on standard error, which leaves standard output to the table."""
    if sys.stderr.isatty():
        tqdm.write(message, file=sys.stderr)
    else:
        print(time.strftime("%F %T"), message, file=sys.stderr, flush=True)


def announce(examples: "Examples") -> None:
    """Say what labels were read."""
    for remark in examples.remarks:
        print(f"Note: {remark}", file=sys.stderr)
    pulsars = int(examples.labels.sum())
    known = examples.known_sources()
    sources = f" ({known:,} known sources, each kept on one side of a split)" if known else ""
    print(f"{counted(pulsars, 'pulsar')}{sources} and {counted(len(examples.labels) - pulsars, 'non-pulsar')}")


def counted(count: int, noun: str) -> str:
    """A number with its noun, as in "1 block" and "2,000 blocks"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def tunnel_directions(port: int) -> str:
    """How to reach a server on this machine's loopback. From inside a job, through the host that submitted it."""
    user, node = psutil.Process().username(), socket.gethostname()
    login = os.environ.get("SLURM_SUBMIT_HOST", node)
    jump = f" -J {user}@{login}" if login != node else ""
    return f"From another machine, first: ssh -N -L {port}:127.0.0.1:{port}{jump} {user}@{node}"


class Meter:
    """Shows the progress of one stage. In a log, lines come ever more seldom, down to one a minute."""

    def __init__(self, status: Status) -> None:
        self._status = status
        self._bar: tqdm | None = None
        self._began = self._shown = time.monotonic()
        if sys.stderr.isatty():
            self._bar = tqdm(desc=status.stage, bar_format="{l_bar}{bar}|{postfix}", leave=False, dynamic_ncols=True)

    def show(self, done: int, total: int, text: str) -> None:
        now = time.monotonic()
        pause = _BAR_S
        if self._bar is None:
            pause = min(max(_FIRST_LINE_S, self._shown - self._began), _LATEST_LINE_S)
        if now - self._shown < pause:
            return
        self._shown = now
        text = "; ".join(filter(None, (text, self._status.note)))
        if self._bar is None:
            say(f"{self._status.stage}: {text}")
        else:
            self._bar.n, self._bar.total = done, max(total, done, 1)
            self._bar.set_postfix_str(text)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
