"""Lists of paths: a path on each line, or a table with a `path` column."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.formats import SUFFIXES_IN_WORDS, is_candidate_name
from psrvote.inputs.source import archive_above, is_archive_name

_MAX_LINE = 1 << 16
_SAMPLE = 100


def listed_paths(path: str, entries: Iterable[str]) -> Iterator[str]:
    """The entries of the list at `path`, made absolute.

    Relative ones start from the list's own folder or, if the first of them are not found there but are
    found from the working directory, from that.
    """
    remaining = iter(entries)
    sample = list(islice(remaining, _SAMPLE))
    if not sample:
        raise UsageError(f"{path}: neither a candidate nor a list with any path in it")
    bases = (str(Path(path).parent), str(Path.cwd()))
    found = [sum(_exists(os.path.join(base, entry)) for entry in sample) for base in bases]  # noqa: PTH118
    if not any(found) and not any(is_candidate_name(entry) or is_archive_name(entry) for entry in sample):
        raise UsageError(f"{path}: not a candidate ({SUFFIXES_IN_WORDS}), an archive, a table or a list of paths")
    base = bases[found[1] > found[0]]
    return (os.path.normpath(os.path.join(base, entry)) for entry in chain(sample, remaining))  # noqa: PTH118


def _exists(path: str) -> bool:
    return os.path.lexists(path) or archive_above(path) is not None


def lines_of(path: str) -> Iterator[str]:
    """The lines of a text file, without blank ones, comments, and the quotes that some tools add."""
    with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
        while line := file.readline(_MAX_LINE):
            if "\0" in line or len(line) == _MAX_LINE:
                raise UsageError(f"{path}: not a candidate, an archive, a table or a list of paths in UTF-8")
            entry = line.strip()
            if len(entry) > 1 and entry[0] == entry[-1] in "\"'":
                entry = entry[1:-1]
            if entry and not line.lstrip().startswith("#"):
                yield os.path.expanduser(os.fsdecode(entry.encode(errors="surrogateescape")))  # noqa: PTH111
