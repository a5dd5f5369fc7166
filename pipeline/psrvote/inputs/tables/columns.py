"""Which columns of a table hold its paths, its labels and its scores."""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from psrvote.errors import UsageError
from psrvote.inputs.tables.cells import (
    LABEL_COLUMNS,
    PATH_COLUMNS,
    RESULT_COLUMNS,
    is_file_name,
    is_label,
    is_number,
    plain_name,
    read_label,
)
from psrvote.inputs.tables.table import Table
from psrvote.inputs.tables.text import TextTable
from psrvote.scores import ScoreSet, score_sets

SCORE_PREFIX = "score_"
"""Before the name of a score, in an export that has another column of that name."""

SOURCE_COLUMNS = ("source", "known_pulsar", "pulsar_name", "psrj", "jname", "psr", "pulsar", "group")

# Numbers that are not evidence, and would give the class away: row numbers, and earlier verdicts.
_NOT_SCORES = {
    *("", "unnamed:_0", "__index_level_0__", "index", "idx", "row", "id", "name", "note", "notes", "comment"),
    *("kind", "fold", "split", "votes", "probability", "image_probability", "format_version"),
    *PATH_COLUMNS,
    *LABEL_COLUMNS,
    *SOURCE_COLUMNS,
}

_NUMBERED = re.compile(r"(|v|x|c|f|col|column|var|att|attr|attribute|feat|feature|score|field)[\s_.-]*(\d{1,4})")
_MOMENTS = {
    "mean": re.compile(r"mean|avg|average"),
    "deviation": re.compile(r"std|dev|sigma|\bsd\b"),
    "skewness": re.compile(r"ske?w"),
    "kurtosis": re.compile(r"kurt|\bek\b"),
}
_DM_CURVE = re.compile(r"dm|snr|curve")

Moment = tuple[str, str]
"""A curve and a statistic of it."""

_LYON_MOMENTS = [(curve, statistic) for curve in ("profile", "dm") for statistic in _MOMENTS]
"""The scores of Lyon et al. (2016), in the order of the published tables."""


def path_column(table: Table) -> int | None:
    """The column with a path's name, or else the first that holds names of files."""
    if (named := table.find(*PATH_COLUMNS)) is not None:
        return named
    return next((column for column, cells in enumerate(table.head) if _mostly(is_file_name, cells)), None)


def is_export(table: Table) -> bool:
    """Whether a table is an export or a shortlist, whose verdicts are only a copy of a run's labels."""
    return None not in map(table.find, ("path", "votes", "probability"))


def label_column(table: Table) -> int | None:
    """The column with a label's name or else, looking from the right, one at an end that holds labels."""
    if (named := table.find(*(LABEL_COLUMNS[:-1] if is_export(table) else LABEL_COLUMNS))) is not None:
        return named
    path = path_column(table)
    ours = set(RESULT_COLUMNS)
    if score_set := score_set_of(table):
        ours.update(score_sets()[score_set].columns)
    used = [
        column
        for column, (name, cells) in enumerate(zip(table.columns, table.head, strict=True))
        if any(cells) and column != path and plain_name(name) not in ours
    ]
    verdicts = [column for column in used if holds_labels(table.head[column])]
    words = [column for column in verdicts if not _mostly(is_number, table.head[column])]
    numeric = [column for column in used if _mostly(is_number, table.head[column])]
    ends = [column for column in (*used[-1:], *numeric[-1:], *words[-1:], *used[:1]) if column in verdicts]
    return next(iter(ends), table.find("verdict"))


def is_annotated(table: Table) -> bool:
    """Whether a table holds someone's work: labels, or cells that were added to a shortlist or an export."""
    names = {plain_name(name) for name in table.columns}
    if table.find("group_days"):  # A shortlist, in which we wrote the verdicts.
        names.discard("verdict")
    if names.intersection(LABEL_COLUMNS):
        return True
    if not {"path", "votes"} <= names:
        return False
    scores = {plain_name(name) for score_set in score_sets().values() for name in score_set.columns}
    if {name.removeprefix(SCORE_PREFIX) for name in names} - {*RESULT_COLUMNS, *scores, ""}:
        return True
    unheaded = [column for column, name in enumerate(table.columns) if not name]
    return isinstance(table, TextTable) and any(
        batch.lengths or any(any(batch.texts(column)) for column in unheaded) for batch in table.batches()
    )


def source_column(table: Table) -> int | None:
    """The column that names the pulsar, or the group of detections, that each row belongs to."""
    found = (table.find(name) for name in SOURCE_COLUMNS)
    return next((column for column in found if column not in (None, label_column(table))), None)


def own_score_columns(table: Table, label: int | None) -> list[int]:
    """The columns of numbers, apart from the label and those that only describe a row."""
    names = [plain_name(name) for name in table.columns]
    return [
        column
        for column, (name, cells) in enumerate(zip(names, table.head, strict=True))
        if column != label
        and name not in _NOT_SCORES
        and not name.endswith("_id")
        and not name.startswith("true_")
        and _is_numeric(cells, table.has_header)
        and not _counts_rows(cells)
    ]


def named_columns(table: Table, names: Sequence[str]) -> list[int] | None:
    """Where these columns are, if the header has them all."""
    found = [column for name in names if (column := table.find(SCORE_PREFIX + name, name)) is not None]
    return found if table.has_header and len(found) == len(names) else None


def score_set_of(table: Table) -> str | None:
    """The known set whose columns the header holds, if there is just one."""
    held = [name for name, known in score_sets().items() if named_columns(table, columns_held(table, known))]
    return held[0] if len(held) == 1 else None


def columns_held(table: Table, score_set: ScoreSet) -> tuple[str, ...]:
    """A set's columns, but for those that it has gained since the table was written."""
    held = tuple(takewhile(lambda name: table.find(name) is not None, score_set.columns))
    return held if score_set.had(held) else score_set.columns


