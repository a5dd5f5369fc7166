"""What a store says of itself. Reading it needs nothing but the standard library."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, TypeVar

from psrvote.atomic import write_atomically
from psrvote.errors import Damaged

Dataclass = TypeVar("Dataclass")

METADATA = "zarr.json"
RECORD_GROUP = "record"

# The tables of a store. Each is the zarr group of that name.
CANDIDATES = ""
ENTRIES = "entries"
FILES = "files"
UNCOUNTED = "uncounted"
SIFTING_TABLES = SIFTED, GROUPS, CROWDING, POINTINGS = "sifted", "groups", "crowding", "pointings"


class ScoreColumns(NamedTuple):
    """Which scores some rows hold."""

    score_set: str | None
    """None for a table's own columns."""

    version: int | None
    names: Sequence[str]

    @property
    def key(self) -> str:
        digest = hashlib.sha256(repr(tuple(self.names)).encode()).hexdigest()[:8]
        return f"{self.score_set}-{self.version}-{digest}" if self.score_set else f"table-{digest}"

    def shared_with(self, other: "ScoreColumns") -> int:
        """How many leading columns mean the same in both. A set grows at its end; a table's own columns do not."""
        if (self.score_set, self.version) != (other.score_set, other.version):
            return 0
        lengths = len(self.names), len(other.names)
        count = min(lengths) if self.score_set else max(lengths)
        return count if list(self.names[:count]) == list(other.names[:count]) else 0


class TableShape(TypedDict):
    rows: int
    chunk: int

    columns: dict[str, tuple[str, int]]
    """Each one's type, and its width if it is a matrix or else 0."""


class Tally(TypedDict):
    """One model's part in a store."""

    counts: list[int]
    """How many candidates got no vote, one vote, and so on."""

    shortlist_votes: int

    images: str
    """Who has the second opinion: `none`, `voted` or `all`."""

    provenance: dict[str, str]


class Description(TypedDict):
    """What one of the user's tables says of the files that it names."""

    table: str
    """Its path."""

    copy: str
    """The name of the run's copy, which differs whenever the content does."""

    extras: dict[str, bool]
    """The user's own columns, and whether each holds text."""


@dataclass(frozen=True)
class Inputs:
    """What a command named, and what was noted while looking for its files."""

    named: list[str] = field(default_factory=list)

    tables: list[str] = field(default_factory=list)
    """The lists and tables that the run has ever read, which no export may overwrite."""

    descriptions: list[list[Description]] = field(default_factory=list)
    """By the command that last named them, earliest first."""

    unlisted: list[tuple[str, str]] = field(default_factory=list)
    """Folders that could not be listed, and why."""

    same_folders: list[tuple[str, str]] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)

    lost: list[tuple[str, str]] = field(default_factory=list)
    """Damaged stores that took with them candidates whose files are gone."""

    @property
    def faults(self) -> list[tuple[str, str]]:
        return [*self.lost, *self.unlisted]


@dataclass(frozen=True)
class Record:
    identity: str
    """The same for as long as every row keeps its place."""

    revision: str
    """New with every command."""

    scores: ScoreColumns

    model: str = ""
    """The fingerprint of the latest command's."""

    tallies: dict[str, Tally] = field(default_factory=dict)
    """By fingerprint, the latest last."""

    tables: dict[str, TableShape] = field(default_factory=dict)
    inputs: Inputs = field(default_factory=Inputs)

    file_extras: dict[str, bool] = field(default_factory=dict)
    """The further columns that files gave, and whether each holds text."""

    image_nets: str = ""
    """The fingerprint of those that gave `image_probability`."""

    fewest_scores: int = 0
    """That any candidate has. Those scored before their set grew have NaN for the rest."""

    counted: int = 0
    """How many rows count."""

    rejections: dict[str, int] = field(default_factory=dict)
    passed_over: dict[str, int] = field(default_factory=dict)
    copies: int = 0

    unread: int = 0
    """How many inputs could not be read, or not to their end."""

    sifting: dict[str, Any] | None = None
    timings: dict[str, float] = field(default_factory=dict)

    complete: bool = False
    """Whether every candidate of the inputs is counted or rejected, and every stage has ended."""

    @classmethod
    def read(cls, store: Path) -> "Record":
        fields = record_fields(store)
        try:
            fields.update(scores=ScoreColumns(*fields["scores"]), inputs=Inputs(**fields["inputs"]))
            return cls(**fields)
        except (LookupError, TypeError):
            raise Damaged(store) from None

    @property
    def tally(self) -> Tally:
        """The latest model's."""
        return self.tallies[self.model]

    def chunks(self, table: str) -> int:
        return math.ceil(self.tables[table]["rows"] / self.tables[table]["chunk"])

    def chunk_files(self, store: Path) -> Iterator[tuple[str, str, int, str]]:
        """The table, column, number and path of each."""
        for table, shape in self.tables.items():
            for name, (_, width) in shape["columns"].items():
                folder = store / table / name
                for number in range(self.chunks(table)):
                    yield table, name, number, f"{folder}/{chunk_name(number, width)}"


def record_fields(store: Path) -> dict[str, Any]:
    """A store's record, from its own group or else from the root's copy, since nothing can be read without it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((store / RECORD_GROUP / METADATA).read_bytes())["attributes"]
    try:
        root = json.loads((store / METADATA).read_bytes())
        return root["consolidated_metadata"]["metadata"][RECORD_GROUP]["attributes"]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        raise Damaged(store) from None


def chunk_name(number: int, width: int) -> str:
    return f"c.{number}.0" if width else f"c.{number}"


def write_json(path: Path, content: Any) -> None:
    """Write a file whole or not at all. Dataclasses are written as their fields."""
    with write_atomically(path) as partial:
        partial.write_text(json.dumps(content, default=vars) + "\n", encoding="ascii")


def read_json(path: Path, kind: type[Dataclass]) -> Dataclass | None:
    """The dataclass or dictionary in a file. A file that is missing or damaged holds none."""
    try:
        return kind(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return None


def at_least(counts: Sequence[int]) -> list[tuple[int, int, float]]:
    """From how many got exactly N votes, the rows (N, how many got at least N, their percentage)."""
    total = sum(counts) or 1
    return [(n, sum(counts[n:]), 100 * sum(counts[n:]) / total) for n in reversed(range(len(counts)))]


def percent(value: float) -> str:
    """A percentage to two decimals, or to two digits where those would show nothing."""
    decimals = 1 - math.floor(math.log10(value)) if 0 < value < 0.1 else 2
    return f"{value:.{decimals}f}"


def format_table(counts: Sequence[int]) -> str:
    rows = (f"{n:>14}  {count:>13,}  {percent(share):>7}" for n, count, share in at_least(counts))
    return "\n".join(["At least N yes     Candidates  Percent", *rows])
