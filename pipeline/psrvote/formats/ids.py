"""A candidate's id: sixteen letters and digits that come from its content.

That is 80 bits, so among a billion candidates the chance that any two share an id is 4 in 10 million.
"""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from xxhash import xxh3_128_digest

if TYPE_CHECKING:
    import pyarrow as pa

LENGTH = 16
PATTERN = "^[a-z2-7]{16}$"

_LETTERS = b"abcdefghijklmnopqrstuvwxyz234567" * 8


def id_of(content: bytes) -> str:
    return xxh3_128_digest(content).translate(_LETTERS).decode()


def ids_of(contents: Iterable[bytes]) -> "pa.Array":
    import pyarrow as pa  # Reading one file does not need it.

    letters = b"".join(map(xxh3_128_digest, contents)).translate(_LETTERS)
    ids = pa.Array.from_buffers(pa.binary(LENGTH), len(letters) // LENGTH, [None, pa.py_buffer(letters)])
    return ids.cast(pa.binary()).view(pa.string())


def lasting_id(cell: str) -> str:
    """The id in a cell of a table, if it is one of ours and comes from a candidate's content."""
    return cell.lower() if re.match(PATTERN, cell.lower()) else ""