class OtherColumns(UsageError):
    """A table does not hold the scores that were asked of it."""


def match_columns(table: Table, names: Sequence[str], owner: str, by_place: bool) -> list[int]:
    """Where the scores called `names` are. `by_place` allows a table that has no header, or other names for them."""
    if (found := named_columns(table, names)) is not None:
        return found
    if other := score_set_of(table):
        held = columns_held(table, score_sets()[other])
        if tuple(names[: len(held)]) == held:
            raise OtherColumns(
                f"{table.path}: holds an earlier release's {other} scores, without {names[len(held)]}, which {owner} "
                "needs; score the files again, or use a model of that release"
            )
        raise OtherColumns(f"{table.path}: holds the {other} scores, which are not those of {owner}")
    columns = own_score_columns(table, label_column(table))
    missing = [name for name in names if table.find(name) is None]
    more = f" and {len(missing) - 5} more" if len(missing) > 5 else ""
    lacking = f"{table.path}: no column {', '.join(missing[:5])}{more}, which {owner} needs"
    if table.has_header and (not by_place or len(missing) < len(names) != len(columns)):
        raise OtherColumns(lacking)
    if len(columns) != len(names):
        raise OtherColumns(f"{table.path}: {len(columns)} columns of scores, but {owner} has {len(names)}")
    if (found := _under_other_names(table, columns, names)) is None:
        raise OtherColumns(
            f"{lacking}; its own headings do not show which score is which, so rename them or, "
            "if the columns are in the right order, remove the header"
        )
    return found


def _under_other_names(table: Table, columns: list[int], names: Sequence[str]) -> list[int] | None:
    """The columns in the order of `names`, if there is no header or its headings leave no doubt."""
    if not table.has_header:
        return columns
    if numbered := _by_number(table, columns):
        return numbered
    moments = _by_moment(table, columns)
    # Of a model whose columns had no names, nothing says that they were in the published order.
    is_published_order = names[0] == "column_1" and moments == columns
    return moments if is_published_order or list(map(_moment_named, names)) == _LYON_MOMENTS else None


def holds_labels(cells: Sequence[str]) -> bool:
    """Whether nearly all cells are labels. A few may be mistyped, which reading them then reports."""
    known = [cell for cell in cells if cell and is_label(cell)]
    decided = any(read_label(cell) is not None for cell in known) or set(known) == {"?"}
    filled = sum(map(bool, cells))
    return decided and len(known) >= max(filled - max(1, filled // 50), filled * 0.7)


def _mostly(test: Callable[[str], bool], cells: Sequence[str]) -> bool:
    return 2 * sum(map(test, cells)) > sum(map(bool, cells))


def _is_numeric(cells: Sequence[str], named: bool) -> bool:
    """Whether a column holds numbers. A named one that starts empty does, so that its gaps are reported."""
    return any(map(is_number, cells)) or (named and bool(cells) and not any(cells))


def _counts_rows(cells: Sequence[str]) -> bool:
    return len(cells) >= 10 and any(cells == [str(n + first) for n in range(len(cells))] for first in (0, 1))


def _by_number(table: Table, columns: Sequence[int]) -> list[int] | None:
    """The columns in the order of their numbers, if their headings only count them, as V1, V2 and V3 do."""
    found = [_NUMBERED.fullmatch(table.columns[column].strip().lower()) for column in columns]
    numbered = sorted((int(name[2]), column) for name, column in zip(found, columns, strict=True) if name)
    if len({number for number, _ in numbered}) < len(columns) or len({name[1] for name in found if name}) > 1:
        return None
    return [column for _, column in numbered]


def _moment_named(heading: str) -> Moment | None:
    """What a heading such as `DM_stdev` or `Mean of the integrated profile` stands for."""
    words = re.sub(r"[^a-z]+", " ", heading.lower())
    statistics = [statistic for statistic, pattern in _MOMENTS.items() if pattern.search(words)]
    curve = "dm" if _DM_CURVE.search(words) else "profile"
    return (curve, statistics[0]) if len(statistics) == 1 else None


def _by_moment(table: Table, columns: Sequence[int]) -> list[int] | None:
    """The columns in the order of `_LYON_MOMENTS`, if their headings name those.

    The commonest header of HTRU2 calls its skewness kurtosis, and the reverse, so the values decide between the two.
    """
    places = {_moment_named(table.columns[column]): column for column in columns}
    if len(columns) != len(_LYON_MOMENTS) or places.keys() != set(_LYON_MOMENTS):
        return None
    as_headed = [places[moment] for moment in _LYON_MOMENTS]
    swapped = [as_headed[place] for place in (0, 1, 3, 2, 4, 5, 7, 6)]
    possible = [order for order in (as_headed, swapped) if _can_be_moments(table, order)]
    if len(possible) == 1:
        return possible[0]
    # A few rows, or values that have been scaled, do not decide. Then only the published headers are trusted.
    is_the_common_header = re.search(r"integrated.profile", table.columns[as_headed[0]].lower())
    published = swapped if is_the_common_header and swapped == list(columns) else as_headed
    return published if published == list(columns) else None


def _can_be_moments(table: Table, columns: Sequence[int]) -> bool:
    """Whether the first rows obey kurtosis ≥ skewness² − 2, as any curve does, rounding and a rare fault aside."""
    batch = next(table.batches(), None)
    if batch is None:
        return True
    skewness = np.array([table.numbers(batch, column) for column in columns[2::4]])
    kurtosis = np.array([table.numbers(batch, column) for column in columns[3::4]])
    with np.errstate(over="ignore"):
        return bool(np.mean(kurtosis < 0.95 * skewness**2 - 2.1) < 0.02)
