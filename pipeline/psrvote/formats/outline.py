"""Where the elements of an XML document lie, found without copying their text.

A PHCX file is a few dozen tags around 50 kB of digits, most of which no score needs. An XML library
takes longer to build its tree than the rest of a run spends on the candidate.
"""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from psrvote.arrays import Integers
from psrvote.compiled import kernel
from psrvote.errors import BadCandidate

MAX_ELEMENTS = 2048
MAX_DEPTH = 32
DOCUMENT = 0
"""The element that holds all others."""

_NAME, _ATTRIBUTES, _TEXT, _TEXT_END, _PAST_CHILDREN = range(5)
_OPEN, _CLOSE, _SLASH, _BANG, _QUERY, _DASH, _QUOTE, _APOSTROPHE, _SPACE = b"<>/!?-\"' "

_CUT_SHORT, _MISMATCH, _DECLARATION, _TOO_LARGE = range(-4, 0)
_FAULTS = {
    _CUT_SHORT: "truncated: the XML ends inside an element",
    _MISMATCH: "corrupt: an XML end tag does not match its start tag",
    _DECLARATION: "unsupported: XML with a DOCTYPE, entities or CDATA",
    _TOO_LARGE: f"oversized: more than {MAX_ELEMENTS:,} XML elements or {MAX_DEPTH} levels",
}


Element = Sequence[int]
"""Its number, and where its attributes start, its text starts and its text ends. All 0 if there is none."""


class Outline:
    """A document's elements, numbered in the order of their start tags."""

    __slots__ = ("_spans", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._spans = np.empty((MAX_ELEMENTS + 1, 5), np.int64)
        if (count := _scan(data, self._spans)) < 0:
            raise BadCandidate(_FAULTS[count])

    def find(self, names: tuple[str, ...], within: int = DOCUMENT, after: int = 0) -> list[Element]:
        """The first element of each name at any depth inside the one numbered `within`, past that numbered `after`."""
        return _find(self._spans, _codes_of(names), within, after or within).tolist()

    def text(self, element: Element) -> bytes:
        return self.data[element[_TEXT] : element[_TEXT_END]]

    def attribute(self, element: Element, name: str) -> bytes:
        """Empty if there is none."""
        found = _attribute_pattern(name).search(self.data, element[_ATTRIBUTES], element[_TEXT])
        return found[1] if found else b""


@cache
def _codes_of(names: tuple[str, ...]) -> Integers:
    return np.array([_read_name(name.encode(), 0)[0] for name in names])


@cache
def _attribute_pattern(name: str) -> re.Pattern[bytes]:
    return re.compile(rb"""\s%b\s*=\s*["']([^"']*)""" % name.encode())


@kernel
def _find(spans: Integers, codes: Integers, within: int, after: int) -> Integers:
    found = np.zeros((len(codes), 4), np.int64)
    for wanted in range(len(codes)):
        for element in range(after + 1, spans[within, _PAST_CHILDREN]):
            if spans[element, _NAME] == codes[wanted]:
                found[wanted, 0] = element
                for column in (_ATTRIBUTES, _TEXT, _TEXT_END):
                    found[wanted, column] = spans[element, column]
                break
    return found


@kernel
def _read_name(data: bytes, at: int) -> tuple[int, int]:
    """A hash of the name that starts at `at`, whatever its letter case, and where the name ends."""
    code = 0
    while at < len(data) and data[at] > _SPACE and data[at] != _CLOSE and data[at] != _SLASH:
        code = (code * 1_000_003 + (data[at] | 32)) & (2**62 - 1)
        at += 1
    return code, at


@kernel
def _next_tag(data: NDArray[np.uint8], at: int) -> int:
    # Whole stretches are tested without a branch, so that the comparison vectorises.
    while at + 128 <= len(data):
        found = False
        for offset in range(128):
            found |= data[np.uint64(at + offset)] == _OPEN
        if found:
            break
        at += 128
    while at < len(data) and data[np.uint64(at)] != _OPEN:
        at += 1
    return at


@kernel
def _tag_end(data: bytes, at: int) -> int:
    """The position of the first `>` outside quotes, or the document's length."""
    quote = 0
    while at < len(data) and (quote or data[at] != _CLOSE):
        if data[at] == quote:
            quote = 0
        elif not quote and (data[at] == _QUOTE or data[at] == _APOSTROPHE):
            quote = data[at]
        at += 1
    return at


@kernel
def _scan(data: bytes, spans: Integers) -> int:
    """Fill a row of `spans` for each element. Returns their number, or a fault."""
    size = len(data)
    array = np.frombuffer(data, np.uint8)
    parents = np.zeros(MAX_DEPTH + 1, np.int64)
    count, depth = 1, 0
    at = _next_tag(array, 0)
    while at < size:
        if at + 3 > size:
            return _CUT_SHORT
        kind = data[at + 1]
        if kind == _BANG:
            if data[at + 2] != _DASH:
                return _DECLARATION
            end = at + 6
            while end < size and not (data[end] == _CLOSE and data[end - 1] == data[end - 2] == _DASH):
                end += 1
        else:
            name, name_end = _read_name(data, at + 1 + (kind == _SLASH))
            end = _tag_end(data, name_end)
        if end >= size:
            return _CUT_SHORT
        if kind == _SLASH:
            element = parents[depth]
            if depth == 0 or spans[element, _NAME] != name:
                return _MISMATCH
            spans[element, _TEXT_END], spans[element, _PAST_CHILDREN] = at, count
            depth -= 1
        elif kind != _BANG and kind != _QUERY:
            if count == len(spans) or depth == MAX_DEPTH:
                return _TOO_LARGE
            spans[count, _NAME], spans[count, _ATTRIBUTES] = name, name_end
            spans[count, _TEXT] = spans[count, _TEXT_END] = end + 1
            spans[count, _PAST_CHILDREN] = count + 1
            if data[end - 1] != _SLASH:
                depth += 1
                parents[depth] = count
            count += 1
        at = _next_tag(array, end + 1)
    spans[DOCUMENT, _NAME], spans[DOCUMENT, _PAST_CHILDREN] = -1, count
    return _CUT_SHORT if depth else count
