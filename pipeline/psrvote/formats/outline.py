"""Where the elements of an XML document lie, found without copying their text.

A PHCX file is a few dozen tags around 50 kB of digits, most of which no score needs. An XML library
takes longer to build its tree than the rest of a run spends on the candidate.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from psrvote.arrays import Bytes, Integers
from psrvote.kernels.compiled import kernel

MAX_ELEMENTS = 2048
MAX_DEPTH = 32
DOCUMENT = 0
"""The element that holds all others. The rest are numbered in the order of their start tags."""

_NAME, _ATTRIBUTES, _TEXT, _TEXT_END, _PAST_CHILDREN = range(5)
_OPEN, _CLOSE, _SLASH, _BANG, _QUERY, _DASH, _QUOTE, _APOSTROPHE, _SPACE, _EQUALS = b"<>/!?-\"' ="

_CUT_SHORT, _MISMATCH, _DECLARATION, _TOO_LARGE = range(-4, 0)
FAULTS = {
    _CUT_SHORT: "truncated: the XML ends inside an element",
    _MISMATCH: "corrupt: an XML end tag does not match its start tag",
    _DECLARATION: "unsupported: XML with a DOCTYPE, entities or CDATA",
    _TOO_LARGE: f"oversized: more than {MAX_ELEMENTS:,} XML elements or {MAX_DEPTH} levels",
}

_memchr: Any = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))


def code_of(name: str) -> int:
    """The number that stands for a name in kernels."""
    return _read_name(name.encode(), 0)[0]


@kernel
def outline(data: Bytes) -> tuple[Integers, int]:
    """The spans of a document's elements, and their number or else one of `FAULTS`."""
    spans = np.empty((MAX_ELEMENTS + 1, 5), np.int64)
    return spans, _scan(data, spans)


@kernel
def find(spans: Integers, name: int, within: int, after: int) -> int:
    """The first element of this name at any depth inside `within`, past the element `after`; 0 for none."""
    for element in range(max(after, within) + 1, spans[within, _PAST_CHILDREN]):
        if spans[element, _NAME] == name:
            return element
    return 0


@kernel
def text_of(spans: Integers, element: int) -> tuple[int, int]:
    """Where the text between an element's tags starts and ends."""
    return spans[element, _TEXT], spans[element, _TEXT_END]


@kernel
def attribute_of(data: Bytes, spans: Integers, element: int, name: int) -> Bytes:
    """An attribute's value; empty if there is none."""
    at, end, last_name = spans[element, _ATTRIBUTES], spans[element, _TEXT], 0
    while at < end:
        mark, past = data[at], at + 1
        if mark in (_QUOTE, _APOSTROPHE):
            while past < end and data[past] != mark:
                past += 1
            if last_name == name:
                return data[at + 1 : past]
            past += 1
        elif _is_in_name(mark):
            last_name, past = _read_name(data, at)
        at = past
    return data[:0]


@register_jitable
def _is_in_name(character: int) -> bool:
    return character > _SPACE and character != _CLOSE and character != _SLASH and character != _EQUALS


@register_jitable
def _read_name(data: Bytes | bytes, at: int) -> tuple[int, int]:
    """A hash of the name that starts at `at`, whatever its letter case, and where the name ends."""
    code = 0
    while at < len(data) and _is_in_name(data[at]):
        code = (code * 1_000_003 + (data[at] | 32)) & (2**62 - 1)
        at += 1
    return code, at


@kernel
def next_byte(data: Bytes, byte: int, at: int) -> int:
    """The position of the first such byte from `at` on, or the length of `data`."""
    start = np.int64(data.ctypes.data)
    found = _memchr(start + at, byte, len(data) - at)
    return found - start if found else len(data)


@kernel
def _tag_end(data: Bytes, at: int) -> int:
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
def _scan(data: Bytes, spans: Integers) -> int:
    size = len(data)
    parents = np.zeros(MAX_DEPTH + 1, np.int64)
    count, depth = 1, 0
    at = next_byte(data, _OPEN, 0)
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
        at = next_byte(data, _OPEN, end + 1)
    spans[DOCUMENT, _NAME], spans[DOCUMENT, _PAST_CHILDREN] = -1, count
    return _CUT_SHORT if depth else count
