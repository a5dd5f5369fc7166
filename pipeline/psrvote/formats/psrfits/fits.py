"""FITS headers and binary tables, as views of a file's bytes.

Astropy takes longer to parse an archive's headers than the rest of a run spends on the candidate.
"""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Reals
from psrvote.errors import BadCandidate

MAGIC = b"SIMPLE  ="
MAX_CARDS = 3600
MAX_EXTENSIONS = 64

_BLOCK, _CARD = 2880, 80
_UP_TO_END = re.compile(rb"(?:(?!END {5}).{80}){0,%d}+" % MAX_CARDS, re.DOTALL)
_KEY_AND_VALUE = re.compile(r"(.{8})..(.{70})", re.DOTALL)
_FORM = re.compile(r"(\d{0,12})([A-Z])")
_NUMBER_TYPES = {"B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}
_ITEM_BITS = {
    code: bits
    for codes, bits in (("X", 1), ("LAB", 8), ("I", 16), ("JE", 32), ("KDCP", 64), ("MQ", 128))
    for code in codes
}
_MISSING = (0, 0, "")


class Header:
    """The cards that start at `start`. `end` is where the data that they describe begin."""

    def __init__(self, data: bytes, start: int = 0) -> None:
        cards = _UP_TO_END.match(data, start)
        assert cards is not None  # No cards at all are a match too.
        if cards.end() + _CARD > len(data):
            raise BadCandidate("truncated: a FITS header has no end")
        if not data.startswith(b"END     ", cards.end()):
            raise BadCandidate(f"corrupt: a FITS header does not end within {MAX_CARDS:,} cards")
        self._values = dict(_KEY_AND_VALUE.findall(cards[0].decode("latin-1")))
        self.end = _padded(cards.end() + _CARD)

    def text(self, key: str) -> str:
        """A value without its quotes and comment; empty if there is none."""
        value = self._values.get(key.ljust(8), "").lstrip()
        return (value[1:].partition("'") if value.startswith("'") else value.partition("/"))[0].strip()

    def number(self, key: str) -> float | None:
        """None where the card is missing or holds a placeholder, such as PSRFITS's `*`."""
        return fortran_number(self.text(key))

    def count(self, key: str) -> int:
        if (value := self.number(key)) is None or value < 0 or not value.is_integer():
            raise BadCandidate(f"corrupt: the FITS keyword {key} is {self.text(key)!r}, not a count")
        return int(value)

    def data_size(self) -> int:
        if not (axes := self.count("NAXIS")):
            return 0
        items = math.prod(self.count(f"NAXIS{axis + 1}") for axis in range(axes))
        heap = self.count("PCOUNT") if self.text("PCOUNT") else 0
        return (items + heap) * int(abs(self.number("BITPIX") or 8)) // 8


@dataclass(frozen=True)
class Table:
    """A binary table with at least one row."""

    header: Header
    data: bytes = field(repr=False)

    def numbers(self, name: str) -> NDArray[Any] | None:
        """A column as rows × values, in the file's own type. None if it is missing or holds no numbers."""
        offset, repeat, code = self._columns.get(name, _MISSING)
        if not repeat or code not in _NUMBER_TYPES:
            return None
        return self._view(offset, repeat, np.dtype(_NUMBER_TYPES[code]))

    def scalars(self, name: str) -> Reals | None:
        """A column of one number in each row."""
        return None if (column := self.numbers(name)) is None else column[:, 0].astype(np.float64)

    def words(self, name: str, limit: int) -> list[str]:
        """The words of a column of text, from its first `limit` bytes."""
        offset, repeat, code = self._columns.get(name, _MISSING)
        if not repeat or code != "A":
            return []
        lines = self._view(offset, repeat, np.dtype("u1"))[: limit // repeat]
        return b" ".join(map(bytes, lines)).replace(b"\0", b" ").decode("latin-1").split()

    def _view(self, offset: int, repeat: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        rows, width = self._shape
        start = self.header.end + offset
        if offset + repeat * dtype.itemsize > width or self.header.end + rows * width > len(self.data):
            raise BadCandidate("corrupt: a FITS table's columns are wider than its rows")
        return np.ndarray((rows, repeat), dtype, self.data, start, (width, dtype.itemsize))

    @cached_property
    def _shape(self) -> tuple[int, int]:
        return self.header.count("NAXIS2"), self.header.count("NAXIS1")

    @cached_property
    def _columns(self) -> dict[str, tuple[int, int, str]]:
        """Each column's offset in a row, its number of items and the letter for their type."""
        columns, offset = {}, 0
        for number in range(1, self.header.count("TFIELDS") + 1):
            form = _FORM.match(self.header.text(f"TFORM{number}"))
            if not form or form[2] not in _ITEM_BITS:
                raise BadCandidate(f"corrupt: column {number} of a FITS table has no valid type")
            repeat = int(form[1] or 1)
            columns[self.header.text(f"TTYPE{number}").upper()] = offset, repeat, form[2]
            offset += -(-repeat * _ITEM_BITS[form[2]] // 8)
        return columns


def tables(data: bytes, primary: Header) -> dict[str, Table]:
    """The binary tables that have rows, by name."""
    found: dict[str, Table] = {}
    start = primary.end + _padded(primary.data_size())
    for _ in range(MAX_EXTENSIONS):
        if not data.startswith(b"XTENSION", min(start, len(data))):
            return found
        header = Header(data, start)
        name, size = header.text("EXTNAME").upper(), header.data_size()
        if header.end + size > len(data):
            raise BadCandidate(f"truncated: the file ends after {len(data):,} bytes, inside the table {name!r}")
        if size and header.text("XTENSION") == "BINTABLE" and header.count("NAXIS2"):
            found[name] = Table(header, data)
        start = header.end + _padded(size)
    raise BadCandidate(f"oversized: {MAX_EXTENSIONS} FITS extensions or more")


def fortran_number(text: str) -> float | None:
    """A finite number, whose exponent may be marked with D; None for anything else."""
    try:
        value = float(text.upper().replace("D", "E"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _padded(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
