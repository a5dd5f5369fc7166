"""The formats, and which files' names are theirs."""

import re
from functools import cache
from typing import Protocol

from psrvote.candidate import Candidate
from psrvote.formats import compression, pfd, phcx, polycos, psrchive, riptide
from psrvote.formats.psrchive import pulsarx
from psrvote.plugins import plugins

_OTHERS = """png jpg jpeg gif ps eps pdf svg html bestprof polycos inf par tim txt log out err info md5 sha1 sha256
csv tsv arff parquet pq cands yaml yml xml py sh npy npz pkl h5 fil dat fft dada tar zip tgz tbz2 txz"""
_NEVER_CANDIDATES = tuple(f".{kind}{packed}" for kind in _OTHERS.split() for packed in ("", *compression.ENDINGS))
"""What pipelines leave beside their folds, as in X.pfd.bestprof."""

COMPANION_SUFFIXES = (pulsarx.SUFFIX, ".pfd" + polycos.SUFFIX)

_COMPRESSED = f"({'|'.join(map(re.escape, compression.ENDINGS))})?"


class Format(Protocol):
    """A module of ours, or an entry point in `psrvote.formats`. It may also have:

    - `recognises(start)`, whether a file's first bytes are of this format, so that it is read under any name;
    - `POSSIBLE_ENDINGS`, a regular expression for endings that other files have too;
    - `IF_TOO_LARGE`, advice that ends a message.
    """

    SUFFIXES: tuple[str, ...]
    """File name endings, in lower case. Each may be followed by that of a compression, such as `.gz`."""

    MAX_BYTES: int
    """The largest file accepted, once decompressed."""

    def parse(self, data: bytes, origin: str) -> Candidate: ...


BUILT_IN: tuple[Format, ...] = (riptide, phcx, pfd, psrchive)


@cache
def every_format() -> tuple[Format, ...]:
    """The plug-ins' formats and then our own. A later one prevails."""
    return (*plugins("psrvote.formats"), *BUILT_IN)


@cache
def formats() -> dict[str, Format]:
    """The formats, by the ending of a file's name."""
    return {suffix: module for module in every_format() for suffix in module.SUFFIXES}


@cache
def suffixes() -> tuple[str, ...]:
    """The endings of candidate files, compressed or not."""
    return tuple(suffix + ending for ending in ("", *compression.ENDINGS) for suffix in formats())


def is_candidate_name(name: str) -> bool:
    """Whether a file of this name must hold a candidate, and is rejected if it does not."""
    return name.lower().endswith(suffixes())


def may_be_candidate(name: str) -> bool:
    """Whether a file of this name is worth opening. X.pfd.36scrunch, X.zap and X.json are known by their content."""
    return format_by_name(name) is not None or is_candidate_name(name)


def is_never_candidate(name: str) -> bool:
    return name.lower().endswith(_NEVER_CANDIDATES)


def promised_format(name: str) -> Format | None:
    """The format whose own ending a file's name has."""
    stem, dot, ending = name.rpartition(".")
    if (ending := dot + ending.lower()) in compression.ENDINGS:
        ending = stem[stem.rfind(".") :].lower()
    return formats().get(ending)


def format_by_name(name: str) -> Format | None:
    """The format that a file's name promises or suggests."""
    if module := promised_format(name):
        return module
    name = name[name.rfind("/") + 1 :].lower()
    if not name.endswith(_NEVER_CANDIDATES):
        return next((module for pattern, module in _possible_names() if pattern.search(name)), None)
    return None


def companion_of(path: str) -> str | None:
    """The other file, present or not, on which a candidate depends: PulsarX's table, or prepfold's polycos."""
    module = format_by_name(path)
    if module is psrchive:
        return pulsarx.table_of(path)
    return pfd.polycos_of(path) if module is pfd else None


@cache
def _possible_names() -> list[tuple[re.Pattern[str], Format]]:
    """For each format that can be known by its content, the names that its files may have besides the usual."""
    patterns = []
    for module in reversed(every_format()):
        if hasattr(module, "recognises"):
            endings = [re.escape(suffix[1:]) + r"[._][\w.+-]+" for suffix in module.SUFFIXES]
            if hasattr(module, "POSSIBLE_ENDINGS"):
                endings.append(module.POSSIBLE_ENDINGS)
            patterns.append((re.compile(rf"\.({'|'.join(endings)}){_COMPRESSED}\Z"), module))
    return patterns
