"""Which candidate each reviewer has on the screen, so that two are not handed the same one."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from psrvote.locking import locked
from psrvote.store.record import read_json, write_json

_LASTS_S = 30
"""A page renews its claim for as long as it is open."""


@dataclass(frozen=True)
class Claims:
    """They are in a file, since each reviewer may have a server of their own. Without it, review still works."""

    path: Path

    def others(self, author: str) -> dict[str, str]:
        """By id, who else has it."""
        return {id_: name for name, (id_, _) in self._live().items() if name != author}

    def take(self, author: str, wanted: Iterable[str]) -> str | None:
        """The first of these that nobody else has, which is now this author's."""
        wanted = list(wanted)
        with suppress(OSError), locked(self.path.with_name(f".{self.path.name}.lock")):
            taken = self.others(author)
            if free := next((id_ for id_ in wanted if id_ not in taken), None):
                write_json(self.path, self._live() | {author: (free, time.time())})
            return free
        return next(iter(wanted), None)

    def _live(self) -> dict[str, tuple[str, float]]:
        with suppress(OSError):
            claims = read_json(self.path, dict) or {}
            return {name: claim for name, claim in claims.items() if abs(time.time() - claim[1]) < _LASTS_S}
        return {}
