"""The dashboard's address. It holds a token, which other users of the node must not be able to read."""

import os
import re
import secrets
import stat
import sys
from contextlib import suppress

from psrvote.store.folder import RunFolder
from psrvote_jobs.console import say, tunnel_directions
from psrvote_jobs.status import Status, address_file, address_in


class Address:
    def __init__(self, folder: RunFolder, command: str, port: int, is_open: bool) -> None:
        """A requeued job keeps its token and its port, so that an open page follows it. Any other gets a new token."""
        self._file = address_file(folder, command)
        self._is_open = is_open
        self.wanted_port, self.token = port, secrets.token_urlsafe(18)
        if "SLURM_RESTART_COUNT" in os.environ and (last := re.search(r":(\d+)/(.+)/run$", address_in(self._file))):
            self.wanted_port, self.token = int(last[1]), last[2]

    def publish(self, port: int, status: Status) -> None:
        """Tell it to the user alone: in a file of their own, and in the log unless others can read that."""
        address = f"http://127.0.0.1:{port}/{self.token}/run"
        self._file.unlink(missing_ok=True)
        self._file.touch(0o644 if self._is_open else 0o600, exist_ok=False)
        self._file.write_text(f"{address}\n")
        if _others_can_read_the_log() and not self._is_open:
            address = f"since others can read this log, its address is in {self._file}"
        status.dashboard = tunnel_directions(port)
        say(f"Dashboard: {address}")
        say(status.dashboard)

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)


def _others_can_read_the_log() -> bool:
    with suppress(OSError, ValueError):
        mode = os.fstat(sys.stderr.fileno()).st_mode
        return stat.S_ISREG(mode) and bool(mode & (stat.S_IRGRP | stat.S_IROTH))
    return False
