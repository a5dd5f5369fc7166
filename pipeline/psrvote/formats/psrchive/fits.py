"""FITS headers and binary tables, as views of a file's bytes.

Astropy takes longer to parse an archive's headers than the rest of a run spends on the candidate.
"""

import math
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Integers, Reals
from psrvote.errors import BadCandidate

MAGIC = b"SIMPLE  ="
MAX_CARDS = 3600
MAX_EXTENSIONS = 64

_BLOCK, _CARD, _KEY, _WORD = 2880, 80, 8, 8
_USUAL_CARDS = 144
_MAX_REMEMBERED, _MAX_REMEMBERED_WORDS = 128, 1 << 14
_END = b"END".ljust(_CARD)
_RUN_OF_KEYS = re.compile(rb"(?P<columns>(?:T(?:TYPE|FORM)...)+)|(?:(?!TTYPE|TFORM).{8})+", re.DOTALL)
_FORM = re.compile(r"(\d{0,12})([A-Z])")
_NUMBER_TYPES = dict(zip("BIJKED", map(np.dtype, ("u1", ">i2", ">i4", ">i8", ">f4", ">f8")), strict=True))
_ITEM_BITS = {
    code: bits
    for codes, bits in (("X", 1), ("LAB", 8), ("I", 16), ("JE", 32), ("KDCP", 64), ("MQ", 128))
    for code in codes
}
_MISSING = (0, 0, "")

Meaning = TypeVar("Meaning")

Columns = dict[str, tuple[int, int, str]]
"""Each one's offset in a row, its number of items and the letter for their type."""


