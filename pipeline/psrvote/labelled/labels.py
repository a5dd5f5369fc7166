"""What people say of candidates, and the one reader of that in tables: ours, CandyJar's, SGAN's and users' own."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from psrvote.errors import UsageError
from psrvote.formats.ids import lasting_id
from psrvote.inputs.tables.cells import (
    LABEL_COLUMNS,
    PLOT_COLUMNS,
    is_file_name,
    is_label,
    is_number,
    is_summary,
    plain_name,
    read_label,
)
from psrvote.inputs.tables.columns import is_export, label_column, path_column, source_column
from psrvote.inputs.tables.table import Rows, Table

FORMAT_VERSION = 2
"""Of labels.csv. Version 1 had no authors, and one row for each candidate."""

VERDICTS = {"pulsar": True, "known": True, "unsure": None, "interference": False, "noise": False}
"""Whether each is a pulsar. Training passes over what is neither."""

DISPUTED = "disputed"

_AND = " | "
_OPINION_COLUMNS = ("label", "verdict", "format_version", "author", "tier", "comment", "time")

# The spellings that say more than yes or no. Those ending in _psr and _cand are CandyJar's.
_VERDICT_OF_WORD = {
    **dict.fromkeys(("known", "known_pulsar", "known_psr", "nb_psr"), "known"),
    **dict.fromkeys(("unsure", "maybe", "unknown", "?", "t2_cand"), "unsure"),
    "noise": "noise",
}
_VERDICT_OF_LABEL = {True: "pulsar", False: "interference", None: ""}


class Opinion(NamedTuple):
    verdict: str
    """One of `VERDICTS`, or empty in a row that has none."""

    author: str = ""
    """Empty for a label from before labels had authors."""

    tier: str = ""
    """Of a pulsar: 1 if it is convincing, 2 if it needs another look."""

    comment: str = ""
    time: str = ""

    def is_by(self, author: str) -> bool:
        return comparable(self.author) == comparable(author)


@lru_cache
def comparable(text: str) -> str:
    """A name or a note, whatever its letter case and however a system or a spreadsheet spells its accents or number."""
    text = unicodedata.normalize("NFKC", text).casefold()
    return f"{float(text.replace(',', '.')):.15g}" if is_number(text) else text


def verdict_in(cell: str) -> str:
    """The verdict that a label stands for, however it is spelt. Raises `ValueError` if it is no label."""
    return _VERDICT_OF_WORD.get(plain_name(cell)) or _VERDICT_OF_LABEL[read_label(cell)]


def losing_sides(opinions: Sequence[Opinion]) -> set[bool]:
    """Where people disagree on whether it is a pulsar, the side that fewer of them take. In a tie, both."""
    yes, no = (
        {comparable(opinion.author) for opinion in opinions if VERDICTS.get(opinion.verdict) is side}
        for side in (True, False)
    )
    if not (yes and no and len(yes | no) > 1):
        return set()
    return {True, False} if len(yes) == len(no) else {len(yes) < len(no)}


def verdict_of(opinions: Iterable[Opinion]) -> str | None:
    """What several people's opinions come to.

    The majority decides whether it is a pulsar, and a tie is a dispute. Then known prevails, and doubt gives way.
    """
    opinions = list(opinions)
    losing = losing_sides(opinions)
    if losing == {True, False}:
        return DISPUTED
    said = {opinion.verdict for opinion in opinions if VERDICTS.get(opinion.verdict) not in losing}
    return next((word for word in ("known", "pulsar", "interference", "noise", "unsure") if word in said), None)


def both_texts(first: str, second: str) -> str:
    """One cell that says all that these two say."""
    for whole, part in (first, second), (second, first):
        if not part or comparable(part) in map(comparable, whole.split(_AND)):
            return whole
        # Words may have been added to a comment. A number is no part of another.
        if not is_number(part) and re.search(rf"(?<!\w){re.escape(comparable(part))}(?!\w)", comparable(whole)):
            return whole
    return first + _AND + second


class Label(NamedTuple):
    """What is said of a row of scores, a candidate file, an archive's member, or a whole archive or folder."""

    path: str
    id: str
    opinion: Opinion

    source: str = ""
    """The name of the pulsar, or of the group of detections."""

    origin: str = ""
    """Where it was said, for messages."""

    line: int = 0

    @property
    def key(self) -> str:
        """What says whose label it is: its id or, if it has none, its path."""
        return self.id or self.path

    @property
    def is_pulsar(self) -> bool | None:
        return VERDICTS.get(self.opinion.verdict)


