"""Files that we write for people to read. Any that someone has changed since is kept."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from xxhash import xxh3_128

from psrvote.store.folder import RunFolder
from psrvote.store.record import read_json, write_json
from psrvote_jobs.console import say
from psrvote_jobs.options import check_output


@contextmanager
def exporting(out: Path, folder: RunFolder, inputs: Iterable[str]) -> Iterator[None]:
    """The run remembers its exports, if it may be written to."""
    ledger, name = folder.private / "exports.json", str(out.resolve())
    digests = read_json(ledger, dict) or {}
    is_as_written = name in digests and out.is_file() and digest(out) == digests[name]
    check_output(out, inputs, is_as_written)
    if name in digests and out.is_file() and not is_as_written:
        keep_aside(out.resolve())
    yield
    with suppress(OSError):
        if out.is_file():
            write_json(ledger, (read_json(ledger, dict) or {}) | {name: digest(out)})


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def keep_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-annotated-{number}") for number in count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    say(f"{path.name} has been changed since it was written, and is kept as {kept.name}")