class Header:
    """The cards that start at `start`. `end` is where the data that they describe begin.

    Every part of the file that is looked at is noted in `consulted`, by the numbers of its words of eight bytes.
    """

    __slots__ = ("_data", "_keys", "consulted", "end", "start")

    def __init__(self, data: bytes, start: int = 0, consulted: list[range] | None = None) -> None:
        self._data, self.start, available = data, start, (len(data) - start) // _CARD
        self.consulted = [] if consulted is None else consulted
        for most in _USUAL_CARDS, MAX_CARDS + 1:
            # The first eight bytes of each card, end to end.
            self._keys = np.ndarray(min(most, available), "u8", data, start, _CARD).tobytes()
            if (cards := self._card(b"END     ")) >= 0:
                self._keys, self.end = self._keys[: cards * _KEY], _padded(start + (cards + 1) * _CARD)
                self.consulted.append(range(start // _WORD, (start + cards * _CARD) // _WORD + 1, _CARD // _WORD))
                return
        if available <= MAX_CARDS:
            raise BadCandidate("truncated: a FITS header has no end")
        raise BadCandidate(f"corrupt: a FITS header does not end within {MAX_CARDS:,} cards")

    def consult(self, part: slice) -> bytes:
        """Some bytes of the file."""
        self.consulted.append(range(part.start // _WORD, -(-part.stop // _WORD)))
        return self._data[part]

    def _card(self, key: bytes) -> int:
        """The number of the first card with this key, or -1."""
        at = self._keys.find(key)
        while at > 0 and at % _KEY:
            at = self._keys.find(key, at + 1)
        return at // _KEY

    def column_cards(self) -> bytes:
        """The cards that name a table's columns and give their types, as a header of their own."""
        runs = (run.span() for run in _RUN_OF_KEYS.finditer(self._keys) if run["columns"])
        parts = (slice(self.start + first // _KEY * _CARD, self.start + end // _KEY * _CARD) for first, end in runs)
        return b"".join(map(self.consult, parts)) + _END

    def value_at(self, key: str) -> slice:
        """Where a card's value and comment lie; nowhere if there is no such card."""
        at = self.start + self._card(key.encode().ljust(_KEY)) * _CARD
        return slice(0, 0) if at < self.start else slice(at + 10, at + _CARD)

    def text(self, key: str) -> str:
        """A value without its quotes and comment; empty if there is none."""
        return value_in(self.consult(self.value_at(key)))

    def number(self, key: str) -> float | None:
        """A card's value. None where it is missing or is a placeholder, such as PSRFITS's `*`."""
        return fortran_number(self.text(key))

    def count(self, key: str) -> int:
        if (text := self.text(key)).isdecimal():
            return int(text)
        if (value := fortran_number(text)) is None or value < 0 or not value.is_integer():
            raise BadCandidate(f"corrupt: the FITS keyword {key} is {text!r}, not a count")
        return int(value)

    def data_size(self) -> int:
        if not (axes := self.count("NAXIS")):
            return 0
        items = math.prod(self.count(f"NAXIS{axis + 1}") for axis in range(axes))
        heap = self.count("PCOUNT") if self.text("PCOUNT") else 0
        return (items + heap) * int(abs(self.number("BITPIX") or 8)) // 8


@lru_cache(maxsize=256)
def value_in(card: bytes) -> str:
    value = card.decode("latin-1").lstrip()
    if value.startswith("'"):
        return value[1:].partition("'")[0].strip()
    return value.partition("/")[0].strip()


@dataclass(slots=True)
class BinaryTable:
    """A binary table with at least one row."""

    header: Header
    data: bytes = field(repr=False)
    rows: int
    width: int
    _columns: Columns | None = None

    @property
    def columns(self) -> Columns:
        if self._columns is None:
            self._columns = _columns_in(self.header.column_cards(), self.header.count("TFIELDS"))
        return self._columns

    def locate(self, name: str) -> tuple[int, int, np.dtype[Any]] | None:
        """A column's first byte, its values in a row and their type. None if it is missing or holds no numbers."""
        offset, repeat, code = self.columns.get(name, _MISSING)
        if not repeat or code not in _NUMBER_TYPES:
            return None
        return self._first_byte(offset, repeat * _NUMBER_TYPES[code].itemsize), repeat, _NUMBER_TYPES[code]

    def numbers(self, name: str) -> NDArray[Any] | None:
        """A column as rows × values, in the file's own type."""
        column = self.locate(name)
        return None if column is None else self._view(*column)

    def last(self, name: str) -> float | None:
        """A column's first number in the last row. Unlike the other views of a table's data, it is `consulted`."""
        if (column := self.locate(name)) is None:
            return None
        start, _, kind = column
        at = start + (self.rows - 1) * self.width
        return float(np.frombuffer(self.header.consult(slice(at, at + kind.itemsize)), kind).item())

    def scalars(self, name: str) -> Reals | None:
        """A column of one number in each row."""
        column = self.numbers(name)
        return None if column is None else column[:, 0].astype(np.float64)

    def words(self, name: str, limit: int) -> list[str]:
        """The words of a column of text, from its first `limit` bytes."""
        offset, repeat, code = self.columns.get(name, _MISSING)
        if not repeat or code != "A":
            return []
        lines = self._view(self._first_byte(offset, repeat), repeat, _NUMBER_TYPES["B"])[: limit // repeat]
        ended = np.hstack([lines, np.zeros((len(lines), 1), np.uint8)])
        return ended.tobytes().replace(b"\0", b" ").decode("latin-1").split()

    def _first_byte(self, offset: int, size: int) -> int:
        if offset + size > self.width:
            raise BadCandidate("corrupt: a FITS table's columns are wider than its rows")
        return self.header.end + offset

    def _view(self, start: int, repeat: int, kind: np.dtype[Any]) -> NDArray[Any]:
        return np.ndarray((self.rows, repeat), kind, self.data, start, (self.width, kind.itemsize))


@lru_cache(maxsize=32)
def _columns_in(cards: bytes, count: int) -> Columns:
    """The columns that these cards describe. A survey's files all have the same."""
    header, columns, offset = Header(cards), {}, 0
    for number in range(1, count + 1):
        form = _FORM.match(header.text(f"TFORM{number}"))
        if not form or form[2] not in _ITEM_BITS:
            raise BadCandidate(f"corrupt: column {number} of a FITS table has no valid type")
        repeat = int(form[1] or 1)
        columns[header.text(f"TTYPE{number}").upper()] = offset, repeat, form[2]
        offset += -(-repeat * _ITEM_BITS[form[2]] // 8)
    return columns


def tables_in(data: bytes, primary: Header) -> dict[str, BinaryTable]:
    """The binary tables that have rows, by name."""
    found: dict[str, BinaryTable] = {}
    start = primary.end + _padded(primary.data_size())
    for _ in range(MAX_EXTENSIONS):
        first_card = primary.consult(slice(min(start, len(data)), min(start + _CARD, len(data))))
        if not first_card.startswith(b"XTENSION"):
            return found
        header, size = Header(data, start, primary.consulted), 0
        if not first_card.startswith(b"XTENSION= 'BINTABLE'"):
            size = header.data_size()
        elif rows := header.count("NAXIS2"):
            table = BinaryTable(header, data, rows, header.count("NAXIS1"))
            size = rows * table.width + (header.count("PCOUNT") if header.text("PCOUNT") else 0)
            if table.width:
                found[header.text("EXTNAME").upper()] = table
        if header.end + size > len(data):
            name = header.text("EXTNAME")
            raise BadCandidate(f"truncated: the file ends after {len(data):,} bytes, inside the table {name!r}")
        start = header.end + _padded(size)
    raise BadCandidate(f"oversized: {MAX_EXTENSIONS} FITS extensions or more")


class Remembered(Generic[Meaning]):
    """Keeps what `understand` makes of a file and its first header, for other files of the same layout.

    It serves only a file that has the same size, the same keywords in the same places, and every byte the same
    that was `consulted`. Such a file could not be understood otherwise.
    """

    def __init__(self, understand: Callable[[bytes, Header], Meaning]) -> None:
        self._understand = understand
        self.known: deque[tuple[int, Integers, bytes, Meaning]] = deque(maxlen=_MAX_REMEMBERED)
        """For the latest layouts, a file's size, which of its words were consulted, what they were, and the result."""

    def __call__(self, data: bytes) -> Meaning:
        for size, words, content, meaning in tuple(self.known):  # Another thread may add one meanwhile.
            if size == len(data) and _words_at(data, words) == content:
                return meaning
        meaning = self._understand(data, primary := Header(data))
        words = np.fromiter(chain.from_iterable(set(primary.consulted)), np.int64)
        words = words[words < len(data) // _WORD]
        if len(words) <= _MAX_REMEMBERED_WORDS:
            self.known.appendleft((len(data), words, _words_at(data, words), meaning))
        return meaning


def _words_at(data: bytes, words: Integers) -> bytes:
    """These words of a file, and any bytes past its last whole one."""
    whole = len(data) // _WORD
    return np.frombuffer(data, np.uint64, whole).take(words).tobytes() + data[whole * _WORD :]


def fortran_number(text: str) -> float | None:
    """A finite number, whose exponent may be marked with D; None for anything else."""
    try:
        value = float(text.replace("D", "E").replace("d", "e"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _padded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
