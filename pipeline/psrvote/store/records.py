"""The small JSON records of a run. Reading them needs nothing but the standard library."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from psrvote.store.files import read_record, write_record
from psrvote.store.folder import scores_key

Kind = Literal["scores", "panels", "votes", "images"]


@dataclass(frozen=True)
class Receipt:
    """Written after an object, to say that it is whole and what it was made from."""

    made_from: str
    checksum: str
    rows: int

    missing: list[int] = field(default_factory=list)
    """Of scores: the sources that the block lacks, as they could not be read or were not asked for."""

    last: bool = True
    """Of scores: whether this is the last block of its batch."""


@dataclass(frozen=True)
class Place:
    """Where one kind of object of one block lies."""

    folder: Path
    block: str
    kind: Kind

    @property
    def object(self) -> Path:
        return self.folder / f"{self.block}.{self.kind}.zarr.zip"

    def receipt(self, made_from: str | None = None) -> Receipt | None:
        """The receipt, if there is one and it is for what `made_from` names."""
        receipt = read_record(self._receipt, Receipt)
        return receipt if receipt and made_from in (None, receipt.made_from) else None

    def sign(self, receipt: Receipt) -> Receipt:
        write_record(self._receipt, receipt)
        return receipt

    @property
    def _receipt(self) -> Path:
        return self.folder / f"{self.block}.{self.kind}.json"


@dataclass(frozen=True)
class Entry:
    """One block's part in a table."""

    name: str

    rows: int
    """How many are stored, in the table or not."""

    scores: str
    """The checksum of the block's scores, as `votes` and `images` are of those objects."""

    votes: str

    counts: list[int]
    """How many candidates got no vote, one vote, and so on."""

    rejections: dict[str, int]
    """By cause."""

    left_out: str
    """The sources that are not in the table, as the bits of a hexadecimal number."""

    batch: str

    first: str
    """The key of the batch's first source."""

    from_files: bool
    """Rows of a table of scores have no panels."""

    images: str | None = None


@dataclass(frozen=True)
class Table:
    """Which blocks and which of their rows make one model's table, and how they came about."""

    model: str
    """The model's fingerprint."""

    nets: int
    scores: str
    """The name of the folder of scores."""

    columns: Sequence[str]
    shortlist_votes: int
    provenance: dict[str, str]
    timings: dict[str, float] = field(default_factory=dict)
    entries: Sequence[Entry] = ()

    complete: bool = False
    """Whether every candidate of the inputs is either counted or rejected."""

    @classmethod
    def read(cls, path: Path) -> "Table | None":
        if table := read_record(path, cls):
            return cls(**{**vars(table), "entries": [Entry(**entry) for entry in table.entries]})  # type: ignore[arg-type]
        return None

    def holds(self, score_set: str | None, version: int | None, columns: Sequence[str]) -> bool:
        """Whether the stored scores are of this set, and begin with these columns."""
        begins = tuple(self.columns[: len(columns)]) == tuple(columns)
        return begins and self.scores == scores_key(score_set, version, self.columns)

    @property
    def counts(self) -> list[int]:
        return add_counts([entry.counts for entry in self.entries], self.nets)

    @property
    def rejections(self) -> dict[str, int]:
        return add_rejections(entry.rejections for entry in self.entries)


def add_counts(blocks: Iterable[Sequence[int]], nets: int) -> list[int]:
    return [sum(column) for column in zip([0] * (nets + 1), *blocks, strict=True)]


def add_rejections(blocks: Iterable[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for block in blocks:
        total.update(block)
    return dict(sorted(total.items()))


def at_least(counts: Sequence[int]) -> list[tuple[int, int, float]]:
    """From how many got exactly N votes, the rows (N, how many got at least N, their percentage)."""
    total = sum(counts) or 1
    return [(n, sum(counts[n:]), 100 * sum(counts[n:]) / total) for n in reversed(range(len(counts)))]


def format_table(counts: Sequence[int]) -> str:
    rows = (f"{n:>14}  {count:>13,}  {percent:>7.2f}" for n, count, percent in at_least(counts))
    return "\n".join(["At least N yes     Candidates  Percent", *rows])
