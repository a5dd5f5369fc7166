"""From a text table's first lines: what separates its cells, and where its header and its data are."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from psrvote.inputs.tables.cells import (
    LABEL_COLUMNS,
    PATH_COLUMNS,
    PLOT_COLUMNS,
    is_file_name,
    is_label,
    is_number,
    plain_name,
    read_label,
)

SPACES = " "
_DELIMITERS = ("\t", ";", "|", ",")
_KNOWN_NAMES = {*PATH_COLUMNS, *PLOT_COLUMNS, *LABEL_COLUMNS}
_MAX_TITLE_LINES = 30

# Spreadsheets' error values, such as #N/A and #DIV/0!, are cells and not comments.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
CODE_FENCE = re.compile(r"```\w*\s*")
"""A line that comes along when text is copied from a README."""

_NAME_AFTER_HASH = re.compile(r"#([^\s/#][^,;|\t\n]*)")
_ARFF_ATTRIBUTE = re.compile(r"@attribute\s+('[^']*'|\"[^\"]*\"|\S+)", re.IGNORECASE)
_ARFF_CELLS = re.compile(r"(?:[^%'\"]+|'[^']*'|\"[^\"]*\")*")

Row = list[str]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    """`SPACES` stands for any run of spaces."""

    names: Row | None
    """The header, if there is one."""

    width: int

    skip: int
    """The number of lines before the data."""

    arff: bool = False
    """An ARFF row's `%` comment, where PulsarFeatureLab puts the candidate's path, becomes its last cell."""

    def is_comment(self, line: str) -> bool:
        """Whether a line is a comment. In a first column of paths, #17 is a name."""
        if not _is_comment(line):
            return False
        named = self.names and plain_name(self.names[0]) in PATH_COLUMNS and _NAME_AFTER_HASH.match(line)
        if not named:
            return True
        cells = _split(line, self.delimiter)
        return len(cells) != self.width or cells == self.names

    def standard(self, line: str) -> str:
        """The line as a CSV parser can take it. A comment comes back blank."""
        if self.arff:
            cells = _ARFF_CELLS.match(line)[0]  # type: ignore[index]
            comment = line[len(cells) + 1 :].strip().replace('"', '""')
            cells = cells.strip().removesuffix(",").replace("'", '"')
            return f'{cells},"{comment}"\n' if cells else "\n"
        if self.is_comment(line) or CODE_FENCE.fullmatch(line):
            return "\n"
        return SPACES.join(line.split()) + "\n" if self.delimiter == SPACES else line


