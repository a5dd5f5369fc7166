"""Which candidate each reviewer has on the screen, so that two are not handed the same one."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from psrvote.locking import locked
from psrvote.store.record import read_json, write_json

_LASTS_S = 30
"""A page renews its claim for as long as it is open."""


@dataclass(frozen=True)
class Claims:
    """The claims, in a file, since each reviewer may have a server of their own. Review works without it too."""

    path: Path

    def others(self, author: str) -> dict[str, str]:
        """By id, who else has it."""
        return _held_by_others(self._live(), author)

    def take(self, author: str, wanted: Sequence[str]) -> str | None:
        """Claim for this author the first of these ids that nobody else has, and return it."""
        with suppress(OSError), locked(self.path.with_name(f".{self.path.name}.lock")):
            claims = self._live()
            taken = _held_by_others(claims, author)
            if free := next((id_ for id_ in wanted if id_ not in taken), None):
                write_json(self.path, claims | {author: (free, time.time())})
            return free
        return next(iter(wanted), None)

    def _live(self) -> dict[str, tuple[str, float]]:
        """By author, the id and the time of each claim that has not run out."""
        with suppress(OSError):
            claims = read_json(self.path, dict) or {}
            return {name: claim for name, claim in claims.items() if abs(time.time() - claim[1]) < _LASTS_S}
        return {}


def _held_by_others(claims: dict[str, tuple[str, float]], author: str) -> dict[str, str]:
    return {id_: name for name, (id_, _) in claims.items() if name != author}