class LabelReader:
    """Reads a table's rows as labels, and keeps account of those that it leaves out."""

    def __init__(self, table: Table) -> None:
        if (label := label_column(table)) is None:
            raise UsageError(f"{table.path}: no column of labels; head one 'label', or put 1 and 0 in the last column")
        self.table, self.label_column = table, label
        plot = table.find(*PLOT_COLUMNS) if table.find("path") is None else None

        self.names_plots = plot is not None
        """Whether its paths are those of plots, as in CandyJar's tables."""

        self.is_export = is_export(table) and table.find("format_version") is None
        """Whether it is a shortlist or an export, and not a run's labels.csv to which someone has added votes."""

        found = {name: table.find(name) for name in ("id", "format_version", *Opinion._fields)}
        found |= {"path": path_column(table) if plot is None else plot, "label": label, "source": source_column(table)}
        if found["verdict"] == label:
            del found["label"]
        elif self.is_export:  # Its verdicts are a copy of a run's, and what was typed is beside them.
            found["verdict"] = found.pop("label")

        self.columns = {role: column for role, column in found.items() if column is not None}
        """Where each thing is that it reads, by the name that it has in a run's labels.csv."""

        self.width = len(table.columns)
        """The most cells in a row so far. Some may have been typed beyond the last heading."""

        self._totals: list[int] = []
        self._first_line_of: dict[str, int] = {}

    def labels(self) -> Iterator[Label]:
        """Every row but those of totals, whether or not it has a verdict."""
        for batch in self.table.batches():
            totals = self._totals_in(batch)
            self._totals += batch.lines[sorted(totals)].tolist()
            rows = batch.without(totals)
            self._check_lengths(rows)
            yield from self.read(rows)

    def read(self, batch: Rows) -> list[Label]:
        """A label for each row of a batch."""
        lines = batch.lines.tolist()
        said = list(zip(*(self._texts(batch, role) for role in _OPINION_COLUMNS), strict=True))
        # Most rows of a large table say the same, and then share one opinion.
        opinion_of: dict[tuple[str, ...], Opinion] = {}
        for cells, line in zip(said, lines, strict=True):
            if cells not in opinion_of:
                opinion_of[cells] = self._opinion(cells, line)
        opinions = map(opinion_of.__getitem__, said)
        paths = batch.paths(self.columns["path"]) if "path" in self.columns else self._texts(batch, "path")
        ids = [cell and lasting_id(cell) for cell in self._texts(batch, "id")]
        sources = map(cache(_source_name), self._texts(batch, "source"))
        return list(map(Label, paths, ids, opinions, sources, map(self.table.where, lines), lines))

    @cached_property
    def is_guessing(self) -> bool:
        """Whether the column of labels was chosen by what it holds, and not by its heading."""
        return self.table.find(*LABEL_COLUMNS) != self.label_column

    def remarks(self, left_out: Sequence[Label] = ()) -> list[str]:
        """What was left out or assumed so far. `left_out` are labels that training cannot use."""
        table, column, remarks = self.table, self.label_column, []
        if lines := [label.line for label in left_out]:
            remarks.append(
                f"{table.path}: left out rows with no verdict: {len(lines):,} ({table.row_word} {some(lines)})"
            )
        remarks += [f"{table.where(line)}: left out a row of totals" for line in self._totals]
        if self.is_guessing and table.has_header:
            remarks.append(f"{table.path}: the labels are taken from column {table.columns[column]!r}")
        elif self.is_guessing and any(map(any, table.head[column + 1 :])):
            remarks.append(f"{table.path}: the labels are taken from column {column + 1}")
        return remarks

    def _texts(self, batch: Rows, role: str) -> list[str]:
        return batch.texts(self.columns[role]) if role in self.columns else [""] * len(batch.lines)

    def _totals_in(self, batch: Rows) -> set[int]:
        """The rows that name no candidate, and are headed as totals or have a count in place of a label."""
        totals = set()
        cells = batch.texts(0), self._texts(batch, "path"), self._texts(batch, "id"), batch.texts(self.label_column)
        for row, (first, path, id_, label) in enumerate(zip(*cells, strict=True)):
            if "/" in path or lasting_id(id_) or is_file_name(path):
                continue
            is_count = is_number(label) and not is_label(label) and (not path or is_number(path))
            if is_count or any(map(is_summary, (first, path, id_))):
                totals.add(row)
        return totals

    def _check_lengths(self, batch: Rows) -> None:
        table = self.table
        # The review page adds its columns to the header alone, which leaves earlier rows short.
        fewest = 0 if "format_version" in self.columns else max(self.columns.get("path", 0) + 1, self.label_column)
        for row, length in batch.lengths.items():
            # Under a header, a cell too many is a remark in a column with no heading.
            if length < fewest or (length > len(table.columns) and not table.has_header):
                raise UsageError(f"{table.where(batch.lines[row])}: {table.describe_length(length)}")
            self.width = max(self.width, length)

    def _opinion(self, cells: tuple[str, ...], line: int) -> Opinion:
        label, word, version, author, *others = cells
        try:
            verdict = _verdict_of_cells(label, word, version)
        except ValueError as error:
            raise UsageError(f"{self.table.where(line)}: {error}") from None
        if verdict == "interference" and not (label and word):
            self._check_sign((label or word)[0], line)
        tier, comment, time = ("" if cell == "NA" else as_typed(cell) for cell in others)  # R's empty cell is NA.
        return Opinion(verdict, as_typed(author), comparable(tier), comment, time)

    def _check_sign(self, first_character: str, line: int) -> None:
        """Of a non-pulsar's label that no verdict explains."""
        self._first_line_of.setdefault(first_character, line)
        if {"-", "0"} <= self._first_line_of.keys():
            raise UsageError(
                f"{self.table.where(self._first_line_of['-'])}: beside labels of 0, -1 could mean a "
                "non-pulsar or no verdict; write 0 or leave the cell empty"
            )


def some(items: Sequence[object], most: int = 3) -> str:
    """The first few items, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def as_typed(cell: str) -> str:
    """A cell that is no path, which is UTF-8 whatever the locale."""
    return cell if cell.isascii() else os.fsencode(cell).decode(errors="surrogateescape")


@lru_cache
def _verdict_of_cells(label: str, word: str, version: str) -> str:
    """What a row's label and its verdict say together. Either may be empty."""
    if comparable(version) not in ("", "na", "nan", *map(str, range(1, FORMAT_VERSION + 1))):
        raise ValueError(f"labels of format version {version}; this psrvote reads up to {FORMAT_VERSION}")
    by_label, by_word = verdict_in(label), verdict_in(word)
    if by_label and by_word and VERDICTS[by_label] != VERDICTS[by_word]:
        raise ValueError(f"the verdict {word!r} contradicts the label {label!r}; change or clear one")
    return by_word or by_label


def _source_name(cell: str) -> str:
    """One spelling for "PSR J0437-4715" and "j0437-4715". A word such as "RFI" or "none" names no source."""
    if not cell.strip("-*") or (is_label(cell) and not cell.isdigit()):
        return ""
    return plain_name(cell.replace("-", "−")).removeprefix("psr").lstrip("_")