def find_layout(lines: Sequence[str]) -> Layout:
    if any(line.lstrip().lower().startswith("@attribute") for line in lines):
        return _arff_layout(lines)
    lines = ["" if CODE_FENCE.fullmatch(line) else line for line in _join_quoted(lines)]
    delimiter = _find_delimiter([line for line in lines if line.strip() and not _is_comment(line)])
    rows = {number: row for number, line in enumerate(lines) if any(row := _split(line, delimiter))}
    body = {number: row for number, row in rows.items() if not _is_comment(lines[number])}
    if not body:
        return Layout(delimiter, None, 0, len(lines))
    # The later rows are surely data, and show what a row of data looks like.
    later = list(body.values())[len(body) // 2 :]
    width = _commonest(later)[0]
    typical = [median_low(counts) for counts in zip(*map(_count_values, later), strict=True)]

    def is_data(number: int) -> bool:
        row = body[number] if _is_whole(lines[number]) else _split(lines[number].replace('"', ""), delimiter)
        values = _count_values(row)
        # A row that is mostly empty is a fault to report, not a title.
        sparse = len(row) == width > 1 and (values[0] or values[2]) and sum(values) == sum(map(bool, row))
        return bool(sparse) or sum(map(min, values, typical)) >= max(1, sum(typical) / 2)

    start = next(filter(is_data, body), len(lines))
    header = _find_header(rows, body, start, width)
    if header is None:
        return Layout(delimiter, None, width, start if start < len(lines) else min(body))
    names = _fit_names(rows[header], [row for row in later if len(row) == width], width)
    return Layout(delimiter, names, len(names), header + 1)


def _fit_names(names: Row, rows: Sequence[Row], width: int) -> Row:
    """A header as wide as the rows, where the difference has an innocent cause."""
    if not any(names[width:]) and not any(cell for row in rows for cell in row[len(names) :]):
        return (names + [""] * width)[:width]
    row_names = [row[0] for row in rows if row[0].isdigit() or not is_number(row[0])]
    if len(names) == width - 1 and len(set(row_names)) == len(rows) and not is_file_name(rows[0][0]):
        return ["", *names]  # R gives the column of row names no heading.
    return names


def _find_header(rows: dict[int, Row], body: dict[int, Row], start: int, width: int) -> int | None:
    """The line of the header. It may be a comment, as numpy writes it, and have titles above it."""
    filled = {number: sum(map(bool, row)) for number, row in rows.items()}
    early = [number for number in rows if number <= start + _MAX_TITLE_LINES]
    for number in early:
        known = _KNOWN_NAMES.intersection(map(plain_name, rows[number]))
        wide = filled[number] >= max(min(2, width), width / 2)
        if known and wide and len(rows[number]) >= width - 1 and not any(map(is_file_name, rows[number])):
            return number
    if start in rows and _numbers_its_columns(rows[start]):
        return start
    typical = median_low(filled[number] for number in body if number >= min(start, max(body)))
    above = [line for line in rows if line < start and filled[line] >= max(typical - 1, min(2, typical))]
    is_list = width == 1 and start in body and is_file_name(body[start][0])  # Its comments are no headers.
    above = [line for line in above if line in body or (len(rows[line]) == width and not is_list)]
    if above:
        # No comment if there is a choice; then the fullest; then the first, unless a title could be as wide.
        return max(above, key=lambda line: (line in body, min(filled[line], width), -line if width > 2 else line))
    # Too few names are a fault to report, not a title: decimal commas may have split the cells.
    last = max((number for number in body if number < start), default=None)
    if last is not None and (filled[last] > 2 or _KNOWN_NAMES.intersection(map(plain_name, rows[last]))):
        return last
    return None


def _numbers_its_columns(row: Row) -> bool:
    """Whether this is the header 0,1,2,… that pandas writes for columns without names."""
    cells = [cell for cell in row if cell]
    return len(cells) > 3 and cells == [str(place) for place in range(len(cells))]


def _find_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that cuts most lines alike and, among equals, lays bare the most values."""
    lines = lines[-40:]
    rows = {mark: [_split(line, mark) for line in lines] for mark in (*_DELIMITERS, SPACES)}
    alike = {mark: _commonest([row for row in cut if len(row) > 1])[1] for mark, cut in rows.items()}
    best = max(alike[mark] for mark in _DELIMITERS)
    # Paths and notes have spaces too, so spaces separate cells only where nothing else does.
    spaced = sum(is_label(row[-1]) or is_number(row[-1]) for row in rows[SPACES] if len(row) > 1)
    if 2 * best < min(spaced, alike[SPACES]) and 2 * spaced >= len(lines):
        return SPACES
    if not best:
        return ","
    close = [mark for mark in _DELIMITERS if alike[mark] >= best / 2]
    return max(close, key=lambda mark: (sum(sum(_count_values(row)) for row in rows[mark]), alike[mark]))


def _is_comment(line: str) -> bool:
    """Whether a line begins with a # that is not part of a file's name."""
    name = _NAME_AFTER_HASH.match(line)
    return bool(_COMMENT.match(line)) and not (name and (is_file_name(name[1]) or is_file_name(name[1].split()[0])))


def _split(line: str, delimiter: str) -> Row:
    line = line.removeprefix("#") if _is_comment(line) else line
    line = SPACES.join(line.split()) if delimiter == SPACES else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _commonest(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))


def _count_values(row: Row) -> tuple[int, int, int]:
    """How many cells are numbers (or stand for missing ones), verdicts and file names."""
    words = [read_label(cell) for cell in row if cell and not is_number(cell) and is_label(cell)]
    missing = words.count(None)
    return sum(map(is_number, row)) + missing, len(words) - missing, sum(map(is_file_name, row))


def _join_quoted(lines: Sequence[str]) -> list[str]:
    """The lines, with each quoted cell that runs over several brought onto the first, and the others left blank."""
    joined = list(lines)
    open_lines = iter([number for number, line in enumerate(lines) if not _is_whole(line)])
    for first, last in zip(open_lines, open_lines, strict=False):
        joined[first : last + 1] = ["".join(lines[first : last + 1]).replace("\n", " "), *[""] * (last - first)]
    return joined


def _is_whole(line: str) -> bool:
    """Whether a line closes every quotation that it opens."""
    return line.count('"') % 2 == 0


def _arff_layout(lines: Sequence[str]) -> Layout:
    names = []
    for number, line in enumerate(map(str.strip, lines)):
        if attribute := _ARFF_ATTRIBUTE.match(line):
            names.append(attribute[1].strip("'\""))
        elif line.lower().startswith("@data"):
            return Layout(",", [*names, "comment"], len(names) + 1, number + 1, arff=True)
    raise csv.Error("the ARFF attributes are not followed by @data")
