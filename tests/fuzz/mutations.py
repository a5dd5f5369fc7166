"""Ways to damage a file. Each takes a `random.Random` and changes a bytearray in place."""

import re
import struct

INTEGERS = (0, 1, 2, 3, 4, 5, -1, 255, 4096, 16_384, 16_385, 100_000, 2**31 - 1, -(2**31))
REALS = (0.0, -0.0, 1.0, -1.0, 0.999999, 5e-324, 1e-300, 1e-30, 1e-9, 1e9, 1e30, 1e150, 1e308, -1e308)
NOT_FINITE = (float("nan"), float("inf"), float("-inf"))
WORDS = (*map(str, INTEGERS + REALS + NOT_FINITE), "", "*", "?", "1_0", "9" * 20, "9" * 400, "9" * 5000, "²", "1/0")
PUNCTUATION = b"<>/!?='\"#@%;,:{}\\ \t\r\n\0\xff"

_NUMBER = re.compile(rb"(?<![\w.])-?\d[\d.]*(?:[eE][-+]?\d+)?")
_ELEMENT_OR_LINE = re.compile(rb"(?s)<(\w+)[^>]*>.*?</\1>|(?<=\n)[^\n]*\n")


def _place(rng, data):
    """Headers decide the most, so the start is favoured."""
    return int(len(data) * rng.random() ** rng.choice((1, 1, 4)))


def _span(rng, data):
    start = _place(rng, data)
    return slice(start, start + int(2 ** rng.uniform(0, 12)))


def flip_a_bit(rng, data):
    data[_place(rng, data)] ^= 1 << rng.randrange(8)


def punctuate(rng, data):
    at = _place(rng, data)
    data[at : at + rng.randrange(2)] = [rng.choice(PUNCTUATION)]


def overwrite_a_span(rng, data):
    span = _span(rng, data)
    size = len(data[span])
    data[span] = rng.choice((rng.randbytes(size), bytes([rng.choice(b"\0\xff 0F")]) * size))


def drop_or_repeat_a_span(rng, data):
    span = _span(rng, data)
    data[span] *= rng.choice((0, 0, 2, 50))


def drop_or_repeat_an_element_or_line(rng, data):
    if found := _ELEMENT_OR_LINE.search(bytes(data), _place(rng, data)):
        data[found.start() : found.end()] *= rng.choice((0, 0, 2))


def truncate(rng, data):
    del data[rng.randrange(len(data)) :]


def replace_a_written_number(rng, data):
    if found := _NUMBER.search(bytes(data), _place(rng, data)):
        start, end = found.span()
        word = rng.choice(WORDS).encode()
        # In a fixed-width format, the new number takes its room from the spaces before it.
        if rng.random() < 0.8 and data[max(end - len(word), 0) : start].strip() == b"":
            start, word = max(min(start, end - len(word)), 0), word.rjust(end - start)
        data[start:end] = word


def replace_a_binary_number(rng, data):
    code = rng.choice("ifdd")
    values = {"i": INTEGERS, "f": (0, -1, 1e-45, 1e30, 3e38, *NOT_FINITE), "d": REALS + NOT_FINITE}[code]
    packed = struct.pack(rng.choice("<>") + code, rng.choice(values))
    # Fields are aligned with the start of a file, or with its end if they follow text.
    at = _place(rng, data) // 4 * 4 + rng.choice((0, len(data) % 4))
    if at + len(packed) <= len(data):
        data[at : at + len(packed)] = packed


# Those that keep a file's structure get further into its reader, so they are drawn more often.
_MUTATIONS = (
    *(flip_a_bit, punctuate, overwrite_a_span, drop_or_repeat_a_span, drop_or_repeat_an_element_or_line, truncate),
    *(replace_a_written_number, replace_a_binary_number) * 5,
)


def mutated(rng, sample):
    data = bytearray(sample)
    for _ in range(rng.choice((0, 1, 1, 1, 2, 2, 3, 6))):
        if data:
            rng.choice(_MUTATIONS)(rng, data)
    return bytes(data)
