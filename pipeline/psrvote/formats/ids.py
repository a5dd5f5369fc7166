"""A candidate's id: sixteen letters and digits that come from its content.

That is 80 bits, so among a billion candidates the chance that any two share an id is 4 in 10 million.
"""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

LENGTH = 16
PATTERN = "^[a-z2-7]{16}$"

PROVISIONAL = "v1"
"""Begins the id of a candidate that release 0.1.0 scored, which had none. No other id has the digit 1."""

_LETTERS = b"abcdefghijklmnopqrstuvwxyz234567" * 8


def id_of(content: bytes) -> str:
    return xxh3_128_digest(content).translate(_LETTERS).decode()


def ids_of(contents: Iterable[bytes], prefix: str = "") -> NDArray[np.bytes_]:
    letters = np.frombuffer(bytearray(b"".join(map(xxh3_128_digest, contents)).translate(_LETTERS)), np.uint8)
    letters.reshape(-1, LENGTH)[:, : len(prefix)] = list(prefix.encode())
    return letters.view(f"S{LENGTH}")


def lasting_id(cell: str) -> str:
    """The id in a cell of a table, if it is one of ours and comes from a candidate's content."""
    return cell.lower() if re.match(PATTERN, cell.lower()) else ""


def is_provisional(id_: str) -> bool:
    return id_.startswith(PROVISIONAL)


def is_the_one(candidate, stored_id: str, stored_file_period_s: float) -> bool:
    return candidate.period_s == stored_file_period_s if is_provisional(stored_id) else candidate.id == stored_id
