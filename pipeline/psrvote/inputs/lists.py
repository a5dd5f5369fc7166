"""Lists of paths: a path on each line, or a table with a `path` column."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.formats import formats, is_candidate_name
from psrvote.inputs.files import absolute, archive_above, is_archive_name
from psrvote.tables import is_table_name, open_table
from psrvote.tables.cells import is_summary

_MAX_LINE = 1 << 16
_SAMPLE = 100


def listed_paths(path: str) -> Iterator[str]:
    """The entries of the list at `path`, made absolute.

    Relative ones start from the list's own folder or, if the first of them are not found there but are
    found from the working directory, from that.
    """
    remaining = _entries_of(path)
    sample = list(islice(remaining, _SAMPLE))
    if not sample:
        raise UsageError(f"{path}: neither a candidate nor a list with any path in it")
    bases = (str(Path(path).parent), str(Path.cwd()))
    found = [sum(_exists(os.path.join(base, entry)) for entry in sample) for base in bases]
    if not any(found) and not any(is_candidate_name(entry) or is_archive_name(entry) for entry in sample):
        raise UsageError(f"{path}: not a candidate ({', '.join(formats())}), an archive, a table or a list of paths")
    base = bases[found[1] > found[0]]
    return (absolute(entry, base) for entry in chain(sample, remaining))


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
            entry = os.fsdecode(entry.encode(errors="surrogateescape"))
            # `#12.pfd` is a file if there is one, and otherwise a line that was commented out.
            if entry and (line.lstrip()[0] != "#" or _exists(entry) or _exists(absolute(entry, Path(path).parent))):
                yield os.path.expanduser(entry)


def _entries_of(path: str) -> Iterator[str]:
    """The paths in a list or a table, as it gives them."""
    if not is_table_name(path):
        return lines_of(path)
    table = open_table(path)
    if not table.has_header and len(table.columns) == 1:
        return lines_of(path)
    if table.find("path") is None:
        raise UsageError(f"{path}: a table that stands for candidate files needs a column named path")
    return (row["path"] for _, row in table.rows() if row["path"] and not is_summary(row["path"]))
