"""Blocks of hexadecimal digits, in lines of any length."""

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Bytes
from psrvote.kernels.compiled import kernel

_ZERO, _A, _SPACE, _TAB, _FEED, _RETURN = b"0a \t\n\r"


@kernel
def decode_hex(data: bytes, start: int, end: int, decoded: NDArray[np.number]) -> int:
    """Fill `decoded` as far as it reaches. Returns how many bytes the text spells, or -1 if it is not pairs of digits.

    Each line is first taken to be as long as the last, which vectorises.
    """
    text = np.frombuffer(data, np.uint8)[start:end]
    digits = np.empty(len(text), np.uint8)
    count = at = line = 0
    while at < len(text):
        if _is_space(text[np.uint64(at)]):
            at += 1
            continue
        if not (0 < line <= len(text) - at and _read_digits(text, at, line, digits, count)):
            line = 1
            while at + line < len(text) and not _is_space(text[np.uint64(at + line)]):
                line += 1
            if not _read_digits(text, at, line, digits, count):
                return -1
        at, count = at + line, count + line
    for k in range(min(count // 2, len(decoded))):
        decoded[k] = digits[np.uint64(2 * k)] << 4 | digits[np.uint64(2 * k + 1)]
    return -1 if count % 2 else count // 2


@kernel
def _is_space(character: int) -> bool:
    return character in (_FEED, _SPACE, _TAB, _RETURN)


@kernel
def _read_digits(text: Bytes, at: int, length: int, digits: Bytes, count: int) -> bool:
    """Put the values of `length` characters after the first `count` digits. False if any is no digit."""
    sound = True
    for k in range(length):
        character = text[np.uint64(at + k)]
        decimal, letter = np.uint8(character - _ZERO), np.uint8((character | 32) - _A)
        sound &= bool(decimal < 10) | bool(letter < 6)
        digits[np.uint64(count + k)] = decimal if decimal < 10 else np.uint8(letter + 10)
    return sound
