"""Files that we write for people. One that someone may have changed since is kept aside, and never overwritten."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from xxhash import xxh3_128, xxh3_128_hexdigest

from psrvote.atomic import PARTIAL, write_atomically
from psrvote.errors import UsageError

DIGESTS = ".psrvote-digests.json"
"""The record of what we wrote in a folder that is not a run's."""

_EMPTY = xxh3_128_hexdigest(b"")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WrittenFiles:
    """Replaces and removes files, and knows by their digests which are still as they were written.

    A file with no digest on record counts as changed, so a lost record costs a spare copy and nobody's work.
    """

    record: Path
    """A JSON file of names and digests."""

    folder: Path | None = None
    """The names on record are relative to it. Without one, they are whole paths."""

    def is_as_written(self, path: Path) -> bool:
        return path.is_file() and _digest_of(path) == self._digests().get(self._name(path))

    def adopt(self, paths: Iterable[Path]) -> None:
        """Record files that are known in some other way to be as they were written."""
        self._note({self._name(path): _digest_of(path) for path in paths})

    def disown(self, path: Path) -> None:
        """Have a file kept aside when it is next replaced."""
        self._note({self._name(path): ""})

    def remove(self, path: Path) -> None:
        self._keep_if_changed(path, self._digests())
        path.unlink(missing_ok=True)

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Gives a path to write to, which then takes the name `path`. If the writing fails, nothing changes."""
        with write_atomically(path) as partial:
            yield partial
            digest = _digest_of(partial)
            if path.is_file():
                shutil.copymode(path, partial)
            self._keep_if_changed(path, self._digests(), digest)
            self._note({self._name(path): digest})

    def write(self, contents: Mapping[Path, bytes]) -> None:
        """Replace many small files."""
        known, written = self._digests(), {}
        try:
            for path, content in contents.items():
                digest = xxh3_128_hexdigest(content)
                self._keep_if_changed(path, known, digest)
                with write_atomically(path) as partial:
                    partial.write_bytes(content)
                written[self._name(path)] = digest
        finally:
            self._note(written)

    def _keep_if_changed(self, path: Path, known: Mapping[str, str], replacement: str | None = None) -> None:
        """Nothing is lost with a file that is as it was written, is the same as its `replacement`, or is empty."""
        recorded = known.get(self._name(path))
        if not path.exists() or (path.is_file() and _digest_of(path) in (recorded, replacement, _EMPTY)):
            return
        names = (path.with_stem(f"{path.stem}-annotated-{number}") for number in count(1))
        kept = path.rename(next(name for name in names if not os.path.lexists(name)))
        why = "has been changed since it was written" if recorded else "may hold someone's work"
        _log.warning("%s %s, and is kept as %s", path.name, why, kept.name)

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if self.folder else path)

    def _digests(self) -> dict[str, str]:
        try:
            return dict(json.loads(self.record.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def _note(self, digests: dict[str, str]) -> None:
        with suppress(OSError), write_atomically(self.record) as partial:
            partial.write_text(json.dumps(self._digests() | digests) + "\n")


def written_in(folder: Path) -> WrittenFiles:
    """The files of a folder that holds its own record, so that it may move and any run may write there."""
    return WrittenFiles(folder / DIGESTS, folder)


def check_export_folder(folder: Path, mark: str) -> None:
    """Refuse a folder that is neither new, nor empty, nor an earlier export's, which has a file named `mark`."""
    if not folder.exists() or (folder / mark).exists():
        return
    if not folder.is_dir():
        raise UsageError(f"{folder}: a file, where a folder is to be written")
    if any(path.name != DIGESTS and not path.name.endswith(PARTIAL) for path in folder.iterdir()):
        raise UsageError(f"{folder} holds other files; export into a new folder")


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
