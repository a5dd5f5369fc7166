"""Lists of paths: a path on each line, or a table with a `path` column."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from psrvote.errors import UsageError
from psrvote.formats.names import formats, may_be_candidate
from psrvote.inputs.file_tables import FileTable
from psrvote.inputs.files import absolute, is_archive_name, is_there
from psrvote.inputs.tables import is_table_name, open_table
from psrvote.inputs.tables.layout import CODE_FENCE

_MAX_LINE = 1 << 16
_SAMPLE = 100


def listed_paths(path: str) -> Iterator[str]:
    """The entries of the list at `path`, made absolute."""
    if table := file_table(path):
        return table.inputs()
    remaining = _lines_of(path)
    base = _base_of(path, sample := list(islice(remaining, _SAMPLE)))
    return (absolute(entry, base) for entry in chain(sample, remaining))


def file_table(path: str) -> FileTable | None:
    """The list as a table. None if it has nothing but a path on each line."""
    if not is_table_name(path):
        return None
    table = open_table(path)
    if not table.has_header and len(table.columns) == 1:
        return None
    return FileTable(table, lambda sample: _base_of(path, sample[:_SAMPLE]))


def _base_of(path: str, sample: list[str]) -> str:
    """Where relative paths start: in the list's folder, unless more of the first are found from the working one."""
    if not sample:
        raise UsageError(f"{path}: neither a candidate nor a list with any path in it")
    bases = (str(Path(path).parent), str(Path.cwd()))
    found = [sum(is_there(os.path.join(base, os.path.expanduser(entry))) for entry in sample) for base in bases]
    if not any(found) and not any(may_be_candidate(entry) or is_archive_name(entry) for entry in sample):
        raise UsageError(f"{path}: not a candidate ({', '.join(formats())}), an archive, a table or a list of paths")
    return bases[1] if found[1] > found[0] else bases[0]


def _lines_of(path: str) -> Iterator[str]:
    """The lines of a text file, without blank ones, comments, and the quotes that some tools add."""
    with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
        while line := file.readline(_MAX_LINE):
            if "\0" in line or len(line) == _MAX_LINE:
                raise UsageError(f"{path}: not a candidate, an archive, a table or a list of paths in UTF-8")
            if CODE_FENCE.fullmatch(line):
                continue
            entry = line.strip()
            if len(entry) > 1 and entry[0] == entry[-1] in "\"'":
                entry = entry[1:-1]
            entry = os.fsdecode(entry.encode(errors="surrogateescape"))
            # `#12.pfd` is a file if there is one, and otherwise a line that was commented out.
            if entry and (line.lstrip()[0] != "#" or is_there(entry) or is_there(absolute(entry, Path(path).parent))):
                yield os.path.expanduser(entry)
